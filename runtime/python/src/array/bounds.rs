//! Checking concrete indices, for notices.

use ferrax_runtime::first_outside;
use ferrax_runtime::ir::{self, Device};
use pyo3::prelude::*;

use super::{AnyOperand, Symbol};
use crate::error::Outcome;

/// The first of `indices` that is not in `least..end`. `None` also if they have no value yet, or if
/// looking would mean waiting for a device.
#[pyfunction]
pub fn index_outside(indices: &Bound<'_, PyAny>, least: i128, end: i128) -> Outcome<Option<i128>> {
    let outside = |index: &i128| !(least..end).contains(index);
    if indices.is_instance_of::<Symbol>() {
        return Ok(None);
    } else if indices.is_instance_of::<pyo3::types::PyInt>() {
        return Ok(Some(indices.extract().unwrap_or(i128::MAX)).filter(outside));
    }
    let value = match indices.extract::<AnyOperand>()?.0 {
        ir::Array::Symbol(_) => return Ok(None),
        array => array.into_value()?,
    };
    if value.device() != Device::Cpu {
        return Ok(None);
    }
    Ok(first_outside(&value, least..end)?)
}
