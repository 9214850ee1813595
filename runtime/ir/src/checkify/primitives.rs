//! The operations that `checkify` looks for.

use std::sync::Arc;

use super::outcome::held_constant;
use super::{Failure, Outcome};
use crate::context::Role;
use crate::primitives::{Callback, CallbackBatching, Code, Cond, HostFunction, exactly};
use crate::transform::{Axis, Batched, Dual, types_of};
use crate::{
    Array, Cx, DType, Dim, Form, Inline, Label, Op, Primitive, Program, Result, Shape, Type,
    ensure, primitive, trace,
};

primitive! {
    @unlisted
    /// Operands: `masks` flags that must all be set for it to count, then a code and a payload.
    Check("check") {
        failures: Code<[Failure]>,
        report: Code<dyn HostFunction>,
        /// It does nothing without `checkify`.
        debug: bool,
        masks: usize,
        /// What runs if no `checkify` takes it out: a call of `report`, unless the code is 0.
        body: Arc<Program>,
    }
}

impl Check {
    /// `arrays` are a code and a payload, which may have leading axes for examples. `report` gets
    /// those of one example that failed.
    pub fn bind(
        cx: &Cx,
        failures: Code<[Failure]>,
        report: Code<dyn HostFunction>,
        debug: bool,
        arrays: Vec<Array>,
    ) -> Result<()> {
        let is_code = arrays.first().is_some_and(|code| {
            let has_examples = |x: &Array| x.shape().starts_with(code.shape());
            code.dtype() == DType::I32 && arrays.iter().all(has_examples)
        });
        let mut slots = failures.get().iter().flat_map(|failure| &failure.slots);
        ensure!(
            is_code && slots.all(|slot| slot + 1 < arrays.len()),
            Type,
            "{}the arrays of this Error have been changed.\n\
             Fix: leave it out of tree maps that do more than move or index arrays.",
            cx.site()
        );
        let outcome = Outcome::new(failures.get().to_vec(), arrays).of_any_example(cx)?;
        if !outcome.failures.is_empty() {
            let arrays = outcome.arrays();
            let body = reporting(&report, 0, &types_of(&arrays))?;
            cx.bind_all(Self { failures, report, debug, masks: 0, body }, &arrays)?;
        }
        Ok(())
    }

    pub fn is(op: &Op) -> bool {
        op.downcast::<Self>().is_some()
    }

    /// One whose body has been given a new first input, made to take that as a mask.
    pub(crate) fn with_mask(&self) -> Result<Self> {
        let (failures, report, masks) =
            (self.failures.clone(), self.report.clone(), self.masks + 1);
        let body = reporting(&report, masks, &self.body.input_types())?;
        Ok(Self { failures, report, debug: self.debug, masks, body })
    }

    pub(super) fn outcome(&self, cx: &Cx, operands: Vec<Array>) -> Result<Outcome> {
        let arrays = held_constant(cx, &with_code_masked(cx, self.masks, operands)?)?;
        Ok(Outcome::new(self.failures.get().to_vec(), arrays))
    }
}

/// The code and the payload, from the operands of a check.
fn with_code_masked(cx: &Cx, masks: usize, mut operands: Vec<Array>) -> Result<Vec<Array>> {
    let mut arrays = operands.split_off(masks);
    for mask in &operands {
        arrays[0] = cx.masked(mask, &arrays[0])?;
    }
    Ok(arrays)
}

/// The body of a check.
fn reporting(
    report: &Code<dyn HostFunction>,
    masks: usize,
    types: &[Type],
) -> Result<Arc<Program>> {
    let closed = trace(&Cx::detached(), Label::internal(), types, |cx, operands| {
        let arrays = with_code_masked(cx, masks, operands)?;
        let (function, batching) = (report.clone(), CallbackBatching::Sequential);
        let call = Callback { function, results: Vec::new(), effects: true, batching };
        let failed = trace(cx, Label::internal(), &[], |cx, _| cx.bind_all(call, &arrays))?;
        let passed = trace(cx, Label::internal(), &[], |_, _| Ok(Vec::new()))?;
        Cond::bind(cx, &arrays[0], &[&passed, &failed], Vec::new())
    })?;
    Ok(closed.program)
}

impl Primitive for Check {
    fn infer(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(Vec::new())
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn inline(&self) -> Result<Inline<'_>> {
        Ok(if self.debug { Inline::Operands } else { Inline::Body(&self.body) })
    }

    fn programs(&self) -> Vec<&Program> {
        vec![&self.body]
    }

    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        cx.bind(op, &operands.iter().map(|operand| &operand.primal).collect::<Vec<_>>())?;
        Ok(Vec::new())
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let arrays = operands.iter().map(|x| x.spread(cx, axis)).collect::<Result<_>>()?;
        let arrays = with_code_masked(cx, self.masks, arrays)?;
        Self::bind(cx, self.failures.clone(), self.report.clone(), self.debug, arrays)?;
        Ok(Vec::new())
    }
}

primitive! {
    @unlisted
    /// Its operand, an index that is about to be clamped, after which no check could fault it. It
    /// starts a `window` along `axis` of an array of this `shape`.
    IndexUse("index_use") { shape: Shape, axis: usize, window: Dim }
}

impl Primitive for IndexUse {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        ensure!(self.axis < self.shape.len(), Value, "there is no axis {} to index.", self.axis);
        Ok(vec![exactly::<1>(Self::NAME, operands)?[0].clone()])
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn inline(&self) -> Result<Inline<'_>> {
        Ok(Inline::Operands)
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        Ok(vec![Batched::mapped(cx.apply(op.clone(), &[&operands[0].array])?)])
    }
}

impl Cx {
    /// `index`, marked for index checks if it may yet meet them.
    pub fn index_use(&self, index: Array, shape: Shape, axis: usize, window: Dim) -> Result<Array> {
        match self.traces().any(|trace| matches!(trace.role, Role::Stage(_))) {
            true => self.apply(IndexUse { shape, axis, window }, &[&index]),
            false => Ok(index),
        }
    }
}
