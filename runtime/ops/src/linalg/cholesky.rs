//! The Cholesky factorization.

use ferrax_ir::primitives::Algebra;
use ferrax_ir::transform::Dual;
use ferrax_ir::{Array, Cx, MatrixRoutine, Op, Primitive, Result, Tangent, Type, primitive};
use ferrax_linalg::Factorization;

use super::matrix::{conj, lower, on_diagonal, product};
use super::stack::{StackType, runs_as};
use super::triangular_solve::LOWER;

primitive! {
    /// The lower `l` of `a = l lᴴ`, from the lower triangle. The tangent of `a` must be Hermitian.
    Cholesky("cholesky") {}
}

impl Primitive for Cholesky {
    runs_as!(|_| Factorization::Cholesky);

    fn matrix_routine(&self) -> Option<MatrixRoutine> {
        Some(MatrixRoutine::Cholesky)
    }

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![StackType::only(Self::NAME, operands)?.square()?.whole()])
    }

    fn tangent(&self, cx: &Cx, _: &Op, operands: &[Dual], result: &Array) -> Result<Tangent> {
        let algebra = Algebra::new(cx);
        let (l, da) = (algebra.term(result), algebra.term(&operands[0].dense_tangent(cx)?));
        let whitened = LOWER.solve(l, LOWER.flipped().divide(da, conj(l)));
        product([l, on_diagonal(l).select(whitened / 2.0, lower(whitened))]).array().map(Some)
    }
}
