//! The error function, its complement and its inverse.

use ferrax_ir::DType;

use super::coefficients::{
    ERF_FAR_SINGLE, ERF_INV_CENTRE, ERF_INV_FAR_TAIL_DOUBLE, ERF_INV_TAIL, ERF_NEAR, ERFC,
};
use super::exp::exp_in_range;
use super::fitted;
use super::log::log_in_range;
use crate::expand::Expr;

pub fn erf(x: Expr<'_>) -> Expr<'_> {
    let a = x.abs();
    let far = if x.dtype == DType::F32 {
        let root = (a.min(4.0) - 1.0).polynomial(ERF_FAR_SINGLE);
        let square = root * root;
        (-square).fma(square, 1.0)
    } else {
        x.like(1.0) - erfc_of_positive(a)
    };
    a.fma(fitted(a * a, ERF_NEAR), a).unless(a.gt(1.0), far).flip(x.sign())
}

fn erfc_of_positive(a: Expr<'_>) -> Expr<'_> {
    // Here the exponential is still a normal number, and the result no longer is.
    let a = a.min(a.by_width(9.3, 26.6));
    let square = a * a;
    let rounded_bell = exp_in_range(-square);
    let bell = rounded_bell.fma((-a).fma(a, square), rounded_bell);
    bell.fma(fitted((a - 3.0) / (a + 3.0), ERFC), bell) / a.fma(2.0, 1.0)
}

pub fn erfc(x: Expr<'_>) -> Expr<'_> {
    let y = erfc_of_positive(x.abs());
    y.unless(x.lt(0.0), x.like(2.0) - y).unless(x.eq(0.0), 1.0)
}

/// Giles's approximations, which JAX's random normals are also made with.
pub fn erf_inv(x: Expr<'_>) -> Expr<'_> {
    // XLA rounds the square. That costs digits in the tails, but keeping them would change JAX's streams.
    let w = -log_in_range(x.like(1.0) - x * x, None);
    let (centre_end, tail_middle) = x.by_width((5.0, 3.0), (6.25, 3.25));
    let root = w.sqrt();
    let mut tail = fitted(root - tail_middle, ERF_INV_TAIL);
    if x.dtype == DType::F64 {
        tail = w.lt(16.0).select(tail, (root - 5.0).polynomial(ERF_INV_FAR_TAIL_DOUBLE));
    }
    let ratio = w.lt(centre_end).select(fitted(w - centre_end / 2.0, ERF_INV_CENTRE), tail);
    ratio.unless(x.abs().eq(1.0), f64::INFINITY).unless(x.abs().gt(1.0), f64::NAN) * x
}
