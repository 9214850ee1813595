//! Noticing writes into a NumPy array, or any other contiguous buffer, that a trace has read.
//!
//! A small one is hashed on every check. Hashing a large one could take longer than the function
//! itself, so every check hashes a sample, and the whole is hashed once in each cell and whenever
//! that takes only a small share of the time.

use std::hash::Hasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use pyo3::ffi;
use pyo3::prelude::*;
use rustc_hash::FxHasher;
use twox_hash::XxHash3_64;

use crate::array::BufferView;

/// Hashing this much takes a few microseconds.
pub const LARGE_BYTES: usize = 256 << 10;
const SAMPLES: usize = 32;
/// A full check is paid for by this many times its own duration.
const PATIENCE: u32 = 50;
/// So many may follow each other at once, which covers a few calls made by hand.
const BURST: f64 = 8.0;
const LEAST_COST: Duration = Duration::from_micros(1);

/// Counts the cells that have run.
static EPOCH: AtomicU64 = AtomicU64::new(0);

/// A cell has ended. Takes the argument that IPython gives its callbacks.
#[pyfunction]
pub fn end_epoch(_result: &Bound<'_, PyAny>) {
    EPOCH.fetch_add(1, Relaxed);
}

pub struct ArrayDigest {
    /// Covers the shape, the strides and a large buffer's sample.
    outline: u64,
    whole: u64,
    schedule: Mutex<Schedule>,
}

/// A token bucket for the full checks of a large buffer.
struct Schedule {
    epoch: u64,
    tokens: f64,
    counted_at: Instant,
    /// Of the last full check.
    cost: Duration,
    has_differed: bool,
}

fn with_bytes<T>(object: &Bound<'_, PyAny>, work: impl FnOnce(u64, &[u8]) -> T) -> PyResult<T> {
    let buffer = BufferView::of(object, ffi::PyBUF_ANY_CONTIGUOUS)?;
    let bytes = match buffer.0.len {
        0 => &[][..],
        // SAFETY: a contiguous buffer has `len` readable bytes until its view is released.
        length => unsafe { std::slice::from_raw_parts(buffer.0.buf.cast(), length as usize) },
    };
    let mut outline = FxHasher::default();
    buffer.shape().iter().chain(buffer.strides()).for_each(|size| outline.write_isize(*size));
    if bytes.len() > LARGE_BYTES {
        // Each word is mixed alone, as changes of sign would cancel in this quick hash.
        for part in bytes.chunks((bytes.len() / SAMPLES).next_multiple_of(8)) {
            outline.write_u64(XxHash3_64::oneshot(&part[..part.len().min(16)]));
        }
    }
    Ok(work(outline.finish(), bytes))
}

impl ArrayDigest {
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        with_bytes(object, |outline, bytes| Self {
            outline,
            whole: XxHash3_64::oneshot(bytes),
            schedule: Mutex::new(Schedule {
                epoch: EPOCH.load(Relaxed),
                tokens: BURST,
                counted_at: Instant::now(),
                cost: LEAST_COST,
                has_differed: false,
            }),
        })
    }

    pub fn are_in(&self, object: &Bound<'_, PyAny>) -> PyResult<bool> {
        with_bytes(object, |outline, bytes| {
            let is_whole = || XxHash3_64::oneshot(bytes) == self.whole;
            outline == self.outline
                && if bytes.len() <= LARGE_BYTES { is_whole() } else { self.when_due(is_whole) }
        })
    }

    fn when_due(&self, is_whole: impl FnOnce() -> bool) -> bool {
        let mut schedule = self.schedule.lock().unwrap_or_else(PoisonError::into_inner);
        let (now, epoch) = (Instant::now(), EPOCH.load(Relaxed));
        let earned = (now - schedule.counted_at).div_duration_f64(schedule.cost * PATIENCE);
        schedule.tokens = BURST.min(schedule.tokens + earned);
        schedule.counted_at = now;
        if schedule.tokens >= 1.0 || schedule.epoch != epoch || schedule.has_differed {
            schedule.has_differed = !is_whole();
            schedule.cost = now.elapsed().max(LEAST_COST);
            schedule.tokens = (schedule.tokens - 1.0).max(0.0);
            schedule.epoch = epoch;
        }
        !schedule.has_differed
    }
}
