//! Loop inlining with scalar replacement: makes one kernel of a small scan or while loop, with its state
//! in registers.
//!
//! ```text
//! scan, 1000 times:                   v = load $0
//!   kernel 0 on $0: tanh       =>     for i in start..end: v = exp(tanh(v))
//!   kernel 1 on $0: exp               store v to $0
//! ```
//!
//! The kernels of the planned body are pasted into one loop over the range. The state is loaded
//! before that loop and stored after it, so the backend can stop between any two ranges to poll.

use ferrax_ir::DType;
use ferrax_ir::scalar::{Reg, UnaryOp};
use rustc_hash::FxHashMap;

use crate::builder::KernelBuilder;
use crate::fold::Folder;
use crate::graph::NodeId;
use crate::kernel::{Address, BufferId, Grid, Inst, Kernel};
use crate::nest::LONGEST_LOOP;
use crate::plan::{PlacedArray, PlanBlock, PlanStep, Storage};

/// A body with more work than this is better off with threads.
const MOST_WORK: u64 = 1 << 17;
/// A longer kernel takes more time to compile than stepping through the loop would lose.
const MOST_INSTRUCTIONS: usize = 4000;
/// Only arrays up to this length are kept in registers, of which a processor has about so many.
const MOST_REGISTERS: usize = 16;
/// The work that a while loop does before it returns to be polled: under a millisecond.
const WORK_PER_RUN: u64 = 1 << 20;
/// Buffers from this number up are scratch; those below are nodes.
const FIRST_SCRATCH: u32 = 1 << 31;

/// An array, as one iteration sees it.
#[derive(Clone, Copy)]
struct Location {
    buffer: BufferId,
    offset: i64,
    /// From one iteration to the next.
    stride: i64,
    dtype: DType,
    length: usize,
    role: LocationRole,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LocationRole {
    Read,
    Stacked,
    Carry,
    Scratch,
}

enum Action<'a> {
    Run {
        kernel: &'a Kernel,
        extent: usize,
        buffers: Vec<usize>,
    },
    Copy {
        from: usize,
        offset: i64,
        to: usize,
    },
    /// Ends the loop unless the bool here is true.
    Test {
        at: usize,
        offset: i64,
    },
}

/// A loop's surroundings: the node and position of each input of its body, in order.
pub struct Surroundings {
    /// The node, offset and stride of each, and whether it is carried.
    inputs: Vec<(NodeId, i64, i64, bool)>,
    lanes: usize,
}

impl Surroundings {
    pub fn new(lanes: usize) -> Self {
        Self { inputs: Vec::new(), lanes }
    }

    /// An array that is read, or a slice that is stacked, moving by `stride` each iteration.
    pub fn slide(&mut self, id: NodeId, offset: i64, stride: i64) {
        self.inputs.push((id, offset, stride, false));
    }

    pub fn carry(&mut self, id: NodeId) {
        self.inputs.push((id, 0, 0, true));
    }
}

pub enum Ending<'a> {
    After(usize),
    /// The node is a bool that tells the caller whether to go on.
    Unless(&'a PlanBlock, NodeId),
}

struct Paster<'a> {
    kernels: &'a [Kernel],
    locations: Vec<Location>,
    actions: Vec<Action<'a>>,
    work: u64,
    instructions: usize,
}

/// Returns the kernel, the node behind each argument and the grid, if the loop is small enough.
/// The last `stacked` of the surroundings are written.
pub fn fuse_loop(
    kernels: &[Kernel],
    body: &PlanBlock,
    surroundings: &Surroundings,
    stacked: usize,
    ending: Ending<'_>,
) -> Option<(Kernel, Vec<BufferId>, Grid)> {
    let given = surroundings.inputs.len();
    let locations = surroundings.inputs.iter().zip(&body.slots).enumerate().map(
        |(at, (&(id, offset, stride, carried), slot))| {
            let role = if carried {
                LocationRole::Carry
            } else if at + stacked >= given {
                LocationRole::Stacked
            } else {
                LocationRole::Read
            };
            Location {
                buffer: id.buffer(),
                offset,
                stride,
                dtype: slot.dtype,
                length: slot.length,
                role,
            }
        },
    );
    let mut paster = Paster {
        kernels,
        locations: locations.collect(),
        actions: Vec::new(),
        work: 4,
        instructions: 0,
    };
    if let Ending::Unless(condition, _) = ending {
        let (at, offset) = paster.add_block(condition, given)?[0];
        paster.actions.push(Action::Test { at, offset });
    }
    let results = paster.add_block(body, given)?;
    paster.carry_over(results);
    if paster.work > MOST_WORK || paster.instructions > MOST_INSTRUCTIONS {
        return None;
    }
    let (extent, flag) = match ending {
        Ending::After(length) => (length, None),
        Ending::Unless(_, flag) => ((WORK_PER_RUN / paster.work) as usize, Some(flag)),
    };
    let (kernel, arguments) = paster.write(extent, flag, surroundings.lanes);
    Some((kernel, arguments, Grid { extent, work: paster.work, parallel: false }))
}

impl Paster<'_> {
    fn scratch(&mut self, dtype: DType, length: usize) -> usize {
        let buffer = BufferId(FIRST_SCRATCH + self.locations.len() as u32);
        self.locations.push(Location {
            buffer,
            offset: 0,
            stride: 0,
            dtype,
            length,
            role: LocationRole::Scratch,
        });
        self.locations.len() - 1
    }

    fn copy(&mut self, from: usize, offset: i64, to: usize) {
        self.work = self.work.saturating_add(self.locations[to].length as u64);
        self.actions.push(Action::Copy { from, offset, to });
    }

    /// Returns the location and offset of each result, unless a step is not a kernel.
    fn add_block(&mut self, block: &PlanBlock, given: usize) -> Option<Vec<(usize, i64)>> {
        let mut located: Vec<usize> = (0..given).collect();
        for &Storage { dtype, length, .. } in &block.slots[given..] {
            located.push(self.scratch(dtype, length));
        }
        self.work = self.work.saturating_add(block.work);
        for step in &block.steps {
            match *step {
                PlanStep::Allocate { slot, reuse: Some(from) }
                | PlanStep::Claim { slot, from, last: true } => located[slot] = located[from],
                PlanStep::Claim { slot, from, last: false } => {
                    self.copy(located[from], 0, located[slot])
                }
                PlanStep::Allocate { .. } | PlanStep::Release(_) => {}
                PlanStep::Launch(ref launch) => {
                    let kernel = &self.kernels[launch.kernel];
                    let mut buffers: Vec<usize> =
                        launch.arguments.iter().map(|&slot| located[slot]).collect();
                    buffers.extend(
                        kernel.scratch.iter().map(|&(dtype, length)| self.scratch(dtype, length)),
                    );
                    self.instructions += kernel.code.len();
                    self.actions.push(Action::Run { kernel, extent: launch.grid.extent, buffers });
                }
                PlanStep::Repeat(_) | PlanStep::Call { .. } => return None,
            }
        }
        let locate = |place: &PlacedArray| {
            (
                located[place.slot],
                place.offset as i64 / block.slots[place.slot].dtype.bytes() as i64,
            )
        };
        Some(block.results.iter().map(locate).collect())
    }

    /// Copies the body's results into the carries, all at once.
    fn carry_over(&mut self, results: Vec<(usize, i64)>) {
        let carries: Vec<usize> = (0..self.locations.len())
            .filter(|&at| self.locations[at].role == LocationRole::Carry)
            .collect();
        let mut moves = Vec::new();
        for (&to, (from, offset)) in
            carries.iter().zip(results).filter(|(to, result)| **to != result.0)
        {
            if self.locations[from].role == LocationRole::Carry {
                let aside = self.scratch(self.locations[to].dtype, self.locations[to].length);
                self.copy(from, offset, aside);
                moves.push((aside, 0, to));
            } else {
                moves.push((from, offset, to));
            }
        }
        moves.into_iter().for_each(|(from, offset, to)| self.copy(from, offset, to));
    }

    /// Which locations are short, always addressed by constants, and written outside inner loops.
    fn in_registers(&self) -> Vec<bool> {
        let is_private = |at: &Location| {
            matches!(at.role, LocationRole::Carry | LocationRole::Scratch)
                && at.length <= MOST_REGISTERS
        };
        let mut promoted: Vec<bool> = self.locations.iter().map(is_private).collect();
        for action in &self.actions {
            let Action::Run { kernel, buffers, .. } = action else { continue };
            let mut depth = 0;
            for inst in &kernel.code {
                match inst {
                    Inst::Loop { .. } => depth += 1,
                    Inst::End => depth -= 1,
                    Inst::Load(at) => promoted[buffers[at.buffer.index()]] &= at.terms.is_empty(),
                    Inst::Store(at, _) => {
                        promoted[buffers[at.buffer.index()]] &= at.terms.is_empty() && depth == 0
                    }
                    _ => {}
                }
            }
        }
        promoted
    }

    fn write(&self, extent: usize, flag: Option<NodeId>, lanes: usize) -> (Kernel, Vec<BufferId>) {
        let mut code = KernelBuilder::new();
        let promoted = self.in_registers();
        let mut state = Vec::new();
        for (at, location) in self
            .locations
            .iter()
            .enumerate()
            .filter(|(at, location)| promoted[*at] && location.role == LocationRole::Carry)
        {
            for offset in 0..location.length as i64 {
                let home = code.address(location.buffer, offset, []);
                let initial = code.here(Inst::Load(home.clone()), location.dtype);
                state.push(((at, offset), home, code.variable(initial)));
            }
        }
        let truth = code.int(1, DType::Bool);
        let goes_on = code.variable(truth);
        let widest =
            self.locations.iter().map(|at| at.stride.unsigned_abs() as usize).fold(1, usize::max);
        let index_type =
            if extent.saturating_mul(widest) > LONGEST_LOOP { DType::I64 } else { DType::I32 };
        let [start, end] =
            [Inst::RangeStart, Inst::RangeEnd].map(|bound| code.intern(bound, index_type));
        let index = code.open(start, end, false);
        state.iter().for_each(|cell| code.settle(cell.2));
        let cells = state.iter().map(|cell| (cell.0, cell.2)).collect();
        let mut body = PastedBody { code, locations: &self.locations, promoted, cells, index };
        for action in &self.actions {
            match *action {
                Action::Run { kernel, extent, ref buffers } => body.paste(kernel, extent, buffers),
                Action::Copy { from, offset, to } => body.copy(from, offset, to, lanes),
                Action::Test { at, offset } => {
                    let holds = body.load(at, offset, &[]);
                    let fails = body.code.pure(Inst::Unary(UnaryOp::Not, holds), DType::Bool);
                    body.code.effect(Inst::Assign(goes_on, holds));
                    body.code.effect(Inst::Break(fails));
                }
            }
        }
        let PastedBody { mut code, cells, .. } = body;
        let mut changes: Vec<(Reg, Reg)> =
            state.iter().map(|cell| (cell.2, cells[&cell.0])).collect();
        changes.retain(|(variable, value)| variable != value);
        for (_, value) in &mut changes {
            if matches!(code.inst(*value), Inst::Variable(_)) {
                *value = code.variable(*value);
            }
        }
        changes
            .into_iter()
            .for_each(|(variable, value)| code.effect(Inst::Assign(variable, value)));
        code.close();
        state.into_iter().for_each(|(_, home, variable)| code.effect(Inst::Store(home, variable)));
        let scratch = self
            .locations
            .iter()
            .filter(|at| at.role == LocationRole::Scratch)
            .map(|at| (at.buffer, at.length));
        if let Some(flag) = flag {
            code.effect(Inst::Store(code.address(flag.buffer(), 0, []), goes_on));
        }
        code.finish(&scratch.collect())
    }
}

struct PastedBody<'a> {
    code: KernelBuilder,
    locations: &'a [Location],
    promoted: Vec<bool>,
    /// What each element of a promoted location holds now.
    cells: FxHashMap<(usize, i64), Reg>,
    index: Reg,
}

impl PastedBody<'_> {
    fn address(&self, at: usize, offset: i64, terms: &[(Reg, i64)]) -> Address {
        let location = &self.locations[at];
        let terms = terms.iter().copied().chain([(self.index, location.stride)]);
        self.code.address(location.buffer, location.offset + offset, terms)
    }

    fn load(&mut self, at: usize, offset: i64, terms: &[(Reg, i64)]) -> Reg {
        if self.promoted[at] {
            return self.cells[&(at, offset)];
        }
        let (load, location) = (Inst::Load(self.address(at, offset, terms)), self.locations[at]);
        if location.role == LocationRole::Read {
            self.code.intern(load, location.dtype)
        } else {
            self.code.here(load, location.dtype)
        }
    }

    fn store(&mut self, at: usize, offset: i64, terms: &[(Reg, i64)], value: Reg) {
        if self.promoted[at] {
            self.cells.insert((at, offset), value);
        } else {
            self.code.effect(Inst::Store(self.address(at, offset, terms), value));
        }
    }

    fn copy(&mut self, from: usize, offset: i64, to: usize, lanes: usize) {
        let length = self.locations[to].length as i64;
        if self.promoted[from] || self.promoted[to] || length < lanes as i64 {
            for element in 0..length {
                let value = self.load(from, offset + element, &[]);
                self.store(to, element, &[], value);
            }
        } else {
            let (start, end) = (self.code.int(0, DType::I32), self.code.int(length, DType::I32));
            let terms = [(self.code.open(start, end, true), 1)];
            let value = self.load(from, offset, &terms);
            self.store(to, 0, &terms, value);
            self.code.close();
        }
    }

    fn paste(&mut self, kernel: &Kernel, extent: usize, buffers: &[usize]) {
        let mut regs: Vec<Reg> = Vec::with_capacity(kernel.code.len());
        for (inst, &dtype) in kernel.code.iter().zip(&kernel.types) {
            let inst = inst.map(|x| regs[x.0 as usize]);
            regs.push(match inst {
                Inst::RangeStart => self.code.int(0, dtype),
                Inst::RangeEnd => self.code.int(extent as i64, dtype),
                Inst::Load(at) => self.load(buffers[at.buffer.index()], at.offset, &at.terms),
                Inst::Store(at, value) => {
                    self.store(buffers[at.buffer.index()], at.offset, &at.terms, value);
                    value
                }
                Inst::Loop { start, end, vector } => self.code.open(start, end, vector),
                Inst::End => {
                    self.code.close();
                    self.index
                }
                Inst::Reduce(combine, x) => self.code.reduce(combine, x),
                Inst::Variable(x) => self.code.variable(x),
                Inst::Assign(..) | Inst::Break(_) => self.code.here(inst, dtype),
                _ => self.code.pure(inst, dtype),
            });
        }
    }
}
