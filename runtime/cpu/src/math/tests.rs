//! Errors in units of the last place, against `libm` in double precision.

use ferrax_compiler::kernel::Inst;
use ferrax_ir::DType;
use ferrax_ir::scalar::{BinaryOp, UnaryOp};

use crate::code::KernelEngine;
use crate::testing::{KernelRandom, TestScalars, map};

#[derive(Clone, Copy, Debug)]
enum MathFunction {
    Unary(UnaryOp),
    Binary(BinaryOp),
}

/// A function, its reference, and the errors allowed in `f32` and in `f64`. The latter has room
/// for the reference's own error.
type AccuracyCase = (MathFunction, fn(f64, f64) -> f64, [f64; 2]);

const CASES: [AccuracyCase; 24] = {
    use MathFunction::{Binary, Unary};
    use UnaryOp::*;
    [
        (Unary(Exp), |x, _| libm::exp(x), [1.1, 1.0]),
        (Unary(Expm1), |x, _| libm::expm1(x), [2.0, 2.0]),
        (Unary(Log), |x, _| libm::log(x), [1.5, 1.0]),
        (Unary(Log1p), |x, _| libm::log1p(x), [1.5, 1.0]),
        (Unary(Sin), |x, _| libm::sin(x), [2.0, 2.0]),
        (Unary(Cos), |x, _| libm::cos(x), [2.0, 2.0]),
        (Unary(Tan), |x, _| libm::tan(x), [4.0, 4.0]),
        (Unary(Asin), |x, _| libm::asin(x), [2.5, 2.0]),
        (Unary(Acos), |x, _| libm::acos(x), [2.0, 2.0]),
        (Unary(Atan), |x, _| libm::atan(x), [2.5, 2.0]),
        (Unary(Sinh), |x, _| libm::sinh(x), [3.0, 3.0]),
        (Unary(Cosh), |x, _| libm::cosh(x), [2.0, 2.0]),
        // In double precision, up to two of these units are the error of `libm` itself.
        (Unary(Tanh), |x, _| libm::tanh(x), [2.6, 4.0]),
        (Unary(Asinh), |x, _| libm::asinh(x), [2.5, 3.0]),
        (Unary(Acosh), |x, _| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, [2.5, 3.0]),
        (Unary(Atanh), |x, _| libm::atanh(x), [2.5, 3.0]),
        (Unary(Erf), |x, _| libm::erf(x), [1.5, 2.0]),
        (Unary(Erfc), |x, _| libm::erfc(x), [5.0, 6.0]),
        (Unary(ErfInv), |x, _| erf_inv(x), [5.0, 6.0]),
        (Unary(Cbrt), |x, _| libm::cbrt(x), [0.51, 1.0]),
        (Unary(Lgamma), |x, _| libm::lgamma(x), [4.5, 5.0]),
        // The `libm` crate's `pow` loses digits for exponents beyond 2³¹.
        (Binary(BinaryOp::Pow), f64::powf, [0.51, 1.0]),
        (Binary(BinaryOp::Rem), libm::fmod, [0.0, 0.0]),
        (Binary(BinaryOp::Atan2), libm::atan2, [2.5, 2.0]),
    ]
};

/// By Newton's method, on the logarithm of `erfc` in the tails.
fn erf_inv(x: f64) -> f64 {
    let slope = |y: f64| std::f64::consts::FRAC_2_SQRT_PI * libm::exp(-y * y);
    let step = |y: f64, a: f64| match libm::erfc(y) {
        _ if a < 0.5 => y - (libm::erf(y) - a) / slope(y),
        rest => y + libm::log(rest / (1.0 - a)) * rest / slope(y),
    };
    match x.abs() {
        1.0 => x * f64::INFINITY,
        a if a < 1.0 => {
            (0..7).fold((-libm::log1p(-a * a)).sqrt().max(a), |y, _| step(y, a)).copysign(x)
        }
        _ => f64::NAN,
    }
}

/// Moves `y = erf_inv(x)` by what rounding the square of `x` does to it in the tails, as in XLA.
fn with_rounded_square(x: f64, y: f64, dtype: DType) -> f64 {
    let square = if dtype == DType::F32 { (x as f32 * x as f32).into() } else { x * x };
    let moved = -x.mul_add(x, -square) / (2.0 * x);
    if x.abs() < 0.5 { y } else { y + moved * libm::exp(y * y) / std::f64::consts::FRAC_2_SQRT_PI }
}

fn encode(dtype: DType, values: &[f64]) -> TestScalars {
    let bits =
        |&x: &f64| if dtype == DType::F32 { (x as f32).to_bits().into() } else { x.to_bits() };
    TestScalars::new(dtype, &values.iter().map(bits).collect::<Vec<_>>())
}

fn decode(scalars: &TestScalars) -> Vec<f64> {
    let value = |bits: u64| {
        if scalars.dtype == DType::F32 {
            f32::from_bits(bits as u32).into()
        } else {
            f64::from_bits(bits)
        }
    };
    scalars.values().into_iter().map(value).collect()
}

fn evaluate(
    engine: KernelEngine,
    function: MathFunction,
    operands: &[TestScalars; 2],
) -> TestScalars {
    map(engine, true, operands, operands[0].dtype, |x| match function {
        MathFunction::Unary(op) => Inst::Unary(op, x[0]),
        MathFunction::Binary(op) => Inst::Binary(op, x[0], x[1]),
    })
}

/// Infinite unless NaN, infinities and the signs of zeros are exactly right.
fn error(found: f64, exact: f64, dtype: DType) -> f64 {
    let (nearest, least, bits) = if dtype == DType::F32 {
        ((exact as f32).into(), f32::MIN_POSITIVE.into(), 23)
    } else {
        (exact, f64::MIN_POSITIVE, 52)
    };
    let is_flushed = found == 0.0
        && exact.abs() < least * (1.0 + 1e-6)
        && found.is_sign_negative() == exact.is_sign_negative();
    match () {
        () if is_flushed
            || found.is_nan() && exact.is_nan()
            || found.is_infinite() && found == nearest =>
        {
            0.0
        }
        () if !found.is_finite() || !exact.is_finite() || exact == 0.0 => f64::INFINITY,
        () => (found - exact).abs() / libm::ldexp(1.0, libm::ilogb(exact) - bits),
    }
}

/// The worst error, and its arguments.
fn worst(
    &(function, reference, _): &AccuracyCase,
    dtype: DType,
    xs: &[f64],
    ys: &[f64],
) -> (f64, f64, f64) {
    let operands = [encode(dtype, xs), encode(dtype, ys)];
    let (found, xs, ys) = (
        decode(&evaluate(KernelEngine::Best, function, &operands)),
        decode(&operands[0]),
        decode(&operands[1]),
    );
    let least = if dtype == DType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let normal = (0..xs.len())
        .filter(|&i| [xs[i], ys[i]].iter().all(|x| *x == 0.0 || x.is_nan() || x.abs() >= least));
    let error_at = |i: usize| {
        let exact = reference(xs[i], ys[i]);
        let is_erf_inv =
            matches!(function, MathFunction::Unary(UnaryOp::ErfInv)) && exact.is_finite();
        error(
            found[i],
            if is_erf_inv { with_rounded_square(xs[i], exact, dtype) } else { exact },
            dtype,
        )
    };
    normal.map(|i| (error_at(i), xs[i], ys[i])).fold((0.0, 0.0, 0.0), larger)
}

fn larger(a: (f64, f64, f64), b: (f64, f64, f64)) -> (f64, f64, f64) {
    if b.0 > a.0 { b } else { a }
}

/// Every pair of edge cases, then numbers of every size, of moderate size and close to one.
fn arguments(random: &mut KernelRandom, dtype: DType, count: usize) -> [Vec<f64>; 2] {
    let edges = [
        0.0,
        1.0,
        0.5,
        2.0,
        3.0,
        10.0,
        1e-30,
        1e30,
        3.4e38,
        1.7e308,
        87.2,
        88.7,
        89.3,
        708.3,
        709.7,
        710.3,
        f64::INFINITY,
        f64::NAN,
    ];
    let edges = [edges, edges.map(|x| -x)].concat();
    let mut any = || {
        let unit = random.bits() as i64 as f64 / i64::MAX as f64;
        match random.below(5) {
            0 if dtype == DType::F32 => f32::from_bits(random.bits() as u32).into(),
            0 => f64::from_bits(random.bits()),
            1 => 1.0 + libm::ldexp(unit, -(random.below(50) as i32)),
            2 => libm::ldexp(unit, random.below(45) as i32),
            _ => unit * random.pick(&[1.0, 1.0, 4.0, 30.0, 750.0]),
        }
    };
    let pairs = edges.iter().flat_map(|&x| edges.iter().map(move |&y| (x, y)));
    <[_; 2]>::from(pairs.chain((0..count).map(|_| (any(), any()))).unzip::<_, _, Vec<_>, Vec<_>>())
}

#[test]
fn errors_are_within_bounds_and_the_engines_agree() {
    let mut failures = Vec::new();
    for (width, dtype) in [DType::F32, DType::F64].into_iter().enumerate() {
        let [xs, ys] = arguments(&mut KernelRandom(5), dtype, 20_000);
        let operands = [encode(dtype, &xs), encode(dtype, &ys)];
        for case in &CASES {
            let worst = worst(case, dtype, &xs, &ys);
            let [best, portable] = [KernelEngine::Best, KernelEngine::Interpreter]
                .map(|engine| evaluate(engine, case.0, &operands).canonical());
            if worst.0 > case.2[width] || best != portable {
                failures.push(format!(
                    "{:?} {dtype}: {worst:?}, engines agree: {}",
                    case.0,
                    best == portable
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn powers_that_are_exact_come_out_exact() {
    let pairs = (1..=30u64)
        .flat_map(|x| (0..=24).map(move |y| (x, y)))
        .filter(|&(x, y)| x.checked_pow(y).is_some_and(|power| power < 1 << 53));
    let (xs, (ys, powers)): (Vec<_>, (Vec<_>, Vec<_>)) =
        pairs.map(|(x, y)| (x as f64, (f64::from(y), x.pow(y) as f64))).unzip();
    for dtype in [DType::F32, DType::F64] {
        let found = decode(&evaluate(
            KernelEngine::Best,
            MathFunction::Binary(BinaryOp::Pow),
            &[encode(dtype, &xs), encode(dtype, &ys)],
        ));
        for (found, &power) in found.into_iter().zip(&powers) {
            assert!(
                found == power || dtype == DType::F32 && power > 16_777_216.0,
                "{found} is not {power}"
            );
        }
    }
}

#[test]
fn tanh_is_odd_and_never_passes_one() {
    for dtype in [DType::F32, DType::F64] {
        let [rising, falling] = [1.0, -1.0].map(|sign| {
            let xs: Vec<f64> = (0..100_000).map(|i| sign * f64::from(i) / 4001.0).collect();
            let operands = [encode(dtype, &xs), encode(dtype, &xs)];
            decode(&evaluate(KernelEngine::Best, MathFunction::Unary(UnaryOp::Tanh), &operands))
        });
        assert_eq!(rising.last(), Some(&1.0));
        for (y, opposite) in rising.into_iter().zip(falling) {
            assert!(y <= 1.0 && (-y).to_bits() == opposite.to_bits(), "{y} and {opposite}");
        }
    }
}

#[test]
#[ignore = "prints figures for the table in docs/cpu.md"]
fn measure_errors() {
    for case in &CASES {
        let mut random = KernelRandom(6);
        let worsts = [DType::F32, DType::F64].map(|dtype| {
            let [xs, ys] = arguments(&mut random, dtype, 2_000_000);
            worst(case, dtype, &xs, &ys)
        });
        println!("{:?}: f32 {:.2}, f64 {:.0}", case.0, worsts[0].0, worsts[1].0);
        assert!(worsts[0].0 <= case.2[0] && worsts[1].0 <= case.2[1], "{worsts:?}");
    }
}
