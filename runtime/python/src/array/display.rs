//! Hands an array to the display crate.

use bytemuck::cast_slice;
use ferrax_display::{Elements, HostArray, array_html, key_html, stays_plain_text, symbol_html};
use ferrax_runtime::ir::{self, DType};
use ferrax_runtime::{duplicate, unlocked};
use pyo3::prelude::*;

use super::Operand;
use crate::error::Outcome;

/// The array as HTML, or `None` if it reads better as plain text.
#[pyfunction]
pub fn card(array: Operand) -> Outcome<Option<String>> {
    let (dtype, shape) = (array.0.dtype(), array.0.shape().clone());
    if matches!(array.0, ir::Array::Symbol(_)) {
        return Ok(Some(symbol_html(
            dtype.name(),
            &shape.iter().map(ToString::to_string).collect::<Vec<_>>(),
        )));
    }
    let (mut value, sizes) = (array.0.into_value()?, shape.sizes());
    if stays_plain_text(&sizes) {
        return Ok(None);
    }
    if value.layout().is_some() {
        // Not `dense`, since displaying must compile nothing.
        value = duplicate(&value)?;
    }
    let (device, Some(bytes)) = (value.device().to_string(), value.as_bytes()) else {
        return Ok(None);
    };
    let elements = match dtype {
        DType::Bool => Elements::Bool(bytes),
        DType::U8 => Elements::U8(bytes),
        DType::U16 => Elements::U16(cast_slice(bytes)),
        DType::U32 => Elements::U32(cast_slice(bytes)),
        DType::U64 => Elements::U64(cast_slice(bytes)),
        DType::I8 => Elements::I8(cast_slice(bytes)),
        DType::I16 => Elements::I16(cast_slice(bytes)),
        DType::I32 => Elements::I32(cast_slice(bytes)),
        DType::I64 => Elements::I64(cast_slice(bytes)),
        DType::BF16 => Elements::BF16(cast_slice(bytes)),
        DType::F16 => Elements::F16(cast_slice(bytes)),
        DType::F32 => Elements::F32(cast_slice(bytes)),
        DType::F64 => Elements::F64(cast_slice(bytes)),
        DType::C64 => Elements::C64(cast_slice(bytes)),
        DType::C128 => Elements::C128(cast_slice(bytes)),
        DType::Key | DType::Float0 => {
            return Ok(Some(key_html(dtype.name(), &device, &sizes, bytes.len())));
        }
    };
    Ok(unlocked(|| {
        array_html(&HostArray {
            dtype_name: dtype.name(),
            device: &device,
            shape: &sizes,
            elements,
        })
    }))
}
