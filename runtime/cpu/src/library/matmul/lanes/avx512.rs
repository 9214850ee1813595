//! Vectors of 64 bytes.

use std::arch::x86_64::*;

use super::{Lanes, MOST_LANES, WideningLanes};

macro_rules! lanes {
    ($vector:ty, $number:ty, $splat:ident, $load:ident, $store:ident, $add:ident, $fma:ident, $transpose:ident) => {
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
            unsafe fn transpose(square: &mut [Self; MOST_LANES]) {
                // SAFETY: the trait's contract.
                unsafe { $transpose(square) }
            }
        }
    };
}

lanes!(
    __m512,
    f32,
    _mm512_set1_ps,
    _mm512_maskz_loadu_ps,
    _mm512_mask_storeu_ps,
    _mm512_add_ps,
    _mm512_fmadd_ps,
    transpose_16
);
lanes!(
    __m512d,
    f64,
    _mm512_set1_pd,
    _mm512_maskz_loadu_pd,
    _mm512_mask_storeu_pd,
    _mm512_add_pd,
    _mm512_fmadd_pd,
    transpose_8
);

impl WideningLanes for __m512 {
    #[inline(always)]
    unsafe fn load_bfloat16(source: *const u16) -> Self {
        // SAFETY: the trait's contract.
        unsafe {
            let words = _mm512_cvtepu16_epi32(_mm256_loadu_si256(source.cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))
        }
    }

    #[inline(always)]
    unsafe fn load_float16(source: *const u16) -> Self {
        // SAFETY: the trait's contract.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(source.cast())) }
    }
}

/// Transposes four vectors, `apart` from each other, as a square of 16-byte quarters.
#[inline(always)]
unsafe fn transpose_quarters(x: &mut [__m512; MOST_LANES], first: usize, apart: usize) {
    let [i, j, k, l] = [first, first + apart, first + 2 * apart, first + 3 * apart];
    // SAFETY: the caller has AVX-512.
    unsafe {
        let a = _mm512_shuffle_f32x4::<0x88>(x[i], x[j]);
        let b = _mm512_shuffle_f32x4::<0xdd>(x[i], x[j]);
        let c = _mm512_shuffle_f32x4::<0x88>(x[k], x[l]);
        let d = _mm512_shuffle_f32x4::<0xdd>(x[k], x[l]);
        (x[i], x[j]) = (_mm512_shuffle_f32x4::<0x88>(a, c), _mm512_shuffle_f32x4::<0x88>(b, d));
        (x[k], x[l]) = (_mm512_shuffle_f32x4::<0xdd>(a, c), _mm512_shuffle_f32x4::<0xdd>(b, d));
    }
}

#[inline(always)]
unsafe fn transpose_16(x: &mut [__m512; MOST_LANES]) {
    // SAFETY: the caller has AVX-512.
    unsafe {
        for i in [0, 4, 8, 12] {
            let (a, b) = (_mm512_unpacklo_ps(x[i], x[i + 1]), _mm512_unpackhi_ps(x[i], x[i + 1]));
            let c = _mm512_unpacklo_ps(x[i + 2], x[i + 3]);
            let d = _mm512_unpackhi_ps(x[i + 2], x[i + 3]);
            (x[i], x[i + 1]) = (_mm512_shuffle_ps::<0x44>(a, c), _mm512_shuffle_ps::<0xee>(a, c));
            x[i + 2] = _mm512_shuffle_ps::<0x44>(b, d);
            x[i + 3] = _mm512_shuffle_ps::<0xee>(b, d);
        }
        for i in 0..4 {
            transpose_quarters(x, i, 4);
        }
    }
}

#[inline(always)]
unsafe fn transpose_8(x: &mut [__m512d; MOST_LANES]) {
    // SAFETY: the caller has AVX-512. Vectors of one length differ only in name.
    unsafe {
        for i in [0, 2, 4, 6] {
            (x[i], x[i + 1]) =
                (_mm512_unpacklo_pd(x[i], x[i + 1]), _mm512_unpackhi_pd(x[i], x[i + 1]));
        }
        for i in 0..2 {
            transpose_quarters(&mut *std::ptr::from_mut(x).cast(), i, 2);
        }
    }
}
