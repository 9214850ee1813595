//! Works out the source and the launches of every step of a plan.

use ferrax_compiler::kernel::Kernel;
use ferrax_compiler::plan::{Callee, PlanBlock, PlanStep};
use ferrax_ir::{Precision, Result};
use rustc_hash::FxHashMap;

use crate::routine::{KernelSources, StepRoutine};
use crate::source::{self, library};

/// The launches of each step that has any, by its [`id`](PlanStep::id).
pub type Routines = FxHashMap<usize, StepRoutine>;

pub struct Preparer<'a> {
    pub kernels: &'a [Kernel],
    pub sources: &'a mut KernelSources,
    pub architecture: i32,
    pub tensor_floats: bool,
}

impl Preparer<'_> {
    pub fn block(&mut self, block: &PlanBlock, routines: &mut Routines) -> Result<()> {
        block.steps.iter().try_for_each(|step| self.step(block, step, routines))
    }

    fn step(&mut self, block: &PlanBlock, step: &PlanStep, routines: &mut Routines) -> Result<()> {
        let routine = match step {
            PlanStep::Allocate { .. } | PlanStep::Release(_) => return Ok(()),
            PlanStep::Claim { slot, .. } => library::copy(block.slots[*slot].bytes(), self.sources),
            PlanStep::Launch(launch) | PlanStep::Repeat(launch) => {
                let lengths: Vec<_> =
                    launch.arguments.iter().map(|&slot| block.slots[slot].length).collect();
                source::kernel(&self.kernels[launch.kernel], launch.grid, &lengths, self.sources)
            }
            PlanStep::Call { call, operands, .. } => match *call {
                Callee::Matmul { precision, dtype } => {
                    let rounds = precision.map_or(self.tensor_floats, |x| x != Precision::Highest);
                    library::matmul(operands, dtype, self.architecture, rounds, self.sources)
                }
                Callee::Sort { axis, keys } => library::sort(operands, axis, keys, self.sources)?,
                Callee::Cumulative { axis, combine, reverse } => {
                    library::cumulative(&operands[0], axis, combine, reverse, self.sources)
                }
                Callee::Named { claimed: true, .. } => {
                    unreachable!("a GPU does not claim `{}`", call.name())
                }
                Callee::Opaque { .. }
                | Callee::Named { claimed: false, .. }
                | Callee::Scan { .. }
                | Callee::While { .. }
                | Callee::Cond { .. } => {
                    return call
                        .blocks()
                        .into_iter()
                        .try_for_each(|inner| self.block(inner, routines));
                }
            },
        };
        routines.insert(step.id(), routine);
        Ok(())
    }
}
