//! Works out the source and the launches of every step of a plan.

use ferrax_compiler::kernel::Kernel;
use ferrax_compiler::plan::{Block, Call, Step};
use ferrax_ir::{Precision, Result};
use rustc_hash::FxHashMap;

use crate::routine::{Routine, Sources};
use crate::source::{self, library};

/// The launches of each step that has any, by its [`id`](Step::id).
pub type Routines = FxHashMap<usize, Routine>;

pub struct Preparer<'a> {
    pub kernels: &'a [Kernel],
    pub sources: &'a mut Sources,
    pub architecture: i32,
    pub tensor_floats: bool,
}

impl Preparer<'_> {
    pub fn block(&mut self, block: &Block, routines: &mut Routines) -> Result<()> {
        block.steps.iter().try_for_each(|step| self.step(block, step, routines))
    }

    fn step(&mut self, block: &Block, step: &Step, routines: &mut Routines) -> Result<()> {
        let routine = match step {
            Step::Allocate { .. } | Step::Release(_) => return Ok(()),
            Step::Claim { slot, .. } => library::copy(block.slots[*slot].bytes(), self.sources),
            Step::Launch(launch) | Step::Repeat(launch) => {
                let lengths: Vec<_> =
                    launch.arguments.iter().map(|&slot| block.slots[slot].length).collect();
                source::kernel(&self.kernels[launch.kernel], launch.grid, &lengths, self.sources)
            }
            Step::Call { call, operands, .. } => match *call {
                Call::Matmul { precision, dtype } => {
                    let rounds = precision.map_or(self.tensor_floats, |x| x != Precision::Highest);
                    library::matmul(operands, dtype, self.architecture, rounds, self.sources)
                }
                Call::Sort { axis, keys } => library::sort(operands, axis, keys, self.sources)?,
                Call::Cumulative { axis, combine, reverse } => {
                    library::cumulative(&operands[0], axis, combine, reverse, self.sources)
                }
                Call::Named { claimed: true, .. } => {
                    unreachable!("a GPU does not claim `{}`", call.name())
                }
                Call::Opaque { .. }
                | Call::Named { claimed: false, .. }
                | Call::Scan { .. }
                | Call::While { .. }
                | Call::Cond { .. } => {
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
