//! Writes the kernel of a flattened loop, with scalar replacement: short arrays become registers.
//!
//! ```text
//! kernel 0: a0[0] = a0[0] * 2         t = v * 2
//! kernel 1: a0[0] = a0[0] + 1    =>   v = t + 1
//! ```

use ferrax_ir::DType;
use ferrax_ir::scalar::{BinaryOp, Comparison, Reg, UnaryOp};
use rustc_hash::FxHashMap;

use super::WORK_PER_POLL;
use super::arrays::{ArrayId, MOST_REGISTERS, NestArrays, View};
use super::flatten::{Action, Loop, Nest};
use crate::builder::KernelBuilder;
use crate::fold::Folder;
use crate::kernel::{Address, BufferId, Inst, Kernel, POLL};
use crate::nest::LONGEST_LOOP;
use crate::plan::SlotId;

/// An element of an array that is kept in registers.
type Cell = (ArrayId, i64);

/// Returns the kernel and its arguments. A while loop leaves in `flag`, the last of them, whether it is
/// to go on.
pub fn write(
    nest: &Nest<'_>,
    extent: usize,
    flag: Option<SlotId>,
    lanes: usize,
) -> (Kernel, Vec<SlotId>) {
    let arrays = &nest.arrays;
    let [flag_buffer, addresses] = [0, 1].map(|after| buffer(arrays.all.len() + after));
    let mut code = KernelBuilder::new();
    let [truth, fuel] = [(1, DType::Bool), (WORK_PER_POLL as i64, DType::I64)].map(|(x, dtype)| {
        let first = code.int(x, dtype);
        code.variable(first)
    });
    let longest = arrays.all.iter().map(|array| array.length).fold(extent, usize::max);
    let mut writer = NestWriter {
        code,
        arrays,
        lanes,
        promoted: in_registers(nest, lanes),
        cells: FxHashMap::default(),
        overwritten: Vec::new(),
        indices: Vec::new(),
        index_type: if longest > LONGEST_LOOP { DType::I64 } else { DType::I32 },
        goes_on: truth,
        fuel,
        addresses,
    };
    nest.locals.iter().for_each(|&(argument, local)| writer.copy(&View::whole(argument), local));
    let range =
        [Inst::RangeStart, Inst::RangeEnd].map(|x| writer.code.intern(x, writer.index_type));
    writer.repeat(&nest.outer, range);
    nest.locals.iter().for_each(|&(argument, local)| writer.copy(&View::whole(local), argument));

    let mut code = writer.code;
    if flag.is_some() {
        code.effect(Inst::Store(code.address(flag_buffer, 0, []), truth));
    }
    let private = arrays.all.iter().enumerate().filter(|(_, array)| array.slot.is_none());
    let most_addresses = nest.calls.iter().map(|call| call.given).max().unwrap_or(0);
    let scratch = private.map(|(at, array)| (buffer(at), array.length));
    let (kernel, arguments) = code.finish(&scratch.chain([(addresses, most_addresses)]).collect());
    let slot = |x: BufferId| arrays.all.get(x.index()).map_or(flag, |array| array.slot);
    (kernel, arguments.into_iter().filter_map(slot).collect())
}

fn buffer(array: ArrayId) -> BufferId {
    BufferId(array as u32)
}

/// Which arrays are short, always addressed by constants, and written outside their kernels' loops.
fn in_registers(nest: &Nest<'_>, lanes: usize) -> Vec<bool> {
    let arrays = &nest.arrays;
    let mut blocked: Vec<ArrayId> = Vec::new();
    // Whole vectors that are copied to each other are both in registers or both in memory, since
    // a vector cannot be loaded quickly just after its scalars were stored.
    let mut partners = vec![Vec::new(); arrays.all.len()];
    let mut pending: Vec<&Action<'_>> = nest.outer.body.iter().collect();
    let slides = |view: &&View| !view.slides.is_empty();
    while let Some(action) = pending.pop() {
        match action {
            Action::Run { kernel, views, .. } => {
                blocked.extend(views.iter().filter(slides).map(|view| view.array));
                let mut depth = 0;
                for inst in &kernel.code {
                    depth = depth + i32::from(inst.opens()) - i32::from(*inst == Inst::End);
                    if let Some(at) = inst.address()
                        && (!at.terms.is_empty() || depth > 0 && matches!(inst, Inst::Store(..)))
                    {
                        blocked.push(views[at.buffer.index()].array);
                    }
                }
            }
            Action::Call { views, .. } => blocked.extend(views.iter().map(|view| view.array)),
            Action::Copy { from, to } => {
                blocked.extend(Some(from).filter(slides).map(|view| view.array));
                if arrays[*to].length >= lanes && arrays[from.array].length == arrays[*to].length {
                    partners[*to].push(from.array);
                    partners[from.array].push(*to);
                }
            }
            Action::Test(view) => blocked.extend(Some(view).filter(slides).map(|view| view.array)),
            Action::Branch { index, branches, .. } => {
                blocked.extend(Some(index).filter(slides).map(|view| view.array));
                pending.extend(branches.iter().flatten());
            }
            Action::Loop(inner) => pending.extend(&inner.body),
        }
    }
    let mut promoted: Vec<bool> =
        arrays.all.iter().map(|x| x.slot.is_none() && x.length <= MOST_REGISTERS).collect();
    while let Some(array) = blocked.pop() {
        promoted[array] = false;
        blocked.append(&mut partners[array]);
    }
    promoted
}

struct NestWriter<'a> {
    code: KernelBuilder,
    arrays: &'a NestArrays,
    lanes: usize,
    promoted: Vec<bool>,
    /// What each cell holds now.
    cells: FxHashMap<Cell, Reg>,
    /// What cells held before each write, so that a branch can be taken back.
    overwritten: Vec<(Cell, Option<Reg>)>,
    /// Of the open loops.
    indices: Vec<Reg>,
    index_type: DType,
    /// Variables: whether the outer loop goes on, and the work that may be done before a poll.
    goes_on: Reg,
    fuel: Reg,
    /// Where a call finds the addresses of its slots.
    addresses: BufferId,
}

impl NestWriter<'_> {
    fn address(&self, view: &View, offset: i64, terms: &[(Reg, i64)]) -> Address {
        let slides = view.slides.iter().map(|&(depth, stride)| (self.indices[depth], stride));
        self.code.address(buffer(view.array), view.offset + offset, slides.chain(terms.to_vec()))
    }

    /// Zero stands for what has not been written.
    fn cell(&mut self, cell: Cell) -> Reg {
        let known = self.cells.get(&cell).copied();
        known.unwrap_or_else(|| self.code.int(0, self.arrays[cell.0].dtype))
    }

    fn set(&mut self, cell: Cell, value: Reg) {
        self.overwritten.push((cell, self.cells.insert(cell, value)));
    }

    fn load(&mut self, view: &View, offset: i64, terms: &[(Reg, i64)]) -> Reg {
        if self.promoted[view.array] {
            return self.cell((view.array, view.offset + offset));
        }
        let (load, array) =
            (Inst::Load(self.address(view, offset, terms)), &self.arrays[view.array]);
        if array.is_constant {
            self.code.intern(load, array.dtype)
        } else {
            self.code.here(load, array.dtype)
        }
    }

    fn store(&mut self, view: &View, offset: i64, terms: &[(Reg, i64)], value: Reg) {
        if self.promoted[view.array] {
            self.set((view.array, view.offset + offset), value);
        } else {
            self.code.effect(Inst::Store(self.address(view, offset, terms), value));
        }
    }

    fn copy(&mut self, from: &View, to: ArrayId) {
        let (length, to) = (self.arrays[to].length as i64, &View::whole(to));
        if self.promoted[from.array] || self.promoted[to.array] || length < self.lanes as i64 {
            for element in 0..length {
                let value = self.load(from, element, &[]);
                self.store(to, element, &[], value);
            }
        } else {
            let [start, end] = [0, length].map(|bound| self.code.int(bound, self.index_type));
            let terms = [(self.code.open(start, end, true), 1)];
            let value = self.load(from, 0, &terms);
            self.store(to, 0, &terms, value);
            self.code.close();
        }
    }

    /// A variable for each cell of these arrays, which starts with what the cell holds.
    fn variables(&mut self, arrays: &[ArrayId]) -> Vec<(Cell, Reg)> {
        let mut variables = Vec::new();
        for &array in arrays {
            for offset in 0..if self.promoted[array] { self.arrays[array].length } else { 0 } {
                let first = self.cell((array, offset as i64));
                variables.push(((array, offset as i64), self.code.variable(first)));
            }
        }
        variables
    }

    /// From here to the end of the open loop or branch, each cell is its variable.
    fn settle(&mut self, variables: &[(Cell, Reg)]) {
        for &(cell, variable) in variables {
            self.code.settle(variable);
            self.set(cell, variable);
        }
    }

    fn actions(&mut self, actions: &[Action<'_>]) {
        for action in actions {
            match action {
                Action::Run { kernel, extent, views } => self.paste(kernel, *extent, views),
                Action::Call { number, views } => self.call(*number as u32, views),
                Action::Copy { from, to } => self.copy(from, *to),
                Action::Test(view) => {
                    let holds = self.load(view, 0, &[]);
                    let fails = self.code.pure(Inst::Unary(UnaryOp::Not, holds), DType::Bool);
                    if self.indices.len() == 1 {
                        self.code.effect(Inst::Assign(self.goes_on, holds));
                    }
                    self.code.effect(Inst::Break(fails));
                }
                Action::Branch { index, results, branches } => {
                    let (index, mut variables) =
                        (self.load(index, 0, &[]), self.variables(results));
                    let mut changed = vec![false; variables.len()];
                    self.choose(index, 0, branches, &variables, &mut changed);
                    let mut changed = changed.into_iter();
                    variables.retain(|_| changed.next() == Some(true));
                    self.settle(&variables);
                }
                Action::Loop(inner) => {
                    let end = inner.length.map_or(i64::MAX, |length| length as i64);
                    let dtype =
                        if end > LONGEST_LOOP as i64 { DType::I64 } else { self.index_type };
                    let range = [0, end].map(|bound| self.code.int(bound, dtype));
                    self.repeat(inner, range);
                }
            }
        }
    }

    fn repeat(&mut self, this: &Loop<'_>, [start, end]: [Reg; 2]) {
        let state = self.variables(&this.carries);
        self.indices.push(self.code.open(start, end, false));
        self.settle(&state);
        self.actions(&this.body);
        let mut changes: Vec<(Reg, Reg)> =
            state.iter().map(|&(cell, variable)| (variable, self.cells[&cell])).collect();
        changes.retain(|(variable, value)| variable != value);
        // The state changes all at once. Its variables are in ascending order.
        for (_, value) in &mut changes {
            if state.binary_search_by_key(value, |cell| cell.1).is_ok() {
                *value = self.code.variable(*value);
            }
        }
        changes.into_iter().for_each(|(to, value)| self.code.effect(Inst::Assign(to, value)));
        this.polled.inspect(|&work| self.spend(work));
        self.code.close();
        self.indices.pop();
        self.settle(&state);
    }

    fn spend(&mut self, work: u64) {
        let [zero, work, full] =
            [0, work, WORK_PER_POLL].map(|x| self.code.int(x as i64, DType::I64));
        let left = self.code.apply(BinaryOp::Sub, self.fuel, work);
        self.code.effect(Inst::Assign(self.fuel, left));
        let is_spent = self.code.pure(Inst::Compare(Comparison::Lt, self.fuel, zero), DType::Bool);
        self.code.open_branch(is_spent);
        self.call(POLL, &[]);
        self.code.effect(Inst::Assign(self.fuel, full));
        self.code.close();
    }

    fn call(&mut self, number: u32, views: &[View]) {
        for (at, view) in (0..).zip(views) {
            let start = self.address(view, 0, &[]);
            let start = self.code.address_of(start, self.arrays[view.array].dtype);
            self.code.effect(Inst::Store(self.code.address(self.addresses, at, []), start));
        }
        let table = self.code.address_of(self.code.address(self.addresses, 0, []), DType::U64);
        self.code.effect(Inst::Call(number, table));
    }

    /// A binary search among the `branches` that are numbered from `first`, which clamps `index`.
    fn choose(
        &mut self,
        index: Reg,
        first: usize,
        branches: &[Vec<Action<'_>>],
        results: &[(Cell, Reg)],
        changed: &mut [bool],
    ) {
        if let [branch] = branches {
            let mark = self.overwritten.len();
            let before: Vec<Reg> = results.iter().map(|result| self.cell(result.0)).collect();
            self.actions(branch);
            for ((&(cell, variable), before), changed) in results.iter().zip(before).zip(changed) {
                let value = self.cell(cell);
                if value != before {
                    self.code.effect(Inst::Assign(variable, value));
                    *changed = true;
                }
            }
            for (cell, old) in self.overwritten.drain(mark..).rev() {
                match old {
                    Some(old) => self.cells.insert(cell, old),
                    None => self.cells.remove(&cell),
                };
            }
            return;
        }
        let (low, high) = branches.split_at(branches.len() / 2);
        let middle = self.code.int((first + low.len()) as i64, DType::I32);
        let sides = [
            (Inst::Compare(Comparison::Lt, index, middle), first, low),
            (Inst::Compare(Comparison::Le, middle, index), first + low.len(), high),
        ];
        for (test, first, side) in sides {
            let is_taken = self.code.pure(test, DType::Bool);
            self.code.open_branch(is_taken);
            self.choose(index, first, side, results, changed);
            self.code.close();
        }
    }

    fn paste(&mut self, kernel: &Kernel, extent: usize, views: &[View]) {
        let mut regs: Vec<Reg> = Vec::with_capacity(kernel.code.len());
        for (inst, &dtype) in kernel.code.iter().zip(&kernel.types) {
            let inst = inst.map(|x| regs[x.0 as usize]);
            regs.push(match inst {
                Inst::RangeStart => self.code.int(0, dtype),
                Inst::RangeEnd => self.code.int(extent as i64, dtype),
                Inst::Load(at) => self.load(&views[at.buffer.index()], at.offset, &at.terms),
                Inst::Store(at, value) => {
                    self.store(&views[at.buffer.index()], at.offset, &at.terms, value);
                    value
                }
                Inst::Loop { start, end, vector } => self.code.open(start, end, vector),
                Inst::If(x) => self.code.open_branch(x),
                Inst::End => {
                    self.code.close();
                    self.fuel
                }
                Inst::Reduce(combine, x) => self.code.reduce(combine, x),
                Inst::Variable(x) => self.code.variable(x),
                Inst::Assign(..) | Inst::Break(_) => self.code.here(inst, dtype),
                _ => self.code.pure(inst, dtype),
            });
        }
    }
}
