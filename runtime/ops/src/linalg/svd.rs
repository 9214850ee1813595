//! The singular value decomposition.

use ferrax_ir::primitives::Algebra;
use ferrax_ir::transform::Dual;
use ferrax_ir::{Cx, Op, Primitive, Result, Type, ensure, primitive};
use ferrax_linalg::{Factorization, Vectors};

use super::matrix::{
    adjoint, as_column, as_row, cast, column_sums, conj, diagonal, imaginary_diagonal,
    inverse_gaps, on_diagonal, product, real,
};
use super::stack::{StackType, duals, runs_as};

primitive! {
    /// The descending singular values and then, with `vectors`, `u` and `vᴴ`. With `full_matrices`
    /// those are square.
    Svd("svd") { vectors: bool, full_matrices: bool }
}

impl Svd {
    pub(super) const REDUCED: Self = Self { vectors: true, full_matrices: false };

    fn wanted(&self) -> Vectors {
        match (self.vectors, self.full_matrices) {
            (false, _) => Vectors::None,
            (true, false) => Vectors::Thin,
            (true, true) => Vectors::Full,
        }
    }
}

impl Primitive for Svd {
    runs_as!(|op| Factorization::Svd(op.wanted()));

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let a = StackType::only(Self::NAME, operands)?;
        let (m, n, k) = (a.rows, a.columns, a.shorter_side()?);
        Ok(match self.wanted() {
            Vectors::None => vec![a.real(&[k])?],
            Vectors::Thin => vec![a.real(&[k])?, a.own(&[m, k])?, a.own(&[k, n])?],
            Vectors::Full => vec![a.real(&[k])?, a.own(&[m, m])?, a.own(&[n, n])?],
        })
    }

    fn jvp(&self, cx: &Cx, _: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let a = StackType::new(Self::NAME, operands[0].primal.ty())?;
        let (m, n, k) = (a.rows, a.columns, a.shorter_side()?);
        ensure!(
            self.wanted() != Vectors::Full || m == n,
            Unsupported,
            "the full singular vectors of a matrix that is not square have no derivative.\n\
             Fix: pass full_matrices=False."
        );
        let mut results = cx.bind(&Self::REDUCED.into(), &[&operands[0].primal])?;
        let algebra = Algebra::new(&cx.deriving(Self::NAME));
        let [s, u, vh] = [0, 1, 2].map(|at| algebra.term(&results[at]));
        let (v, da) = (adjoint(vh), algebra.term(&operands[0].dense_tangent(cx)?));
        if !self.vectors {
            results.truncate(1);
            return duals(results, &[real(column_sums(conj(u) * product([da, v])))]);
        }
        let inner = product([adjoint(u), da, v]);
        let sums = on_diagonal(inner).select(s.like(1.0), as_row(s) + as_column(s));
        let [gaps, across, down] =
            [inverse_gaps(s) / sums, as_row(s), as_column(s)].map(|x| cast(x, u));
        let mut turn = gaps * (inner * across + adjoint(inner * across));
        if turn.is_complex() {
            let reciprocal = s.equals(s.like(0.0)).select(s.like(0.0), 1.0 / s.nonzero());
            turn = turn + imaginary_diagonal(inner) * cast(as_row(reciprocal), u);
        }
        let mut du = product([u, turn]);
        let mut dv = product([v, gaps * (inner * down + adjoint(inner * down))]);
        // The longer vectors can also leave the space that they span.
        if m != k {
            du = du + (product([da, v]) - product([u, inner])) / across;
        }
        if n != k {
            dv = dv + (product([adjoint(da), u]) - product([v, adjoint(inner)])) / across;
        }
        duals(results, &[real(diagonal(inner)), du, adjoint(dv)])
    }
}
