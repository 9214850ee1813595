//! Primitives that are defined outside the runtime, each with rules of its own.
//!
//! Transformations see one whole. Where it is staged, its lowering is traced into a body, which
//! takes its place before the Program is compiled, and so fuses like any other code.

use std::sync::Arc;

use super::call::check_inputs;
use super::{Call, CustomCall, Provenance, Rule};
use crate::context::Role;
use crate::op::Inline;
use crate::param::Code;
use crate::splice::{Replacement, Rewrite, rewritten};
use crate::transform::{Axis, Batched, Dual, Operand, owned, types_of};
use crate::{
    Array, Atom, Closed, Cx, Error, Form, Op, Primitive, Program, Result, Site, Tangent, Type,
    bail, inline_bodies, primitive, replay,
};

/// A primitive together with the parameters of one use. Its rules may run long after that use.
pub trait Definition: std::any::Any + Send + Sync {
    /// No operand is a symbol.
    fn evaluate(&self, cx: &Cx, operands: Vec<Array>) -> Result<Vec<Array>>;

    /// The types of the results, and the body that computes them or the reason why none does.
    /// The body captures only concrete values.
    fn stage(&self, cx: &Cx, operands: &[Type]) -> Result<(Vec<Type>, Result<Closed, String>)>;

    fn jvp(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>>;

    fn transpose(
        &self,
        cx: &Cx,
        operands: &[Operand],
        results: &[Type],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>>;

    fn batch(&self, cx: &Cx, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>>;
}

/// Applies the primitive `name`. Only a Program needs its body, so the other transformations
/// go straight to its rules.
pub fn bind_defined(
    cx: &Cx,
    name: &Arc<str>,
    definition: &Arc<dyn Definition>,
    operands: Vec<Array>,
) -> Result<Vec<Array>> {
    let is_concrete = !operands.iter().any(|operand| matches!(operand, Array::Symbol(_)));
    let staged = |operands: Vec<Array>| {
        let (results, body) = definition.stage(cx, &types_of(&operands))?;
        let (body, captured, flaw) = match body {
            Ok(Closed { program, captured }) => (Some(program), captured, None),
            Err(flaw) => (None, Vec::new(), Some(flaw.into())),
        };
        let (primitive, definition) = (name.clone(), Code::new(definition.clone()));
        let op = Defined { primitive, definition, captured: captured.len(), results, body, flaw };
        cx.bind_all(op, &[captured, operands].concat())
    };
    let Some((top, below)) = cx.top() else {
        return if is_concrete { definition.evaluate(cx, operands) } else { staged(operands) };
    };
    let any_own = operands.iter().any(|operand| operand.payload(top).is_some());
    match &top.role {
        Role::Stage(_) | Role::Open(_) | Role::Devices(_) => staged(operands),
        Role::Record(_) if any_own => staged(operands),
        Role::Jvp if any_own => {
            let duals: Vec<_> = operands.iter().map(|operand| Dual::of(top, operand)).collect();
            let results = definition.jvp(&below, &duals)?;
            results.into_iter().map(|dual| dual.into_array(&below, top)).collect()
        }
        // A primitive may act along an axis that has a name, even with no mapped operand.
        Role::Batch(axis) if any_own || axis.name.is_some() => {
            let operands: Vec<_> = operands.iter().map(|x| Batched::of(top, x)).collect();
            let results = definition.batch(&below, axis, &operands)?;
            Ok(results.into_iter().map(|result| result.into_array(&below, top)).collect())
        }
        Role::Fold if is_concrete => definition.evaluate(cx, operands),
        Role::StandIn(_) => {
            let swapped = operands.iter().map(|operand| top.stand_in(operand).clone()).collect();
            bind_defined(&below, name, definition, swapped)
        }
        Role::Record(_) | Role::Jvp | Role::Batch(_) | Role::Fold => {
            bind_defined(&below, name, definition, operands)
        }
    }
}

/// For an operation on concrete arrays that failed with `error`. If that is for want of a body, it
/// runs one equation at a time, unless the user asked to compile it, with `jit` or control flow.
#[cold]
pub(crate) fn run_uncompiled(
    cx: &Cx,
    op: &Op,
    operands: &[&Array],
    error: Error,
) -> Result<Vec<Array>> {
    let lacks_body = |op: &Op| op.downcast::<Defined>().is_some_and(|op| op.body.is_none());
    let is_jitted = op.downcast::<Call>().is_some_and(|call| call.body.name().is_some());
    if !matches!(error, Error::Unsupported(_)) || is_jitted || !op.contains(lacks_body) {
        return Err(error);
    }
    match (op.inline(), op.downcast::<Defined>()) {
        (Ok(Inline::Body(body)), _) => replay(cx, body, owned(operands)),
        (_, Some(defined)) => defined.definition.get().evaluate(cx, owned(operands)),
        _ => Err(error),
    }
}

primitive! {
    @unlisted
    /// A staged [`bind_defined`].
    Defined("defined") {
        primitive: Arc<str>,
        definition: Code<dyn Definition>,
        /// How many leading operands are constants that the body captured. The rules never see
        /// them: whatever they bind captures its own.
        captured: usize,
        results: Vec<Type>,
        body: Option<Arc<Program>>,
        /// Why there is no body. That is an error only if a Program comes to run the operation.
        flaw: Option<Arc<str>>,
    }
}

impl Primitive for Defined {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        self.body.iter().try_for_each(|body| check_inputs(&self.primitive, body, operands))?;
        Ok(self.results.clone())
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn inline(&self) -> Result<Inline<'_>> {
        match &self.body {
            Some(body) => Ok(Inline::Body(body)),
            None => bail!(Unsupported, "{}", self.flaw.as_deref().unwrap_or_default()),
        }
    }

    fn programs(&self) -> Vec<&Program> {
        self.body.as_deref().into_iter().collect()
    }

    /// Only its batching rule knows.
    fn uses_axis(&self, _: &str) -> bool {
        true
    }

    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let own = &operands[self.captured..];
        if own.iter().any(|dual| dual.tangent.is_some()) {
            return self.definition.get().jvp(cx, own);
        }
        let primals: Vec<_> = operands.iter().map(|dual| &dual.primal).collect();
        Ok(cx.bind(op, &primals)?.into_iter().map(Dual::constant).collect())
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let own = &operands[self.captured..];
        let pulled = self.definition.get().transpose(cx, own, &self.results, cotangents)?;
        Ok([vec![None; self.captured], pulled].concat())
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        self.definition.get().batch(cx, axis, &operands[self.captured..])
    }
}

/// The Program with each defined primitive as a call of its body that keeps its forward derivative,
/// which is how a saved model holds it.
pub fn without_definitions(program: &Program) -> Result<Program> {
    rewritten(program, &mut ToCustomCall)
}

struct ToCustomCall;

impl Rewrite for ToCustomCall {
    fn replace<'a>(&mut self, op: &'a Op, operands: &[&Type]) -> Result<Option<Replacement<'a>>> {
        let Some(defined) = op.downcast::<Defined>() else { return Ok(None) };
        let Inline::Body(body) = defined.inline()? else { return Ok(None) };
        let rule: Arc<dyn Rule> = Arc::new(DefinedRule(op.clone()));
        let call = CustomCall { body: Arc::new(inline_bodies(body)?), rule: Code::new(rule) };
        let mut program = Program::default();
        let inputs = operands.iter().map(|&ty| Atom::Var(program.add_input(ty.clone())));
        let inputs = inputs.collect();
        let outputs = program.push(call.into(), inputs, Site::NONE)?;
        program.outputs = outputs.into_iter().map(Atom::Var).collect();
        Ok(Some(Replacement::Made(Arc::new(program))))
    }
}

struct DefinedRule(Op);

impl Rule for DefinedRule {
    fn apply(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>> {
        self.0.jvp(cx, &self.0, operands)
    }

    fn provenance(&self) -> Result<Provenance> {
        let closed = |op: &Defined| Provenance::default().closed(&op.primitive, op.captured);
        Ok(self.0.downcast().map(closed).unwrap_or_default())
    }
}
