//! Code that some examples of a `vmap` run only to keep step with the others.

use rustc_hash::FxHashMap;

use super::While;
use crate::primitives::{AND, ArgReduce, Gather, Reduce, Reshape, Select, StopGradient};
use crate::transform::Batched;
use crate::{Array, Atom, Combine, Cx, DType, Dim, Kinds, Op, Program, Result, Var};

/// For each example, `x` if its flag in `mask` is set, and otherwise `y`. Both have the examples on
/// axis 0.
pub(super) fn choose(cx: &Cx, mask: &Array, x: &Array, y: &Array) -> Result<Array> {
    cx.select(&Batched::mapped(mask.clone()).aligned(cx, x.rank() - 1)?, x, y)
}

pub(super) fn any(cx: &Cx, mask: &Array) -> Result<Array> {
    cx.reduce(mask, (0..mask.rank()).collect(), Combine::Max)
}

/// If a loop already holds its finished examples still, as one that has been mapped does, the
/// position of the operand that says which go on. Another `vmap` then needs no mask of its own.
pub(super) fn own_mask(repeat: &While) -> Option<usize> {
    let While { condition, body, constants } = repeat;
    let [vote] = &condition.equations[..] else { return None };
    let is_any = vote.op.downcast::<Reduce>().is_some_and(|x| x.combine == Combine::Max);
    let at =
        condition.inputs.iter().position(|var| vote.inputs.first() == Some(&Atom::Var(*var)))?;
    let definers: FxHashMap<_, _> =
        body.equations.iter().filter_map(|x| Some((Atom::Var(*x.outputs.first()?), x))).collect();
    let operands = |atom: &Atom, name: &str| {
        definers.get(atom).filter(|x| x.op.name() == name).map(|x| &x.inputs[..])
    };
    let mask = Atom::Var(body.inputs[at]);
    let is_mask = |x: &Atom| {
        std::iter::successors(Some(x), |x| operands(x, Reshape::NAME)?.first()).any(|x| *x == mask)
    };
    let is_held = |(output, input): (&Atom, &Var)| match operands(output, Select::NAME) {
        Some([condition, _, old]) => is_mask(condition) && old.var() == Some(*input),
        _ => mask.var() == Some(*input) && operands(output, AND.name).is_some_and(|x| x[0] == mask),
    };
    let is_plain = !may_not_end(body) && !body.has_effects() && !crate::refs::has_rules(body);
    let holds_all = body.outputs.iter().zip(&body.inputs[*constants..]).all(is_held);
    let is_verdict = condition.outputs[0].var() == vote.outputs.first().copied();
    (is_any && is_verdict && is_plain && holds_all).then_some(at)
}

/// Whether `program` might never end on inputs that it was not meant for.
pub(super) fn may_not_end(program: &Program) -> bool {
    let is_while = |op: &Op| op.downcast::<While>().is_some();
    program.equations.iter().any(|equation| equation.op.contains(is_while))
}

/// Gives the examples that are not `active` the operands of the first that is.
pub(super) fn stand_in(cx: &Cx, active: &Array, operands: &[Batched]) -> Result<Vec<Batched>> {
    if active.shape()[0] == Dim::ZERO {
        return Ok(operands.to_vec());
    }
    let first =
        cx.apply(ArgReduce { combine: Combine::Max, axis: 0, dtype: DType::I32 }, &[active])?;
    let replace = |operand: &Batched| {
        let x = &operand.array;
        if !operand.mapped || x.is_ref() || !x.dtype().is(Kinds::STORED) {
            return Ok(operand.clone());
        }
        let mut row = cx.apply(Gather { axes: vec![0], window: vec![Dim::ONE] }, &[x, &first])?;
        if x.dtype().is(Kinds::INEXACT) {
            row = cx.apply(StopGradient {}, &[&row])?;
        }
        choose(cx, active, x, &row).map(Batched::mapped)
    };
    operands.iter().map(replace).collect()
}
