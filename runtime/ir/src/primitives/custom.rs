//! Functions with a derivative rule of the user's own.
//!
//! A reverse rule is a forward rule that ends in a `CustomLinear`, so one mechanism carries both
//! through staging and batching.

use std::sync::Arc;

use super::Provenance;
use super::call::check_inputs;
use super::custom_batch::batched_call;
use crate::context::{Role, Trace};
use crate::op::Inline;
use crate::param::Code;
use crate::transform::{Axis, Batched, Dual, Recorder, owned, types_of};
use crate::{
    Array, Cx, Error, Form, Label, Op, Primitive, Program, Result, Type, ensure, replay, trace,
};
use crate::{primitive, refs};

pub(super) type CustomBody<'a> = &'a dyn Fn(&Cx, Vec<Array>) -> Result<Vec<Array>>;

/// A forward derivative. It may run long after the call that it belongs to was traced.
pub trait Rule: Send + Sync {
    fn apply(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>>;

    fn provenance(&self) -> Result<Provenance> {
        Ok(Provenance::default())
    }
}

/// Calls `function`, except that derivatives use `rule`. Outside jit both run as plain code, on
/// concrete values.
pub fn custom_call(
    cx: &Cx,
    label: &Label,
    function: CustomBody<'_>,
    rule: Arc<dyn Rule>,
    operands: Vec<Array>,
) -> Result<Vec<Array>> {
    let Some((top, below)) = cx.top() else { return function(cx, operands) };
    let any_own = operands.iter().any(|operand| operand.payload(top).is_some());
    match &top.role {
        Role::Stage(_) | Role::Open(_) => {
            let body = trace(cx, label.clone(), &types_of(&operands), function)?;
            let captured = body.captured.iter().map(|x| x.identity().map(|_| x.clone())).collect();
            let rule: Arc<dyn Rule> = Arc::new(ClosedRule {
                rule,
                captured,
                name: label.function(),
                results: body.program.output_types(),
            });
            cx.bind_all(
                CustomCall { body: body.program.clone(), rule: Code::new(rule) },
                &body.operands(operands),
            )
        }
        Role::Jvp if any_own || operands.iter().any(|x| refs::has_tangent(top, x)) => {
            let results = refs::apply_rule(top, &below, &*rule, &operands)?;
            let arrays = results
                .iter()
                .flat_map(|dual| [Some(&dual.primal), dual.tangent.as_ref()])
                .flatten();
            arrays.into_iter().try_for_each(|array| below.check_visible(array))?;
            results.into_iter().map(|dual| dual.into_array(&below, top)).collect()
        }
        Role::Record(_) if any_own => function(cx, operands),
        Role::Devices(_) => function(cx, operands),
        Role::Fold if !operands.iter().any(|x| matches!(x, Array::Symbol(_))) => {
            function(cx, operands)
        }
        Role::Jvp | Role::Record(_) | Role::Fold => {
            custom_call(&below, label, function, rule, operands)
        }
        Role::Batch(axis) => batched_call(&below, label, top, axis, function, rule, &operands),
        Role::StandIn(_) => {
            let swap =
                |arrays: &[Array]| arrays.iter().map(|array| top.stand_in(array).clone()).collect();
            let function = |cx: &Cx, operands| Ok(swap(&function(&cx.enter(top), operands)?));
            custom_call(
                &below,
                label,
                &function,
                Arc::new(StandInRule { rule, trace: top.clone() }),
                swap(&operands),
            )
        }
    }
}

/// The rule of a staged call, whose leading operands are what its function captured.
struct ClosedRule {
    rule: Arc<dyn Rule>,
    captured: Vec<Option<Array>>,
    name: String,
    results: Vec<Type>,
}

impl Rule for ClosedRule {
    fn provenance(&self) -> Result<Provenance> {
        Ok(self.rule.provenance()?.closed(&self.name, self.captured.len()))
    }

    fn apply(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>> {
        let (captured, own) = operands.split_at(self.captured.len());
        let name = &self.name;
        if captured.iter().any(|dual| dual.tangent.is_some()) {
            return Err(Error::ClosedOver { function: name.clone() });
        }
        let pairs = self
            .captured
            .iter()
            .zip(captured)
            .filter_map(|(symbol, dual)| Some((symbol.clone()?, dual.primal.clone())));
        let trace = Trace::new(Label::internal(), Role::StandIn(pairs.collect()));
        let results = StandInRule { rule: self.rule.clone(), trace }.apply(cx, own)?;
        // Sizes that were named when the function was staged are numbers by now.
        let agrees =
            |(dual, ty): (&Dual, &Type)| dual.primal.ty().matches(ty) || !ty.shape.is_fixed();
        ensure!(
            results.len() == self.results.len() && results.iter().zip(&self.results).all(agrees),
            Type,
            "the derivative rule of `{name}` returns ({}), but the function returns ({}).",
            crate::joined(results.iter().map(|dual| dual.primal.ty()), ", "),
            crate::joined(&self.results, ", ")
        );
        Ok(results)
    }
}

struct StandInRule {
    rule: Arc<dyn Rule>,
    trace: Arc<Trace>,
}

impl Rule for StandInRule {
    fn provenance(&self) -> Result<Provenance> {
        self.rule.provenance()
    }

    fn apply(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>> {
        let swap = |array: &Array| self.trace.stand_in(array).clone();
        let results = self.rule.apply(&cx.enter(&self.trace), operands)?;
        Ok(results
            .iter()
            .map(|dual| Dual {
                primal: swap(&dual.primal),
                tangent: dual.tangent.as_ref().map(swap),
            })
            .collect())
    }
}

primitive! {
    /// A staged [`custom_call`].
    CustomCall("custom_call") { body: Arc<Program>, rule: Code<dyn Rule> }
}

impl Primitive for CustomCall {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        check_inputs(Self::NAME, &self.body, operands)?;
        Ok(self.body.output_types())
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn inline(&self) -> Result<Inline<'_>> {
        Ok(Inline::Body(&self.body))
    }

    fn programs(&self) -> Vec<&Program> {
        vec![&self.body]
    }

    fn jvp(&self, cx: &Cx, _: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        self.rule.get().apply(cx, operands)
    }

    /// Applied to tangents, it is the function that gets transposed, not the rule.
    fn split(&self, recorder: &Recorder, _: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        replay(recorder.cx(), &self.body, owned(operands))
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let trace = Trace::new(Label::internal(), Role::Batch(axis.clone()));
        let function = |cx: &Cx, arrays| replay(cx, &self.body, arrays);
        let operands: Vec<_> = operands.iter().map(|x| x.clone().into_array(cx, &trace)).collect();
        let (label, rule) = (Label::internal(), self.rule.get().clone());
        let results = batched_call(cx, &label, &trace, axis, &function, rule, &operands)?;
        Ok(results.iter().map(|result| Batched::of(&trace, result)).collect())
    }
}
