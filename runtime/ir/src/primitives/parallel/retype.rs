//! How operations pass on what [varies](crate::Varying) between devices.
//!
//! A body must take each input as varying at least as much as its operand, and give each output as
//! varying as its result. Otherwise its transpose would miss a sum. So a body is traced again where
//! they differ, as when a loop's carry starts as zeros, and ends as a device's own total.

use std::sync::Arc;

use super::ShardMap;
use crate::param::ByAddress;
use crate::primitives::{Cond, Scan, While};
use crate::{Cx, Label, Op, Param, Program, Result, Tangent, Type, Varying, bail, replay, trace};

fn varying_of(types: Vec<Type>) -> Vec<Varying> {
    types.into_iter().map(|ty| ty.varying).collect()
}

/// Adds `more` to `axes` in pairs, and tells whether that changed any.
fn widen<'a>(
    axes: impl IntoIterator<Item = &'a mut Varying>,
    more: impl IntoIterator<Item = Varying>,
) -> bool {
    let add =
        |(own, more): (&mut Varying, Varying)| std::mem::replace(own, own.union(more)) != *own;
    axes.into_iter().zip(more).map(add).filter(|changed| *changed).count() > 0
}

/// `body` with these inputs, and with outputs that vary at least as `outputs`, which may be shorter.
fn retraced(body: &Arc<Program>, inputs: &[Varying], outputs: &[Varying]) -> Result<Arc<Program>> {
    let falls_short = widen(&mut varying_of(body.output_types()), outputs.iter().copied());
    if !falls_short && varying_of(body.input_types()) == inputs {
        return Ok(body.clone());
    }
    let derive = || {
        let typed = |(ty, &varying): (Type, _)| Type { varying, ..ty };
        let types: Vec<_> = body.input_types().into_iter().zip(inputs).map(typed).collect();
        let closed = trace(&Cx::detached(), Label::internal(), &types, |cx, x| {
            let mut results = replay(cx, body, x)?;
            for (result, axes) in results.iter_mut().zip(outputs) {
                *result = cx.vary(result, *axes)?;
            }
            Ok(results)
        })?;
        Ok(Arc::unwrap_or_clone(closed.program))
    };
    body.derived(("retyped", inputs, outputs), || body.with_room(derive), |_| true)
}

impl Op {
    /// [`infer`](crate::Primitive::infer), with what varies.
    #[inline]
    pub(crate) fn result_types(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let mut results = self.infer(operands)?;
        if Varying::is_used() && !self.infers_varying() {
            if let Some(body) = self.programs().last() {
                let outputs = results.iter_mut().zip(varying_of(body.output_types()));
                outputs.for_each(|(ty, varying)| ty.varying = varying);
            } else {
                let all = operands.iter().fold(Varying::NONE, |all, ty| all.union(ty.varying));
                results.iter_mut().for_each(|ty| ty.varying = ty.varying.union(all));
            }
        }
        Ok(results)
    }

    /// The operation with bodies that suit these operands.
    pub(crate) fn retyped(&self, operands: &[&Type]) -> Result<Self> {
        let bodies = self.programs();
        let is_varied = |body: &&Program| {
            body.outputs.iter().any(|atom| !body.type_of(atom).varying.is_empty())
        };
        let map = self.downcast::<ShardMap>();
        let is_plain = || {
            operands.iter().all(|ty| ty.varying.is_empty())
                && !bodies.iter().any(is_varied)
                && map.is_none()
        };
        if bodies.is_empty() || is_plain() {
            return Ok(self.clone());
        }
        self.infer(operands)?;

        let mut inputs = varying_of(bodies[0].input_types());
        // A branch's index is no input of its bodies.
        let (index, operands) = operands.split_at(usize::from(self.downcast::<Cond>().is_some()));
        widen(&mut inputs, operands.iter().map(|ty| ty.varying));
        let mut outputs = vec![Varying::NONE; bodies[bodies.len() - 1].outputs.len()];
        if let Some(map) = map {
            let own = |mapped: &bool| if *mapped { map.devices().varying() } else { Varying::NONE };
            widen(&mut inputs, map.mapped_in.iter().map(own));
            outputs = map.mapped_out.iter().map(own).collect();
        }
        let (scan, loop_) = (self.downcast::<Scan>(), self.downcast::<While>());
        let first = scan.map(|x| x.constants).or(loop_.map(|x| x.constants)).unwrap_or(0);
        let carries = scan.map(|x| x.carries).or(loop_.map(|_| outputs.len())).unwrap_or(0);
        // Where devices take different paths, nothing inside may be summed over them.
        let mut chooser = index.first().map_or(Varying::NONE, |ty| ty.varying);
        loop {
            widen(inputs.iter_mut().chain(&mut outputs), std::iter::repeat(chooser));
            widen(&mut outputs, inputs[first..first + carries].iter().copied());
            let op = self.map_params(|param| {
                let Param::Program(ByAddress(body)) = param else { return Ok(param) };
                let is_condition = loop_.is_some_and(|x| Arc::ptr_eq(&x.condition, &body));
                let outputs = if is_condition { &[] } else { &outputs[..] };
                Ok(Param::Program(ByAddress(retraced(&body, &inputs, outputs)?)))
            })?;
            let mut given = op.programs().into_iter().map(|body| varying_of(body.output_types()));
            let verdict = loop_.and_then(|_| given.next()).unwrap_or_default();
            let given: Vec<_> = given.collect();
            let mut changed = widen([&mut chooser], verdict);
            changed |= widen(&mut inputs[first..first + carries], given[0].iter().copied());
            for branch in given.into_iter().filter(|_| !index.is_empty()) {
                changed |= widen(&mut outputs, branch);
            }
            if !changed {
                return Ok(op);
            }
        }
    }
}

impl Program {
    /// The backward pass would sum the devices' own cotangents of a result that they share, which
    /// no caller expects.
    pub fn check_varying(&self, cotangents: &[Tangent]) -> Result<()> {
        for (output, cotangent) in self.outputs.iter().zip(cotangents) {
            let (Some(_), Some(cotangent)) = (output.var(), cotangent) else { continue };
            let (ty, given) = (self.type_of(output), cotangent.ty());
            if let Some(axis) = given.varying.beyond(ty.varying).first() {
                bail!(
                    Value,
                    "the cotangent {given} differs between the devices along {axis}, but the result \
                     {ty} is the same on all.\n\
                     Fix: apply lax.pcast(x, {axis}, to=\"varying\") to the arguments, for each \
                     device to have its own gradient."
                );
            }
        }
        Ok(())
    }
}

/// The Program with nothing varying, as it is once the devices are an axis of its arrays.
pub(super) fn invariant(program: &Program) -> Result<Program> {
    let mut program = program.clone();
    program.types.iter_mut().for_each(|ty| ty.varying = Varying::NONE);
    for equation in &mut program.equations {
        equation.op = equation.op.map_programs(invariant)?;
    }
    Ok(program)
}
