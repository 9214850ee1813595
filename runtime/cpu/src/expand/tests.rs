//! Integer operations and casts on both engines, against arithmetic done in 128 bits.

use ferrax_compiler::kernel::Inst;
use ferrax_ir::scalar::{BinaryOp, Comparison, Reg, UnaryOp};
use ferrax_ir::{DType, Kinds};
use half::{bf16, f16};

use crate::code::KernelEngine;
use crate::testing::{KernelRandom, SCALAR_TYPES, TestScalars, awkward, map};

fn samples(seed: u64, dtype: DType) -> TestScalars {
    let mut random = KernelRandom(seed);
    TestScalars::new(dtype, &(0..1003).map(|_| awkward(&mut random, dtype)).collect::<Vec<_>>())
}

fn signed(bits: u64, dtype: DType) -> i128 {
    let spare = 128 - 8 * dtype.bytes();
    i128::from(bits) << spare >> spare
}

fn integer(bits: u64, dtype: DType) -> i128 {
    if dtype.is(Kinds::SIGNED) { signed(bits, dtype) } else { bits.into() }
}

fn check(
    operands: &[TestScalars],
    result: DType,
    inst: impl Fn(&[Reg]) -> Inst,
    expect: impl Fn(u64, u64) -> u64,
) {
    let (xs, ys) = (operands[0].values(), operands[operands.len() - 1].values());
    let expected = TestScalars::new(
        result,
        &xs.iter().zip(&ys).map(|(&x, &y)| expect(x, y)).collect::<Vec<_>>(),
    )
    .canonical();
    for how @ (engine, vector) in
        [(KernelEngine::Interpreter, true), (KernelEngine::Best, true), (KernelEngine::Best, false)]
    {
        for (i, found) in
            map(engine, vector, operands, result, &inst).canonical().into_iter().enumerate()
        {
            let (inst, from) = (inst(&[Reg(0), Reg(1)]), operands[0].dtype);
            assert_eq!(
                found, expected[i],
                "{how:?} {inst:?} {from} to {result} of {:#x}, {:#x}",
                xs[i], ys[i]
            );
        }
    }
}

#[test]
fn integer_arithmetic() {
    use BinaryOp::*;
    for dtype in SCALAR_TYPES.into_iter().filter(|dtype| dtype.is(Kinds::INTEGER)) {
        let operands = [samples(1, dtype), samples(2, dtype)];
        for op in [
            Add,
            Sub,
            Mul,
            Div,
            Rem,
            Min,
            Max,
            And,
            Or,
            Xor,
            ShiftLeft,
            ShiftRightLogical,
            ShiftRightArithmetic,
        ] {
            check(
                &operands,
                dtype,
                |x| Inst::Binary(op, x[0], x[1]),
                |x_bits, y_bits| {
                    let (x, y, count) =
                        (integer(x_bits, dtype), integer(y_bits, dtype), y_bits.min(64));
                    (match op {
                        Add => x + y,
                        Sub => x - y,
                        Mul => x.wrapping_mul(y),
                        Div => x.checked_div(y).unwrap_or(-1),
                        Rem => x.checked_rem(y).unwrap_or(x),
                        Min => x.min(y),
                        Max => x.max(y),
                        And => x & y,
                        Or => x | y,
                        Xor => x ^ y,
                        ShiftLeft => x << count,
                        ShiftRightLogical => i128::from(x_bits) >> count,
                        _ => signed(x_bits, dtype) >> count,
                    }) as u64
                },
            );
        }
        let unary = |op, expect: &dyn Fn(u64) -> u64| {
            check(&operands[..1], dtype, |x| Inst::Unary(op, x[0]), |x, _| expect(x))
        };
        unary(UnaryOp::Neg, &u64::wrapping_neg);
        unary(UnaryOp::Not, &|x| !x);
        unary(UnaryOp::PopCount, &|x| x.count_ones().into());
        unary(UnaryOp::LeadingZeros, &|x| {
            u64::from(x.leading_zeros()) + 8 * dtype.bytes() as u64 - 64
        });
        if dtype.is(Kinds::SIGNED) {
            unary(UnaryOp::Abs, &|x| signed(x, dtype).unsigned_abs() as u64);
        }
    }
}

/// Subnormal singles and doubles count as zero.
fn float(bits: u64, dtype: DType) -> f64 {
    let (value, least) = match dtype {
        DType::F16 => (f16::from_bits(bits as u16).to_f64(), 0.0),
        DType::BF16 => (bf16::from_bits(bits as u16).to_f64(), f32::MIN_POSITIVE.into()),
        DType::F32 => (f32::from_bits(bits as u32).into(), f32::MIN_POSITIVE.into()),
        _ => (f64::from_bits(bits), f64::MIN_POSITIVE),
    };
    if value.abs() < least { 0f64.copysign(value) } else { value }
}

#[test]
fn comparisons() {
    for dtype in SCALAR_TYPES.into_iter().filter(|dtype| !matches!(dtype, DType::F16 | DType::BF16))
    {
        for op in [Comparison::Eq, Comparison::Ne, Comparison::Lt, Comparison::Le] {
            check(
                &[samples(1, dtype), samples(2, dtype)],
                DType::Bool,
                |x| Inst::Compare(op, x[0], x[1]),
                |x, y| {
                    let order = match dtype.is(Kinds::FLOAT) {
                        true => float(x, dtype).partial_cmp(&float(y, dtype)),
                        false => integer(x, dtype).partial_cmp(&integer(y, dtype)),
                    };
                    u64::from(order.map_or(op == Comparison::Ne, |order| {
                        [order.is_eq(), order.is_ne(), order.is_lt(), order.is_le()][op as usize]
                    }))
                },
            );
        }
    }
}

#[test]
fn extremes_of_floats() {
    for dtype in [DType::F32, DType::F64] {
        for op in [BinaryOp::Min, BinaryOp::Max] {
            check(
                &[samples(1, dtype), samples(2, dtype)],
                dtype,
                |x| Inst::Binary(op, x[0], x[1]),
                |x, y| {
                    let (x, y) = (float(x, dtype), float(y, dtype));
                    let chosen = if x.is_nan()
                        || !y.is_nan() && x.total_cmp(&y).is_lt() == (op == BinaryOp::Min)
                    {
                        x
                    } else {
                        y
                    };
                    if dtype == DType::F32 {
                        (chosen as f32).to_bits().into()
                    } else {
                        chosen.to_bits()
                    }
                },
            );
        }
    }
}

/// To a multiple of the last place of a float with this many bits and this least exponent.
fn rounded(x: f64, mantissa_bits: i32, least_exponent: i32) -> f64 {
    let unit = libm::ldexp(1.0, libm::ilogb(x).clamp(least_exponent, 200) - mantissa_bits);
    (x / unit).round_ties_even() * unit
}

#[test]
fn casts() {
    for (from, to) in SCALAR_TYPES
        .into_iter()
        .flat_map(|from| SCALAR_TYPES.map(|to| (from, to)))
        .filter(|(from, to)| from != to)
    {
        check(
            &[samples(3, from)],
            to,
            |x| Inst::Cast(x[0]),
            |bits, _| {
                let (is_float, whole) = (from.is(Kinds::FLOAT), integer(bits, from));
                let number = if is_float { float(bits, from) } else { whole as f64 };
                let single = if is_float {
                    float((number as f32).to_bits().into(), DType::F32) as f32
                } else {
                    whole as f32
                };
                let exact = if is_float && single != 0.0 { number } else { single.into() };
                match to {
                    DType::Bool => u64::from(number != 0.0),
                    // These two move bits, so they keep subnormal numbers.
                    DType::F32 if from == DType::BF16 => bits << 16,
                    DType::BF16 if from == DType::F32 => {
                        bf16::from_f32(f32::from_bits(bits as u32)).to_bits().into()
                    }
                    DType::F16 => f16::from_f64(rounded(exact, 10, -14)).to_bits().into(),
                    DType::BF16 => bf16::from_f64(rounded(exact, 7, -126)).to_bits().into(),
                    DType::F32 => single.to_bits().into(),
                    DType::F64 => number.to_bits(),
                    _ if is_float => {
                        (number as i128).clamp(to.integer_range().0, to.integer_range().1) as u64
                    }
                    _ => whole as u64,
                }
            },
        );
    }
}
