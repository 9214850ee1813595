//! The vector registers that the micro-kernels are written over.

/// The part of `Lanes` that is the same for registers of any length, given their instructions.
#[cfg(target_arch = "x86_64")]
macro_rules! arithmetic {
    ($number:ty, $splat:ident, $add:ident, $fma:ident) => {
        type Number = $number;
        const WIDTH: usize = size_of::<Self>() / size_of::<$number>();

        #[inline(always)]
        unsafe fn splat(x: $number) -> Self {
            // SAFETY: the trait's contract.
            unsafe { $splat(x) }
        }

        #[inline(always)]

        unsafe fn plus(self, other: Self) -> Self {
            // SAFETY: the trait's contract.
            unsafe { $add(self, other) }
        }

        #[inline(always)]
        unsafe fn times_plus(self, factor: Self, addend: Self) -> Self {
            // SAFETY: the trait's contract.
            unsafe { $fma(self, factor, addend) }
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;

use std::array;

use half::{bf16, f16};

pub const MOST_LANES: usize = 16;

pub trait LaneNumber: Copy + Default + Send + Sync + 'static {
    const ONE: Self;

    fn plus(self, other: Self) -> Self;
    fn times_plus(self, factor: Self, addend: Self) -> Self;
}

macro_rules! numbers {
    (floats: $($float:ty),*; integers: $($integer:ty),*) => {
        $(impl LaneNumber for $float {
            const ONE: Self = 1.0;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times_plus(self, factor: Self, addend: Self) -> Self {
                // Elsewhere `mul_add` may be a library call.
                if cfg!(target_arch = "aarch64") { self.mul_add(factor, addend) } else { self * factor + addend }
            }
        })*
        $(impl LaneNumber for $integer {
            const ONE: Self = 1;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn times_plus(self, factor: Self, addend: Self) -> Self {
                self.wrapping_mul(factor).wrapping_add(addend)
            }
        })*
    };
}

numbers!(floats: f32, f64; integers: u32, u64);

/// Every method needs the type's instruction set, and memory for the elements that it names.
pub trait Lanes: Copy {
    type Number: LaneNumber;
    const WIDTH: usize;

    unsafe fn splat(x: Self::Number) -> Self;
    /// Reads `count` elements, at most `WIDTH`; the other lanes are zero.
    unsafe fn load_first(source: *const Self::Number, count: usize) -> Self;
    unsafe fn store_first(self, target: *mut Self::Number, count: usize);
    unsafe fn plus(self, other: Self) -> Self;
    unsafe fn times_plus(self, factor: Self, addend: Self) -> Self;

    #[inline(always)]
    unsafe fn load(source: *const Self::Number) -> Self {
        // SAFETY: a vector is `WIDTH` numbers side by side.
        unsafe { source.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, target: *mut Self::Number) {
        // SAFETY: as for `load`.
        unsafe { target.cast::<Self>().write_unaligned(self) }
    }

    /// Turns the rows of a square into its columns. The square is the first `WIDTH` vectors.
    unsafe fn transpose(square: &mut [Self; MOST_LANES]);
}

/// Lanes of `f32`, loaded from `WIDTH` half floats.
pub trait WideningLanes: Lanes<Number = f32> {
    unsafe fn load_bfloat16(source: *const u16) -> Self;
    unsafe fn load_float16(source: *const u16) -> Self;
}

/// Left to the compiler's vectoriser.
impl<T: LaneNumber, const N: usize> Lanes for [T; N] {
    type Number = T;
    const WIDTH: usize = N;

    #[inline(always)]
    unsafe fn splat(x: T) -> Self {
        [x; N]
    }

    #[inline(always)]
    unsafe fn load_first(source: *const T, count: usize) -> Self {
        // SAFETY: only the first `count` elements are read.
        array::from_fn(|i| if i < count { unsafe { *source.add(i) } } else { T::default() })
    }

    #[inline(always)]
    unsafe fn store_first(self, target: *mut T, count: usize) {
        // SAFETY: `count` is at most `N`.
        unsafe { target.copy_from_nonoverlapping(self.as_ptr(), count) }
    }

    #[inline(always)]
    unsafe fn plus(self, other: Self) -> Self {
        array::from_fn(|i| self[i].plus(other[i]))
    }

    #[inline(always)]
    unsafe fn times_plus(self, factor: Self, addend: Self) -> Self {
        array::from_fn(|i| self[i].times_plus(factor[i], addend[i]))
    }

    #[inline(always)]
    unsafe fn transpose(square: &mut [Self; MOST_LANES]) {
        let rows = *square;
        (0..N).for_each(|j| square[j] = array::from_fn(|i| rows[i][j]));
    }
}

impl<const N: usize> WideningLanes for [f32; N] {
    #[inline(always)]
    unsafe fn load_bfloat16(source: *const u16) -> Self {
        // SAFETY: the trait's contract.
        array::from_fn(|i| bf16::from_bits(unsafe { *source.add(i) }).to_f32())
    }

    #[inline(always)]
    unsafe fn load_float16(source: *const u16) -> Self {
        // SAFETY: the trait's contract.
        array::from_fn(|i| f16::from_bits(unsafe { *source.add(i) }).to_f32())
    }
}
