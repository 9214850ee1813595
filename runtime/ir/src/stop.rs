//! Lets whoever embeds the runtime stop work that has no [`Session`](crate::backend::Session), such
//! as transforming and compiling a long Program.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::Result;

/// Polling may take Python's lock, which a busy thread is slow to give up.
const POLL_PERIOD: Duration = Duration::from_millis(20);
/// Reading the clock for each equation would show in the time to compile.
const TICKS_PER_READING: u32 = 32;
/// Short beside any run that lets go of Python's lock.
const PAUSE: Duration = Duration::from_micros(100);

static POLL: OnceLock<fn(Duration) -> Result<()>> = OnceLock::new();

/// `poll` lets other threads run, waits for the time that it is given, and then gives an error if the
/// work is to stop. Only the first call has an effect.
pub fn set_poll(poll: fn(Duration) -> Result<()>) {
    POLL.get_or_init(|| poll);
}

/// Waits a moment for another thread.
pub(crate) fn pause() -> Result<()> {
    match POLL.get() {
        Some(poll) => poll(PAUSE),
        None => {
            std::thread::sleep(PAUSE);
            Ok(())
        }
    }
}

/// Polls, unless this thread has lately. The embedder's code may run, so no lock may be held.
pub fn poll_if_due() -> Result<()> {
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
    if LAST.get().elapsed() < POLL_PERIOD {
        return Ok(());
    }
    let result = POLL.get().map_or(Ok(()), |poll| poll(Duration::ZERO));
    LAST.set(Instant::now());
    result
}

/// The same, for a loop whose turns take microseconds.
#[inline]
pub fn tick() -> Result<()> {
    thread_local!(static TICKS: Cell<u32> = const { Cell::new(0) });
    let ticks = TICKS.get().wrapping_add(1);
    TICKS.set(ticks);
    if ticks.is_multiple_of(TICKS_PER_READING) { poll_if_due() } else { Ok(()) }
}
