//! Hands an array to the display crate. Nothing here traces, compiles or copies on the host.

use bytemuck::cast_slice;
use ferrax_display::summary::{ElementKind, ExactNumber, Occurrences};
use ferrax_display::{
    HostArray, Placement, Summary, SummaryOptions, TypedSlice, key_html, sparkline_html,
    stays_plain_text, summarize, summary_html, symbol_html, values_html,
};
use ferrax_runtime::ir::{self, DType, Value};
use ferrax_runtime::{Runtime, unlocked};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::AnyOperand;
use crate::error::Outcome;

/// The array as HTML, or `None` if it reads better as plain text.
#[pyfunction]
pub fn card(array: AnyOperand) -> Outcome<Option<String>> {
    let (dtype, shape) = (array.0.dtype(), array.0.shape());
    // Under `grad` a Symbol has values.
    let ir::Array::Value(value) = array.0.primal() else {
        let sizes: Vec<_> = shape.iter().map(ToString::to_string).collect();
        return Ok(Some(symbol_html(dtype.name(), &sizes)));
    };
    let (sizes, mut place) = (shape.sizes(), value.device().to_string());
    if stays_plain_text(&sizes) {
        return Ok(None);
    }
    if let ir::Array::Symbol(symbol) = &array.0 {
        place += &format!(" · Symbol, traced by {}", symbol.label().transformation);
    }
    Ok(Some(match reduce(value, &place, true)? {
        Some(summary) => summary_html(&summary),
        None => key_html(dtype.name(), &place, &sizes, value.ty().bytes()),
    }))
}

/// `None` for a dtype whose elements are not numbers.
fn reduce(value: &Value, device: &str, with_picture: bool) -> Outcome<Option<Summary>> {
    let value = ferrax_runtime::to_host(value.clone())?;
    let (dtype, shape, strides) = (value.ty().dtype, value.ty().shape.sizes(), value.strides());
    let (bytes, offset) = span(&value);
    let Some(elements) = elements(dtype, bytes) else { return Ok(None) };
    let placement = Some(Placement { offset, strides: &strides });
    let array = HostArray { dtype_name: dtype.name(), device, shape: &shape, elements, placement };
    let read = || summarize(&array, &SummaryOptions { host: &Runtime, with_picture });
    // Getting the GIL back can take milliseconds, and a pytree may have thousands of small leaves.
    Ok(Some(if value.ty().bytes() < 1 << 20 { read() } else { unlocked(read) }?))
}

/// The memory from a host value's lowest element to its highest, and where its first lies in it.
fn span(value: &Value) -> (&[u8], usize) {
    assert_eq!(value.device(), ir::Device::Cpu);
    let (before, all) = value.extent();
    // SAFETY: every element lies in the value's buffer, and so does whatever is between two. The
    // buffer is not written while it is shared.
    let bytes = unsafe { std::slice::from_raw_parts(value.address().sub(before), all) };
    (bytes, before / value.ty().dtype.bytes().max(1))
}

fn elements(dtype: DType, bytes: &[u8]) -> Option<TypedSlice<'_>> {
    Some(match dtype {
        DType::Bool => TypedSlice::Bool(bytes),
        DType::U8 => TypedSlice::U8(bytes),
        DType::U16 => TypedSlice::U16(cast_slice(bytes)),
        DType::U32 => TypedSlice::U32(cast_slice(bytes)),
        DType::U64 => TypedSlice::U64(cast_slice(bytes)),
        DType::I8 => TypedSlice::I8(cast_slice(bytes)),
        DType::I16 => TypedSlice::I16(cast_slice(bytes)),
        DType::I32 => TypedSlice::I32(cast_slice(bytes)),
        DType::I64 => TypedSlice::I64(cast_slice(bytes)),
        DType::F8E4M3FN | DType::F8E5M2 => TypedSlice::F8(bytes, dtype.float8()?),
        DType::BF16 => TypedSlice::BF16(cast_slice(bytes)),
        DType::F16 => TypedSlice::F16(cast_slice(bytes)),
        DType::F32 => TypedSlice::F32(cast_slice(bytes)),
        DType::F64 => TypedSlice::F64(cast_slice(bytes)),
        DType::C64 => TypedSlice::C64(cast_slice(bytes)),
        DType::C128 => TypedSlice::C128(cast_slice(bytes)),
        DType::Key | DType::Float0 => return None,
    })
}

/// The statistics of one array, for a row of a table.
#[pyclass(frozen, module = "ferrax._core")]
pub struct Digest(Summary);

/// `None` for an array with no numbers: keys, or a Symbol.
#[pyfunction]
pub fn digest(array: AnyOperand) -> Outcome<Option<Digest>> {
    let ir::Array::Value(value) = array.0.primal() else { return Ok(None) };
    Ok(reduce(value, "", false)?.map(Digest))
}

type Figures = (usize, Py<PyAny>, Py<PyAny>, f64, f64);

#[pymethods]
impl Digest {
    /// The count, minimum, maximum, mean and deviation of the finite elements, if there are any.
    #[getter]
    fn finite(&self, py: Python<'_>) -> PyResult<Option<Figures>> {
        let Some(finite) = &self.0.finite else { return Ok(None) };
        let number = |number: ExactNumber| match number {
            ExactNumber::Integer(whole) => whole.into_py_any(py),
            _ if self.0.kind == ElementKind::Bool => {
                (number == ExactNumber::Bool(true)).into_py_any(py)
            }
            _ => number.offset_from(0).into_py_any(py),
        };
        let mean = self.0.origin as f64 + finite.mean;
        Ok(Some((finite.count, number(finite.min)?, number(finite.max)?, mean, finite.deviation)))
    }

    #[getter]
    fn nans(&self) -> usize {
        count(self.0.nan)
    }

    #[getter]
    fn infinities(&self) -> usize {
        count(self.0.positive_infinity) + count(self.0.negative_infinity)
    }

    fn sparkline_html(&self) -> String {
        sparkline_html(&self.0)
    }

    fn values_html(&self) -> String {
        values_html(&self.0)
    }
}

fn count(tally: Option<Occurrences>) -> usize {
    tally.map_or(0, |tally| tally.count)
}
