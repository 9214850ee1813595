//! A script that ends while an exception is held fails with that exception.

use std::sync::OnceLock;

use pyo3::exceptions::PySystemExit;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCFunction;

pub fn release_at_exit(py: Python<'_>) -> PyResult<()> {
    static REGISTERED: PyOnceLock<()> = PyOnceLock::new();
    let register = || {
        let release = PyCFunction::new_closure(py, None, None, |x, _| super::release(x.py()))?;
        py.import("atexit")?.call_method1("register", (release,)).map(drop)
    };
    REGISTERED.get_or_try_init(py, register).copied()
}

/// Python has chosen its exit status by now, and would ignore an exception. So this reports it, and
/// changes the status once Python has cleaned up.
pub fn fail_with(py: Python<'_>, error: PyErr) -> PyResult<()> {
    static STATUS: OnceLock<i32> = OnceLock::new();
    extern "C" fn leave() {
        std::process::exit(STATUS.get().copied().unwrap_or(1));
    }
    let value = error.value(py);
    let status = if error.is_instance_of::<PySystemExit>(py) {
        let code = value.getattr("code")?;
        code.extract::<Option<i32>>().map(Option::unwrap_or_default).unwrap_or_else(|_| {
            error.display(py);
            1
        })
    } else {
        error.display(py);
        // As a shell reports a process that Ctrl-C ended.
        if error.is_instance_of::<pyo3::exceptions::PyKeyboardInterrupt>(py) { 130 } else { 1 }
    };
    if STATUS.set(status).is_ok() {
        // SAFETY: `leave` uses nothing of Python's.
        unsafe { ffi::Py_AtExit(Some(leave)) };
    }
    Ok(())
}
