//! What routines outside the compiler, such as factorizations, forests and readers of files, ask of
//! the runtime that calls them.

use std::sync::{Mutex, PoisonError};

use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2};

use crate::{Program, Result, UninitBuffer, Value, bail, ensure};

/// Notes about this many scalar operations. An error means that the work has been stopped.
pub type Spend<'a> = dyn Fn(u64) -> Result<()> + 'a;
/// Is given its number.
pub type Task<'a> = dyn Fn(usize, &Spend<'_>) -> Result<()> + Sync + 'a;

/// Memory, threads, Stop and matrix kernels. The defaults are those of [`Alone`].
pub trait Host: Sync {
    /// The same elements in row-major order, in the CPU's memory.
    fn dense(&self, value: Value) -> Result<Value> {
        ensure!(value.as_bytes().is_some(), Unsupported, "{value:?} is not dense on the CPU.");
        Ok(value)
    }

    /// New memory on the CPU.
    fn allocate(&self, bytes: usize) -> Result<UninitBuffer> {
        UninitBuffer::heap(bytes)
    }

    /// Called every few milliseconds or more often, and so must be cheap. An error stops the work.
    fn poll(&self) -> Result<()> {
        Ok(())
    }

    /// Runs each of the tasks `0..tasks` once, in any order and on any threads, with subnormal
    /// numbers kept. It polls meanwhile.
    fn share(&self, tasks: usize, task: &Task<'_>) -> Result<()> {
        (0..tasks).try_for_each(|index| task(index, &|_| self.poll()))
    }

    /// The results of `program` for each set of inputs. The runs may overlap.
    fn run_each(&self, _program: &Program, _inputs: Vec<Vec<Value>>) -> Result<Vec<Vec<Value>>> {
        bail!(Unsupported, "this host cannot run a Program.")
    }

    /// `c += factor * a b` on the calling thread, which may be any. The rows of `c` are contiguous.
    fn add_product_f32(
        &self,
        mut c: ArrayViewMut2<'_, f32>,
        factor: f32,
        a: ArrayView2<'_, f32>,
        b: ArrayView2<'_, f32>,
    ) -> Result<()> {
        general_mat_mul(factor, &a, &b, 1.0, &mut c);
        Ok(())
    }

    /// Likewise, in double precision.
    fn add_product_f64(
        &self,
        mut c: ArrayViewMut2<'_, f64>,
        factor: f64,
        a: ArrayView2<'_, f64>,
        b: ArrayView2<'_, f64>,
    ) -> Result<()> {
        general_mat_mul(factor, &a, &b, 1.0, &mut c);
        Ok(())
    }
}

impl dyn Host + '_ {
    /// `work` on each item, by [`share`](Host::share), with the results in order. Items are taken
    /// one at a time, and each should be worth tens of microseconds or more.
    pub fn map<T, R: Send>(
        &self,
        items: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(T) -> R + Sync,
    ) -> Result<Vec<R>> {
        /// Enough that the host looks at the clock after every item.
        const ITEM_WORK: u64 = 1 << 20;
        let (count, shared) = (items.len(), Mutex::new((items.enumerate(), Vec::new())));
        let lock = || shared.lock().unwrap_or_else(PoisonError::into_inner);
        self.share(count, &|_, spend| {
            let (at, item) = lock().0.next().expect("an item for each task");
            let result = work(item);
            lock().1.push((at, result));
            spend(ITEM_WORK)
        })?;
        let mut done = std::mem::take(&mut lock().1);
        done.sort_unstable_by_key(|(at, _)| *at);
        Ok(done.into_iter().map(|(_, result)| result).collect())
    }
}

/// A host with the heap and one thread, which nothing interrupts. It takes only dense arrays.
pub struct Alone;

impl Host for Alone {}
