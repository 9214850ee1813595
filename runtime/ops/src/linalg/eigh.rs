//! Eigenvalues and eigenvectors of Hermitian matrices.

use ferrax_ir::primitives::Algebra;
use ferrax_ir::transform::Dual;
use ferrax_ir::{Cx, Op, Primitive, Result, Type, primitive};
use ferrax_linalg::Factorization;

use super::matrix::{adjoint, cast, column_sums, conj, diagonal, inverse_gaps, product, real};
use super::stack::{StackType, duals, runs_as};

primitive! {
    /// The ascending eigenvalues and then, if asked for, the eigenvectors, from the lower triangle.
    /// The tangent of the matrix must be Hermitian.
    Eigh("eigh") { vectors: bool }
}

impl Primitive for Eigh {
    runs_as!(|op| Factorization::Eigh { vectors: op.vectors });

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let a = StackType::only(Self::NAME, operands)?.square()?;
        Ok([a.real(&[a.rows])?].into_iter().chain(self.vectors.then(|| a.whole())).collect())
    }

    fn jvp(&self, cx: &Cx, _: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let mut results = cx.bind(&Self { vectors: true }.into(), &[&operands[0].primal])?;
        let algebra = Algebra::new(&cx.deriving(Self::NAME));
        let [w, v] = [0, 1].map(|at| algebra.term(&results[at]));
        let da = algebra.term(&operands[0].dense_tangent(cx)?);
        if !self.vectors {
            results.truncate(1);
            return duals(results, &[real(column_sums(conj(v) * product([da, v])))]);
        }
        let inner = product([adjoint(v), da, v]);
        duals(results, &[real(diagonal(inner)), product([v, cast(inverse_gaps(w), v) * inner])])
    }
}
