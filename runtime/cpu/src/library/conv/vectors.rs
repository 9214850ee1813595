//! Runs a loop with the longest vectors that the processor has.

use crate::library::matmul::Lanes;

/// The floats in a cache line. No vector is longer.
pub const LINE: usize = 16;

/// Every method has the contract of [`Lanes`].
pub trait Floats: Lanes<Number = f32> {
    /// The compiler makes a subtraction of it.
    #[inline(always)]
    unsafe fn less(self, other: Self) -> Self {
        // SAFETY: the trait's contract.
        unsafe { other.times_plus(Self::splat(-1.0), self) }
    }

    #[inline(always)]
    unsafe fn halved(self) -> Self {
        // SAFETY: the trait's contract.
        unsafe { self.times_plus(Self::splat(0.5), Self::splat(-0.0)) }
    }
}

impl<V: Lanes<Number = f32>> Floats for V {}

/// Defines a function whose body is written over `V`, some [`Floats`]. Its caller vouches for the
/// memory that the body touches.
macro_rules! vectorized {
    ($(#[$doc:meta])* $vis:vis unsafe fn $name:ident<V>($($argument:ident: $ty:ty),* $(,)?) $(-> $result:ty)? $body:block) => {
        $(#[$doc])*
        $vis unsafe fn $name($($argument: $ty),*) $(-> $result)? {
            #[inline(always)]
            unsafe fn over<V: Floats>($($argument: $ty),*) $(-> $result)? {
                // SAFETY: the caller vouches for the memory, and the processor has `V`.
                unsafe { $body }
            }
            #[cfg(target_arch = "x86_64")]
            {
                #[target_feature(enable = "avx512f")]
                unsafe fn avx512($($argument: $ty),*) $(-> $result)? {
                    // SAFETY: the caller's promise is passed on.
                    unsafe { over::<std::arch::x86_64::__m512>($($argument),*) }
                }
                #[target_feature(enable = "avx2,fma")]
                unsafe fn avx2($($argument: $ty),*) $(-> $result)? {
                    // SAFETY: the caller's promise is passed on.
                    unsafe { over::<std::arch::x86_64::__m256>($($argument),*) }
                }
                if is_x86_feature_detected!("avx512f") {
                    // SAFETY: the processor has the instructions.
                    return unsafe { avx512($($argument),*) };
                }
                if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
                    // SAFETY: the processor has the instructions.
                    return unsafe { avx2($($argument),*) };
                }
            }
            // SAFETY: arrays need no instructions of their own.
            unsafe { over::<[f32; 4]>($($argument),*) }
        }
    };
}

pub(super) use vectorized;
