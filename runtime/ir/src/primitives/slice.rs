//! Cutting and joining at fixed positions: slice, its transpose pad, and concatenate.

use super::{all_weak, check_axes, check_same_dtype, exactly, only};
use crate::primitive;
use crate::transform::{Axis, Batched, Operand, batch::bind_spread};
use crate::{
    Array, Combine, Cx, Dim, Form, Op, Primitive, Result, Shape, Tangent, Type, bail, ensure,
    joined,
};

/// Checks that a lattice of `part` points, from `starts` by `steps`, lies inside `whole`.
fn check_lattice(
    name: &str,
    whole: &Shape,
    part: &Shape,
    starts: &[Dim],
    steps: &[i64],
) -> Result<()> {
    part.check()?;
    whole.check()?;
    let ranks_agree = [part.len(), starts.len(), steps.len()] == [whole.len(); 3];
    let inside = |axis: usize| {
        let last = &starts[axis] + &(&(&part[axis] - &Dim::ONE) * &Dim::Fixed(steps[axis]));
        let (low, high) =
            if steps[axis] < 0 { (&last, &starts[axis]) } else { (&starts[axis], &last) };
        let within =
            Dim::ZERO.may_be_at_most(low) && (high + &Dim::ONE).may_be_at_most(&whole[axis]);
        steps[axis] != 0 && (part[axis] == Dim::ZERO || within)
    };
    ensure!(
        ranks_agree && (0..whole.len()).all(inside),
        Type,
        "{name} cannot fit {part} elements, from {starts:?} in steps of {steps:?}, inside the shape {whole}."
    );
    Ok(())
}

fn fixed_starts(starts: &[Dim]) -> Vec<usize> {
    // Only an empty axis can start below zero, and there the start means nothing.
    starts.iter().map(|start| start.fixed().unwrap_or(0)).collect()
}

fn with_leading<T: Clone>(first: T, rest: &[T]) -> Vec<T> {
    [&[first], rest].concat()
}

primitive! {
    /// `result[i] = operand[starts + i * steps]`. Steps may be negative.
    Slice("slice") { starts: Vec<Dim>, steps: Vec<i64>, shape: Shape }
}

impl Primitive for Slice {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        check_lattice(Self::NAME, &x.shape, &self.shape, &self.starts, &self.steps)?;
        Ok(vec![x.with_shape(self.shape.clone())])
    }

    fn form(&self) -> Form<'_> {
        Form::Slice { starts: fixed_starts(&self.starts), steps: &self.steps }
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let backwards: Vec<_> =
            (0..self.steps.len()).filter(|axis| self.steps[*axis] < 0).collect();
        let mut starts = self.starts.clone();
        for &axis in &backwards {
            starts[axis] =
                &starts[axis] + &(&(&self.shape[axis] - &Dim::ONE) * &Dim::Fixed(self.steps[axis]));
        }
        let steps = self.steps.iter().map(|step| step.abs()).collect();
        let cotangent = cx.reverse(only(cotangents), &backwards)?;
        let pad = Pad { starts, steps, shape: operands[0].ty().shape.clone() };
        Ok(vec![Some(cx.apply(pad, &[&cotangent, &cotangent.scalar_like(0)])?)])
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let (starts, steps) = (with_leading(Dim::ZERO, &self.starts), with_leading(1, &self.steps));
        bind_spread(
            cx,
            Self { starts, steps, shape: self.shape.inserted(0, axis.size.clone()) },
            axis,
            operands,
        )
    }
}

primitive! {
    /// Operands: an array and a scalar. `result[starts + i * steps] = operand[i]`, and the rest
    /// is the scalar.
    Pad("pad") { starts: Vec<Dim>, steps: Vec<i64>, shape: Shape }
}

impl Primitive for Pad {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x, fill] = exactly(Self::NAME, operands)?;
        check_same_dtype(Self::NAME, operands)?;
        ensure!(fill.rank() == 0, Type, "pad needs a scalar to fill with, but got {fill}.");
        ensure!(
            self.steps.iter().all(|step| *step > 0),
            Value,
            "pad needs positive steps, but got {:?}.",
            self.steps
        );
        check_lattice(Self::NAME, &self.shape, &x.shape, &self.starts, &self.steps)?;
        Ok(vec![Type { weak: all_weak(operands), ..Type::new(x.dtype, self.shape.clone()) }])
    }

    fn form(&self) -> Form<'_> {
        Form::Pad { starts: fixed_starts(&self.starts), steps: &self.steps }
    }

    fn transpose(
        &self,
        cx: &Cx,
        op: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let (cotangent, shape) = (only(cotangents), &operands[0].ty().shape);
        let inner =
            Slice { starts: self.starts.clone(), steps: self.steps.clone(), shape: shape.clone() };
        let to_fill = || {
            let summed = cx.masked(&border(cx, op, shape)?, cotangent)?;
            cx.reduce(&summed, (0..shape.len()).collect(), Combine::Add)
        };
        Ok(vec![
            Some(cx.apply(inner, &[cotangent])?),
            operands[1].is_linear().then(to_fill).transpose()?,
        ])
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let (x, fill) = (operands[0].spread(cx, axis)?, &operands[1]);
        let (starts, steps) = (with_leading(Dim::ZERO, &self.starts), with_leading(1, &self.steps));
        let pad = Self { starts, steps, shape: self.shape.inserted(0, axis.size.clone()) };
        if !fill.mapped {
            return Ok(vec![Batched::mapped(cx.apply(pad, &[&x, &fill.array])?)]);
        }
        let (padded, border) =
            (cx.apply(pad, &[&x, &x.scalar_like(0)])?, border(cx, op, &x.shape()[1..].into())?);
        Ok(vec![Batched::mapped(cx.select(
            &border,
            &fill.aligned(cx, self.shape.len())?,
            &padded,
        )?)])
    }
}

/// Where `pad` puts its scalar, given an array of this shape.
fn border(cx: &Cx, pad: &Op, shape: &Shape) -> Result<Array> {
    let flag = |value: i64| Array::literal(value, crate::DType::Bool);
    cx.apply(pad.clone(), &[&cx.broadcast(&flag(0), shape)?, &flag(1)])
}

primitive! {
    Concatenate("concatenate") { axis: usize }
}

impl Primitive for Concatenate {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let Some(first) = operands.first() else {
            bail!(Value, "concatenate needs at least one array.")
        };
        check_axes(Self::NAME, first, &[self.axis])?;
        let mut size = Dim::ZERO;
        for ty in operands {
            let pair = [*first, *ty];
            check_same_dtype(Self::NAME, &pair)?;
            let fits = ty.rank() == first.rank()
                && ty.shape.without(&[self.axis]) == first.shape.without(&[self.axis]);
            ensure!(
                fits,
                Type,
                "concatenate needs shapes that differ only along axis {}, but got {}.",
                self.axis,
                joined(pair, " and ")
            );
            size = &size + &ty.shape[self.axis];
        }
        let shape = first.shape.replaced(self.axis, size);
        shape.check()?;
        Ok(vec![Type { weak: all_weak(operands), ..Type::new(first.dtype, shape) }])
    }

    fn form(&self) -> Form<'_> {
        Form::Concatenate { axis: self.axis }
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let mut start = Dim::ZERO;
        let part = |operand: &Operand| {
            let size = &operand.ty().shape[self.axis];
            let part = operand
                .is_linear()
                .then(|| cx.slice_along(only(cotangents), self.axis, &start, size, 1));
            start = &start + size;
            part.transpose()
        };
        operands.iter().map(part).collect()
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        bind_spread(cx, Self { axis: self.axis + 1 }, axis, operands)
    }
}

impl Cx {
    pub fn slice_along(
        &self,
        x: &Array,
        axis: usize,
        start: &Dim,
        size: &Dim,
        step: i64,
    ) -> Result<Array> {
        let (mut starts, mut steps) = (vec![Dim::ZERO; x.rank()], vec![1; x.rank()]);
        (starts[axis], steps[axis]) = (start.clone(), step);
        self.apply(Slice { starts, steps, shape: x.shape().replaced(axis, size.clone()) }, &[x])
    }

    pub fn reverse(&self, x: &Array, axes: &[usize]) -> Result<Array> {
        axes.iter().try_fold(x.clone(), |x, &axis| {
            let size = &x.shape()[axis];
            self.slice_along(&x, axis, &(size - &Dim::ONE), size, -1)
        })
    }

    pub fn concatenate(&self, parts: &[&Array], axis: usize) -> Result<Array> {
        self.apply(Concatenate { axis }, parts)
    }
}
