//! Roots, exponentials, trigonometry and special functions. Where it can, a derivative uses the
//! result, so that the backward pass can drop the operand.

use std::f64::consts::FRAC_2_SQRT_PI;

use super::digamma::{digamma, trigamma};
use super::{ABS, LT, MAX, Pointwise, Term, table};
use crate::Kinds;
use crate::scalar::{BinaryOp, UnaryOp};

/// A row for one of the backend's own functions, with the method of `Complex` that extends it.
macro_rules! function {
    ($name:literal, $op:ident) => {
        Pointwise::new($name, 1, Kinds::FLOAT, |x| x[0].unary(UnaryOp::$op).item())
    };
    ($name:literal, $op:ident, $method:ident) => {
        function!($name, $op).complex(|z| z[0].$method().item())
    };
}

table! {
    SQRT = function!("sqrt", Sqrt, sqrt).slope(|_, t, _, y| t * (0.5 / y));
    RSQRT = Pointwise::new("rsqrt", 1, Kinds::FLOAT, |x| (1.0 / x[0].sqrt()).item())
        .complex(|z| (1.0 / z[0].sqrt()).item())
        .slope(|_, t, x, y| t * (-0.5 * (y / x[0])));
    CBRT = function!("cbrt", Cbrt).slope(|_, t, _, y| t / (3.0 * y * y));
    EXP = function!("exp", Exp, exp).slope(|_, t, _, y| t * y);
    EXPM1 = function!("expm1", Expm1, expm1).slope(|_, t, _, y| t * (y + 1.0));
    LOG = function!("log", Log, log).slope(|_, t, x, _| t / x[0]);
    LOG1P = function!("log1p", Log1p, log1p).slope(|_, t, x, _| t / (x[0] + 1.0));
    LOGISTIC = Pointwise::new("logistic", 1, Kinds::FLOAT, |x| (1.0 / (1.0 + (-x[0]).unary(UnaryOp::Exp))).item())
        .complex(|z| (1.0 / (1.0 + (-z[0]).exp())).item())
        .slope(|_, t, _, y| t * (y * (1.0 - y)));
    SIN = function!("sin", Sin, sin).slope(|_, t, x, _| t * x[0].map(&COS));
    COS = function!("cos", Cos, cos).slope(|_, t, x, _| t * -x[0].map(&SIN));
    TAN = function!("tan", Tan, tan).slope(|_, t, _, y| t * (1.0 + y * y));
    ASIN = function!("asin", Asin, asin).slope(|_, t, x, _| t * asin_slope(x[0]));
    ACOS = function!("acos", Acos, acos).slope(|_, t, x, _| t * -asin_slope(x[0]));
    ATAN = function!("atan", Atan, atan).slope(|_, t, x, _| t / (1.0 + x[0] * x[0]));
    ATAN2 = Pointwise::new("atan2", 2, Kinds::FLOAT, |x| x[0].binary(BinaryOp::Atan2, x[1]).item())
        .slope(|side, t, x, _| t * if side == 0 { over_squares(x[1], x[0]) } else { -over_squares(x[0], x[1]) });
    SINH = function!("sinh", Sinh, sinh).slope(|_, t, x, _| t * x[0].map(&COSH));
    COSH = function!("cosh", Cosh, cosh).slope(|_, t, x, _| t * x[0].map(&SINH));
    TANH = function!("tanh", Tanh, tanh).slope(|_, t, _, y| t * ((1.0 + y) * (1.0 - y)));
    ASINH = function!("asinh", Asinh, asinh).slope(|_, t, x, y| if y.is_complex() { t / y.map(&COSH) } else { t * x[0].widened(asinh_slope) });
    // Two roots, so that a complex derivative is on the same branch as the function.
    ACOSH = function!("acosh", Acosh, acosh).slope(|_, t, x, _| t * ((x[0] - 1.0).map(&RSQRT) * (x[0] + 1.0).map(&RSQRT)));
    ATANH = function!("atanh", Atanh, atanh).slope(|_, t, x, _| t / ((1.0 + x[0]) * (1.0 - x[0])));
    ERF = function!("erf", Erf).slope(|_, t, x, _| t * (FRAC_2_SQRT_PI * (-(x[0] * x[0])).map(&EXP)));
    ERFC = function!("erfc", Erfc).slope(|_, t, x, _| t * (-FRAC_2_SQRT_PI * (-(x[0] * x[0])).map(&EXP)));
    ERF_INV = function!("erf_inv", ErfInv).slope(|_, t, _, y| t * ((y * y).map(&EXP) / FRAC_2_SQRT_PI));
    LGAMMA = function!("lgamma", Lgamma).slope(|_, t, x, _| t * x[0].map(&DIGAMMA));
    DIGAMMA = Pointwise::new("digamma", 1, Kinds::FLOAT, |x| digamma(x[0]).item())
        .slope(|_, t, x, _| t * x[0].widened(trigamma));
}

/// Factored, since `1 - x²` cancels near ±1, and a complex square can overflow.
fn asin_slope(x: Term<'_>) -> Term<'_> {
    if x.is_complex() {
        (1.0 - x).map(&RSQRT) * (1.0 + x).map(&RSQRT)
    } else {
        ((1.0 - x) * (1.0 + x)).map(&RSQRT)
    }
}

fn asinh_slope(x: Term<'_>) -> Term<'_> {
    // Here 1 is lost beside the square, which soon overflows.
    let is_far = x.like(1e9).with(&LT, &[x.map(&ABS)]);
    let (near, far) = (is_far.select(x.like(0.0), x), is_far.select(x.map(&ABS), x.like(1.0)));
    (near * near + 1.0).map(&RSQRT) / far
}

/// `x / (x² + y²)`, with squares that neither overflow nor underflow.
fn over_squares<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let large = x.map(&ABS).with(&MAX, &[y.map(&ABS)]);
    let unit = large.equals(x.like(f64::INFINITY)).select(x.like(1.0), large);
    let (x, y) = (x / unit, y / unit);
    x / (x * x + y * y) / unit
}
