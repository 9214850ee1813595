//! Eigenvalues and eigenvectors of general matrices.

use ferrax_ir::primitives::{ABS, Algebra, ArgReduce, COMPLEX, IMAG, Term};
use ferrax_ir::transform::Dual;
use ferrax_ir::{Combine, Cx, DType, Op, Primitive, Result, Type, ensure, primitive};
use ferrax_linalg::Factorization;

use super::linear_solve::Factorized;
use super::matrix::{
    adjoint, as_row, cast, column_sums, conj, diagonal, inverse_gaps, only_where, positions,
    product, real,
};
use super::stack::{StackType, duals, runs_as};

primitive! {
    /// The complex eigenvalues, and then the left and the right eigenvectors if they are asked for.
    /// Each vector has length 1, and its largest element is real.
    Eig("eig") {
        left_vectors: bool,
        right_vectors: bool,
        /// Whether the vectors have a derivative, which depends on that choice of phase.
        vector_derivatives: bool,
    }
}

impl Primitive for Eig {
    runs_as!(|op| Factorization::Eig { left: op.left_vectors, right: op.right_vectors });

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let a = StackType::only(Self::NAME, operands)?.square()?;
        let is_single = operands[0].dtype.parts().0 == DType::F32;
        let complex = if is_single { DType::C64 } else { DType::C128 };
        let sides = usize::from(self.left_vectors) + usize::from(self.right_vectors);
        let vectors = (0..sides).map(|_| a.each(complex, &[a.rows, a.rows]));
        [a.each(complex, &[a.rows])].into_iter().chain(vectors).collect()
    }

    fn jvp(&self, cx: &Cx, _: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        ensure!(
            !(self.left_vectors || self.right_vectors) || self.vector_derivatives,
            Unsupported,
            "derivatives of the eigenvectors of a general matrix depend on a choice of phase.\n\
             Fix: use eigvals or eigh, or lax.linalg.eig with enable_eigvec_derivs=True."
        );
        let op = Self { right_vectors: true, vector_derivatives: true, ..*self };
        let mut results = cx.bind(&op.into(), &[&operands[0].primal])?;
        let cx = &cx.deriving(Self::NAME);
        let algebra = Algebra::new(cx);
        let [w, v] = [0, results.len() - 1].map(|at| algebra.term(&results[at]));
        let da = cast(algebra.term(&operands[0].dense_tangent(cx)?), v);
        let inner = Factorized::new(cx, v.array()?)?.solve(product([da, v]));
        let mut tangents = vec![diagonal(inner)];
        if self.left_vectors {
            // They are the right vectors of the adjoint.
            let u = algebra.term(&results[1]);
            let inner = Factorized::new(cx, u.array()?)?.solve(product([adjoint(da), u]));
            tangents.push(normalized(u, product([u, inverse_gaps(conj(w)) * inner])));
        }
        if self.right_vectors {
            tangents.push(normalized(v, product([v, inverse_gaps(w) * inner])));
        }
        results.truncate(tangents.len());
        duals(results, &tangents)
    }
}

/// The change of the columns of `v` under which each keeps its length, and its largest element
/// stays real.
fn normalized<'a>(v: Term<'a>, change: Term<'a>) -> Term<'a> {
    let row_of_largest = v.map(&ABS).then(|cx, sizes| {
        let axis = sizes.rank() - 2;
        cx.apply(ArgReduce { combine: Combine::Max, axis, dtype: DType::I32 }, &[sizes])
    });
    let is_largest = positions(v, 2).equals(as_row(row_of_largest));
    let [largest, moved] = [v, change].map(|x| column_sums(only_where(is_largest, x)));
    let growth = real(column_sums(conj(v) * change));
    change - v * as_row(growth.with(&COMPLEX, &[moved.map(&IMAG) / real(largest)]))
}
