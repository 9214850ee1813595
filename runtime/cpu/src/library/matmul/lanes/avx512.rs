//! Vectors of 64 bytes.

use std::arch::x86_64::*;

use super::Lanes;

macro_rules! lanes {
    ($vector:ty, $half:ty, $number:ty, $splat:ident, $load:ident, $store:ident, $add:ident, $fma:ident) => {
        impl Lanes for $vector {
            arithmetic!($number, $splat, $add, $fma);

            #[inline(always)]
            unsafe fn load_first(source: *const $number, count: usize) -> Self {
                // SAFETY: the trait's contract; masked lanes touch no memory.
                unsafe { $load(((1u32 << count) - 1) as _, source) }
            }

            #[inline(always)]
            unsafe fn store_first(self, target: *mut $number, count: usize) {
                // SAFETY: as above.
                unsafe { $store(target, ((1u32 << count) - 1) as _, self) }
            }

            #[inline(always)]
            unsafe fn transpose(
                source: *const $number,
                source_step: isize,
                target: *mut $number,
                target_step: usize,
            ) {
                let half = <$half>::WIDTH;
                for (i, j) in [(0, 0), (0, half), (half, 0), (half, half)] {
                    // SAFETY: these are the quarters of the caller's squares, and AVX-512 implies AVX2.
                    unsafe {
                        let from = source.offset(i as isize * source_step).add(j);
                        <$half>::transpose(
                            from,
                            source_step,
                            target.add(j * target_step + i),
                            target_step,
                        );
                    }
                }
            }
        }
    };
}

lanes!(
    __m512,
    __m256,
    f32,
    _mm512_set1_ps,
    _mm512_maskz_loadu_ps,
    _mm512_mask_storeu_ps,
    _mm512_add_ps,
    _mm512_fmadd_ps
);
lanes!(
    __m512d,
    __m256d,
    f64,
    _mm512_set1_pd,
    _mm512_maskz_loadu_pd,
    _mm512_mask_storeu_pd,
    _mm512_add_pd,
    _mm512_fmadd_pd
);
