//! What forests need from the runtime that calls them.

use std::cell::Cell;

use ferrax_ir::{Buffer, Result, Value, ensure};

/// Notes about this many scalar operations. An error stops the work.
pub type Spend<'a> = dyn Fn(u64) -> Result<()> + 'a;
/// Is given its number.
pub type Task<'a> = dyn Fn(usize, &Spend<'_>) -> Result<()> + Sync + 'a;

pub trait Host: Sync {
    /// The same elements in row-major order, in the host's memory.
    fn dense(&self, value: Value) -> Result<Value>;

    /// Uninitialised host memory.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;

    /// Called every few milliseconds while a model is read. An error stops the work.
    fn poll(&self) -> Result<()>;

    /// Runs each of the tasks `0..tasks` once, on any threads, with subnormal numbers kept.
    fn share(&self, tasks: usize, task: &Task<'_>) -> Result<()>;
}

/// A host with one thread, which nothing interrupts.
pub struct Alone;

impl Host for Alone {
    fn dense(&self, value: Value) -> Result<Value> {
        ensure!(value.as_bytes().is_some(), Unsupported, "{value:?} is not dense host memory.");
        Ok(value)
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Buffer::heap(bytes)
    }

    fn poll(&self) -> Result<()> {
        Ok(())
    }

    fn share(&self, tasks: usize, task: &Task<'_>) -> Result<()> {
        (0..tasks).try_for_each(|index| task(index, &|_| Ok(())))
    }
}

/// Polls the host as numbers and nodes are read.
pub struct Pace<'a> {
    host: &'a dyn Host,
    items: Cell<usize>,
}

impl<'a> Pace<'a> {
    const ITEMS_BETWEEN_POLLS: usize = 1 << 18;

    pub fn new(host: &'a dyn Host) -> Self {
        Self { host, items: Cell::new(0) }
    }

    pub fn count(&self, items: usize) -> Result<()> {
        self.items.set(self.items.get() + items);
        if self.items.get() < Self::ITEMS_BETWEEN_POLLS {
            return Ok(());
        }
        self.items.set(0);
        self.host.poll()
    }
}
