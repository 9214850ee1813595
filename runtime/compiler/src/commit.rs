//! Where a run may start to overwrite [entrusted](ferrax_ir::backend::Input::Entrusted) inputs.
//!
//! Doing so commits it to finishing. So what is left must be short, must call nothing that can
//! fail, and must have the memory that it needs. Before that point, a step copies in place of
//! overwriting.
//!
//! ```text
//! matmul, scatter, matmul     commits at the scatter
//! scatter, while, add         the scatter copies, and the add may commit
//! ```

use ferrax_ir::{Target, Type};

use crate::plan::{Callee, Home, PlacedArray, PlanBlock, PlanStep, SlotId};

/// The rough processor cycles that Stop may wait for: a fifth of a second.
const MOST_CYCLES: u64 = 1 << 29;
/// And this many more for each entrusted byte, so that an optimizer's update fits at any size.
const CYCLES_PER_BYTE: u64 = 4;
/// The most scratch memory that a sort takes for each element of a line, over all threads.
const SORT_SCRATCH: usize = 64;
/// Generous bounds for a named operation: the cycles for each element and row of a matrix, as
/// finding eigenvectors takes, and the scratch memory for each byte of the operands or a result.
const ROUTINE_CYCLES: u64 = 16;
const ROUTINE_SCRATCH: usize = 16;

/// What the walker may do with a slot's buffer.
#[derive(Clone, Copy, Default)]
pub struct Holding {
    /// A step may take the buffer over.
    pub is_exclusive: bool,
    /// Releasing the slot frees this many bytes.
    pub frees: usize,
}

impl PlanStep {
    /// Whether it may overwrite one of the slots that `is_chosen`.
    pub(crate) fn may_overwrite(&self, is_chosen: impl Fn(SlotId) -> bool) -> bool {
        match self {
            Self::Allocate { reuse: Some(from), .. } | Self::Claim { from, last: true, .. } => {
                is_chosen(*from)
            }
            Self::Call { call, operands, .. } if !call.is_library() => {
                operands.iter().any(|place| place.last && is_chosen(place.slot))
            }
            _ => false,
        }
    }

    /// `u64::MAX` if there is no bound, or if it runs code that may fail.
    fn cycles(&self, block: &PlanBlock, target: &Target) -> u64 {
        let all = |block: &PlanBlock| {
            let cycles = block.steps.iter().map(|step| step.cycles(block, target));
            cycles.fold(0, u64::saturating_add)
        };
        match self {
            Self::Call { call: Callee::Scan { body, length, .. }, .. } => {
                all(body).saturating_add(256).saturating_mul(*length as u64)
            }
            Self::Call { call: Callee::Cond { branches }, .. } => {
                branches.iter().map(all).max().unwrap_or(0)
            }
            Self::Call { call: Callee::Named { results, .. }, operands, .. } => {
                // The full singular vectors of a tall matrix are far larger than it is.
                let largest = results.iter().map(Type::elements).max().unwrap_or(0);
                let cycles = operands.iter().map(|place| {
                    let rows = place.sizes.iter().rev().chain(&[1]).take(2).min().map_or(1, |x| *x);
                    let elements = place.ty.elements().max(largest) as u64;
                    elements.saturating_mul(ROUTINE_CYCLES * (rows as u64 + 64))
                });
                cycles.fold(0, u64::saturating_add)
            }
            _ => match (self.work(&block.slots), self) {
                (u64::MAX, _) => u64::MAX,
                (work, Self::Launch(launch)) if !launch.grid.parallel => work,
                (work, Self::Call { call: Callee::Matmul { .. }, .. }) => {
                    work / target.product_speed
                }
                (work, Self::Call { .. }) => work / target.routine_speed,
                (work, _) => work / target.kernel_speed,
            },
        }
    }
}

impl PlanBlock {
    /// The first step from which the rest is short and sure, in a run with `bytes` entrusted.
    pub(crate) fn last_stretch(&self, bytes: usize, target: &Target) -> usize {
        if self.work <= MOST_CYCLES {
            return 0;
        }
        let (most, mut cycles) =
            (MOST_CYCLES + CYCLES_PER_BYTE * (bytes as u64).min(1 << 48), 0u64);
        let is_too_early = |step: &PlanStep| {
            cycles = cycles.saturating_add(step.cycles(self, target));
            cycles > most
        };
        self.steps.iter().rposition(is_too_early).map_or(0, |at| at + 1)
    }

    /// The most bytes that the steps from `first` on add to those in use. They are of the last
    /// stretch, and start with `slots`.
    pub(crate) fn growth(&self, first: usize, mut slots: Vec<Holding>) -> usize {
        let mut tally = Tally::default();
        tally.steps(self, first, &mut slots);
        tally.peak as usize
    }
}

/// Follows what a backend allocates and frees, and runs nothing.
#[derive(Clone, Copy, Default)]
struct Tally {
    added: i128,
    peak: i128,
}

impl Tally {
    fn allocate(&mut self, bytes: usize) -> Holding {
        self.added += bytes as i128;
        self.peak = self.peak.max(self.added).min(isize::MAX as i128);
        Holding { is_exclusive: true, frees: bytes }
    }

    fn release(&mut self, holding: Holding) {
        self.added -= holding.frees as i128;
    }

    fn steps(&mut self, block: &PlanBlock, first: usize, slots: &mut [Holding]) {
        for step in &block.steps[first..] {
            let (slot, from) = match *step {
                PlanStep::Allocate { slot, reuse } => (slot, reuse),
                PlanStep::Claim { slot, from, last } => (slot, last.then_some(from)),
                PlanStep::Release(slot) => {
                    self.release(std::mem::take(&mut slots[slot]));
                    continue;
                }
                PlanStep::Call { ref call, ref operands, ref results } => {
                    let returned = self.call(block, call, operands, results, slots);
                    results.iter().zip(returned).for_each(|(&slot, held)| slots[slot] = held);
                    continue;
                }
                PlanStep::Launch(_) | PlanStep::Repeat(_) => continue,
            };
            if let Some(from) = from.filter(|&from| slots[from].is_exclusive) {
                slots[slot] = std::mem::take(&mut slots[from]);
            } else if block.slots[slot].home == Home::Heap {
                slots[slot] = self.allocate(block.slots[slot].bytes());
            }
        }
    }

    /// Returns the results, unless the plan has allocated them.
    fn call(
        &mut self,
        block: &PlanBlock,
        call: &Callee,
        operands: &[PlacedArray],
        results: &[SlotId],
        slots: &mut [Holding],
    ) -> Vec<Holding> {
        let scratch = match *call {
            Callee::Scan { ref body, constants, carries, length, .. } => {
                let mut given = hand_over(operands, slots);
                let mut state: Vec<_> = given.drain(constants..constants + carries).collect();
                let stacks: Vec<_> = (results[carries..].iter())
                    .map(|&slot| self.allocate(block.slots[slot].bytes()))
                    .collect();
                // Every later iteration is like the second.
                for _ in 0..length.min(2) {
                    state = self.block(body, constants, &state);
                }
                given.into_iter().for_each(|held| self.release(held));
                return [state, stacks].concat();
            }
            Callee::Cond { ref branches } => {
                let (given, before) = (hand_over(operands, slots), *self);
                let outcomes = branches.iter().map(|branch| {
                    let mut tally = before;
                    let returned = tally.block(branch, 0, &given[1..]);
                    self.peak = self.peak.max(tally.peak);
                    (tally.added, returned)
                });
                let Some((added, returned)) = outcomes.max_by_key(|outcome| outcome.0) else {
                    return Vec::new();
                };
                self.added = added;
                return returned;
            }
            Callee::Opaque { .. } | Callee::Named { .. } => {
                let brought = if call.is_library() { &[] } else { results };
                let allocate = |&slot: &SlotId| self.allocate(block.slots[slot].bytes());
                let returned = brought.iter().map(allocate).collect();
                let bytes: usize = operands.iter().map(|place| place.ty.bytes()).sum();
                let largest = results.iter().map(|&slot| block.slots[slot].bytes()).max();
                let bytes = bytes.max(largest.unwrap_or(0));
                let scratch = self.allocate(ROUTINE_SCRATCH.saturating_mul(bytes));
                self.release(scratch);
                return returned;
            }
            Callee::Sort { axis, .. } => SORT_SCRATCH.saturating_mul(operands[0].sizes[axis]),
            // A complex product is rewritten as a real one.
            Callee::Matmul { .. } if operands[0].ty.dtype.parts().1 == 2 => {
                operands[0].ty.bytes() + 2 * operands[1].ty.bytes()
            }
            _ => 0,
        };
        let scratch = self.allocate(scratch);
        self.release(scratch);
        Vec::new()
    }

    /// A whole block, which owns its inputs from `first` on.
    fn block(&mut self, block: &PlanBlock, first: SlotId, owned: &[Holding]) -> Vec<Holding> {
        let mut slots = vec![Holding::default(); block.slots.len()];
        slots[first..first + owned.len()].copy_from_slice(owned);
        let arena = self.allocate(block.arena);
        self.steps(block, 0, &mut slots);
        let results = hand_over(&block.results, &mut slots);
        slots.into_iter().chain([arena]).for_each(|held| self.release(held));
        results
    }
}

/// A buffer that is mentioned again later is only lent.
fn hand_over(places: &[PlacedArray], slots: &mut [Holding]) -> Vec<Holding> {
    let take = |place: &PlacedArray| place.last.then(|| std::mem::take(&mut slots[place.slot]));
    places.iter().map(take).map(Option::unwrap_or_default).collect()
}
