//! Complex functions as real scalar code, so that backends need know no complex numbers. The
//! inverse functions follow Kahan's "Branch Cuts for Complex Elementary Functions".

use std::ops::Neg;

use super::{Item, Real, operator};
use crate::scalar::{BinaryOp, Comparison, UnaryOp};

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
    factor.equals(0.0).select(factor, factor * other)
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

    /// The larger magnitude of the two parts, and the squared ratio of the smaller to it.
    fn scaled(self) -> (Real<'a>, Real<'a>) {
        let (a, b) = (self.re.abs(), self.im.abs());
        let (large, small) = (a.binary(BinaryOp::Max, b), a.binary(BinaryOp::Min, b));
        let ratio = large.compare(Comparison::Eq, small).select(a.like(1.0), small / large);
        (large, ratio * ratio)
    }

    pub fn abs(self) -> Real<'a> {
        let (large, ratio) = self.scaled();
        self.is_infinite().select(large.like(f64::INFINITY), large * (ratio + 1.0).sqrt())
    }

    pub fn sign(self) -> Self {
        let size = self.abs();
        Self::select(size.equals(0.0), self.like(0.0), complex(self.re / size, self.im / size))
    }

    pub fn sqrt(self) -> Self {
        let major = (0.5 * self.abs() + 0.5 * self.re.abs()).sqrt();
        let minor = is_infinite(self.im).select(major, scale(self.im.abs(), 0.5 / major));
        let left = self.re.less(self.re.like(0.0));
        complex(left.select(minor, major), left.select(major, minor).with_sign_of(self.im))
    }

    pub fn exp(self) -> Self {
        let size = self.re.unary(UnaryOp::Exp);
        complex(size * self.im.unary(UnaryOp::Cos), scale(self.im.unary(UnaryOp::Sin), size))
    }

    pub fn expm1(self) -> Self {
        let half_sine = (0.5 * self.im).unary(UnaryOp::Sin);
        let re = self.re.unary(UnaryOp::Expm1) * self.im.unary(UnaryOp::Cos)
            - 2.0 * half_sine * half_sine;
        complex(re, self.exp().im)
    }

    pub fn log(self) -> Self {
        let (large, ratio) = self.scaled();
        let re = large.unary(UnaryOp::Log) + 0.5 * ratio.unary(UnaryOp::Log1p);
        complex(re, self.im.binary(BinaryOp::Atan2, self.re))
    }

    pub fn log1p(self) -> Self {
        let far = self.shifted(1.0).log();
        let near = 0.5 * (self.re * (self.re + 2.0) + self.im * self.im).unary(UnaryOp::Log1p);
        complex(self.scaled().0.less(self.re.like(0.5)).select(near, far.re), far.im)
    }

    pub fn pow(self, exponent: Self) -> Self {
        let (zero, one) = (self.like(0.0), self.like(1.0));
        let vanishes = self.equals(zero) & zero.re.less(exponent.re);
        let general = Self::select(vanishes, zero, (exponent * self.log()).exp());
        Self::select(exponent.equals(zero), one, general)
    }

    pub fn sinh(self) -> Self {
        let (sine, cosine) = (self.im.unary(UnaryOp::Sin), self.im.unary(UnaryOp::Cos));
        complex(self.re.unary(UnaryOp::Sinh) * cosine, scale(sine, self.re.unary(UnaryOp::Cosh)))
    }

    pub fn cosh(self) -> Self {
        let (sine, cosine) = (self.im.unary(UnaryOp::Sin), self.im.unary(UnaryOp::Cos));
        complex(self.re.unary(UnaryOp::Cosh) * cosine, scale(sine, self.re.unary(UnaryOp::Sinh)))
    }

    /// By the addition formula, whose terms never overflow.
    pub fn tanh(self) -> Self {
        let (t, u) = (self.re.unary(UnaryOp::Tanh), self.im.unary(UnaryOp::Tan));
        let sech = 1.0 / self.re.unary(UnaryOp::Cosh);
        let denominator = 1.0 + (t * u) * (t * u);
        let general = complex(t * (1.0 + u * u) / denominator, scale(u, sech * sech / denominator));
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

    pub fn asin(self) -> Self {
        let (minus, plus) = ((-self).shifted(1.0).sqrt(), self.shifted(1.0).sqrt());
        let re = self.re.binary(BinaryOp::Atan2, (minus * plus).re);
        let far = complex(
            self.re.binary(BinaryOp::Atan2, self.im.abs()),
            self.abs().with_sign_of(self.im),
        );
        Self::select(
            self.is_infinite(),
            far,
            complex(re, (minus.conj() * plus).im.unary(UnaryOp::Asinh)),
        )
    }

    pub fn acos(self) -> Self {
        let angle = self.acosh();
        complex(angle.im.abs(), -angle.re.with_sign_of(self.im))
    }

    pub fn acosh(self) -> Self {
        let (minus, plus) = (self.shifted(-1.0).sqrt(), self.shifted(1.0).sqrt());
        let re = (minus.conj() * plus).re.unary(UnaryOp::Asinh);
        let far = complex(self.abs(), self.im.binary(BinaryOp::Atan2, self.re));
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
        let difference = self.log1p() - (-self).log1p();
        let re =
            self.is_infinite().select(self.re.like(0.0).with_sign_of(self.re), 0.5 * difference.re);
        let quarter_turn = self.im.like(std::f64::consts::FRAC_PI_2).with_sign_of(self.im);
        complex(re, is_infinite(self.im).select(quarter_turn, 0.5 * difference.im))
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
    let upright = y.re.abs().less(y.im.abs());
    let (x, y) = (Complex::select(upright, x.over_i(), x), Complex::select(upright, y.over_i(), y));
    let ratio = y.im.equals(0.0).select(y.im, y.im / y.re);
    let denominator = y.re + y.im * ratio;
    complex((x.re + x.im * ratio) / denominator, (x.im - x.re * ratio) / denominator)
});

impl Neg for Complex<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        complex(-self.re, -self.im)
    }
}
