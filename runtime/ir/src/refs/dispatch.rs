//! What each frame does with an operation on refs: discharge it, run it, or leave it to its rule.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::access::{self, Update};
use super::{can_run, discharge, own, ref_flags, rules};
use crate::context::{Role, Trace};
use crate::param::ByAddress;
use crate::primitives::{Barrier, Call, Cond, CustomLinear, Scan, Transpose, While};
use crate::transform::{inverted, merged, owned, picked};
use crate::{Array, Atom, Cx, Inline, Op, Param, Program, Result, ensure, replay};

/// Offers an operation that has a ref among its operands to the top frame of `cx`. `None` leaves it
/// to that frame's rule.
#[cold]
pub(crate) fn bind(cx: &Cx, op: &Op, operands: &[&Array]) -> Result<Option<Vec<Array>>> {
    let frame = cx.top();
    match &frame {
        Some((top, _)) if matches!(top.role, Role::StandIn(_)) => return Ok(None),
        // A value that was folded into a trace would go stale.
        Some((top, below)) if matches!(top.role, Role::Fold) => {
            return below.bind(op, operands).map(Some);
        }
        _ => operands.iter().try_for_each(|operand| cx.check_visible(operand))?,
    }
    let top = frame.as_ref().map(|(top, _)| *top);
    let runs = || top.is_none() && !op.has_named_size() && can_run(operands.iter().copied());
    if op.downcast::<Barrier>().is_some() {
        let (is_ref, operands) = (ref_flags(operands), owned(operands));
        let arrays = cx.barrier(&picked(&operands, &inverted(&is_ref)))?;
        return Ok(Some(merged(&is_ref, picked(&operands, &is_ref), arrays)));
    }
    if op.downcast::<CustomLinear>().is_some() {
        return rules::keep_residuals(cx, top, op, operands);
    }
    let results = op.infer(&operands.iter().map(|operand| operand.ty()).collect::<Vec<_>>())?;
    if op.programs().is_empty() {
        let (transpose, update) = (op.downcast::<Transpose>(), Update::of(op));
        ensure!(
            transpose.is_some() || access::is_access(op),
            Type,
            "{}`{}` takes arrays, but got a ref.\nFix: read it with r[...].",
            cx.site(),
            op.name()
        );
        let Some(cell) = own(top, operands[0]) else { return Ok(None) };
        return Ok(Some(match (transpose, update) {
            (Some(transpose), _) => vec![Array::Ref(cell.permuted(&transpose.permutation))],
            (_, None) => vec![cell.get(cx)?],
            (_, Some(update)) if update.needs_code() && runs() => cx.update(op, operands)?,
            (_, Some(update)) => update.apply(cx, cell, &operands[1..])?,
        }));
    }
    if results.iter().any(|ty| ty.is_ref) {
        return forward_refs(cx, op, operands).map(Some);
    }
    if runs() {
        return cx.update(op, operands).map(Some);
    }
    let wants_all = top.is_some_and(|top| needs_values(top, op, operands));
    let choose = |x: &&Array| x.is_ref() && (wants_all || own(top, x).is_some());
    let chosen: Vec<_> = operands.iter().map(choose).collect();
    if chosen.contains(&true) {
        return discharge::bind(cx, top, op, operands, &chosen).map(Some);
    }
    match top.map(|top| &top.role) {
        Some(Role::Stage(_) | Role::Open(_)) => Ok(None),
        _ => merge_aliases(op, operands)?.map(|op| cx.bind(&op, operands)).transpose(),
    }
}

/// A derivative rule may close over a ref that is an operand already. The bodies are made to use
/// only the first of the two, so that what is discharged inside them is seen to be one ref.
fn merge_aliases(op: &Op, operands: &[&Array]) -> Result<Option<Op>> {
    let inputs = &operands[usize::from(op.downcast::<Cond>().is_some())..];
    let whole = op.downcast::<Scan>().map_or(inputs.len(), |scan| scan.constants);
    let mut seen = FxHashMap::default();
    let refs = inputs[..whole].iter().enumerate().filter(|(_, x)| x.is_ref());
    let pairs = refs.map(|(at, ref_)| (at, *seen.entry(ref_.identity()).or_insert(at)));
    let repeats: Vec<_> = pairs.filter(|(at, first)| at != first).collect();
    let uses_repeat = |body: &&Program| {
        let used = body.used_inputs();
        repeats.iter().any(|(at, _)| used[*at])
    };
    if repeats.is_empty() || !op.programs().iter().any(uses_repeat) {
        return Ok(None);
    }
    let merge = |body: &Program| {
        let mut merged = body.clone();
        let firsts: FxHashMap<_, _> =
            repeats.iter().map(|&(at, first)| (body.inputs[at], body.inputs[first])).collect();
        for atom in
            merged.equations.iter_mut().flat_map(|x| &mut x.inputs).chain(&mut merged.outputs)
        {
            if let Some(first) = atom.var().and_then(|var| firsts.get(&var)) {
                *atom = Atom::Var(*first);
            }
        }
        Ok(merged)
    };
    let op = op.map_params(|param| match param {
        Param::Program(ByAddress(body)) => Ok(Param::Program(ByAddress(body.derived(
            ("merged", &repeats),
            || merge(&body),
            |_| true,
        )?))),
        other => Ok(other),
    });
    op.map(Some)
}

/// Whether the rule of `op` for the frame `top` runs its bodies more or less often than the user
/// wrote, and so has to be given plain values.
fn needs_values(top: &Arc<Trace>, op: &Op, operands: &[&Array]) -> bool {
    let is_traced = |operand: &&Array| operand.payload(top).is_some();
    let reorders = match &top.role {
        // Splitting hoists work out of loops, and repeats it in checkpoints.
        Role::Record(_) => {
            op.downcast::<Call>().is_none()
                && (operands.iter().any(is_traced) || op.contains(CustomLinear::cannot_run))
        }
        // Examples that take different paths all run each one.
        Role::Batch(axis) => {
            op.downcast::<While>().is_some()
                && (axis.name.is_some() || operands.iter().any(is_traced))
                || op.downcast::<Cond>().is_some() && is_traced(&operands[0])
        }
        _ => false,
    };
    reorders && op.contains(access::is_access)
}

/// The known half of a call returns the refs that backward rules need. They go round the call.
fn forward_refs(cx: &Cx, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
    let [body] = op.programs()[..] else { return rules::unreachable_residual(cx) };
    if !matches!(op.inline(), Ok(Inline::Body(_))) {
        return rules::unreachable_residual(cx);
    }
    let is_ref: Vec<_> = body.output_types().iter().map(|ty| ty.is_ref).collect();
    let separate = || {
        let mut views = Program::clone(body);
        views.equations.retain(|x| x.outputs.iter().any(|var| body.types[var.index()].is_ref));
        views.outputs = picked(&body.outputs, &is_ref);
        Ok((views, Arc::new(body.pruned(&inverted(&is_ref)))))
    };
    let (views, rest) = &*body.derived("forwarded", separate, |_| true)?;
    let arrays = cx.bind(&discharge::with_body(op, rest)?, operands)?;
    Ok(merged(&is_ref, replay(cx, views, owned(operands))?, arrays))
}
