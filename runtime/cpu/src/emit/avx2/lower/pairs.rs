//! Which loops run on [pairs](crate::emit::avx2::pairs) of groups, and how their totals get there.
//!
//! Loads and the loop's index make pairs, and an operation on a pair gives one. A pair of totals takes
//! the same terms in the same order as its halves would, so a sum does not depend on the processor.

use std::ops::Range;

use ferrax_compiler::kernel::{Address, Inst};
use ferrax_ir::scalar::{BinaryOp, Reg, UnaryOp};
use ferrax_ir::{DType, Kinds};
use iced_x86::Code::*;

use super::memory::LaneAddress;
use super::{Lowered, Lowerer, is_wide};
use crate::emit::avx2::listing::MachineOperand::{At, Read};
use crate::emit::avx2::listing::RegWidth::Whole;
use crate::emit::avx2::listing::{MachineOp, VirtualReg};

impl Lowerer<'_> {
    /// Whether the loop reads and writes whole vectors, and works lane by lane in lanes of one width.
    pub(super) fn suits_pairs(&self, body: Range<usize>) -> bool {
        let index = Reg(body.start as u32 - 1);
        let is_contiguous = |address: &Address| {
            let mut moving = address.terms.iter().filter(|term| self.flow.varies(term.0));
            (moving.next(), moving.next()) == (Some(&(index, 1)), None)
        };
        let mut width = None;
        let mut fits = |dtype: DType| {
            dtype != DType::F16 && *width.get_or_insert(is_wide(dtype)) == is_wide(dtype)
        };
        let suits = |position: usize| {
            let (inst, dtype) = (&self.kernel.code[position], self.kernel.types[position]);
            match *inst {
                Inst::End | Inst::Variable(_) | Inst::Assign(..) | Inst::Break(_) => false,
                Inst::Reduce(_, x) => self.flow.varies(x) && fits(dtype),
                _ if !self.flow.varies(Reg(position as u32)) => true,
                Inst::Load(ref at) | Inst::Store(ref at, _) => {
                    is_contiguous(at) && fits(self.expanded.stored_type(at.buffer))
                }
                Inst::Binary(BinaryOp::Div | BinaryOp::Rem, ..) if !dtype.is(Kinds::FLOAT) => false,
                Inst::Unary(UnaryOp::PopCount, _) => false,
                _ => {
                    let mut all_fit = dtype == DType::Bool || fits(dtype);
                    inst.for_each_operand(|x| {
                        let dtype = self.kernel.dtype(x);
                        all_fit &= dtype == DType::Bool || fits(dtype);
                    });
                    all_fit
                }
            }
        };
        self.may_pair
            && !self.expanded.guards.keys().any(|call| body.contains(&(call.0 as usize)))
            && body.into_iter().all(suits)
    }

    /// Runs `write`, which writes a loop over pairs, with the totals of `body` in pairs too.
    pub(super) fn with_paired_totals(&mut self, body: Range<usize>, write: impl FnOnce(&mut Self)) {
        let mut apart = Vec::new();
        for position in body.filter(|&at| matches!(self.kernel.code[at], Inst::Reduce(..))) {
            let Lowered::Lanes(totals) = self.values[position].clone() else {
                unreachable!("the loop has made its totals")
            };
            let pairs = totals.chunks(2).map(|halves| {
                let pair = self.out.pair(halves[0], halves[1]);
                self.out.mutable(pair)
            });
            self.values[position] = Lowered::Lanes(pairs.collect());
            apart.push((position, totals));
        }
        self.is_paired = true;
        write(self);
        self.is_paired = false;
        for (position, totals) in apart {
            let Lowered::Lanes(pairs) = self.values[position].clone() else {
                unreachable!("the totals are still there")
            };
            for (&pair, apart) in pairs.iter().zip(totals.chunks(2)) {
                for (from, &to) in self.out.halves(pair).into_iter().zip(apart) {
                    self.out.effect(MachineOp::Copy { to, from });
                }
            }
            self.values[position] = Lowered::Lanes(totals);
        }
    }

    pub(super) fn store_pairs(&mut self, site: &LaneAddress, parts: &[VirtualReg]) {
        let code = match site.bytes() {
            1 => EVEX_Vpmovdb_xmmm128_k1z_zmm,
            2 => EVEX_Vpmovdw_ymmm256_k1z_zmm,
            _ => EVEX_Vmovups_zmmm512_k1z_zmm,
        };
        for (&part, position) in parts.iter().zip(0..) {
            let target = self.lane(site, 2 * position * site.part_lanes(), 0);
            let pair = self.out.as_pair(part);
            self.out.effect(MachineOp::plain(code, [At(target), Read(pair, Whole)]));
        }
    }
}
