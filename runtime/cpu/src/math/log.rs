//! The logarithm and the inverse hyperbolic functions.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use ferrax_ir::DType;
use ferrax_ir::scalar::UnaryOp;

use super::coefficients::{LOG_DOUBLE, LOG_SINGLE};
use super::{exponent_bias, ln_2_remainder, mantissa_bits};
use crate::expand::Expr;

/// The integer `e` and the `f` with `x = 2ᵉ (1 + f)` and `√½ ≤ 1 + f < √2`, for positive, finite `x`.
pub fn split(x: Expr<'_>) -> (Expr<'_>, Expr<'_>) {
    let bits_of = |number: f64| x.by_width((number as f32).to_bits().into(), number.to_bits());
    let unit = 1u64 << mantissa_bits(x);
    let shifted = x.bits() + (bits_of(1.0) - bits_of(FRAC_1_SQRT_2));
    let e = ((shifted >> mantissa_bits(x)) | bits_of(unit as f64)).float()
        - (unit as f64 + exponent_bias(x));
    (e, ((shifted & (unit - 1)) + bits_of(FRAC_1_SQRT_2)).float() - 1.0)
}

/// `log(x) + correction`, for positive, finite `x`.
pub fn log_in_range<'a>(x: Expr<'a>, correction: Option<Expr<'a>>) -> Expr<'a> {
    let (e, f) = split(x);
    let small = correction
        .map_or_else(|| e * ln_2_remainder(x), |correction| e.fma(ln_2_remainder(x), correction));
    let beyond_f = if x.dtype == DType::F32 {
        (f * f).fma(f.polynomial(LOG_SINGLE), small)
    } else {
        let s = f / (f + 2.0);
        let z = s * s;
        s.fma(z.fma(z.polynomial(LOG_DOUBLE), -f), small)
    };
    e.fma(LN_2, f + beyond_f)
}

fn with_edges<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    x.lt(f64::INFINITY)
        .select(y, x)
        .unless(x.lt(0.0), f64::NAN)
        .unless(x.eq(0.0), f64::NEG_INFINITY)
}

pub fn log(x: Expr<'_>) -> Expr<'_> {
    with_edges(x, log_in_range(x, None))
}

pub fn log1p(x: Expr<'_>) -> Expr<'_> {
    let sum = x + 1.0;
    let lost = (x - (sum - 1.0)) / sum;
    with_edges(sum, log_in_range(sum, Some(lost))).unless(x.eq(0.0), x)
}

/// Where a square nears overflow.
fn is_huge(x: Expr<'_>) -> Expr<'_> {
    x.gt(x.by_width(1e18, 1e150))
}

pub fn asinh(x: Expr<'_>) -> Expr<'_> {
    let a = x.abs();
    let y = log1p(a.fma(a / (a.fma(a, 1.0).sqrt() + 1.0), a));
    y.flip(x.sign()).unless_rare(is_huge(a), x.unary(UnaryOp::Asinh))
}

pub fn acosh(x: Expr<'_>) -> Expr<'_> {
    let y = log1p((x - 1.0) + x.fma(x, -1.0).sqrt()).unless(x.lt(1.0), f64::NAN);
    y.unless_rare(is_huge(x), x.unary(UnaryOp::Acosh))
}

pub fn atanh(x: Expr<'_>) -> Expr<'_> {
    let a = x.abs();
    (log1p((a + a) / (x.like(1.0) - a)) * 0.5).flip(x.sign())
}
