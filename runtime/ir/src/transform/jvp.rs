//! Forward-mode differentiation, and linearization on top of it.

use std::sync::Arc;

use super::{Closed, Derived, record, replay, trace};
use crate::array::Payload;
use crate::context::{Role, Trace};
use crate::{Array, Cx, Kinds, Label, Op, Program, Result, Symbol, Tangent, Type};

#[derive(Clone)]
pub struct Dual {
    pub primal: Array,
    pub tangent: Tangent,
}

impl Dual {
    pub fn constant(primal: Array) -> Self {
        Self { primal, tangent: None }
    }

    pub fn dense_tangent(&self, cx: &Cx) -> Result<Array> {
        cx.or_zeros(&self.tangent, &self.primal.ty().tangent())
    }

    pub(crate) fn of(trace: &Arc<Trace>, array: &Array) -> Self {
        match array.payload(trace) {
            Some(Payload::Dual { primal, tangent }) => {
                Self { primal: primal.clone(), tangent: Some(tangent.clone()) }
            }
            _ => Self::constant(array.clone()),
        }
    }

    pub(crate) fn into_array(self, cx: &Cx, trace: &Arc<Trace>) -> Result<Array> {
        let Self { primal, tangent } = self;
        let Some(tangent) = tangent.filter(|_| primal.dtype().is(Kinds::INEXACT)) else {
            return Ok(primal);
        };
        let (ty, mut tangent) = (primal.ty().clone(), cx.broadcast(&tangent, primal.shape())?);
        if tangent.ty().varying != ty.varying {
            tangent = cx.vary(&tangent, ty.varying)?;
        }
        Ok(Symbol::make(trace, ty, Payload::Dual { primal, tangent }, cx.site()))
    }
}

pub(crate) fn bind(
    below: &Cx,
    trace: &Arc<Trace>,
    op: &Op,
    operands: &[&Array],
) -> Result<Vec<Array>> {
    if operands.iter().all(|operand| operand.payload(trace).is_none()) {
        return below.bind(op, operands);
    }
    op.infer(&operands.iter().map(|operand| operand.ty()).collect::<Vec<_>>())?;
    let duals: Vec<_> = operands.iter().map(|operand| Dual::of(trace, operand)).collect();
    op.jvp(below, op, &duals)?.into_iter().map(|dual| dual.into_array(below, trace)).collect()
}

/// Evaluates `function` and its derivative along the tangents of `arguments`.
pub fn jvp(
    cx: &Cx,
    label: Label,
    arguments: Vec<Dual>,
    function: impl FnOnce(&Cx, Vec<Array>) -> Result<Vec<Array>>,
) -> Result<Vec<Dual>> {
    let trace = Trace::new(label, Role::Jvp);
    let inputs =
        arguments.into_iter().map(|dual| dual.into_array(cx, &trace)).collect::<Result<_>>()?;
    Ok(function(&cx.enter(&trace), inputs)?.iter().map(|output| Dual::of(&trace, output)).collect())
}

/// Evaluates `function`, and returns its results with their derivative: a linear Program from a
/// tangent of each argument to a tangent of each result. `function` also returns how many of its
/// last results are auxiliary, and get no tangent.
pub fn linearize(
    cx: &Cx,
    label: Label,
    arguments: Vec<Array>,
    function: impl FnOnce(&Cx, Vec<Array>) -> Result<(Vec<Array>, usize)>,
) -> Result<(Vec<Array>, Closed)> {
    let types: Vec<_> = arguments.iter().map(|argument| argument.ty().tangent()).collect();
    let (mut primals, mut auxiliary) = (Vec::new(), 0);
    let recorded = record(cx, label.clone(), &types, |recorder, tangents| {
        let duals = arguments
            .into_iter()
            .zip(tangents)
            .map(|(primal, t)| Dual { primal, tangent: Some(t) });
        let results = jvp(recorder.cx(), label, duals.collect(), |cx, inputs| {
            let (outputs, extra) = function(cx, inputs)?;
            auxiliary = extra;
            Ok(outputs)
        })?;
        primals = results.iter().map(|dual| dual.primal.clone()).collect();
        if primals.iter().any(|primal| recorder.is_unknown(primal)) {
            crate::bail!(
                Value,
                "a result depends on tangents, or on a forward derivative of a custom_vjp function.\n\
                 Fix: use custom_jvp, and in its rule compute the result from the primals alone."
            );
        }
        let differentiated = &results[..results.len() - auxiliary];
        let tangent = |dual: &Dual| {
            dual.tangent.clone().map_or_else(|| recorder.zeros(&dual.primal.ty().tangent()), Ok)
        };
        differentiated.iter().map(tangent).collect()
    })?;
    Ok((primals, recorded))
}

/// Each primal, followed by its tangent where `flags` asks for one. Keeping the two side by side
/// preserves the grouping of a loop's constants, carries and slices.
pub(crate) fn interleave(cx: &Cx, duals: &[Dual], flags: &[bool]) -> Result<Vec<Array>> {
    let mut arrays = Vec::new();
    for (dual, flag) in duals.iter().zip(flags) {
        arrays.push(dual.primal.clone());
        if *flag {
            arrays.push(dual.dense_tangent(cx)?);
        }
    }
    Ok(arrays)
}

/// Undoes [`interleave`].
pub(crate) fn pair_up(arrays: Vec<Array>, flags: &[bool]) -> Vec<Dual> {
    let mut arrays = arrays.into_iter();
    let pair = |flag: &bool| {
        Some(Dual { primal: arrays.next()?, tangent: if *flag { arrays.next() } else { None } })
    };
    flags.iter().filter_map(pair).collect()
}

pub(crate) fn varying(duals: &[Dual]) -> Vec<bool> {
    duals.iter().map(|dual| dual.tangent.is_some()).collect()
}

/// The forward derivative of `body`, with inputs and outputs interleaved. Outputs in `forced` get a
/// tangent even if it is zero; `forced` may be shorter than the outputs.
pub(crate) fn derive(
    cx: &Cx,
    body: &Program,
    inputs: &[bool],
    forced: &[bool],
) -> Result<Arc<Derived>> {
    Derived::cached(body, ("jvp", inputs, forced), || {
        let with_tangent =
            |(ty, flag): (Type, &bool)| [Some(ty.clone()), flag.then(|| ty.tangent())];
        let types: Vec<_> =
            body.input_types().into_iter().zip(inputs).flat_map(with_tangent).flatten().collect();
        let mut flags = Vec::new();
        let closed = trace(cx, Label::internal(), &types, |cx, arrays| {
            let results =
                jvp(cx, Label::internal(), pair_up(arrays, inputs), |cx, x| replay(cx, body, x))?;
            flags = varying(&results);
            super::widen(&mut flags, forced);
            interleave(cx, &results, &flags)
        })?;
        Ok(Derived { closed, flags })
    })
}
