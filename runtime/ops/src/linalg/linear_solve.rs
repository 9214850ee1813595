//! Square systems whose matrix has been factorized.

use ferrax_ir::primitives::{Algebra, StopGradient, Term};
use ferrax_ir::transform::{Axis, Batched, Dual, Operand};
use ferrax_ir::{
    Array, Cx, DType, Op, Primitive, Result, Tangent, Target, Type, bail, ensure, joined,
    primitive, spelled,
};

use super::Lu;
use super::matrix::{conj, put_rows, take_rows, transposed};
use super::stack::{StackType, batch_systems};
use super::triangular_solve::{LOWER, UNIT_LOWER, UPPER, solution_cotangents, solution_tangent};

#[derive(Clone, Copy)]
pub enum Factors {
    /// The packed factors and the order of rows.
    Lu,
    /// The lower factor.
    Cholesky,
}

spelled!(Factors { Lu: "lu", Cholesky: "cholesky" });

primitive! {
    /// Of `a`, `b` and the factors of `a`: the `x` of `a x = b`, or of `aᵀ x = b`.
    ///
    /// The value reads only the factors, and the derivative only the tangent of `a`, which says all
    /// that theirs would at far less cost. So no derivative, of any order, factorizes again.
    LinearSolve("linear_solve") { factors: Factors, transposed: bool }
}

/// Square matrices with their LU factors.
pub struct Factorized {
    a: Array,
    factors: Vec<Array>,
}

impl Factorized {
    pub fn new(cx: &Cx, a: Array) -> Result<Self> {
        let factors = cx.bind_all(Lu {}, &[cx.apply(StopGradient {}, &[&a])?])?;
        Ok(Self { a, factors })
    }

    /// `a⁻¹ b`.
    pub fn solve<'a>(&self, b: Term<'a>) -> Term<'a> {
        let op = LinearSolve { factors: Factors::Lu, transposed: false };
        b.then(|cx, b| cx.apply(op, &[&self.a, b, &self.factors[0], &self.factors[2]]))
    }
}

impl Primitive for LinearSolve {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [a, b, factors @ ..] = operands else {
            bail!(Type, "linear_solve needs a matrix, a right-hand side and factors.")
        };
        let stack = StackType::new(Self::NAME, a)?.square()?;
        let fit = match (self.factors, factors) {
            (Factors::Lu, [packed, order]) => {
                packed.matches(a) && order.matches(&stack.each(DType::I32, &[stack.rows])?)
            }
            (Factors::Cholesky, [lower]) => lower.matches(a),
            _ => false,
        };
        ensure!(
            fit && stack.has_rows_of(b),
            Type,
            "linear_solve needs arrays (..., n, n) and (..., n, k) of one dtype, and the factors of \
             the first, but got {}.",
            joined(operands, ", ")
        );
        Ok(vec![b.with_weak(false)])
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        let algebra = Algebra::new(cx);
        let (b, factor) = (algebra.term(&operands[1]), algebra.term(&operands[2]));
        let x = match (self.factors, self.transposed) {
            (Factors::Lu, false) => {
                UPPER.solve(factor, UNIT_LOWER.solve(factor, take_rows(b, &operands[3])))
            }
            (Factors::Lu, true) => {
                let halfway = UPPER.flipped().solve(factor, b);
                put_rows(UNIT_LOWER.flipped().solve(factor, halfway), &operands[3])
            }
            (Factors::Cholesky, false) => {
                LOWER.flipped().solve(conj(factor), LOWER.solve(factor, b))
            }
            (Factors::Cholesky, true) => {
                LOWER.flipped().solve(factor, LOWER.solve(conj(factor), b))
            }
        };
        Ok(vec![x.array()?])
    }

    fn tangent(&self, cx: &Cx, op: &Op, operands: &[Dual], x: &Array) -> Result<Tangent> {
        solution_tangent(
            cx,
            op,
            operands,
            x,
            |da| if self.transposed { transposed(da) } else { da },
        )
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let back = Self { transposed: !self.transposed, ..*self };
        solution_cotangents(cx, back.into(), operands, cotangents)
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        batch_systems(cx, op, axis, operands)
    }
}
