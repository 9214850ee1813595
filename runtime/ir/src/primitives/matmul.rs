//! The matrix product, to which every contraction is reduced.

use super::{all_weak, check_kind, check_same_dtype, exactly, only};
use crate::op::not_linear;
use crate::primitive;
use crate::transform::{Axis, Batched, Dual, Operand, batch::bind_spread};
use crate::{Array, Cx, Form, Kinds, Op, Primitive, Result, Tangent, Type, ensure};

primitive! {
    /// `[batch.., m, k]` times `[batch.., k, n]`.
    Matmul("matmul") {}
}

impl Primitive for Matmul {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [a, b] = exactly(Self::NAME, operands)?;
        check_same_dtype(Self::NAME, operands)?;
        check_kind(Self::NAME, a, Kinds::NUMBER)?;
        let rank = a.rank();
        let fits = rank >= 2
            && b.rank() == rank
            && a.shape[..rank - 2] == b.shape[..rank - 2]
            && a.shape[rank - 1] == b.shape[rank - 2];
        ensure!(
            fits,
            Type,
            "matmul needs shapes (..., m, k) and (..., k, n), but got {a} and {b}."
        );
        let shape = a.shape.replaced(rank - 1, b.shape[rank - 1].clone());
        shape.check()?;
        Ok(vec![Type { dtype: a.dtype, shape, weak: all_weak(operands) }])
    }

    fn form(&self) -> Form<'_> {
        Form::Matmul
    }

    fn tangent(&self, cx: &Cx, _: &Op, operands: &[Dual], _: &Array) -> Result<Tangent> {
        let (a, b) = (&operands[0], &operands[1]);
        let left = a.tangent.as_ref().map(|t| cx.matmul(t, &b.primal)).transpose()?;
        let right = b.tangent.as_ref().map(|t| cx.matmul(&a.primal, t)).transpose()?;
        cx.add_tangents(left, right)
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let flipped = |x: &Array| cx.move_axis(x, x.rank() - 1, x.rank() - 2);
        match (operands[0].known(), operands[1].known()) {
            (None, Some(b)) => Ok(vec![Some(cx.matmul(only(cotangents), &flipped(b)?)?), None]),
            (Some(a), None) => Ok(vec![None, Some(cx.matmul(&flipped(a)?, only(cotangents))?)]),
            _ => not_linear(Self::NAME),
        }
    }

    /// Examples on one side only join its rows or columns, which makes one large product.
    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let (a, b) = (&operands[0], &operands[1]);
        if a.mapped && b.mapped {
            return bind_spread(cx, op.clone(), axis, operands);
        }
        let (mapped, free) = if a.mapped { (a, a.rank() - 2) } else { (b, b.rank() - 1) };
        let moved = cx.move_axis(&mapped.array, 0, free)?;
        let own = moved.shape()[free + 1].clone();
        let folded =
            cx.reshape(&moved, moved.shape().without(&[free]).replaced(free, &axis.size * &own))?;
        let product =
            if a.mapped { cx.matmul(&folded, &b.array)? } else { cx.matmul(&a.array, &folded)? };
        let unfolded = cx.reshape(
            &product,
            product.shape().replaced(free, own).inserted(free, axis.size.clone()),
        )?;
        Ok(vec![Batched::mapped(cx.move_axis(&unfolded, free, 0)?)])
    }
}

impl Cx {
    pub fn matmul(&self, a: &Array, b: &Array) -> Result<Array> {
        self.apply(Op::Static(&Matmul {}), &[a, b])
    }
}
