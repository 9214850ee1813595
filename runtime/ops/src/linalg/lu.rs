//! The LU factorization, with partial pivoting.

use ferrax_ir::host::Host;
use ferrax_ir::primitives::{Algebra, exactly};
use ferrax_ir::transform::Dual;
use ferrax_ir::{
    Cx, DType, Dim, MatrixRoutine, Op, Primitive, Result, Target, Type, Value, ensure, primitive,
};
use ferrax_linalg::{Factorization, row_orders};

use super::matrix::{
    embed, first_columns, first_rows, identity, product, strictly_lower, take_rows, upper,
};
use super::stack::{StackType, batches_as_a_stack, duals, runs_as};
use super::triangular_solve::{UNIT_LOWER, UPPER};

primitive! {
    /// Both factors in one matrix, the row swaps, and the order of rows that they give.
    Lu("lu") {}
}

impl Primitive for Lu {
    runs_as!(|_| Factorization::Lu);

    fn matrix_routine(&self) -> Option<MatrixRoutine> {
        Some(MatrixRoutine::Lu)
    }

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

primitive! {
    /// The order of `size` rows after the swaps along the last axis, of which the `i`th exchanges row
    /// `i` with the row that it names. One that names no row does nothing.
    LuPivotsToPermutation("lu_pivots_to_permutation") { size: Dim }
}

impl Primitive for LuPivotsToPermutation {
    batches_as_a_stack!();

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let ([swaps], size) = (exactly(Self::NAME, operands)?, &self.size);
        ensure!(
            swaps.dtype == DType::I32
                && swaps.shape.last().is_some_and(|count| count.at_most(size)),
            Value,
            "{swaps} cannot be the row swaps of {size} rows."
        );
        let shape = swaps.shape.replaced(swaps.rank() - 1, size.clone());
        shape.check().map(|()| vec![Type::new(DType::I32, shape)])
    }

    fn decomposes(&self, _: &Target, _: &[&Type]) -> bool {
        false
    }

    fn run(&self, host: &dyn Host, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        row_orders(host, operands, results)
    }

    fn matrix_routine(&self) -> Option<MatrixRoutine> {
        Some(MatrixRoutine::RowOrder)
    }
}
