//! Counters and timings for the whole process. Displays only render them.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ferrax_cuda::Gpu;

use crate::probe;

#[derive(Clone, Copy)]
pub enum Counter {
    /// A user's jitted function ran to make a Program.
    Trace,
    /// A Program was turned into code.
    Compile,
    /// A call of a user's jitted function found its signature.
    CacheHit,
}

#[derive(Clone, Copy)]
pub enum Phase {
    Trace,
    Compile,
    Run,
    Transfer,
}

static COUNTS: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];
static NANOSECONDS: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

thread_local! {
    /// The time that this thread has charged to any phase.
    static CHARGED: Cell<u64> = const { Cell::new(0) };
}

impl Counter {
    pub fn increment(self) {
        COUNTS[self as usize].fetch_add(1, Relaxed);
    }
}

impl Phase {
    /// Charges the time of `work` to this phase, less what phases inside it take, so that the
    /// phases add up to no more than the wall time.
    pub fn time<T>(self, work: impl FnOnce() -> T) -> T {
        let (start, before) = (Instant::now(), CHARGED.get());
        let result = work();
        let elapsed = start.elapsed();
        if probe::is_on() && !matches!(self, Self::Run) {
            probe::profile::span(
                ["trace", "compile", "run", "transfer"][self as usize],
                start,
                elapsed,
            );
        }
        let elapsed = elapsed.as_nanos() as u64;
        let nested = CHARGED.replace(before + elapsed) - before;
        NANOSECONDS[self as usize].fetch_add(elapsed.saturating_sub(nested), Relaxed);
        result
    }

    pub fn total(self) -> Duration {
        let gpus = Gpu::all_opened().filter(|_| matches!(self, Self::Run)).map(Gpu::busy_time);
        Duration::from_nanos(NANOSECONDS[self as usize].load(Relaxed)) + gpus.sum::<Duration>()
    }
}

/// Keeps the time of `work` out of any phase around it.
pub(crate) fn uncharged<T>(work: impl FnOnce() -> T) -> T {
    let (start, before) = (Instant::now(), CHARGED.get());
    let result = work();
    CHARGED.set(before + start.elapsed().as_nanos() as u64);
    result
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stats {
    pub traces: u64,
    pub compiles: u64,
    pub cache_hits: u64,
    pub live_bytes: usize,
}

pub fn stats() -> Stats {
    let [traces, compiles, cache_hits] = COUNTS.each_ref().map(|count| count.load(Relaxed));
    Stats { traces, compiles, cache_hits, live_bytes: ferrax_ir::live_bytes() }
}
