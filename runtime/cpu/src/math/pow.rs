//! Powers. `pow` is an exponential of a logarithm that has bits to spare.

use std::f64::consts::LN_2;

use ferrax_ir::DType;
use ferrax_ir::scalar::{BinaryOp, UnaryOp};

use super::coefficients::{EXP_FOR_SINGLE_POW, EXPM1, LOG_FOR_DOUBLE_POW, LOG_FOR_SINGLE_POW};
use super::exp::Octave;
use super::log::split;
use super::{fitted, ln_2_remainder, rounder};
use crate::expand::Expr;

pub fn pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let a = x.abs();
    let is_not_finite = !(a + y.abs()).lt(f64::INFINITY);
    let (magnitude, is_rare) = if x.dtype == DType::F32 {
        (single(a, y), is_not_finite)
    } else {
        let (magnitude, is_marginal) = double(a, y);
        (magnitude, is_marginal | is_not_finite)
    };
    let of_zero = x.like(0.0).unless(y.lt(0.0), f64::INFINITY).unless(y.eq(0.0), 1.0);
    let magnitude = magnitude.unless(a.eq(0.0), of_zero);
    let has_fraction = |y: Expr<'a>| y.unary(UnaryOp::Floor).ne(y);
    let (is_fraction, sign) = (has_fraction(y), x.sign());
    let signed = magnitude.flip((has_fraction(y * 0.5) & !is_fraction).select(sign, sign.like(0)));
    signed
        .unless(x.lt(0.0) & is_fraction, f64::NAN)
        .unless_rare(is_rare, x.binary(BinaryOp::Pow, y))
}

fn single<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let (e, f) = split(x);
    let f = f.cast(DType::F64);
    let s = f / (f + 2.0);
    let z = s * s;
    let log = e.cast(DType::F64).fma(LN_2, s * z.polynomial(LOG_FOR_SINGLE_POW).fma(z, 2.0));
    let octave = Octave::of((y.cast(DType::F64) * log).max(-200.0).min(200.0), 0.0);
    let r = octave.head;
    octave.scale(r.polynomial(EXP_FOR_SINGLE_POW).fma(r, 1.0).fma(r, 1.0)).cast(DType::F32)
}

/// A step of Newton's method.
fn improve<'a>(root: Expr<'a>, cube: Expr<'a>) -> Expr<'a> {
    (cube / (root * root) - root).fma(1.0 / 3.0, root)
}

/// The cube root of `x`, given that of its magnitude, which need only be right for ordinary numbers.
fn signed_root<'a>(x: Expr<'a>, root: Expr<'a>) -> Expr<'a> {
    (x.abs().gt(0.0) & x.abs().lt(f64::INFINITY)).select(root.flip(x.sign()), x + x)
}

/// A third of a float's bits is within 4% of its root. Newton's last step is in double precision.
pub fn single_cube_root(x: Expr<'_>) -> Expr<'_> {
    const BIAS: f64 = (127.0 * 2.0 / 3.0 - 0.033) * (1 << 23) as f64;
    let a = x.abs();
    let guess = a.bitcast(DType::I32).cast(DType::F32).fma(1.0 / 3.0, BIAS).cast(DType::I32);
    let close = improve(improve(guess.float(), a), a);
    signed_root(x, improve(close.cast(DType::F64), a.cast(DType::F64)).cast(DType::F32))
}

/// Likewise from the upper word. The last step has a second term, and starts from so few digits that
/// their square is exact.
pub fn double_cube_root(x: Expr<'_>) -> Expr<'_> {
    const BIAS: f64 = (1023.0 * 2.0 / 3.0 - 0.033) * (1 << 20) as f64;
    let (a, offset) = (x.abs(), rounder(x));
    let upper = ((a.bits() >> 32) + offset.to_bits()).float() - offset;
    let guess = (upper.fma(1.0 / 3.0, BIAS + offset).bits() << 32).float();
    let close = (improve(improve(improve(guess, a), a), a).bits() & (u64::MAX << 27)).float();
    let step = (a / (close * close) - close) * (1.0 / 3.0);
    signed_root(x, close + (-step).fma(step / close, step))
}

/// A sum and what rounding took from it, for `|large| ≥ |small|`.
fn exact_sum<'a>(large: Expr<'a>, small: Expr<'a>) -> (Expr<'a>, Expr<'a>) {
    let sum = large + small;
    (sum, (large - sum) + small)
}

fn exact_product<'a>(x: Expr<'a>, y: Expr<'a>) -> (Expr<'a>, Expr<'a>) {
    let product = x * y;
    (product, x.fma(y, -product))
}

/// The logarithm as two doubles, good to about 64 bits.
fn long_log(x: Expr<'_>) -> (Expr<'_>, Expr<'_>) {
    const TWO_THIRDS_REST: f64 = 3.700_743_415_417_188e-17;
    /// Short enough that its product with an exponent is exact.
    const LN_2_HEAD: f64 = f64::from_bits(LN_2.to_bits() >> 12 << 12);

    let (e, f) = split(x);
    let (divisor, divisor_rest) = exact_sum(x.like(2.0), f);
    let inverse = x.like(1.0) / divisor;
    let s = f * inverse;
    let s_rest = (-s).fma(divisor_rest, (-s).fma(divisor, f)) * inverse;
    let (z, z_rest) = exact_product(s, s);
    let (cube, cube_rest) = exact_product(s, z);
    let (cubic, cubic_rest) = exact_product(cube, x.like(2.0 / 3.0));
    let rest = s.fma(z_rest, cube_rest).fma(2.0 / 3.0, cube.fma(TWO_THIRDS_REST, cubic_rest));
    let rest = s_rest.fma(z.polynomial(&[2.0, 2.0, 2.0]), rest);
    let rest = (cube * z).fma(z.polynomial(LOG_FOR_DOUBLE_POW), rest);
    let (series, series_rest) = exact_sum(s + s, cubic);
    let (sum, sum_rest) = exact_sum(e * LN_2_HEAD, series);
    exact_sum(sum, e.fma(LN_2 - LN_2_HEAD + ln_2_remainder(x), sum_rest + (series_rest + rest)))
}

/// Also says where the result is so near the ends of the range that it cannot be trusted.
fn double<'a>(x: Expr<'a>, y: Expr<'a>) -> (Expr<'a>, Expr<'a>) {
    let (log, log_rest) = long_log(x);
    let (t, t_rest) = exact_product(y, log);
    let octave = Octave::of(t, 0.0);
    let (r, r_rest) = (octave.head, octave.n.fma(-ln_2_remainder(x), y.fma(log_rest, t_rest)));
    let (linear, linear_rest) = exact_sum(x.like(1.0), r);
    let curve = (r * r).fma(fitted(r, EXPM1), linear_rest);
    let power = octave.scale(linear + r_rest.fma(linear + curve, curve));
    let is_marginal = t.abs().gt(708.0) & t.abs().le(710.0);
    (power.unless(t.gt(710.0), f64::INFINITY).unless(t.lt(-710.0), 0.0), is_marginal)
}
