//! Epilogues: lets the kernel that follows a matrix product run on each block of rows as soon as the
//! product has finished it, while it is in the cache.
//!
//! ```text
//! $2 = matmul $0 $1                   $3 = new
//! free $0                       =>    $2 = matmul $0 $1
//! $3 = new                            epilogue on $2 $3: tanh
//! kernel on $2 $3: tanh               free $0
//! ```
//!
//! Both steps stay as they were, so the results do too, and a backend may still run one after the other.

use ferrax_ir::Target;
use ferrax_ir::scalar::{BinaryOp, Reg};

use crate::kernel::{Inst, Kernel};
use crate::plan::{Callee, Home, PlanBlock, PlanStep, Storage};

pub fn mark_epilogues(block: &mut PlanBlock, kernels: &[Kernel], target: &Target) {
    for at in 0..block.steps.len() {
        if let PlanStep::Call { call, .. } = &mut block.steps[at] {
            call.blocks_mut().into_iter().for_each(|inner| mark_epilogues(inner, kernels, target));
        }
        let Some((gap, units)) = find(&block.steps[at..], &block.slots, kernels, target) else {
            continue;
        };
        let steps = &mut block.steps[at..=at + gap];
        if let PlanStep::Launch(launch) = &mut steps[gap] {
            launch.units_per_row = Some(units);
        }
        steps.sort_by_key(|step| match step {
            PlanStep::Allocate { .. } => 0,
            PlanStep::Release(_) => 2,
            _ => 1,
        });
    }
}

/// If `steps` start with a product that can take an epilogue: where its launch is, and how many units
/// of that go with each row.
fn find(
    steps: &[PlanStep],
    slots: &[Storage],
    kernels: &[Kernel],
    target: &Target,
) -> Option<(usize, usize)> {
    let PlanStep::Call { call: Callee::Matmul { dtype, .. }, operands, results } = &steps[0] else {
        return None;
    };
    let (product, columns) = (&slots[results[0]], *operands[1].sizes.last()?);
    // A smaller product stays in the cache anyway, and a GPU has no core to keep it for.
    if product.bytes() < target.cache_bytes || product.dtype != *dtype || target.teams.is_some() {
        return None;
    }
    let is_operand = |slot| operands.iter().any(|place| place.slot == slot);
    let only_moves_memory = |step: &PlanStep| match *step {
        PlanStep::Allocate { reuse, .. } => {
            !reuse.is_some_and(|slot| is_operand(slot) || slot == results[0])
        }
        PlanStep::Release(_) => true,
        _ => false,
    };
    let gap = 1 + steps[1..].iter().position(|step| !only_moves_memory(step))?;
    let PlanStep::Launch(launch) = &steps[gap] else { return None };
    let (kernel, unit) = (&kernels[launch.kernel], product.length.checked_div(launch.grid.extent)?);
    if !launch.grid.parallel
        || launch.calls.is_some()
        || !launch.arguments.contains(&results[0])
        || unit * launch.grid.extent != product.length
        || !columns.is_multiple_of(unit)
    {
        return None;
    }
    // A place in the arena may be that of an operand which was released.
    let is_in_arena = |slot: usize| matches!(slots[slot].home, Home::Arena(_));
    let spans = spans(kernel);
    let is_safe = |inst: &Inst| {
        let Some(address) = inst.address() else { return true };
        let Some(&slot) = launch.arguments.get(address.buffer.index()) else { return true };
        if slot != results[0] {
            return matches!(inst, Inst::Load(_)) || !is_operand(slot) && !is_in_arena(slot);
        }
        let place = address.terms.iter().try_fold(Span::of(address.offset), |sum, &(x, stride)| {
            sum.plus(spans[x.0 as usize]?.times(stride)?)
        });
        let unit = unit as i64;
        place.is_some_and(|place| place.per_unit == unit && place.least >= 0 && place.most < unit)
    };
    kernel.code.iter().all(is_safe).then_some((gap, columns / unit))
}

/// In unit `u` of a kernel's range, an index lies within `u * per_unit + (least..=most)`.
#[derive(Clone, Copy)]
struct Span {
    per_unit: i64,
    least: i64,
    most: i64,
}

impl Span {
    fn of(constant: i64) -> Self {
        Self { per_unit: 0, least: constant, most: constant }
    }

    fn plus(self, other: Self) -> Option<Self> {
        Some(Self {
            per_unit: self.per_unit.checked_add(other.per_unit)?,
            least: self.least.checked_add(other.least)?,
            most: self.most.checked_add(other.most)?,
        })
    }

    fn times(self, factor: i64) -> Option<Self> {
        let (x, y) = (self.least.checked_mul(factor)?, self.most.checked_mul(factor)?);
        Some(Self { per_unit: self.per_unit.checked_mul(factor)?, least: x.min(y), most: x.max(y) })
    }
}

/// For each register that is an index made from loops and constants.
fn spans(kernel: &Kernel) -> Vec<Option<Span>> {
    let mut spans: Vec<Option<Span>> = Vec::with_capacity(kernel.code.len());
    for (inst, dtype) in kernel.code.iter().zip(&kernel.types) {
        let (of, code) = (|x: Reg| spans[x.0 as usize], |x: Reg| &kernel.code[x.0 as usize]);
        let alike = |x, y| of(x).zip(of(y)).filter(|(x, y)| x.per_unit == y.per_unit);
        let span = match *inst {
            _ if !matches!(dtype, ferrax_ir::DType::I32 | ferrax_ir::DType::I64) => None,
            Inst::Const(bits) => i32::try_from(bits).ok().map(|x| Span::of(x.into())),
            Inst::Loop { start, end, .. } => match (code(start), code(end)) {
                (Inst::RangeStart, Inst::RangeEnd) => Some(Span { per_unit: 1, ..Span::of(0) }),
                _ => alike(start, end).map(|(start, end)| Span { most: end.most - 1, ..start }),
            },
            Inst::Binary(BinaryOp::Add, x, y) => of(x).zip(of(y)).and_then(|(x, y)| x.plus(y)),
            Inst::Binary(BinaryOp::Mul, x, y) => [(x, y), (y, x)].into_iter().find_map(|(x, y)| {
                of(x)?.times(of(y).filter(|y| y.per_unit == 0 && y.least == y.most)?.least)
            }),
            Inst::Binary(BinaryOp::Min, x, y) => alike(x, y).map(|(x, y)| Span {
                least: x.least.min(y.least),
                most: x.most.min(y.most),
                ..x
            }),
            _ => None,
        };
        spans.push(span);
    }
    spans
}
