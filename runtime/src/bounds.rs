//! Looking for integers that lie outside a range.

use std::ops::Range;

use ferrax_ir::{Array, DType, Result, Value, bail};

use crate::{duplicate, to_host};

/// The first integer of an array on the CPU that is not in `range`.
pub fn first_outside(value: &Value, range: Range<i128>) -> Result<Option<i128>> {
    let outside = |integer: &i128| !range.contains(integer);
    let value = if value.layout().is_some() { duplicate(value)? } else { value.clone() };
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

/// Refuses an array of 64-bit integers, made under x64, that would wrap now that x64 is off.
#[inline]
pub fn check_narrowing(array: &Array, x64: bool) -> Result<()> {
    match array {
        Array::Value(value) if !x64 && matches!(value.ty().dtype, DType::I64 | DType::U64) => {
            check_fits(value)
        }
        _ => Ok(()),
    }
}

#[cold]
fn check_fits(value: &Value) -> Result<()> {
    let (own, narrow) = (value.ty().dtype, value.ty().dtype.canonical(false));
    let (least, greatest) = narrow.integer_range();
    if let Some(found) = first_outside(&to_host(value.clone())?, least..greatest + 1)? {
        bail!(
            Overflow,
            "the {own} value {found} does not fit {narrow}, which is used while x64 is off.\n\
             Fix: call config.update(\"jax_enable_x64\", True), or cast it with .astype()."
        );
    }
    Ok(())
}
