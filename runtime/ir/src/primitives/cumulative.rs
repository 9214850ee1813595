//! Running totals along an axis, and the parallel prefix scan that differentiates them.

use super::{ADD, MAX, MIN, MUL, check_axes, check_kind, exactly, only};
use crate::op::not_linear;
use crate::primitive;
use crate::transform::{Axis, Batched, Dual, Operand, batch::bind_spread, jvp};
use crate::{Array, Combine, Cx, Dim, Form, Label, Op, Primitive, Result, Tangent, Type};

primitive! {
    Cumulative("cumulative") { combine: Combine, axis: usize, reverse: bool }
}

impl Primitive for Cumulative {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        check_kind(Self::NAME, x, self.combine.accepts())?;
        check_axes(Self::NAME, x, &[self.axis])?;
        Ok(vec![x.clone()])
    }

    fn form(&self) -> Form<'_> {
        Form::Cumulative { axis: self.axis, combine: self.combine, reverse: self.reverse }
    }

    fn tangent(&self, cx: &Cx, op: &Op, operands: &[Dual], _: &Array) -> Result<Tangent> {
        if self.combine == Combine::Add {
            return cx.apply(op.clone(), &[&operands[0].dense_tangent(cx)?]).map(Some);
        }
        let step = [&ADD, &MUL, &MAX, &MIN][self.combine as usize];
        let mut results = jvp(cx, Label::internal(), operands.to_vec(), |cx, x| {
            associative_scan(
                cx,
                &mut |a, b| cx.bind(&step.into(), &[&a[0], &b[0]]),
                x,
                self.axis,
                self.reverse,
            )
        })?;
        Ok(results.swap_remove(0).tangent)
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        _: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        if self.combine != Combine::Add {
            return not_linear(Self::NAME);
        }
        Ok(vec![Some(cx.apply(Self { reverse: !self.reverse, ..*self }, &[only(cotangents)])?)])
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        bind_spread(cx, Self { axis: self.axis + 1, ..*self }, axis, operands)
    }
}

/// Combines earlier elements with later ones, array by array.
pub type Combiner<'a> = &'a mut dyn FnMut(Vec<Array>, Vec<Array>) -> Result<Vec<Array>>;

/// Running combinations of `arrays` along `axis`, which they all have at one size, in a
/// logarithmic number of whole-array steps: pairs are combined and scanned, then the gaps filled.
pub fn associative_scan(
    cx: &Cx,
    combine: Combiner<'_>,
    arrays: Vec<Array>,
    axis: usize,
    reverse: bool,
) -> Result<Vec<Array>> {
    if reverse {
        let flip = |arrays: Vec<Array>| {
            arrays.iter().map(|x| cx.reverse(x, &[axis])).collect::<Result<Vec<_>>>()
        };
        return flip(associative_scan(cx, combine, flip(arrays)?, axis, false)?);
    }
    let Some(first) = arrays.first() else { return Ok(arrays) };
    let length = first.shape()[axis].require_fixed("associative_scan")?;
    if length < 2 {
        return Ok(arrays);
    }
    let take = |arrays: &[Array], start: usize, count: usize, step: i64| -> Result<Vec<Array>> {
        arrays.iter().map(|x| cx.slice_along(x, axis, &start.into(), &count.into(), step)).collect()
    };
    let (pairs, gaps) = (length / 2, (length - 1) / 2);
    let paired = combine(take(&arrays, 0, pairs, 2)?, take(&arrays, 1, pairs, 2)?)?;
    let odd = associative_scan(cx, combine, paired, axis, false)?;
    let even = combine(take(&odd, 0, gaps, 1)?, take(&arrays, 2, gaps, 2)?)?;
    let weave = |((head, even), odd): ((&Array, &Array), &Array)| {
        let even = cx.concatenate(&[head, even], axis)?;
        let part = |start: usize, count: usize| {
            cx.slice_along(&even, axis, &start.into(), &count.into(), 1)
        };
        let zipped = cx.concatenate(
            &[&cx.expand(&part(0, pairs)?, axis + 1)?, &cx.expand(odd, axis + 1)?],
            axis + 1,
        )?;
        let woven = cx.reshape(&zipped, odd.shape().replaced(axis, Dim::from(2 * pairs)))?;
        if length % 2 == 0 { Ok(woven) } else { cx.concatenate(&[&woven, &part(pairs, 1)?], axis) }
    };
    take(&arrays, 0, 1, 1)?.iter().zip(&even).zip(&odd).map(weave).collect()
}
