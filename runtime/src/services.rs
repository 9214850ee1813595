//! What the runtime lends to factorizations, forests and readers of files.

use ferrax_cpu::{MatrixBlock, ProductFloat};
use ferrax_ir::host::{Host, Task};
use ferrax_ir::{Device, Program, Result, UninitBuffer, Value, ensure};
use ndarray::{ArrayView2, ArrayViewMut2};

use crate::embedder::poll;
use crate::{backend, dense, to_host};

/// The CPU's pool, workers and matrix kernels, and Stop.
pub struct Runtime;

impl Host for Runtime {
    fn dense(&self, value: Value) -> Result<Value> {
        dense(to_host(value)?)
    }

    fn allocate(&self, bytes: usize) -> Result<UninitBuffer> {
        backend(Device::Cpu)?.allocate(bytes)
    }

    fn poll(&self) -> Result<()> {
        ferrax_ir::stop::poll_if_due()
    }

    fn share(&self, tasks: usize, task: &Task<'_>) -> Result<()> {
        ferrax_cpu::share(tasks, &poll, task)
    }

    fn run_each(&self, program: &Program, inputs: Vec<Vec<Value>>) -> Result<Vec<Vec<Value>>> {
        crate::each::run_each(program, inputs)
    }

    fn add_product_f32(
        &self,
        c: ArrayViewMut2<'_, f32>,
        factor: f32,
        a: ArrayView2<'_, f32>,
        b: ArrayView2<'_, f32>,
    ) -> Result<()> {
        add_product(c, factor, a, b)
    }

    fn add_product_f64(
        &self,
        c: ArrayViewMut2<'_, f64>,
        factor: f64,
        a: ArrayView2<'_, f64>,
        b: ArrayView2<'_, f64>,
    ) -> Result<()> {
        add_product(c, factor, a, b)
    }
}

fn add_product<T: ProductFloat>(
    mut c: ArrayViewMut2<'_, T>,
    factor: T,
    a: ArrayView2<'_, T>,
    b: ArrayView2<'_, T>,
) -> Result<()> {
    let sizes @ [rows, depth, columns] = [a.nrows(), a.ncols(), b.ncols()];
    if sizes.contains(&0) {
        return Ok(());
    }
    ensure!(
        c.dim() == (rows, columns) && b.nrows() == depth && (columns == 1 || c.strides()[1] == 1),
        Value,
        "a product needs blocks of matching sizes, and a result with contiguous rows."
    );
    let operand = |x: ArrayView2<'_, T>| MatrixBlock {
        start: x.as_ptr().cast_mut(),
        down: x.strides()[0],
        across: x.strides()[1],
    };
    let result = MatrixBlock { start: c.as_mut_ptr(), down: c.strides()[0], across: 1 };
    // SAFETY: the sizes have been checked, and `c` is borrowed exclusively.
    unsafe { T::add_product([operand(a), operand(b), result], sizes, factor) }
}
