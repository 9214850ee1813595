//! The QR factorization, and the two routines that it is made of, under LAPACK's names.

use ferrax_ir::primitives::{Algebra, Term, exactly};
use ferrax_ir::transform::Dual;
use ferrax_ir::{
    Array, Cx, DType, Dim, MatrixRoutine, Op, Primitive, Result, Target, Type, ensure, joined,
    primitive,
};
use ferrax_linalg::Factorization;

use super::linear_solve::Factorized;
use super::matrix::{
    adjoint, embed, first_columns, first_rows, identity, imaginary_diagonal, product, rows,
    side_by_side, strictly_lower, take_rows, transposed, upper,
};
use super::stack::{StackType, batches_as_a_stack, duals, no_derivative, runs_as};
use super::triangular_solve::UPPER;

const FIX: &str = "use qr, in a mode that gives Q and R";

primitive! {
    /// `q` and `r`, and with `pivoting` the order of columns. With `full_matrices`, `q` is square.
    Qr("qr") { pivoting: bool, full_matrices: bool }
}

impl Qr {
    /// The columns of `q`, which are the rows of `r`.
    fn width<'a>(&self, a: &StackType<'a>) -> Result<&'a Dim> {
        a.shorter_side().map(|shorter| if self.full_matrices { a.rows } else { shorter })
    }
}

impl Primitive for Qr {
    batches_as_a_stack!();

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let a = StackType::only(Self::NAME, operands)?;
        let k = self.width(&a)?;
        let order = self.pivoting.then(|| a.each(DType::I32, &[a.columns]));
        [a.own(&[a.rows, k]), a.own(&[k, a.columns])].into_iter().chain(order).collect()
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        let a = StackType::new(Self::NAME, operands[0].ty())?;
        let mut results = cx.bind_all(Geqrf { pivoting: self.pivoting }, operands)?;
        let (algebra, k) = (Algebra::new(cx), self.width(&a)?);
        let (packed, taus) = (algebra.term(&results[0]), algebra.term(&results[1]));
        let q = packed.with(Ormqr { adjoint: false }, &[taus, identity(packed, a.rows, k)]);
        (results[0], results[1]) = (q.array()?, upper(first_rows(packed, k)).array()?);
        Ok(results)
    }

    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let results = cx.bind(op, &[&operands[0].primal])?;
        let a = StackType::new(Self::NAME, operands[0].primal.ty())?;
        let (cx, k) = (&cx.deriving(Self::NAME), a.shorter_side()?);
        let algebra = Algebra::new(cx);
        let mut da = algebra.term(&operands[0].dense_tangent(cx)?);
        if let Some(order) = results.get(2) {
            da = transposed(take_rows(transposed(da), order));
        }
        let q = first_columns(algebra.term(&results[0]), k);
        let r = first_rows(algebra.term(&results[1]), k);
        let spread = UPPER.divide(first_columns(da, k), first_columns(r, k));
        let inner = product([adjoint(q), spread]);
        let mut turn = strictly_lower(inner) - adjoint(strictly_lower(inner));
        if turn.is_complex() {
            turn = turn + imaginary_diagonal(inner);
        }
        let mut dq = product([q, turn - inner]) + spread;
        let dr = upper(product([adjoint(q), da]) - product([turn, r]));
        let width = self.width(&a)?;
        if width != k {
            dq = side_by_side(dq, completion_change(cx, q, dq, a.rows, k)?);
        }
        duals(results, &[dq, embed(dr, width, a.columns)])
    }
}

/// A product of `k` reflections differs from the identity by a matrix of rank `k`, so the first `k`
/// columns of that difference give the others, as `moved mix`.
fn completion_change<'a>(cx: &Cx, q: Term<'a>, dq: Term<'a>, m: &Dim, k: &Dim) -> Result<Term<'a>> {
    let moved = q - identity(q, m, k);
    let top = Factorized::new(cx, adjoint(first_rows(moved, k)).array()?)?;
    let mix = top.solve(adjoint(rows(q, k, m)));
    let drift = adjoint(rows(dq, k, m)) - product([adjoint(first_rows(dq, k)), mix]);
    Ok(product([dq, mix]) + product([moved, top.solve(drift)]))
}

primitive! {
    /// `r` with the reflections packed below it, `taus`, and with `pivoting` the order of columns.
    Geqrf("geqrf") { pivoting: bool }
}

impl Primitive for Geqrf {
    runs_as!(|op| Factorization::Qr { pivoting: op.pivoting });

    fn matrix_routine(&self) -> Option<MatrixRoutine> {
        (!self.pivoting).then_some(MatrixRoutine::Qr)
    }

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let a = StackType::only(Self::NAME, operands)?;
        let order = self.pivoting.then(|| a.each(DType::I32, &[a.columns]));
        [Ok(a.whole()), a.own(&[a.shorter_side()?])].into_iter().chain(order).collect()
    }

    fn jvp(&self, _: &Cx, _: &Op, _: &[Dual]) -> Result<Vec<Dual>> {
        no_derivative(Self::NAME, FIX)
    }
}

primitive! {
    /// Of packed reflections, `taus` and a matrix `c`: `Q c`, or with `adjoint` `Qᴴ c`.
    Ormqr("ormqr") { adjoint: bool }
}

impl Primitive for Ormqr {
    runs_as!(|op| Factorization::Reflect { adjoint: op.adjoint });

    fn matrix_routine(&self) -> Option<MatrixRoutine> {
        Some(MatrixRoutine::MultiplyByQ { adjoint: self.adjoint })
    }

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [packed, taus, c] = exactly(Self::NAME, operands)?;
        let a = StackType::new(Self::NAME, packed)?;
        let k = a.shorter_side()?;
        let fits =
            |count: &Dim| count.at_most(k) && a.own(&[count]).is_ok_and(|ty| ty.matches(taus));
        ensure!(
            taus.shape.last().is_some_and(fits) && a.has_rows_of(c),
            Value,
            "reflections need arrays (..., m, n), (..., k) and (..., m, p) of one dtype, \
             with k at most m and n, but got {}.",
            joined(operands, ", ")
        );
        Ok(vec![c.with_weak(false)])
    }

    fn jvp(&self, _: &Cx, _: &Op, _: &[Dual]) -> Result<Vec<Dual>> {
        no_derivative(Self::NAME, FIX)
    }
}
