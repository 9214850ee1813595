//! Reduction of a tall matrix, stored by columns, to bidiagonal form.

use std::array::from_fn;

use bytemuck::cast_slice;
use ferrax_ir::Result;
use ndarray::Array2;

use crate::dense::{Block, ROWS, add_multiple, copy, row_mut};
use crate::householder::reflection;
use crate::passes::{rows_from, take, tasks_and_work, together, total};
use crate::scalar::Scalar;
use crate::simd::{Inner, Multiplier, Pack, Padded, Simd, vectorized};
use crate::watch::Watch;

/// The reflections from the right, with the elements beside the diagonal in place of their 1s.
pub struct Bidiagonal<T> {
    pub left_taus: Vec<T>,
    pub right_taus: Vec<T>,
    pub right_vectors: Array2<T>,
}

/// Of a tall matrix. Leaves the diagonal in it, with the reflections from the left below.
pub fn bidiagonalize<T: Scalar>(mut columns: Block<'_, T>, watch: &Watch) -> Result<Bidiagonal<T>> {
    let ((n, m), lanes, group) = (columns.dim(), Pack::<T>::LANES, together::<T>());
    let mut a = Padded::zeros(n + group, m);
    copy(a.block(m).split_at(ROWS, n).0, columns.view());
    let width = a.width;
    let (mut left_taus, mut right_taus) = (Vec::with_capacity(n), Vec::with_capacity(n));
    let mut right_vectors = Array2::zeros((n, n));
    // The update `a += x cᵀ` that has been put off, and the next reflection from the left.
    let [mut x, mut u] = from_fn(|_| Padded::<T>::zeros(1, m));
    let mut c = vec![T::zero(); n + group];
    let mut sums = Padded::<T>::zeros(tasks_and_work(2 * n * width).0, m);
    for k in 0..n {
        let own = &mut row_mut(&mut columns, k)[k..];
        own.copy_from_slice(&a.row(k)[k..m]);
        add_multiple(own, c[k], &x.row(0)[k..m]);
        let tau = reflection(own);
        left_taus.push(tau);
        if k + 1 == n {
            break;
        }
        let next = u.row_mut(0);
        next[k.saturating_sub(1)] = T::zero();
        next[k] = T::one();
        next[k + 1..m].copy_from_slice(&own[1..]);

        let (first, groups) = (k / lanes, (n - k - 1).div_ceil(group));
        let (tasks, work) = tasks_and_work(2 * (n - k - 1) * (width - first));
        let mut rest = (&mut a.packs[(k + 1) * width..], &mut c[k + 1..]);
        let parts =
            sums.packs.chunks_exact_mut(width).take(tasks).enumerate().map(|(task, sum)| {
                let [top, bottom] = [task, task + 1].map(|task| task * groups / tasks * group);
                (
                    top,
                    take(&mut rest.0, (bottom - top) * width),
                    take(&mut rest.1, bottom - top),
                    sum,
                )
            });
        let step = (k, tau.conj(), [&x.packs[..], &u.packs]);
        watch.share(parts, work, |(top, rows, c, sum), watch| {
            sum[first..].fill(Pack::zero());
            vectorized(
                #[inline(always)]
                |simd| {
                    let groups =
                        rows.chunks_exact_mut(group * width).zip(c.chunks_exact_mut(group));
                    for (index, (rows, c)) in groups.enumerate() {
                        let is_next = top == 0 && index == 0;
                        if T::IS_COMPLEX {
                            two_sided_pass::<T, 2>(simd, step, is_next, rows, c, sum);
                        } else {
                            two_sided_pass::<T, 4>(simd, step, is_next, rows, c, sum);
                        }
                    }
                },
            );
            watch.spend(rows.len() * lanes)
        })?;

        let mut stored = right_vectors.view_mut();
        let v = &mut row_mut(&mut stored, k)[k + 1..];
        v.copy_from_slice(&c[k + 1..n]);
        let (head, tau) = (v[0], reflection(v));
        right_taus.push(tau);
        x.row_mut(0)[k] = T::zero();
        let x = &mut x.row_mut(0)[k + 1..m];
        x.copy_from_slice(&a.row(k + 1)[k + 1..m]);
        if tau != T::zero() && v[0].size() > T::TINY.sqrt() {
            add_multiple(x, T::one().over(head - v[0]), total(&mut sums, tasks, k + 1..m));
        } else if tau != T::zero() {
            // The products with a row this small may have underflowed.
            (k + 2..).zip(&v[1..]).for_each(|(j, v)| add_multiple(x, *v, &a.row(j)[k + 1..m]));
        }
        c[k + 1..].iter_mut().zip(&*v).for_each(|(c, v)| *c = -tau * v.conj());
        c[k + 1] = -tau;
        c[n..].fill(T::zero());
    }
    Ok(Bidiagonal { left_taus, right_taus, right_vectors })
}

/// Updates `N` columns by `x` times `c`, and reflects them by `u`. Then replaces `c` by the
/// conjugates of their elements in row `k`, and adds those multiples of the columns to `sum`, which
/// makes it the next `x` but for its scale. Column `k + 1`, the next, is left out of that.
#[inline(always)]
fn two_sided_pass<T: Scalar, const N: usize>(
    simd: Simd,
    (k, tau, [x, u]): (usize, T, [&[Pack<T>]; 2]),
    starts_with_next: bool,
    rows: &mut [Pack<T>],
    c: &mut [T],
    sum: &mut [Pack<T>],
) {
    let (first, width) = (k / Pack::<T>::LANES, sum.len());
    let (rows, sum) = (rows_from::<_, N>(rows, first, width), &mut sum[first..width]);
    let (x, u) = (&x[first..width], &u[first..width]);
    let (pending, mut dots): ([T; N], _) = (from_fn(|j| c[j]), [Inner::zero(); N]);
    assert!(rows.iter().all(|row| row.len() == sum.len()));
    for p in 0..sum.len() {
        let (x, u) = (x[p], u[p]);
        for j in 0..N {
            let a = simd.add_multiple(rows[j][p], Multiplier::of(pending[j]), x);
            rows[j][p] = a;
            simd.add_inner(&mut dots[j], u, a);
        }
    }
    let (mut amounts, mut weights) = ([T::zero(); N], [T::zero(); N]);
    for j in 0..N {
        amounts[j] = -tau * dots[j].total();
        weights[j] = (cast_slice::<_, T>(rows[j])[k % Pack::<T>::LANES] + amounts[j]).conj();
    }
    c.copy_from_slice(&weights);
    if starts_with_next {
        weights[0] = T::zero();
    }
    for p in 0..sum.len() {
        let (u, mut total) = (u[p], sum[p]);
        for j in 0..N {
            let a = simd.add_multiple(rows[j][p], Multiplier::of(amounts[j]), u);
            rows[j][p] = a;
            total = simd.add_multiple(total, Multiplier::of(weights[j]), a);
        }
        sum[p] = total;
    }
}
