//! What these routines need from the runtime that calls them.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use ferrax_ir::{Buffer, Result, Value};
use ndarray::linalg::general_mat_mul;

use crate::dense::{Block, View};

/// Is given its number, and a function to tell of the scalar operations that it does. An error
/// from that function means that the work has been stopped.
pub type Task<'a> = dyn Fn(usize, &dyn Fn(u64) -> Result<()>) -> Result<()> + Sync + 'a;

pub trait Host: Sync {
    /// The same elements in row-major order, in the host's memory.
    fn dense(&self, value: Value) -> Result<Value>;

    /// Uninitialised host memory.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;

    /// Called about every 20 ms of long work. An error stops the work.
    fn poll(&self) -> Result<()>;

    /// Runs tasks `0..tasks` in any order and on any threads, and polls meanwhile.
    fn share(&self, tasks: usize, task: &Task<'_>) -> Result<()> {
        (0..tasks).try_for_each(|index| task(index, &|_| self.poll()))
    }

    /// `c += factor * a b` on the calling thread, which may be any. The rows of `c` are contiguous.
    fn add_product_f32(
        &self,
        mut c: Block<'_, f32>,
        factor: f32,
        a: View<'_, f32>,
        b: View<'_, f32>,
    ) -> Result<()> {
        general_mat_mul(factor, &a, &b, 1.0, &mut c);
        Ok(())
    }

    /// Likewise, in double precision.
    fn add_product_f64(
        &self,
        mut c: Block<'_, f64>,
        factor: f64,
        a: View<'_, f64>,
        b: View<'_, f64>,
    ) -> Result<()> {
        general_mat_mul(factor, &a, &b, 1.0, &mut c);
        Ok(())
    }
}

/// Zeros in the host's memory, which is quicker to get than the heap's when it is large.
pub struct Scratch<T> {
    buffer: Buffer,
    count: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    pub fn new(host: &dyn Host, count: usize) -> Result<Self> {
        let buffer = host.allocate(count.max(1).saturating_mul(size_of::<T>()))?;
        assert!(buffer.address().cast::<T>().is_aligned());
        // SAFETY: the buffer is new, and has room for them.
        unsafe { buffer.address().cast::<T>().write_bytes(0, count) };
        Ok(Self { buffer, count, element: PhantomData })
    }

    pub fn elements(&mut self) -> &mut [T] {
        // SAFETY: they are aligned, initialised, and seen by nothing else.
        unsafe { std::slice::from_raw_parts_mut(self.buffer.address().cast(), self.count) }
    }
}

/// Multiplications that are worth handing to another thread, at the speed of a matrix product.
pub const WORK_PER_TASK: usize = 1 << 18;

/// One thread's link to the host, which it polls while work goes on.
pub struct Watch<'a> {
    pub host: &'static dyn Host,
    /// Inside a shared task, this takes the place of polling.
    report: Option<&'a dyn Fn(u64) -> Result<()>>,
    work: Cell<usize>,
    polled: Cell<Option<Instant>>,
}

impl Watch<'_> {
    const WORK_BETWEEN_LOOKS: usize = 1 << 20;
    const PERIOD: Duration = Duration::from_millis(20);

    pub fn new(host: &'static dyn Host) -> Self {
        Self { host, report: None, work: Cell::new(0), polled: Cell::new(None) }
    }

    /// Whether this is one of several tasks already, so that it has no workers of its own.
    pub fn is_shared(&self) -> bool {
        self.report.is_some()
    }

    /// Notes about this many scalar operations.
    #[inline]
    pub fn spend(&self, work: usize) -> Result<()> {
        self.work.set(self.work.get().saturating_add(work));
        if self.work.get() < Self::WORK_BETWEEN_LOOKS { Ok(()) } else { self.look() }
    }

    #[cold]
    fn look(&self) -> Result<()> {
        let work = self.work.take();
        if let Some(report) = self.report {
            return report(work as u64);
        }
        let now = Instant::now();
        match self.polled.get() {
            Some(then) if now - then < Self::PERIOD => Ok(()),
            then => {
                self.polled.set(Some(now));
                then.map_or(Ok(()), |_| self.host.poll())
            }
        }
    }

    /// Runs `task` on each piece, and on the workers if `work`, the cost of them all, pays for it.
    /// Callers cut pieces by shape alone, so results do not depend on the number of threads.
    pub fn share<P: Send>(
        &self,
        pieces: impl IntoIterator<Item = P>,
        work: usize,
        task: impl Fn(P, &Watch<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let mut pieces = pieces.into_iter();
        let is_single = pieces.size_hint().1.is_some_and(|most| most < 2);
        if is_single || work < 2 * WORK_PER_TASK || self.is_shared() {
            return pieces.try_for_each(|piece| task(piece, self));
        }
        let pieces: Vec<_> = pieces.map(|piece| Mutex::new(Some(piece))).collect();
        let host = self.host;
        host.share(pieces.len(), &|index, report| {
            let piece = pieces[index].lock().ok().and_then(|mut piece| piece.take());
            let watch = Watch { report: Some(report), ..Watch::new(host) };
            task(piece.expect("each task runs once"), &watch)?;
            watch.look()
        })?;
        // A job that is shorter than the period never polls.
        self.spend(work)
    }
}

/// Cuts `0..length` at multiples of `unit`, into nearly equal ranges of at most `most` units. If
/// there are several, their number is even where it can be.
pub fn cuts(length: usize, unit: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let units = length.div_ceil(unit);
    let count = if units <= most {
        units.min(1)
    } else {
        units.div_ceil(most).next_multiple_of(2).min(units)
    };
    let start = move |index: usize| length.min(index * units / count * unit);
    (0..count).map(move |index| start(index)..start(index + 1))
}
