//! Works out the source and the launches of every step of a plan.

use ferrax_compiler::kernel::Kernel;
use ferrax_compiler::plan::{Block, Call, Step};
use ferrax_ir::{Precision, Result};

use crate::routine::{Routine, Sources};
use crate::source::{self, library};

/// What one step needs besides itself.
#[derive(Default)]
pub struct Prepared {
    pub routine: Routine,
    /// For each of the step's [blocks](Call::blocks).
    pub blocks: Vec<Vec<Prepared>>,
}

pub struct Preparer<'a> {
    pub kernels: &'a [Kernel],
    pub sources: &'a mut Sources,
    pub architecture: i32,
    pub tensor_floats: bool,
}

impl Preparer<'_> {
    pub fn block(&mut self, block: &Block) -> Result<Vec<Prepared>> {
        block.steps.iter().map(|step| self.step(block, step)).collect()
    }

    fn step(&mut self, block: &Block, step: &Step) -> Result<Prepared> {
        let routine = match step {
            Step::Allocate { .. } | Step::Release(_) => Routine::default(),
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
                Call::Opaque { .. }
                | Call::Named { .. }
                | Call::Barrier
                | Call::Scan { .. }
                | Call::While { .. }
                | Call::Cond { .. } => {
                    let blocks = call.blocks().into_iter().map(|inner| self.block(inner));
                    return Ok(Prepared {
                        blocks: blocks.collect::<Result<_>>()?,
                        ..Prepared::default()
                    });
                }
            },
        };
        Ok(Prepared { routine, blocks: Vec::new() })
    }
}
