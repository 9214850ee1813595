//! The Schur form of a general matrix: reduction to Hessenberg form, then shifted QR steps.

use std::ops::Range;

use ferrax_ir::Result;
use ndarray::Array2;
use num_complex::Complex64;

use crate::dense::{copied, elements_mut, rows_mut};
use crate::givens::Rotation;
use crate::hessenberg::hessenberg;
use crate::householder::{Reflections, reflection};
use crate::scalar::{Scalar, length};
use crate::simd::vectorized;
use crate::watch::Watch;

/// `a = Z form Zᴴ`. The form is upper triangular, except that a real one has a block
/// `[[x, b], [c, x]]` for each pair of complex eigenvalues.
pub struct SchurForm<T> {
    pub form: Array2<T>,
    /// The columns of `Z`, as rows. Without them, only the form's diagonal blocks are right.
    pub vectors: Option<Array2<T>>,
}

/// Elements count as zero when they are `epsilon` times their neighbours. `None` means that the
/// iteration failed.
pub fn schur<T: Scalar>(
    a: &Array2<T>,
    with_vectors: bool,
    epsilon: f64,
    watch: &Watch,
) -> Result<Option<SchurForm<T>>> {
    let n = a.nrows();
    let (mut columns, mut taus) = (copied(a.t()), vec![T::zero(); n - 1]);
    hessenberg(columns.view_mut(), &mut taus, watch)?;
    let mut vectors = with_vectors.then(|| Array2::eye(n));
    if let Some(vectors) = &mut vectors {
        let reflections = Reflections { vectors: columns.view(), taus: &taus, shift: 1 };
        reflections.apply(false, vectors.view_mut(), watch)?;
    }
    let mut form = copied(columns.t());
    for (i, row) in rows_mut(&mut form.view_mut()).enumerate().skip(2) {
        row[..i - 1].fill(T::zero());
    }
    let mut schur = SchurForm { form, vectors };
    let (mut end, mut steps) = (n, 0);
    while end > 0 {
        let last = end - 1;
        let first = (1..end).rfind(|&k| schur.is_split_at(k, epsilon)).unwrap_or(0);
        if first > 0 {
            schur.form[(first, first - 1)] = T::zero();
        }
        let is_block = !T::IS_COMPLEX && last == first + 1;
        if is_block {
            schur.standardize(first);
        }
        if is_block || last == first {
            (end, steps) = (first, 0);
            continue;
        }
        steps += 1;
        if steps > 30 * n.max(10) {
            return Ok(None);
        }
        let shift = schur.shift(first, last, steps);
        schur.sweep(first, last, shift);
        watch.spend(8 * n * (end - first))?;
    }
    Ok(Some(schur))
}

impl<T: Scalar> SchurForm<T> {
    pub fn eigenvalues(&self) -> Vec<Complex64> {
        let (form, n) = (&self.form, self.form.nrows());
        let spread = |i: usize| form[(i - 1, i)].size().sqrt() * form[(i, i - 1)].size().sqrt();
        let imaginary = |i: usize| {
            (if i + 1 < n { spread(i + 1) } else { 0.0 }) - (if i > 0 { spread(i) } else { 0.0 })
        };
        (0..n)
            .map(|i| Complex64::new(form[(i, i)].re(), form[(i, i)].im() + imaginary(i)))
            .collect()
    }

    /// Whether the element left of the `k`th diagonal one is negligible, by the test of Ahues and
    /// Tisseur.
    fn is_split_at(&self, k: usize, epsilon: f64) -> bool {
        let size = |i: usize, j: usize| self.form.get((i, j)).map_or(0.0, |x| x.size());
        let (below, above, own) = (size(k, k - 1), size(k - 1, k), size(k, k));
        let mut near = size(k - 1, k - 1) + own;
        if near == 0.0 {
            near = size(k - 1, k.wrapping_sub(2)) + size(k + 1, k);
        }
        let gap = (self.form[(k - 1, k - 1)] - self.form[(k, k)]).size();
        below < 1e-140
            || (below <= epsilon * near && below * above <= (epsilon * own * gap).max(1e-280))
    }

    /// The eigenvalue of the last corner that is nearer its last element. Now and then an
    /// arbitrary one takes its place, to break a cycle.
    fn shift(&self, first: usize, last: usize, steps: usize) -> Complex64 {
        let at = |i: usize, j: usize| self.form[(i, j)].cast::<Complex64>();
        if steps.is_multiple_of(10) {
            let (corner, link) =
                if steps.is_multiple_of(20) { (last, last) } else { (first, first + 1) };
            let mut size = at(link, link - 1).size();
            if T::IS_COMPLEX {
                return at(corner, corner) + 0.75 * size;
            }
            let next = if corner == last { last - 1 } else { first + 2 };
            size += at(next, next - 1).size();
            return at(corner, corner) + Complex64::new(0.75, 0.4375f64.sqrt()) * size;
        }
        let half_gap = (at(last - 1, last - 1) - at(last, last)) / 2.0;
        let product = at(last - 1, last) * at(last, last - 1);
        let root = (half_gap * half_gap + product).sqrt();
        let far = if (half_gap.conj() * root).re < 0.0 { half_gap - root } else { half_gap + root };
        if far.size() == 0.0 { at(last, last) } else { at(last, last) - product.over(far) }
    }

    /// One implicit QR step. A real matrix takes `shift` and its conjugate together.
    fn sweep(&mut self, first: usize, last: usize, shift: Complex64) {
        let at = |i: usize, j: usize| self.form[(first + i, first + j)];
        let lead = at(0, 0) - shift.cast();
        let (mut bulge, width) = if T::IS_COMPLEX {
            ([lead, at(1, 0), T::zero()], 2)
        } else {
            let unit = (lead.size() + shift.im.abs() + at(1, 0).size()).recip();
            let link = at(1, 0).scaled(unit);
            let square = lead * lead.scaled(unit) + T::real(shift.im * (shift.im * unit));
            let trace = lead + at(1, 1) - shift.cast();
            ([link * at(0, 1) + square, link * trace, link * at(2, 1)], 3)
        };
        let n = self.form.nrows();
        let (top, end) = if self.vectors.is_some() { (0, n) } else { (first, last + 1) };
        for k in first..last {
            let v = &mut bulge[..width.min(last + 1 - k)];
            if k > first {
                (k..).zip(&mut *v).for_each(|(i, v)| *v = self.form[(i, k - 1)]);
            }
            let tau = reflection(v);
            if k > first {
                self.form[(k, k - 1)] = v[0];
                (1..v.len()).for_each(|i| self.form[(k + i, k - 1)] = T::zero());
            }
            v[0] = T::one();
            let reach = [top..last.min(k + width) + 1, k..end];
            match *v {
                [a, b] => self.transform(k, [a, b], tau, reach),
                _ => self.transform(k, bulge, tau, reach),
            }
        }
    }

    /// Changes the basis from `k` on by a short reflection, in these rows and columns of the form.
    fn transform<const N: usize>(&mut self, k: usize, v: [T; N], tau: T, reach: [Range<usize>; 2]) {
        let (n, [rows, columns]) = (self.form.nrows(), reach);
        let (form, duals) = (elements_mut(&mut self.form), v.map(T::conj));
        mix_rows(&mut form[k * n..], n, columns, v, tau.conj());
        let factors = duals.map(|dual| tau * dual);
        for row in form[rows.start * n..rows.end * n].chunks_exact_mut(n) {
            let row = &mut row[k..k + N];
            let amount = (1..N).fold(row[0], |sum, i| sum + row[i] * v[i]);
            (0..N).for_each(|i| row[i] = row[i] - amount * factors[i]);
        }
        if let Some(vectors) = &mut self.vectors {
            mix_rows(&mut elements_mut(vectors)[k * n..], n, 0..n, duals, tau);
        }
    }

    /// Makes the real block at `k` triangular, or else makes its diagonal elements equal.
    fn standardize(&mut self, k: usize) {
        let corners = [(k, k), (k, k + 1), (k + 1, k), (k + 1, k + 1)];
        let [a, b, c, d] = corners.map(|at| self.form[at].re());
        let half_gap = 0.5 * (a - d);
        let discriminant = half_gap * half_gap + b * c;
        let is_complex = b != 0.0 && discriminant <= 0.0;
        if c == 0.0 || (is_complex && half_gap == 0.0) {
            return;
        }
        if is_complex {
            let (sum, spread) = (b + c, length(b + c, a - d));
            let cos = (0.5 * (1.0 + sum.abs() / spread)).sqrt();
            self.rotate(k, Rotation { cos, sin: -half_gap / (spread * cos) * sum.signum() });
            self.form[(k, k)] = T::real(0.5 * (a + d));
            self.form[(k + 1, k + 1)] = self.form[(k, k)];
            // Rounding may have made the eigenvalues real.
            return self.standardize(k);
        }
        let (rotation, block) = if b == 0.0 {
            (Rotation { cos: 0.0, sin: 1.0 }, [d, -c, 0.0, a])
        } else {
            let lead = half_gap + discriminant.sqrt().copysign(half_gap);
            let size = length(c, lead);
            (Rotation { cos: lead / size, sin: c / size }, [d + lead, b - c, 0.0, d - b / lead * c])
        };
        self.rotate(k, rotation);
        corners.into_iter().zip(block).for_each(|(at, x)| self.form[at] = T::real(x));
    }

    fn rotate(&mut self, k: usize, rotation: Rotation) {
        let turn = |matrix: &mut Array2<T>, p: (usize, usize), q: (usize, usize)| {
            let (x, y) = rotation.of(matrix[p].re(), matrix[q].re());
            (matrix[p], matrix[q]) = (T::real(x), T::real(y));
        };
        let n = self.form.nrows();
        (k..n).for_each(|j| turn(&mut self.form, (k, j), (k + 1, j)));
        (0..k + 2).for_each(|i| turn(&mut self.form, (i, k), (i, k + 1)));
        if let Some(vectors) = &mut self.vectors {
            (0..n).for_each(|j| turn(vectors, (k, j), (k + 1, j)));
        }
    }
}

/// Multiplies these columns of the first two or three rows by `1 - tau v vᴴ`, where `v[0]` is 1.
fn mix_rows<T: Scalar, const N: usize>(
    rows: &mut [T],
    stride: usize,
    columns: Range<usize>,
    v: [T; N],
    tau: T,
) {
    let mut rows = rows.chunks_exact_mut(stride).map(|row| &mut row[columns.clone()]);
    let rows: [_; N] = std::array::from_fn(|_| rows.next().expect("a row for each element"));
    vectorized(
        #[inline(always)]
        move |_| {
            let (factors, length) = (v.map(|v| tau * v), rows[0].len());
            assert!(rows.iter().all(|row| row.len() == length));
            #[expect(clippy::needless_range_loop, reason = "it indexes every row")]
            for j in 0..length {
                let x: [T; N] = std::array::from_fn(|i| rows[i][j]);
                let amount = (1..N).fold(x[0], |sum, i| sum + v[i].conj() * x[i]);
                (0..N).for_each(|i| rows[i][j] = x[i] - factors[i] * amount);
            }
        },
    );
}
