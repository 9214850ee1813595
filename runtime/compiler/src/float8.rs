//! Casts to and from 8-bit floats, as arithmetic on their bits. So a backend only moves them.
//!
//! ```text
//! cast(x: f8e5m2, f32)   =>   code = cast(bitcast(x, u8), i32)
//!                             bitcast(((code & 0x7f) << 21) + rebias | sign, f32), and its exceptions
//! ```

use ferrax_ir::DType::{self, BF16, F8E5M2, F16, F32, F64, I32, I64, U8, U16};
use ferrax_ir::scalar::BinaryOp::{self, Add, And, Min, Mul, Or, ShiftLeft, ShiftRightLogical};
use ferrax_ir::scalar::{Comparison, UnaryOp};
use ferrax_ir::{Float8, Number};

use crate::fold::Folder;
use crate::kernel::Inst;

/// `None` unless the cast is between an 8-bit float and another dtype.
pub fn cast<C: Folder>(code: &mut C, x: C::Id, to: DType) -> Option<C::Id> {
    let from = code.type_of(x);
    if from == to {
        None
    } else if (from, to) == (F8E5M2, F16) {
        // It is the upper byte of a half float.
        let byte = code.pure(Inst::Bitcast(x), U8);
        let lower = code.convert(byte, U16);
        let upper = with(code, ShiftLeft, lower, 8);
        Some(code.pure(Inst::Bitcast(upper), to))
    } else if let Some(format) = from.float8() {
        let bits = decode(code, x, format);
        if to == BF16 {
            // The lower half is zero, so nothing needs rounding.
            let upper = with(code, ShiftRightLogical, bits, 16);
            let upper = code.convert(upper, U16);
            return Some(code.pure(Inst::Bitcast(upper), to));
        }
        let single = code.pure(Inst::Bitcast(bits), F32);
        Some(code.convert(single, to))
    } else {
        let format = to.float8()?;
        // This rounds only integers that overflow anyway.
        let wide = if from == F64 { x } else { code.convert(x, F32) };
        let byte = encode(code, wide, format);
        Some(code.pure(Inst::Bitcast(byte), to))
    }
}

/// The bits of the `F32` that equals `x`, as an `I32`.
fn decode<C: Folder>(code: &mut C, x: C::Id, format: Float8) -> C::Id {
    let byte = code.pure(Inst::Bitcast(x), U8);
    let bits = code.convert(byte, I32);
    let magnitude = with(code, And, bits, i64::from(!Float8::SIGN));

    let shifted = with(code, ShiftLeft, magnitude, i64::from(23 - format.mantissa_bits));
    let normal = with(code, Add, shifted, i64::from(127 - format.bias) << 23);
    let steps = code.convert(magnitude, F32);
    let subnormal = with(code, Mul, steps, format.spacing(1));
    let subnormal = code.pure(Inst::Bitcast(subnormal), I32);
    let mut size = below(code, magnitude, 1 << format.mantissa_bits, [subnormal, normal]);

    let infinity = format.has_infinity().then_some((format.greatest, f32::INFINITY));
    for (last, beyond) in infinity.into_iter().chain([(format.extreme(), f32::NAN)]) {
        let beyond = code.int(beyond.to_bits().into(), I32);
        size = below(code, magnitude, i64::from(last) + 1, [size, beyond]);
    }
    let sign = with(code, And, bits, i64::from(Float8::SIGN));
    let sign = with(code, ShiftLeft, sign, 24);
    code.apply(Or, size, sign)
}

/// The code nearest to an `F32` or an `F64`, as a `U8`.
fn encode<C: Folder>(code: &mut C, x: C::Id, format: Float8) -> C::Id {
    let float = code.type_of(x);
    let (whole, mantissa_bits, bias) = if float == F64 { (I64, 52, 1023) } else { (I32, 23, 127) };
    let bits_of = |number: f64| Number::Float(number).to_bits(float) as i64;
    let size = code.pure(Inst::Unary(UnaryOp::Abs, x), float);
    let bits = code.pure(Inst::Bitcast(size), whole);

    // Just under half of the last place that is kept, and one more if that place is odd.
    let dropped = mantissa_bits - i64::from(format.mantissa_bits);
    let rebias = i64::from(bias - format.bias) << mantissa_bits;
    let kept = with(code, ShiftRightLogical, bits, dropped);
    let is_odd = with(code, And, kept, 1);
    let rounded = with(code, Add, bits, (1 << (dropped - 1)) - 1 - rebias);
    let rounded = code.apply(Add, rounded, is_odd);
    let normal = with(code, ShiftRightLogical, rounded, dropped);
    let normal = with(code, Min, normal, i64::from(format.greatest) + 1);

    // Beside this number, the last place of the wide float is the least subnormal of the format.
    let anchor = format.spacing(1) * (1_i64 << mantissa_bits) as f64;
    let anchored = with(code, Add, size, anchor);
    let anchored = code.pure(Inst::Bitcast(anchored), whole);
    let subnormal = with(code, Add, anchored, -bits_of(anchor));

    let least_normal = bits_of(format.decode(1 << format.mantissa_bits));
    let mut magnitude = below(code, bits, least_normal, [subnormal, normal]);
    if format.has_infinity() {
        let nan = code.int(format.nan.into(), whole);
        magnitude = below(code, bits, bits_of(f64::INFINITY) + 1, [magnitude, nan]);
    }
    let signed = code.pure(Inst::Bitcast(x), whole);
    let sign = with(code, ShiftRightLogical, signed, 8 * float.bytes() as i64 - 8);
    let sign = with(code, And, sign, i64::from(Float8::SIGN));
    let byte = code.apply(Or, magnitude, sign);
    code.convert(byte, U8)
}

/// An operation on `x` and a constant of its type.
fn with<C: Folder>(code: &mut C, op: BinaryOp, x: C::Id, constant: impl Into<Number>) -> C::Id {
    let constant = code.literal(constant.into(), code.type_of(x));
    code.apply(op, x, constant)
}

/// The first choice where the integer `x` is under `limit`, and elsewhere the second.
fn below<C: Folder>(code: &mut C, x: C::Id, limit: i64, choices: [C::Id; 2]) -> C::Id {
    let limit = code.int(limit, code.type_of(x));
    let is_below = code.pure(Inst::Compare(Comparison::Lt, x, limit), DType::Bool);
    code.pure(Inst::Select(is_below, choices[0], choices[1]), code.type_of(choices[0]))
}
