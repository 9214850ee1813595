//! A call of a Program. Transforming it gives calls of transformed Programs, so that `grad` and
//! `vmap` of a jitted function still run compiled code.

use std::sync::Arc;

use crate::op::Inline;
use crate::transform::{
    Axis, Batched, Dual, Operand, Recorder, batch, inverted, jvp, merged, owned, picked, placed,
    present, split, transpose_body,
};
use crate::{
    Array, Cx, Form, Op, Primitive, Program, Result, Tangent, Type, ensure, inline_calls, joined,
    primitive,
};

/// Each level of calls hands on the residuals of all the levels inside it, so calls that nest this
/// deeply are inlined before they are differentiated. Shallower ones keep their remembered
/// derivatives, which the functions of a library share.
const INLINE_FROM_DEPTH: usize = 6;

primitive! {
    Call("call") { body: Arc<Program> }
}

/// Binds a transformed body in the way that the original was bound.
pub(super) type Invoke<'a> = &'a dyn Fn(&Arc<Program>, &[Array]) -> Result<Vec<Array>>;

/// Checks operands against the inputs of a body.
pub(super) fn check_inputs(name: &str, body: &Program, operands: &[&Type]) -> Result<()> {
    let expected = body.inputs.iter().map(|var| &body.types[var.index()]);
    let fits = body.inputs.len() == operands.len()
        && expected.clone().zip(operands).all(|(a, b)| a.matches(b));
    ensure!(
        fits,
        Type,
        "{name} expected operands ({}), but got ({}).",
        joined(expected, ", "),
        joined(operands, ", ")
    );
    Ok(())
}

pub(super) fn jvp_of_call(
    cx: &Cx,
    body: &Arc<Program>,
    operands: &[Dual],
    invoke: Invoke<'_>,
) -> Result<Vec<Dual>> {
    let is_call = |op: &Op| op.downcast::<Call>().is_some();
    let is_deep = body.depth() >= INLINE_FROM_DEPTH
        && body.equations.iter().any(|equation| equation.op.contains(is_call));
    let body = match is_deep {
        true => body.derived("inlined", || inline_calls(body), |_| true)?,
        false => body.clone(),
    };
    let varying = jvp::varying(operands);
    let derived = jvp::derive(cx, &body, &varying, &[])?;
    let operands = derived.closed.operands(jvp::interleave(cx, operands, &varying)?);
    Ok(jvp::pair_up(invoke(&derived.closed.program, &operands)?, &derived.flags))
}

pub(super) fn transpose_of_call(
    cx: &Cx,
    body: &Program,
    operands: &[Operand],
    cotangents: &[Tangent],
    invoke: Invoke<'_>,
) -> Result<Vec<Tangent>> {
    let linear = Operand::linear_flags(operands);
    let derived = transpose_body(cx, body, &linear, &present(cotangents), &[])?;
    let mut arguments = Operand::all_known(operands);
    arguments.extend(cotangents.iter().flatten().cloned());
    let pulled = invoke(&derived.closed.program, &derived.closed.operands(arguments))?;
    Ok(merged(&linear, placed(&derived.flags, pulled), std::iter::repeat(None)))
}

pub(super) fn batch_of_call(
    cx: &Cx,
    body: &Program,
    axis: &Axis,
    operands: &[Batched],
    invoke: Invoke<'_>,
) -> Result<Vec<Batched>> {
    let derived = batch::derive(cx, axis, body, &batch::mapped_flags(operands), &[])?;
    let operands = derived.closed.operands(operands.iter().map(|operand| operand.array.clone()));
    Ok(batch::flagged(invoke(&derived.closed.program, &operands)?, &derived.flags))
}

impl Call {
    pub fn new(body: Arc<Program>) -> Self {
        Self { body }
    }
}

impl Cx {
    fn call(&self, body: &Arc<Program>, operands: &[Array]) -> Result<Vec<Array>> {
        self.bind_all(Call::new(body.clone()), operands)
    }
}

impl Primitive for Call {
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
        jvp_of_call(cx, &self.body, operands, &|body, x| cx.call(body, x))
    }

    fn split(&self, recorder: &Recorder, _: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        let (unknown, operands) = (recorder.unknown(operands), owned(operands));
        let halves = split::derive(&self.body, &unknown, &[])?;
        let mut known =
            recorder.cx().call(&halves.known, &picked(&operands, &inverted(&unknown)))?;
        let waiting =
            [known.split_off(halves.known_results()), picked(&operands, &unknown)].concat();
        let waiting = recorder.record_all(Self::new(halves.unknown.clone()), &waiting)?;
        Ok(merged(&halves.flags, waiting, known))
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        transpose_of_call(cx, &self.body, operands, cotangents, &|body, x| cx.call(body, x))
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        batch_of_call(cx, &self.body, axis, operands, &|body, x| cx.call(body, x))
    }
}
