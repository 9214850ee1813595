//! Access to `JitState` and the counters. The package gives the fields their names.

use std::sync::Arc;

use ferrax_runtime::Phase;
use ferrax_runtime::ir::{ensure, verify};
use ferrax_runtime::state::{self, CHOICES, Initializer, Object, Scope};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::devices::{device_number, numbered_device};
use crate::error::{Failure, Outcome};

pub fn python_object(py: Python<'_>, object: &Object) -> Py<PyAny> {
    object.downcast_ref::<Py<PyAny>>().map_or_else(|| py.None(), |object| object.clone_ref(py))
}

fn scope(local: bool) -> Scope {
    if local { Scope::Thread } else { Scope::Global }
}

type Fields = (Vec<Option<u8>>, Option<i64>, Option<Py<PyAny>>, Option<Py<PyAny>>);

/// The choices, default device, extra context and post hook of one state.
#[pyfunction]
pub fn read_state(py: Python<'_>, local: bool) -> Outcome<Fields> {
    let state = state::get(scope(local))?;
    let object = |field: &Option<Object>| field.as_ref().map(|object| python_object(py, object));
    Ok((
        state.choices.to_vec(),
        state.default_device.map(device_number),
        object(&state.extra_jit_context),
        object(&state.post_hook),
    ))
}

/// The value of a choice that is in force on this thread.
#[pyfunction]
pub fn choice(index: usize) -> Outcome<Option<u8>> {
    Ok(state::resolved()?.choices.get(index).copied())
}

#[pyfunction]
pub fn set_choice(local: bool, index: usize, value: Option<u8>) -> Outcome<()> {
    ensure!(index < CHOICES, Index, "there is no choice {index}.");
    Ok(state::update(scope(local), |state| state.choices[index] = value)?)
}

#[pyfunction]
pub fn set_default_device(local: bool, number: Option<i64>) -> Outcome<()> {
    let device = number.map(numbered_device).transpose()?;
    Ok(state::update(scope(local), |state| state.default_device = device)?)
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
