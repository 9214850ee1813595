//! A call whose intermediates reverse mode computes again, but for those that a policy keeps.

use std::sync::Arc;

use super::call::{batch_of_call, check_inputs, jvp_of_call, transpose_of_call};
use super::{exactly, only};
use crate::op::{Inline, Pruned};
use crate::param::Code;
use crate::transform::remat::{Policy, rematerialize};
use crate::transform::{
    Axis, Batched, Dual, Operand, Recorder, inverted, merged, owned, picked, split,
};
use crate::{Array, Cx, Form, Op, Primitive, Program, Result, Tangent, Type, primitive};

/// Below this many elements in all, intermediates are not worth computing twice, and the compiler
/// is left free to share them with the forward pass.
const RECOMPUTE_FROM: usize = 1 << 18;

primitive! {
    Checkpoint("checkpoint") {
        body: Arc<Program>,
        /// Without one, nothing is kept.
        policy: Option<Code<dyn Policy>>,
        /// Whether a barrier stops the compiler from finding that the work has been done before.
        prevent_cse: bool,
    }
}

impl Checkpoint {
    pub fn with_body(&self, body: &Arc<Program>) -> Self {
        Self { body: body.clone(), policy: self.policy.clone(), prevent_cse: self.prevent_cse }
    }
}

/// Of all the variables in a Program and its bodies. A named size may be large.
fn elements(program: &Program) -> Result<usize> {
    let count = || {
        let own = program
            .types
            .iter()
            .map(|ty| Ok(ty.shape.elements().fixed().unwrap_or(RECOMPUTE_FROM)));
        let bodies = program.equations.iter().flat_map(|equation| equation.op.programs());
        let mut all = own.chain(bodies.map(|body| body.with_room(|| elements(body))));
        all.try_fold(0, |sum: usize, more: Result<_>| Ok(sum.saturating_add(more?)))
    };
    Ok(*program.derived("elements", count, |_| true)?)
}

impl Primitive for Checkpoint {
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

    fn prune(&self, used: &[bool]) -> Option<Pruned> {
        // A copy would forget what was derived from the body, at each level of nested checkpoints.
        if !used.contains(&false) && !self.body.used_inputs().contains(&false) {
            return None;
        }
        let body = self.body.pruned(used);
        let operands = body.used_inputs();
        let op = self.with_body(&Arc::new(body.with_inputs(&operands))).into();
        Some(Pruned { op, operands, results: used.to_vec() })
    }

    fn jvp(&self, cx: &Cx, _: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        jvp_of_call(cx, &self.body, operands, &|body, x| cx.bind_all(self.with_body(body), x))
    }

    fn split(&self, recorder: &Recorder, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        let unknown = recorder.unknown(operands);
        let halves = split::derive(&self.body, &unknown, &[])?;
        let policy = self.policy.as_ref().map(Code::get);
        // The entry holds the policy, so that no other takes its address.
        let key = ("checkpoint", &unknown, policy.map(|x| Arc::as_ptr(x).cast::<()>().addr()));
        let derive = || Ok((rematerialize(&halves, policy.map(|x| &**x))?, policy.cloned()));
        let parts = &self.body.derived(key, derive, |_| true)?.0;
        // An enclosing body's transposition splits the waiting part again, to no effect.
        if parts.forward.outputs.is_empty() && !parts.forward.has_effects() && parts.is_whole() {
            return recorder.record(op, operands);
        }
        let operands = owned(operands);
        let given = picked(&operands, &inverted(&unknown));
        let mut known = recorder.cx().bind_all(self.with_body(&parts.forward), &given)?;
        let kept = known.split_off(halves.known_results());
        let waiting = [picked(&given, &parts.reads), kept, picked(&operands, &unknown)].concat();
        let waiting = recorder.record_all(self.with_body(&parts.waiting), &waiting)?;
        Ok(merged(&halves.flags, waiting, known))
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let is_hidden = self.prevent_cse && elements(&self.body)? >= RECOMPUTE_FROM;
        transpose_of_call(cx, &self.body, operands, cotangents, &|body, x| {
            let x = if is_hidden { &cx.barrier(x)? } else { x };
            cx.bind_all(self.with_body(body), x)
        })
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let invoke = |body: &_, x: &[Array]| cx.bind_all(self.with_body(body), x);
        batch_of_call(cx, &self.body, axis, operands, &invoke)
    }
}

primitive! {
    /// Its operand, under a name that a [`Policy`] can ask for.
    CheckpointName("checkpoint_name") { name: Arc<str> }
}

impl Primitive for CheckpointName {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![exactly::<1>(Self::NAME, operands)?[0].clone()])
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn inline(&self) -> Result<Inline<'_>> {
        Ok(Inline::Operands)
    }

    fn tangent(&self, _: &Cx, _: &Op, operands: &[Dual], _: &Array) -> Result<Tangent> {
        Ok(operands[0].tangent.clone())
    }

    fn transpose(
        &self,
        _: &Cx,
        _: &Op,
        _: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        Ok(vec![Some(only(cotangents).clone())])
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        Ok(vec![Batched::mapped(cx.apply(op.clone(), &[&operands[0].array])?)])
    }
}
