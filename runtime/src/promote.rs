//! Bringing the arguments of a NumPy-style function to one dtype.

use ferrax_ir::{
    Array, Cx, DType, Kinds, Literal, Number, Result, Value, default_dtype, ensure, promote,
};
use smallvec::SmallVec;

use crate::bounds::check_narrowing;
use crate::state::Resolved;

/// An array, or a host's number that has yet to be given a dtype.
#[derive(Clone)]
pub enum Argument {
    Array(Array),
    Number(Number),
}

/// What a function does beyond finding a common dtype.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Promotion {
    Common,
    /// Bools become integers.
    Numeric,
    /// Bools and integers become floats.
    Inexact,
}

impl Argument {
    #[inline]
    pub fn dtype(&self, x64: bool) -> (DType, bool) {
        match self {
            Self::Array(array) => (array.dtype(), array.ty().weak),
            Self::Number(Number::Bool(_)) => (DType::Bool, false),
            Self::Number(Number::Int(_)) => (default_dtype(DType::I64, x64), true),
            Self::Number(Number::Float(_)) => (default_dtype(DType::F64, x64), true),
            Self::Number(Number::Complex(..)) => (default_dtype(DType::C128, x64), true),
        }
    }

    /// As an array of its own dtype.
    #[inline]
    pub fn into_array(self, cx: &Cx, x64: bool) -> Result<Array> {
        let (dtype, weak) = self.dtype(x64);
        self.convert(cx, dtype, weak, x64)
    }

    #[inline]
    fn convert(self, cx: &Cx, dtype: DType, weak: bool, x64: bool) -> Result<Array> {
        let own = self.dtype(x64).0;
        let number = match self {
            // An operation is weak only if all its operands are, so their own flags can stay.
            Self::Array(array) if own == dtype => return Ok(array),
            Self::Array(array) => {
                if dtype.is(Kinds::BITS) {
                    check_narrowing(&array, x64)?;
                }
                return cx.convert(&array, dtype, weak);
            }
            Self::Number(number) => number,
        };
        if let Number::Int(value) = number {
            let (least, greatest) = own.integer_range();
            ensure!(
                (least..=greatest).contains(&value),
                Overflow,
                "the Python integer {value} does not fit {own}.\n\
                 Fix: write it as a float, give it a dtype that holds it, or enable x64."
            );
        }
        let literal = Literal::new(Number::from_bits(number.to_bits(own), own), dtype, weak);
        // Code is specialised to literals, and editing a float should compile nothing.
        Ok(if dtype.is(Kinds::INEXACT) {
            Value::from_literal(&literal)?.into()
        } else {
            Array::Literal(literal)
        })
    }
}

/// The dtype and weakness of the result of the function `name`.
pub fn result_type(
    name: &str,
    dtypes: &[(DType, bool)],
    promotion: Promotion,
    state: &Resolved,
) -> Result<(DType, bool)> {
    let (dtype, weak) = promote(name, dtypes, state.x64())?;
    let dtype = match (promotion, dtype) {
        (Promotion::Numeric, DType::Bool) => DType::I32,
        (Promotion::Inexact, DType::I64 | DType::U64) => DType::F64,
        (Promotion::Inexact, _) if dtype.is(Kinds::BITS) => DType::F32,
        _ => dtype,
    };
    Ok((dtype, weak))
}

#[inline]
pub fn promote_arguments(
    cx: &Cx,
    name: &str,
    arguments: SmallVec<[Argument; 2]>,
    promotion: Promotion,
    state: &Resolved,
) -> Result<SmallVec<[Array; 2]>> {
    let dtypes: SmallVec<[_; 4]> =
        arguments.iter().map(|argument| argument.dtype(state.x64())).collect();
    let (dtype, weak) = result_type(name, &dtypes, promotion, state)?;
    let mut arrays = SmallVec::new();
    for argument in arguments {
        arrays.push(argument.convert(cx, dtype, weak, state.x64())?);
    }
    Ok(arrays)
}
