//! Checking concrete indices, for notices.

use ferrax_runtime::duplicate;
use ferrax_runtime::ir::{self, DType, Device};
use pyo3::prelude::*;

use super::{Operand, Symbol};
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
    let value = match indices.extract::<Operand>()?.0 {
        ir::Array::Symbol(_) => return Ok(None),
        array => array.into_value()?,
    };
    if value.device() != Device::Cpu {
        return Ok(None);
    }
    let value = if value.layout().is_some() { duplicate(&value)? } else { value };
    let bytes = value.as_bytes().unwrap_or_default();
    macro_rules! first {
        ($($dtype:ident: $int:ty),*) => {
            match value.ty().dtype {
                $(DType::$dtype => {
                    let each = bytes.as_chunks().0.iter().map(|x| <$int>::from_ne_bytes(*x));
                    // Finding the extremes takes vectors, and searching does not.
                    let extremes = [each.clone().min(), each.clone().max()];
                    let any = extremes.into_iter().flatten().any(|x| outside(&x.into()));
                    any.then(|| each.map(i128::from).find(outside)).flatten()
                })*
                _ => None,
            }
        };
    }
    Ok(first!(I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64))
}
