//! The matrix product, to which every contraction is reduced.

use super::{all_weak, check_kind, check_same_dtype, exactly, only};
use crate::op::not_linear;
use crate::primitive;
use crate::transform::{Axis, Batched, Dual, Operand, batch::bind_spread};
use crate::{
    Array, Cx, DType, Form, Kinds, Op, Precision, Primitive, Result, Tangent, Type, ensure,
};

primitive! {
    /// `[batch.., m, k]` times `[batch.., k, n]`.
    Matmul("matmul") {
        precision: Option<Precision> = None,
        /// The result's dtype, if it is the [widened](Self::widened) one of the operands.
        preferred_element_type: Option<DType> = None,
    }
}

impl Matmul {
    /// In the operands' dtype, and with the default precision.
    pub const PLAIN: Self = Self { precision: None, preferred_element_type: None };

    /// What backends add up the products of a narrow dtype in, and so can give at no cost.
    pub fn widened(dtype: DType) -> Option<DType> {
        let wide = if dtype.is(Kinds::FLOAT) { DType::F32 } else { DType::I32 };
        (dtype.is(Kinds::REAL) && dtype.bytes() < 4).then_some(wide)
    }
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
        let dtype = self.preferred_element_type.unwrap_or(a.dtype);
        let can_give = dtype == a.dtype || Self::widened(a.dtype) == Some(dtype);
        ensure!(can_give, Type, "matmul cannot multiply {a} in {dtype}.");
        Ok(vec![Type { weak: all_weak(operands), ..Type::new(dtype, shape) }])
    }

    fn form(&self) -> Form<'_> {
        Form::Matmul { precision: self.precision }
    }

    fn tangent(&self, cx: &Cx, op: &Op, operands: &[Dual], _: &Array) -> Result<Tangent> {
        cx.bilinear_tangent(op, &operands[0], &operands[1])
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let cotangent = only(cotangents);
        let flipped = |x: &Array| {
            let wide = cx.convert(x, cotangent.dtype(), x.ty().weak)?;
            cx.move_axis(&wide, x.rank() - 1, x.rank() - 2)
        };
        let product = |factors: [&Array; 2]| {
            let product = cx.apply(Self { preferred_element_type: None, ..*self }, &factors)?;
            cx.convert(&product, operands[0].ty().dtype, product.ty().weak).map(Some)
        };
        match (operands[0].known(), operands[1].known()) {
            (None, Some(b)) => Ok(vec![product([cotangent, &flipped(b)?])?, None]),
            (Some(a), None) => Ok(vec![None, product([&flipped(a)?, cotangent])?]),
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
        let factors = if a.mapped { [&folded, &b.array] } else { [&a.array, &folded] };
        let product = cx.apply(op.clone(), &factors)?;
        let unfolded = cx.reshape(
            &product,
            product.shape().replaced(free, own).inserted(free, axis.size.clone()),
        )?;
        Ok(vec![Batched::mapped(cx.move_axis(&unfolded, free, 0)?)])
    }
}

impl Cx {
    pub fn matmul(&self, a: &Array, b: &Array) -> Result<Array> {
        self.apply(Op::Static(&Matmul::PLAIN), &[a, b])
    }

    /// The tangent of an operation that is linear in each of its two operands.
    pub fn bilinear_tangent(&self, op: &Op, a: &Dual, b: &Dual) -> Result<Tangent> {
        let left = a.tangent.as_ref().map(|t| self.apply(op.clone(), &[t, &b.primal]));
        let right = b.tangent.as_ref().map(|t| self.apply(op.clone(), &[&a.primal, t]));
        self.add_tangents(left.transpose()?, right.transpose()?)
    }
}
