//! From Python objects to arrays. Arrays, numbers and plain NumPy arrays are handled here; the
//! package tries the conversion protocols on everything else.

use std::ffi::c_int;

use ferrax_runtime::ir::{self, DType, Dim, Number, Shape, Type, bail, default_dtype, ensure};
use ferrax_runtime::{Argument, HostView, state, upload};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyType};
use pyo3::{ffi, intern};

use super::{Array, Value, Wrapped};
use crate::context::{current, nested};
use crate::error::{Failure, Outcome};
use crate::hooks::hook;
use crate::refs::RefBase;
use crate::sizes::NamedSize;
use crate::types::NumpyDType;

/// An array or a number, or `None` if `object` is neither and offers no way to become one.
#[inline]
pub fn argument(object: &Bound<'_, PyAny>, x64: bool) -> Outcome<Option<Argument>> {
    match object.cast_exact::<Value>() {
        Ok(value) => Ok(Some(Argument::Array(value.as_super().get().array()?))),
        Err(_) => other_argument(object, x64),
    }
}

fn other_argument(object: &Bound<'_, PyAny>, x64: bool) -> Outcome<Option<Argument>> {
    static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = object.py();
    let number = |number| Ok(Some(Argument::Number(number)));
    if let Ok(array) = object.cast::<Array>() {
        return Ok(Some(Argument::Array(array.get().array()?)));
    } else if let Ok(float) = object.cast_exact::<PyFloat>() {
        return number(Number::Float(float.value()));
    } else if let Ok(flag) = object.cast_exact::<PyBool>() {
        return number(Number::Bool(flag.is_true()));
    } else if object.is_instance_of::<PyInt>() {
        return number(Number::Int(
            object.extract::<i64>().map(i128::from).or_else(|_| object.extract())?,
        ));
    } else if let Ok(complex) = object.cast_exact::<PyComplex>() {
        return number(Number::Complex(complex.real(), complex.imag()));
    } else if let Ok(size) = object.cast::<NamedSize>() {
        return Ok(Some(Argument::Array(size_array(py, &size.get().0)?)));
    } else if object.is_instance_of::<RefBase>() {
        return Ok(None);
    }
    if object.get_type().is(NDARRAY.import(py, "numpy", "ndarray")?)
        && let Some(dtype) = NumpyDType::by_identity(&object.getattr(intern!(py, "dtype"))?)
        && dtype == dtype.canonical(x64)
        && super::export::format(dtype).is_some()
    {
        return Ok(Some(Argument::Array(from_buffer(object, NumpyDType(dtype))?.0)));
    }
    let coerced = nested(|| hook!(py, "coerce")?.call1((object,)))?;
    if coerced.is_none() { Ok(None) } else { other_argument(&coerced, x64) }
}

pub fn size_array(py: Python<'_>, size: &Dim) -> ir::Result<ir::Array> {
    current(py).size(size, default_dtype(DType::I64, state::resolved()?.x64()))
}

#[cold]
pub fn not_an_array<T>(function: &str, object: &Bound<'_, PyAny>) -> Outcome<T> {
    let is_sequence = object.is_instance_of::<pyo3::types::PyList>()
        || object.is_instance_of::<pyo3::types::PyTuple>();
    let fix = match (is_sequence, object.is_instance_of::<RefBase>()) {
        (true, _) => "\nFix: convert it with jnp.array().",
        (_, true) => "\nFix: read the ref with r[...].",
        _ => "",
    };
    bail!(
        Type,
        "{function} requires ndarray or scalar arguments, but got {}.{fix}",
        object.get_type().repr()?
    )
}

/// Anything that can be an operand: a ref, or an array of its own dtype.
pub struct AnyOperand(pub ir::Array);

impl<'py> FromPyObject<'_, 'py> for AnyOperand {
    type Error = Failure;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> Outcome<Self> {
        if !object.is_exact_instance_of::<Value>()
            && let Ok(ref_) = object.cast::<RefBase>()
        {
            return Ok(Self(ref_.get().0.clone()));
        }
        Ok(Self(asarray(&object, "this function")?.0))
    }
}

pub fn unwrap_all(operands: Vec<AnyOperand>) -> Vec<ir::Array> {
    operands.into_iter().map(|operand| operand.0).collect()
}

/// `object` as an operand of `function`. Lists are refused.
#[pyfunction(name = "operand")]
pub fn asarray(object: &Bound<'_, PyAny>, function: &str) -> Outcome<Wrapped> {
    try_operand(object)?.map_or_else(|| not_an_array(function, object), Ok)
}

/// `None` for an object that is no array and offers no way to become one.
#[pyfunction]
pub fn try_operand(object: &Bound<'_, PyAny>) -> Outcome<Option<Wrapped>> {
    let x64 = state::resolved()?.x64();
    let Some(argument) = argument(object, x64)? else { return Ok(None) };
    Ok(Some(Wrapped(argument.into_array(&ferrax_runtime::EAGER, x64)?)))
}

pub struct BufferView(pub Box<ffi::Py_buffer>);

impl BufferView {
    /// `flags` must ask for strides.
    pub fn of(object: &Bound<'_, PyAny>, flags: c_int) -> PyResult<Self> {
        let mut buffer = Self(Box::new(ffi::Py_buffer::new()));
        // SAFETY: the view is new, and boxed so that it does not move.
        match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &raw mut *buffer.0, flags) } {
            0 => Ok(buffer),
            _ => Err(PyErr::fetch(object.py())),
        }
    }

    fn axes(&self, pointer: *mut isize) -> &[isize] {
        if self.0.ndim == 0 {
            return &[];
        }
        // SAFETY: the view's sizes and strides have an entry for each axis, until it is released.
        unsafe { std::slice::from_raw_parts(pointer, self.0.ndim as usize) }
    }

    pub fn shape(&self) -> &[isize] {
        self.axes(self.0.shape)
    }

    pub fn strides(&self) -> &[isize] {
        self.axes(self.0.strides)
    }
}

impl Drop for BufferView {
    fn drop(&mut self) {
        // SAFETY: the view was filled, or is still empty, and the thread is still attached.
        unsafe { ffi::PyBuffer_Release(&raw mut *self.0) }
    }
}

/// Copies a buffer whose items have the size of `dtype` to the default device.
#[pyfunction]
pub fn from_buffer(object: &Bound<'_, PyAny>, dtype: NumpyDType) -> Outcome<Wrapped> {
    let buffer = BufferView::of(object, ffi::PyBUF_STRIDED_RO)?;
    let (view, dtype) = (&*buffer.0, dtype.0);
    ensure!(
        view.itemsize as usize == dtype.bytes(),
        Type,
        "a buffer with items of {} bytes cannot hold {dtype}.",
        view.itemsize
    );
    let shape: Shape = buffer.shape().iter().map(|size| Dim::Fixed(*size as i64)).collect();
    let source = HostView { address: view.buf.cast(), strides: buffer.strides() };
    // SAFETY: the exporter keeps its memory readable until the view is released.
    let value = unsafe { upload(Type::new(dtype, shape), &source) }?;
    crate::devices::to_default_device(AnyOperand(value.into()))
}
