//! The LU factorization, with partial pivoting.

use ferrax_ir::primitives::Algebra;
use ferrax_ir::transform::Dual;
use ferrax_ir::{Cx, DType, Op, Primitive, Result, Type, primitive};
use ferrax_linalg::Factorization;

use super::matrix::{
    embed, first_columns, first_rows, identity, product, strictly_lower, take_rows, upper,
};
use super::stack::{StackType, duals, runs_as};
use super::triangular_solve::{UNIT_LOWER, UPPER};

primitive! {
    /// Both factors in one matrix, the row swaps, and the order of rows that they give.
    Lu("lu") {}
}

impl Primitive for Lu {
    runs_as!(|_| Factorization::Lu);

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let a = StackType::only(Self::NAME, operands)?;
        let swaps = a.each(DType::I32, &[a.shorter_side()?])?;
        Ok(vec![a.whole(), swaps, a.each(DType::I32, &[a.rows])?])
    }

    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let results = cx.bind(op, &[&operands[0].primal])?;
        let a = StackType::new(Self::NAME, operands[0].primal.ty())?;
        let (m, n, k) = (a.rows, a.columns, a.shorter_side()?);
        let algebra = Algebra::new(&cx.deriving(Self::NAME));
        let (packed, da) =
            (algebra.term(&results[0]), algebra.term(&operands[0].dense_tangent(cx)?));
        // Both factors are completed to square matrices by a part of the identity.
        let l = embed(strictly_lower(first_columns(packed, k)), m, m) + identity(packed, m, m);
        let mut u = embed(upper(first_rows(packed, k)), n, n);
        if k != n {
            u = u + (identity(u, n, n) - embed(identity(u, k, k), n, n));
        }
        let inner = UPPER.divide(UNIT_LOWER.solve(l, take_rows(da, &results[2])), u);
        duals(results, &[product([l, strictly_lower(inner)]) + product([upper(inner), u])])
    }
}
