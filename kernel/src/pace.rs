//! Sparing a tight printing loop from checking the capture pipes, a system call, at every write.
//!
//! To put anything into a pipe between two of its writes, a thread must make a system call or wait
//! for someone else's. If the pipes have been quiet, that call also has to wake their reader, and
//! takes much longer than a check. So two writes of one thread that are only a check's time apart
//! have nothing between them.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Other threads and processes may write all the while, so even a tight loop checks this often.
const LONGEST_UNCHECKED: Duration = Duration::from_micros(50);
/// After this long with nothing in the pipes, their reader is asleep.
const QUIET: Duration = Duration::from_millis(20);
/// Assumed until something quicker is seen, so that a slow start cannot excuse a long gap.
const SLOWEST: Duration = Duration::from_micros(1);

thread_local! {
    /// When this thread last knew that nothing of its own was in a pipe.
    static IN_STEP: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub struct PipeChecks {
    quickest_check: Duration,
    /// What it costs just to get from one write to the next.
    quickest_gap: Duration,
    checked: Instant,
    found: Instant,
}

impl PipeChecks {
    pub fn new() -> Self {
        Self {
            quickest_check: SLOWEST,
            quickest_gap: SLOWEST / 4,
            checked: Instant::now(),
            found: Instant::now(),
        }
    }

    /// Times a check of which pipes hold something.
    pub fn check(&mut self, poll: impl FnOnce() -> [bool; 2]) -> [bool; 2] {
        let start = Instant::now();
        let ready = poll();
        self.checked = Instant::now();
        self.quickest_check = self.quickest_check.min(self.checked - start);
        if ready.contains(&true) {
            self.found = self.checked;
        }
        IN_STEP.set(Some(self.checked));
        ready
    }

    /// Call at each write, and check if it says so.
    pub fn needs_check(&mut self) -> bool {
        let now = Instant::now();
        let Some(gap) = IN_STEP.replace(Some(now)).map(|before| now - before) else {
            return true;
        };
        self.quickest_gap = self.quickest_gap.min(gap);
        gap >= self.quickest_gap + self.quickest_check
            || now - self.found < QUIET
            || now - self.checked > LONGEST_UNCHECKED
    }
}
