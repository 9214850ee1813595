//! The first two derivatives of the logarithm of the gamma function.

use std::f64::consts::PI;

use super::{LT, RINT, Real, SIN, Term};
use crate::DType;
use crate::scalar::{BinaryOp, UnaryOp};

/// The positive zero of `digamma`, and what rounding takes from it in `f32` and in `f64`.
const ROOT: f64 = 1.461_632_144_968_362_2;
const ROOT_REST: [f64; 2] = [1.243_814_993_891_890_9e-8, 9.549_995_429_965_697e-17];

/// Numerator and denominator, lowest power first: for `f32`, then for `f64`.
type Rational = [[&'static [f64]; 2]; 2];

/// `(digamma(x) - log((x + 1) / (ROOT + 1))) x / (x - ROOT)`, for any positive `x`.
#[rustfmt::skip]
const BEYOND_LOG: Rational = [
    [&[0.68416667, 2.0096805, 1.9020905, 0.6100783], &[1.0, 2.5768542, 2.2493267, 0.67724425]],
    [
        &[0.6841666717870695, 3.4568502774279306, 7.410552613276614, 8.908195429727565,
          6.632393899778447, 3.1607920887705787, 0.9508376499836513, 0.16698878848011867,
          0.013317683698579073],
        &[1.0, 4.692085752650211, 9.537986591228103, 11.020558940981907, 7.958527263486437,
          3.7016936339043585, 1.0914159903055338, 0.18838190548953765, 0.01478388095388003],
    ],
];

/// `π r cot(π r) / (1 - 4 r²)` in `r²`, for `|r| ≤ 1/2`.
#[rustfmt::skip]
const COTANGENT: Rational = [
    [&[1.0, -0.49208555, 0.024563909], &[1.0, -1.2022173, 0.20241354]],
    [
        &[1.0, -0.6459981652519904, 0.096719706651174, -0.003172409210514803],
        &[1.0, -1.3561300315555398, 0.3838698591182967, -0.028025977025982803,
          0.00028615761833465273],
    ],
];

/// Both terms have the sign of `x - ROOT`, so nothing cancels for a positive `x`. A negative one is
/// reflected.
pub(super) fn digamma(x: Real<'_>) -> Real<'_> {
    let width = usize::from(x.dtype() == DType::F64);
    let rational = |x, fits: Rational| fits[width].map(|terms| polynomial(x, terms));
    let is_negative = x.is_below(0.0);
    let y = is_negative.select(1.0 - x, x);
    let gap = y - ROOT - ROOT_REST[width];
    // From here the quotient is constant, and its powers would soon overflow.
    let limit = [1e8, 1e18][width];
    let [bounded, bounded_gap] = [y, gap].map(|x| x.binary(BinaryOp::Min, x.like(limit)));
    let [above, below] = rational(bounded, BEYOND_LOG);
    let log = (gap * (1.0 / (ROOT + 1.0))).unary(UnaryOp::Log1p);
    let direct = log + bounded_gap * above / (bounded * below);

    let r = x - x.unary(UnaryOp::RoundEven);
    let [above, below] = rational(r * r, COTANGENT);
    let cotangent = (r * -4.0).mul_add(r, r.like(1.0)) * above / (r * below);
    is_negative.select(r.equals(0.0).select(x.like(f64::NAN), direct - cotangent), direct)
}

fn polynomial<'a>(x: Real<'a>, coefficients: &[f64]) -> Real<'a> {
    let terms = coefficients.iter().rev().map(|&term| x.like(term));
    terms.reduce(|sum, term| sum.mul_add(x, term)).expect("a coefficient")
}

/// Made of other primitives, so that its own derivatives follow: reflect to x ≥ 0, step up with the
/// recurrence, then sum the asymptotic series.
pub(super) fn trigamma(x: Term<'_>) -> Term<'_> {
    const BERNOULLI: [f64; 8] =
        [1. / 6., -1. / 30., 1. / 42., -1. / 30., 5. / 66., -691. / 2730., 7. / 6., -3617. / 510.];
    let (steps, terms) = if x.get().dtype() == DType::F64 { (10, 8) } else { (5, 4) };
    let reflected = x.with(&LT, &[x.like(0.0)]);
    let near = reflected.select(1.0 - x, x);
    let inverse = 1.0 / (near + f64::from(steps));
    let square = inverse * inverse;
    let series = BERNOULLI[..terms].iter().rfold(x.like(0.0), |sum, &term| (sum + term) * square);
    let stepped = (0..steps).rfold(inverse + inverse * (0.5 * inverse + series), |sum, k| {
        let inverse = 1.0 / (near + f64::from(k));
        sum + inverse * inverse
    });
    let cosecant = PI / (PI * reflected.select(x - x.map(&RINT), x.like(0.25))).map(&SIN);
    reflected.select(cosecant * cosecant - stepped, stepped)
}
