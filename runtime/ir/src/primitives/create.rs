//! Arrays made from nothing.

use super::{check_axes, check_kind, exactly};
use crate::op::Inline;
use crate::primitive;
use crate::transform::{Axis, Batched};
use crate::{
    Array, Cx, DType, Dim, Form, Kinds, Literal, Op, Primitive, Result, Shape, Tangent, Type,
    ensure,
};

const WIDEN: &str = "Fix: call config.update(\"jax_enable_x64\", True), and use int64.";

primitive! {
    /// Each element is its own index along `axis`.
    Iota("iota") { dtype: DType, shape: Shape, axis: usize }
}

impl Primitive for Iota {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        exactly::<0>(Self::NAME, operands)?;
        self.shape.check()?;
        let ty = Type::new(self.dtype, self.shape.clone());
        check_kind(Self::NAME, &ty, Kinds::REAL)?;
        check_axes(Self::NAME, &ty, &[self.axis])?;
        check_positions(&self.shape[self.axis], self.dtype)?;
        Ok(vec![ty])
    }

    fn form(&self) -> Form<'_> {
        Form::Iota { axis: self.axis }
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, _: &[Batched]) -> Result<Vec<Batched>> {
        Ok(vec![Batched::shared(cx.apply(op.clone(), &[])?)])
    }
}

primitive! {
    /// A named size as a weak scalar.
    DimSize("dim_size") { size: Dim, dtype: DType }
}

impl Primitive for DimSize {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        exactly::<0>(Self::NAME, operands)?;
        ensure!(
            self.dtype != DType::I32 || index_dtype(&self.size) == DType::I32,
            Overflow,
            "the size {} does not fit int32.\n{WIDEN}",
            self.size
        );
        Ok(vec![Type { weak: true, ..Type::new(self.dtype, Shape::SCALAR) }])
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn inline(&self) -> Result<Inline<'_>> {
        match self.size {
            Dim::Fixed(size) => Ok(Inline::Literal(Literal::new(size, self.dtype, true))),
            Dim::Named(_) => crate::bail!(
                Value,
                "the size `{}` has no value: no argument has it in its shape.",
                self.size
            ),
        }
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, _: &[Batched]) -> Result<Vec<Batched>> {
        Ok(vec![Batched::shared(cx.apply(op.clone(), &[])?)])
    }
}

/// The narrowest dtype that holds every index along an axis of this size.
pub fn index_dtype(size: &Dim) -> DType {
    if size.fixed().is_some_and(|size| size > i32::MAX as usize) { DType::I64 } else { DType::I32 }
}

/// Refuses positions along an axis of this size that would wrap around in int32.
pub(super) fn check_positions(size: &Dim, dtype: DType) -> Result<()> {
    ensure!(
        dtype != DType::I32 || index_dtype(&(size - &Dim::ONE)) == DType::I32,
        Overflow,
        "the positions along an axis of size {size} do not fit int32.\n{WIDEN}"
    );
    Ok(())
}

impl Cx {
    pub fn zeros(&self, ty: &Type) -> Result<Array> {
        self.broadcast(&Array::Literal(Literal::new(0, ty.dtype, ty.weak)), &ty.shape)
    }

    pub fn or_zeros(&self, tangent: &Tangent, ty: &Type) -> Result<Array> {
        tangent.clone().map_or_else(|| self.zeros(ty), Ok)
    }

    /// A size as a weak scalar.
    pub fn size(&self, size: &Dim, dtype: DType) -> Result<Array> {
        match size {
            Dim::Fixed(size) => Ok(Array::Literal(Literal::new(*size, dtype, true))),
            Dim::Named(_) => self.apply(DimSize { size: size.clone(), dtype }, &[]),
        }
    }

    /// The indices of an axis of this size, lying along `axis` of `rank` axes.
    pub fn positions(&self, size: &Dim, axis: usize, rank: usize) -> Result<Array> {
        let shape = Shape::of(&vec![1; rank]).replaced(axis, size.clone());
        self.apply(Iota { dtype: index_dtype(size), shape, axis }, &[])
    }
}
