//! The four element types. Work on single numbers is done in double precision for all of them.

use std::ops::Neg;

use bytemuck::Pod;
use ndarray::LinalgScalar;
use num_complex::{Complex, Complex64};

pub trait Scalar: LinalgScalar + Pod + PartialEq + Neg<Output = Self> {
    type Real: Scalar;
    /// The same kind of number in double precision.
    type Double: Scalar;
    const IS_COMPLEX: bool;
    /// The gap between 1 and the next number.
    const EPSILON: f64;
    /// The smallest number with full precision.
    const TINY: f64;

    /// A real type drops `im`.
    fn new(re: f64, im: f64) -> Self;
    fn re(self) -> f64;
    fn im(self) -> f64;
    fn conj(self) -> Self;

    fn real(re: f64) -> Self {
        Self::new(re, 0.0)
    }

    fn cast<T: Scalar>(self) -> T {
        T::new(self.re(), self.im())
    }

    fn scaled(self, factor: f64) -> Self {
        Self::new(self.re() * factor, self.im() * factor)
    }

    fn modulus(self) -> f64 {
        if Self::IS_COMPLEX { length(self.re(), self.im()) } else { self.re().abs() }
    }

    /// Within a factor of two of the modulus, and quicker to find.
    fn size(self) -> f64 {
        self.re().abs() + self.im().abs()
    }

    /// Division that overflows only if its result does.
    fn over(self, divisor: Self) -> Self {
        if !Self::IS_COMPLEX {
            return self / divisor;
        }
        let (top, bottom, size) =
            (self.cast::<Complex64>(), divisor.cast::<Complex64>(), divisor.size());
        ((top / size) / (bottom / size)).cast()
    }
}

macro_rules! scalars {
    ($($real:ty),*) => {$(
        impl Scalar for $real {
            type Real = Self;
            type Double = f64;
            const IS_COMPLEX: bool = false;
            const EPSILON: f64 = <$real>::EPSILON as f64;
            const TINY: f64 = <$real>::MIN_POSITIVE as f64;

            fn new(re: f64, _: f64) -> Self {
                re as Self
            }

            fn re(self) -> f64 {
                self.into()
            }

            fn im(self) -> f64 {
                0.0
            }

            fn conj(self) -> Self {
                self
            }
        }

        impl Scalar for Complex<$real> {
            type Real = $real;
            type Double = Complex64;
            const IS_COMPLEX: bool = true;
            const EPSILON: f64 = <$real as Scalar>::EPSILON;
            const TINY: f64 = <$real>::TINY;

            fn new(re: f64, im: f64) -> Self {
                Self { re: re as $real, im: im as $real }
            }

            fn re(self) -> f64 {
                self.re.into()
            }

            fn im(self) -> f64 {
                self.im.into()
            }

            fn conj(self) -> Self {
                Self { re: self.re, im: -self.im }
            }
        }
    )*};
}

scalars!(f32, f64);

/// `hypot`, which is slow, is needed only where a square leaves the range of numbers.
pub fn length(x: f64, y: f64) -> f64 {
    let square = x * x + y * y;
    if (1e-280..1e280).contains(&square) { square.sqrt() } else { x.hypot(y) }
}
