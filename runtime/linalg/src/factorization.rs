//! The factorizations as operations on stacks of matrices. They have no derivatives of their own.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use ferrax_ir::host::Host;
use ferrax_ir::primitives::Opaque;
use ferrax_ir::{Array, Cx, DType, Dim, Result, Type, Value, bail, ensure, joined};
use ndarray::Array2;
use num_complex::Complex64;

use crate::dense::{
    View, conjugate, copied, copy, elements_mut, normalize, rows_mut, scale, store, whole,
};
use crate::elimination::{cholesky, lu};
use crate::general::{Balance, eigenvectors};
use crate::hermitian::eigh;
use crate::householder::{Reflections, pivoted_qr, qr};
use crate::reduction::tridiagonalize;
use crate::scalar::Scalar;
use crate::schur::{hessenberg, schur};
use crate::singular::{Vectors, svd};
use crate::small::{self, SMALL};
use crate::stack::{Run, for_each_run};
use crate::watch::Watch;
use crate::{bind, by_dtype, matrix_shape};

/// Each variant lists its results. Reflections are packed below a diagonal, with factors `taus`,
/// as in LAPACK. A routine that fails on a matrix gives NaN for that matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Factorization {
    /// The lower factor, from the lower triangle.
    Cholesky,
    /// Both factors in one matrix, the row swaps, and the order of rows that they give.
    Lu,
    /// The packed factors and `taus`.
    Qr,
    /// The packed factors, `taus`, and the order of columns.
    PivotedQr,
    /// From packed factors, `taus` and a matrix `c`: `Q c`.
    Reflect,
    /// Likewise, `Qᴴ c`.
    ReflectAdjoint,
    /// The packed form and `taus`.
    Hessenberg,
    /// The packed form and `taus`, from the lower triangle.
    Tridiagonal,
    /// The ascending eigenvalues, from the lower triangle.
    Eigvalsh,
    /// Those, and the eigenvectors.
    Eigh,
    /// The descending singular values.
    Svdvals,
    /// Those, `U` and `Vᴴ`.
    Svd,
    /// Likewise, with both matrices square.
    FullSvd,
    /// The complex eigenvalues.
    Eigvals,
    /// Those, and the right eigenvectors.
    Eig,
    /// Those, and then the left eigenvectors.
    TwoSidedEig,
    /// The form and the vectors.
    Schur,
}

use Factorization::*;

const NAMES: [(Factorization, &str); 17] = [
    (Cholesky, "cholesky"),
    (Lu, "lu"),
    (Qr, "qr"),
    (PivotedQr, "pivoted_qr"),
    (Reflect, "reflect"),
    (ReflectAdjoint, "reflect_adjoint"),
    (Hessenberg, "hessenberg"),
    (Tridiagonal, "tridiagonal"),
    (Eigvalsh, "eigvalsh"),
    (Eigh, "eigh"),
    (Svdvals, "svdvals"),
    (Svd, "svd"),
    (FullSvd, "full_svd"),
    (Eigvals, "eigvals"),
    (Eig, "eig"),
    (TwoSidedEig, "two_sided_eig"),
    (Schur, "schur"),
];

impl Factorization {
    pub fn from_name(name: &str) -> Option<Self> {
        NAMES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }

    pub fn bind(self, cx: &Cx, host: &'static dyn Host, operands: &[Array]) -> Result<Vec<Array>> {
        let results = self.results(&operands.iter().map(Array::ty).collect::<Vec<_>>())?;
        bind(cx, Arc::new(Factorize { kind: self, host }), results, operands)
    }

    fn results(self, operands: &[&Type]) -> Result<Vec<Type>> {
        let name = NAMES[self as usize].1;
        let count = if matches!(self, Reflect | ReflectAdjoint) { 3 } else { 1 };
        ensure!(operands.len() == count, Type, "{name} takes {count} arrays.");
        let a = operands[0];
        let (batch, m, n) = matrix_shape(name, a)?;
        let shaped = |dtype, sizes: &[&Dim]| {
            Type::new(dtype, batch.iter().chain(sizes.iter().copied()).cloned().collect::<Vec<_>>())
        };
        let (own, real) = (a.dtype, a.dtype.parts().0);
        let complex = if real == DType::F32 { DType::C64 } else { DType::C128 };
        let needs_square = !matches!(
            self,
            Lu | Qr | PivotedQr | Reflect | ReflectAdjoint | Svdvals | Svd | FullSvd
        );
        ensure!(!needs_square || m == n, Value, "{name} needs square matrices, but got {a}.");
        let k = match (m.at_most(n), n.at_most(m)) {
            (true, _) => m,
            (_, true) => n,
            _ => bail!(Value, "{name} must know which side of {a} is longer."),
        };
        let whole = shaped(own, &[m, n]);
        Ok(match self {
            Cholesky => vec![whole],
            Lu => vec![whole, shaped(DType::I32, &[k]), shaped(DType::I32, &[m])],
            Qr => vec![whole, shaped(own, &[k])],
            PivotedQr => vec![whole, shaped(own, &[k]), shaped(DType::I32, &[n])],
            Reflect | ReflectAdjoint => {
                let (taus, c) = (operands[1], operands[2]);
                let fits = taus
                    .shape
                    .last()
                    .is_some_and(|t| t.at_most(k) && taus.matches(&shaped(own, &[t])))
                    && c.shape.last().is_some_and(|p| c.matches(&shaped(own, &[m, p])));
                ensure!(
                    fits,
                    Value,
                    "reflections need arrays (..., m, n), (..., k) and (..., m, p) of one dtype, \
                     with k at most m and n, but got {}.",
                    joined(operands, ", ")
                );
                vec![c.with_weak(false)]
            }
            Hessenberg | Tridiagonal => {
                vec![whole, shaped(own, &[&n.require_fixed(name)?.saturating_sub(1).into()])]
            }
            Eigvalsh | Svdvals => vec![shaped(real, &[k])],
            Eigh => vec![shaped(real, &[k]), whole],
            Svd => vec![shaped(real, &[k]), shaped(own, &[m, k]), shaped(own, &[k, n])],
            FullSvd => vec![shaped(real, &[k]), shaped(own, &[m, m]), shaped(own, &[n, n])],
            Eigvals => vec![shaped(complex, &[n])],
            Eig => vec![shaped(complex, &[n]), shaped(complex, &[n, n])],
            TwoSidedEig => {
                vec![shaped(complex, &[n]), shaped(complex, &[n, n]), shaped(complex, &[n, n])]
            }
            Schur => vec![whole.clone(), whole],
        })
    }
}

/// The code of a bound [`Factorization`].
pub struct Factorize {
    pub kind: Factorization,
    pub host: &'static dyn Host,
}

impl Opaque for Factorize {
    fn call(&self, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        let (sizes, dtype) = (operands[0].ty().shape.sizes(), operands[0].ty().dtype);
        let rank = sizes.len() - 2;
        let (m, n, factor) = (sizes[rank], sizes[rank + 1], by_dtype!(dtype, factor_run));
        let effort = if matches!(self.kind, Cholesky | Lu) { 1 } else { 16 };
        let work = (m * n).saturating_mul(effort * (m.min(n) + 64)).saturating_add(effort * 512);
        for_each_run(self.host, operands, results, rank, work, &|run, outputs, watch| {
            factor(self.kind, (m, n), run, outputs, watch)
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
            order.iter_mut().zip(0..).for_each(|(entry, index)| *entry = index);
            (0..steps).for_each(|i| order.swap(i, pivots[example * steps + i] as usize));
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
        (Qr | PivotedQr | Hessenberg | Tridiagonal, [packed, taus, order @ ..]) => {
            let (mut stored, taus) = (copied::<T, T>(a.t()), cast_slice_mut(taus));
            let columns = stored.view_mut();
            match kind {
                Qr => qr(columns, taus, watch),
                PivotedQr => pivoted_qr(columns, taus, cast_slice_mut(order[0]), watch),
                Hessenberg => hessenberg(columns, taus, watch),
                _ => tridiagonalize(columns, taus, watch),
            }?;
            write::<T>(packed, stored.t());
        }
        (Reflect | ReflectAdjoint, [product]) => {
            let (mut taus, c) = (copied::<T, T>(input(1)), input(2));
            let (vectors, mut columns) = (copied::<T, T>(a.t()), copied(c.t()));
            let reflections =
                Reflections { vectors: vectors.view(), taus: elements_mut(&mut taus), shift: 0 };
            reflections.apply(kind == ReflectAdjoint, columns.view_mut(), watch)?;
            write::<T>(product, columns.t());
        }
        (Eigvalsh | Eigh, [values, vectors @ ..]) => {
            let Some(found) = eigh::<T>(copied(a.t()), kind == Eigh, watch)? else {
                return fail::<T>(outputs);
            };
            write_values::<T::Real>(values, &found.0);
            vectors.iter_mut().for_each(|vectors| write(vectors, found.1.t()));
        }
        (FullSvd, [_, u, vh]) if a.is_empty() => {
            write::<T>(u, Array2::eye(m).view());
            write::<T>(vh, Array2::eye(n).view());
        }
        (Svdvals | Svd | FullSvd, [values, vectors @ ..]) => {
            let wanted = match kind {
                Svdvals => Vectors::None,
                Svd => Vectors::Thin,
                _ => Vectors::Full,
            };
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
    let Some(mut found) = schur(&a, kind != Eigvals, T::EPSILON, watch)? else {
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
    for (bytes, left) in outputs[1..].iter_mut().zip([false, true]) {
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
