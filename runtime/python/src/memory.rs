//! What holds memory, and how much more there is.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use ferrax_runtime::cpu::{self, memory_limit};
use ferrax_runtime::ir::{self, Error};
use pyo3::exceptions::PyMemoryError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyModule, PyString, PyType};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::array::Array;
use crate::error::Outcome;
use crate::hooks::hook;

const OBJECTS_BETWEEN_POLLS: usize = 1 << 16;
/// A search that is bounded because memory is short must not copy a huge list.
const PENDING_PER_FOUND: usize = 32;

/// The MemoryError for a refused allocation, with what the package can say of the holders.
pub fn out_of_memory(error: &Error, bytes: usize) -> PyErr {
    let message = error.to_string();
    Python::attach(|py| {
        let explained = hook!(py, "memory_error").and_then(|explain| explain.call1((bytes,)));
        match explained {
            Ok(exception) => PyErr::from_value(exception),
            Err(failure) if !failure.is_instance_of::<pyo3::exceptions::PyException>(py) => failure,
            Err(_) => PyMemoryError::new_err(message),
        }
    })
}

/// The limit that arrays on the CPU would meet first, and the process's use of memory.
#[pyfunction]
pub fn host_memory(py: Python<'_>) -> Outcome<Bound<'_, PyDict>> {
    memory_limit::check_setting()?;
    let (limit, figures) = (memory_limit::tightest(), PyDict::new(py));
    figures.set_item("source", limit.source)?;
    figures.set_item("total", limit.total)?;
    figures.set_item("free", limit.free)?;
    figures.set_item("process", memory_limit::process_bytes())?;
    figures.set_item("pooled", cpu::resting_bytes())?;
    Ok(figures)
}

/// Gives the CPU's resting buffers back to the system.
#[pyfunction]
pub fn release_host_pool() {
    cpu::release_resting();
}

#[pyfunction]
pub fn thread_count() -> usize {
    cpu::thread_count()
}

/// The identity, bytes and device of the buffer that an array keeps alive, if it keeps one.
#[pyfunction]
pub fn buffer_of(array: &Bound<'_, Array>) -> Option<(usize, usize, String)> {
    let array = array.get().array().ok()?;
    let ir::Array::Value(value) = array.primal() else { return None };
    let buffer = value.buffer();
    Some((Arc::as_ptr(buffer).addr(), buffer.bytes(), buffer.device().to_string()))
}

/// The objects that `root` keeps alive and whose class `is_wanted`, found as the garbage collector
/// would find them, so that none of their code runs. The search enters no module, no class, and no
/// object whose `id` is among the `barriers`. It stops once it has found `most`, or has taken
/// `steps` from one object to the next.
#[pyfunction]
#[pyo3(signature = (root, barriers, is_wanted, most, steps = usize::MAX))]
pub fn reachable<'py>(
    root: Bound<'py, PyAny>,
    barriers: Vec<usize>,
    is_wanted: &Bound<'py, PyAny>,
    most: usize,
    steps: usize,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let mut seen: FxHashSet<usize> = barriers.into_iter().collect();
    let mut verdicts = FxHashMap::default();
    let (mut found, mut pending) = (Vec::new(), vec![root]);
    for count in 1..=steps {
        let Some(object) = pending.pop().filter(|_| found.len() < most) else { break };
        if count % OBJECTS_BETWEEN_POLLS == 0 {
            object.py().check_signals()?;
        }
        let is_shared = object.is_instance_of::<PyModule>() || object.is_instance_of::<PyType>();
        if is_shared || !seen.insert(object.as_ptr().addr()) {
            continue;
        }
        let class = object.get_type();
        let wanted = match verdicts.get(&class.as_ptr()) {
            Some(&wanted) => wanted,
            None => is_wanted.call1((&class,))?.is_truthy()?,
        };
        verdicts.insert(class.as_ptr(), wanted);
        push_referents(&object, &mut pending, most.saturating_mul(PENDING_PER_FOUND));
        if wanted {
            found.push(object);
        }
    }
    Ok(found)
}

fn push_referents<'py>(
    object: &Bound<'py, PyAny>,
    pending: &mut Vec<Bound<'py, PyAny>>,
    most: usize,
) {
    unsafe extern "C" fn visit(referent: *mut ffi::PyObject, pending: *mut c_void) -> c_int {
        // SAFETY: `push_referents` passes its vector and limit, and holds the GIL; the referent is alive.
        let ((pending, most), referent) = unsafe {
            let referent = Bound::from_borrowed_ptr_or_opt(Python::assume_attached(), referent);
            (&mut *pending.cast::<(&mut Vec<Bound<'_, PyAny>>, usize)>(), referent)
        };
        // Long lists of these are common, and memory may be short.
        pending.extend(referent.filter(|referent| {
            !(referent.is_exact_instance_of::<PyFloat>()
                || referent.is_exact_instance_of::<PyInt>()
                || referent.is_exact_instance_of::<PyString>())
        }));
        c_int::from(pending.len() >= *most)
    }
    let class = object.get_type_ptr();
    // SAFETY: this is what `gc.get_referents` does. Classes, the only objects for which the flag
    // is not enough, never come here.
    unsafe {
        if ffi::PyType_GetFlags(class) & ffi::Py_TPFLAGS_HAVE_GC != 0 {
            let slot = ffi::PyType_GetSlot(class, ffi::Py_tp_traverse);
            if let Some(traverse) =
                std::mem::transmute::<*mut c_void, Option<ffi::traverseproc>>(slot)
            {
                traverse(object.as_ptr(), visit, std::ptr::from_mut(&mut (pending, most)).cast());
            }
        }
    }
}
