//! Operations on whole numbers that vector units lack, but can do exactly for moderate operands.

use ferrax_ir::DType;
use ferrax_ir::scalar::{BinaryOp, UnaryOp};

use super::{mantissa_bits, rounder};
use crate::expand::Expr;

/// Doubles below this can be turned into integers by adding [`rounder`].
const MODERATE: u64 = 1 << 51;

/// C's `fmod`. The rounded quotient is right or one too large, and the product is never rounded.
pub fn remainder<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let (dividend, divisor) = (x.abs(), y.abs());
    let quotient = (dividend / divisor).unary(UnaryOp::Floor);
    let rest = (-quotient).fma(divisor, dividend);
    // What is left of a tiny divisor could be flushed to zero.
    let is_ordinary = divisor.gt(x.by_width(1e-30, 1e-290)) & divisor.lt(f64::INFINITY);
    let is_rare = !(quotient.lt((1u64 << mantissa_bits(x)) as f64) & is_ordinary);
    rest.unless(rest.lt(0.0), rest + divisor)
        .flip(x.sign())
        .unless_rare(is_rare, x.binary(BinaryOp::Rem, y))
}

pub fn float_to_long(x: Expr<'_>) -> Expr<'_> {
    let double = x.cast(DType::F64);
    let shifted = (double.unary(UnaryOp::Trunc) + rounder(double)).bitcast(DType::I64);
    (shifted - rounder(double).to_bits())
        .unless_rare(!double.abs().lt(MODERATE as f64), double.cast(DType::I64))
}

/// A moderate integer is exactly a double, so it is rounded only once.
pub fn long_to_single(x: Expr<'_>) -> Expr<'_> {
    let double = x.cast(DType::F64);
    double.cast(DType::F32).unless_rare(double.abs().gt(MODERATE as f64), x.cast(DType::F32))
}
