//! Code that some examples of a `vmap` run only to keep step with the others.

use super::While;
use crate::primitives::{ArgReduce, Gather, StopGradient};
use crate::transform::Batched;
use crate::{Array, Combine, Cx, DType, Dim, Kinds, Op, Program, Result};

/// For each example, `x` if its flag in `mask` is set, and otherwise `y`. Both have the examples on
/// axis 0.
pub(super) fn choose(cx: &Cx, mask: &Array, x: &Array, y: &Array) -> Result<Array> {
    cx.select(&Batched::mapped(mask.clone()).aligned(cx, x.rank() - 1)?, x, y)
}

pub(super) fn any(cx: &Cx, mask: &Array) -> Result<Array> {
    cx.reduce(mask, vec![0], Combine::Max)
}

/// Whether `program` might never end on inputs that it was not meant for.
pub(super) fn may_not_end(program: &Program) -> bool {
    let is_while = |op: &Op| op.downcast::<While>().is_some();
    program.equations.iter().any(|equation| equation.op.contains(is_while))
}

/// Gives the examples that are not `active` the operands of the first that is.
pub(super) fn stand_in(cx: &Cx, active: &Array, operands: &[Batched]) -> Result<Vec<Batched>> {
    if active.shape()[0] == Dim::ZERO {
        return Ok(operands.to_vec());
    }
    let first =
        cx.apply(ArgReduce { combine: Combine::Max, axis: 0, dtype: DType::I32 }, &[active])?;
    let replace = |operand: &Batched| {
        let x = &operand.array;
        if !operand.mapped || x.is_ref() || !x.dtype().is(Kinds::STORED) {
            return Ok(operand.clone());
        }
        let mut row = cx.apply(Gather { axes: vec![0], window: vec![Dim::ONE] }, &[x, &first])?;
        if x.dtype().is(Kinds::INEXACT) {
            row = cx.apply(StopGradient {}, &[&row])?;
        }
        choose(cx, active, x, &row).map(Batched::mapped)
    };
    operands.iter().map(replace).collect()
}
