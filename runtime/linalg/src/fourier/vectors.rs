//! Registers of complex numbers, one from each of several lines.

use std::arch::x86_64::*;
use std::mem::transmute_copy;
use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable, cast};
use num_complex::Complex;

use crate::fft::FftReal;

/// The most lanes of any register.
pub const MOST_LANES: usize = 8;

/// Operators work part by part, and round alike in every width.
///
/// Only [`widest`] names the types that implement this, once it has found their instructions.
pub trait Lanes: Pod + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {
    type Real: FftReal;
    const COUNT: usize;

    fn splat(z: Complex<Self::Real>) -> Self;
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// Real and imaginary parts change places.
    fn crossed(self) -> Self;
    /// With imaginary parts of zero.
    fn real(self) -> Self;
    /// Of the first `COUNT` registers, as the rows of a square.
    fn transpose(square: &mut [Self; MOST_LANES]);
    /// # Safety
    /// `from` must hold `count` numbers, which is at most `COUNT`.
    unsafe fn load_first(from: *const Self::Real, count: usize) -> Self;
    /// # Safety
    /// Likewise `to`.
    unsafe fn store_first(self, to: *mut Self::Real, count: usize);
}

/// Work that is compiled for each type of register. All of `run` must be inlined.
pub trait LaneWork<R> {
    type Output;

    fn run<V: Lanes<Real = R>>(self) -> Self::Output;
}

pub trait HasLanes: FftReal {
    type Narrow: Lanes<Real = Self>;
    type Wide: Lanes<Real = Self>;
}

impl HasLanes for f32 {
    type Narrow = Single256;
    type Wide = Single512;
}

impl HasLanes for f64 {
    type Narrow = Double256;
    type Wide = Double512;
}

pub fn is_available() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

/// Runs `work` on the widest registers of this processor that have at most `most_bytes`.
pub fn widest<R: HasLanes, W: LaneWork<R>>(most_bytes: usize, work: W) -> W::Output {
    #[target_feature(enable = "avx512f")]
    fn wide<R: HasLanes, W: LaneWork<R>>(work: W) -> W::Output {
        work.run::<R::Wide>()
    }
    #[target_feature(enable = "avx2,fma")]
    fn narrow<R: HasLanes, W: LaneWork<R>>(work: W) -> W::Output {
        work.run::<R::Narrow>()
    }
    assert!(is_available());
    // SAFETY: the processor has the instructions of the one that is called.
    unsafe {
        if most_bytes >= 64 && is_x86_feature_detected!("avx512f") {
            wide(work)
        } else {
            narrow(work)
        }
    }
}

macro_rules! lanes {
    (
        $name:ident($register:ty): $real:ty, $count:literal,
        [$add:ident, $sub:ident, $mul:ident, $fma:ident], crossed: $crossed:expr,
        load: $load:expr, store: $store:expr, transpose: $transpose:ident
    ) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($register);

        // SAFETY: it is a plain register, for which any bits will do.
        unsafe impl Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl Pod for $name {}

        lanes!($name, Add, add, $add);
        lanes!($name, Sub, sub, $sub);
        lanes!($name, Mul, mul, $mul);

        impl Lanes for $name {
            type Real = $real;
            const COUNT: usize = $count;

            #[inline(always)]
            fn splat(z: Complex<$real>) -> Self {
                cast([cast::<_, [u64; size_of::<$real>() / 4]>(z); $count])
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, term: Self) -> Self {
                // SAFETY: `widest` has found the instructions.
                Self(unsafe { $fma(self.0, factor.0, term.0) })
            }

            #[inline(always)]
            fn crossed(self) -> Self {
                // SAFETY: as above.
                Self(unsafe { $crossed(self.0) })
            }

            #[inline(always)]
            fn real(self) -> Self {
                cast(cast::<_, [[$real; 2]; $count]>(self).map(|[re, _]| [re, 0.0]))
            }

            #[inline(always)]
            fn transpose(square: &mut [Self; MOST_LANES]) {
                // SAFETY: as above, and the registers differ only in name.
                unsafe { $transpose(&mut *std::ptr::from_mut(square).cast()) }
            }

            #[inline(always)]
            unsafe fn load_first(from: *const $real, count: usize) -> Self {
                // SAFETY: as above, and the mask covers only what the caller vouches for.
                unsafe { transmute_copy(&$load(from.cast(), count * size_of::<$real>() / 4)) }
            }

            #[inline(always)]
            unsafe fn store_first(self, to: *mut $real, count: usize) {
                // SAFETY: as above.
                unsafe { $store(to.cast(), count * size_of::<$real>() / 4, transmute_copy(&self)) }
            }
        }
    };
    ($name:ident, $operator:ident, $method:ident, $intrinsic:ident) => {
        impl $operator for $name {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: `widest` has found the instructions.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    };
}

lanes! {
    Single256(__m256): f32, 4, [_mm256_add_ps, _mm256_sub_ps, _mm256_mul_ps, _mm256_fmadd_ps],
    crossed: _mm256_permute_ps::<0xb1>, load: load_256, store: store_256, transpose: turn_4_of_256
}
lanes! {
    Double256(__m256d): f64, 2, [_mm256_add_pd, _mm256_sub_pd, _mm256_mul_pd, _mm256_fmadd_pd],
    crossed: _mm256_permute_pd::<0x5>, load: load_256, store: store_256, transpose: turn_2_of_256
}
lanes! {
    Single512(__m512): f32, 8, [_mm512_add_ps, _mm512_sub_ps, _mm512_mul_ps, _mm512_fmadd_ps],
    crossed: _mm512_permute_ps::<0xb1>, load: load_512, store: store_512, transpose: turn_8_of_512
}
lanes! {
    Double512(__m512d): f64, 4, [_mm512_add_pd, _mm512_sub_pd, _mm512_mul_pd, _mm512_fmadd_pd],
    crossed: _mm512_permute_pd::<0x55>, load: load_512, store: store_512, transpose: turn_4_of_512
}

// These count words of 8 bytes. A whole register of 256 bits needs no mask, which is slow on AMD.

#[inline(always)]
unsafe fn first_words(words: usize) -> __m256i {
    // SAFETY: the caller has AVX2.
    unsafe { _mm256_cmpgt_epi64(_mm256_set1_epi64x(words as i64), _mm256_setr_epi64x(0, 1, 2, 3)) }
}

#[inline(always)]
unsafe fn load_256(from: *const f64, words: usize) -> __m256d {
    // SAFETY: the caller has AVX2, and vouches for the words.
    unsafe {
        if words == 4 {
            _mm256_loadu_pd(from)
        } else {
            _mm256_maskload_pd(from, first_words(words))
        }
    }
}

#[inline(always)]
unsafe fn store_256(to: *mut f64, words: usize, x: __m256d) {
    // SAFETY: as above.
    unsafe {
        if words == 4 {
            _mm256_storeu_pd(to, x)
        } else {
            _mm256_maskstore_pd(to, first_words(words), x)
        }
    }
}

#[inline(always)]
unsafe fn load_512(from: *const f64, words: usize) -> __m512d {
    // SAFETY: the caller has AVX-512, and vouches for the words.
    unsafe { _mm512_maskz_loadu_pd(((1u32 << words) - 1) as u8, from) }
}

#[inline(always)]
unsafe fn store_512(to: *mut f64, words: usize, x: __m512d) {
    // SAFETY: as above.
    unsafe { _mm512_mask_storeu_pd(to, ((1u32 << words) - 1) as u8, x) }
}

#[inline(always)]
unsafe fn turn_2_of_256([a, b, ..]: &mut [__m256d; MOST_LANES]) {
    // SAFETY: the caller has AVX2.
    (*a, *b) =
        unsafe { (_mm256_permute2f128_pd::<0x20>(*a, *b), _mm256_permute2f128_pd::<0x31>(*a, *b)) };
}

#[inline(always)]
unsafe fn turn_4_of_256(rows: &mut [__m256d; MOST_LANES]) {
    let [a, b, c, d, ..] = *rows;
    // SAFETY: the caller has AVX2.
    unsafe {
        let mut even = [_mm256_unpacklo_pd(a, b); MOST_LANES];
        let mut odd = [_mm256_unpackhi_pd(a, b); MOST_LANES];
        (even[1], odd[1]) = (_mm256_unpacklo_pd(c, d), _mm256_unpackhi_pd(c, d));
        turn_2_of_256(&mut even);
        turn_2_of_256(&mut odd);
        rows[..4].copy_from_slice(&[even[0], odd[0], even[1], odd[1]]);
    }
}

#[inline(always)]
unsafe fn turn_4_of_512([a, b, c, d, ..]: &mut [__m512d; MOST_LANES]) {
    // SAFETY: the caller has AVX-512.
    unsafe {
        let (p, q) = (_mm512_shuffle_f64x2::<0x88>(*a, *b), _mm512_shuffle_f64x2::<0xdd>(*a, *b));
        let (r, s) = (_mm512_shuffle_f64x2::<0x88>(*c, *d), _mm512_shuffle_f64x2::<0xdd>(*c, *d));
        (*a, *c) = (_mm512_shuffle_f64x2::<0x88>(p, r), _mm512_shuffle_f64x2::<0xdd>(p, r));
        (*b, *d) = (_mm512_shuffle_f64x2::<0x88>(q, s), _mm512_shuffle_f64x2::<0xdd>(q, s));
    }
}

#[inline(always)]
unsafe fn turn_8_of_512(rows: &mut [__m512d; MOST_LANES]) {
    let (mut even, mut odd) = (*rows, *rows);
    // SAFETY: the caller has AVX-512.
    unsafe {
        for i in 0..4 {
            even[i] = _mm512_unpacklo_pd(rows[2 * i], rows[2 * i + 1]);
            odd[i] = _mm512_unpackhi_pd(rows[2 * i], rows[2 * i + 1]);
        }
        turn_4_of_512(&mut even);
        turn_4_of_512(&mut odd);
    }
    for i in 0..4 {
        (rows[2 * i], rows[2 * i + 1]) = (even[i], odd[i]);
    }
}
