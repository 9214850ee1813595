//! What the compiler hands to a backend: steps over numbered slots of memory.

use std::ops::Range;

use ferrax_ir::Combine;
use ferrax_ir::observe::Origin;
use ferrax_ir::{DType, Op, Precision, Type};

use crate::kernel::{Grid, Kernel};

/// An index into [`PlanBlock::slots`].
pub type SlotId = usize;

pub struct ExecutionPlan {
    /// The kernels of every block, nested ones included.
    pub kernels: Vec<Kernel>,
    pub main: PlanBlock,
}

/// A whole Program, or the body of a loop or a branch.
///
/// Its first slots are its inputs. In the body of a scan, these are followed by the slices that it
/// stacks, which it writes in place and does not return.
#[derive(Clone)]
pub struct PlanBlock {
    pub slots: Vec<Storage>,
    /// How many slots the caller fills in.
    pub given: usize,
    /// The bytes of the one allocation that holds all small temporaries.
    pub arena: usize,
    pub steps: Vec<PlanStep>,
    pub results: Vec<PlacedArray>,
    /// A rough count of scalar operations, or `u64::MAX` if there is no bound.
    pub work: u64,
    /// For each launch and call. Empty, except under [`describe_steps`](crate::describe_steps).
    pub origins: Vec<Vec<Origin>>,
}

#[derive(Clone, Copy)]
pub struct Storage {
    /// Never a pair: complex numbers and keys are twice as many scalars.
    pub dtype: DType,
    pub length: usize,
    pub home: Home,
}

impl Storage {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.length * self.dtype.bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// Filled in by the caller. A `shared` slot is handed on, so an address alone will not do: it
    /// needs a reference to its buffer.
    Given { shared: bool },
    /// At this byte offset in the arena, a multiple of 16.
    Arena(usize),
    /// A buffer of its own, from a step.
    Heap,
}

/// An array in a slot. Here and in steps, `S` is a node until memory has been planned.
#[derive(Clone)]
pub struct PlacedArray<S = SlotId> {
    pub slot: S,
    /// In bytes.
    pub offset: isize,
    pub ty: Type,
    pub sizes: Vec<usize>,
    /// In elements of `ty`.
    pub strides: Vec<isize>,
    pub dense: bool,
    /// This is the slot's last mention, so its buffer may be moved out.
    pub last: bool,
}

impl<S> PlacedArray<S> {
    /// The scalars from the first that it covers to the last, counted from that of index zero.
    pub fn span(&self) -> Range<isize> {
        let parts = if self.sizes.contains(&0) { 0 } else { self.ty.dtype.parts().1 as isize };
        let reach = self.sizes.iter().zip(&self.strides).map(|(&size, x)| (size as isize - 1) * x);
        let (before, after) = reach.fold((0, 0), |ends, x| (ends.0 + x.min(0), ends.1 + x.max(0)));
        before * parts..(after + 1) * parts
    }
}

#[derive(Clone)]
pub struct Launch<S = SlotId> {
    /// An index into [`ExecutionPlan::kernels`].
    pub kernel: usize,
    pub grid: Grid,
    pub arguments: Vec<S>,
    pub calls: Option<Box<KernelCalls>>,
    /// Set in the epilogue of the product that is the step before. So many units of the grid go with
    /// each row of that, in order, and may run as soon as the row is finished.
    pub units_per_row: Option<usize>,
}

/// What an inlined loop leaves to the backend, by [`Inst::Call`](crate::kernel::Inst::Call).
#[derive(Clone)]
pub struct KernelCalls {
    /// Each has one step, and all its slots are given.
    pub blocks: Vec<PlanBlock>,
    /// Of the whole launch, as [`PlanBlock::work`] counts it.
    pub work: u64,
}

#[allow(clippy::large_enum_variant, reason = "a plan has few steps, and never moves them")]
#[derive(Clone)]
pub enum PlanStep<S = SlotId> {
    /// Gives `slot` the buffer of `reuse` if nothing else refers to it, and a new one otherwise.
    /// Either way `reuse` can still be read by the next launch.
    Allocate {
        slot: S,
        reuse: Option<S>,
    },
    /// Gives `slot` the contents of `from`, to update: its very buffer if this is its `last` use
    /// and nothing else refers to it, and a copy otherwise.
    Claim {
        slot: S,
        from: S,
        last: bool,
    },
    Release(S),
    Launch(Launch<S>),
    /// Launches again and again, for as long as the bool in the last argument is left true.
    Repeat(Launch<S>),
    /// Results are dense. The plan allocates those of library routines; the others bring their own
    /// buffers.
    Call {
        call: Callee,
        operands: Vec<PlacedArray<S>>,
        results: Vec<S>,
    },
}

/// Operands and results are those of the [`Form`](ferrax_ir::Form) of the same name.
#[derive(Clone)]
pub enum Callee {
    Matmul {
        precision: Option<Precision>,
        /// The result's. On the CPU it is the operands' too, but either may be a half float for `f32`.
        dtype: DType,
    },
    Sort {
        axis: usize,
        keys: usize,
    },
    Cumulative {
        axis: usize,
        combine: Combine,
        reverse: bool,
    },
    Opaque {
        slot: usize,
        name: &'static str,
    },
    Named {
        op: Op,
        results: Vec<Type>,
        /// The backend [claims](ferrax_ir::Target::claims) it. If not, the host runs it.
        claimed: bool,
    },
    /// The body may consume its carries, and only borrows its other inputs.
    Scan {
        body: PlanBlock,
        constants: usize,
        carries: usize,
        length: usize,
        reverse: bool,
    },
    /// The condition borrows all of its inputs.
    While {
        condition: PlanBlock,
        body: PlanBlock,
        constants: usize,
    },
    Cond {
        branches: Vec<PlanBlock>,
    },
}

impl Callee {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Matmul { .. } => "matmul",
            Self::Sort { .. } => "sort",
            Self::Cumulative { .. } => "cumulative",
            Self::Opaque { name, .. } => name,
            Self::Named { op, .. } => op.name(),
            Self::Scan { .. } => "scan",
            Self::While { .. } => "while",
            Self::Cond { .. } => "cond",
        }
    }

    /// Whether the backend runs it, on operands that it only reads and results that the plan allocates.
    #[inline]
    pub fn is_library(&self) -> bool {
        matches!(
            self,
            Self::Matmul { .. }
                | Self::Sort { .. }
                | Self::Cumulative { .. }
                | Self::Named { claimed: true, .. }
        )
    }

    pub fn blocks(&self) -> Vec<&PlanBlock> {
        match self {
            Self::Scan { body, .. } => vec![body],
            Self::While { condition, body, .. } => vec![condition, body],
            Self::Cond { branches } => branches.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn blocks_mut(&mut self) -> Vec<&mut PlanBlock> {
        match self {
            Self::Scan { body, .. } => vec![body],
            Self::While { condition, body, .. } => vec![condition, body],
            Self::Cond { branches } => branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// Which of a loop's operands are its carries.
    pub(crate) fn carried(&self, operands: usize) -> Range<usize> {
        match *self {
            Self::Scan { constants, carries, .. } => constants..constants + carries,
            Self::While { constants, .. } => constants..operands,
            _ => 0..0,
        }
    }
}

impl PlanStep {
    /// The slots that it reads or writes.
    pub(crate) fn slots(&self) -> Vec<SlotId> {
        match self {
            Self::Allocate { slot, reuse } => [*slot].into_iter().chain(*reuse).collect(),
            Self::Claim { slot, from, .. } => vec![*slot, *from],
            Self::Release(_) => Vec::new(),
            Self::Launch(launch) | Self::Repeat(launch) => launch.arguments.clone(),
            Self::Call { operands, results, .. } => {
                operands.iter().map(|place| place.slot).chain(results.iter().copied()).collect()
            }
        }
    }

    /// Visits the slots of a launch or a call.
    pub(crate) fn for_each_slot(&mut self, visit: impl FnMut(&mut SlotId)) {
        match self {
            Self::Launch(launch) => launch.arguments.iter_mut().for_each(visit),
            Self::Call { operands, results, .. } => {
                operands.iter_mut().map(|place| &mut place.slot).chain(results).for_each(visit)
            }
            _ => {}
        }
    }

    /// The number of the kernel that it runs.
    pub(crate) fn kernel_mut(&mut self) -> Option<&mut usize> {
        match self {
            Self::Launch(launch) | Self::Repeat(launch) => Some(&mut launch.kernel),
            _ => None,
        }
    }

    /// As [`PlanBlock::work`] counts it.
    pub fn work(&self, slots: &[Storage]) -> u64 {
        let elements = |place: &PlacedArray| place.ty.elements() as u64;
        match self {
            Self::Allocate { .. } | Self::Release(_) | Self::Claim { last: true, .. } => 0,
            Self::Claim { slot, .. } => slots[*slot].length as u64,
            Self::Launch(Launch { calls: Some(calls), .. }) => calls.work,
            Self::Launch(launch) => launch.grid.work.saturating_mul(launch.grid.extent as u64),
            Self::Repeat(_) => u64::MAX,
            Self::Call { call, operands, .. } => match call {
                Callee::Matmul { .. } => {
                    let columns = operands[1].sizes.last().map_or(1, |&size| size as u64);
                    elements(&operands[0]).saturating_mul(columns)
                }
                Callee::Sort { .. } => elements(&operands[0]).saturating_mul(128),
                Callee::Cumulative { .. } => elements(&operands[0]).saturating_mul(8),
                Callee::Scan { body, length, .. } => {
                    body.work.saturating_add(256).saturating_mul(*length as u64)
                }
                Callee::Cond { branches } => {
                    branches.iter().map(|branch| branch.work).max().unwrap_or(0)
                }
                Callee::Opaque { .. } | Callee::Named { .. } | Callee::While { .. } => u64::MAX,
            },
        }
    }
}
