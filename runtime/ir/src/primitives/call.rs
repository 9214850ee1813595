//! A call of a Program. Transforming it gives calls of transformed Programs, so that `grad` and
//! `vmap` of a jitted function still run compiled code.

use std::sync::Arc;

use super::Callback;
use crate::op::Inline;
use crate::primitive;
use crate::transform::{
    Axis, Batched, Dual, Operand, Recorder, batch, inverted, jvp, merged, owned, picked, placed,
    present, split, transpose_body,
};
use crate::{Array, Cx, Form, Op, Primitive, Program, Result, Tangent, Type, ensure, joined};

/// Below this many elements in all, intermediates are not worth computing twice, and the compiler
/// is left free to share them with the forward pass.
const RECOMPUTE_FROM: usize = 1 << 18;

primitive! {
    Call("call") {
        body: Arc<Program>,
        /// Reverse mode keeps only the operands, and computes the rest again.
        checkpoint: bool,
    }
}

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

impl Call {
    pub fn new(body: Arc<Program>) -> Self {
        Self { body, checkpoint: false }
    }

    fn with_body(&self, body: &Arc<Program>) -> Self {
        Self { body: body.clone(), checkpoint: self.checkpoint }
    }

    fn is_large(&self) -> bool {
        let elements =
            self.body.types.iter().map(|ty| ty.shape.elements().fixed().unwrap_or(RECOMPUTE_FROM));
        elements.fold(0, usize::saturating_add) >= RECOMPUTE_FROM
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
        let varying = jvp::varying(operands);
        let derived = jvp::derive(cx, &self.body, &varying, &[])?;
        let operands = derived.closed.operands(jvp::interleave(cx, operands, &varying)?);
        Ok(jvp::pair_up(
            cx.bind_all(self.with_body(&derived.closed.program), &operands)?,
            &derived.flags,
        ))
    }

    fn split(&self, recorder: &Recorder, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        let (unknown, operands) = (recorder.unknown(operands), owned(operands));
        let halves = split::derive(&self.body, &unknown, &[])?;
        let known_operands = picked(&operands, &inverted(&unknown));
        // Input that was read again might differ from what the results were computed from.
        if self.checkpoint && !op.contains(Callback::is_io) && !op.contains(Callback::is_draw) {
            let parts = || {
                Ok((
                    Arc::new(halves.known_alone()),
                    Arc::new(self.body.without_effects()?.pruned(&halves.flags)),
                ))
            };
            let parts = self.body.derived(("checkpoint", &unknown), parts, |_| true)?;
            let known = recorder.cx().bind_all(self.with_body(&parts.0), &known_operands)?;
            return Ok(merged(
                &halves.flags,
                recorder.record_all(self.with_body(&parts.1), &operands)?,
                known,
            ));
        }
        let mut known = recorder.cx().bind_all(self.with_body(&halves.known), &known_operands)?;
        let waiting =
            [known.split_off(halves.known_results()), picked(&operands, &unknown)].concat();
        Ok(merged(
            &halves.flags,
            recorder.record_all(self.with_body(&halves.unknown), &waiting)?,
            known,
        ))
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let linear = Operand::linear_flags(operands);
        let given = present(cotangents);
        let derived = transpose_body(cx, &self.body, &linear, &given, false)?;
        let mut arguments = Operand::all_known(operands);
        arguments.extend(cotangents.iter().flatten().cloned());
        if self.checkpoint && self.is_large() {
            arguments = cx.barrier(&arguments)?;
        }
        let pulled = cx.bind_all(
            self.with_body(&derived.closed.program),
            &derived.closed.operands(arguments),
        )?;
        Ok(merged(&linear, placed(&derived.flags, pulled), std::iter::repeat(None)))
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let derived = batch::derive(cx, axis, &self.body, &batch::mapped_flags(operands), &[])?;
        let operands =
            derived.closed.operands(operands.iter().map(|operand| operand.array.clone()));
        Ok(batch::flagged(
            cx.bind_all(self.with_body(&derived.closed.program), &operands)?,
            &derived.flags,
        ))
    }
}
