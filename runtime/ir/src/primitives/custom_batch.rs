//! Functions with a derivative rule of the user's own, under vmap.
//!
//! Which results are mapped is settled by the function or by the rule, whichever runs first. A
//! staged function runs long before its rule, so it has to foresee which results may get a tangent
//! that differs between examples, although their values do not.

use std::sync::{Arc, OnceLock};

use super::custom::CustomBody;
use super::{Gather, Provenance, Rule, custom_call};
use crate::array::Payload;
use crate::context::Trace;
use crate::transform::{Axis, Batched, Dual, batch};
use crate::{Array, Cx, DType, Dim, Kinds, Label, Result, ensure};

/// The function and the rule both re-enter the vmap's own trace, so that they may close over its
/// symbols.
struct BatchedRule {
    rule: Arc<dyn Rule>,
    trace: Arc<Trace>,
    axis: Axis,
    name: Label,
    inputs: Vec<bool>,
    outputs: OnceLock<Vec<bool>>,
}

/// Whether `result` is staged, and computed from the operands of the function that is staged.
fn depends_on_operands(result: &Array) -> bool {
    let Array::Symbol(symbol) = result else { return false };
    match result.payload(symbol.trace()) {
        Some(Payload::Batch(examples)) => depends_on_operands(examples),
        _ => !symbol.sources().is_empty(),
    }
}

impl BatchedRule {
    fn wrap(&self, cx: &Cx, array: &Array, mapped: bool) -> Array {
        Batched { array: array.clone(), mapped }.into_array(cx, &self.trace)
    }

    /// The results to map, when it is not known which tangents differ. A shared float stays so only
    /// if it `follows` from shared operands, beside results that account for the mapped ones.
    /// Otherwise it is likely to be there for the rule's sake, as in a straight-through estimator.
    fn foreseen(&self, results: &[Batched], follows: impl Fn(&Array) -> bool) -> Vec<bool> {
        let any_mapped = results.iter().any(|result| result.mapped);
        let may_differ = |x: &Array| match any_mapped {
            true => !follows(x),
            false => self.inputs.contains(&true),
        };
        let flag =
            |x: &Batched| x.mapped || x.array.dtype().is(Kinds::INEXACT) && may_differ(&x.array);
        results.iter().map(flag).collect()
    }

    /// A result or a tangent as it was settled to be. One that is mapped, but was settled to be
    /// shared, is the same for all examples.
    fn settled(&self, cx: &Cx, result: &Batched, mapped: bool) -> Result<Array> {
        if mapped || !result.mapped {
            return result.spread_if(cx, &self.axis, mapped);
        }
        let ty = result.array.ty().with_shape(&result.array.shape()[1..]);
        if self.axis.size == Dim::ZERO {
            return cx.zeros(&ty);
        }
        let first = Gather { axes: vec![0], window: vec![Dim::ONE] };
        cx.reshape(&cx.apply(first, &[&result.array, &Array::literal(0, DType::I32)])?, ty.shape)
    }

    fn call(&self, cx: &Cx, function: CustomBody<'_>, operands: &[Array]) -> Result<Vec<Array>> {
        let examples = operands.iter().zip(&self.inputs).map(|(x, &flag)| self.wrap(cx, x, flag));
        let results = function(&cx.enter(&self.trace), examples.collect())?;
        let results: Vec<_> = results.iter().map(|x| Batched::of(&self.trace, x)).collect();
        let flags = self.outputs.get_or_init(|| match cx.is_eager() {
            true => batch::mapped_flags(&results),
            false => self.foreseen(&results, depends_on_operands),
        });
        results.iter().zip(flags).map(|(x, &flag)| self.settled(cx, x, flag)).collect()
    }
}

/// Whether `a` is `b` handed back.
fn is_same(a: &Array, b: &Array) -> bool {
    match (a, b) {
        (Array::Value(a), Array::Value(b)) => a.address() == b.address(),
        _ => a.identity().is_some() && a.identity() == b.identity(),
    }
}

impl Rule for BatchedRule {
    fn provenance(&self) -> Result<Provenance> {
        Ok(self.rule.provenance()?.varied((&self.axis, &self.inputs, self.outputs.get())))
    }

    fn apply(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>> {
        let example = |(dual, &mapped): (&Dual, &bool)| Dual {
            primal: self.wrap(cx, &dual.primal, mapped),
            tangent: dual.tangent.as_ref().map(|tangent| self.wrap(cx, tangent, mapped)),
        };
        let examples: Vec<_> = operands.iter().zip(&self.inputs).map(example).collect();
        let results = self.rule.apply(&cx.enter(&self.trace), &examples)?;
        let unwrap = |array: &Array| Batched::of(&self.trace, array);
        let primals: Vec<_> = results.iter().map(|dual| unwrap(&dual.primal)).collect();
        let tangent_of = |dual: &Dual| {
            dual.tangent.as_ref().filter(|_| dual.primal.dtype().is(Kinds::INEXACT)).map(unwrap)
        };
        let tangents: Vec<_> = results.iter().map(tangent_of).collect();
        let differs = |(primal, tangent): (&Batched, &Option<Batched>)| {
            primal.mapped || tangent.as_ref().is_some_and(|tangent| tangent.mapped)
        };
        let differ: Vec<_> = primals.iter().zip(&tangents).map(differs).collect();
        // The tangents of a reverse rule are all mapped, since its pullback has yet to be seen.
        let is_exact =
            differ == batch::mapped_flags(&primals) || self.rule.provenance()?.is_forward;
        let flags = self.outputs.get_or_init(|| match is_exact {
            true => differ.clone(),
            false => self.foreseen(&primals, |x| operands.iter().any(|y| is_same(x, &y.primal))),
        });
        let is_mapped = self.inputs.contains(&true) || flags.contains(&true);
        ensure!(
            is_mapped || !differ.contains(&true),
            Type,
            "a custom derivative rule closes over a vmapped value that its function does not use.\n\
             Fix: pass that value as an argument."
        );
        let settle = |((primal, tangent), &flag): ((&Batched, &Option<Batched>), &bool)| {
            ensure!(
                flag || !is_exact || primal.mapped || !differs((primal, tangent)),
                Type,
                "under vmap, a result of `{}` is the same for all examples, but its custom rule \
                 gives it a tangent that is not.\nFix: map the arguments that this result comes from.",
                self.name.function()
            );
            let tangent = tangent.as_ref().map(|x| self.settled(cx, x, flag)).transpose()?;
            Ok(Dual { primal: self.settled(cx, primal, flag)?, tangent })
        };
        ensure!(
            flags.len() == primals.len(),
            Type,
            "the derivative rule of `{}` returns {} arrays, but the function returns {}.",
            self.name.function(),
            primals.len(),
            flags.len()
        );
        primals.iter().zip(&tangents).zip(flags).map(settle).collect()
    }
}

pub(super) fn batched_call(
    cx: &Cx,
    label: &Label,
    trace: &Arc<Trace>,
    axis: &Axis,
    function: CustomBody<'_>,
    rule: Arc<dyn Rule>,
    operands: &[Batched],
) -> Result<Vec<Batched>> {
    let rule = Arc::new(BatchedRule {
        rule,
        trace: trace.clone(),
        axis: axis.clone(),
        name: label.clone(),
        inputs: batch::mapped_flags(operands),
        outputs: OnceLock::new(),
    });
    let function = |cx: &Cx, arrays: Vec<Array>| rule.call(cx, function, &arrays);
    let arrays = operands.iter().map(|operand| operand.array.clone()).collect();
    let results = custom_call(cx, label, &function, rule.clone(), arrays)?;
    Ok(batch::flagged(results, rule.outputs.get().map_or(&[], Vec::as_slice)))
}
