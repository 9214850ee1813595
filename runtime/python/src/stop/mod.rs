//! Holds Stop back while a donating call's results are on their way to the user's variables.
//!
//! In `w = step(w)`, Python runs signal handlers after the call and before the assignment. An
//! exception there drops the results, and leaves `w` deleted. So while a [`Handover`] lasts, each
//! handler has a stand-in. The handler still runs at once, but what it raises is kept until the
//! handover ends. The handlers are then put back.

mod exit;
mod handlers;
mod handover;

pub use handover::{Habit, Handover};

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::{ffi, intern};

use self::handover::{PATIENCE, PATIENCE_OF_TIMEOUTS};

use crate::hooks::hook;

/// A program that keeps all its deleted arrays must not make each call slower.
const MOST_HANDOVERS: usize = 32;
/// After this, no new donating call starts.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// How often a thread looks whether the wait is over.
const LOOK_PERIOD: Duration = Duration::from_millis(10);

/// An exception that a signal's handler raised.
struct HeldError {
    error: PyErr,
    number: c_int,
    /// The signal's handler, as the one that raised left it.
    handler: Py<PyAny>,
    since: Instant,
    /// When a function was last found to be returning, or else `since`.
    awaited_at: Instant,
    /// The signal came again after a while.
    is_insisted: bool,
    /// It is a timer's, and an ordinary error, which a block of the program is there to catch.
    is_timeout: bool,
    /// A `ferrax._src.transforms.stopping.TryBlocks`.
    place: Option<Py<PyAny>>,
}

struct StopState {
    handovers: VecDeque<Weak<Handover>>,
    held: Option<HeldError>,
}

/// Taken only by an attached thread, and no Python code runs under it.
fn state(_: Python<'_>) -> MutexGuard<'static, StopState> {
    static STATE: Mutex<StopState> =
        Mutex::new(StopState { handovers: VecDeque::new(), held: None });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl StopState {
    fn alive(&self) -> impl Iterator<Item = Arc<Handover>> {
        self.handovers.iter().filter_map(Weak::upgrade)
    }

    /// Those that an exception would now make lose their results.
    fn open(&self) -> impl Iterator<Item = Arc<Handover>> {
        let is_insisted = self.held.as_ref().is_some_and(|held| held.is_insisted);
        let is_timeout = self.held.as_ref().is_some_and(|held| held.is_timeout);
        let least = if is_timeout { PATIENCE_OF_TIMEOUTS } else { PATIENCE };
        self.alive().filter(move |handover| handover.is_open(least, is_insisted))
    }

    fn needs_stand_ins(&self) -> bool {
        self.alive().any(|handover| handover.is_open(PATIENCE, false) || handover.may_set_habit())
    }
}

fn main_thread(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    static MAIN_THREAD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    MAIN_THREAD.import(py, "threading", "main_thread")?.call0()?.getattr(intern!(py, "ident"))
}

pub fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    static GET_IDENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    // Only a yes can be remembered: any thread becomes the main one of a child that it forks.
    thread_local!(static IS_MAIN: Cell<bool> = const { Cell::new(false) });
    if !IS_MAIN.get() {
        IS_MAIN.set(main_thread(py)?.eq(GET_IDENT.import(py, "threading", "get_ident")?.call0()?)?);
    }
    Ok(IS_MAIN.get())
}

/// A donating call is about to start.
fn watch(py: Python<'_>, new: &Arc<Handover>) -> PyResult<()> {
    let state = state(py);
    // Handovers that began after the signal are awaited only until the program starts to repeat
    // itself, since one that keeps its deleted arrays would never stop.
    let is_due = state.held.as_ref().is_some_and(|held| {
        let is_awaited = state.open().any(|old| old.began_before(held.since));
        let repeats = state.open().next().is_none() || state.open().any(|old| old.is_like(new));
        !is_awaited && (repeats || held.since.elapsed() > LONGEST_WAIT)
    });
    drop(state);
    if is_due && !is_returning(py)? {
        release(py)?;
    }
    let mut state = self::state(py);
    state.handovers.retain(|old| old.strong_count() > 0);
    if state.handovers.len() == MOST_HANDOVERS {
        state.handovers.pop_front();
    }
    state.handovers.push_back(Arc::downgrade(new));
    drop(state);
    handlers::install(py)
}

/// A signal's handler has run, with this outcome.
fn after_handler(py: Python<'_>, number: c_int, outcome: PyResult<()>) -> PyResult<()> {
    // It may have installed another, as one does that lets a second Ctrl-C raise.
    let is_needed = state(py).needs_stand_ins();
    let installed = if is_needed { handlers::install(py) } else { Ok(()) };
    let Err(error) = outcome.and(installed) else { return Ok(()) };
    let is_first = hold(py, number, error)?;
    if is_first && is_needed {
        exit::release_at_exit(py)?;
        let marker = py.get_type::<StatementEnd>();
        let place = hook!(py, "stop_place").and_then(|place| place.call1((marker,)));
        start_waiting(py);
        let place = place?;
        let displaced = state(py).held.as_mut().map(|held| held.place.replace(place.unbind()));
        drop(displaced);
    }
    let state = state(py);
    // The process may have stood still since the call returned, as when it is swapped out. So the
    // assignment gets until the waiting thread's first look.
    let is_timeout = state.held.as_ref().is_some_and(|held| held.is_timeout);
    let is_last = |old: Arc<Handover>| old.is_recent() && !old.is_overtaken();
    let may_have_stalled = is_first && !is_timeout && state.alive().any(is_last);
    let is_open = state.open().next().is_some();
    drop(state);
    if is_open || may_have_stalled || is_returning(py)? { Ok(()) } else { release(py) }
}

/// Whether a function is still to return what will replace a deleted array in its caller's variable.
/// That is worth waiting for even when the time is up.
fn is_returning(py: Python<'_>) -> PyResult<bool> {
    let state = state(py);
    let Some(held) = state.held.as_ref().filter(|held| !held.is_insisted) else { return Ok(false) };
    let is_recent = state.alive().any(|old| old.began_before(held.since) && old.is_recent());
    let place = held.place.as_ref().filter(|_| is_recent).map(|place| place.bind(py).clone());
    drop(state);
    let Some(place) = place else { return Ok(false) };
    let is_returning = place.call_method0(intern!(py, "is_returning"))?.is_truthy()?;
    if is_returning && let Some(held) = &mut self::state(py).held {
        held.awaited_at = Instant::now();
    }
    Ok(is_returning)
}

/// Runs Python code whose failure does not matter, such as that which finds a line's text.
pub fn or_default<T: Default>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> T {
    Python::attach(|py| work(py).unwrap_or_else(|error| ignore(py, error)))
}

/// Drops an error, unless it is a Stop that happened to land there. That is raised a little later.
#[cold]
pub fn ignore<T: Default>(py: Python<'_>, error: PyErr) -> T {
    let is_stop = !error.is_instance_of::<PyException>(py) && is_main_thread(py).unwrap_or(true);
    if is_stop && hold(py, libc::SIGINT, error).is_ok_and(|is_first| is_first) {
        settle_soon();
        start_waiting(py);
    }
    T::default()
}

/// Returns whether no other exception was held. One that was gives way.
fn hold(py: Python<'_>, number: c_int, error: PyErr) -> PyResult<bool> {
    let handler = handlers::original(handlers::get(py, number)?).unbind();
    let earlier = state(py).held.take();
    let is_first = earlier.is_none();
    let (since, place) = earlier.map_or((Instant::now(), None), |held| (held.since, held.place));
    let is_insisted = since.elapsed() > PATIENCE;
    let is_timeout = matches!(number, libc::SIGALRM | libc::SIGVTALRM | libc::SIGPROF)
        && error.is_instance_of::<PyException>(py);
    let held = HeldError {
        error,
        number,
        handler,
        since,
        awaited_at: since,
        is_insisted,
        is_timeout,
        place,
    };
    let displaced = state(py).held.replace(held);
    drop(displaced);
    Ok(is_first)
}

/// Raises the exception that is held, if there is one.
fn release(py: Python<'_>) -> PyResult<()> {
    let Some(held) = state(py).held.take() else { return Ok(()) };
    state(py).alive().for_each(|handover| handover.abandon());
    settle_soon();
    let handler = handlers::original(handlers::get(py, held.number)?);
    if handler.is(&held.handler) {
        return match held.place {
            Some(place) if place.call_method0(py, "has_ended")?.is_truthy(py)? => {
                exit::fail_with(py, held.error)
            }
            _ => Err(held.error),
        };
    }
    // The program has changed its mind, so the signal counts as coming now. A timeout is just over.
    if handler.is_callable() && !held.is_timeout {
        let frame = py.import("sys")?.call_method0("_getframe").ok();
        handler.call1((held.number, frame))?;
    }
    Ok(())
}

/// Raises the exception that is held if it is due, or puts the handlers back if they are not needed.
fn settle(py: Python<'_>) -> PyResult<()> {
    let state = state(py);
    let Some(held) = &state.held else {
        let is_needed = state.needs_stand_ins();
        drop(state);
        if !is_needed {
            handlers::remove(py).inspect_err(|_| settle_soon())?;
        }
        return Ok(());
    };
    if state.open().next().is_some() {
        return Ok(());
    }
    let place = held.place.as_ref().filter(|_| held.awaited_at.elapsed() < PATIENCE);
    let place = place.map(|place| place.bind(py).clone());
    drop(state);
    // With `try` inside the loop, the next call is the place to raise it.
    match place {
        Some(place) if place.call_method0(intern!(py, "has_left_try"))?.is_truthy()? => Ok(()),
        _ if is_returning(py)? => Ok(()),
        _ => release(py),
    }
}

/// Has the main thread call [`settle`] where it next looks for signals. Any thread may, at any time.
fn settle_soon() {
    static IS_PENDING: AtomicBool = AtomicBool::new(false);
    extern "C" fn pending(_: *mut c_void) -> c_int {
        IS_PENDING.store(false, Relaxed);
        let failed =
            Python::try_attach(|py| settle(py).map_err(|error| error.restore(py)).is_err());
        -c_int::from(failed == Some(true))
    }
    if !IS_PENDING.swap(true, Relaxed) {
        // SAFETY: this needs no attached thread, and `pending` ignores its argument.
        let failed = unsafe { ffi::Py_AddPendingCall(Some(pending), std::ptr::null_mut()) } != 0;
        if failed {
            IS_PENDING.store(false, Relaxed);
        }
    }
}

/// Ends the wait when its time is up, whatever the main thread is doing.
fn start_waiting(py: Python<'_>) {
    let Some(since) = state(py).held.as_ref().map(|held| held.since) else { return };
    // Without the thread, only the program's own progress ends the wait.
    let _ = std::thread::Builder::new().name("ferrax-stop".into()).spawn(move || wait(since));
}

fn wait(since: Instant) {
    let look = |py: Python<'_>| {
        let state = state(py);
        let number = state.held.as_ref().filter(|held| held.since == since)?.number;
        let is_due = state.open().next().is_none();
        drop(state);
        if is_due {
            settle_soon();
            handlers::nudge(py, number).ok()?;
        }
        Some(())
    };
    std::thread::sleep(LOOK_PERIOD);
    while Python::try_attach(look).flatten().is_some() {
        std::thread::sleep(LOOK_PERIOD);
    }
}

/// Is dropped when a cell's statement ends, after which nothing is left to be assigned. Waiting
/// longer would let the cell succeed, and those behind it run.
#[pyclass(frozen, module = "ferrax._core")]
struct StatementEnd;

#[pymethods]
impl StatementEnd {
    #[new]
    fn new() -> Self {
        Self
    }

    /// It is kept as a frame's trace function, which a debugger would call.
    #[pyo3(signature = (*_event))]
    fn __call__(&self, _event: &Bound<'_, pyo3::types::PyTuple>) {}
}

impl Drop for StatementEnd {
    fn drop(&mut self) {
        Python::try_attach(|py| {
            let state = state(py);
            if state.held.is_some() {
                state.alive().for_each(|handover| handover.abandon());
                settle_soon();
            }
        });
    }
}
