//! Vectors of 32 bytes.

use std::arch::x86_64::*;

use super::{Lanes, MOST_LANES, WideningLanes};

/// Ones in the first `words` of eight 32-bit lanes.
#[inline(always)]
unsafe fn first(words: usize) -> __m256i {
    // SAFETY: the caller has AVX2.
    unsafe {
        _mm256_cmpgt_epi32(
            _mm256_set1_epi32(words as i32),
            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
        )
    }
}

/// Stores by halves, since a masked store takes some twenty cycles on AMD's processors.
#[inline(always)]
unsafe fn store_words(mut target: *mut f32, words: usize, x: __m256) {
    // SAFETY: the caller has AVX2, and room for `words`, which is at most eight.
    unsafe {
        if words == 8 {
            return x.store(target);
        }
        let mut rest = _mm256_castps256_ps128(x);
        if words & 4 != 0 {
            _mm_storeu_ps(target, rest);
            (target, rest) = (target.add(4), _mm256_extractf128_ps::<1>(x));
        }
        if words & 2 != 0 {
            _mm_storeu_si64(target.cast(), _mm_castps_si128(rest));
            (target, rest) = (target.add(2), _mm_movehl_ps(rest, rest));
        }
        if words & 1 != 0 {
            _mm_store_ss(target, rest);
        }
    }
}

macro_rules! lanes {
    ($vector:ty, $number:ty, $splat:ident, $load:ident, $add:ident, $fma:ident, $transpose:ident) => {
        impl Lanes for $vector {
            arithmetic!($number, $splat, $add, $fma);

            #[inline(always)]
            unsafe fn load_first(source: *const $number, count: usize) -> Self {
                // SAFETY: the trait's contract; masked lanes touch no memory.
                unsafe { $load(source, first(count * 8 / Self::WIDTH)) }
            }

            #[inline(always)]
            unsafe fn store_first(self, target: *mut $number, count: usize) {
                // SAFETY: the trait's contract.
                unsafe {
                    store_words(
                        target.cast(),
                        count * 8 / Self::WIDTH,
                        std::mem::transmute_copy(&self),
                    )
                }
            }

            #[inline(always)]
            unsafe fn transpose(square: &mut [Self; MOST_LANES]) {
                // SAFETY: the trait's contract. Vectors of one length differ only in name.
                unsafe { $transpose(&mut *std::ptr::from_mut(square).cast()) }
            }
        }
    };
}

lanes!(
    __m256,
    f32,
    _mm256_set1_ps,
    _mm256_maskload_ps,
    _mm256_add_ps,
    _mm256_fmadd_ps,
    transpose_8
);
lanes!(
    __m256d,
    f64,
    _mm256_set1_pd,
    _mm256_maskload_pd,
    _mm256_add_pd,
    _mm256_fmadd_pd,
    transpose_4
);

lanes!(__m256i, u32, splat_words, load_words, _mm256_add_epi32, words_times_plus, transpose_8);

macro_rules! for_words {
    ($($name:ident($($argument:ident: $ty:ty),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name($($argument: $ty),*) $(-> $result)? {
            // SAFETY: the contract of `Lanes`.
            unsafe { $body }
        }
    )*};
}

for_words! {
    splat_words(x: u32) -> __m256i = _mm256_set1_epi32(x as i32);
    load_words(at: *const u32, mask: __m256i) -> __m256i = _mm256_maskload_epi32(at.cast(), mask);
    words_times_plus(x: __m256i, y: __m256i, z: __m256i) -> __m256i =
        _mm256_add_epi32(_mm256_mullo_epi32(x, y), z);
}

impl WideningLanes for __m256 {
    #[inline(always)]
    unsafe fn load_bfloat16(source: *const u16) -> Self {
        // SAFETY: the trait's contract.
        unsafe {
            let words = _mm256_cvtepu16_epi32(_mm_loadu_si128(source.cast()));
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(words))
        }
    }

    #[inline(always)]
    unsafe fn load_float16(source: *const u16) -> Self {
        // SAFETY: the trait's contract, with F16C among the instruction sets.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(source.cast())) }
    }
}

#[inline(always)]
unsafe fn transpose_8(x: &mut [__m256; MOST_LANES]) {
    // SAFETY: the caller has AVX2.
    unsafe {
        for i in [0, 4] {
            let (a, b) = (_mm256_unpacklo_ps(x[i], x[i + 1]), _mm256_unpackhi_ps(x[i], x[i + 1]));
            let c = _mm256_unpacklo_ps(x[i + 2], x[i + 3]);
            let d = _mm256_unpackhi_ps(x[i + 2], x[i + 3]);
            (x[i], x[i + 1]) = (_mm256_shuffle_ps::<0x44>(a, c), _mm256_shuffle_ps::<0xee>(a, c));
            x[i + 2] = _mm256_shuffle_ps::<0x44>(b, d);
            x[i + 3] = _mm256_shuffle_ps::<0xee>(b, d);
        }
        for i in 0..4 {
            let (a, b) = (x[i], x[i + 4]);
            x[i] = _mm256_permute2f128_ps::<0x20>(a, b);
            x[i + 4] = _mm256_permute2f128_ps::<0x31>(a, b);
        }
    }
}

#[inline(always)]
unsafe fn transpose_4(x: &mut [__m256d; MOST_LANES]) {
    // SAFETY: the caller has AVX2.
    unsafe {
        let even = [_mm256_unpacklo_pd(x[0], x[1]), _mm256_unpacklo_pd(x[2], x[3])];
        let odd = [_mm256_unpackhi_pd(x[0], x[1]), _mm256_unpackhi_pd(x[2], x[3])];
        for (i, [a, b]) in [even, odd].into_iter().enumerate() {
            x[i] = _mm256_permute2f128_pd::<0x20>(a, b);
            x[i + 2] = _mm256_permute2f128_pd::<0x31>(a, b);
        }
    }
}
