//! Vectors of 32 bytes.

use std::arch::x86_64::*;

use super::Lanes;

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
            unsafe fn transpose(
                source: *const $number,
                source_step: isize,
                target: *mut $number,
                target_step: usize,
            ) {
                // SAFETY: the trait's contract.
                unsafe { $transpose(source, source_step, target, target_step) }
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

lanes!(__m256i, u32, splat_words, load_words, _mm256_add_epi32, words_times_plus, transpose_words);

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
    transpose_words(from: *const u32, step: isize, to: *mut u32, to_step: usize) =
        transpose_8(from.cast(), step, to.cast(), to_step);
}

#[inline(always)]
unsafe fn transpose_8(
    source: *const f32,
    source_step: isize,
    target: *mut f32,
    target_step: usize,
) {
    // SAFETY: the caller has AVX2 and both squares.
    unsafe {
        for column in [0, 4] {
            let at = |row: isize| source.offset(row * source_step).add(column);
            let (a, b) = (_mm256_loadu2_m128(at(4), at(0)), _mm256_loadu2_m128(at(5), at(1)));
            let (c, d) = (_mm256_loadu2_m128(at(6), at(2)), _mm256_loadu2_m128(at(7), at(3)));
            let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            let to = |row: usize| target.add((column + row) * target_step);
            _mm256_shuffle_ps::<0x44>(ab_low, cd_low).store(to(0));
            _mm256_shuffle_ps::<0xee>(ab_low, cd_low).store(to(1));
            _mm256_shuffle_ps::<0x44>(ab_high, cd_high).store(to(2));
            _mm256_shuffle_ps::<0xee>(ab_high, cd_high).store(to(3));
        }
    }
}

#[inline(always)]
unsafe fn transpose_4(
    source: *const f64,
    source_step: isize,
    target: *mut f64,
    target_step: usize,
) {
    // SAFETY: the caller has AVX2 and both squares.
    unsafe {
        for column in [0, 2] {
            let at = |row: isize| source.offset(row * source_step).add(column);
            let (a, b) = (_mm256_loadu2_m128d(at(2), at(0)), _mm256_loadu2_m128d(at(3), at(1)));
            _mm256_unpacklo_pd(a, b).store(target.add(column * target_step));
            _mm256_unpackhi_pd(a, b).store(target.add((column + 1) * target_step));
        }
    }
}
