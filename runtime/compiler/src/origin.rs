//! Which equations each step of a plan came from, and how much memory it touches.
//!
//! A plan is shared by every trace of its Program, so it holds no source sites. To learn those of
//! one trace, [`describe_steps`] plans that trace again, this time taking notes.

use std::cell::Cell;

use ferrax_ir::observe::{Origin, StepInfo};
use ferrax_ir::scalar::Reg;
use ferrax_ir::{Equation, Result};
use rustc_hash::FxHashSet;

use crate::graph::{ArrayGraph, NodeId, NodeOp};
use crate::kernel::{Inst, Kernel};
use crate::memory::PendingStep;
use crate::plan::{Callee, ExecutionPlan, Launch, PlanBlock, PlanStep};

thread_local! {
    static IS_NOTING: Cell<bool> = const { Cell::new(false) };
}

/// The equations of one block, each with the number of nodes that there were after it.
pub struct Notes(Option<Vec<(usize, Equation)>>);

impl Default for Notes {
    fn default() -> Self {
        Self(IS_NOTING.get().then(Vec::new))
    }
}

impl Notes {
    #[inline]
    pub fn lowered(&mut self, equation: &Equation, graph: &ArrayGraph) {
        if let Some(notes) = &mut self.0 {
            notes.push((graph.nodes.len(), equation.clone()));
        }
    }

    /// For each task, the equations behind the nodes between what it reads and what it writes.
    pub fn origins(&self, graph: &ArrayGraph, tasks: &[PendingStep]) -> Vec<Vec<Origin>> {
        let Some(notes) = &self.0 else { return Vec::new() };
        let written =
            |task: &PendingStep| task.writes.iter().map(|write| write.0).collect::<Vec<_>>();
        let stored: FxHashSet<NodeId> = tasks.iter().flat_map(written).collect();
        let of_task = |task: &PendingStep| {
            let (mut pending, mut seen) = (written(task), FxHashSet::default());
            let mut numbers = Vec::new();
            while let Some(id) = pending.pop() {
                let node = &graph[id];
                if node.op != NodeOp::Memory && !node.operands.is_empty() || node.op == NodeOp::Iota
                {
                    numbers.push(notes.partition_point(|note| note.0 <= id.index()));
                }
                if node.op != NodeOp::Call {
                    let inner = node.operands.iter().filter(|x| !stored.contains(x));
                    pending.extend(inner.filter(|&&x| seen.insert(x)));
                }
            }
            numbers.sort_unstable();
            numbers.dedup();
            let equations = numbers.into_iter().filter_map(|number| notes.get(number));
            equations.map(|(_, equation)| equation.into()).collect::<Vec<Origin>>()
        };
        let mut origins: Vec<_> = tasks.iter().map(of_task).collect();
        // A call that is there only for its effects writes no node. Such calls keep their order.
        let effects = notes.iter().filter(|(_, equation)| equation.outputs.is_empty());
        let calls = tasks.iter().zip(&mut origins).filter(|(task, _)| {
            task.writes.is_empty() && matches!(task.step, PlanStep::Call { .. })
        });
        calls.zip(effects).for_each(|((_, origins), (_, equation))| origins.push(equation.into()));
        // The first half of a split reduction writes only partial results, which have no equation.
        for at in (1..origins.len()).rev() {
            if origins[at - 1].is_empty()
                && written(&tasks[at - 1])
                    .iter()
                    .all(|id| graph[*id].op == NodeOp::Memory && tasks[at].reads.contains(id))
            {
                origins[at - 1] = origins[at].clone();
            }
        }
        origins
    }
}

impl PlanStep {
    /// What an [`Observer`](ferrax_ir::observe::Observer) knows this step by.
    #[inline]
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The steps that its kernel leaves to the backend.
    pub(crate) fn called(&self) -> &[PlanBlock] {
        match self {
            Self::Launch(launch) | Self::Repeat(launch) => {
                launch.calls.as_ref().map_or(&[], |calls| &calls.blocks)
            }
            _ => &[],
        }
    }
}

/// Describes the steps of `plan`. `replan` must compile one trace of its Program in the same way.
pub fn describe_steps(
    plan: &ExecutionPlan,
    replan: impl FnOnce() -> Result<ExecutionPlan>,
) -> Result<Vec<StepInfo>> {
    let before = IS_NOTING.replace(true);
    let noted = replan();
    IS_NOTING.set(before);
    let mut steps = Vec::new();
    describe_block(&plan.kernels, &plan.main, &noted?.main, &mut steps);
    Ok(steps)
}

fn describe_block(
    kernels: &[Kernel],
    block: &PlanBlock,
    noted: &PlanBlock,
    steps: &mut Vec<StepInfo>,
) {
    let mut tasks = noted.origins.iter().peekable();
    for (step, twin) in block.steps.iter().zip(&noted.steps) {
        // A copy is made for the task that follows it.
        let origins = tasks.peek().map(|origins| origins.to_vec()).unwrap_or_default();
        let mut info = StepInfo {
            id: step.id(),
            kind: "kernel",
            origins,
            bytes: 0,
            flops: 0,
            iterations: None,
        };
        match step {
            PlanStep::Allocate { .. } | PlanStep::Release(_) => continue,
            PlanStep::Claim { slot, .. } => {
                (info.kind, info.bytes) = ("copy", 2 * block.slots[*slot].bytes() as u64);
                steps.push(info);
                continue;
            }
            PlanStep::Launch(launch) => {
                info.bytes = touched(&kernels[launch.kernel], launch, block);
                if info.origins.first().is_some_and(|first| first.primitive == "scan") {
                    (info.kind, info.iterations) = ("scan", Some(launch.grid.extent as u64));
                }
            }
            PlanStep::Repeat(launch) => {
                (info.kind, info.bytes) =
                    ("while", touched(&kernels[launch.kernel], launch, block));
            }
            PlanStep::Call { call, operands, results } => {
                info.kind = call.name();
                if call.blocks().is_empty() {
                    let read = operands.iter().map(|place| place.ty.bytes());
                    let written = results.iter().map(|slot| block.slots[*slot].bytes());
                    info.bytes = read.chain(written).sum::<usize>() as u64;
                }
                match call {
                    Callee::Matmul { .. } => info.flops = step.work(&block.slots).saturating_mul(2),
                    Callee::Scan { length, .. } => info.iterations = Some(*length as u64),
                    _ => {}
                }
                if let PlanStep::Call { call: other, .. } = twin {
                    for (inner, noted) in call.blocks().into_iter().zip(other.blocks()) {
                        describe_block(kernels, inner, noted, steps);
                    }
                }
            }
        }
        for (called, noted) in step.called().iter().zip(twin.called()) {
            describe_block(kernels, called, noted, steps);
        }
        tasks.next();
        steps.push(info);
    }
}

/// The bytes that a launch reads and writes, counting each no more than once each way.
fn touched(kernel: &Kernel, launch: &Launch, block: &PlanBlock) -> u64 {
    let bound = |x: Reg| match kernel.code[x.0 as usize] {
        Inst::Const(value) => Some(value),
        Inst::RangeStart => Some(0),
        Inst::RangeEnd => Some(launch.grid.extent as u64),
        _ => None,
    };
    let mut accesses = vec![[0u64; 2]; launch.arguments.len()];
    let mut trips = vec![1u64];
    for inst in &kernel.code {
        let now = trips[trips.len() - 1];
        match inst {
            Inst::Loop { start, end, .. } => {
                let length = bound(*start).zip(bound(*end)).map(|(a, b)| b.saturating_sub(a));
                trips.push(now.saturating_mul(length.unwrap_or(u64::MAX)));
            }
            Inst::If(_) => trips.push(now),
            Inst::End => drop(trips.pop()),
            Inst::Load(address) | Inst::Store(address, _) => {
                if let Some(counts) = accesses.get_mut(address.buffer.index()) {
                    let count = &mut counts[usize::from(matches!(inst, Inst::Store(..)))];
                    *count = count.saturating_add(now);
                }
            }
            _ => {}
        }
    }
    let bytes = |(counts, slot): (&[u64; 2], &usize)| {
        let storage = &block.slots[*slot];
        counts.iter().map(|count| *count.min(&(storage.length as u64))).sum::<u64>()
            * storage.dtype.bytes() as u64
    };
    accesses.iter().zip(&launch.arguments).map(bytes).sum()
}
