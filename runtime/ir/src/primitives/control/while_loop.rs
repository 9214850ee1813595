//! A loop that runs while a condition holds.

use std::ops::Range;
use std::sync::Arc;

use super::forwarding::Forwarding;
use super::masked::{any, choose, may_not_end, own_mask, stand_in};
use super::{carry_types, refuse_io, settle, share_captures};
use crate::op::Pruned;
use crate::primitive;
use crate::primitives::AND;
use crate::primitives::call::check_inputs;
use crate::transform::{
    Axis, Batched, Closed, Dual, Operand, Recorder, batch, count, inverted, jvp, merged, owned,
    picked, split, types_of, widen,
};
use crate::{
    Array, Cx, DType, Form, Label, Op, Primitive, Program, Result, Tangent, Type, bail, ensure,
    replay, trace,
};

primitive! {
    /// Operands: `constants`, then carries. Both Programs take them all.
    While("while") { condition: Arc<Program>, body: Arc<Program>, constants: usize }
}

impl While {
    /// Both Programs take `operands`, of which the first `constants` are not carried.
    pub fn bind(
        cx: &Cx,
        condition: &Closed,
        body: &Closed,
        constants: usize,
        operands: Vec<Array>,
    ) -> Result<Vec<Array>> {
        let (programs, captured) = share_captures(&[condition, body]);
        let constants = captured.len() + constants;
        let whole = Self { condition: programs[0].clone(), body: programs[1].clone(), constants };
        let operands = [captured, operands].concat();
        let carries = whole.infer(&operands.iter().map(Array::ty).collect::<Vec<_>>())?.len();
        let forwarding = Forwarding::of_loop(&whole.body, constants, carries);
        let op = Self {
            condition: forwarding.condition(&whole.condition)?,
            body: forwarding.body(&whole.body)?,
            constants: forwarding.constants(),
        };
        Ok(forwarding.results(cx.bind_all(op, &forwarding.arranged(&operands))?, &operands))
    }

    fn carried(&self) -> Range<usize> {
        self.constants..self.body.inputs.len()
    }
}

impl Primitive for While {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        check_inputs("while_loop", &self.condition, operands)?;
        check_inputs("while_loop", &self.body, operands)?;
        let verdict = self.condition.output_types();
        let valid = matches!(&verdict[..], [ty] if ty.dtype == DType::Bool && ty.rank() == 0)
            && self.constants <= operands.len();
        ensure!(
            valid,
            Type,
            "the condition of while_loop must return one scalar bool, but returns ({}).",
            crate::joined(&verdict, ", ")
        );
        carry_types("while_loop", &operands[self.constants..], &self.body.output_types())
    }

    fn form(&self) -> Form<'_> {
        Form::While { condition: &self.condition, body: &self.body, constants: self.constants }
    }

    fn programs(&self) -> Vec<&Program> {
        vec![&self.condition, &self.body]
    }

    fn jvp(&self, cx: &Cx, _: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let mut varying = jvp::varying(operands);
        let body = settle(&mut varying, self.carried(), |inputs, forced| {
            jvp::derive(cx, &self.body, inputs, forced)
                .map(|derived| (derived.clone(), derived.flags.clone()))
        })?;
        let arrays = jvp::interleave(cx, operands, &varying)?;
        let condition = trace(cx, Label::internal(), &types_of(&arrays), |cx, arrays| {
            replay(
                cx,
                &self.condition,
                jvp::pair_up(arrays, &varying).into_iter().map(|dual| dual.primal).collect(),
            )
        })?;
        let constants = self.constants + count(&varying[..self.constants]);
        Ok(jvp::pair_up(Self::bind(cx, &condition, &body.closed, constants, arrays)?, &body.flags))
    }

    /// The known carries come from a loop of their own. The record repeats the whole loop, since
    /// there is no bound on the residuals that it would otherwise need.
    fn split(&self, recorder: &Recorder, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        let mut unknown = recorder.unknown(operands);
        let body = settle(&mut unknown, self.carried(), |inputs, forced| {
            split::derive(&self.body, inputs, forced)
                .map(|halves| (halves.clone(), halves.flags.clone()))
        })?;
        let condition = split::derive(&self.condition, &unknown, &[])?;
        if condition.flags[0] {
            return recorder.record(op, operands);
        }
        let known = inverted(&unknown);
        let known_loop = Self {
            condition: condition.known_alone().into(),
            body: body.known_alone().into(),
            constants: count(&known[..self.constants]),
        };
        let results = recorder.cx().bind_all(known_loop, &picked(&owned(operands), &known))?;
        let waiting = recorder.record(&op.map_programs(Program::without_effects)?, operands)?;
        Ok(merged(&body.flags, picked(&waiting, &body.flags), results))
    }

    fn transpose(&self, cx: &Cx, _: &Op, _: &[Operand], _: &[Tangent]) -> Result<Vec<Tangent>> {
        bail!(
            Value,
            "{}Reverse-mode differentiation does not work through while_loop, or fori_loop with traced bounds: \
             the number of steps to remember is unknown.\n\
             Fix: use scan, or fori_loop with fixed bounds, or forward mode.",
            cx.site()
        )
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let mut mapped = batch::mapped_flags(operands);
        // If examples stop at different times, every carry differs between them.
        let (condition, body) = settle(&mut mapped, self.carried(), |inputs, forced| {
            let condition = batch::derive(cx, axis, &self.condition, inputs, &[])?;
            let body = batch::derive(cx, axis, &self.body, inputs, forced)?;
            let flags = body.flags.iter().map(|flag| *flag || condition.flags[0]).collect();
            Ok(((condition, body), flags))
        })?;
        let mut arrays = batch::spread_flagged(cx, axis, operands, &mapped)?;
        if !condition.flags[0] {
            let results = Self::bind(cx, &condition.closed, &body.closed, self.constants, arrays)?;
            return Ok(batch::flagged(results, &body.flags));
        }
        refuse_io(op)?;
        if let Some(mask) = own_mask(self) {
            let test = |cx: &Cx, x: Vec<Array>| Ok(vec![any(cx, &x[mask])?]);
            let test = trace(cx, Label::internal(), &types_of(&arrays), test)?;
            let results = Self::bind(cx, &test, &body.closed, self.constants, arrays)?;
            return Ok(batch::flagged(results, &body.flags));
        }
        let run = |cx: &Cx, closed: &Closed, x: &[Array]| {
            replay(cx, &closed.program, closed.operands(x.to_vec()))
        };
        // A last carry says which examples go on. If the test and the step each worked that out,
        // they might disagree, and the loop would wait for an example that it holds still.
        let last = arrays.len();
        arrays.extend(run(cx, &condition.closed, &arrays)?);
        let types = types_of(&arrays);
        let test = trace(cx, Label::internal(), &types, |cx, x| Ok(vec![any(cx, &x[last])?]))?;
        let with_mask = || {
            let inputs = [&[true], &mapped[..]].concat();
            batch::derive(cx, axis, &*crate::refs::masked(&self.body)?, &inputs, &body.flags)
        };
        let masked = crate::refs::has_rules(&self.body).then(with_mask).transpose()?;
        let step = trace(cx, Label::internal(), &types, |cx, mut x| {
            let active = x.remove(last);
            let mut inputs = batch::flagged(x.clone(), &mapped);
            if may_not_end(&self.body) {
                inputs = stand_in(cx, &active, &inputs)?;
            }
            let mask = masked.is_some().then(|| active.clone());
            let inputs: Vec<_> =
                mask.into_iter().chain(inputs.into_iter().map(|x| x.array)).collect();
            let results = run(cx, &masked.as_ref().unwrap_or(&body).closed, &inputs)?;
            for (carry, new) in x[self.carried()].iter_mut().zip(results) {
                *carry = choose(cx, &active, &new, carry)?;
            }
            x.push(cx.apply(&AND, &[&active, &run(cx, &condition.closed, &x)?[0]])?);
            Ok(x.split_off(self.constants))
        })?;
        let mut results = Self::bind(cx, &test, &step, self.constants, arrays)?;
        results.pop();
        Ok(batch::flagged(results, &body.flags))
    }

    fn prune(&self, used: &[bool]) -> Option<Pruned> {
        let condition = self.condition.pruned(&[true]);
        let (mut operands, mut results) = (condition.used_inputs(), used.to_vec());
        loop {
            let body = self.body.pruned(&results);
            widen(&mut operands, &body.used_inputs());
            if !widen(&mut results, &operands[self.carried()]) {
                operands[self.carried()].copy_from_slice(&results);
                let (condition, body) =
                    (condition.with_inputs(&operands).into(), body.with_inputs(&operands).into());
                let op =
                    Self { condition, body, constants: count(&operands[..self.constants]) }.into();
                return Some(Pruned { op, operands, results });
            }
        }
    }
}
