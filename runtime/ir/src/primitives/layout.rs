//! Operations that only rearrange: broadcast, reshape and transpose.

use super::{exactly, only, shifted};
use crate::primitive;
use crate::transform::{Axis, Batched, Operand, batch::bind_spread};
use crate::{Array, Combine, Cx, Dim, Form, Op, Primitive, Result, Shape, Tangent, Type, ensure};

primitive! {
    /// To `shape`, by NumPy's rule.
    Broadcast("broadcast") { shape: Shape }
}

impl Primitive for Broadcast {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        self.shape.check()?;
        let fits = self.shape.broadcast(&x.shape).as_ref() == Some(&self.shape);
        ensure!(fits, Value, "cannot broadcast {x} to the shape {}.", self.shape);
        Ok(vec![x.with_shape(self.shape.clone())])
    }

    fn form(&self) -> Form<'_> {
        Form::Broadcast
    }

    fn transpose(
        &self,
        _: &Cx,
        _: &Op,
        _: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        Ok(cotangents.to_vec())
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let aligned = operands[0].aligned(cx, self.shape.len())?;
        Ok(vec![Batched::mapped(
            cx.broadcast(&aligned, &self.shape.inserted(0, axis.size.clone()))?,
        )])
    }
}

primitive! {
    Reshape("reshape") { shape: Shape }
}

impl Primitive for Reshape {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        self.shape.check()?;
        let (old, new) = (x.shape.elements(), self.shape.elements());
        ensure!(
            old == new,
            Type,
            "cannot reshape {x}, which has {old} elements, to the shape {}, which has {new}.",
            self.shape
        );
        Ok(vec![x.with_shape(self.shape.clone())])
    }

    fn form(&self) -> Form<'_> {
        Form::Reshape
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        Ok(vec![Some(cx.reshape(only(cotangents), operands[0].ty().shape.clone())?)])
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        bind_spread(cx, Self { shape: self.shape.inserted(0, axis.size.clone()) }, axis, operands)
    }
}

primitive! {
    /// Axis `i` of the result is axis `permutation[i]` of the operand.
    Transpose("transpose") { permutation: Vec<usize> }
}

impl Primitive for Transpose {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        let order = &self.permutation;
        let complete = order.len() == x.rank() && (0..x.rank()).all(|axis| order.contains(&axis));
        ensure!(complete, Type, "transpose needs each axis of {x} once, but got {order:?}.");
        Ok(vec![x.with_shape(order.iter().map(|axis| x.shape[*axis].clone()).collect::<Shape>())])
    }

    fn form(&self) -> Form<'_> {
        Form::Transpose { permutation: &self.permutation }
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        _: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        Ok(vec![Some(cx.unpermute(only(cotangents), &self.permutation)?)])
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        bind_spread(
            cx,
            Self { permutation: [vec![0], shifted(&self.permutation)].concat() },
            axis,
            operands,
        )
    }
}

impl Cx {
    pub fn broadcast(&self, x: &Array, shape: &Shape) -> Result<Array> {
        if x.shape() == shape {
            Ok(x.clone())
        } else {
            self.apply(Broadcast { shape: shape.clone() }, &[x])
        }
    }

    pub fn reshape(&self, x: &Array, shape: impl Into<Shape>) -> Result<Array> {
        let shape = shape.into();
        if *x.shape() == shape { Ok(x.clone()) } else { self.apply(Reshape { shape }, &[x]) }
    }

    pub fn permute(&self, x: &Array, permutation: Vec<usize>) -> Result<Array> {
        if permutation.iter().copied().eq(0..x.rank()) {
            return Ok(x.clone());
        }
        self.apply(Transpose { permutation }, &[x])
    }

    /// Undoes [`permute`](Self::permute): axis `i` goes to the place `permutation[i]`.
    pub fn unpermute(&self, x: &Array, permutation: &[usize]) -> Result<Array> {
        let mut inverse: Vec<_> = (0..permutation.len()).collect();
        inverse.sort_by_key(|axis| permutation[*axis]);
        self.permute(x, inverse)
    }

    /// Both axes must exist.
    pub fn move_axis(&self, x: &Array, from: usize, to: usize) -> Result<Array> {
        let mut permutation: Vec<_> = (0..x.rank()).filter(|axis| *axis != from).collect();
        permutation.insert(to, from);
        self.permute(x, permutation)
    }

    pub fn expand(&self, x: &Array, axis: usize) -> Result<Array> {
        self.reshape(x, x.shape().inserted(axis, Dim::ONE))
    }

    /// The transpose of a broadcast from `shape`.
    pub fn sum_to_shape(&self, x: &Array, shape: &Shape) -> Result<Array> {
        if x.shape() == shape {
            return Ok(x.clone());
        }
        let added = x.rank() - shape.len();
        let repeated = |axis: &usize| *axis < added || x.shape()[*axis] != shape[axis - added];
        self.reshape(
            &self.reduce(x, (0..x.rank()).filter(repeated).collect(), Combine::Add)?,
            shape.clone(),
        )
    }
}
