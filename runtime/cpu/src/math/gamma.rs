//! The logarithm of the gamma function.

use ferrax_ir::scalar::UnaryOp;

use super::coefficients::{LGAMMA_DENOMINATOR, LGAMMA_NUMERATOR, STIRLING};
use super::fitted;
use super::log::log_in_range;
use crate::expand::Expr;

/// Below 6, the zeros at 1 and 2 are factors, so the result keeps its digits near them. The zeros
/// among the negative numbers are left to the library.
pub fn lgamma(x: Expr<'_>) -> Expr<'_> {
    /// `(log(2π) - 1) / 2`.
    const OFFSET: f64 = 0.418_938_533_204_672_7;
    let (log, is_small) = (log_in_range(x, None), x.lt(0.5));
    let inverse = x.like(1.0) / x;
    let series = inverse.fma(fitted(inverse * inverse, STIRLING), OFFSET);
    let far = (x - 0.5).fma(log - 1.0, series);
    // A small argument takes one step up, to `y = u + 1`.
    let u = is_small.select(x, x - 1.0);
    let y = u + 1.0;
    // The fit only corrects a line, so little of its rounding shows.
    let below = fitted(y, LGAMMA_DENOMINATOR);
    let ratio = below / y.fma(0.5, 1.25).fma(below, fitted(y, LGAMMA_NUMERATOR));
    let near = u.fma(u, -u).fma(ratio, is_small.select(-log, x.like(0.0)));
    let result = x.lt(6.0).select(near, far).unless(x.eq(0.0), f64::INFINITY);
    result.unless_rare(x.lt(0.0), x.unary(UnaryOp::Lgamma))
}
