//! The exponential and the hyperbolic functions.

use std::f64::consts::{LN_2, LOG2_E};

use ferrax_ir::scalar::UnaryOp;

use super::coefficients::{COTH, EXP, EXPM1};
use super::{exponent_bias, fitted, ln_2_remainder, mantissa_bits, rounder};
use crate::expand::Expr;

/// `x = n ln 2 + head + (tail below)`, for an integer `n` and `|head| ≤ ln 2 / 2`.
pub struct Octave<'a> {
    pub n: Expr<'a>,
    /// Exact.
    pub head: Expr<'a>,
    /// `n + bias` in the place of a float's exponent.
    exponent: Expr<'a>,
}

impl<'a> Octave<'a> {
    pub fn of(x: Expr<'a>, bias: f64) -> Self {
        let rounded = x.fma(LOG2_E, rounder(x) + bias);
        let n = rounded - (rounder(x) + bias);
        Self { n, head: n.fma(-LN_2, x), exponent: rounded.bits() << mantissa_bits(x) }
    }

    pub fn remainder(&self) -> Expr<'a> {
        self.n.fma(-ln_2_remainder(self.n), self.head)
    }

    /// `y 2ⁿ`, which must be a normal number.
    pub fn scale(&self, y: Expr<'a>) -> Expr<'a> {
        (y.bits() + self.exponent).float()
    }
}

/// For arguments whose results are normal numbers.
pub fn exp_in_range(x: Expr<'_>) -> Expr<'_> {
    let octave = Octave::of(x, 0.0);
    let r = octave.remainder();
    octave.scale(fitted(r, EXP).fma(r, 1.0).fma(r, 1.0))
}

pub fn exp(x: Expr<'_>) -> Expr<'_> {
    let (least, greatest) =
        x.by_width((-87.336_54, 88.722_83), (-708.396_418_532_264_1, 709.782_712_893_384));
    let y = exp_in_range(x);
    x.le(greatest).select(y, x + f64::INFINITY).unless(x.lt(least), 0.0)
}

pub fn expm1(x: Expr<'_>) -> Expr<'_> {
    // Half the power of two is finite in the top octave too.
    let octave = Octave::of(x.max(-40.0).min(x.by_width(89.0, 710.0)), exponent_bias(x) - 1.0);
    let (r, half) = (octave.remainder(), octave.exponent.float());
    let y = (r * r).fma(fitted(r, EXPM1), r).fma(half, half - 0.5);
    (y + y).unless(x.abs().lt(1e-20), x)
}

/// With `x = n ln 2 / 2 + h`, adds `tanh h = h / (h coth h)` to `(2ⁿ - 1) / (2ⁿ + 1)` by the rule for
/// sums. Negating `n` scales both sides of the quotient alike, so the result is exactly odd.
pub fn tanh(x: Expr<'_>) -> Expr<'_> {
    let limit = x.by_width(10.0, 20.0);
    let (x, offset) = (x.min(limit).max(-limit), rounder(x) + exponent_bias(x));
    let rounded = x.fma(2.0 * LOG2_E, offset);
    // The slope falls faster than `n` grows, so the rest of `ln 2` would not show.
    let h = (rounded - offset).fma(-LN_2 / 2.0, x);
    let z = h * h;
    let even = fitted(z, COTH).fma(z, 1.0);
    let power = (rounded.bits() << mantissa_bits(x)).float();
    let (sum, difference) = (power + 1.0, x.like(1.0) - power);
    // Only the small products are rounded. Subtracting `difference` keeps the sign of a zero.
    (-difference).fma(even, sum * h) / sum.fma(even, -(difference * h))
}

/// Where `exp` nears overflow, but half of it may not.
fn is_huge(x: Expr<'_>) -> Expr<'_> {
    x.abs().gt(x.by_width(88.0, 709.0))
}

pub fn sinh(x: Expr<'_>) -> Expr<'_> {
    let (a, rise) = (x.abs(), expm1(x.abs()));
    let y = ((rise + rise / (rise + 1.0)) * 0.5).unless(a.lt(1e-20), a);
    y.flip(x.sign()).unless_rare(is_huge(x), x.unary(UnaryOp::Sinh))
}

pub fn cosh(x: Expr<'_>) -> Expr<'_> {
    let power = exp(x.abs());
    power.fma(0.5, x.like(0.5) / power).unless_rare(is_huge(x), x.unary(UnaryOp::Cosh))
}
