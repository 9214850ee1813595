//! Complex functions as real scalar code, so that backends need know no complex numbers. The
//! inverse functions follow Kahan's "Branch Cuts for Complex Elementary Functions".

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2, SQRT_2};
use std::ops::Neg;

use super::{Item, Real, operator};
use crate::DType;
use crate::scalar::{BinaryOp, Comparison, UnaryOp};

/// Between these, squares are normal numbers in either precision. Outside, 1 is lost beside a
/// number or the number beside 1.
const TINY: f64 = 1e-18;
const HUGE: f64 = 1e18;

#[derive(Clone, Copy)]
pub(super) struct Complex<'a> {
    pub re: Real<'a>,
    pub im: Real<'a>,
}

fn complex<'a>(re: Real<'a>, im: Real<'a>) -> Complex<'a> {
    Complex { re, im }
}

/// `factor * other`, except that an exact zero stays zero beside an infinity.
fn scale<'a>(factor: Real<'a>, other: Real<'a>) -> Real<'a> {
    let product = factor * other;
    (factor.equals(0.0) & product.compare(Comparison::Ne, product)).select(factor, product)
}

/// Whether `exp(x)` is near overflow. Its product with a sine or a cosine may yet be finite.
fn is_steep(x: Real<'_>) -> Real<'_> {
    x.is_above(if x.dtype() == DType::F64 { 709.0 } else { 88.0 })
}

fn is_infinite(x: Real<'_>) -> Real<'_> {
    x.abs().equals(f64::INFINITY)
}

impl<'a> Complex<'a> {
    fn is_infinite(self) -> Real<'a> {
        is_infinite(self.re) | is_infinite(self.im)
    }

    pub fn like(self, number: f64) -> Self {
        complex(self.re.like(number), self.re.like(0.0))
    }

    pub fn item(self) -> Item<'a> {
        Item::Pair(self)
    }

    pub fn select(condition: Real<'a>, if_true: Self, if_false: Self) -> Self {
        complex(
            condition.select(if_true.re, if_false.re),
            condition.select(if_true.im, if_false.im),
        )
    }

    pub fn equals(self, other: Self) -> Real<'a> {
        self.re.compare(Comparison::Eq, other.re) & self.im.compare(Comparison::Eq, other.im)
    }

    /// Orders by the real part, then compares the imaginary parts with `tie`.
    pub fn precedes(self, tie: Comparison, other: Self) -> Real<'a> {
        let same_real = self.re.compare(Comparison::Eq, other.re);
        same_real.select(self.im.compare(tie, other.im), self.re.less(other.re))
    }

    pub fn conj(self) -> Self {
        complex(self.re, -self.im)
    }

    fn times_i(self) -> Self {
        complex(-self.im, self.re)
    }

    fn over_i(self) -> Self {
        complex(self.im, -self.re)
    }

    fn shifted(self, offset: f64) -> Self {
        complex(self.re + offset, self.im)
    }

    fn times(self, factor: Real<'a>) -> Self {
        complex(self.re * factor, self.im * factor)
    }

    /// The larger magnitude of the two parts.
    fn large(self) -> Real<'a> {
        self.re.abs().binary(BinaryOp::Max, self.im.abs())
    }

    fn small(self) -> Real<'a> {
        self.re.abs().binary(BinaryOp::Min, self.im.abs())
    }

    /// A power of two that takes this number away from the ends of the range, raised to `power`.
    fn rescaling(self, power: f64) -> Real<'a> {
        let large = self.large();
        let [up, down, same] = [60.0, -2.0, 0.0].map(|bits| large.like((bits * power).exp2()));
        large.is_below(TINY).select(up, large.is_above(HUGE).select(down, same))
    }

    /// The larger magnitude of the two parts, and the squared ratio of the smaller to it.
    fn scaled(self) -> (Real<'a>, Real<'a>) {
        let (large, small) = (self.large(), self.small());
        let ratio = large.compare(Comparison::Eq, small).select(large.like(1.0), small / large);
        (large, ratio * ratio)
    }

    pub fn abs(self) -> Real<'a> {
        let (large, ratio) = self.scaled();
        self.is_infinite().select(large.like(f64::INFINITY), large * (ratio + 1.0).sqrt())
    }

    pub fn sign(self) -> Self {
        let z = self.times(self.rescaling(1.0));
        let size = z.abs();
        let part = |x: Real<'a>, other: Real<'a>| {
            let leads = is_infinite(x) & other.abs().less(x.abs());
            leads.select(x.like(1.0).with_sign_of(x), x / size)
        };
        Self::select(size.equals(0.0), self.like(0.0), complex(part(z.re, z.im), part(z.im, z.re)))
    }

    /// `re² - im²` would cancel near the diagonals, and be NaN where both squares overflow.
    pub fn square(self) -> Self {
        let Self { re, im } = self;
        let (gap, sum) = (re.abs() - im.abs(), re.abs() + im.abs());
        complex(scale(gap, sum), 2.0 * (re * im))
    }

    pub fn sqrt(self) -> Self {
        let z = self.times(self.rescaling(1.0));
        let major = (0.5 * (z.abs() + z.re.abs())).sqrt() * self.rescaling(-0.5);
        let minor = self.im.equals(0.0).select(self.im.abs(), self.im.abs() / (major + major));
        let left = self.re.is_below(0.0);
        let root = complex(left.select(minor, major), left.select(major, minor));
        let root = Self::select(is_infinite(self.im), complex(self.im.abs(), self.im), root);
        complex(root.re, root.im.with_sign_of(self.im))
    }

    pub fn exp(self) -> Self {
        let steep = is_steep(self.re);
        let size = steep.select(0.5 * self.re, self.re).unary(UnaryOp::Exp);
        let rest = steep.select(size, size.like(1.0));
        let (sine, cosine) = (self.im.unary(UnaryOp::Sin), self.im.unary(UnaryOp::Cos));
        let general = complex(cosine * size * rest, scale(scale(sine, size), rest));
        let vanishes = self.re.equals(f64::NEG_INFINITY);
        Self::select(vanishes, complex(scale(size, cosine), scale(size, sine)), general)
    }

    pub fn expm1(self) -> Self {
        let (whole, half_sine) = (self.exp(), (0.5 * self.im).unary(UnaryOp::Sin));
        let re = self.re.unary(UnaryOp::Expm1) * self.im.unary(UnaryOp::Cos)
            - 2.0 * half_sine * half_sine;
        complex(is_steep(self.re.abs()).select(whole.re - 1.0, re), whole.im)
    }

    pub fn log(self) -> Self {
        let ((large, ratio), small) = (self.scaled(), self.small());
        // Near the unit circle, `|z|² - 1` needs the digits that rounding a square drops.
        let is_near = large.is_above(FRAC_1_SQRT_2) & large.is_below(SQRT_2);
        let square = large * large;
        let excess = small.mul_add(small, square - 1.0) + large.mul_add(large, -square);
        let re = is_near.select(large.like(1.0), large).unary(UnaryOp::Log)
            + 0.5 * is_near.select(excess, ratio).unary(UnaryOp::Log1p);
        let re = self.is_infinite().select(re.like(f64::INFINITY), re);
        complex(re, self.im.binary(BinaryOp::Atan2, self.re))
    }

    pub fn log1p(self) -> Self {
        let far = self.shifted(1.0).log();
        let near = 0.5 * (self.re * (self.re + 2.0) + self.im * self.im).unary(UnaryOp::Log1p);
        complex(
            (self.re.abs().is_below(0.5) & self.im.abs().is_below(HUGE)).select(near, far.re),
            far.im,
        )
    }

    pub fn pow(self, exponent: Self) -> Self {
        let (log, Self { re, im }) = (self.log(), exponent);
        let product =
            complex(re * log.re - scale(im, log.im), scale(log.im, re) + scale(im, log.re));
        let is_one = exponent.equals(self.like(0.0)) | self.equals(self.like(1.0));
        Self::select(is_one, self.like(1.0), product.exp())
    }

    /// `sinh` and `cosh` of the real part, each divided by the third, which keeps them finite.
    fn hyperbolic(self) -> [Real<'a>; 3] {
        let steep = is_steep(self.re.abs());
        let x = steep.select(0.5 * self.re, self.re);
        let cosh = x.unary(UnaryOp::Cosh);
        [x.unary(UnaryOp::Sinh), cosh, steep.select(cosh + cosh, x.like(1.0))]
    }

    pub fn sinh(self) -> Self {
        let [sinh, cosh, rest] = self.hyperbolic();
        let (sine, cosine) = (self.im.unary(UnaryOp::Sin), self.im.unary(UnaryOp::Cos));
        complex(scale(sinh, cosine) * rest, scale(scale(sine, cosh), rest))
    }

    pub fn cosh(self) -> Self {
        let [sinh, cosh, rest] = self.hyperbolic();
        let (sine, cosine) = (self.im.unary(UnaryOp::Sin), self.im.unary(UnaryOp::Cos));
        let im = sinh.equals(0.0).select(scale(sinh, sine), scale(scale(sine, sinh), rest));
        complex(cosh * cosine * rest, im)
    }

    /// By the addition formula, whose terms never overflow.
    pub fn tanh(self) -> Self {
        let (t, u) = (self.re.unary(UnaryOp::Tanh), self.im.unary(UnaryOp::Tan));
        let sech = 1.0 / self.re.unary(UnaryOp::Cosh);
        let denominator = 1.0 + (t * u) * (t * u);
        let general =
            complex(t * ((1.0 + u * u) / denominator), scale(u, sech * sech / denominator));
        Self::select(is_infinite(self.re), complex(t, t.like(0.0).with_sign_of(self.im)), general)
    }

    pub fn sin(self) -> Self {
        self.times_i().sinh().over_i()
    }

    pub fn cos(self) -> Self {
        self.times_i().cosh()
    }

    pub fn tan(self) -> Self {
        self.times_i().tanh().over_i()
    }

    /// A quarter of a huge number, whose roots can be multiplied, and the logarithm that was lost.
    fn shrunk(self) -> (Self, Real<'a>) {
        let (is_huge, x) = (self.large().is_above(HUGE), self.re);
        let factor = is_huge.select(x.like(0.25), x.like(1.0));
        (self.times(factor), is_huge.select(x.like(2.0 * LN_2), x.like(0.0)))
    }

    pub fn asin(self) -> Self {
        let (z, lost) = self.shrunk();
        let (minus, plus) = ((-z).shifted(1.0).sqrt(), z.shifted(1.0).sqrt());
        let general = complex(
            z.re.binary(BinaryOp::Atan2, (minus * plus).re),
            (minus.conj() * plus).im.abs().unary(UnaryOp::Asinh) + lost,
        );
        let far = complex(self.re.binary(BinaryOp::Atan2, self.im.abs()), z.re.like(f64::INFINITY));
        let near = Self::select(self.large().is_below(TINY), self, general);
        let angle = Self::select(self.is_infinite(), far, near);
        complex(angle.re, angle.im.with_sign_of(self.im))
    }

    pub fn acos(self) -> Self {
        let angle = self.acosh();
        complex(angle.im.abs(), -angle.re.with_sign_of(self.im))
    }

    pub fn acosh(self) -> Self {
        let (z, lost) = self.shrunk();
        let (minus, plus) = (z.shifted(-1.0).sqrt(), z.shifted(1.0).sqrt());
        let re = (minus.conj() * plus).re.unary(UnaryOp::Asinh) + lost;
        let far = complex(re.like(f64::INFINITY), self.im.binary(BinaryOp::Atan2, self.re));
        Self::select(
            self.is_infinite(),
            far,
            complex(re, 2.0 * minus.im.binary(BinaryOp::Atan2, plus.re)),
        )
    }

    pub fn asinh(self) -> Self {
        self.times_i().asin().over_i()
    }

    pub fn atanh(self) -> Self {
        let (x, y, (large, ratio)) = (self.re.abs(), self.im, self.scaled());
        // Beside the pole, the square of the distance to it would underflow.
        let is_beside = x.equals(1.0) & y.abs().is_below(TINY);
        let growth = is_beside.select(2.0 / y.abs(), 4.0 * x / ((1.0 - x) * (1.0 - x) + y * y));
        let general = complex(
            is_beside.select(x.like(0.5), x.like(0.25)) * growth.unary(UnaryOp::Log1p),
            0.5 * (y + y).binary(BinaryOp::Atan2, (1.0 - x) * (1.0 + x) - y * y),
        );
        let inverse = self.is_infinite().select(x.like(0.0), x / large / (1.0 + ratio) / large);
        let is_far = large.is_above(HUGE) | is_infinite(y);
        let angle = Self::select(is_far, complex(inverse, x.like(FRAC_PI_2)), general);
        complex(angle.re.with_sign_of(self.re), angle.im.with_sign_of(y))
    }

    pub fn atan(self) -> Self {
        self.times_i().atanh().over_i()
    }
}

operator!(Complex, Add, add, |x, y| complex(x.re + y.re, x.im + y.im));
operator!(Complex, Sub, sub, |x, y| complex(x.re - y.re, x.im - y.im));
operator!(Complex, Mul, mul, |x, y| complex(x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re));
// Smith's method, which does not square the divisor.
operator!(Complex, Div, div, |x, y| {
    let (undo, is_infinite) = (x.rescaling(-1.0) * y.rescaling(1.0), y.is_infinite());
    let (x, y) = (x.times(x.rescaling(1.0)), y.times(y.rescaling(1.0)));
    let upright = y.re.abs().less(y.im.abs());
    let (x, y) = (Complex::select(upright, x.over_i(), x), Complex::select(upright, y.over_i(), y));
    let ratio = (y.im.equals(0.0) | is_infinite).select(y.im.like(0.0), y.im / y.re);
    let infinity = y.re.like(f64::INFINITY).with_sign_of(y.re);
    let denominator = is_infinite.select(infinity, y.re + y.im * ratio);
    complex((x.re + x.im * ratio) / denominator, (x.im - x.re * ratio) / denominator).times(undo)
});

impl Neg for Complex<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        complex(-self.re, -self.im)
    }
}
