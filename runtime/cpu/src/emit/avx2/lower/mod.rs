//! Chooses instructions for an expanded kernel.
//!
//! A vector loop runs groups of eight lanes, up to eight groups at a time and interleaved, which
//! hides latency. What is left goes one group at a time, and ends under a mask. A value
//! that varies has one register for each group, or two if it is 64 bits wide. Integers that do not
//! vary live in general registers, and other values that do not vary fill all lanes of a vector.

mod cast;
mod divide;
mod gather;
mod general;
mod interleave;
mod loops;
mod memory;
mod pairs;
mod vector;
mod writer;
mod zip;

use std::ops::Range;

use ferrax_compiler::kernel::{Address, BufferId, Inst, Kernel};
use ferrax_ir::scalar::Reg;
use ferrax_ir::{DType, Kinds};
use iced_x86::Code::*;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use self::writer::{ListingWriter, RESULT};
use super::listing::MachineOperand::{Any, At, Modify, Read, Temporary, Write};
use super::listing::RegWidth::{Dword, Whole, Xmm};
use super::listing::{Class, Listing, MachineOp, TEMPORARY_BYTES, VirtualReg};
use crate::expand::{Expanded, lane_bytes};
use crate::flow::KernelFlow;
use crate::interpret;
use crate::prefetch::prefetches;

const GROUP_LANES: usize = 8;

/// The vectors of one value, in the order of their lanes.
type LaneVectors = SmallVec<[VirtualReg; 8]>;

#[derive(Clone)]
enum Lowered {
    Constant(u64),
    /// An integer extended to 64 bits, or a bool as 0 or 1.
    General(VirtualReg),
    Uniform(VirtualReg),
    /// A bool has the width of whatever it was made from.
    Lanes(LaneVectors),
    /// The index of the vector loop, by its first lane.
    Index(VirtualReg),
}

struct Lowerer<'a> {
    expanded: &'a Expanded,
    kernel: &'a Kernel,
    streamed: &'a [BufferId],
    flow: KernelFlow,
    prefetches: FxHashMap<usize, Vec<Address>>,
    scratch_offsets: Vec<usize>,
    out: ListingWriter,
    values: Vec<Lowered>,
    may_pair: bool,
    /// Whether each of the `groups` is a pair of them.
    is_paired: bool,
    groups: usize,
    /// How many lanes past the loop's index those groups begin.
    first_lane: usize,
    /// In the loop that takes what is left, how many lanes still count.
    limit: Option<VirtualReg>,
    /// For a vector of `F16`s in 32-bit lanes, the same side by side, where that is at hand.
    packed_halves: FxHashMap<VirtualReg, VirtualReg>,
}

/// `None` if a loop over pairs has an operation that AVX-512 has no instruction for.
pub fn lower(expanded: &Expanded, streamed: &[BufferId], may_pair: bool) -> Option<Listing> {
    let kernel = &expanded.kernel;
    let constant =
        |inst: &Inst| Lowered::Constant(if let Inst::Const(bits) = *inst { bits } else { 0 });
    let flow = KernelFlow::of(kernel);
    let mut lowerer = Lowerer {
        expanded,
        kernel,
        streamed,
        prefetches: prefetches(kernel, &flow, streamed),
        flow,
        scratch_offsets: expanded.scratch_offsets(),
        out: ListingWriter::new(4 * kernel.code.len()),
        values: kernel.code.iter().map(constant).collect(),
        may_pair,
        is_paired: false,
        groups: 1,
        first_lane: 0,
        limit: None,
        packed_halves: FxHashMap::default(),
    };
    lowerer.block(0..kernel.code.len());
    if !streamed.is_empty() {
        // Streaming stores are not otherwise ordered before the news that a task is done.
        lowerer.out.effect(MachineOp::plain(Sfence, []));
    }
    lowerer.out.finish()
}

fn is_wide(dtype: DType) -> bool {
    lane_bytes(dtype) == 8
}

impl Lowerer<'_> {
    fn value(&self, x: Reg) -> &Lowered {
        &self.values[x.0 as usize]
    }

    fn constant(&self, x: Reg) -> Option<u64> {
        if let Lowered::Constant(bits) = *self.value(x) { Some(bits) } else { None }
    }

    fn block(&mut self, positions: Range<usize>) {
        let mut position = positions.start;
        while position < positions.end {
            let this = Reg(position as u32);
            match self.kernel.code[position] {
                Inst::Const(_) | Inst::End => {}
                Inst::RangeStart => self.values[position] = Lowered::General(VirtualReg::START),
                Inst::RangeEnd => self.values[position] = Lowered::General(VirtualReg::END),
                Inst::Loop { start, end, vector } => {
                    if vector {
                        self.vector_loop(position, start, end)
                    } else {
                        self.plain_loop(position, start, end)
                    }
                    position = self.flow.ends[position];
                }
                Inst::If(x) => {
                    let condition = self.general(x);
                    self.out.open_branch();
                    self.block(position + 1..self.flow.ends[position]);
                    self.out.close_under(MachineOp::If(condition));
                    position = self.flow.ends[position];
                }
                Inst::AddressOf(ref address) => {
                    let start = self.site(address).first;
                    let lea = MachineOp::plain(Lea_r64_m, [Write(RESULT, Whole), At(start)]);
                    self.values[position] = Lowered::General(self.out.read(Class::General, &[lea]));
                }
                Inst::Call(number, table) => {
                    let table = Read(self.general(table), Whole);
                    self.out.effect(MachineOp::plain(Mov_rm64_r64, [Temporary(0), table]));
                    self.out.effect(MachineOp::CallOut(number));
                }
                Inst::Reduce(combine, x) => self.accumulate(this, combine, x),
                Inst::Variable(x) => self.values[position] = self.variable(this, x),
                Inst::Assign(variable, x) => self.assign(variable, x),
                Inst::Break(x) => {
                    let condition = self.general(x);
                    self.out.effect(MachineOp::Break(condition));
                }
                Inst::Load(ref address) => self.values[position] = self.load(this, address),
                Inst::Store(ref address, x) => {
                    match self.zip_stores(this, address, &self.kernel.code[position..positions.end])
                    {
                        Some(stores) => position += stores - 1,
                        None => self.store(this, address, x),
                    }
                }
                _ => self.values[position] = self.computation(this),
            }
            position += 1;
        }
    }

    fn computation(&mut self, this: Reg) -> Lowered {
        // A result can be one of its operands, which may be assigned later.
        if let Some(var) = self.in_general_registers(this) {
            return Lowered::General(self.out.snapshot(var));
        }
        let parts = self.in_vectors(this).unwrap_or_else(|| self.call(this));
        let parts = parts.into_iter().map(|part| self.out.snapshot(part)).collect();
        self.value_of(this, parts)
    }

    fn value_of(&self, this: Reg, parts: LaneVectors) -> Lowered {
        if self.flow.varies(this) { Lowered::Lanes(parts) } else { Lowered::Uniform(parts[0]) }
    }

    /// How many vectors an instruction works on.
    fn part_count(&self, this: Reg, is_wide: bool) -> usize {
        if self.flow.varies(this) { self.groups << usize::from(is_wide) } else { 1 }
    }

    /// An operand of `this`, in vectors.
    fn parts(&mut self, this: Reg, x: Reg) -> LaneVectors {
        self.parts_as(this, x, is_wide(self.kernel.dtype(x)))
    }

    /// Only a bool can be asked for in either width.
    fn parts_as(&mut self, this: Reg, x: Reg, wide: bool) -> LaneVectors {
        let (dtype, count) = (self.kernel.dtype(x), self.part_count(this, wide));
        match self.value(x).clone() {
            Lowered::Constant(bits) => smallvec![self.out.splat(is_wide(dtype), bits); count],
            Lowered::General(var) => smallvec![self.broadcast(var, dtype); count],
            Lowered::Uniform(var) => smallvec![var; count],
            Lowered::Lanes(parts) if parts.len() == count => parts,
            Lowered::Lanes(parts) if wide => self.widen(VEX_Vpmovsxdq_ymm_xmmm128, &parts, count),
            Lowered::Lanes(parts) => self.low_doublewords(&parts),
            Lowered::Index(var) => {
                let first = self.broadcast(var, dtype);
                let add =
                    if wide { VEX_Vpaddq_ymm_ymm_ymmm256 } else { VEX_Vpaddd_ymm_ymm_ymmm256 };
                let skipped = self.first_lane / GROUP_LANES * count / self.groups;
                let numbered = |part| {
                    let numbers = if self.is_paired {
                        let [low, high] = [0, 1]
                            .map(|half| self.lane_numbers(wide, skipped + 2 * part + half, 1));
                        self.out.pair(low, high)
                    } else {
                        self.lane_numbers(wide, skipped + part, 1)
                    };
                    self.out.two(add, first, numbers)
                };
                (0..count).map(numbered).collect()
            }
        }
    }

    fn lane_numbers(&mut self, wide: bool, part: usize, step: i64) -> VirtualReg {
        if wide {
            self.out.quadwords(std::array::from_fn(|lane| ((4 * part + lane) as i64 * step) as u64))
        } else {
            self.out
                .doublewords(std::array::from_fn(|lane| ((8 * part + lane) as i64 * step) as u32))
        }
    }

    fn broadcast(&mut self, mut var: VirtualReg, dtype: DType) -> VirtualReg {
        if dtype == DType::Bool {
            var = self.out.compute(
                Class::General,
                &[
                    MachineOp::Copy { to: RESULT, from: var },
                    MachineOp::plain(Neg_rm64, [Modify(RESULT, Whole)]),
                ],
            );
        }
        let moved = self
            .out
            .vector(MachineOp::plain(VEX_Vmovq_xmm_rm64, [Write(RESULT, Xmm), Any(var, Whole)]));
        let code =
            if is_wide(dtype) { VEX_Vpbroadcastq_ymm_xmmm64 } else { VEX_Vpbroadcastd_ymm_xmmm32 };
        self.out.vector(MachineOp::plain(code, [Write(RESULT, Whole), Any(moved, Xmm)]))
    }

    /// An integer or a bool that is the same in every lane.
    fn general(&mut self, x: Reg) -> VirtualReg {
        let dtype = self.kernel.dtype(x);
        let vector = match *self.value(x) {
            Lowered::Constant(bits) => return self.out.integer(general::extended(bits, dtype)),
            Lowered::General(var) | Lowered::Index(var) => return var,
            Lowered::Uniform(var) => var,
            Lowered::Lanes(ref parts) => parts[0],
        };
        let (code, view) =
            if is_wide(dtype) { (VEX_Vmovq_rm64_xmm, Whole) } else { (VEX_Vmovd_rm32_xmm, Dword) };
        let moved = self.out.compute(
            Class::General,
            &[MachineOp::plain(code, [Write(RESULT, view), Read(vector, Xmm)])],
        );
        self.normalize(moved, dtype)
    }

    fn variable(&mut self, this: Reg, first: Reg) -> Lowered {
        if !self.flow.varies(this) && !self.kernel.dtype(this).is(Kinds::FLOAT) {
            let first = self.general(first);
            return Lowered::General(self.out.mutable(first));
        }
        let parts =
            self.parts(this, first).into_iter().map(|part| self.out.mutable(part)).collect();
        self.value_of(this, parts)
    }

    fn assign(&mut self, variable: Reg, x: Reg) {
        let (targets, sources): (LaneVectors, LaneVectors) = match *self.value(variable) {
            Lowered::General(var) => (smallvec![var], smallvec![self.general(x)]),
            _ => (self.parts(variable, variable), self.parts(variable, x)),
        };
        targets
            .into_iter()
            .zip(sources)
            .for_each(|(to, from)| self.out.effect(MachineOp::Copy { to, from }));
    }

    fn write_temporary(&mut self, temporary: i32, parts: &[VirtualReg]) {
        for (offset, &part) in (temporary * TEMPORARY_BYTES..).step_by(32).zip(parts) {
            self.out.effect(MachineOp::plain(
                VEX_Vmovaps_ymmm256_ymm,
                [Temporary(offset), Read(part, Whole)],
            ));
        }
    }

    /// The first temporary, as the result of `this`.
    fn read_temporary(&mut self, this: Reg) -> LaneVectors {
        let wide = is_wide(self.kernel.dtype(this));
        let code = if self.flow.varies(this) {
            VEX_Vmovaps_ymm_ymmm256
        } else {
            memory::broadcast_load(wide)
        };
        let count = self.part_count(this, wide) as i32;
        (0..count)
            .map(|part| {
                self.out.read(
                    Class::Vector,
                    &[MachineOp::plain(code, [Write(RESULT, Whole), Temporary(32 * part)])],
                )
            })
            .collect()
    }

    /// Leaves an operation that has no instructions to the interpreter's loop for it.
    fn call(&mut self, this: Reg) -> LaneVectors {
        self.out.has_failed |= self.is_paired && self.flow.varies(this);
        let inst = &self.kernel.code[this.0 as usize];
        let mut temporary = 0;
        inst.for_each_operand(|x| {
            temporary += 1;
            let parts = self.parts(this, x);
            self.write_temporary(temporary, &parts);
        });
        let guard = self.expanded.guards.get(&this).and_then(|&guard| {
            let masks = self.parts_as(this, guard, self.has_wide_masks(&[guard]));
            masks.into_iter().reduce(|any, mask| self.out.two(VEX_Vorps_ymm_ymm_ymmm256, any, mask))
        });
        let function = interpret::loops::of(inst, self.kernel.dtype(this), self.kernel) as usize;
        let lanes = if self.flow.varies(this) { GROUP_LANES * self.groups } else { 1 } as u32;
        self.out.effect(MachineOp::Call { function, lanes, guard });
        self.read_temporary(this)
    }

    /// Whether bools can be combined in 64-bit lanes without converting any.
    fn has_wide_masks(&self, masks: &[Reg]) -> bool {
        masks.iter().all(
            |&mask| !matches!(self.value(mask), Lowered::Lanes(parts) if parts.len() == self.groups),
        )
    }
}
