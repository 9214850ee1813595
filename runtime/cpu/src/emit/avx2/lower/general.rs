//! Integers and bools that do not vary, in general registers and extended to 64 bits.

use ferrax_compiler::kernel::Inst;
use ferrax_ir::scalar::{BinaryOp, Comparison, Reg, UnaryOp};
use ferrax_ir::{DType, Kinds};
use iced_x86::Code::{self, *};
use iced_x86::Register::{AL, EDX, RAX};

use super::writer::RESULT;
use super::{Lowered, Lowerer};
use crate::emit::avx2::listing::MachineOperand::{Any, Byte, Modify, Read, Scratch, Write};
use crate::emit::avx2::listing::RegWidth::{Dword, Whole};
use crate::emit::avx2::listing::{Class, MachineOp, MachineOperand, RegWidth, VirtualReg};

pub fn extended(bits: u64, dtype: DType) -> i64 {
    match dtype {
        DType::Bool => bits as i64 & 1,
        DType::I32 => (bits as i32).into(),
        _ => bits as i64,
    }
}

/// Granlund and Montgomery's rounded-up reciprocal for `I32`s: a factor below 2³², and a shift.
pub fn reciprocal(divisor: u64) -> (u64, u8) {
    let shift = 31 + divisor.next_power_of_two().ilog2();
    ((1 << shift) / divisor + 1, shift as u8)
}

/// The instructions that set a byte, and that move, if a comparison held.
fn conditional(op: Comparison, dtype: DType) -> (Code, Code) {
    match (op, dtype == DType::U64) {
        (Comparison::Eq, _) => (Sete_rm8, Cmove_r64_rm64),
        (Comparison::Ne, _) => (Setne_rm8, Cmovne_r64_rm64),
        (Comparison::Lt, false) => (Setl_rm8, Cmovl_r64_rm64),
        (Comparison::Le, false) => (Setle_rm8, Cmovle_r64_rm64),
        (Comparison::Lt, true) => (Setb_rm8, Cmovb_r64_rm64),
        (Comparison::Le, true) => (Setbe_rm8, Cmovbe_r64_rm64),
    }
}

impl Lowerer<'_> {
    /// `None` if the instruction is better done in vectors, or only can be.
    pub(super) fn in_general_registers(&mut self, this: Reg) -> Option<VirtualReg> {
        let (inst, dtype) = (&self.kernel.code[this.0 as usize], self.kernel.dtype(this));
        let mut qualifies = !dtype.is(Kinds::FLOAT);
        inst.for_each_operand(|x| {
            qualifies &= matches!(self.value(x), Lowered::General(_) | Lowered::Constant(_))
                && !self.kernel.dtype(x).is(Kinds::FLOAT);
        });
        if !qualifies {
            return None;
        }
        let result = match *inst {
            Inst::Unary(op @ (UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not), x) => {
                let (x, zero, ones) = (self.general(x), self.out.integer(0), self.out.integer(-1));
                let negative = self.arithmetic(Sub_r64_rm64, zero, x);
                match op {
                    UnaryOp::Neg => negative,
                    UnaryOp::Abs => self.choose(Comparison::Lt, DType::I64, [x, zero], negative, x),
                    _ => self.arithmetic(Xor_r64_rm64, x, ones),
                }
            }
            Inst::Binary(op, x, y) => return self.general_binary(op, dtype, x, y),
            Inst::Compare(op, x, y) => {
                let set = conditional(op, self.kernel.dtype(x)).0;
                let compare = MachineOp::plain(
                    Cmp_r64_rm64,
                    [Read(self.general(x), Whole), Any(self.general(y), Whole)],
                );
                let widen = MachineOp::plain(Movzx_r32_rm8, [Write(RESULT, Dword), Scratch(AL)]);
                return Some(self.out.compute(
                    Class::General,
                    &[compare, MachineOp::plain(set, [Scratch(AL)]), widen],
                ));
            }
            Inst::Select(condition, x, y) => {
                let [condition, x, y] = [condition, x, y].map(|x| self.general(x));
                let zero = self.out.integer(0);
                return Some(self.choose(Comparison::Ne, DType::I64, [condition, zero], x, y));
            }
            Inst::Cast(x) | Inst::Bitcast(x) => self.general(x),
            _ => return None,
        };
        Some(self.normalize(result, dtype))
    }

    fn general_binary(&mut self, op: BinaryOp, dtype: DType, x: Reg, y: Reg) -> Option<VirtualReg> {
        use BinaryOp::*;
        if let Some((x, count)) = self.rotation(op, dtype, x, y) {
            let x = self.general(x);
            return Some(self.modified(Rol_rm32_imm8, x, Dword, Byte(count)));
        }
        let known = self.constant(y);
        let (x, y) = (self.general(x), self.general(y));
        let width = 8 * dtype.bytes() as u64;
        let result = match op {
            // Writing 32 bits clears the others.
            Add if dtype == DType::U32 => {
                return Some(self.modified(Add_r32_rm32, x, Dword, Any(y, Dword)));
            }
            Add => self.arithmetic(Add_r64_rm64, x, y),
            Sub => self.arithmetic(Sub_r64_rm64, x, y),
            Mul => self.arithmetic(Imul_r64_rm64, x, y),
            And => return Some(self.arithmetic(And_r64_rm64, x, y)),
            Or => return Some(self.arithmetic(Or_r64_rm64, x, y)),
            Xor => return Some(self.arithmetic(Xor_r64_rm64, x, y)),
            Min => return Some(self.choose(Comparison::Lt, dtype, [y, x], y, x)),
            Max => return Some(self.choose(Comparison::Lt, dtype, [x, y], y, x)),
            Div => self.quotient(dtype, x, y, known),
            Rem => {
                let quotient = self.quotient(dtype, x, y, known);
                let taken = self.arithmetic(Imul_r64_rm64, quotient, y);
                self.arithmetic(Sub_r64_rm64, x, taken)
            }
            ShiftLeft | ShiftRightLogical | ShiftRightArithmetic => {
                let count = known.filter(|&count| count < width)? as u8;
                let (code, read_as) = match op {
                    ShiftLeft => (Shl_rm64_imm8, DType::U64),
                    ShiftRightLogical => (Shr_rm64_imm8, DType::U32),
                    _ => (Sar_rm64_imm8, DType::I32),
                };
                let x =
                    if width == 32 && dtype != read_as { self.normalize(x, read_as) } else { x };
                self.general_shift(code, x, count)
            }
            Pow | Atan2 => return None,
        };
        Some(self.normalize(result, dtype))
    }

    pub(super) fn arithmetic(&mut self, code: Code, x: VirtualReg, y: VirtualReg) -> VirtualReg {
        self.modified(code, x, Whole, Any(y, Whole))
    }

    fn general_shift(&mut self, code: Code, x: VirtualReg, count: u8) -> VirtualReg {
        self.modified(code, x, Whole, Byte(count))
    }

    /// What an instruction of two operands makes of a copy of `x`.
    fn modified(
        &mut self,
        code: Code,
        x: VirtualReg,
        width: RegWidth,
        y: MachineOperand,
    ) -> VirtualReg {
        let change = MachineOp::plain(code, [Modify(RESULT, width), y]);
        self.out.compute(Class::General, &[MachineOp::Copy { to: RESULT, from: x }, change])
    }

    /// The operand and count of `x << count | x >> 32 - count`, which random numbers are made of.
    fn rotation(&self, op: BinaryOp, dtype: DType, left: Reg, right: Reg) -> Option<(Reg, u8)> {
        let inst = |x: Reg| &self.kernel.code[x.0 as usize];
        let (
            &Inst::Binary(BinaryOp::ShiftLeft, x, up),
            &Inst::Binary(BinaryOp::ShiftRightLogical, y, down),
        ) = (inst(left), inst(right))
        else {
            return None;
        };
        let (up, down) = (self.constant(up)?, self.constant(down)?);
        let is_rotation =
            (op, dtype) == (BinaryOp::Or, DType::U32) && x == y && up.checked_add(down) == Some(32);
        (is_rotation && !matches!(inst(x), Inst::Variable(_))).then_some((x, up as u8))
    }

    fn choose(
        &mut self,
        op: Comparison,
        dtype: DType,
        [x, y]: [VirtualReg; 2],
        if_true: VirtualReg,
        if_false: VirtualReg,
    ) -> VirtualReg {
        let compare = MachineOp::plain(Cmp_r64_rm64, [Read(x, Whole), Any(y, Whole)]);
        let replace = MachineOp::plain(
            conditional(op, dtype).1,
            [Modify(RESULT, Whole), Any(if_true, Whole)],
        );
        self.out.compute(
            Class::General,
            &[compare, MachineOp::Copy { to: RESULT, from: if_false }, replace],
        )
    }

    /// Extends the bits that belong to the type over the rest.
    pub(super) fn normalize(&mut self, x: VirtualReg, dtype: DType) -> VirtualReg {
        let (code, view) = match dtype {
            DType::I32 => (Movsxd_r64_rm32, Whole),
            DType::U32 => (Mov_r32_rm32, Dword),
            DType::Bool => {
                let one = self.out.integer(1);
                return self.arithmetic(And_r64_rm64, x, one);
            }
            _ => return x,
        };
        self.out.compute(
            Class::General,
            &[MachineOp::plain(code, [Write(RESULT, view), Any(x, Dword)])],
        )
    }

    fn quotient(
        &mut self,
        dtype: DType,
        x: VirtualReg,
        y: VirtualReg,
        known: Option<u64>,
    ) -> VirtualReg {
        if let (DType::I32, Some(divisor @ 1..0x8000_0000)) = (dtype, known) {
            let (factor, shift) = reciprocal(divisor);
            let factor = self.out.integer(factor as i64);
            let product = self.arithmetic(Imul_r64_rm64, x, factor);
            let (floor, sign) = (
                self.general_shift(Sar_rm64_imm8, product, shift),
                self.general_shift(Sar_rm64_imm8, x, 63),
            );
            return self.arithmetic(Sub_r64_rm64, floor, sign);
        }
        // The processor traps on zero, and on the least I64 over -1, so it is given 1 for those.
        let [zero, one, ones] = [0, 1, -1].map(|value| self.out.integer(value));
        let mut divisor = self.choose(Comparison::Eq, dtype, [y, zero], one, y);
        if dtype == DType::I64 {
            divisor = self.choose(Comparison::Eq, dtype, [y, ones], one, divisor);
        }
        let (extend, divide) = match dtype {
            DType::U64 => (MachineOp::plain(Xor_r32_rm32, [Scratch(EDX), Scratch(EDX)]), Div_rm64),
            _ => (MachineOp::plain(Cqo, []), Idiv_rm64),
        };
        let steps = [
            MachineOp::plain(Mov_r64_rm64, [Scratch(RAX), Any(x, Whole)]),
            extend,
            MachineOp::plain(divide, [Any(divisor, Whole)]),
            MachineOp::plain(Mov_r64_rm64, [Write(RESULT, Whole), Scratch(RAX)]),
        ];
        let mut quotient = self.out.compute(Class::General, &steps);
        if dtype == DType::I64 {
            let negative = self.arithmetic(Sub_r64_rm64, zero, x);
            quotient = self.choose(Comparison::Eq, dtype, [y, ones], negative, quotient);
        }
        self.choose(Comparison::Eq, dtype, [y, zero], ones, quotient)
    }
}
