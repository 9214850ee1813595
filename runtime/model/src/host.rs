//! The runtime, as the crates beside it see it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ferrax_ir::{Buffer, Device, Result, Value};
use ferrax_linalg::{Block, Task, View};

pub struct Runtime;

impl ferrax_linalg::Host for Runtime {
    fn dense(&self, value: Value) -> Result<Value> {
        ferrax_runtime::dense(value)
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        ferrax_runtime::backend(Device::Cpu)?.allocate(bytes)
    }

    fn poll(&self) -> Result<()> {
        ferrax_runtime::poll()
    }

    fn share(&self, tasks: usize, task: &Task<'_>) -> Result<()> {
        ferrax_runtime::share(tasks, task)
    }

    fn add_product_f32(
        &self,
        c: Block<'_, f32>,
        factor: f32,
        a: View<'_, f32>,
        b: View<'_, f32>,
    ) -> Result<()> {
        ferrax_runtime::add_product(c, factor, a, b)
    }

    fn add_product_f64(
        &self,
        c: Block<'_, f64>,
        factor: f64,
        a: View<'_, f64>,
        b: View<'_, f64>,
    ) -> Result<()> {
        ferrax_runtime::add_product(c, factor, a, b)
    }
}

impl ferrax_trees::Host for Runtime {
    fn dense(&self, value: Value) -> Result<Value> {
        ferrax_formats::Host::dense(self, &value)
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        ferrax_linalg::Host::allocate(self, bytes)
    }

    fn poll(&self) -> Result<()> {
        ferrax_runtime::poll()
    }

    fn share(&self, tasks: usize, task: &ferrax_trees::Task<'_>) -> Result<()> {
        ferrax_runtime::share(tasks, task)
    }
}

impl ferrax_formats::Host for Runtime {
    fn dense(&self, value: &Value) -> Result<Value> {
        ferrax_runtime::dense(ferrax_runtime::to_host(value.clone())?)
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        ferrax_linalg::Host::allocate(self, bytes)
    }

    fn poll(&self) -> Result<()> {
        // Polling may take the host's lock, which a busy thread is slow to give up.
        thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
        if LAST.get().elapsed() < Duration::from_millis(20) {
            return Ok(());
        }
        LAST.set(Instant::now());
        ferrax_runtime::poll()
    }
}
