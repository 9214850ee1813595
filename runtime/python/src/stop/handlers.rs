//! Stands in for Python's signal handlers for a while, to see what they raise.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// Calls the handler whose place it has taken.
#[pyclass(frozen, module = "ferrax._core")]
pub struct StandIn {
    number: c_int,
    handler: Py<PyAny>,
    /// A signal of our own is on its way, which is not for the handler.
    is_nudged: AtomicBool,
}

#[pymethods]
impl StandIn {
    /// Python lends `this` without a reference of its own, and the handler's code may end in the
    /// handlers being put back. So the call must own it.
    fn __call__<'py>(
        this: Bound<'py, Self>,
        number: &Bound<'py, PyAny>,
        frame: &Bound<'py, PyAny>,
    ) -> PyResult<()> {
        let (py, stand_in) = (this.py(), this.get());
        if stand_in.is_nudged.swap(false, Relaxed) {
            return super::settle(py);
        }
        let outcome = stand_in.handler.call1(py, (number, frame));
        super::after_handler(py, stand_in.number, outcome.map(drop))
    }
}

/// No Python code runs under this lock.
fn installed() -> MutexGuard<'static, Vec<Py<StandIn>>> {
    static INSTALLED: Mutex<Vec<Py<StandIn>>> = Mutex::new(Vec::new());
    INSTALLED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The functions of `_signal`, which unlike those of `signal` run no Python.
struct Signals {
    get: Py<PyAny>,
    set: Py<PyAny>,
    numbers: Vec<(c_int, Py<PyAny>)>,
}

fn signals(py: Python<'_>) -> PyResult<&'static Signals> {
    static SIGNALS: PyOnceLock<Signals> = PyOnceLock::new();
    SIGNALS.get_or_try_init(py, || {
        let module = py.import("_signal")?;
        let numbers = module.call_method0("valid_signals")?.try_iter()?;
        Ok(Signals {
            get: module.getattr("getsignal")?.unbind(),
            set: module.getattr("signal")?.unbind(),
            numbers: numbers
                .map(|number| number.and_then(|number| Ok((number.extract()?, number.unbind()))))
                .collect::<PyResult<_>>()?,
        })
    })
}

/// Keeps stand-ins out of the program's sight. `asyncio.run`, for one, goes by the identity of the
/// handler that it finds.
fn hide(py: Python<'_>) -> PyResult<()> {
    #[pyfunction]
    fn getsignal<'py>(number: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        signals(number.py())?.get.bind(number.py()).call1((number,)).map(original)
    }
    #[pyfunction]
    fn signal<'py>(
        number: &Bound<'py, PyAny>,
        handler: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        signals(number.py())?.set.bind(number.py()).call1((number, handler)).map(original)
    }
    static HIDDEN: PyOnceLock<()> = PyOnceLock::new();
    let replace = || {
        let module = py.import("_signal")?;
        module.setattr("getsignal", wrap_pyfunction!(getsignal, py)?)?;
        module.setattr("signal", wrap_pyfunction!(signal, py)?)
    };
    HIDDEN.get_or_try_init(py, replace).copied()
}

/// The signal's Python handler, or else a number or `None`.
pub fn get(py: Python<'_>, number: c_int) -> PyResult<Bound<'_, PyAny>> {
    signals(py)?.get.bind(py).call1((number,))
}

/// Changes Python's handler alone: what the system calls, and with which flags, stays as it is, since
/// some library may have chosen that. Handlers of pending signals run first, and may raise.
fn set(number: c_int, handler: &Bound<'_, PyAny>) -> PyResult<()> {
    static PYTHONS_OWN: OnceLock<(libc::sighandler_t, c_int)> = OnceLock::new();
    let essence = |action: libc::sigaction| (action.sa_sigaction, action.sa_flags);
    let before = action(number);
    signals(handler.py())?.set.call1(handler.py(), (number, handler))?;
    if essence(before) != *PYTHONS_OWN.get_or_init(|| essence(action(number))) {
        // SAFETY: this action was in force a moment ago.
        unsafe { libc::sigaction(number, &before, std::ptr::null_mut()) };
    }
    Ok(())
}

fn action(number: c_int) -> libc::sigaction {
    // SAFETY: all zeros are a valid `sigaction`, which the call only writes.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action);
        action
    }
}

/// Gives every Python handler a stand-in. Only the main thread may.
pub fn install(py: Python<'_>) -> PyResult<()> {
    let signals = signals(py)?;
    hide(py)?;
    for (number, object) in &signals.numbers {
        // SAFETY: the thread is attached, the arguments end in null, and the result is a new
        // reference or null. Unlike `call1`, this makes no tuple, which is most of the cost.
        let handler = unsafe {
            let end = std::ptr::null_mut::<ffi::PyObject>();
            let handler =
                ffi::PyObject_CallFunctionObjArgs(signals.get.as_ptr(), object.as_ptr(), end);
            Bound::from_owned_ptr_or_err(py, handler)?
        };
        if handler.is_callable() && !handler.is_exact_instance_of::<StandIn>() {
            let (number, handler) = (*number, handler.unbind());
            let stand_in = Bound::new(py, StandIn { number, handler, is_nudged: false.into() })?;
            set(number, &stand_in)?;
            installed().push(stand_in.unbind());
        }
    }
    Ok(())
}

/// Puts the handlers back, except those that the program has replaced since. One that waits for a
/// nudge has to stay until that comes.
pub fn remove(py: Python<'_>) -> PyResult<()> {
    loop {
        let Some(stand_in) = installed().pop() else { return Ok(()) };
        let StandIn { number, handler, is_nudged } = stand_in.get();
        if get(py, *number)?.is(&stand_in) {
            let outcome = match is_nudged.load(Relaxed) {
                true => Ok(false),
                false => set(*number, handler.bind(py)).map(|()| true),
            };
            if !matches!(outcome, Ok(true)) {
                installed().push(stand_in);
                return outcome.map(drop);
            }
        }
    }
}

/// The handler itself, if `handler` stands in for one.
pub fn original(handler: Bound<'_, PyAny>) -> Bound<'_, PyAny> {
    match handler.cast_exact::<StandIn>() {
        Ok(stand_in) => stand_in.get().handler.bind(handler.py()).clone(),
        Err(_) => handler,
    }
}

/// Makes the main thread call [`settle`](super::settle), even if it is asleep or in compiled code.
pub fn nudge(py: Python<'_>, number: c_int) -> PyResult<()> {
    let send = py.import("_signal")?.getattr("pthread_kill")?;
    let main = super::main_thread(py)?;
    // From here to the signal no Python runs, so no other thread can change the handler.
    if let Ok(stand_in) = get(py, number)?.cast_exact::<StandIn>()
        && !stand_in.get().is_nudged.swap(true, Relaxed)
    {
        send.call1((main, number))?;
    }
    Ok(())
}
