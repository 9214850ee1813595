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
    let take = |arrays: &[Array], start: usize, count: usize| -> Result<Vec<Array>> {
        arrays.iter().map(|x| cx.slice_along(x, axis, &start.into(), &count.into(), 1)).collect()
    };
    let join = |first: Vec<Array>, second: Vec<Array>| -> Result<Vec<Array>> {
        first.iter().zip(&second).map(|(x, y)| cx.concatenate(&[x, y], axis)).collect()
    };
    let pairs = length / 2;
    let whole = take(&arrays, 0, 2 * pairs)?;
    // Pairs get an axis of their own, since the gradient of a strided slice is far slower.
    let members = |member: usize| -> Result<Vec<Array>> {
        let member = |x: &Array| {
            let (before, after) = (&x.shape()[..axis], &x.shape()[axis + 1..]);
            let paired = cx.reshape(x, [before, &[pairs.into(), 2.into()], after].concat())?;
            let one = cx.slice_along(&paired, axis + 1, &member.into(), &Dim::ONE, 1)?;
            cx.reshape(&one, x.shape().replaced(axis, pairs.into()))
        };
        whole.iter().map(member).collect()
    };
    let mut even = members(0)?;
    let paired = combine(even.clone(), members(1)?)?;
    let odd = associative_scan(cx, combine, paired, axis, false)?;
    if pairs > 1 {
        let gaps = combine(take(&odd, 0, pairs - 1)?, take(&even, 1, pairs - 1)?)?;
        even = join(take(&even, 0, 1)?, gaps)?;
    }
    let weave = |(even, odd): (&Array, &Array)| {
        let zipped =
            cx.concatenate(&[&cx.expand(even, axis + 1)?, &cx.expand(odd, axis + 1)?], axis + 1)?;
        cx.reshape(&zipped, odd.shape().replaced(axis, Dim::from(2 * pairs)))
    };
    let woven = even.iter().zip(&odd).map(weave).collect::<Result<_>>()?;
    if length % 2 == 0 {
        return Ok(woven);
    }
    join(woven, combine(take(&odd, pairs - 1, 1)?, take(&arrays, length - 1, 1)?)?)
}
