//! The pseudo-inverse.

use ferrax_ir::primitives::{ABS, Algebra, GT, Term, exactly};
use ferrax_ir::transform::{Axis, Batched, Dual};
use ferrax_ir::{
    Array, Combine, Cx, Op, Primitive, Result, Shape, Tangent, Target, Type, bail, primitive,
};

use super::matrix::{adjoint, as_column, cast, hermitian_part, product, reduce};
use super::stack::StackType;
use super::{Eigh, Svd};

primitive! {
    /// Of `a` and `rtol`. Singular values up to `rtol` times the largest count as zero. `rtol` is
    /// real, and has the batch axes of `a`; those of size 1 broadcast. With `hermitian`, it is the
    /// Hermitian part of `a` that is inverted.
    Pinv("pinv") { hermitian: bool }
}

impl Primitive for Pinv {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [matrices, rtol] = exactly(Self::NAME, operands)?;
        let a = StackType::new(Self::NAME, matrices)?;
        let a = if self.hermitian { a.square()? } else { a };
        a.shorter_side()?;
        let fits = rtol.dtype == matrices.dtype.parts().0 && rtol.rank() == a.batch.len();
        let Some(batch) = rtol.shape.broadcast(&a.batch.into()).filter(|_| fits) else {
            bail!(
                Type,
                "pinv needs a real tolerance for each matrix of {matrices}, but got {rtol}."
            )
        };
        let shape: Shape = batch.iter().chain([a.columns, a.rows]).cloned().collect();
        shape.check().map(|()| vec![Type::new(matrices.dtype, shape)])
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        let algebra = Algebra::new(cx);
        let [a, rtol] = [0, 1].map(|at| algebra.term(&operands[at]));
        // `a = u diag(s) vᴴ`, where the `s` of a Hermitian matrix may be negative.
        let [s, u, v] = if self.hermitian {
            let found = cx.bind_all(Eigh { vectors: true }, &[hermitian_part(a).array()?])?;
            [0, 1, 1].map(|at| algebra.term(&found[at]))
        } else {
            let found = cx.bind_all(Svd::REDUCED, &operands[..1])?;
            let [s, u, vh] = [0, 1, 2].map(|at| algebra.term(&found[at]));
            [s, u, adjoint(vh)]
        };
        let sizes = s.map(&ABS);
        let least = as_column(rtol * reduce(sizes, &[1], Combine::Max));
        let kept = sizes.with(&GT, &[least]).select(s, s.like(f64::INFINITY));
        Ok(vec![product([v, adjoint(u) / cast(as_column(kept), u)]).array()?])
    }

    /// The formula of Golub and Pereyra, which holds while the rank stays the same.
    fn tangent(&self, cx: &Cx, _: &Op, operands: &[Dual], result: &Array) -> Result<Tangent> {
        let Dual { primal, tangent: Some(tangent) } = &operands[0] else { return Ok(None) };
        let (stack, algebra) = (StackType::new(Self::NAME, primal.ty())?, Algebra::new(cx));
        let [mut a, mut da, p] = [primal, tangent, result].map(|x| algebra.term(x));
        if self.hermitian {
            [a, da] = [a, da].map(hermitian_part);
        }
        let change = match stack.shorter_side()? == stack.columns {
            true => change_if_tall([a, da, p]),
            false => adjoint(change_if_tall([a, da, p].map(adjoint))),
        };
        change.array().map(Some)
    }

    /// A matrix that all examples share is decomposed once.
    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let lifted =
            |x: &Batched| if x.mapped { Ok(x.array.clone()) } else { cx.expand(&x.array, 0) };
        let arrays = [&lifted(&operands[0])?, &lifted(&operands[1])?];
        Ok(vec![Batched::mapped(cx.apply(op.clone(), &arrays)?)])
    }
}

/// Ordered so that no product is larger than `a`.
fn change_if_tall([a, da, p]: [Term<'_>; 3]) -> Term<'_> {
    let left = product([p, adjoint(p), adjoint(da)]);
    let right = product([adjoint(product([p, da])), p]);
    left - product([left, a, p]) + right - product([p, a, right]) - product([p, da, p])
}
