//! Steps through a scan. One that carries nothing may have its iterations shared between threads.

use std::ops::Range;

use ferrax_ir::Result;

use super::{ArrayHandle, BlockFrame, PlanWalker, Runner};
use crate::plan::{Callee, Home, PlanBlock, PlanStep};

/// The iterations of a scan that carries nothing and does not call the host.
pub struct Iterations<'a> {
    pub body: &'a PlanBlock,
    pub length: usize,
    arrays: &'a [ArrayHandle],
    steps: &'a [isize],
}

// SAFETY: an iteration only reads what others do, and writes only its own slices.
unsafe impl Sync for Iterations<'_> {}

impl Iterations<'_> {
    /// # Safety
    /// `runner` must have the plan's code, and no other call may be given any of these positions.
    pub unsafe fn run(&self, runner: impl Runner, positions: Range<usize>) -> Result<()> {
        let constants = self.arrays.len() - self.steps.len();
        let (constants, slices) = self.arrays.split_at(constants);
        PlanWalker(runner).scan_over(self.body, constants, &mut [], slices, self.steps, positions)
    }
}

impl PlanBlock {
    /// Whether a step passes `test`, here or in a block inside.
    pub fn has_step(&self, test: &dyn Fn(&PlanBlock, &PlanStep) -> bool) -> bool {
        let is_inside = |step: &PlanStep| step.inner_blocks().iter().any(|x| x.has_step(test));
        self.steps.iter().any(|step| test(self, step) || is_inside(step))
    }

    /// A bound on the memory that one run of it takes.
    fn bytes(&self) -> usize {
        let own = self.slots.iter().filter(|slot| slot.home == Home::Heap).map(|slot| slot.bytes());
        let inner = self.steps.iter().flat_map(PlanStep::inner_blocks).map(Self::bytes);
        own.fold(inner.max().unwrap_or(0), usize::saturating_add)
    }
}

impl PlanStep {
    fn inner_blocks(&self) -> Vec<&PlanBlock> {
        match self {
            Self::Call { call, .. } => call.blocks(),
            Self::Launch(launch) | Self::Repeat(launch) => {
                launch.calls.iter().flat_map(|calls| &calls.blocks).collect()
            }
            _ => Vec::new(),
        }
    }

    fn calls_host(&self) -> bool {
        matches!(
            self,
            Self::Call { call: Callee::Opaque { .. } | Callee::Named { claimed: false, .. }, .. }
        )
    }
}

impl<R: Runner> PlanWalker<R> {
    /// `arrays` are the body's given slots. The last of them move by `steps`, in bytes.
    pub(super) fn scan(
        &self,
        body: &PlanBlock,
        arrays: &mut [ArrayHandle],
        constants: usize,
        steps: &[isize],
        length: usize,
        reverse: bool,
    ) -> Result<()> {
        let carries = arrays.len() - constants - steps.len();
        // People map to bound memory, which each thread would take again.
        if carries == 0
            && body.bytes() <= 4 * self.0.target().working_bytes
            && !body.has_step(&|_, step| step.calls_host())
            && let Some(outcome) = self.0.share(&Iterations { body, length, arrays, steps })
        {
            return outcome;
        }
        let (constants, rest) = arrays.split_at_mut(constants);
        let (carries, slices) = rest.split_at_mut(carries);
        let positions = (0..length).map(|done| if reverse { length - 1 - done } else { done });
        self.scan_over(body, constants, carries, slices, steps, positions)
    }

    fn scan_over(
        &self,
        body: &PlanBlock,
        constants: &[ArrayHandle],
        carries: &mut [ArrayHandle],
        slices: &[ArrayHandle],
        steps: &[isize],
        positions: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let mut frame = BlockFrame::new(body);
        frame.prepare(&self.0)?;
        let slots = || (constants.len() + carries.len()..).zip(slices);
        (0..).zip(constants).chain(slots()).for_each(|(slot, held)| frame.lend(slot, held));
        let slots = slots().zip(steps);
        for position in positions {
            for ((slot, held), step) in slots.clone() {
                frame[slot].address = held.address.wrapping_offset(position as isize * step);
            }
            self.iterate(body, &mut frame, constants.len(), carries)?;
        }
        Ok(())
    }
}
