//! What a softmax needs of a vector, beyond what a product does. Each lane is computed alone, so
//! the length of the vector changes no bit.

use std::array;
use std::ops::{Div, Mul, Sub};

use crate::library::matmul::{LaneNumber, Lanes, ProductFloat};

pub trait Real:
    LaneNumber
    + ProductFloat
    + PartialOrd
    + Into<f64>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    /// The lowest finite number.
    const LOWEST: Self;
    const MANTISSA_BITS: u32;
    const EXPONENT_BIAS: u32;
    /// The exponential of this, and of anything less, is zero.
    const UNDERFLOW: f64;
    /// Which of a table's two columns is for this type.
    const COLUMN: usize;

    fn of(x: f64) -> Self;
    /// Moves the low bits to the place of the exponent.
    fn shifted(self) -> Self;
}

macro_rules! real {
    ($number:ty, $underflow:literal, $column:literal) => {
        impl Real for $number {
            const LOWEST: Self = Self::MIN;
            const MANTISSA_BITS: u32 = Self::MANTISSA_DIGITS - 1;
            const EXPONENT_BIAS: u32 = Self::MAX_EXP as u32 - 1;
            const UNDERFLOW: f64 = $underflow;
            const COLUMN: usize = $column;

            #[inline(always)]
            fn of(x: f64) -> Self {
                x as Self
            }

            #[inline(always)]
            fn shifted(self) -> Self {
                Self::from_bits(self.to_bits() << Self::MANTISSA_BITS)
            }
        }
    };
}

real!(f32, -88.0, 0);
real!(f64, -709.0, 1);

/// Every method needs the type's instruction set.
pub trait RealLanes: Lanes<Number: Real> {
    unsafe fn minus(self, other: Self) -> Self;
    unsafe fn times(self, other: Self) -> Self;
    /// Gives `other` if either is NaN.
    unsafe fn greater(self, other: Self) -> Self;
    /// As [`Real::shifted`].
    unsafe fn shifted(self) -> Self;
    /// Keeps the lanes whose bits are set, and takes the rest from `other`.
    unsafe fn where_set(self, bits: u64, other: Self) -> Self;
}

impl<T: Real, const N: usize> RealLanes for [T; N] {
    #[inline(always)]
    unsafe fn minus(self, other: Self) -> Self {
        array::from_fn(|i| self[i] - other[i])
    }

    #[inline(always)]
    unsafe fn times(self, other: Self) -> Self {
        array::from_fn(|i| self[i] * other[i])
    }

    #[inline(always)]
    unsafe fn greater(self, other: Self) -> Self {
        array::from_fn(|i| if self[i] > other[i] { self[i] } else { other[i] })
    }

    #[inline(always)]
    unsafe fn shifted(self) -> Self {
        self.map(T::shifted)
    }

    #[inline(always)]
    unsafe fn where_set(self, bits: u64, other: Self) -> Self {
        array::from_fn(|i| if bits >> i & 1 == 1 { self[i] } else { other[i] })
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::RealLanes;

    macro_rules! lanes {
        ($vector:ty: $minus:ident, $times:ident, $greater:ident, |$x:ident| $shifted:expr,
         |$bits:ident, $other:ident| $chosen:expr) => {
            lanes! { $vector {
                minus(x; y: Self) = $minus(x, y);
                times(x; y: Self) = $times(x, y);
                greater(x; y: Self) = $greater(x, y);
                shifted($x;) = $shifted;
                where_set($x; $bits: u64, $other: Self) = $chosen;
            }}
        };
        ($vector:ty {$($name:ident($x:ident; $($argument:ident: $ty:ty),*) = $body:expr;)*}) => {
            impl RealLanes for $vector {$(
                #[inline(always)]
                unsafe fn $name(self, $($argument: $ty),*) -> Self {
                    let $x = self;
                    // SAFETY: the trait's contract.
                    unsafe { $body }
                }
            )*}
        };
    }

    lanes!(__m512: _mm512_sub_ps, _mm512_mul_ps, _mm512_max_ps,
        |x| _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(x))),
        |bits, other| _mm512_mask_blend_ps(bits as u16, other, x));
    lanes!(__m512d: _mm512_sub_pd, _mm512_mul_pd, _mm512_max_pd,
        |x| _mm512_castsi512_pd(_mm512_slli_epi64::<52>(_mm512_castpd_si512(x))),
        |bits, other| _mm512_mask_blend_pd(bits as u8, other, x));
    // A blend looks at the signs, so each lane's bit is moved there.
    lanes!(__m256: _mm256_sub_ps, _mm256_mul_ps, _mm256_max_ps,
    |x| _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(x))),
    |bits, other| {
        let shifts = _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24);
        let signs = _mm256_sllv_epi32(_mm256_set1_epi32(bits as i32), shifts);
        _mm256_blendv_ps(other, x, _mm256_castsi256_ps(signs))
    });
    lanes!(__m256d: _mm256_sub_pd, _mm256_mul_pd, _mm256_max_pd,
    |x| _mm256_castsi256_pd(_mm256_slli_epi64::<52>(_mm256_castpd_si256(x))),
    |bits, other| {
        let shifts = _mm256_setr_epi64x(63, 62, 61, 60);
        let signs = _mm256_sllv_epi64(_mm256_set1_epi64x(bits as i64), shifts);
        _mm256_blendv_pd(other, x, _mm256_castsi256_pd(signs))
    });
}
