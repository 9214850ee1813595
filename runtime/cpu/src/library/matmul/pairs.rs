//! Multiplies `bfloat16` two terms at a time, where the processor can.
//!
//! A lane holds a pair. `vdpbf16ps` adds the product of the upper halves and then that of the lower
//! ones, and rounds each time as a fused multiply-add does. With the earlier term in the upper half,
//! it therefore gives the bits of the plain kernels.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::factor::Read;
use super::lanes::WideningLanes;
use super::micro::Step;

pub struct TwoTerms;

impl Step<__m512> for TwoTerms {
    #[inline(always)]
    unsafe fn add_terms(x: __m512, y: __m512, sum: __m512) -> __m512 {
        // SAFETY: the caller has the instruction set. Vectors of one length differ only in name.
        unsafe {
            _mm512_dpbf16_ps(
                sum,
                transmute::<__m512, __m512bh>(x),
                transmute::<__m512, __m512bh>(y),
            )
        }
    }
}

pub struct Pairs<const ADJACENT: bool>;

impl<const ADJACENT: bool> Read<__m512> for Pairs<ADJACENT> {
    const BYTES: usize = if ADJACENT { 4 } else { 2 };

    #[inline(always)]
    unsafe fn number(source: *const u8, partner: isize) -> f32 {
        // SAFETY: the trait's contract.
        let [first, second] = unsafe { [*source.cast::<u16>(), *source.offset(partner).cast()] };
        f32::from_bits(u32::from(first) << 16 | u32::from(second))
    }

    #[inline(always)]
    unsafe fn load(source: *const u8, partner: isize) -> __m512 {
        // SAFETY: as above.
        unsafe {
            _mm512_castsi512_ps(if ADJACENT {
                _mm512_rol_epi32::<16>(_mm512_loadu_si512(source.cast()))
            } else {
                _mm512_or_si512(
                    _mm512_castps_si512(__m512::load_bfloat16(source.cast())),
                    _mm512_cvtepu16_epi32(_mm256_loadu_si256(source.offset(partner).cast())),
                )
            })
        }
    }
}
