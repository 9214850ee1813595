//! Arithmetic in vector registers.

use ferrax_compiler::kernel::Inst;
use ferrax_ir::DType::{self, Bool, F32, F64, I32, I64, U32, U64};
use ferrax_ir::Kinds;
use ferrax_ir::scalar::{BinaryOp, Comparison, Reg, UnaryOp};
use iced_x86::Code::{self, *};

use super::writer::RESULT;
use super::{LaneVectors, Lowerer, is_wide};
use crate::emit::avx2::listing::{MachineOp, VirtualReg};

pub const AND: Code = VEX_Vandps_ymm_ymm_ymmm256;
pub const OR: Code = VEX_Vorps_ymm_ymm_ymmm256;
pub const XOR: Code = VEX_Vxorps_ymm_ymm_ymmm256;
/// Inverts its first operand.
pub const AND_NOT: Code = VEX_Vandnps_ymm_ymm_ymmm256;

/// One operation for 32-bit lanes and for 64-bit lanes.
type CodeByWidth = [Code; 2];

pub const FLOAT_COMPARE: CodeByWidth =
    [VEX_Vcmpps_ymm_ymm_ymmm256_imm8, VEX_Vcmppd_ymm_ymm_ymmm256_imm8];
const FLOAT_ADD: CodeByWidth = [VEX_Vaddps_ymm_ymm_ymmm256, VEX_Vaddpd_ymm_ymm_ymmm256];
const FLOAT_MIN: CodeByWidth = [VEX_Vminps_ymm_ymm_ymmm256, VEX_Vminpd_ymm_ymm_ymmm256];
const FLOAT_MAX: CodeByWidth = [VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vmaxpd_ymm_ymm_ymmm256];
const ADD: CodeByWidth = [VEX_Vpaddd_ymm_ymm_ymmm256, VEX_Vpaddq_ymm_ymm_ymmm256];
const SUBTRACT: CodeByWidth = [VEX_Vpsubd_ymm_ymm_ymmm256, VEX_Vpsubq_ymm_ymm_ymmm256];
const EQUAL: CodeByWidth = [VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpeqq_ymm_ymm_ymmm256];
const GREATER: CodeByWidth = [VEX_Vpcmpgtd_ymm_ymm_ymmm256, VEX_Vpcmpgtq_ymm_ymm_ymmm256];

/// Predicates of a float comparison.
pub const UNORDERED: u8 = 0x03;
pub const AT_LEAST: u8 = 0x1d;

/// By whether the product is negated, whether the addend is, and the width.
#[rustfmt::skip]
pub const FMA: [[[[Code; 3]; 2]; 2]; 2] = [
    [[[VEX_Vfmadd132ps_ymm_ymm_ymmm256, VEX_Vfmadd213ps_ymm_ymm_ymmm256, VEX_Vfmadd231ps_ymm_ymm_ymmm256],
      [VEX_Vfmadd132pd_ymm_ymm_ymmm256, VEX_Vfmadd213pd_ymm_ymm_ymmm256, VEX_Vfmadd231pd_ymm_ymm_ymmm256]],
     [[VEX_Vfmsub132ps_ymm_ymm_ymmm256, VEX_Vfmsub213ps_ymm_ymm_ymmm256, VEX_Vfmsub231ps_ymm_ymm_ymmm256],
      [VEX_Vfmsub132pd_ymm_ymm_ymmm256, VEX_Vfmsub213pd_ymm_ymm_ymmm256, VEX_Vfmsub231pd_ymm_ymm_ymmm256]]],
    [[[VEX_Vfnmadd132ps_ymm_ymm_ymmm256, VEX_Vfnmadd213ps_ymm_ymm_ymmm256, VEX_Vfnmadd231ps_ymm_ymm_ymmm256],
      [VEX_Vfnmadd132pd_ymm_ymm_ymmm256, VEX_Vfnmadd213pd_ymm_ymm_ymmm256, VEX_Vfnmadd231pd_ymm_ymm_ymmm256]],
     [[VEX_Vfnmsub132ps_ymm_ymm_ymmm256, VEX_Vfnmsub213ps_ymm_ymm_ymmm256, VEX_Vfnmsub231ps_ymm_ymm_ymmm256],
      [VEX_Vfnmsub132pd_ymm_ymm_ymmm256, VEX_Vfnmsub213pd_ymm_ymm_ymmm256, VEX_Vfnmsub231pd_ymm_ymm_ymmm256]]],
];

fn sized(codes: CodeByWidth, dtype: DType) -> Code {
    codes[usize::from(is_wide(dtype))]
}

impl Lowerer<'_> {
    /// `None` if the instruction set has nothing better than a call.
    pub(super) fn in_vectors(&mut self, this: Reg) -> Option<LaneVectors> {
        let dtype = self.kernel.dtype(this);
        let wide_for = |lowerer: &Self, operands: &[Reg]| {
            is_wide(dtype) || dtype == Bool && lowerer.has_wide_masks(operands)
        };
        match self.kernel.code[this.0 as usize] {
            Inst::Unary(op, x) => {
                let xs = self.parts_as(this, x, wide_for(self, &[x]));
                xs.into_iter().map(|x| self.unary_part(op, dtype, x)).collect()
            }
            Inst::Binary(op, x, y) => self.binary(this, op, [x, y], wide_for(self, &[x, y])),
            Inst::Fma(x, y, z) => {
                let [(x, minus_x), (y, minus_y), (z, minus_z)] =
                    [x, y, z].map(|x| self.without_negation(x));
                let forms = FMA[usize::from(minus_x != minus_y)][usize::from(minus_z)]
                    [usize::from(is_wide(dtype))];
                let [x, y, z] = [x, y, z].map(|x| self.parts(this, x));
                Some(
                    (0..x.len())
                        .map(|i| {
                            self.out.vector(MachineOp::Fma {
                                forms,
                                to: RESULT,
                                factors: [x[i], y[i]],
                                addend: z[i],
                            })
                        })
                        .collect(),
                )
            }
            Inst::Compare(op, x, y) => {
                let (dtype, xs, ys) =
                    (self.kernel.dtype(x), self.parts(this, x), self.parts(this, y));
                Some(
                    xs.into_iter()
                        .zip(ys)
                        .map(|(x, y)| self.compare_part(op, dtype, x, y))
                        .collect(),
                )
            }
            Inst::Select(condition, x, y) => {
                let (wide, is_zero) = (
                    wide_for(self, &[condition, x, y]),
                    [x, y].map(|x| self.constant(x) == Some(0)),
                );
                let [masks, xs, ys] = [condition, x, y].map(|x| self.parts_as(this, x, wide));
                let select = |i: usize| match is_zero {
                    [true, _] => self.out.two(AND_NOT, masks[i], ys[i]),
                    [_, true] => self.out.two(AND, masks[i], xs[i]),
                    _ => self.out.blend(masks[i], xs[i], ys[i]),
                };
                Some((0..masks.len()).map(select).collect())
            }
            Inst::Cast(x) => {
                let parts = self.parts(this, x);
                self.cast(
                    &parts,
                    self.kernel.dtype(x),
                    dtype,
                    self.part_count(this, is_wide(dtype)),
                )
            }
            Inst::Bitcast(x) => Some(self.parts(this, x)),
            _ => None,
        }
    }

    fn without_negation(&self, x: Reg) -> (Reg, bool) {
        match self.kernel.code[x.0 as usize] {
            Inst::Unary(UnaryOp::Neg, inner)
                if !matches!(self.kernel.code[inner.0 as usize], Inst::Variable(_)) =>
            {
                (inner, true)
            }
            _ => (x, false),
        }
    }

    pub(super) fn sign_bit(&mut self, wide: bool) -> VirtualReg {
        self.out.splat(wide, if wide { 1 << 63 } else { 1 << 31 })
    }

    fn not(&mut self, x: VirtualReg) -> VirtualReg {
        let ones = self.out.splat(true, u64::MAX);
        self.out.two(XOR, x, ones)
    }

    fn unary_part(&mut self, op: UnaryOp, dtype: DType, x: VirtualReg) -> Option<VirtualReg> {
        let round = sized([VEX_Vroundps_ymm_ymmm256_imm8, VEX_Vroundpd_ymm_ymmm256_imm8], dtype);
        Some(match (op, dtype) {
            (UnaryOp::Neg, F32 | F64) => {
                let sign = self.sign_bit(dtype == F64);
                self.out.two(XOR, x, sign)
            }
            (UnaryOp::Abs, F32 | F64) => {
                let magnitude = self
                    .out
                    .splat(dtype == F64, if dtype == F64 { u64::MAX >> 1 } else { u64::MAX >> 33 });
                self.out.two(AND, x, magnitude)
            }
            (UnaryOp::Neg, _) => {
                let zero = self.out.splat(true, 0);
                self.out.two(sized(SUBTRACT, dtype), zero, x)
            }
            (UnaryOp::Abs, I32) => self.out.one(VEX_Vpabsd_ymm_ymmm256, x),
            (UnaryOp::Abs, I64) => {
                let negative = self.negative_quadwords(x);
                let flipped = self.out.two(XOR, x, negative);
                self.out.two(SUBTRACT[1], flipped, negative)
            }
            (UnaryOp::Not, _) => self.not(x),
            (UnaryOp::RoundEven, _) => self.out.one_with(round, x, 8),
            (UnaryOp::Floor, _) => self.out.one_with(round, x, 9),
            (UnaryOp::Ceil, _) => self.out.one_with(round, x, 10),
            (UnaryOp::Trunc, _) => self.out.one_with(round, x, 11),
            (UnaryOp::Sqrt, _) => {
                self.out.one(sized([VEX_Vsqrtps_ymm_ymmm256, VEX_Vsqrtpd_ymm_ymmm256], dtype), x)
            }
            _ => return None,
        })
    }

    fn negative_quadwords(&mut self, x: VirtualReg) -> VirtualReg {
        let zero = self.out.splat(true, 0);
        self.out.two(GREATER[1], zero, x)
    }

    fn binary(
        &mut self,
        this: Reg,
        op: BinaryOp,
        [mut x, mut y]: [Reg; 2],
        wide: bool,
    ) -> Option<LaneVectors> {
        use BinaryOp::*;
        let dtype = self.kernel.dtype(this);
        if matches!(op, Min | Max) && self.constant(x).is_some() {
            (x, y) = (y, x);
        }
        let (known, xs, ys) =
            (self.constant(y), self.parts_as(this, x, wide), self.parts_as(this, y, wide));
        if matches!((op, dtype), (Div | Rem, I32 | U32)) {
            return self.divide(this, op, [&xs, &ys], known);
        }
        let bound =
            known.map(
                |bits| if wide { f64::from_bits(bits) } else { f32::from_bits(bits as u32).into() },
            );
        let count = known.map(|count| count.min(255) as u8);
        let part = |(x, y): (VirtualReg, VirtualReg)| match (op, dtype, count) {
            (ShiftLeft, _, Some(count)) => Some(self.out.shift(
                sized([VEX_Vpslld_ymm_ymm_imm8, VEX_Vpsllq_ymm_ymm_imm8], dtype),
                x,
                count,
            )),
            (ShiftRightLogical, _, Some(count)) => Some(self.out.shift(
                sized([VEX_Vpsrld_ymm_ymm_imm8, VEX_Vpsrlq_ymm_ymm_imm8], dtype),
                x,
                count,
            )),
            (ShiftRightArithmetic, I32 | U32, Some(count)) => {
                Some(self.out.shift(VEX_Vpsrad_ymm_ymm_imm8, x, count))
            }
            // The instruction returns its second operand for a NaN and for two zeros.
            (Min | Max, F32 | F64, _)
                if bound.is_some_and(|bound| bound.abs() >= f32::MIN_POSITIVE.into()) =>
            {
                Some(self.out.two(
                    sized(if op == Min { FLOAT_MIN } else { FLOAT_MAX }, dtype),
                    y,
                    x,
                ))
            }
            (Max, F32 | F64, _) if known == Some(0) => {
                let larger = self.out.two(sized(FLOAT_MAX, dtype), y, x);
                Some(self.out.two(sized(FLOAT_ADD, dtype), larger, y))
            }
            _ => self.binary_part(op, dtype, x, y),
        };
        xs.into_iter().zip(ys).map(part).collect()
    }

    pub(super) fn binary_part(
        &mut self,
        op: BinaryOp,
        dtype: DType,
        x: VirtualReg,
        y: VirtualReg,
    ) -> Option<VirtualReg> {
        use BinaryOp::*;
        if dtype.is(Kinds::FLOAT) {
            return self.float_part(op, dtype, x, y);
        }
        Some(match (op, dtype) {
            (And, _) => self.out.commutative(AND, x, y),
            (Or, _) => self.out.commutative(OR, x, y),
            (Xor, _) => self.out.commutative(XOR, x, y),
            (Add, _) => self.out.commutative(sized(ADD, dtype), x, y),
            (Sub, _) => self.out.two(sized(SUBTRACT, dtype), x, y),
            (Mul, I32 | U32) => self.out.commutative(VEX_Vpmulld_ymm_ymm_ymmm256, x, y),
            (Mul, _) => {
                let [x_high, y_high] =
                    [x, y].map(|x| self.out.shift(VEX_Vpsrlq_ymm_ymm_imm8, x, 32));
                let [low, left, right] = [(x, y), (x_high, y), (x, y_high)]
                    .map(|(x, y)| self.out.two(VEX_Vpmuludq_ymm_ymm_ymmm256, x, y));
                let middle = self.out.two(ADD[1], left, right);
                let middle = self.out.shift(VEX_Vpsllq_ymm_ymm_imm8, middle, 32);
                self.out.two(ADD[1], low, middle)
            }
            (Min, I32) => self.out.commutative(VEX_Vpminsd_ymm_ymm_ymmm256, x, y),
            (Max, I32) => self.out.commutative(VEX_Vpmaxsd_ymm_ymm_ymmm256, x, y),
            (Min, U32) => self.out.commutative(VEX_Vpminud_ymm_ymm_ymmm256, x, y),
            (Max, U32) => self.out.commutative(VEX_Vpmaxud_ymm_ymm_ymmm256, x, y),
            (Min | Max, _) => {
                let is_less = self.compare_part(Comparison::Lt, dtype, x, y);
                if op == Min {
                    self.out.blend(is_less, x, y)
                } else {
                    self.out.blend(is_less, y, x)
                }
            }
            (ShiftLeft, _) => self.out.two(
                sized([VEX_Vpsllvd_ymm_ymm_ymmm256, VEX_Vpsllvq_ymm_ymm_ymmm256], dtype),
                x,
                y,
            ),
            (ShiftRightLogical, _) => self.out.two(
                sized([VEX_Vpsrlvd_ymm_ymm_ymmm256, VEX_Vpsrlvq_ymm_ymm_ymmm256], dtype),
                x,
                y,
            ),
            (ShiftRightArithmetic, I32 | U32) => self.out.two(VEX_Vpsravd_ymm_ymm_ymmm256, x, y),
            (ShiftRightArithmetic, _) => {
                let negative = self.negative_quadwords(x);
                let flipped = self.out.two(XOR, x, negative);
                let shifted = self.out.two(VEX_Vpsrlvq_ymm_ymm_ymmm256, flipped, y);
                self.out.two(XOR, shifted, negative)
            }
            _ => return None,
        })
    }

    fn float_part(
        &mut self,
        op: BinaryOp,
        dtype: DType,
        x: VirtualReg,
        y: VirtualReg,
    ) -> Option<VirtualReg> {
        Some(match op {
            BinaryOp::Add => self.out.commutative(sized(FLOAT_ADD, dtype), x, y),
            BinaryOp::Sub => self.out.two(
                sized([VEX_Vsubps_ymm_ymm_ymmm256, VEX_Vsubpd_ymm_ymm_ymmm256], dtype),
                x,
                y,
            ),
            BinaryOp::Mul => self.out.commutative(
                sized([VEX_Vmulps_ymm_ymm_ymmm256, VEX_Vmulpd_ymm_ymm_ymmm256], dtype),
                x,
                y,
            ),
            BinaryOp::Div => self.out.two(
                sized([VEX_Vdivps_ymm_ymm_ymmm256, VEX_Vdivpd_ymm_ymm_ymmm256], dtype),
                x,
                y,
            ),
            // The two orders of operands differ only for zeros and NaN.
            BinaryOp::Min => {
                let [one, other] =
                    [(x, y), (y, x)].map(|(x, y)| self.out.two(sized(FLOAT_MIN, dtype), x, y));
                self.out.two(OR, one, other)
            }
            BinaryOp::Max => {
                let [one, other] =
                    [(x, y), (y, x)].map(|(x, y)| self.out.two(sized(FLOAT_MAX, dtype), x, y));
                let (both, is_nan) = (
                    self.out.two(AND, one, other),
                    self.out.two_with(sized(FLOAT_COMPARE, dtype), x, y, UNORDERED),
                );
                self.out.two(OR, both, is_nan)
            }
            _ => return None,
        })
    }

    fn compare_part(
        &mut self,
        op: Comparison,
        dtype: DType,
        mut x: VirtualReg,
        mut y: VirtualReg,
    ) -> VirtualReg {
        if dtype.is(Kinds::FLOAT) {
            // The predicates for the operands as they are, and swapped.
            let [forward, backward] = match op {
                Comparison::Eq => [0x00, 0x00],
                Comparison::Ne => [0x04, 0x04],
                Comparison::Lt => [0x11, 0x1e],
                Comparison::Le => [0x12, AT_LEAST],
            };
            let (x, y, predicate) =
                if self.out.is_constant(x) { (y, x, backward) } else { (x, y, forward) };
            return self.out.two_with(sized(FLOAT_COMPARE, dtype), x, y, predicate);
        }
        if matches!((op, dtype), (Comparison::Lt | Comparison::Le, U32 | U64)) {
            let sign = self.sign_bit(dtype == U64);
            [x, y] = [x, y].map(|x| self.out.two(XOR, x, sign));
        }
        let mask = match op {
            Comparison::Eq | Comparison::Ne => self.out.commutative(sized(EQUAL, dtype), x, y),
            Comparison::Lt => self.out.two(sized(GREATER, dtype), y, x),
            Comparison::Le => self.out.two(sized(GREATER, dtype), x, y),
        };
        if matches!(op, Comparison::Ne | Comparison::Le) { self.not(mask) } else { mask }
    }
}
