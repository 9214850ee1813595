//! The checks that need no `check`: for NaNs, zero divisors and indices out of range.

use super::outcome::{any, argmax, row};
use super::{Cause, Checks, IndexUse, Outcome};
use crate::primitives::{DIV, EQ, GT, Gather, LT, NE, OR, Reduce, Scatter};
use crate::{Array, Combine, Cx, Dim, Kinds, Op, Result, Shape};

/// These only move, choose or round what they are given, so a NaN that marks a missing value may
/// pass through them.
const PASSING: &str = "abs barrier bitcast broadcast callback ceil checkpoint_name complex \
    concatenate conj convert copy floor gather get imag max min neg pad real reshape rint scatter \
    select sign slice sort stop_gradient swap top_k transpose trunc all_gather custom_linear defined";

/// Binds an operation that has no body.
pub(super) fn bind(
    cx: &Cx,
    op: &Op,
    operands: &[Array],
    checks: Checks,
) -> Result<(Vec<Array>, Outcome)> {
    let results = cx.bind_all(op.clone(), operands)?;
    let mut outcome = Outcome::default();
    if checks.index {
        outcome = out_of_range(cx, op, operands, &results)?;
    }
    if checks.division && *op == Op::from(&DIV) && may_be_zero(&operands[1]) {
        let is_zero = cx.apply(&EQ, &[&operands[1], &operands[1].scalar_like(0)])?;
        outcome.then(cx, Outcome::of(cx, &is_zero, Cause::Division, Vec::new())?)?;
    }
    if let Some(name) = checks.nan.then(|| computing(op)).flatten() {
        for x in results.iter().filter(|x| x.dtype().is(Kinds::INEXACT)) {
            let is_nan = cx.apply(&NE, &[x, x])?;
            outcome.then(cx, Outcome::of(cx, &is_nan, Cause::Nan(name[..].into()), Vec::new())?)?;
        }
    }
    Ok((results, outcome))
}

fn may_be_zero(divisor: &Array) -> bool {
    !matches!(divisor, Array::Literal(literal) if literal.number().is_nonzero())
}

/// The name of an operation that can make a NaN.
fn computing(op: &Op) -> Option<String> {
    match op.downcast::<Reduce>().map(|reduce| reduce.combine) {
        Some(Combine::Add) => Some("reduce_sum".into()),
        Some(Combine::Mul) => Some("reduce_prod".into()),
        Some(Combine::Max | Combine::Min) => None,
        None => PASSING.split(' ').all(|name| name != op.name()).then(|| op.name().into()),
    }
}

/// Whether any of the floats is a NaN or infinite. `None` if there is no float.
pub(super) fn any_not_finite(cx: &Cx, arrays: &[Array]) -> Result<Option<Array>> {
    let mut found = None;
    for x in arrays.iter().filter(|x| x.dtype().is(Kinds::INEXACT) && !x.is_ref()) {
        let wrong = any(cx, &cx.apply(&NE, &[&cx.sub(x, x)?, &x.scalar_like(0)])?)?;
        found = Some(found.map_or(Ok(wrong.clone()), |known| cx.apply(&OR, &[&known, &wrong]))?);
    }
    Ok(found)
}

fn out_of_range(cx: &Cx, op: &Op, operands: &[Array], results: &[Array]) -> Result<Outcome> {
    let (shape, axes, indices, windows) = if let Some(mark) = op.downcast::<IndexUse>() {
        return first_outside(cx, &mark.shape, &[(mark.axis, &mark.window, &operands[0])]);
    } else if let Some(gather) = op.downcast::<Gather>() {
        (operands[0].shape(), &gather.axes, &operands[1..], results[0].shape())
    } else if let Some(scatter) = op.downcast::<Scatter>() {
        (operands[0].shape(), &scatter.axes, &operands[2..], operands[1].shape())
    } else {
        return Ok(Outcome::default());
    };
    let window = &windows[windows.len() - shape.len()..];
    let starts: Vec<_> = axes.iter().zip(indices).map(|(&at, x)| (at, &window[at], x)).collect();
    first_outside(cx, shape, &starts)
}

/// Faults the first position at which a window does not fit. `starts` has an axis, the size of the
/// window along it, and the indices, which broadcast together.
fn first_outside(cx: &Cx, shape: &Shape, starts: &[(usize, &Dim, &Array)]) -> Result<Outcome> {
    let is_outside = |axis: usize, window: &Dim, index: &Array| {
        let size = |size| cx.size(size, index.dtype());
        let last = cx.sub(&size(&shape[axis])?, &size(window)?)?;
        let below = cx.apply(&LT, &[index, &index.scalar_like(0)])?;
        cx.apply(&OR, &[&below, &cx.apply(&GT, &[index, &last])?])
    };
    let mut outside = is_outside(starts[0].0, starts[0].1, starts[0].2)?;
    for &(axis, window, index) in &starts[1..] {
        outside = cx.apply(&OR, &[&outside, &is_outside(axis, window, index)?])?;
    }
    let (positions, mut outcome) = (outside.shape(), Outcome::default());
    if positions.contains(&Dim::ZERO) {
        return Ok(outcome);
    }
    let flat = |x: &Array| cx.reshape(&cx.broadcast(x, positions)?, vec![positions.elements()]);
    let first = (outside.rank() > 0).then(|| argmax(cx, &flat(&outside)?)).transpose()?;
    for &(axis, window, index) in starts {
        let index = first.as_ref().map_or(Ok(index.clone()), |at| row(cx, &flat(index)?, at))?;
        let (wrong, shape) = (is_outside(axis, window, &index)?, shape.clone());
        outcome.then(cx, Outcome::of(cx, &wrong, Cause::Index { shape, axis }, vec![index])?)?;
    }
    Ok(outcome)
}
