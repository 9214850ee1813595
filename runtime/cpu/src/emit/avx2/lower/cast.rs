//! Conversions between the types of lanes.

use ferrax_ir::DType::{self, F16, F32, F64, I32, I64, U32, U64};
use iced_x86::Code::{self, *};

use super::vector::{AND, AND_NOT, AT_LEAST, FLOAT_COMPARE, FMA, OR, UNORDERED, XOR};
use super::writer::RESULT;
use super::{LaneVectors, Lowerer};
use crate::emit::avx2::listing::MachineOperand::{Any, Byte, Read, Write};
use crate::emit::avx2::listing::RegWidth::{Whole, Xmm};
use crate::emit::avx2::listing::{MachineOp, VirtualReg};

const TWO_31: f64 = (1u64 << 31) as f64;
/// From here to twice this, a double's last bit is worth one.
const TWO_52: f64 = (1u64 << 52) as f64;

impl Lowerer<'_> {
    /// `count` is the number of vectors in the result.
    pub(super) fn cast(
        &mut self,
        parts: &[VirtualReg],
        from: DType,
        to: DType,
        count: usize,
    ) -> Option<LaneVectors> {
        Some(match (from, to) {
            (I32 | U32, I32 | U32) | (I64 | U64, I64 | U64) => parts.into(),
            (I32, I64 | U64) => self.widen(VEX_Vpmovsxdq_ymm_xmmm128, parts, count),
            (U32, I64 | U64) => self.widen(VEX_Vpmovzxdq_ymm_xmmm128, parts, count),
            (I64 | U64, I32 | U32) => self.low_doublewords(parts),
            (F32, F64) => self.widen(VEX_Vcvtps2pd_ymm_xmmm128, parts, count),
            (F16, F32) => self.each(parts, |this, x| {
                let packed = this.packed_halves.get(&x).copied().unwrap_or_else(|| {
                    let halves = this.out.two(VEX_Vpackusdw_ymm_ymm_ymmm256, x, x);
                    this.out.one_with(VEX_Vpermpd_ymm_ymmm256_imm8, halves, 0x08)
                });
                this.out.vector(MachineOp::plain(
                    VEX_Vcvtph2ps_ymm_xmmm128,
                    [Write(RESULT, Whole), Any(packed, Xmm)],
                ))
            }),
            (F32, F16) => self.each(parts, |this, x| {
                let packed = this.out.vector(MachineOp::plain(
                    VEX_Vcvtps2ph_xmmm128_ymm_imm8,
                    [Write(RESULT, Xmm), Read(x, Whole), Byte(0)],
                ));
                this.unpack_halves(packed)
            }),
            (F64, F32) => self.narrow(VEX_Vcvtpd2ps_xmm_ymmm256, parts),
            (I32, F32) => self.each(parts, |this, x| this.out.one(VEX_Vcvtdq2ps_ymm_ymmm256, x)),
            (I32, F64) => self.widen(VEX_Vcvtdq2pd_ymm_xmmm128, parts, count),
            (U32, F32) => self.each(parts, Self::unsigned_to_single),
            (U32, F64) => {
                let wide = self.widen(VEX_Vpmovzxdq_ymm_xmmm128, parts, count);
                self.each(&wide, |this, x| this.small_to_double(x, 0.0))
            }
            (I64 | U64, F64) => self.each(parts, |this, x| this.long_to_double(x, from)),
            (F32, I32) => self.each(parts, |this, x| {
                // The instruction gives the least integer for all that does not fit.
                let limit = this.out.splat(false, (TWO_31 as f32).to_bits().into());
                let (truncated, is_large) = (
                    this.out.one(VEX_Vcvttps2dq_ymm_ymmm256, x),
                    this.out.two_with(FLOAT_COMPARE[0], x, limit, AT_LEAST),
                );
                let (saturated, is_nan) = (
                    this.out.two(XOR, truncated, is_large),
                    this.out.two_with(FLOAT_COMPARE[0], x, x, UNORDERED),
                );
                this.out.two(AND_NOT, is_nan, saturated)
            }),
            (F64, I32) => {
                let clamped =
                    self.each(parts, |this, x| this.clamp_double(x, -TWO_31, TWO_31 - 1.0));
                self.narrow(VEX_Vcvttpd2dq_xmm_ymmm256, &clamped)
            }
            (F64, U32) => {
                let clamped =
                    self.each(parts, |this, x| this.clamp_double(x, 0.0, u32::MAX.into()));
                self.wrapped_to_doublewords(&clamped)
            }
            _ => return None,
        })
    }

    pub(super) fn unpack_halves(&mut self, packed: VirtualReg) -> VirtualReg {
        let lanes = self.widen(VEX_Vpmovzxwd_ymm_xmmm128, &[packed], 1)[0];
        self.packed_halves.insert(lanes, packed);
        lanes
    }

    fn each(
        &mut self,
        parts: &[VirtualReg],
        mut convert: impl FnMut(&mut Self, VirtualReg) -> VirtualReg,
    ) -> LaneVectors {
        parts.iter().map(|&part| convert(self, part)).collect()
    }

    fn double(&mut self, value: f64) -> VirtualReg {
        self.out.splat(true, value.to_bits())
    }

    /// `code` turns half a vector into a whole one.
    pub(super) fn widen(&mut self, code: Code, parts: &[VirtualReg], count: usize) -> LaneVectors {
        let widened = |part: usize| {
            let half = if part.is_multiple_of(2) {
                parts[part / 2]
            } else {
                self.out.upper_half(parts[part / 2])
            };
            self.out.vector(MachineOp::plain(code, [Write(RESULT, Whole), Any(half, Xmm)]))
        };
        (0..count).map(widened).collect()
    }

    /// `code` turns a whole vector into half of one. A lone vector is uniform, and pairs with itself.
    fn narrow(&mut self, code: Code, parts: &[VirtualReg]) -> LaneVectors {
        let halves = self.each(parts, |this, x| {
            this.out.vector(MachineOp::plain(code, [Write(RESULT, Xmm), Any(x, Whole)]))
        });
        halves.chunks(2).map(|pair| self.out.join(pair[0], pair[pair.len() - 1])).collect()
    }

    pub(super) fn low_doublewords(&mut self, parts: &[VirtualReg]) -> LaneVectors {
        let narrowed = |pair: &[VirtualReg]| {
            let mixed = self.out.two_with(
                VEX_Vshufps_ymm_ymm_ymmm256_imm8,
                pair[0],
                pair[pair.len() - 1],
                0x88,
            );
            self.out.one_with(VEX_Vpermpd_ymm_ymmm256_imm8, mixed, 0xd8)
        };
        parts.chunks(2).map(narrowed).collect()
    }

    /// The low 32 bits of doubles below 2⁵¹, truncated.
    pub(super) fn wrapped_to_doublewords(&mut self, parts: &[VirtualReg]) -> LaneVectors {
        let rounder = self.double(1.5 * TWO_52);
        let integers = self.each(parts, |this, x| {
            let whole = this.out.one_with(VEX_Vroundpd_ymm_ymmm256_imm8, x, 11);
            this.out.two(VEX_Vaddpd_ymm_ymm_ymmm256, whole, rounder)
        });
        self.low_doublewords(&integers)
    }

    /// NaN becomes zero.
    fn clamp_double(&mut self, x: VirtualReg, least: f64, greatest: f64) -> VirtualReg {
        let (least, greatest, is_nan) = (
            self.double(least),
            self.double(greatest),
            self.out.two_with(FLOAT_COMPARE[1], x, x, UNORDERED),
        );
        let raised = self.out.two(VEX_Vmaxpd_ymm_ymm_ymmm256, x, least);
        let lowered = self.out.two(VEX_Vminpd_ymm_ymm_ymmm256, raised, greatest);
        self.out.two(AND_NOT, is_nan, lowered)
    }

    /// Both halves convert exactly, so the sum is rounded once.
    fn unsigned_to_single(&mut self, x: VirtualReg) -> VirtualReg {
        let (low_bits, scale) =
            (self.out.splat(false, 0xffff), self.out.splat(false, 65536f32.to_bits().into()));
        let halves =
            [self.out.shift(VEX_Vpsrld_ymm_ymm_imm8, x, 16), self.out.two(AND, x, low_bits)];
        let [high, low] = halves.map(|half| self.out.one(VEX_Vcvtdq2ps_ymm_ymmm256, half));
        self.out.vector(MachineOp::Fma {
            forms: FMA[0][0][0],
            to: RESULT,
            factors: [high, scale],
            addend: low,
        })
    }

    /// `x - bias`, for `x` below 2³².
    fn small_to_double(&mut self, x: VirtualReg, bias: f64) -> VirtualReg {
        let (exponent, offset) = (self.double(TWO_52), self.double(TWO_52 + bias));
        let shifted = self.out.two(OR, x, exponent);
        self.out.two(VEX_Vsubpd_ymm_ymm_ymmm256, shifted, offset)
    }

    fn long_to_double(&mut self, x: VirtualReg, from: DType) -> VirtualReg {
        let (low_bits, scale) = (self.out.splat(true, u32::MAX.into()), self.double(2.0 * TWO_31));
        let bias = if from == I64 { TWO_31 } else { 0.0 };
        let (high, flip) =
            (self.out.shift(VEX_Vpsrlq_ymm_ymm_imm8, x, 32), self.out.splat(true, bias as u64));
        let (high, low) = (self.out.two(XOR, high, flip), self.out.two(AND, x, low_bits));
        let (high, low) = (self.small_to_double(high, bias), self.small_to_double(low, 0.0));
        self.out.vector(MachineOp::Fma {
            forms: FMA[0][0][1],
            to: RESULT,
            factors: [high, scale],
            addend: low,
        })
    }
}
