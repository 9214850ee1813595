//! Access to `JitState` and the counters.

use std::sync::Arc;

use ferrax_runtime::Phase;
use ferrax_runtime::ir::{Error, bail, verify};
use ferrax_runtime::options::{Options, Setting};
use ferrax_runtime::state::{self, Initializer, Object, Scope};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBool, PyDict, PyString, PyTuple};

use crate::devices::{device_number, numbered_device, numbered_placement};
use crate::error::{Failure, Outcome};

pub fn python_object(py: Python<'_>, object: &Object) -> Py<PyAny> {
    object.downcast_ref::<Py<PyAny>>().map_or_else(|| py.None(), |object| object.clone_ref(py))
}

pub fn scope(local: bool) -> Scope {
    if local { Scope::Thread } else { Scope::Global }
}

fn python_setting(py: Python<'_>, setting: Setting) -> Bound<'_, PyAny> {
    match setting {
        Setting::None => py.None().into_bound(py),
        Setting::Flag(flag) => PyBool::new(py, flag).to_owned().into_any(),
        Setting::Word(word) => PyString::new(py, word).into_any(),
    }
}

fn python_settings<'py>(py: Python<'py>, settings: &[Setting]) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, settings.iter().map(|setting| python_setting(py, *setting)))
}

fn no_option(name: &str) -> Error {
    Error::Value(format!("there is no option called {name:?}."))
}

/// The fields of one state that are set, by name.
#[pyfunction]
pub fn read_state(py: Python<'_>, local: bool) -> Outcome<Bound<'_, PyDict>> {
    let state = state::get(scope(local))?;
    let options = state.options.iter().map(|(name, set)| (name, python_setting(py, *set)));
    let fields = options.into_py_dict(py)?;
    if let Some(device) = state.default_device {
        let placed = state.default_placement.sharding().map(|sharding| sharding.devices[0]);
        fields.set_item("default_device", placed.unwrap_or(device_number(device)))?;
    }
    let objects = [("extra_jit_context", state.extra_jit_context), ("post_hook", state.post_hook)];
    for (name, object) in objects {
        object.map(|object| fields.set_item(name, python_object(py, &object))).transpose()?;
    }
    Ok(fields)
}

/// The values that each option can have, the default first.
#[pyfunction]
pub fn option_values(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    let values = PyDict::new(py);
    for (name, settings) in Options::ALL {
        values.set_item(name, python_settings(py, settings)?)?;
    }
    Ok(values)
}

/// The value of an option that is in force on this thread.
#[pyfunction]
pub fn option<'py>(py: Python<'py>, name: &str) -> Outcome<Bound<'py, PyAny>> {
    Ok(python_setting(py, state::resolved()?.options.get(name).ok_or_else(|| no_option(name))?))
}

#[pyfunction]
pub fn x64_enabled() -> Outcome<bool> {
    Ok(state::resolved()?.x64())
}

#[pyfunction]
pub fn set_option(local: bool, name: &str, value: &Bound<'_, PyAny>) -> Outcome<()> {
    let found = Options::ALL.iter().find(|(own, _)| *own == name);
    let &(name, settings) = found.ok_or_else(|| no_option(name))?;
    let allowed = python_settings(value.py(), settings)?;
    if !allowed.contains(value)? {
        bail!(Value, "{name} must be one of {allowed}, but got {}.", value.repr()?);
    }
    let setting = settings[allowed.index(value)?];
    state::update(scope(local), |state| state.options.insert(name, setting))?;
    Ok(())
}

#[pyfunction]
pub fn unset_option(local: bool, name: &str) -> Outcome<()> {
    state::update(scope(local), |state| state.options.remove(name))?;
    Ok(())
}

#[pyfunction]
pub fn set_default_device(local: bool, number: Option<i64>) -> Outcome<()> {
    let device = number.map(numbered_device).transpose()?;
    let placement = numbered_placement(number.unwrap_or(-1))?;
    Ok(state::update(scope(local), |state| {
        (state.default_device, state.default_placement) = (device, placement);
    })?)
}

#[pyfunction]
pub fn set_extra_jit_context(local: bool, context: Option<Py<PyAny>>) -> Outcome<()> {
    let context = context.map(|context| Arc::new(context) as Object);
    drop(state::update(scope(local), |state| {
        std::mem::replace(&mut state.extra_jit_context, context)
    })?);
    Ok(())
}

#[pyfunction]
pub fn set_post_hook(local: bool, hook: Option<Py<PyAny>>) -> Outcome<()> {
    let hook = hook.map(|hook| Arc::new(hook) as Object);
    drop(state::update(scope(local), |state| std::mem::replace(&mut state.post_hook, hook))?);
    Ok(())
}

#[pyfunction]
pub fn on_thread_init(callback: Option<Py<PyAny>>) {
    let wrap = |callback: Py<PyAny>| -> Initializer {
        Arc::new(move || {
            Ok(Python::attach(|py| callback.call0(py).map(drop)).map_err(Failure::from)?)
        })
    };
    state::on_thread_init(callback.map(wrap));
}

/// Counters for the whole process.
#[pyfunction]
pub fn stats(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    let stats = ferrax_runtime::stats();
    let live_bytes = stats.live_bytes as u64;
    [
        ("traces", stats.traces),
        ("compiles", stats.compiles),
        ("cache_hits", stats.cache_hits),
        ("live_bytes", live_bytes),
    ]
    .into_py_dict(py)
}

/// The milliseconds that the process has spent tracing, compiling, running and transferring.
#[pyfunction]
pub fn phase_times() -> (f64, f64, f64, f64) {
    [Phase::Trace, Phase::Compile, Phase::Run, Phase::Transfer]
        .map(|phase| phase.total().as_secs_f64() * 1e3)
        .into()
}

/// How many Programs, and how many kernels, have passed their verifiers.
#[pyfunction]
pub fn verified() -> (u64, u64) {
    (verify::PROGRAMS.passed(), verify::KERNELS.passed())
}
