//! Takes over what the capsules of Arrow's PyCapsule interface hold.

use std::ffi::CStr;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use ferrax_runtime::ir::ensure;
use ferrax_tables::{
    ArrowTensor, ArrowTensors, FFI_ArrowArray, FFI_ArrowArrayStream, FFI_ArrowSchema,
    TensorContents,
};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::error::Outcome;
use crate::tables::raw;

const CONSUMED: &str = "this Arrow data has already been consumed.";

/// Swaps the struct in a capsule for `released`, as its consumer may.
///
/// # Safety
/// A capsule of this `name` must hold a `T`.
unsafe fn take<T>(capsule: &Bound<'_, PyAny>, name: &CStr, released: T) -> Outcome<T> {
    let pointer = capsule.cast::<PyCapsule>()?.pointer_checked(Some(name))?;
    // SAFETY: it points to a `T`, which nothing else touches while this thread is attached.
    Ok(unsafe { ptr::replace(pointer.cast().as_ptr(), released) })
}

/// The stream in a capsule from `__arrow_c_stream__`.
pub fn take_stream(capsule: &Bound<'_, PyAny>) -> Outcome<FFI_ArrowArrayStream> {
    // SAFETY: the interface gives this name to a stream.
    let stream = unsafe { take(capsule, c"arrow_array_stream", FFI_ArrowArrayStream::empty()) }?;
    ensure!(stream.release().is_some(), Value, "{CONSUMED}");
    Ok(stream)
}

/// Has `rows` and `gaps`, and then `values`, or `width` and `items`, or `fields`.
fn export(py: Python<'_>, tensor: ArrowTensor) -> PyResult<Bound<'_, PyDict>> {
    let parts = PyDict::new(py);
    parts.set_item("rows", tensor.rows)?;
    parts.set_item("gaps", tensor.gaps.map(raw))?;
    match tensor.contents {
        TensorContents::Values(values) => parts.set_item("values", raw(values))?,
        TensorContents::List { width, items } => {
            parts.set_item("width", width)?;
            parts.set_item("items", export(py, *items)?)?;
        }
        TensorContents::Struct(fields) => {
            let fields = fields.into_iter().map(|field| export(py, field));
            parts.set_item("fields", fields.collect::<PyResult<Vec<_>>>()?)?;
        }
    }
    Ok(parts)
}

/// The parts of the array in the capsules from `__arrow_c_array__`.
#[pyfunction]
pub fn arrow_parts<'py>(
    schema: &Bound<'py, PyAny>,
    array: &Bound<'py, PyAny>,
) -> Outcome<Bound<'py, PyDict>> {
    let py = schema.py();
    // SAFETY: the interface gives these names to a schema and an array.
    let (schema, array) = unsafe {
        (
            take(schema, c"arrow_schema", FFI_ArrowSchema::empty())?,
            take(array, c"arrow_array", FFI_ArrowArray::empty())?,
        )
    };
    ensure!(schema.release().is_some() && !array.is_released(), Value, "{CONSUMED}");
    // SAFETY: one call of the producer gave both, so the schema is the array's.
    Ok(export(py, unsafe { ArrowTensor::import(&schema, array) }?)?)
}

/// The parts of each batch of a stream. The mutex lets Python hold a reader that is not `Sync`.
#[pyclass(module = "ferrax._core")]
pub struct ArrowBatches(Mutex<ArrowTensors>);

#[pymethods]
impl ArrowBatches {
    #[new]
    fn new(py: Python<'_>, capsule: &Bound<'_, PyAny>) -> Outcome<Self> {
        let stream = take_stream(capsule)?;
        Ok(Self(Mutex::new(py.detach(|| ArrowTensors::new(stream))?)))
    }

    fn next_batch<'py>(&mut self, py: Python<'py>) -> Outcome<Option<Bound<'py, PyDict>>> {
        let tensors = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        Ok(py.detach(|| tensors.next_batch())?.map(|tensor| export(py, tensor)).transpose()?)
    }
}
