//! A loop of fixed length that consumes and produces slices.

use std::ops::Range;
use std::sync::Arc;

use super::forwarding::Forwarding;
use super::recompute::with_fewer_residuals;
use super::{carry_types, settle};
use crate::op::Pruned;
use crate::primitive;
use crate::primitives::call::check_inputs;
use crate::recognize::recognized_before_derivative;
use crate::transform::{
    Axis, Batched, Closed, Dual, Operand, Recorder, batch, count, inverted, jvp, merged, owned,
    picked, placed, present, split, transpose_body, widen,
};
use crate::{
    Array, Atom, Cx, Dim, Form, Label, Op, Primitive, Program, Result, Tangent, Type, ensure,
    replay, trace,
};

primitive! {
    /// Operands: `constants`, `carries`, then arrays to slice. Results: carries, then stacked slices.
    Scan("scan") { body: Arc<Program>, constants: usize, carries: usize, length: Dim, reverse: bool }
}

impl Scan {
    /// `body` takes `carries` carries, then slices.
    pub fn bind(
        cx: &Cx,
        body: &Closed,
        carries: usize,
        length: Dim,
        reverse: bool,
        operands: Vec<Array>,
    ) -> Result<Vec<Array>> {
        let whole = Self {
            body: body.program.clone(),
            constants: body.captured.len(),
            carries,
            length,
            reverse,
        };
        let operands = body.operands(operands);
        whole.infer(&operands.iter().map(Array::ty).collect::<Vec<_>>())?;
        let forwarding = Forwarding::of_loop(&whole.body, whole.constants, carries);
        let constants = forwarding.constants();
        let scan = whole.with_body(
            forwarding.body(&whole.body)?,
            constants,
            whole.carried().end - constants,
        );
        Ok(forwarding.results(cx.bind_all(scan, &forwarding.arranged(&operands))?, &operands))
    }

    fn carried(&self) -> Range<usize> {
        self.constants..self.constants + self.carries
    }

    fn with_body(&self, body: Arc<Program>, constants: usize, carries: usize) -> Self {
        Self { body, constants, carries, length: self.length.clone(), reverse: self.reverse }
    }

    /// The same loop over a body that has only the flagged inputs.
    fn restricted(&self, body: Program, inputs: &[bool]) -> Self {
        self.with_body(
            Arc::new(body),
            count(&inputs[..self.constants]),
            count(&inputs[self.carried()]),
        )
    }

    /// Runs the known half of the body. Returns its results, and the residuals with a flag for
    /// those that are stacked. Residuals that are the same in every iteration are computed once,
    /// and slices of an operand are not stacked again.
    fn run_known(
        &self,
        cx: &Cx,
        halves: &split::Halves,
        known: &[bool],
        operands: &[Array],
    ) -> Result<(Vec<Array>, Vec<Array>, Vec<bool>)> {
        let (body, results) = (halves.known_inlined()?, halves.known_results());
        let (constants, carries) = (count(&known[..self.constants]), count(&known[self.carried()]));
        let varying: Vec<_> = (0..operands.len()).map(|position| position >= constants).collect();
        let mut stacked = body.dependents(&varying);
        stacked[..results].fill(true);
        let invariant =
            body.without_effects()?.pruned(&inverted(&stacked)).with_inputs(&inverted(&varying));
        let hoisted = replay(cx, &invariant, operands[..constants].to_vec())?;

        let slices: rustc_hash::FxHashMap<_, _> =
            body.inputs.iter().zip(operands).skip(constants + carries).collect();
        let source = |(position, atom): (usize, &Atom)| {
            slices.get(&atom.var().filter(|_| position >= results)?).map(|array| (*array).clone())
        };
        let sources: Vec<_> =
            picked(&body.outputs.iter().enumerate().map(source).collect::<Vec<_>>(), &stacked);
        let is_new: Vec<_> = sources.iter().map(Option::is_none).collect();
        let computed = merged(&stacked, is_new.iter().copied(), std::iter::repeat(false));
        let outputs = cx.bind_all(self.restricted(body.pruned(&computed), known), operands)?;

        let mut all =
            merged(&stacked, merged(&is_new, outputs, sources.into_iter().flatten()), hoisted);
        let residuals = all.split_off(results);
        Ok((all, residuals, stacked.split_off(results)))
    }
}

impl Primitive for Scan {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let mut results = self.body.output_types();
        let complete = self.carried().end <= operands.len() && self.carries <= results.len();
        ensure!(complete, Type, "scan has fewer operands or results than carries.");
        let mut inputs: Vec<_> = operands.iter().map(|ty| (*ty).clone()).collect();
        for ty in &mut inputs[self.carried().end..] {
            ensure!(
                ty.shape.first() == Some(&self.length),
                Value,
                "scan of length {} cannot slice {ty}.",
                self.length
            );
            *ty = ty.with_shape(&ty.shape[1..]);
        }
        check_inputs(Self::NAME, &self.body, &inputs.iter().collect::<Vec<_>>())?;
        crate::Shape::from(vec![self.length.clone()]).check()?;
        let slices = results.split_off(self.carries);
        let mut results = carry_types(Self::NAME, &operands[self.carried()], &results)?;
        for ty in slices {
            let shape = ty.shape.inserted(0, self.length.clone());
            shape.check()?;
            results.push(ty.with_shape(shape));
        }
        Ok(results)
    }

    fn form(&self) -> Form<'_> {
        let length = self.length.fixed().expect("a fixed length");
        Form::Scan {
            body: &self.body,
            constants: self.constants,
            carries: self.carries,
            length,
            reverse: self.reverse,
        }
    }

    fn programs(&self) -> Vec<&Program> {
        vec![&self.body]
    }

    fn jvp(&self, cx: &Cx, _: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let (mut varying, body) =
            (jvp::varying(operands), recognized_before_derivative(&self.body)?);
        let derived = settle(&mut varying, self.carried(), |inputs, forced| {
            jvp::derive(cx, &body, inputs, forced)
                .map(|derived| (derived.clone(), derived.flags.clone()))
        })?;
        let constants =
            derived.closed.captured.len() + self.constants + count(&varying[..self.constants]);
        let scan = self.with_body(
            derived.closed.program.clone(),
            constants,
            self.carries + count(&varying[self.carried()]),
        );
        let operands = derived.closed.operands(jvp::interleave(cx, operands, &varying)?);
        Ok(jvp::pair_up(cx.bind_all(scan, &operands)?, &derived.flags))
    }

    fn split(&self, recorder: &Recorder, _: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        let (mut unknown, operands) = (recorder.unknown(operands), owned(operands));
        let halves = settle(&mut unknown, self.carried(), |inputs, forced| {
            split::derive(&self.body, inputs, forced)
                .map(|halves| (halves.clone(), halves.flags.clone()))
        })?;
        let known = inverted(&unknown);
        let constants = count(&known[..self.constants]);
        let fewer = || with_fewer_residuals(&halves, constants);
        let fewer = halves.known.derived(("recomputed", constants), fewer, |_| true)?;
        let halves = fewer.as_ref().as_ref().unwrap_or(&halves);
        let (results, residuals, stacked) =
            self.run_known(recorder.cx(), halves, &known, &picked(&operands, &known))?;

        // The unknown half takes its residuals first; a scan wants the stacked ones last.
        fn arranged<T: Clone>(residuals: &[T], stacked: &[bool], own: &[T]) -> Vec<T> {
            [&picked(residuals, &inverted(stacked)), own, &picked(residuals, stacked)].concat()
        }
        let mut body = Program::clone(&halves.unknown);
        body.inputs =
            arranged(&body.inputs[..stacked.len()], &stacked, &body.inputs[stacked.len()..]);
        let mut scan = self.restricted(body, &unknown);
        scan.constants += stacked.len() - count(&stacked);
        let waiting = recorder
            .record_all(scan, &arranged(&residuals, &stacked, &picked(&operands, &unknown)))?;
        Ok(merged(&halves.flags, waiting, results))
    }

    /// The loop runs backwards, carrying the carries' cotangents and summing the constants'.
    /// Half floats are summed in `F32`, or a long loop's later terms would be lost.
    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let mut linear = Operand::linear_flags(operands);
        linear[self.carried()].fill(true);
        let mut given = present(cotangents);
        given[..self.carries].fill(true);
        let step =
            &transpose_body(cx, &self.body, &linear, &given, &vec![true; count(&linear)])?.closed;

        let (inputs, sliced) = (self.body.input_types(), self.carried().end);
        let constants = Operand::all_known(&operands[..self.constants]);
        let known_slices = Operand::all_known(&operands[sliced..]);
        let sums = count(&linear[..self.constants]);
        let summed = picked(&inputs[..self.constants], &linear);
        let mut arguments: Vec<_> = summed
            .iter()
            .map(|ty| cx.zeros(&Type { dtype: ty.dtype.arithmetic(), ..ty.clone() }))
            .collect::<Result<_>>()?;
        for (cotangent, ty) in cotangents.iter().zip(&inputs[self.carried()]) {
            arguments.push(cx.or_zeros(cotangent, ty)?);
        }
        let carries = arguments.len();
        arguments.extend(
            known_slices.iter().chain(cotangents[self.carries..].iter().flatten()).cloned(),
        );
        let element = |(position, x): (usize, &Array)| {
            x.ty().with_shape(&x.shape()[usize::from(position >= carries)..])
        };
        let types: Vec<_> = arguments.iter().enumerate().map(element).collect();

        let body = trace(cx, Label::internal(), &types, |cx, x| {
            let (known, given) = x[carries..].split_at(known_slices.len());
            let mut pulled = replay(
                cx,
                &step.program,
                step.operands([&constants, known, &x[sums..carries], given].concat()),
            )?;
            for (cotangent, sum) in pulled.iter_mut().zip(&x[..sums]) {
                *cotangent =
                    cx.add(sum, &cx.convert(cotangent, sum.dtype(), cotangent.ty().weak)?)?;
            }
            Ok(pulled)
        })?;
        let mut pulled =
            Self::bind(cx, &body, carries, self.length.clone(), !self.reverse, arguments)?;
        for (sum, ty) in pulled.iter_mut().zip(&summed) {
            *sum = cx.convert(sum, ty.dtype, sum.ty().weak)?;
        }
        Ok(placed(&linear, pulled))
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let mut mapped = batch::mapped_flags(operands);
        let derived = settle(&mut mapped, self.carried(), |inputs, forced| {
            batch::derive(cx, axis, &self.body, inputs, forced)
                .map(|derived| (derived.clone(), derived.flags.clone()))
        })?;
        // The loop's own axis must lead, so the two trade places on the way in and out.
        let swap = |mut arrays: Vec<Array>, flags: &[bool], from: usize| {
            for (array, _) in arrays.iter_mut().zip(flags).skip(from).filter(|(_, flag)| **flag) {
                *array = cx.move_axis(array, 0, 1)?;
            }
            Ok::<_, crate::Error>(arrays)
        };
        let arrays =
            swap(batch::spread_flagged(cx, axis, operands, &mapped)?, &mapped, self.carried().end)?;
        let scan = self.with_body(
            derived.closed.program.clone(),
            derived.closed.captured.len() + self.constants,
            self.carries,
        );
        let results = cx.bind_all(scan, &derived.closed.operands(arrays))?;
        Ok(batch::flagged(swap(results, &derived.flags, self.carries)?, &derived.flags))
    }

    fn prune(&self, used: &[bool]) -> Option<Pruned> {
        let mut results = used.to_vec();
        loop {
            let body = self.body.pruned(&results);
            let mut operands = body.used_inputs();
            if !widen(&mut results, &operands[self.carried()]) {
                operands[self.carried()].copy_from_slice(&results[..self.carries]);
                return Some(Pruned {
                    op: self.restricted(body.with_inputs(&operands), &operands).into(),
                    operands,
                    results,
                });
            }
        }
    }
}
