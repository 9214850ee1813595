//! Loops, their masks and their reductions.

use std::ops::Range;

use ferrax_compiler::kernel::Inst;
use ferrax_ir::Combine;
use ferrax_ir::scalar::{BinaryOp, Reg};
use ferrax_ir::{DType, Kinds};
use iced_x86::Code::*;

use super::interleave::Interleaving;
use super::vector::FMA;
use super::writer::RESULT;
use super::{GROUP_LANES, LaneVectors, Lowered, Lowerer, general, is_wide};
use crate::emit::avx2::listing::{MachineOp, VirtualReg};
use crate::expand::reduction;

impl Lowerer<'_> {
    /// The index, and the bound as it is when the loop begins.
    fn bounds(&mut self, start: Reg, end: Reg) -> (VirtualReg, VirtualReg) {
        let (start, end) = (self.general(start), self.general(end));
        (self.out.mutable(start), self.out.snapshot(end))
    }

    pub(super) fn plain_loop(&mut self, position: usize, start: Reg, end: Reg) {
        let (index, end) = self.bounds(start, end);
        self.out.open(index);
        self.values[position] = Lowered::General(index);
        self.block(position + 1..self.flow.ends[position]);
        self.out.close(index, end, 1);
    }

    pub(super) fn vector_loop(&mut self, position: usize, start: Reg, end: Reg) {
        let [first, last] = [start, end]
            .map(|x| self.constant(x).map(|bits| general::extended(bits, self.kernel.dtype(x))));
        let length =
            last.zip(first).map(|(last, first)| last.saturating_sub(first).max(0) as usize);
        let body = position + 1..self.flow.ends[position];

        let interleaving = self.interleaving(body.clone(), length.unwrap_or(usize::MAX));
        self.groups = interleaving.groups;
        let reductions: Vec<_> = body
            .clone()
            .filter_map(|position| match self.kernel.code[position] {
                Inst::Reduce(combine, _) => Some((Reg(position as u32), combine)),
                _ => None,
            })
            .collect();
        for &(this, combine) in &reductions {
            let (dtype, identity) = (self.kernel.dtype(this), self.identity(this, combine));
            let totals = (0..self.groups << usize::from(is_wide(dtype)))
                .map(|_| self.out.mutable(identity))
                .collect();
            self.values[this.0 as usize] = Lowered::Lanes(totals);
        }

        let interleaving = self.paired(interleaving, body, length.unwrap_or(usize::MAX));
        match first.zip(length) {
            Some((first, length)) => self.known_runs(position, &interleaving, first, length),
            None => self.unknown_runs(position, &interleaving, start, end),
        }
        for (this, combine) in reductions {
            self.values[this.0 as usize] = Lowered::Uniform(self.fold(this, combine));
        }
    }

    /// A loop with this index and bound, or one iteration.
    fn whole_iterations(
        &mut self,
        body: Range<usize>,
        interleaving: &Interleaving,
        bounds: Option<(VirtualReg, VirtualReg)>,
    ) {
        self.groups = interleaving.groups;
        let write = |this: &mut Self| {
            bounds.iter().for_each(|&(index, _)| this.out.open(index));
            this.interleaved(body.clone(), interleaving);
            bounds
                .iter()
                .for_each(|&(index, end)| this.out.close(index, end, interleaving.lanes() as i32));
        };
        if interleaving.is_paired {
            self.with_paired_totals(body.clone(), write)
        } else {
            write(self)
        }
    }

    fn unknown_runs(&mut self, position: usize, interleaving: &Interleaving, start: Reg, end: Reg) {
        let (body, step) = (position + 1..self.flow.ends[position], interleaving.lanes());
        let ((index, end), short) = (self.bounds(start, end), self.out.integer(step as i64 - 1));
        let whole_end = self.arithmetic(Sub_r64_rm64, end, short);
        self.values[position] = Lowered::Index(index);
        self.whole_iterations(body.clone(), interleaving, Some((index, whole_end)));

        self.out.open(index);
        (self.groups, self.limit) = (1, Some(self.arithmetic(Sub_r64_rm64, end, index)));
        self.block(body);
        self.limit = None;
        self.out.close(index, end, GROUP_LANES as i32);
    }

    /// Interleaved groups, then the remaining whole ones, then a ragged one. A run of one is not a loop.
    fn known_runs(
        &mut self,
        position: usize,
        interleaving: &Interleaving,
        mut first: i64,
        mut length: usize,
    ) {
        let body = position + 1..self.flow.ends[position];
        let rest = interleaving.for_rest(length % interleaving.lanes());
        for interleaving in [interleaving, &rest] {
            let step = interleaving.lanes();
            let (count, start) = (length / step, self.out.integer(first));
            (first, length) = (first + (count * step) as i64, length % step);
            if count > 1 {
                let (index, end) = (self.out.mutable(start), self.out.integer(first));
                self.values[position] = Lowered::Index(index);
                self.whole_iterations(body.clone(), interleaving, Some((index, end)));
            } else if count == 1 {
                self.values[position] = Lowered::Index(start);
                self.whole_iterations(body.clone(), interleaving, None);
            }
        }
        if length > 0 {
            self.values[position] = Lowered::Index(self.out.integer(first));
            (self.groups, self.limit) = (1, Some(self.out.integer(length as i64)));
            self.block(body);
            self.limit = None;
        }
    }

    /// The lanes that count, in a ragged group.
    pub(super) fn masks(&mut self, wide: bool) -> Option<LaneVectors> {
        if let Some(limit) = self.out.known_integer(self.limit?) {
            let (parts, words) = if wide { (2, 2 * limit) } else { (1, limit) };
            let mask = |part: i64| {
                self.out.doublewords(std::array::from_fn(|word| {
                    if 8 * part + (word as i64) < words { u32::MAX } else { 0 }
                }))
            };
            return Some((0..parts).map(mask).collect());
        }
        let limit = self.broadcast(self.limit?, if wide { DType::I64 } else { DType::I32 });
        let greater =
            if wide { VEX_Vpcmpgtq_ymm_ymm_ymmm256 } else { VEX_Vpcmpgtd_ymm_ymm_ymmm256 };
        let mask = |part| {
            let numbers = self.lane_numbers(wide, part, 1);
            self.out.two(greater, limit, numbers)
        };
        Some((0..1 + usize::from(wide)).map(mask).collect())
    }

    /// A float's maximum is kept as the minimum of negatives, which has the cheaper exact form.
    /// Returns the combination to run, and the sign to flip on the way in and out.
    fn as_run(&mut self, this: Reg, combine: Combine) -> (Combine, Option<VirtualReg>) {
        let dtype = self.kernel.dtype(this);
        match combine {
            Combine::Max if dtype.is(Kinds::FLOAT) => {
                (Combine::Min, Some(self.sign_bit(is_wide(dtype))))
            }
            _ => (combine, None),
        }
    }

    fn identity(&mut self, this: Reg, combine: Combine) -> VirtualReg {
        let (dtype, combine) = (self.kernel.dtype(this), self.as_run(this, combine).0);
        self.out.splat(is_wide(dtype), reduction(combine, dtype).1)
    }

    fn combine(&mut self, op: BinaryOp, dtype: DType, x: VirtualReg, y: VirtualReg) -> VirtualReg {
        self.binary_part(op, dtype, x, y).expect("every reduction has instructions")
    }

    /// If `x` is a product of floats that still hold the same values.
    fn factors(&self, x: Reg) -> Option<[Reg; 2]> {
        let inst = |x: Reg| &self.kernel.code[x.0 as usize];
        let &Inst::Binary(BinaryOp::Mul, a, b) = inst(x) else { return None };
        let is_steady = [a, b].iter().all(|&factor| !matches!(inst(factor), Inst::Variable(_)));
        (is_steady && self.kernel.dtype(x).is(Kinds::FLOAT)).then_some([a, b])
    }

    pub(super) fn accumulate(&mut self, this: Reg, combine: Combine, x: Reg) {
        let Lowered::Lanes(totals) = self.value(this).clone() else {
            unreachable!("the loop has made its totals")
        };
        let (dtype, identity, (combine, sign)) =
            (self.kernel.dtype(this), self.identity(this, combine), self.as_run(this, combine));
        let masks = self.masks(is_wide(dtype));
        let count = self.groups << usize::from(is_wide(dtype));
        if let (Combine::Add, None, Some(factors)) = (combine, &masks, self.factors(x)) {
            let [xs, ys] = factors.map(|factor| self.parts(x, factor));
            let forms = FMA[0][0][usize::from(is_wide(dtype))];
            for (part, total) in totals.iter().copied().cycle().take(count).enumerate() {
                let factors = [xs[part % xs.len()], ys[part % ys.len()]];
                let from =
                    self.out.vector(MachineOp::Fma { forms, to: RESULT, factors, addend: total });
                self.out.effect(MachineOp::Copy { to: total, from });
            }
            return;
        }
        let terms = self.parts(x, x);
        for (part, total) in totals.iter().copied().cycle().take(count).enumerate() {
            let mut term = terms[part % terms.len()];
            if let Some(sign) = sign {
                term = self.out.two(VEX_Vxorps_ymm_ymm_ymmm256, term, sign);
            }
            if let Some(masks) = &masks {
                term = self.out.blend(masks[part], term, identity);
            }
            let from = self.combine(reduction(combine, dtype).0, dtype, total, term);
            self.out.effect(MachineOp::Copy { to: total, from });
        }
    }

    /// Leaves the total in every lane.
    fn fold(&mut self, this: Reg, combine: Combine) -> VirtualReg {
        let Lowered::Lanes(mut totals) = self.value(this).clone() else {
            unreachable!("the loop has made its totals")
        };
        let (dtype, (combine, sign)) = (self.kernel.dtype(this), self.as_run(this, combine));
        let op = reduction(combine, dtype).0;
        while totals.len() > 1 {
            totals =
                totals.chunks(2).map(|pair| self.combine(op, dtype, pair[0], pair[1])).collect();
        }
        let swaps = [
            (VEX_Vpermpd_ymm_ymmm256_imm8, 0x4e),
            (VEX_Vpermilps_ymm_ymmm256_imm8, 0x4e),
            (VEX_Vpermilps_ymm_ymmm256_imm8, 0xb1),
        ];
        let total = swaps[..3 - usize::from(is_wide(dtype))].iter().fold(
            totals[0],
            |total, &(code, order)| {
                let swapped = self.out.one_with(code, total, order);
                self.combine(op, dtype, total, swapped)
            },
        );
        sign.map_or(total, |sign| self.out.two(VEX_Vxorps_ymm_ymm_ymmm256, total, sign))
    }
}
