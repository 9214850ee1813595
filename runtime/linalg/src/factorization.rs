//! Runs a factorization on each matrix of a stack, and lays out its results.

use bytemuck::{cast_slice, cast_slice_mut};
use ferrax_ir::host::Host;
use ferrax_ir::{DType, Result, Type, Value};
use ndarray::Array2;
use num_complex::Complex64;

use crate::by_dtype;
use crate::cholesky::cholesky;
use crate::dense::{
    View, conjugate, copied, copy, elements_mut, normalize, rows_mut, scale, store, whole,
};
use crate::eig::{Balance, eigenvectors};
use crate::eigh::eigh;
use crate::hessenberg::hessenberg;
use crate::householder::Reflections;
use crate::lu::{lu, row_order};
use crate::qr::{pivoted_qr, qr};
use crate::scalar::Scalar;
use crate::schur::schur;
use crate::small::{self, SMALL};
use crate::stack::{Run, for_each_run};
use crate::svd::{Vectors, svd};
use crate::tridiagonal::tridiagonalize;
use crate::watch::Watch;

/// Each variant lists its results. Reflections are packed below a diagonal, with factors `taus`,
/// as in LAPACK. A routine that fails on a matrix gives NaN for that matrix.
#[derive(Clone, Copy, PartialEq)]
pub enum Factorization {
    /// The lower factor, from the lower triangle.
    Cholesky,
    /// Both factors in one matrix, the row swaps, and the order of rows that they give.
    Lu,
    /// The packed factors and `taus`, and with `pivoting` the order of columns.
    Qr { pivoting: bool },
    /// From packed factors, `taus` and a matrix `c`: `Q c`, or `Qᴴ c`.
    Reflect { adjoint: bool },
    /// The packed form and `taus`.
    Hessenberg,
    /// The packed form and `taus`, from the lower triangle.
    Tridiagonal,
    /// The ascending eigenvalues, from the lower triangle, and then the eigenvectors.
    Eigh { vectors: bool },
    /// The descending singular values, and then `U` and `Vᴴ`.
    Svd(Vectors),
    /// The complex eigenvalues, and then the left and the right eigenvectors.
    Eig { left: bool, right: bool },
    /// The form and the vectors.
    Schur,
}

use Factorization::*;

impl Factorization {
    pub fn run(
        self,
        host: &dyn Host,
        operands: Vec<Value>,
        results: &[Type],
    ) -> Result<Vec<Value>> {
        let (sizes, dtype) = (operands[0].ty().shape.sizes(), operands[0].ty().dtype);
        let rank = sizes.len() - 2;
        let (m, n, factor) = (sizes[rank], sizes[rank + 1], by_dtype!(dtype, factor_run));
        let effort = if matches!(self, Cholesky | Lu) { 1 } else { 16 };
        let work = (m * n).saturating_mul(effort * (m.min(n) + 64)).saturating_add(effort * 512);
        for_each_run(host, operands, results, rank, work, &|run, outputs, watch| {
            factor(self, (m, n), run, outputs, watch)
        })
    }
}

fn factor_run<T: Scalar>(
    kind: Factorization,
    (m, n): (usize, usize),
    run: &Run<'_>,
    outputs: &mut [&mut [u8]],
    watch: &Watch,
) -> Result<()> {
    match (kind, &mut *outputs) {
        (Cholesky, [lower]) if n <= SMALL => small::cholesky::<T>(run, n, cast_slice_mut(lower)),
        (Lu, [packed, pivots, _]) if m == n && n <= SMALL => {
            small::lu::<T>(run, n, packed, cast_slice_mut(pivots));
        }
        _ => (0..run.count()).try_for_each(|example| {
            let input = |operand| run.input(operand, example);
            factor::<T>(kind, &input, &mut run.outputs(outputs, example), watch)
        })?,
    }
    if let (Lu, [_, pivots, orders]) = (kind, outputs) {
        let (pivots, steps): (&[i32], _) = (cast_slice(pivots), m.min(n));
        for (example, order) in cast_slice_mut::<_, i32>(orders).chunks_exact_mut(m).enumerate() {
            row_order(&pivots[example * steps..][..steps], order);
        }
    }
    Ok(())
}

fn factor<'a, T: Scalar>(
    kind: Factorization,
    input: &dyn Fn(usize) -> View<'a, T>,
    outputs: &mut [&mut [u8]],
    watch: &Watch,
) -> Result<()> {
    let a = input(0);
    let (m, n) = a.dim();
    match (kind, &mut *outputs) {
        (Cholesky, [lower]) => {
            let mut lower = whole(cast_slice_mut(lower), (n, n));
            copy(lower.view_mut(), a);
            if !cholesky(lower.view_mut(), watch)? {
                lower.fill(T::new(f64::NAN, f64::NAN));
            }
            rows_mut(&mut lower).enumerate().for_each(|(i, x)| x[i + 1..].fill(T::zero()));
        }
        (Lu, [packed, pivots, _]) => {
            let mut packed = whole(cast_slice_mut(packed), (m, n));
            copy(packed.view_mut(), a);
            lu(packed, cast_slice_mut(pivots), watch)?;
        }
        (Qr { .. } | Hessenberg | Tridiagonal, [packed, taus, order @ ..]) => {
            let (mut stored, taus) = (copied::<T, T>(a.t()), cast_slice_mut(taus));
            let columns = stored.view_mut();
            match kind {
                Qr { pivoting: false } => qr(columns, taus, watch),
                Qr { pivoting: true } => pivoted_qr(columns, taus, cast_slice_mut(order[0]), watch),
                Hessenberg => hessenberg(columns, taus, watch),
                _ => tridiagonalize(columns, taus, watch),
            }?;
            write::<T>(packed, stored.t());
        }
        (Reflect { adjoint }, [product]) => {
            let (mut taus, c) = (copied::<T, T>(input(1)), input(2));
            let (vectors, mut columns) = (copied::<T, T>(a.t()), copied(c.t()));
            let reflections =
                Reflections { vectors: vectors.view(), taus: elements_mut(&mut taus), shift: 0 };
            reflections.apply(adjoint, columns.view_mut(), watch)?;
            write::<T>(product, columns.t());
        }
        (Eigh { vectors: wanted }, [values, vectors @ ..]) => {
            let Some(found) = eigh::<T>(copied(a.t()), wanted, watch)? else {
                return fail::<T>(outputs);
            };
            write_values::<T::Real>(values, &found.0);
            vectors.iter_mut().for_each(|vectors| write(vectors, found.1.t()));
        }
        (Svd(Vectors::Full), [_, u, vh]) if a.is_empty() => {
            write::<T>(u, Array2::eye(m).view());
            write::<T>(vh, Array2::eye(n).view());
        }
        (Svd(wanted), [values, vectors @ ..]) => {
            let Some(mut found) = svd::<T>(copied(a.t()), wanted, watch)? else {
                return fail::<T>(outputs);
            };
            write_values::<T::Real>(values, &found.values);
            conjugate(&mut found.vectors[1]);
            let matrices = [found.vectors[0].t(), found.vectors[1].view()];
            vectors.iter_mut().zip(matrices).for_each(|(bytes, matrix)| write(bytes, matrix));
        }
        _ => general(kind, a, outputs, watch)?,
    }
    Ok(())
}

/// Failure is no error: it shows as NaN in every result.
fn fail<T: Scalar>(outputs: &mut [&mut [u8]]) -> Result<()> {
    outputs.iter_mut().for_each(|bytes| cast_slice_mut(bytes).fill(T::Real::real(f64::NAN)));
    Ok(())
}

/// The routines that go through a Schur form, which is always found in double precision.
fn general<T: Scalar>(
    kind: Factorization,
    a: View<'_, T>,
    outputs: &mut [&mut [u8]],
    watch: &Watch,
) -> Result<()> {
    let mut a: Array2<T::Double> = copied(a);
    let Some(unit) = normalize(&mut a) else { return fail::<T>(outputs) };
    let mut balance = Balance::isolate(&mut a);
    if kind != Schur {
        balance.equalize(&mut a, watch)?;
        balance.grade(&mut a);
    }
    let Some(mut found) = schur(&a, outputs.len() > 1, T::EPSILON, watch)? else {
        return fail::<T>(outputs);
    };
    if let (Schur, Some(vectors)) = (kind, &mut found.vectors) {
        balance.undo(vectors, 1);
        scale(elements_mut(&mut found.form), unit);
        store::<_, T>(cast_slice_mut(outputs[0]), found.form.view());
        store::<_, T>(cast_slice_mut(outputs[1]), vectors.t());
        return Ok(());
    }
    let mut values = found.eigenvalues();
    scale(&mut values, unit);
    write_complex::<T>(outputs[0], &values);
    for (position, bytes) in outputs[1..].iter_mut().enumerate() {
        let left = position == 0 && matches!(kind, Eig { left: true, .. });
        let rows = eigenvectors(&found, &balance, left, T::EPSILON, watch)?;
        write_complex::<T>(bytes, elements_mut(&mut copied(rows.t())));
    }
    Ok(())
}

fn write<T: Scalar>(bytes: &mut [u8], matrix: View<'_, T>) {
    store::<T, T>(cast_slice_mut(bytes), matrix);
}

fn write_values<R: Scalar>(bytes: &mut [u8], values: &[f64]) {
    cast_slice_mut(bytes).iter_mut().zip(values).for_each(|(x, value)| *x = R::real(*value));
}

fn write_complex<T: Scalar>(bytes: &mut [u8], values: &[Complex64]) {
    write_values::<T::Real>(bytes, cast_slice(values));
}
