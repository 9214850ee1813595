//! Functions with a derivative rule of the user's own, under vmap.
//!
//! Which results are mapped is settled by the function or by the rule, whichever runs first. A
//! result that is the same for all examples is repeated for each if its derivatives may differ.

use std::sync::{Arc, OnceLock};

use super::custom::CustomBody;
use super::{Gather, Provenance, Rule, custom_call};
use crate::array::Payload;
use crate::context::Trace;
use crate::transform::batch::Spread;
use crate::transform::{Axis, Batched, Dual};
use crate::{Array, Cx, DType, Dim, Kinds, Label, Result, ensure};

/// The function and the rule both re-enter the vmap's own trace, so that they may close over its
/// symbols.
struct BatchedRule {
    rule: Arc<dyn Rule>,
    trace: Arc<Trace>,
    axis: Axis,
    name: Label,
    inputs: Vec<Spread>,
    outputs: OnceLock<Vec<Spread>>,
}

/// Whether `result` is staged, and computed from the operands of the function that is staged.
fn depends_on_operands(result: &Array) -> bool {
    let Array::Symbol(symbol) = result else { return false };
    match result.payload(symbol.trace()) {
        Some(Payload::Batch { examples, .. }) => depends_on_operands(examples),
        _ => !symbol.sources().is_empty(),
    }
}

fn any_mapped(spreads: &[Spread]) -> bool {
    spreads.iter().any(|spread| *spread != Spread::Shared)
}

impl BatchedRule {
    fn spread(&self, array: &Array) -> Spread {
        Spread::of(&self.trace, array)
    }

    /// How to spread results whose derivatives are not known yet. A backward rule may do anything
    /// with a cotangent, so it needs each example's. A forward rule's tangents can be checked later,
    /// so there a float stays shared if it comes from shared operands, beside results that account
    /// for the mapped ones. Any other is likely to be there for the rule's sake, as in a
    /// straight-through estimator.
    fn foreseen(&self, results: &[Array]) -> Result<Vec<Spread>> {
        let mut spreads: Vec<_> = results.iter().map(|x| self.spread(x)).collect();
        let is_mixed = any_mapped(&spreads);
        let is_open = |x: &Array| self.spread(x) == Spread::Shared && x.dtype().is(Kinds::INEXACT);
        if (is_mixed || any_mapped(&self.inputs)) && results.iter().any(is_open) {
            let may_stay = is_mixed && self.rule.provenance()?.is_forward;
            for (spread, x) in spreads.iter_mut().zip(results) {
                if is_open(x) && !(may_stay && depends_on_operands(x)) {
                    *spread = Spread::Repeated;
                }
            }
        }
        Ok(spreads)
    }

    /// A result or a tangent as it was settled to be. One that is mapped, but was settled to be
    /// shared, must be the same for all examples.
    fn settled(&self, cx: &Cx, result: &Array, spread: Spread) -> Result<Array> {
        let (examples, mapped) = (Batched::of(&self.trace, result), spread != Spread::Shared);
        if mapped || !examples.mapped {
            return examples.spread_if(cx, &self.axis, mapped);
        }
        if self.axis.size == Dim::ZERO {
            return cx.zeros(result.ty());
        }
        let first = Gather { axes: vec![0], window: vec![Dim::ONE] };
        let first = cx.apply(first, &[&examples.array, &Array::literal(0, DType::I32)])?;
        cx.reshape(&first, result.shape().clone())
    }

    fn call(&self, cx: &Cx, function: CustomBody<'_>, operands: Vec<Array>) -> Result<Vec<Array>> {
        let examples = self.wrap(cx, operands, &self.inputs);
        let results = function(&cx.enter(&self.trace), examples)?;
        let spreads = match cx.is_eager() {
            true => results.iter().map(|x| self.spread(x)).collect(),
            false => self.foreseen(&results)?,
        };
        let spreads = self.outputs.get_or_init(|| spreads);
        results.iter().zip(spreads).map(|(x, &spread)| self.settled(cx, x, spread)).collect()
    }

    fn wrap(&self, cx: &Cx, arrays: Vec<Array>, spreads: &[Spread]) -> Vec<Array> {
        arrays.into_iter().zip(spreads).map(|(x, spread)| spread.wrap(cx, &self.trace, x)).collect()
    }

    fn tangent_differs(&self, result: &Dual) -> bool {
        float_tangent(result).is_some_and(|tangent| self.spread(tangent) == Spread::Mapped)
    }

    /// How to spread the results of a rule that runs before its function.
    fn observed(&self, results: &[Dual]) -> Result<Vec<Spread>> {
        let primals: Vec<_> = results.iter().map(|dual| dual.primal.clone()).collect();
        let mut spreads: Vec<_> = primals.iter().map(|x| self.spread(x)).collect();
        if spreads.iter().all(|spread| *spread == Spread::Mapped) {
            return Ok(spreads);
        }
        // The tangents of a reverse rule are mapped whether they differ or not.
        let differing = match self.rule.provenance()?.is_forward {
            true => Spread::Mapped,
            false => {
                spreads = self.foreseen(&primals)?;
                Spread::Repeated
            }
        };
        for (spread, result) in spreads.iter_mut().zip(results) {
            if *spread == Spread::Shared && self.tangent_differs(result) {
                *spread = differing;
            }
        }
        Ok(spreads)
    }
}

fn float_tangent(dual: &Dual) -> Option<&Array> {
    dual.tangent.as_ref().filter(|_| dual.primal.dtype().is(Kinds::INEXACT))
}

impl Rule for BatchedRule {
    fn provenance(&self) -> Result<Provenance> {
        Ok(self.rule.provenance()?.varied((&self.axis, &self.inputs, self.outputs.get())))
    }

    fn apply(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>> {
        let example = |(dual, &spread): (&Dual, &Spread)| {
            let mapped = spread != Spread::Shared;
            let tangent = |array| Batched { array, mapped }.into_array(cx, &self.trace);
            Dual {
                primal: spread.wrap(cx, &self.trace, dual.primal.clone()),
                tangent: dual.tangent.clone().map(tangent),
            }
        };
        let examples: Vec<_> = operands.iter().zip(&self.inputs).map(example).collect();
        let results = self.rule.apply(&cx.enter(&self.trace), &examples)?;
        let spreads = self.observed(&results)?;
        let differ = any_mapped(&spreads);
        let spreads = self.outputs.get_or_init(|| spreads);
        ensure!(
            !differ || any_mapped(&self.inputs) || any_mapped(spreads),
            Type,
            "a custom derivative rule closes over a vmapped value that its function does not use.\n\
             Fix: pass that value as an argument."
        );
        ensure!(
            spreads.len() == results.len(),
            Type,
            "the derivative rule of `{}` returns {} arrays, but the function returns {}.",
            self.name.function(),
            results.len(),
            spreads.len()
        );
        let settle = |(result, &spread): (&Dual, &Spread)| {
            ensure!(
                spread != Spread::Shared || !self.tangent_differs(result),
                Type,
                "under vmap, a result of `{}` is the same for all examples, but its custom rule \
                 gives it a tangent that is not.\nFix: map the arguments that this result comes from.",
                self.name.function()
            );
            let tangent = float_tangent(result).map(|x| self.settled(cx, x, spread)).transpose()?;
            Ok(Dual { primal: self.settled(cx, &result.primal, spread)?, tangent })
        };
        results.iter().zip(spreads).map(settle).collect()
    }
}

/// `operands` and the results are as the function under `trace` sees them.
pub(super) fn batched_call(
    cx: &Cx,
    label: &Label,
    trace: &Arc<Trace>,
    axis: &Axis,
    function: CustomBody<'_>,
    rule: Arc<dyn Rule>,
    operands: &[Array],
) -> Result<Vec<Array>> {
    let rule = Arc::new(BatchedRule {
        rule,
        trace: trace.clone(),
        axis: axis.clone(),
        name: label.clone(),
        inputs: operands.iter().map(|operand| Spread::of(trace, operand)).collect(),
        outputs: OnceLock::new(),
    });
    let function = |cx: &Cx, arrays| rule.call(cx, function, arrays);
    let arrays = operands.iter().map(|operand| Batched::of(trace, operand).array).collect();
    let results = custom_call(cx, label, &function, rule.clone(), arrays)?;
    Ok(rule.wrap(cx, results, rule.outputs.get().map_or(&[], Vec::as_slice)))
}
