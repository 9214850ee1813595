//! Triangular systems.

use ferrax_ir::host::Host;
use ferrax_ir::primitives::{Algebra, GE, GT, LE, LT, Term, exactly, only};
use ferrax_ir::transform::{Axis, Batched, Dual, Operand};
use ferrax_ir::{
    Array, Cx, MatrixRoutine, Op, Primitive, Result, Tangent, Target, Type, Value, ensure,
    not_linear, primitive,
};
use ferrax_linalg::{Triangle, triangular_solve};

use super::matrix::{mask, only_where, product, transposed};
use super::stack::{StackType, batch_systems};

primitive! {
    /// Of `a` and `b`: the `x` of `a x = b`, or of `aᵀ x = b`. Only one triangle of `a` is read.
    #[derive(Clone, Copy)]
    TriangularSolve("triangular_solve") { lower: bool, transposed: bool, unit_diagonal: bool }
}

pub const LOWER: TriangularSolve =
    TriangularSolve { lower: true, transposed: false, unit_diagonal: false };
pub const UNIT_LOWER: TriangularSolve = TriangularSolve { unit_diagonal: true, ..LOWER };
pub const UPPER: TriangularSolve = TriangularSolve { lower: false, ..LOWER };

impl TriangularSolve {
    pub(super) fn flipped(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    /// `a⁻¹ b`.
    pub(super) fn solve<'a>(self, a: Term<'a>, b: Term<'a>) -> Term<'a> {
        a.with(self, &[b])
    }

    /// `b a⁻¹`.
    pub(super) fn divide<'a>(self, b: Term<'a>, a: Term<'a>) -> Term<'a> {
        transposed(self.flipped().solve(a, transposed(b)))
    }

    /// `a` with zeros wherever it is not read, transposed if it is read so.
    fn as_read(self, a: Term<'_>) -> Term<'_> {
        let is_read = match (self.lower, self.unit_diagonal) {
            (true, false) => &LE,
            (true, true) => &LT,
            (false, false) => &GE,
            (false, true) => &GT,
        };
        let triangle = only_where(mask(a, is_read), a);
        if self.transposed { transposed(triangle) } else { triangle }
    }
}

/// The tangent of the `x` of `a x = b` solves the same system for `db - da x`. The operands start
/// with `a` and `b`, and `as_read` gives the matrix that `a` stands for.
pub fn solution_tangent(
    cx: &Cx,
    op: &Op,
    operands: &[Dual],
    x: &Array,
    as_read: impl Fn(Term<'_>) -> Term<'_>,
) -> Result<Tangent> {
    let algebra = Algebra::new(cx);
    let [da, db] = [0, 1].map(|at| operands[at].tangent.as_ref().map(|t| algebra.term(t)));
    let change = match (db, da.map(|da| product([as_read(da), algebra.term(x)]))) {
        (Some(db), Some(from_a)) => db - from_a,
        (None, Some(from_a)) => -from_a,
        (Some(db), None) => db,
        (None, None) => return Ok(None),
    };
    let mut arrays: Vec<_> = operands.iter().map(|operand| operand.primal.clone()).collect();
    arrays[1] = change.array()?;
    Ok(cx.bind_all(op.clone(), &arrays)?.pop())
}

/// A solver is linear in `b`, its second operand. `back` solves the transposed system.
pub fn solution_cotangents(
    cx: &Cx,
    back: Op,
    operands: &[Operand],
    cotangents: &[Tangent],
) -> Result<Vec<Tangent>> {
    let mut arrays: Vec<_> = operands.iter().map(Operand::known).collect();
    arrays[1] = Some(only(cotangents));
    let Some(arrays) = arrays.into_iter().collect::<Option<Vec<_>>>() else {
        return not_linear(back.name());
    };
    Ok(vec![None, Some(cx.apply(back, &arrays)?)])
}

impl Primitive for TriangularSolve {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [a, b] = exactly(Self::NAME, operands)?;
        let stack = StackType::new(Self::NAME, a)?;
        ensure!(
            stack.rows == stack.columns && stack.has_rows_of(b),
            Type,
            "triangular_solve needs arrays (..., n, n) and (..., n, k) of one dtype, but got {a} and {b}."
        );
        Ok(vec![b.with_weak(false)])
    }

    fn decomposes(&self, _: &Target, _: &[&Type]) -> bool {
        false
    }

    fn run(&self, host: &dyn Host, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        let stored = Triangle { lower: self.lower, unit: self.unit_diagonal };
        triangular_solve(host, stored, self.transposed, operands, results)
    }

    fn matrix_routine(&self) -> Option<MatrixRoutine> {
        let Self { lower, transposed, unit_diagonal } = *self;
        Some(MatrixRoutine::TriangularSolve { lower, transposed, unit_diagonal })
    }

    fn tangent(&self, cx: &Cx, op: &Op, operands: &[Dual], x: &Array) -> Result<Tangent> {
        solution_tangent(cx, op, operands, x, |da| self.as_read(da))
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        solution_cotangents(cx, self.flipped().into(), operands, cotangents)
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        batch_systems(cx, op, axis, operands)
    }
}
