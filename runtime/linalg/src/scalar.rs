//! The four element types. Work on single numbers is done in double precision for all of them.

use std::ops::Neg;

use bytemuck::Pod;
use ferrax_ir::Result;
use ferrax_ir::host::Host;
use ndarray::LinalgScalar;
use num_complex::{Complex, Complex64};

use crate::dense::{Block, View};

pub trait Scalar: LinalgScalar + Pod + PartialEq + Neg<Output = Self> + Send + Sync {
    type Real: Scalar;
    /// The same kind of number in double precision.
    type Double: Scalar;
    const IS_COMPLEX: bool;
    /// Of a multiplication, in those of `f32`.
    const COST: usize = size_of::<Self>() / if Self::IS_COMPLEX { 2 } else { 4 };
    /// The gap between 1 and the next number.
    const EPSILON: f64;
    /// The smallest number with full precision.
    const TINY: f64;

    /// A real type drops `im`.
    fn new(re: f64, im: f64) -> Self;
    fn re(self) -> f64;
    fn im(self) -> f64;
    fn conj(self) -> Self;
    fn over_real(self, divisor: Self::Real) -> Self;
    fn add_real_product(
        host: &dyn Host,
        c: Block<'_, Self::Real>,
        factor: f64,
        a: View<'_, Self::Real>,
        b: View<'_, Self::Real>,
    ) -> Result<()>;

    #[inline(always)]
    fn real(re: f64) -> Self {
        Self::new(re, 0.0)
    }

    #[inline(always)]
    fn cast<T: Scalar>(self) -> T {
        T::new(self.re(), self.im())
    }

    #[inline(always)]
    fn scaled(self, factor: f64) -> Self {
        Self::new(self.re() * factor, self.im() * factor)
    }

    fn modulus(self) -> f64 {
        if Self::IS_COMPLEX { length(self.re(), self.im()) } else { self.re().abs() }
    }

    /// Within a factor of two of the modulus, and quicker to find.
    #[inline(always)]
    fn size(self) -> f64 {
        if Self::IS_COMPLEX { self.re().abs() + self.im().abs() } else { self.re().abs() }
    }

    /// Division that overflows only if its result does.
    #[inline(always)]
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
    ($($real:ty: $add_product:ident),*) => {$(
        impl Scalar for $real {
            type Real = Self;
            type Double = f64;
            const IS_COMPLEX: bool = false;
            const EPSILON: f64 = <$real>::EPSILON as f64;
            const TINY: f64 = <$real>::MIN_POSITIVE as f64;

            #[inline(always)]
            fn new(re: f64, _: f64) -> Self {
                re as Self
            }

            #[inline(always)]
            fn re(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn im(self) -> f64 {
                0.0
            }

            #[inline(always)]
            fn conj(self) -> Self {
                self
            }

            #[inline(always)]
            fn over_real(self, divisor: Self) -> Self {
                self / divisor
            }

            fn add_real_product(
                host: &dyn Host,
                c: Block<'_, Self::Real>,
                factor: f64,
                a: View<'_, Self::Real>,
                b: View<'_, Self::Real>,
            ) -> Result<()> {
                host.$add_product(c, factor as Self, a, b)
            }
        }

        impl Scalar for Complex<$real> {
            type Real = $real;
            type Double = Complex64;
            const IS_COMPLEX: bool = true;
            const EPSILON: f64 = <$real as Scalar>::EPSILON;
            const TINY: f64 = <$real>::TINY;

            #[inline(always)]
            fn new(re: f64, im: f64) -> Self {
                Self { re: re as $real, im: im as $real }
            }

            #[inline(always)]
            fn re(self) -> f64 {
                self.re.into()
            }

            #[inline(always)]
            fn im(self) -> f64 {
                self.im.into()
            }

            #[inline(always)]
            fn conj(self) -> Self {
                Self { re: self.re, im: -self.im }
            }

            #[inline(always)]
            fn over_real(self, divisor: $real) -> Self {
                self / divisor
            }

            fn add_real_product(
                host: &dyn Host,
                c: Block<'_, Self::Real>,
                factor: f64,
                a: View<'_, Self::Real>,
                b: View<'_, Self::Real>,
            ) -> Result<()> {
                <$real>::add_real_product(host, c, factor, a, b)
            }
        }
    )*};
}

scalars!(f32: add_product_f32, f64: add_product_f64);

/// `hypot`, which is slow, is needed only where a square leaves the range of numbers.
pub fn length(x: f64, y: f64) -> f64 {
    let square = x * x + y * y;
    if (1e-280..1e280).contains(&square) { square.sqrt() } else { x.hypot(y) }
}
