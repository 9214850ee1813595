//! Splitting a computation into what can run now and what waits for unknown inputs.

use std::sync::Arc;

use super::{Closed, Stage, StageCell, inverted, merged, picked, replay, trace, widen};
use crate::context::{Role, Trace};
use crate::primitives::{Broadcast, CustomLinear};
use crate::{Array, Cx, Label, Literal, Op, Program, Result, Type, inline_calls};

/// The handle on a recording that a primitive's `split` rule gets.
pub struct Recorder {
    below: Cx,
    inside: Cx,
    trace: Arc<Trace>,
}

impl Recorder {
    fn new(below: &Cx, trace: &Arc<Trace>) -> Self {
        Self { below: below.clone(), inside: below.enter(trace), trace: trace.clone() }
    }

    /// Runs operations whose operands are all known, and splits or records the others.
    pub fn cx(&self) -> &Cx {
        &self.inside
    }

    pub(crate) fn is_unknown(&self, array: &Array) -> bool {
        array.payload(&self.trace).is_some()
    }

    pub(crate) fn unknown(&self, arrays: &[&Array]) -> Vec<bool> {
        arrays.iter().map(|array| self.is_unknown(array)).collect()
    }

    /// Writes the operation down whole.
    pub(crate) fn record(&self, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        Stage::append(&self.below, &self.trace, op, operands)
    }

    pub(crate) fn record_all(&self, op: impl Into<Op>, operands: &[Array]) -> Result<Vec<Array>> {
        self.record(&op.into(), &operands.iter().collect::<Vec<_>>())
    }

    /// Zeros that take no memory until the record is run.
    pub(crate) fn zeros(&self, ty: &Type) -> Result<Array> {
        let zero = Array::Literal(Literal::new(0, ty.dtype, ty.weak));
        Ok(self.record_all(Broadcast { shape: ty.shape.clone() }, &[zero])?.swap_remove(0))
    }
}

pub(crate) fn bind(
    below: &Cx,
    trace: &Arc<Trace>,
    op: &Op,
    operands: &[&Array],
) -> Result<Vec<Array>> {
    // Even a tangent can be known, if a custom rule wrote it as zeros.
    let is_known = operands.iter().all(|operand| operand.payload(trace).is_none());
    if is_known && !op.contains(CustomLinear::cannot_run) {
        return below.bind(op, operands);
    }
    op.split(&Recorder::new(below, trace), op, operands)
}

/// Runs `function` on unknown arrays of the given types, and returns what had to wait for them.
/// The known arrays that it needs, the residuals, are what the result captured.
pub fn record(
    cx: &Cx,
    label: Label,
    types: &[Type],
    function: impl FnOnce(&Recorder, Vec<Array>) -> Result<Vec<Array>>,
) -> Result<Closed> {
    let trace = Trace::new(label, Role::Record(StageCell::default()));
    let outputs = function(&Recorder::new(cx, &trace), Stage::inputs(cx, &trace, types)?)?;
    let Closed { program, captured } = Stage::finish(cx, &trace, &outputs)?;
    let program = program.pruned(&vec![true; outputs.len()]);
    let mut needed = program.used_inputs();
    needed[captured.len()..].fill(true);
    Ok(Closed {
        captured: picked(&captured, &needed),
        program: Arc::new(program.with_inputs(&needed).verified_after("splitting")),
    })
}

/// A body in two parts.
pub(crate) struct Halves {
    /// From the known inputs to the known outputs, then the residuals.
    pub known: Arc<Program>,
    /// From the residuals, then the unknown inputs, to the unknown outputs.
    pub unknown: Arc<Program>,
    /// Which of the body's outputs are unknown.
    pub flags: Vec<bool>,
}

impl Halves {
    pub fn known_results(&self) -> usize {
        self.flags.len() - self.unknown.outputs.len()
    }

    /// The known half with its calls inlined, which shows what each residual really depends on.
    pub fn known_inlined(&self) -> Result<Arc<Program>> {
        self.known.derived("inlined", || inline_calls(&self.known), |_| true)
    }

    /// The known half without the residuals.
    pub fn known_alone(&self) -> Program {
        self.known.pruned(&vec![true; self.known_results()])
    }
}

/// Outputs in `forced` count as unknown in any case; `forced` may be shorter than the outputs.
pub(crate) fn derive(body: &Program, inputs: &[bool], forced: &[bool]) -> Result<Arc<Halves>> {
    let halve = || {
        let types = body.input_types();
        let (mut flags, mut unknown) = (Vec::new(), Arc::default());
        let known = trace(
            &Cx::detached(),
            Label::internal(),
            &picked(&types, &inverted(inputs)),
            |cx, known| {
                let mut results = Vec::new();
                let waiting =
                    record(cx, Label::internal(), &picked(&types, inputs), |recorder, unknown| {
                        let outputs = replay(recorder.cx(), body, merged(inputs, unknown, known))?;
                        flags = outputs.iter().map(|output| recorder.is_unknown(output)).collect();
                        widen(&mut flags, forced);
                        results = picked(&outputs, &inverted(&flags));
                        Ok(picked(&outputs, &flags))
                    })?;
                unknown = waiting.program;
                Ok([results, waiting.captured].concat())
            },
        )?;
        Ok(Halves { known: known.program, unknown, flags })
    };
    body.derived(("split", inputs, forced), halve, |_| true)
}
