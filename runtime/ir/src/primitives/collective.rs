//! Operations across the examples of a named vmap axis. Batching along that axis removes them.

use std::sync::Arc;

use super::{Gather, check_kind, exactly, only};
use crate::op::Inline;
use crate::primitive;
use crate::transform::{Axis, Batched, Operand, batch::bind_spread};
use crate::{
    Combine, Cx, DType, Dim, Form, Kinds, Op, Primitive, Result, Shape, Tangent, Type, bail,
};

/// The parts of [`Primitive`] that all collectives share.
macro_rules! along_named_axis {
    () => {
        fn form(&self) -> Form<'_> {
            Form::Transient
        }

        fn inline(&self) -> Result<Inline<'_>> {
            unbound(&self.axis)
        }

        fn uses_axis(&self, name: &str) -> bool {
            *self.axis == *name
        }
    };
}

fn unbound<T>(name: &str) -> Result<T> {
    bail!(Name, "unbound axis name: {name}.\nFix: call this under vmap(..., axis_name={name}).")
}

primitive! {
    /// The sum over all examples.
    Psum("psum") { axis: Arc<str> }
}

impl Primitive for Psum {
    along_named_axis!();

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        check_kind(Self::NAME, x, Kinds::NUMBER)?;
        Ok(vec![x.clone()])
    }

    fn transpose(
        &self,
        cx: &Cx,
        op: &Op,
        _: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        Ok(vec![Some(cx.apply(op.clone(), &[only(cotangents)])?)])
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        if axis.name.as_ref() != Some(&self.axis) {
            return bind_spread(cx, op.clone(), axis, operands);
        }
        Ok(vec![Batched::shared(cx.reduce(
            &operands[0].spread(cx, axis)?,
            vec![0],
            Combine::Add,
        )?)])
    }
}

primitive! {
    /// All examples, along a new leading axis.
    AllGather("all_gather") { axis: Arc<str>, size: Dim }
}

impl Primitive for AllGather {
    along_named_axis!();

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        Ok(vec![x.stacked(&self.size)])
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let total = cx.apply(Psum { axis: self.axis.clone() }, &[only(cotangents)])?;
        let own = cx.apply(AxisIndex { axis: self.axis.clone() }, &[])?;
        let row = cx.apply(Gather { axes: vec![0], window: vec![Dim::ONE] }, &[&total, &own])?;
        Ok(vec![Some(cx.reshape(&row, operands[0].ty().shape.clone())?)])
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let examples = operands[0].spread(cx, axis)?;
        if axis.name.as_ref() == Some(&self.axis) {
            return Ok(vec![Batched::shared(examples)]);
        }
        Ok(vec![Batched::mapped(cx.move_axis(&cx.apply(op.clone(), &[&examples])?, 1, 0)?)])
    }
}

primitive! {
    /// The position of each example.
    AxisIndex("axis_index") { axis: Arc<str> }
}

impl Primitive for AxisIndex {
    along_named_axis!();

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        exactly::<0>(Self::NAME, operands)?;
        Ok(vec![Type::new(DType::I32, Shape::SCALAR)])
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, _: &[Batched]) -> Result<Vec<Batched>> {
        Ok(vec![Batched::mapped(cx.positions(&axis.size, 0, 1)?)])
    }
}

impl Cx {
    pub fn axis_size(&self, name: &str) -> Result<Dim> {
        self.named_axes()
            .find(|(axis, _)| ***axis == *name)
            .map_or_else(|| unbound(name), |(_, size)| Ok(size.clone()))
    }
}
