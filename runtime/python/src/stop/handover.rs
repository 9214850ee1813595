//! The time from a donating call until the caller has its results in place of the old arrays.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// The caller may keep a deleted array for ever, so Stop waits only this long after the call.
pub const PATIENCE: Duration = Duration::from_millis(500);
/// One that outlives the function's next call is mostly a loop's initial state, kept for good.
const PATIENCE_WHEN_OVERTAKEN: Duration = Duration::from_millis(10);
/// A timeout that comes late may miss its block, so it waits for little more than an assignment.
pub const PATIENCE_OF_TIMEOUTS: Duration = Duration::from_millis(30);
/// A handover that took longer than this is no guide to the next.
const LONGEST_HABIT: Duration = Duration::from_secs(5);

/// How long a function's handovers have taken. A wrapper may do much between a call and its own
/// return, even call the function again, and is given that time once more.
#[derive(Default)]
pub struct Habit {
    calls: AtomicU64,
    /// In nanoseconds, of the last that ended before the next call. Zero if that is unknown.
    usual: AtomicU64,
    /// Likewise, of the last that did not.
    overtaken: AtomicU64,
}

/// The call holds it, and so does each array that it deleted. It ends with the last of those, which
/// is when the variables that held them have been assigned.
pub struct Handover {
    /// The old state is gone, or is being overwritten.
    pub is_committed: AtomicBool,
    began: Instant,
    returned: OnceLock<Instant>,
    habit: Arc<Habit>,
    /// Among the function's calls, from 1.
    number: u64,
    /// Stop has gone ahead without it.
    is_abandoned: AtomicBool,
    /// Signal handlers run on the main thread alone.
    is_watched: bool,
}

impl Handover {
    /// Raises a Stop that is due, before anything has changed.
    pub fn begin(py: Python<'_>, habit: &Arc<Habit>) -> PyResult<Arc<Self>> {
        let is_watched = super::is_main_thread(py)?;
        let handover = Arc::new(Self {
            is_committed: false.into(),
            began: Instant::now(),
            returned: OnceLock::new(),
            habit: habit.clone(),
            number: if is_watched { habit.calls.fetch_add(1, Relaxed) + 1 } else { 0 },
            is_abandoned: false.into(),
            is_watched,
        });
        if is_watched {
            super::watch(py, &handover)?;
        }
        Ok(handover)
    }

    pub fn end_call(&self) {
        self.returned.get_or_init(Instant::now);
    }

    pub(super) fn began_before(&self, time: Instant) -> bool {
        self.began <= time
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.habit, &other.habit)
    }

    pub(super) fn is_overtaken(&self) -> bool {
        self.habit.calls.load(Relaxed) > self.number
    }

    fn precedent(&self) -> &AtomicU64 {
        if self.is_overtaken() { &self.habit.overtaken } else { &self.habit.usual }
    }

    /// Whether Stop waits for it. A user who insists is not kept waiting by a habit.
    pub(super) fn is_open(&self, least: Duration, is_insisted: bool) -> bool {
        let patience = match self.precedent().load(Relaxed) {
            0 if self.is_overtaken() => PATIENCE_WHEN_OVERTAKEN,
            _ if is_insisted => least,
            taken => least + 2 * Duration::from_nanos(taken),
        };
        self.is_committed.load(Relaxed)
            && !self.is_abandoned.load(Relaxed)
            && self.returned.get().is_none_or(|time| time.elapsed() < patience)
    }

    /// While it may, a Stop must be noticed: an end that Stop brings about is no guide.
    pub(super) fn may_set_habit(&self) -> bool {
        !self.is_abandoned.load(Relaxed)
            && self.returned.get().is_none_or(|time| time.elapsed() < LONGEST_HABIT)
    }

    /// Whether its call has returned results, and not long ago.
    pub(super) fn is_recent(&self) -> bool {
        self.is_committed.load(Relaxed) && self.returned.get().is_some() && self.may_set_habit()
    }

    /// Gives up on it, unless its call is still running.
    pub(super) fn abandon(&self) {
        if self.returned.get().is_some() && !self.is_abandoned.swap(true, Relaxed) {
            self.precedent().store(0, Relaxed);
        }
    }
}

impl AsRef<AtomicBool> for Handover {
    fn as_ref(&self) -> &AtomicBool {
        &self.is_committed
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        if !self.is_watched {
            return;
        }
        if self.is_committed.load(Relaxed) && !self.is_abandoned.load(Relaxed) {
            let taken = self.returned.get().map(Instant::elapsed);
            let taken = taken.filter(|taken| *taken < LONGEST_HABIT).unwrap_or_default();
            self.precedent().store(taken.as_nanos() as u64, Relaxed);
        }
        super::settle_soon();
    }
}
