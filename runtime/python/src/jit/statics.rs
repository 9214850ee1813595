//! Comparing static arguments. Python's `==` would take `(1,)` for `(1.0,)` and `0.0` for `-0.0`,
//! and so run a stale trace; and it would take no NaN for itself, and so always trace again.

use ferrax_runtime::ir::{Dim, KeyBytes};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyComplex, PyFloat, PyInt, PyString, PyTuple, PyType};

use crate::sizes::NamedSize;

/// Deeper than this, tuples are left to Python, which guards its own recursion.
const MAX_DEPTH: usize = 32;

enum Parts<'py> {
    Bits(Vec<u64>),
    Items(Bound<'py, PyTuple>),
    Size(Dim),
    Opaque,
}

fn parts<'py>(object: &Bound<'py, PyAny>, depth: usize) -> PyResult<Parts<'py>> {
    static INEXACT: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = object.py();
    let eq = intern!(py, "__eq__");
    Ok(
        if object.is_instance_of::<PyString>()
            || object.is_instance_of::<PyInt>()
            || object.is_none()
        {
            Parts::Opaque
        } else if let Ok(tuple) = object.cast::<PyTuple>() {
            let is_plain = object.is_exact_instance_of::<PyTuple>()
                || object.get_type().getattr(eq)?.is(py.get_type::<PyTuple>().getattr(eq)?);
            if is_plain && depth < MAX_DEPTH { Parts::Items(tuple.clone()) } else { Parts::Opaque }
        } else if let Ok(float) = object.cast::<PyFloat>() {
            Parts::Bits(vec![float.value().to_bits()])
        } else if let Ok(size) = object.cast_exact::<NamedSize>() {
            Parts::Size(size.get().0.clone())
        } else if object.is_instance_of::<PyComplex>()
            || object.is_instance(INEXACT.import(py, "numpy", "inexact")?)?
        {
            let part = |name: &str| object.getattr(name)?.extract().map(f64::to_bits);
            Parts::Bits(vec![part("real")?, part("imag")?])
        } else {
            Parts::Opaque
        },
    )
}

#[pyfunction(name = "same_static")]
pub fn same(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>) -> PyResult<bool> {
    same_at(a, b, 0)
}

fn same_at(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>, depth: usize) -> PyResult<bool> {
    if a.is(b) {
        return Ok(true);
    }
    if !a.get_type().is(b.get_type()) {
        return Ok(false);
    }
    match (parts(a, depth)?, parts(b, depth)?) {
        (Parts::Bits(a), Parts::Bits(b)) => Ok(a == b),
        (Parts::Size(a), Parts::Size(b)) => Ok(a == b),
        (Parts::Items(a), Parts::Items(b)) => {
            for (a, b) in a.iter().zip(b.iter()) {
                if !same_at(&a, &b, depth + 1)? {
                    return Ok(false);
                }
            }
            Ok(a.len() == b.len())
        }
        _ => a.eq(b),
    }
}

/// Adds to `key` what is equal for objects that are [`same`]. Fails if `object` is unhashable.
pub fn push(key: &mut KeyBytes, object: &Bound<'_, PyAny>, depth: usize) -> PyResult<()> {
    match parts(object, depth)? {
        Parts::Bits(bits) => key.push(bits),
        Parts::Items(items) => items.iter().try_for_each(|item| push(key, &item, depth + 1))?,
        Parts::Size(size) => key.push(size),
        Parts::Opaque => key.push(object.hash()?),
    }
    Ok(())
}
