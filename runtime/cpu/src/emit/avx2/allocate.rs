//! Gives variables registers in one scan, and hands each operation to the assembler.
//!
//! Straight code evicts whatever is needed latest. A loop fixes, on entry, which outside variables
//! stay in registers; every way round it or out of it restores that arrangement, and a branch restores
//! the one that it found. A live variable is always in a register or up to date at its home, which is a
//! stack slot or the constant pool.
//! Nothing here changes the flags between two operations, unless a loop or a call lies between them.

use std::cmp::Reverse;
use std::ops::Range;

use iced_x86::{Code, Register};
use smallvec::SmallVec;

use super::assemble::{Arg, Assembler, Jump, register};
use super::lifetimes::Lifetimes;
use super::listing::{
    Class, Listing, MachineOp, MachineOperand, Memory, RegWidth, TEMPORARIES, TEMPORARY_BYTES,
    VarRole, VirtualReg,
};

/// Registers are numbered as the processor does, with the vectors after the general ones.
/// Those that a function need not preserve come first.
const GENERAL: [usize; 13] = [1, 6, 7, 8, 9, 10, 11, 3, 5, 12, 13, 14, 15];
const VECTOR: [usize; 16] = [16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31];
const PAIR: [usize; 16] = [32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47];
/// A variable in memory is worth loading if it is used again within this many operations.
const SOON: usize = 4;

#[derive(Clone, Copy)]
struct Occupant {
    var: VirtualReg,
    /// Whether its home is out of date.
    is_dirty: bool,
}

type Arrangement = [Option<Occupant>; 48];

struct OpenLoop {
    start: usize,
    arrangement: Arrangement,
    head: usize,
    exits: Vec<Jump>,
}

struct Allocator<'a> {
    listing: &'a Listing,
    lifetimes: Lifetimes<'a>,
    assembler: &'a mut Assembler,
    position: usize,
    held: Arrangement,
    /// A bit for each register that the current operation uses.
    locked: u64,
    slots: Vec<Option<i32>>,
    /// For other variables, and for pairs.
    free_slots: [Vec<i32>; 2],
    /// The slots end so many bytes after this register's address.
    spill_base: Register,
    frame_bytes: i32,
    loops: Vec<OpenLoop>,
}

/// Where variables are spilled.
pub enum Spills {
    Stack,
    /// From this offset. It takes a register.
    Scratch(i32),
}

/// Returns the size of the stack frame, or of the scratch memory if the spills are there.
pub fn allocate(listing: &Listing, assembler: &mut Assembler, spills: Spills) -> i32 {
    let (spill_base, frame_bytes) = match spills {
        Spills::Stack => (Register::RSP, TEMPORARIES * TEMPORARY_BYTES),
        Spills::Scratch(offset) => {
            assembler.emit(Code::Mov_r64_rm64, &[Register::R15.into(), Register::RCX.into()]);
            (Register::R15, offset)
        }
    };
    let mut allocator = Allocator {
        listing,
        lifetimes: Lifetimes::of(listing),
        assembler,
        position: 0,
        held: [None; 48],
        locked: 0,
        slots: vec![None; listing.variables.len()],
        free_slots: Default::default(),
        spill_base,
        frame_bytes,
        loops: Vec::new(),
    };
    // The prologue moves the third argument from `rdx` to `r8`.
    for (var, number) in [
        (VirtualReg::TABLE, 7),
        (VirtualReg::START, 6),
        (VirtualReg::END, 8),
        (VirtualReg::SCRATCH, 1),
    ] {
        allocator.held[number] =
            allocator.lifetimes.is_used(var).then_some(Occupant { var, is_dirty: true });
    }
    for (position, &op) in listing.ops.iter().enumerate() {
        (allocator.position, allocator.locked) = (position, 0);
        allocator.operation(op);
        op.visit(|var, _| allocator.retire(var));
    }
    allocator.frame_bytes
}

impl Allocator<'_> {
    fn registers(&self, class: Class) -> &'static [usize] {
        match class {
            Class::General if self.spill_base != Register::RSP => &GENERAL[..GENERAL.len() - 1],
            Class::General => &GENERAL,
            Class::Vector => &VECTOR,
            Class::Pair => &PAIR,
        }
    }

    fn class(&self, var: VirtualReg) -> Class {
        self.listing.variables[var.index()].class
    }

    fn numbers(&self, var: VirtualReg) -> Range<usize> {
        let first = 16 * self.class(var) as usize;
        first..first + 16
    }

    fn find(&self, var: VirtualReg) -> Option<usize> {
        self.numbers(var).find(|&number| self.held[number].is_some_and(|held| held.var == var))
    }

    fn is_pinned(&self, number: usize, var: VirtualReg) -> bool {
        self.loops
            .last()
            .is_some_and(|open| open.arrangement[number].is_some_and(|held| held.var == var))
    }

    fn dies_here(&self, var: VirtualReg) -> bool {
        !self.lifetimes.outlives(var, self.position)
    }

    fn is_needed_soon(&self, var: VirtualReg) -> bool {
        self.lifetimes
            .next_mention(var, self.position)
            .is_some_and(|next| next <= self.position + SOON)
    }

    fn home(&mut self, var: VirtualReg) -> Arg {
        if let Some(number) = self.listing.variables[var.index()].constant {
            return Arg::Constant(number);
        }
        let is_pair = self.class(var) == Class::Pair;
        Arg::at(
            self.spill_base,
            *self.slots[var.index()].get_or_insert_with(|| {
                self.free_slots[usize::from(is_pair)].pop().unwrap_or_else(|| {
                    let bytes = if is_pair { 64 } else { 32 };
                    self.frame_bytes += self.frame_bytes % bytes + bytes;
                    self.frame_bytes - bytes
                })
            }),
        )
    }

    /// Frees what a dead variable has, and the register of a constant that was only borrowed.
    fn retire(&mut self, var: VirtualReg) {
        let is_dead = self.dies_here(var);
        if (is_dead
            || self.listing.variables[var.index()].constant.is_some() && !self.loops.is_empty())
            && let Some(number) = self.find(var)
            && (is_dead || !self.is_pinned(number, var) && !self.is_needed_soon(var))
        {
            self.held[number] = None;
        }
        if is_dead {
            let is_pair = self.class(var) == Class::Pair;
            self.free_slots[usize::from(is_pair)].extend(self.slots[var.index()].take());
        }
    }

    fn evict(&mut self, number: usize) {
        if let Some(Occupant { var, is_dirty: true }) = self.held[number].take() {
            let home = self.home(var);
            self.assembler.store(home, number);
        }
    }

    fn free_register(&self, class: Class) -> Option<usize> {
        self.registers(class)
            .iter()
            .copied()
            .find(|&number| self.held[number].is_none() && self.locked >> number & 1 == 0)
    }

    fn take_register(&mut self, class: Class) -> usize {
        let number = self.free_register(class).unwrap_or_else(|| {
            let loop_end =
                self.loops.last().map_or(usize::MAX, |open| self.lifetimes.ends[open.start]);
            let idleness = |&number: &usize| {
                let Some(Occupant { var, is_dirty }) = self.held[number] else { return usize::MAX };
                let next = self
                    .lifetimes
                    .next_mention(var, self.position)
                    .unwrap_or(self.listing.ops.len());
                match self.is_pinned(number, var) {
                    true => next.min(loop_end) - self.position,
                    false => (next - self.position) * if is_dirty { 2 } else { 8 },
                }
            };
            let unlocked = self
                .registers(class)
                .iter()
                .copied()
                .filter(|number| self.locked >> number & 1 == 0);
            unlocked
                .max_by_key(idleness)
                .expect("an operation has fewer operands than there are registers")
        });
        self.evict(number);
        self.locked |= 1 << number;
        number
    }

    fn load(&mut self, var: VirtualReg, number: usize) {
        let home = self.home(var);
        self.assembler.load(number, home);
        self.held[number] = Some(Occupant { var, is_dirty: false });
    }

    fn in_register(&mut self, var: VirtualReg) -> usize {
        let number = self.find(var).unwrap_or_else(|| {
            let number = self.take_register(self.class(var));
            self.load(var, number);
            number
        });
        self.locked |= 1 << number;
        number
    }

    fn anywhere(&mut self, var: VirtualReg, view: RegWidth) -> Arg {
        if self.find(var).is_some()
            || self.is_needed_soon(var) && self.free_register(self.class(var)).is_some()
        {
            Arg::Register(register(self.in_register(var), view))
        } else {
            self.home(var)
        }
    }

    /// A register for a result. It may be that of an operand which is read for the last time.
    fn for_writing(&mut self, var: VirtualReg) -> usize {
        let is_spent = |&number: &usize| {
            self.locked >> number & 1 == 1
                && self.held[number].is_some_and(|held| self.dies_here(held.var))
        };
        let reused = self.find(var).or_else(|| self.numbers(var).find(is_spent));
        let number = reused.unwrap_or_else(|| self.take_register(self.class(var)));
        self.held[number] = Some(Occupant { var, is_dirty: true });
        self.locked |= 1 << number;
        number
    }

    fn address(&mut self, memory: Memory) -> Arg {
        let mut whole = |var| register(self.in_register(var), RegWidth::Whole);
        let (base, index) = (whole(memory.base), memory.index.map_or(Register::None, whole));
        Arg::Memory { base, index, scale: memory.scale, displacement: memory.displacement }
    }

    fn operation(&mut self, op: MachineOp) {
        if !matches!(op, MachineOp::Loop { .. }) {
            op.visit(|var, role| {
                if role != VarRole::Writes
                    && let Some(number) = self.find(var)
                {
                    self.locked |= 1 << number;
                }
            });
        }
        // The thunk saves no pair.
        if matches!(op, MachineOp::Call { .. } | MachineOp::CallOut(_)) {
            PAIR.into_iter().for_each(|number| self.evict(number));
        }
        match op {
            MachineOp::Plain(code, operands) => self.plain(code, operands),
            MachineOp::Copy { to, from } => _ = self.copy(to, from),
            MachineOp::Fma { forms, to, factors, addend } => self.fma(forms, to, factors, addend),
            MachineOp::Loop { index, end, .. } => self.enter(index, end),
            MachineOp::If(condition) => {
                self.test(condition);
                self.retire(condition);
                let exits = vec![self.assembler.jump(Code::Je_rel32_64)];
                let (start, arrangement) = (self.position, self.held);
                self.loops.push(OpenLoop { start, arrangement, head: 0, exits });
            }
            MachineOp::End => self.end(),
            MachineOp::CallOut(number) => self.assembler.call_out(number),
            MachineOp::Break(condition) => {
                self.test(condition);
                let (stay, inside) = (self.assembler.jump(Code::Je_rel32_64), self.held);
                self.restore_arrangement();
                let leave = self.assembler.jump(Code::Jmp_rel32_64);
                self.loops.last_mut().expect("a break stands in a loop").exits.push(leave);
                self.assembler.land(stay);
                self.held = inside;
            }
            MachineOp::Call { function, lanes, guard } => {
                let guard = guard.map(|guard| register(self.in_register(guard), RegWidth::Whole));
                self.assembler.call(function, lanes, guard);
            }
            MachineOp::Lanewise { is_store, stored, base, stride, lanes, limit } => {
                let mut whole = |var| register(self.in_register(var), RegWidth::Whole);
                let (base, limit) = (whole(base), limit.map(whole));
                self.assembler.lanewise(is_store, stored, base, stride, lanes, limit);
            }
        }
    }

    fn test(&mut self, condition: VirtualReg) {
        let condition = Arg::Register(register(self.in_register(condition), RegWidth::Dword));
        self.assembler.emit(Code::Test_rm32_r32, &[condition, condition]);
    }

    fn plain(&mut self, code: Code, operands: [MachineOperand; 4]) {
        let count =
            operands.iter().position(|&operand| operand == MachineOperand::None).unwrap_or(4);
        let mut args = [Arg::Byte(0); 4];
        for (arg, operand) in args.iter_mut().zip(operands) {
            *arg = match operand {
                MachineOperand::None | MachineOperand::Write(..) | MachineOperand::Any(..) => {
                    continue;
                }
                MachineOperand::Read(var, view) => {
                    Arg::Register(register(self.in_register(var), view))
                }
                MachineOperand::Modify(var, view) => {
                    let number = self.in_register(var);
                    self.held[number] = Some(Occupant { var, is_dirty: true });
                    Arg::Register(register(number, view))
                }
                MachineOperand::At(memory) => self.address(memory),
                MachineOperand::Temporary(offset) => Arg::stack(offset),
                MachineOperand::Scratch(register) => Arg::Register(register),
                MachineOperand::Byte(byte) => Arg::Byte(byte),
            };
        }
        for (arg, operand) in args.iter_mut().zip(operands) {
            if let MachineOperand::Any(var, view) = operand {
                *arg = self.anywhere(var, view);
            }
        }
        if let MachineOperand::Write(var, view) = operands[0] {
            args[0] = Arg::Register(register(self.for_writing(var), view));
        }
        self.assembler.emit_as_written(code, &args[..count]);
    }

    /// Returns the register of `to`, which is that of `from` if it can simply be handed over.
    fn copy(&mut self, to: VirtualReg, from: VirtualReg) -> usize {
        let source = self.find(from);
        let number = match (self.find(to), source) {
            (Some(number), _) => number,
            (None, Some(number)) if self.dies_here(from) => number,
            (None, _) => self.take_register(self.class(to)),
        };
        if source != Some(number) {
            let source = source.map_or_else(
                || self.home(from),
                |source| Arg::Register(register(source, RegWidth::Whole)),
            );
            self.assembler.load(number, source);
        }
        self.held[number] = Some(Occupant { var: to, is_dirty: true });
        self.locked |= 1 << number;
        number
    }

    /// The instruction overwrites one of its operands, so this picks the one that costs least to lose.
    fn fma(
        &mut self,
        [form_132, form_213, form_231]: [Code; 3],
        to: VirtualReg,
        [x, y]: [VirtualReg; 2],
        addend: VirtualReg,
    ) {
        let cost = |&var: &VirtualReg| match self.find(var) {
            _ if var == to => 0,
            Some(_) if self.dies_here(var) => 1,
            None => 2,
            Some(_) => 3,
        };
        let lost = [addend, x, y].into_iter().min_by_key(cost).unwrap_or(addend);
        let result = Arg::Register(register(self.copy(to, lost), RegWidth::Whole));
        let [x, y, z] = [x, y, addend].map(|var| if var == lost { to } else { var });
        let (code, middle, last) = match if x == to { y } else { x } {
            _ if lost == addend && self.find(x).is_none() => (form_231, y, x),
            _ if lost == addend => (form_231, x, y),
            factor if self.find(factor).is_none() => (form_132, z, factor),
            factor => (form_213, factor, z),
        };
        let middle = Arg::Register(register(self.in_register(middle), RegWidth::Whole));
        let last = self.anywhere(last, RegWidth::Whole);
        self.assembler.emit(code, &[result, middle, last]);
    }

    fn enter(&mut self, index: VirtualReg, end: VirtualReg) {
        let mut demand = self.lifetimes.demand(self.position);
        for held in self.held.iter().flatten() {
            demand.outsiders.entry(held.var).or_default();
        }
        let mut ranked: Vec<_> = demand.outsiders.into_iter().collect();
        ranked.sort_unstable_by_key(|&(var, outsider)| {
            Reverse((var == index, outsider.weight << (2 * u8::from(outsider.is_written)), var))
        });
        for class in [Class::General, Class::Vector, Class::Pair] {
            let all = self.registers(class).len();
            let room = all.saturating_sub(demand.locals[class as usize] + 1);
            let mut kept = SmallVec::<[(VirtualReg, bool); 16]>::new();
            for &(var, outsider) in ranked.iter().filter(|(var, _)| self.class(*var) == class) {
                // What changes in the loop would cost a store as well as a load.
                if kept.len() < if outsider.is_written { room.max(all / 2) } else { room } {
                    kept.push((var, outsider.is_written));
                }
            }
            for &number in self.registers(class) {
                if self.held[number]
                    .is_some_and(|held| kept.iter().all(|&(var, _)| var != held.var))
                {
                    self.evict(number);
                }
            }
            for (var, is_written) in kept {
                let number = self.in_register(var);
                self.held[number] = self.held[number]
                    .map(|held| Occupant { var, is_dirty: held.is_dirty || is_written });
            }
        }
        self.compare(index, end);
        let exits = vec![self.assembler.jump(Code::Jge_rel32_64)];
        let is_innermost = !self.listing.ops[self.position + 1..self.lifetimes.ends[self.position]]
            .contains(&MachineOp::End);
        let head = self.assembler.loop_head(is_innermost);
        self.loops.push(OpenLoop { start: self.position, arrangement: self.held, head, exits });
    }

    fn index_register(&self, index: VirtualReg) -> Arg {
        Arg::Register(register(
            self.find(index).expect("a loop keeps its index in a register"),
            RegWidth::Whole,
        ))
    }

    fn compare(&mut self, index: VirtualReg, end: VirtualReg) {
        let end = self.find(end).map_or_else(
            || self.home(end),
            |number| Arg::Register(register(number, RegWidth::Whole)),
        );
        self.assembler.emit(Code::Cmp_r64_rm64, &[self.index_register(index), end]);
    }

    fn end(&mut self) {
        let open = self.loops.last_mut().expect("loops are balanced");
        let opener = self.listing.ops[open.start];
        if let MachineOp::If(_) = opener {
            for (wanted, held) in open.arrangement.iter_mut().zip(&mut self.held) {
                for occupant in [&mut *wanted, &mut *held] {
                    occupant.take_if(|x| !self.lifetimes.outlives(x.var, self.position));
                }
                if let (Some(wanted), Some(held)) = (wanted, held) {
                    wanted.is_dirty |= wanted.var == held.var && held.is_dirty;
                }
            }
        }
        self.restore_arrangement();
        let open = self.loops.pop().expect("loops are balanced");
        if let MachineOp::Loop { index, end, step } = opener {
            self.assembler
                .emit(Code::Add_rm64_imm32, &[self.index_register(index), Arg::Int(step)]);
            self.compare(index, end);
            self.assembler.jump_back(Code::Jl_rel32_64, open.head);
        }
        open.exits.into_iter().for_each(|exit| self.assembler.land(exit));
        for held in self.held.into_iter().flatten() {
            self.retire(held.var);
        }
    }

    /// Goes through memory, so that no register is overwritten before it is read.
    fn restore_arrangement(&mut self) {
        let open = self.loops.last().expect("this is inside a loop");
        let (wanted, start) = (open.arrangement, open.start);
        for (number, wanted) in wanted.iter().enumerate() {
            match self.held[number] {
                Some(held) if wanted.is_some_and(|wanted| wanted.var == held.var) => {}
                Some(held) if self.lifetimes.is_older(held.var, start) => self.evict(number),
                _ => self.held[number] = None,
            }
        }
        for (number, wanted) in wanted.iter().enumerate() {
            if let (Some(wanted), None) = (wanted, self.held[number]) {
                self.load(wanted.var, number);
            }
        }
        self.held = wanted;
    }
}
