//! Bools, small integers and half floats, in terms of 32-bit registers.
//!
//! A small integer is kept extended as its sign requires, and a narrow float as its bits.

use ferrax_ir::Combine;
use ferrax_ir::DType::{self, *};
use ferrax_ir::Kinds;
use ferrax_ir::scalar::{BinaryOp, Comparison, UnaryOp};

use super::{Expr, HalfSupport};
use crate::math::{bits, whole};

pub fn held_as(dtype: DType) -> DType {
    match dtype {
        I8 | I16 => I32,
        U8 | U16 | F8E4M3FN | F8E5M2 | F16 | BF16 => U32,
        other => other,
    }
}

/// The bits of a register that the type does not use.
fn spare_bits(dtype: DType) -> u64 {
    if held_as(dtype) == dtype { 0 } else { 32 - 8 * dtype.bytes() as u64 }
}

pub fn extend(bits: u64, dtype: DType) -> u64 {
    match dtype {
        Bool => bits.wrapping_neg(),
        I8 => bits as i8 as u64,
        I16 => bits as i16 as u64,
        _ => bits,
    }
}

fn zero_extend(x: Expr<'_>, dtype: DType) -> Expr<'_> {
    if spare_bits(dtype) == 0 { x } else { x & u64::from(u32::MAX >> spare_bits(dtype)) }
}

fn sign_extend(x: Expr<'_>, dtype: DType) -> Expr<'_> {
    (x << spare_bits(dtype)).binary(BinaryOp::ShiftRightArithmetic, spare_bits(dtype))
}

pub fn wrap(x: Expr<'_>, dtype: DType) -> Expr<'_> {
    match spare_bits(dtype) {
        0 => x,
        _ if dtype.is(Kinds::SIGNED) => sign_extend(x, dtype),
        _ => zero_extend(x, dtype),
    }
}

fn saturate(x: Expr<'_>, dtype: DType) -> Expr<'_> {
    let (least, greatest) = dtype.integer_range();
    x.max(least as u64).min(greatest as u64)
}

pub fn unary(op: UnaryOp, x: Expr<'_>, dtype: DType) -> Expr<'_> {
    match op {
        UnaryOp::PopCount => bits::count_ones(zero_extend(x, dtype)),
        UnaryOp::LeadingZeros => bits::leading_zeros(zero_extend(x, dtype)) - spare_bits(dtype),
        _ => wrap(x.unary(op), dtype),
    }
}

pub fn binary<'a>(op: BinaryOp, x: Expr<'a>, y: Expr<'a>, dtype: DType) -> Expr<'a> {
    use BinaryOp::*;
    match op {
        Max if dtype == Bool => x | y,
        Min if dtype == Bool => x & y,
        _ if spare_bits(dtype) == 0 => x.binary(op, y),
        Rem | Min | Max | And | Or | Xor => x.binary(op, y),
        ShiftRightLogical => wrap(zero_extend(x, dtype).binary(op, y), dtype),
        ShiftRightArithmetic => wrap(sign_extend(x, dtype).binary(op, y), dtype),
        _ => wrap(x.binary(op, y), dtype),
    }
}

pub fn compare<'a>(op: Comparison, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    match op {
        _ if x.dtype != Bool => x.compare(op, y),
        Comparison::Eq => !(x ^ y),
        Comparison::Ne => x ^ y,
        Comparison::Lt => !x & y,
        Comparison::Le => !x | y,
    }
}

/// Finishes a reduction that ran in 32 bits, with the identity of those.
pub fn reduced(x: Expr<'_>, combine: Combine, dtype: DType) -> Expr<'_> {
    match combine {
        Combine::Max | Combine::Min if spare_bits(dtype) > 0 => saturate(x, dtype),
        _ => wrap(x, dtype),
    }
}

pub fn cast(x: Expr<'_>, from: DType, to: DType, halves: HalfSupport) -> Expr<'_> {
    let cast = |x, from, to| cast(x, from, to, halves);
    match (from, to) {
        _ if from == to => x.bitcast(x.dtype),
        (BF16, _) => cast((x << 16).float(), F32, to),
        (F16, _) if halves == HalfSupport::Converted => cast(x.bitcast(F16).cast(F32), F32, to),
        (F16, _) => cast(from_half(x), F32, to),
        (F64, BF16 | F16) => cast(round_to_odd(x), F32, to),
        (_, BF16) => to_brain(cast(x, from, F32)),
        (_, F16) if halves == HalfSupport::Converted => cast(x, from, F32).cast(F16).bitcast(U32),
        (_, F16) => to_half(cast(x, from, F32)),
        (Bool, _) => {
            let zero = x.constant(held_as(to), 0);
            zero.unless(x, if to.is(Kinds::FLOAT) { zero.like(1.0) } else { zero.like(1) })
        }
        (_, Bool) => x.ne(0),
        (F32 | F64, _) if spare_bits(to) > 0 => saturate(x.cast(I32), to).bitcast(held_as(to)),
        (F32 | F64, I64) => whole::float_to_long(x),
        (I64 | U64, F32) => whole::long_to_single(x),
        (F32, U32) => x.cast(F64).cast(U32),
        // Signed conversions are the cheaper ones.
        (U8 | U16, F32 | F64) => x.bitcast(I32).cast(to),
        _ => wrap(x.cast(held_as(to)), to),
    }
}

/// Narrows to `F32` such that a second rounding gives what a single one would have.
fn round_to_odd(x: Expr<'_>) -> Expr<'_> {
    let nearest = x.cast(F32);
    let back = nearest.cast(F64);
    let truncated = nearest.bits().unless(back.abs().gt(x.abs()), nearest.bits() - 1);
    truncated.unless(back.ne(x), truncated | 1).float()
}

fn to_brain(x: Expr<'_>) -> Expr<'_> {
    let (bits, high) = (x.bits(), x.bits() >> 16);
    ((bits + 0x7fff + (high & 1)) >> 16).unless(x.ne(x), high | 0x40)
}

/// The difference between the exponent biases of `F32` and `F16`, in place.
const REBIAS: u64 = (127 - 15) << 23;

fn from_half(bits: Expr<'_>) -> Expr<'_> {
    let magnitude = (bits & 0x7fff).bitcast(I32);
    let shifted = magnitude << 13;
    let subnormal = magnitude.cast(F32) * 2f64.powi(-24);
    let number = (shifted + REBIAS).unless(magnitude.gt(0x7bff), shifted | 0x7f80_0000).float();
    number.unless(magnitude.lt(0x400), subnormal).flip((bits & 0x8000) << 16)
}

fn to_half(x: Expr<'_>) -> Expr<'_> {
    let magnitude = x.abs();
    let bits = magnitude.bits();
    let normal = (bits - (REBIAS - 0xfff) + ((bits >> 13) & 1)) >> 13;
    // Beside one half, a float's last place is the least subnormal half.
    let subnormal = (magnitude + 0.5).bits() - 0x3f00_0000;
    let number = normal.min(0x7c00).unless(magnitude.lt(2f64.powi(-14)), subnormal);
    number.unless(x.ne(x), 0x7e00) | (x.sign() >> 16)
}
