//! Loop inlining: makes one kernel of a scan or while loop, with all the loops and branches inside it.
//!
//! ```text
//! scan, 1000 times:                   v = load $0
//!   kernel 0 on $0: tanh       =>     for i in start..end:
//!   while $0 < 9:                       v = tanh(v)
//!     kernel 1 on $0: exp               loop: break unless v < 9; v = exp(v)
//!                                     store v to $0
//! ```
//!
//! `flatten` walks the planned loop once, and fixes where each array lies. `write` then pastes its
//! kernels together. The state is loaded before the outer loop and stored after it, so the backend
//! can stop between any two ranges.

mod arrays;
mod flatten;
mod write;

use ferrax_ir::observe::Origin;
use ferrax_ir::{DType, Result, Target, stop};

use self::flatten::{Nest, flatten};
use crate::kernel::{Grid, Kernel};
use crate::plan::{
    Callee, ExecutionPlan, Home, KernelCalls, Launch, PlacedArray, PlanBlock, PlanStep, SlotId,
    Storage,
};

/// The work that a while loop does between two polls: under a millisecond.
const WORK_PER_POLL: u64 = 1 << 20;

/// Inlines each loop that can be, outermost first, and drops the kernels that were pasted.
pub fn inline_loops(plan: ExecutionPlan, target: &Target) -> Result<ExecutionPlan> {
    let ExecutionPlan { kernels, mut main } = plan;
    let mut inliner = LoopInliner { target, old: kernels, new: Vec::new() };
    inliner.block(&mut main)?;
    Ok(ExecutionPlan { kernels: inliner.new, main })
}

struct LoopInliner<'a> {
    target: &'a Target,
    /// Each belongs to one step.
    old: Vec<Kernel>,
    new: Vec<Kernel>,
}

impl LoopInliner<'_> {
    fn block(&mut self, block: &mut PlanBlock) -> Result<()> {
        let mut task = 0;
        for mut step in std::mem::take(&mut block.steps) {
            stop::tick()?;
            let is_task = matches!(step, PlanStep::Launch(_) | PlanStep::Call { .. });
            if let Some(nest) = flatten(&step, &block.slots, &self.old, self.target) {
                let written = write_nest(nest, &step, &mut block.slots, self.target);
                self.replace(&step, written, block)?;
                if let Some(origins) = block.origins.get_mut(task) {
                    list_inner_origins(&step, origins);
                }
            } else {
                if let Some(number) = step.kernel_mut() {
                    self.new.push(std::mem::take(&mut self.old[*number]));
                    *number = self.new.len() - 1;
                }
                if let PlanStep::Call { call, .. } = &mut step {
                    call.blocks_mut().into_iter().try_for_each(|inner| self.block(inner))?;
                }
                block.steps.push(step);
            }
            task += usize::from(is_task);
        }
        Ok(())
    }

    /// Adds the steps that stand for the loop `step`: its results get their memory, and it is launched.
    fn replace(
        &mut self,
        step: &PlanStep,
        (kernel, mut launch, flag): (Kernel, Launch, Option<SlotId>),
        block: &mut PlanBlock,
    ) -> Result<()> {
        let PlanStep::Call { call, operands, results } = step else {
            unreachable!("a loop is a call")
        };
        let carried = call.carried(operands.len());
        let read = || operands[..carried.start].iter().chain(&operands[carried.end..]);
        let is_read = |place: &PlacedArray| read().any(|other| other.slot == place.slot);
        for (place, &slot) in operands[carried.clone()].iter().zip(results) {
            let last = place.last && !is_read(place);
            block.steps.push(PlanStep::Claim { slot, from: place.slot, last });
        }
        let new = results[carried.len()..].iter().copied().chain(flag);
        block.steps.extend(new.map(|slot| PlanStep::Allocate { slot, reuse: None }));
        for called in launch.calls.iter_mut().flat_map(|calls| &mut calls.blocks) {
            self.block(called)?;
        }
        launch.kernel = self.new.len();
        self.new.push(kernel);
        block.steps.push(if flag.is_some() {
            PlanStep::Repeat(launch)
        } else {
            PlanStep::Launch(launch)
        });
        let spent = operands.iter().filter(|place| place.last).map(|place| place.slot);
        block.steps.extend(spent.chain(flag).map(PlanStep::Release));
        Ok(())
    }
}

/// Returns the kernel and its launch. A while loop also gets a slot, for whether it is to go on.
fn write_nest(
    nest: Nest<'_>,
    step: &PlanStep,
    slots: &mut Vec<Storage>,
    target: &Target,
) -> (Kernel, Launch, Option<SlotId>) {
    let flag = nest.outer.length.is_none().then(|| {
        slots.push(Storage { dtype: DType::Bool, length: 1, home: Home::Heap });
        slots.len() - 1
    });
    let work = nest.work.total.max(1);
    let extent = nest.outer.length.unwrap_or((WORK_PER_POLL / work).max(1) as usize);
    let parallel = flag.is_none() && nest.outer.carries.is_empty() && !nest.calls_host;
    let (kernel, arguments) = write::write(&nest, extent, flag, target.lanes);
    let calls =
        kernel.has_calls().then(|| KernelCalls { blocks: nest.calls, work: step.work(slots) });
    let grid = Grid { extent, work, parallel };
    (
        kernel,
        Launch { kernel: 0, grid, arguments, calls: calls.map(Box::new), units_per_row: None },
        flag,
    )
}

/// A loop that has become one kernel stands for its body as well.
fn list_inner_origins(step: &PlanStep, origins: &mut Vec<Origin>) {
    let PlanStep::Call { call, .. } = step else { return };
    for block in Callee::blocks(call) {
        origins.extend(block.origins.iter().flatten().cloned());
        block.steps.iter().for_each(|step| list_inner_origins(step, origins));
    }
}
