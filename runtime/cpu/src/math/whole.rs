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

/// `Div` or `Rem` of 64-bit integers. No quotient of moderate ones rounds to a whole number.
pub fn divide_longs<'a>(op: BinaryOp, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let offset = rounder(x);
    let least = if x.dtype == DType::I64 { MODERATE / 2 } else { 0 };
    let is_rare = (((x + least) | (y + least)) >> u64::from(MODERATE.ilog2())).ne(0) | y.eq(0);
    let [dividend, divisor] = [x, y].map(|x| (x + offset.to_bits()).float() - offset);
    let quotient = (dividend / divisor).unary(UnaryOp::Trunc);
    let result = if op == BinaryOp::Div { quotient } else { (-quotient).fma(divisor, dividend) };
    ((result + offset).bitcast(x.dtype) - offset.to_bits()).unless_rare(is_rare, x.binary(op, y))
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
