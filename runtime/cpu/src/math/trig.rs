//! The circular functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use ferrax_ir::scalar::UnaryOp;

use super::coefficients::{ASIN, ATAN, COS, SIN};
use super::{fitted, rounder};
use crate::expand::Expr;

/// Sine, cosine or tangent. The three share all but their last steps.
pub fn circular(op: UnaryOp, x: Expr<'_>) -> Expr<'_> {
    let quarter_turn = x.by_width(
        [FRAC_PI_2, -4.371_138_828_673_793e-8, -1.715_124_510_005_881_9e-15],
        [FRAC_PI_2, 6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33],
    );
    let a = x.abs();
    let rounded = a.fma(FRAC_2_PI, rounder(x));
    let (quarters, n) = (rounded.bits(), rounded - rounder(x));
    let r = quarter_turn.into_iter().fold(a, |r, part| n.fma(-part, r));
    let z = r * r;
    let (sine, cosine) = ((r * z).fma(fitted(z, SIN), r), fitted(z, COS).fma(z, 1.0));
    let is_even = (quarters & 1).eq(0);
    let top = x.by_width(31, 63);
    let y = match op {
        UnaryOp::Sin => is_even.select(sine, cosine).flip(((quarters & 2) << (top - 1)) ^ x.sign()),
        UnaryOp::Cos => is_even.select(cosine, sine).flip(((quarters + 1) & 2) << (top - 1)),
        _ => (is_even.select(sine, cosine) / is_even.select(cosine, sine))
            .flip((quarters << top) ^ x.sign()),
    };
    y.unless_rare(a.gt(x.by_width(2e5, 1e12)), x.unary(op))
}

/// The angle of the point `(x, y)` in the first quadrant.
fn first_quadrant<'a>(y: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let is_steep = y.gt(x);
    let slope = is_steep.select(x, y) / is_steep.select(y, x);
    // Two zeros or two infinities have an angle, but no quotient.
    let t = slope.unless(x.eq(y), x.like(1.0).unless(x.eq(0.0), 0.0));
    let z = t * t;
    let angle = (t * z).fma(fitted(z, ATAN), t);
    angle.unless(is_steep, x.like(FRAC_PI_2) - angle)
}

pub fn atan(x: Expr<'_>) -> Expr<'_> {
    first_quadrant(x.abs(), x.like(1.0)).flip(x.sign())
}

pub fn atan2<'a>(y: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let angle = first_quadrant(y.abs(), x.abs());
    x.sign().eq(0).select(angle, x.like(PI) - angle).flip(y.sign())
}

/// `asin |x|`, or half of `acos |x|` where `|x| > 1/2`, which is also returned.
fn small_arc(x: Expr<'_>) -> (Expr<'_>, Expr<'_>) {
    let a = x.abs();
    let is_large = a.gt(0.5);
    let z = is_large.select(a.fma(-0.5, 0.5), a * a);
    let t = is_large.select(z.sqrt(), a);
    ((t * z).fma(fitted(z, ASIN), t), is_large)
}

pub fn asin(x: Expr<'_>) -> Expr<'_> {
    let (arc, is_large) = small_arc(x);
    arc.unless(is_large, arc.fma(-2.0, FRAC_PI_2)).flip(x.sign())
}

pub fn acos(x: Expr<'_>) -> Expr<'_> {
    let (arc, is_large) = small_arc(x);
    is_large.select(
        (arc + arc).unless(x.lt(0.0), arc.fma(-2.0, PI)),
        x.like(FRAC_PI_2) - arc.flip(x.sign()),
    )
}
