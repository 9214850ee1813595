//! Refs that are handed to custom derivative rules.
//!
//! A ref from outside the derivative reaches a rule as it is. One whose contents may have a tangent
//! reaches it as two refs, which hold the primal and the tangent.

use std::sync::Arc;

use super::discharge::{Threaded, Threading, distinct};
use super::{RefOptions, is_written, own};
use crate::context::{Role, Trace};
use crate::primitives::{Code, CustomCall, Provenance, Rule};
use crate::transform::{Dual, count, merged, placed, present};
use crate::{Array, Cx, Kinds, Op, Result, Tangent, bail, ensure};

/// Whether `operand` is a ref whose contents have a tangent in the frame `top`.
pub(crate) fn has_tangent(top: &Arc<Trace>, operand: &Array) -> bool {
    let contents = own(Some(top), operand).and_then(|cell| cell.contents().ok());
    contents.is_some_and(|contents| contents.payload(top).is_some())
}

/// Applies `rule` for the forward derivative `top`.
pub(crate) fn apply_rule(
    top: &Arc<Trace>,
    below: &Cx,
    rule: &dyn Rule,
    operands: &[Array],
) -> Result<Vec<Dual>> {
    let cell_of = |operand| own(Some(top), operand);
    let others = operands.iter().filter(|x| cell_of(x).is_none()).map(|x| Dual::of(top, x));
    let others: Vec<_> = others.collect();
    if others.len() == operands.len() {
        return rule.apply(below, &others);
    }
    let chosen: Vec<_> = operands.iter().map(|x| cell_of(x).is_some()).collect();
    let (refs, places) = distinct(&operands.iter().collect::<Vec<_>>(), &chosen, operands.len());
    let cells: Vec<_> = refs.iter().filter_map(|ref_| own(Some(top), ref_)).collect();
    let mut tangents = Vec::new();
    for cell in &cells {
        let Dual { primal, tangent } = Dual::of(top, &cell.contents()?);
        cell.restate(primal)?;
        tangents.push(tangent);
    }
    let threading = Threading { places, handles: Vec::new(), is_final: false };
    let results = run(below, rule, &threading, others, &refs, &mut tangents)?;
    for (cell, tangent) in cells.iter().zip(tangents) {
        cell.restate(Dual { primal: cell.contents()?, tangent }.into_array(below, top)?)?;
    }
    Ok(results)
}

/// Runs a rule on `refs`, which hold primals, and brings their `tangents` up to date.
fn run(
    cx: &Cx,
    rule: &dyn Rule,
    threading: &Threading,
    others: Vec<Dual>,
    refs: &[Array],
    tangents: &mut [Tangent],
) -> Result<Vec<Dual>> {
    let hold = |(ref_, tangent): (&Array, &Tangent)| {
        cx.new_ref(&cx.or_zeros(tangent, &ref_.ty().tangent())?, RefOptions::default())
    };
    let holders = refs.iter().zip(&*tangents).map(hold).collect::<Result<Vec<_>>>()?;
    // A ref that the function only closes over can be given no tangent.
    let constants = rule.provenance()?.constants;
    let places = threading.places.iter().enumerate().filter_map(|(at, x)| Some((at, x.as_ref()?)));
    let pairs = places.map(|(at, place)| {
        let primal = place.view(cx, refs)?;
        let varies = tangents[place.number].is_some()
            || primal.dtype().is(Kinds::INEXACT) && !constants.contains(&at);
        Ok(Dual { primal, tangent: varies.then(|| place.view(cx, &holders)).transpose()? })
    });
    let operands = merged(&present(&threading.places), pairs.collect::<Result<Vec<_>>>()?, others);
    let before: Vec<_> = refs.iter().map(super::writes).collect();
    let results = rule.apply(cx, &operands)?;
    for (at, tangent) in tangents.iter_mut().enumerate() {
        if is_written(&holders[at]) {
            *tangent = Some(cx.freeze(&holders[at])?);
            continue;
        }
        ensure!(
            tangent.is_none() || super::writes(&refs[at]) == before[at],
            Value,
            "{}a custom derivative rule writes a ref whose contents are being differentiated, and \
             gives them no new tangent.\nFix: return the value, and write it outside the function.",
            cx.site()
        );
    }
    Ok(results)
}

/// The rule of a call whose refs have been discharged.
struct ThreadedRule {
    rule: Arc<dyn Rule>,
    threading: Threading,
    written: Vec<bool>,
}

impl Rule for ThreadedRule {
    fn provenance(&self) -> Result<Provenance> {
        let mut provenance = self.rule.provenance()?;
        let Threading { places, handles, .. } = &self.threading;
        let others = |end: usize| places[..end].iter().filter(|place| place.is_none()).count();
        let contents = others(places.len()) + count(handles);
        for at in &mut provenance.constants {
            *at = places[*at].as_ref().map_or_else(|| others(*at), |place| contents + place.number);
        }
        Ok(provenance.varied((&self.threading, &self.written)))
    }

    fn apply(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>> {
        let (rest, contents) = operands.split_at(operands.len() - self.written.len());
        let (others, handles) = rest.split_at(rest.len() - count(&self.threading.handles));
        let handles = placed(&self.threading.handles, handles.iter().map(|x| &x.primal));
        let refs = contents.iter().zip(handles).map(|(x, origin)| {
            cx.new_ref(&x.primal, RefOptions { origin, ..RefOptions::default() })
        });
        let refs = refs.collect::<Result<Vec<_>>>()?;
        let mut tangents: Vec<_> = contents.iter().map(|x| x.tangent.clone()).collect();
        let mut results =
            run(cx, &*self.rule, &self.threading, others.to_vec(), &refs, &mut tangents)?;
        for ((ref_, tangent), &is_result) in refs.iter().zip(tangents).zip(&self.written) {
            ensure!(
                is_result || !is_written(ref_),
                Value,
                "{}a custom derivative rule writes a ref that its function does not write.\n\
                 Fix: write it in both, or make the ref outside the differentiated function.",
                cx.site()
            );
            let primal = cx.freeze(ref_)?;
            results.extend(is_result.then_some(Dual { primal, tangent }));
        }
        Ok(results)
    }
}

pub(super) fn threaded_call(call: &CustomCall, threaded: &Threaded) -> Result<Op> {
    let rule: Arc<dyn Rule> = Arc::new(ThreadedRule {
        rule: call.rule.get().clone(),
        threading: threaded.threading.clone(),
        written: threaded.written.clone(),
    });
    Ok(CustomCall { body: threaded.body(0)?, rule: Code::new(rule) }.into())
}

/// A backward rule runs after the cells of a discharged body are gone, so it keeps their origins.
pub(super) fn keep_residuals(
    cx: &Cx,
    top: Option<&Arc<Trace>>,
    op: &Op,
    operands: &[&Array],
) -> Result<Option<Vec<Array>>> {
    let Some(top) = top else { return op.inline().and_then(|_| unreachable_residual(cx)) };
    for (at, operand) in operands.iter().enumerate() {
        let Array::Ref(cell) = operand else { continue };
        let kept = match cell.origin(cx)? {
            Some(origin) => origin,
            // The rule will never run, and the operation is dead or an error.
            None if cell.is_final() => cx.read(operand)?,
            None if cell.belongs_to(top) && !matches!(top.role, Role::Jvp) => {
                return unreachable_residual(cx);
            }
            None => continue,
        };
        return cx.bind(op, &[&operands[..at], &[&kept], &operands[at + 1..]].concat()).map(Some);
    }
    Ok(None)
}

pub(super) fn unreachable_residual<T>(cx: &Cx) -> Result<T> {
    bail!(
        Value,
        "{}a custom_vjp forward rule keeps a ref that will be gone when the backward rule runs.\n\
         Fix: make the ref outside the differentiated function and pass it in, or keep r[...].",
        cx.site()
    )
}
