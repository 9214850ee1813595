//! Read-only export through the buffer protocol.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use ferrax_runtime::dense;
use ferrax_runtime::ir::{DType, Device, Value};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::context::without_stop;
use crate::error::Outcome;

/// What a view points into. Holding the value pins its buffer against pooling and reuse.
struct Export {
    value: Value,
    shape: Vec<isize>,
    strides: Vec<isize>,
}

/// The name that the buffer protocol has for a dtype, if any.
pub fn format(dtype: DType) -> Option<&'static CStr> {
    // NumPy gives `l` and `q` distinct dtype objects, and its own int64 is whichever comes first.
    let long = size_of::<std::ffi::c_long>() == 8;
    Some(match dtype {
        DType::Bool => c"?",
        DType::U8 => c"B",
        DType::U16 => c"H",
        DType::U32 => c"I",
        DType::U64 if long => c"L",
        DType::U64 => c"Q",
        DType::I8 => c"b",
        DType::I16 => c"h",
        DType::I32 => c"i",
        DType::I64 if long => c"l",
        DType::I64 => c"q",
        DType::F16 => c"e",
        DType::F32 => c"f",
        DType::F64 => c"d",
        DType::C64 => c"Zf",
        DType::C128 => c"Zd",
        DType::F8E4M3FN | DType::F8E5M2 | DType::BF16 | DType::Key | DType::Float0 => return None,
    })
}

/// Exports `value` in row-major order, copying it if it is a view in another. JAX's arrays always
/// are in that order, so libraries read their memory without a look at the strides.
///
/// # Safety
/// `view` must be writable.
pub unsafe fn fill(
    value: Value,
    owner: Bound<'_, PyAny>,
    view: *mut ffi::Py_buffer,
    flags: c_int,
) -> Outcome<()> {
    let is_exported = value.device() == Device::Cpu && format(value.ty().dtype).is_some();
    // NumPy ignores errors from here, and would lose a KeyboardInterrupt.
    let value = if is_exported { without_stop(|| dense(value))? } else { value };
    // SAFETY: the caller vouches for `view`.
    unsafe { fill_strided(value, owner, view, flags) }
}

/// As [`fill`], but a consumer that takes strides gets the memory as it is.
///
/// # Safety
/// `view` must be writable.
pub unsafe fn fill_strided(
    value: Value,
    owner: Bound<'_, PyAny>,
    view: *mut ffi::Py_buffer,
    flags: c_int,
) -> Outcome<()> {
    let wants = |request: c_int| flags & request == request;
    let refuse = |reason: String| Err(PyBufferError::new_err(reason).into());
    let (dtype, rank) = (value.ty().dtype, value.ty().rank());
    let Some(format) = format(dtype) else {
        return refuse(format!("the buffer protocol has no format for {dtype}."));
    };
    // NumPy ignores errors from here, so a copy that could fail or be stopped is left to `__array__`.
    if value.device() != Device::Cpu {
        return refuse(format!(
            "an array on {} has no buffer.\nFix: call .numpy().",
            value.device()
        ));
    }
    if wants(ffi::PyBUF_WRITABLE) {
        return refuse("arrays are immutable, so their buffers are read-only.".into());
    }
    if wants(ffi::PyBUF_F_CONTIGUOUS) && rank > 1 {
        return refuse("arrays are not exported in Fortran order.".into());
    }
    let contiguous = [ffi::PyBUF_C_CONTIGUOUS, ffi::PyBUF_F_CONTIGUOUS, ffi::PyBUF_ANY_CONTIGUOUS]
        .into_iter()
        .any(wants);
    let value = if contiguous || !wants(ffi::PyBUF_STRIDES) { dense(value)? } else { value };
    let item = dtype.bytes() as isize;
    let shape = value.ty().shape.sizes().iter().map(|size| *size as isize).collect();
    let strides = value.byte_strides().to_vec();
    let export = Box::leak(Box::new(Export { value, shape, strides }));
    let mut filled = ffi::Py_buffer::new();
    filled.buf = export.value.address().cast();
    filled.obj = owner.into_ptr();
    filled.len = export.value.ty().bytes() as isize;
    filled.itemsize = item;
    filled.readonly = 1;
    filled.ndim = if wants(ffi::PyBUF_ND) { rank as c_int } else { 1 };
    filled.format = if wants(ffi::PyBUF_FORMAT) { format.as_ptr().cast_mut() } else { null_mut() };
    filled.shape =
        if wants(ffi::PyBUF_ND) && rank > 0 { export.shape.as_mut_ptr() } else { null_mut() };
    filled.strides = if wants(ffi::PyBUF_STRIDES) && rank > 0 {
        export.strides.as_mut_ptr()
    } else {
        null_mut()
    };
    filled.internal = std::ptr::from_mut(export).cast();
    // SAFETY: the caller vouches for `view`.
    unsafe { view.write(filled) };
    Ok(())
}

/// # Safety
/// `view` must have been filled by [`fill_strided`], and not released before.
pub unsafe fn release(view: *mut ffi::Py_buffer) {
    // SAFETY: `internal` is the box that `fill_strided` leaked.
    drop(unsafe { Box::from_raw((*view).internal.cast::<Export>()) });
}
