//! Reductions, to a value or to the position of one.

use super::create::check_positions;
use super::{Cumulative, EQ, GT, LT, check_axes, check_kind, exactly, only, shifted};
use crate::op::not_linear;
use crate::primitive;
use crate::transform::{Axis, Batched, Dual, Operand, batch::bind_spread};
use crate::{
    Array, Combine, Cx, DType, Dim, Form, Kinds, Op, Primitive, Result, Shape, Tangent, Type,
    ensure,
};

impl Combine {
    pub fn accepts(self) -> Kinds {
        match self {
            Self::Add | Self::Mul => Kinds::NUMBER,
            Self::Max | Self::Min => Kinds::REAL.or(Kinds::BOOL),
        }
    }

    pub(super) fn noun(self) -> &'static str {
        ["sum", "prod", "max", "min"][self as usize]
    }
}

primitive! {
    Reduce("reduce") { combine: Combine, axes: Vec<usize> }
}

impl Reduce {
    /// A result with the reduced axes back, at size 1.
    fn unsqueezed(&self, cx: &Cx, result: &Array) -> Result<Array> {
        let shape = self
            .axes
            .iter()
            .fold(result.shape().clone(), |shape, axis| shape.inserted(*axis, Dim::ONE));
        cx.reshape(result, shape)
    }

    /// Multiplies each tangent by the product of the other elements. Nothing is divided, so zeros
    /// do no harm.
    fn product_tangent(
        &self,
        cx: &Cx,
        x: &Array,
        tangent: &Array,
        result: &Array,
    ) -> Result<Tangent> {
        let size =
            self.axes.iter().map(|axis| x.shape()[*axis].clone()).collect::<Shape>().elements();
        if size == Dim::ZERO {
            return Ok(None);
        }
        let kept = (0..x.rank()).filter(|axis| !self.axes.contains(axis));
        let order: Vec<_> = self.axes.iter().copied().chain(kept).collect();
        let flat = |array| {
            cx.reshape(&cx.permute(array, order.clone())?, result.shape().inserted(0, size.clone()))
        };
        let (x, tangent) = (flat(x)?, flat(tangent)?);
        let one = cx.broadcast(&x.scalar_like(1), &x.shape().replaced(0, Dim::ONE))?;
        let bordered = cx.concatenate(&[&one, &x, &one], 0)?;
        let others = |start: i64, reverse| {
            let shifted = cx.slice_along(&bordered, 0, &Dim::Fixed(start), &size, 1)?;
            cx.apply(Cumulative { combine: Combine::Mul, axis: 0, reverse }, &[&shifted])
        };
        let weighted = cx.mul(&tangent, &cx.mul(&others(0, false)?, &others(2, true)?)?)?;
        cx.reduce(&weighted, vec![0], Combine::Add).map(Some)
    }
}

impl Primitive for Reduce {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        check_kind(self.combine.noun(), x, self.combine.accepts())?;
        check_axes(self.combine.noun(), x, &self.axes)?;
        Ok(vec![x.with_shape(x.shape.without(&self.axes))])
    }

    fn form(&self) -> Form<'_> {
        Form::Reduce { axes: &self.axes, combine: self.combine }
    }

    fn tangent(&self, cx: &Cx, _: &Op, operands: &[Dual], result: &Array) -> Result<Tangent> {
        let (x, tangent) = (&operands[0].primal, operands[0].dense_tangent(cx)?);
        let sum = |array: &Array| cx.reduce(array, self.axes.clone(), Combine::Add);
        match self.combine {
            Combine::Add => sum(&tangent).map(Some),
            Combine::Mul => self.product_tangent(cx, x, &tangent, result),
            // Elements that tie share the derivative equally. Those that lose are masked, since their
            // own may be infinite; to a NaN none loses, and it spoils them all.
            Combine::Max | Combine::Min => {
                let loses = if self.combine == Combine::Max { &LT } else { &GT };
                let lost = cx.apply(loses, &[x, &self.unsqueezed(cx, result)?])?;
                // `F16` cannot count many ties.
                let dtype = result.dtype();
                let tangent = cx.convert(&tangent, dtype.arithmetic(), tangent.ty().weak)?;
                let wide = |number: f64| tangent.scalar_like(number);
                let total = |each: &Array| sum(&cx.select(&lost, &wide(0.0), each)?);
                let is_number = cx.apply(&EQ, &[result, result])?;
                let ties = cx.select(&is_number, &total(&wide(1.0))?, &wide(f64::NAN))?;
                let share = cx.div(&total(&tangent)?, &ties)?;
                cx.convert(&share, dtype, share.ty().weak).map(Some)
            }
        }
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        if self.combine != Combine::Add {
            return not_linear(self.combine.noun());
        }
        Ok(vec![Some(
            cx.broadcast(&self.unsqueezed(cx, only(cotangents))?, &operands[0].ty().shape)?,
        )])
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        bind_spread(cx, Self { combine: self.combine, axes: shifted(&self.axes) }, axis, operands)
    }
}

primitive! {
    /// The first position of the greatest or least element.
    ArgReduce("arg_reduce") { combine: Combine, axis: usize, dtype: DType }
}

impl Primitive for ArgReduce {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        let name = if self.combine == Combine::Max { "argmax" } else { "argmin" };
        let valid = matches!(self.combine, Combine::Max | Combine::Min)
            && matches!(self.dtype, DType::I32 | DType::I64);
        ensure!(valid, Type, "arg_reduce finds a max or a min, as an int32 or an int64.");
        check_kind(name, x, self.combine.accepts())?;
        check_axes(name, x, &[self.axis])?;
        check_positions(&x.shape[self.axis], self.dtype)?;
        ensure!(
            x.shape[self.axis] != Dim::ZERO,
            Value,
            "{name} has no answer along the empty axis {} of {x}.",
            self.axis
        );
        Ok(vec![Type::new(self.dtype, x.shape.without(&[self.axis]))])
    }

    fn form(&self) -> Form<'_> {
        Form::ArgReduce { axis: self.axis, combine: self.combine }
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        bind_spread(cx, Self { axis: self.axis + 1, ..*self }, axis, operands)
    }
}

impl Cx {
    pub fn reduce(&self, x: &Array, axes: Vec<usize>, combine: Combine) -> Result<Array> {
        if axes.is_empty() { Ok(x.clone()) } else { self.apply(Reduce { combine, axes }, &[x]) }
    }
}
