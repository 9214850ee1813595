//! Eigenvalues and eigenvectors of general matrices, from the Schur form of a balanced copy.

use std::ops::Range;

use ferrax_ir::Result;
use ndarray::{Array2, s};
use num_complex::Complex64;

use crate::dense::{conjugate, copied, dot, largest, norm, row, rows_mut, scale};
use crate::product::add_product;
use crate::scalar::Scalar;
use crate::schur::SchurForm;
use crate::watch::Watch;

/// Rows that differ more in length are sorted. Others keep their order, so that eigenvalues come
/// out in LAPACK's.
const GRADED: f64 = 1e3;

/// A change of basis that is exact in floating point: a reordering, then powers of two.
pub struct Balance {
    order: Vec<usize>,
    scales: Vec<f64>,
    /// The rows and columns outside this range are already triangular.
    coupled: Range<usize>,
}

impl Balance {
    /// Moves eigenvalues that stand alone in their row or column to the ends of the diagonal.
    pub fn isolate<T: Scalar>(a: &mut Array2<T>) -> Self {
        let n = a.nrows();
        let mut order: Vec<_> = (0..n).collect();
        let mut swap = |a: &mut Array2<T>, i: usize, j: usize| {
            order.swap(i, j);
            (0..n).for_each(|k| a.swap((i, k), (j, k)));
            (0..n).for_each(|k| a.swap((k, i), (k, j)));
        };
        let (mut start, mut end, mut before) = (0, n, None);
        while before.replace(end) != Some(end) {
            for i in (0..end).rev() {
                if (0..end).all(|j| i == j || a[(i, j)] == T::zero()) {
                    end -= 1;
                    swap(a, i, end);
                }
            }
        }
        before = None;
        while before.replace(start) != Some(start) {
            let candidates = start..end;
            for j in candidates {
                if (start..end).all(|i| i == j || a[(i, j)] == T::zero()) {
                    swap(a, j, start);
                    start += 1;
                }
            }
        }
        Self { order, scales: vec![1.0; n], coupled: start..end }
    }

    /// Makes each row about as long as its column, which shrinks the norm and so the error.
    pub fn equalize<T: Scalar>(&mut self, a: &mut Array2<T>, watch: &Watch) -> Result<()> {
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for i in self.coupled.clone() {
                let column: Vec<_> = self.coupled.clone().map(|k| a[(k, i)]).collect();
                let (down, across) = (norm(&column), norm(&row(a.view(), i)[self.coupled.clone()]));
                let factor = (0.5 * (across / down).log2() - 0.5).ceil().exp2();
                let helps = down * factor + across / factor < 0.95 * (down + across);
                if helps && (1e-100..1e100).contains(&(self.scales[i] * factor)) {
                    for k in 0..a.nrows() {
                        a[(i, k)] = a[(i, k)].scaled(factor.recip());
                        a[(k, i)] = a[(k, i)].scaled(factor);
                    }
                    self.scales[i] *= factor;
                    changed = true;
                }
            }
            watch.spend(a.len())?;
        }
        Ok(())
    }

    /// Puts long rows first. The reduction works from the top, and the other way round its rounding
    /// errors in the long rows would swamp the short ones, and so the small eigenvalues.
    pub fn grade<T: Scalar>(&mut self, a: &mut Array2<T>) {
        let (n, coupled) = (a.nrows(), self.coupled.clone());
        let lengths: Vec<_> = (0..n).map(|i| norm(&row(a.view(), i)[coupled.clone()])).collect();
        let mut sorted: Vec<_> = (0..n).collect();
        sorted[coupled.clone()].sort_by(|&i, &j| lengths[j].total_cmp(&lengths[i]));
        if let [longest, .., shortest] = sorted[coupled]
            && lengths[longest] > GRADED * lengths[shortest]
        {
            *a = Array2::from_shape_fn((n, n), |(i, j)| a[(sorted[i], sorted[j])]);
            self.order = sorted.iter().map(|&i| self.order[i]).collect();
            self.scales = sorted.iter().map(|&i| self.scales[i]).collect();
        }
    }

    /// Takes each row back to the original basis. `power` is 1 for right vectors and -1 for left.
    pub fn undo<T: Scalar>(&self, vectors: &mut Array2<T>, power: i32) {
        for vector in rows_mut(&mut vectors.view_mut()) {
            let balanced = vector.to_vec();
            for (k, x) in balanced.into_iter().enumerate() {
                vector[self.order[k]] = x.scaled(self.scales[k].powi(power));
            }
        }
    }
}

/// The left or right eigenvectors as rows of length 1, each with its largest element real.
pub fn eigenvectors<T: Scalar>(
    schur: &SchurForm<T>,
    balance: &Balance,
    left: bool,
    epsilon: f64,
    watch: &Watch,
) -> Result<Array2<Complex64>> {
    let (values, n) = (schur.eigenvalues(), schur.form.nrows());
    let mut own = Array2::zeros((n, n));
    // Left vectors are right vectors of the adjoint, which is upper triangular when read backwards.
    let mut form: Array2<Complex64> = copied(if left {
        schur.form.slice(s![..;-1, ..;-1]).reversed_axes()
    } else {
        schur.form.view()
    });
    if left {
        conjugate(&mut form);
    }
    for (k, x) in rows_mut(&mut own.view_mut()).enumerate() {
        if left {
            substitute(&form, n - 1 - k, values[k].conj(), epsilon, x);
            x.reverse();
        } else {
            substitute(&form, k, values[k], epsilon, x);
        }
        watch.spend(n * n)?;
    }
    let basis: Array2<Complex64> = copied(schur.vectors.as_ref().expect("Schur vectors").view());
    let mut vectors = Array2::zeros((n, n));
    add_product(vectors.view_mut(), 1.0, own.view(), basis.view(), watch)?;
    balance.undo(&mut vectors, if left { -1 } else { 1 });
    for (vector, value) in rows_mut(&mut vectors.view_mut()).zip(&values) {
        scale(vector, norm(vector).recip());
        let most =
            (0..n).fold(0, |i, j| if vector[j].norm_sqr() > vector[i].norm_sqr() { j } else { i });
        let keeps_sign = !T::IS_COMPLEX && vector[most].re < 0.0;
        let phase =
            vector[most].conj() / vector[most].modulus() * if keeps_sign { -1.0 } else { 1.0 };
        if T::IS_COMPLEX || value.im != 0.0 {
            vector.iter_mut().for_each(|x| *x *= phase);
            vector[most].im = 0.0;
        }
    }
    for k in (1..n).filter(|&k| !T::IS_COMPLEX && values[k].im < 0.0) {
        (0..n).for_each(|j| vectors[(k, j)] = vectors[(k - 1, j)].conj());
    }
    Ok(vectors)
}

/// Fills `x`, which starts as zeros, with the eigenvector of `value`, the `k`th eigenvalue.
fn substitute(
    form: &Array2<Complex64>,
    k: usize,
    value: Complex64,
    epsilon: f64,
    x: &mut [Complex64],
) {
    let ends_block = |i: usize| i > 0 && i < form.nrows() && form[(i, i - 1)].size() != 0.0;
    let end = if ends_block(k + 1) { k + 2 } else { k + 1 };
    let mut i = end - 1;
    if ends_block(i) {
        let (above, below) = (form[(i - 1, i)].re, form[(i, i - 1)].re);
        (x[i - 1], x[i]) = if above.abs() >= below.abs() {
            (Complex64::ONE, Complex64::I * value.im / above)
        } else {
            (Complex64::from(-value.im / below), Complex64::I)
        };
        i -= 1;
    } else {
        x[i] = Complex64::ONE;
    }
    // A repeated eigenvalue is nudged, so that a defective matrix gives nearly parallel vectors.
    let least = (epsilon * value.size()).max(1e-140);
    let nonzero = |pivot: Complex64| if pivot.size() < least { least.into() } else { pivot };
    while i > 0 {
        let rest = |r: usize| -dot(&row(form.view(), r)[i..end], &x[i..end]);
        let pivot = |r: usize| form[(r, r)] - value;
        if ends_block(i - 1) {
            let (p, q) = (i - 2, i - 1);
            let mut rows = [[pivot(p), form[(p, q)], rest(p)], [form[(q, p)], pivot(q), rest(q)]];
            if rows[1][0].size() > rows[0][0].size() {
                rows.reverse();
            }
            let [[a, b, y], [c, d, z]] = rows;
            let factor = c.over(a);
            x[q] = (z - factor * y).over(nonzero(d - factor * b));
            x[p] = (y - b * x[q]).over(a);
            i -= 2;
        } else {
            x[i - 1] = rest(i - 1).over(nonzero(pivot(i - 1)));
            i -= 1;
        }
        let size = largest(&x[i..end.min(i + 2)]);
        if size > 1e20 {
            scale(x, size.recip());
        }
    }
}
