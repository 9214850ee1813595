//! Determinants, from the LU factorization.

use ferrax_ir::primitives::{
    ABS, AND, Algebra, COMPLEX, Cumulative, EXP, GT, IMAG, LOG, MAX, SIGN, Term,
};
use ferrax_ir::transform::Dual;
use ferrax_ir::{
    Array, Combine, Cx, DType, Op, Primitive, Result, Tangent, Target, Type, primitive,
};

use super::Lu;
use super::linear_solve::Factorized;
use super::matrix::{
    as_column, as_row, cast, column_sums, convert, diagonal, identity, only_where, positions, real,
    reduce, take_rows, transposed,
};
use super::stack::{StackType, batches_as_a_stack};
use super::triangular_solve::{UNIT_LOWER, UPPER};

primitive! {
    /// The sign of the determinant, and the logarithm of its size.
    Slogdet("slogdet") {}
}

impl Primitive for Slogdet {
    batches_as_a_stack!();

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let a = StackType::only(Self::NAME, operands)?.square()?;
        Ok(vec![a.own(&[])?, a.real(&[])?])
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        let (factors, algebra) = (cx.bind_all(Lu {}, operands)?, Algebra::new(cx));
        let pivots = diagonal(algebra.term(&factors[0]));
        let [sign, log] = sign_and_log(pivots, algebra.term(&factors[1]));
        let zeros = count(pivots.equals(pivots.like(0.0)));
        let is_regular = zeros.equals(zeros.like(0.0));
        let log = is_regular.select(log, log.like(f64::NEG_INFINITY));
        Ok(vec![only_where(is_regular, sign).array()?, log.array()?])
    }

    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let primal = &operands[0].primal;
        let results = cx.bind(op, &[primal])?;
        let (cx, n) = (&cx.deriving(Self::NAME), StackType::new(Self::NAME, primal.ty())?.rows);
        let algebra = Algebra::new(cx);
        let (sign, da) = (algebra.term(&results[0]), algebra.term(&operands[0].dense_tangent(cx)?));
        let inverse = Factorized::new(cx, primal.clone())?.solve(identity(da, n, n));
        let change = reduce(transposed(inverse) * da, &[2, 1], Combine::Add);
        let turn = sign.is_complex().then(|| {
            let angle = change.map(&IMAG);
            (sign * angle.like(0.0).with(&COMPLEX, &[angle])).array()
        });
        let tangents = [turn.transpose()?, Some(real(change).array()?)];
        Ok(results
            .into_iter()
            .zip(tangents)
            .map(|(primal, tangent)| Dual { primal, tangent })
            .collect())
    }
}

/// How many flags are set along the last axis.
fn count(flags: Term<'_>) -> Term<'_> {
    reduce(convert(flags, DType::I32), &[1], Combine::Add)
}

/// For pivots that are not zero.
fn sign_and_log<'a>(pivots: Term<'a>, swaps: Term<'a>) -> [Term<'a>; 2] {
    let sizes = pivots.map(&ABS);
    // A quotient, because the sign of a complex number has a derivative that `sign` does not give.
    let signs = if pivots.is_complex() { pivots / cast(sizes, pivots) } else { pivots.map(&SIGN) };
    let signs = swaps.equals(positions(swaps, 1)).select(signs, -signs);
    [reduce(signs, &[1], Combine::Mul), reduce(sizes.map(&LOG), &[1], Combine::Add)]
}

fn determinant([sign, log]: [Term<'_>; 2]) -> Term<'_> {
    sign * cast(log.map(&EXP), sign)
}

primitive! {
    /// The determinant. Unlike its logarithm, it has a derivative at singular matrices too.
    Det("det") {}
}

impl Primitive for Det {
    batches_as_a_stack!();

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![StackType::only(Self::NAME, operands)?.square()?.own(&[])?])
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        let (parts, algebra) = (cx.bind_all(Slogdet {}, operands)?, Algebra::new(cx));
        Ok(vec![determinant([0, 1].map(|at| algebra.term(&parts[at]))).array()?])
    }

    /// The slopes are the cofactors, found from the factors with ones in place of zero pivots.
    fn tangent(&self, cx: &Cx, _: &Op, operands: &[Dual], _: &Array) -> Result<Tangent> {
        let primal = &operands[0].primal;
        let n = StackType::new(Self::NAME, primal.ty())?.rows;
        let (factors, algebra) = (cx.bind(&Lu {}.into(), &[primal])?, Algebra::new(cx));
        let (packed, da) =
            (algebra.term(&factors[0]), algebra.term(&operands[0].dense_tangent(cx)?));
        let (one, is_zero) = (identity(packed, n, n), diagonal(packed).equals(packed.like(0.0)));
        let packed = packed + only_where(as_column(is_zero), one);
        let (inverse, zeros) = (UPPER.solve(packed, one), as_column(as_column(count(is_zero))));
        let is_regular = zeros.equals(zeros.like(0.0));
        let adjugate = is_regular.select(inverse, adjugate_at_zeros(inverse, is_zero, zeros));
        let cofactors = UNIT_LOWER.flipped().solve(packed, transposed(adjugate));
        let scale = determinant(sign_and_log(diagonal(packed), algebra.term(&factors[1])));
        let (scale, zero) = (as_column(as_column(scale)), scale.like(0.0));
        // A cofactor of zero stays so when the product of the pivots overflows.
        let size = scale.map(&ABS);
        let overflows = size.equals(size.like(f64::INFINITY));
        let cofactors =
            cofactors * overflows.with(&AND, &[cofactors.equals(zero)]).select(zero, scale);
        reduce(cofactors * take_rows(da, &factors[2]), &[2, 1], Combine::Add).array().map(Some)
    }
}

/// The adjugate of an upper triangle with so many `zeros` as pivots, divided by its other pivots.
///
/// `inverse` is that of the triangle with ones for those zeros. An element of an inverse sums over
/// paths down the diagonal, and only the paths through every zero are left in the adjugate.
fn adjugate_at_zeros<'a>(inverse: Term<'a>, is_zero: Term<'a>, zeros: Term<'a>) -> Term<'a> {
    let so_far = convert(is_zero, DType::I32).then(|cx, flags| {
        let axis = flags.rank() - 1;
        cx.apply(Cumulative { combine: Combine::Add, axis, reverse: false }, &[flags])
    });
    // Numbers the zeros from 1.
    let number = only_where(is_zero, so_far);
    let (down, across, first) = (as_column(number), as_row(number), number.like(1.0));
    let is_link = down.with(&GT, &[down.like(0.0)]).with(&AND, &[across.equals(down + first)]);
    let links = reduce(is_link.select(inverse, inverse.like(1.0)), &[2, 1], Combine::Mul);
    let to_first = reduce(only_where(across.equals(first), inverse), &[1], Combine::Add);
    let from_last = column_sums(only_where(down.equals(zeros.with(&MAX, &[first])), inverse));
    as_column(as_column(links)) * as_column(to_first) * as_row(from_last)
}
