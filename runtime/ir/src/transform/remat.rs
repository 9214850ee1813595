//! Rematerialization: moves the computing of residuals from the forward pass to the backward pass,
//! all but the results that a policy keeps. With products kept:
//!
//! ```text
//! known                            forward                 waiting(w, t)
//!   b = dot_general(a, w)            b = dot_general(a, w)
//!   c = sin(b)                =>     c = sin(b)              d = cos(b)
//!   d = cos(b)                       return c, keep b        return mul(d, ...)
//!   return c, keep d
//! ```
//!
//! The results of effects are always kept: input that was read again might differ.

use std::sync::Arc;

use super::split::Halves;
use super::{replay, trace};
use crate::primitives::{Call, Checkpoint, Cond, Scan, with_padded_inputs, with_padded_outputs};
use crate::{Atom, Cx, Equation, Label, Op, Program, Result, Type, Var};

/// Chooses what a checkpoint keeps from the forward pass.
pub trait Policy: Send + Sync {
    fn keeps(&self, op: &Op, operands: &[&Type]) -> Result<bool>;
}

pub(crate) struct Rematerialized {
    /// From the known inputs to the known outputs, then what is kept.
    pub forward: Arc<Program>,
    /// Which of the known inputs the waiting part reads.
    pub reads: Vec<bool>,
    /// From those, what is kept, and the unknown inputs, to the unknown outputs.
    pub waiting: Arc<Program>,
}

impl Rematerialized {
    /// Whether the waiting part reads every known input.
    pub fn is_whole(&self) -> bool {
        !self.reads.contains(&false)
    }
}

pub(crate) fn rematerialize(
    halves: &Halves,
    policy: Option<&dyn Policy>,
) -> Result<Rematerialized> {
    let (inputs, results) = (halves.known.inputs.len(), halves.known_results());
    let Cut { forward, again, .. } = cut(&*halves.known_inlined()?, policy)?;
    let is_residual: Vec<_> = (0..again.outputs.len()).map(|at| at >= results).collect();
    let again = again.pruned(&is_residual);
    let mut reads = again.used_inputs();
    let again = again.with_inputs(&reads);
    let kept = reads.split_off(inputs);
    let returned = [vec![true; results], vec![false; again.outputs.len()], kept].concat();

    let unknown = halves.unknown.input_types().split_off(again.outputs.len());
    let types = [again.input_types(), unknown].concat();
    let waiting = trace(&Cx::detached(), Label::internal(), &types, |cx, mut known| {
        let unknown = known.split_off(again.inputs.len());
        replay(cx, &halves.unknown, [replay(cx, &again, known)?, unknown].concat())
    })?;
    Ok(Rematerialized {
        forward: forward.pruned(&returned).into(),
        reads,
        waiting: waiting.program,
    })
}

/// One computation twice over: `forward` also returns all that may be kept, and `again` takes that
/// after its own inputs, in place of computing it.
struct Cut<T> {
    forward: T,
    again: T,
    kept: Vec<Type>,
}

fn cut(program: &Program, policy: Option<&dyn Policy>) -> Result<Cut<Program>> {
    let (mut forward, mut again) = (program.clone(), program.clone());
    again.equations.clear();
    let mut kept: Vec<Var> = Vec::new();
    for equation in &mut forward.equations {
        crate::stop::tick()?;
        let op = &equation.op;
        if policy.is_none() && !op.contains(|op| op.programs().is_empty() && op.has_effects()) {
            again.equations.push(equation.clone());
        } else if let Some(inner) = cut_bodies(op, policy)? {
            let more: Vec<_> = inner.kept.into_iter().map(|ty| again.new_var(ty)).collect();
            let mut repeated = Equation { op: inner.again, ..equation.clone() };
            repeated.inputs.extend(more.iter().copied().map(Atom::Var));
            again.equations.push(repeated);
            equation.op = inner.forward;
            equation.outputs.extend(more.iter().copied());
            kept.extend(more);
        } else {
            let operands: Vec<_> = equation.inputs.iter().map(|x| program.type_of(x)).collect();
            if op.has_effects() || policy.map_or(Ok(false), |x| x.keeps(op, &operands))? {
                kept.extend(&equation.outputs);
            } else {
                again.equations.push(equation.clone());
            }
        }
    }
    forward.types.clone_from(&again.types);
    forward.outputs.extend(kept.iter().copied().map(Atom::Var));
    again.inputs.extend(&kept);
    let kept = kept.iter().map(|var| again.types[var.index()].clone()).collect();
    Ok(Cut { forward, again, kept })
}

/// Looks inside calls, scans and branches. A while loop has nowhere to keep its iterations' values,
/// and a function with a custom derivative has to stay whole for the next derivative.
fn cut_bodies(op: &Op, policy: Option<&dyn Policy>) -> Result<Option<Cut<Op>>> {
    let of_body = |body: &Program| body.with_room(|| cut(body, policy));
    if let Some(cond) = op.downcast::<Cond>() {
        let branches = cond.branches.iter().map(|branch| of_body(branch));
        return cut_branches(branches.collect::<Result<_>>()?).map(Some);
    }
    let scan = op.downcast::<Scan>();
    if scan.is_none() && op.downcast::<Call>().is_none() && op.downcast::<Checkpoint>().is_none() {
        return Ok(None);
    }
    // A scan stacks its last results and slices its last operands, which is just what is needed.
    let Cut { forward, again, kept } = of_body(op.programs()[0])?;
    // Shows which of the kept values it reads.
    let again = again.pruned(&vec![true; again.outputs.len()]);
    let stacked = |ty: Type| scan.map_or(ty.clone(), |scan| ty.stacked(&scan.length));
    Ok(Some(Cut {
        forward: op.map_programs(|_| Ok(forward.clone()))?,
        again: op.map_programs(|_| Ok(again.clone()))?,
        kept: kept.into_iter().map(stacked).collect(),
    }))
}

fn cut_branches(branches: Vec<Cut<Program>>) -> Result<Cut<Op>> {
    let shared = |branch: &Cut<_>| branch.kept.iter().map(|ty| (ty.clone(), false)).collect();
    let (kept, slots) = Cond::residual_slots(branches.iter().map(shared));
    let (mut forward, mut again) = (Vec::new(), Vec::new());
    for (branch, own) in branches.into_iter().zip(&slots) {
        let first = branch.forward.inputs.len();
        forward.push(with_padded_outputs(&branch.forward, &kept, own)?);
        again.push(with_padded_inputs(&Arc::new(branch.again), first, &kept, own));
    }
    let (forward, again) = (Cond { branches: forward }.into(), Cond { branches: again }.into());
    Ok(Cut { forward, again, kept })
}
