//! Reduction of a Hermitian matrix, stored by columns, to tridiagonal form.

use std::array::from_fn;

use bytemuck::{cast_slice, cast_slice_mut};
use ferrax_ir::Result;

use crate::dense::{Block, add_multiple, inner, row, row_mut};
use crate::householder::reflection;
use crate::passes::{rows_from, take, tasks_and_work, together, total};
use crate::scalar::Scalar;
use crate::simd::{Inner, Multiplier, Pack, Padded, Simd, vectorized};
use crate::watch::Watch;

/// Takes the lower triangle. Leaves the tridiagonal matrix in it, with the reflections below.
pub fn tridiagonalize<T: Scalar>(
    mut columns: Block<'_, T>,
    taus: &mut [T],
    watch: &Watch,
) -> Result<()> {
    let (n, lanes, group) = (columns.nrows(), Pack::<T>::LANES, together::<T>());
    // The squares of one pack that lie on the diagonal are kept whole.
    let (height, mut a) = (n.next_multiple_of(group), Padded::zeros(n.next_multiple_of(group), n));
    for j in 0..n {
        let own = a.row_mut(j);
        own[j..n].copy_from_slice(&row(columns.view(), j)[j..]);
        own[j] = T::real(own[j].re());
        (j / lanes * lanes..j).for_each(|i| own[i] = columns[(i, j)].conj());
    }
    let width = a.width;
    // The update `a -= v wᴴ + w vᴴ` that has been put off, and the next reflection.
    let [mut v, mut w, mut u] = from_fn(|_| Padded::<T>::zeros(1, n));
    let mut sums = Padded::<T>::zeros(tasks_and_work(n * width / 2).0, n);
    for k in 0..n {
        let own = &mut row_mut(&mut columns, k)[k..];
        own.copy_from_slice(&a.row(k)[k..n]);
        add_multiple(own, -w.row(0)[k].conj(), &v.row(0)[k..n]);
        add_multiple(own, -v.row(0)[k].conj(), &w.row(0)[k..n]);
        own[0] = T::real(own[0].re());
        let Some(tau) = taus.get_mut(k) else { break };
        *tau = reflection(&mut own[1..]);
        let next = u.row_mut(0);
        next[k.saturating_sub(1)..=k].fill(T::zero());
        next[k + 1] = T::one();
        next[k + 2..n].copy_from_slice(&own[2..]);

        let first = (k + 1) / group * group;
        let (tasks, work) = tasks_and_work((n - k - 1) * (width - first / lanes) / 2);
        // The tasks take equal areas of the triangle.
        let start = |task: usize| {
            let left =
                ((height - first) / group) as f64 * (1.0 - task as f64 / tasks as f64).sqrt();
            height - left as usize * group
        };
        let mut rest = &mut a.packs[first * width..];
        let parts =
            sums.packs.chunks_exact_mut(width).take(tasks).enumerate().map(|(task, sum)| {
                let top = start(task);
                (top, take(&mut rest, (start(task + 1) - top) * width), sum)
            });
        let vectors = [&v.packs[..], &w.packs, &u.packs];
        watch.share(parts, work, |(top, rows, sum), watch| {
            sum[first / lanes..].fill(Pack::zero());
            vectorized(
                #[inline(always)]
                |simd| {
                    for (j, rows) in
                        (top..).step_by(group).zip(rows.chunks_exact_mut(group * width))
                    {
                        if T::IS_COMPLEX {
                            hermitian_pass::<T, 2>(simd, j, rows, vectors, sum);
                        } else {
                            hermitian_pass::<T, 4>(simd, j, rows, vectors, sum);
                        }
                    }
                },
            );
            watch.spend(rows.len() * lanes)
        })?;

        std::mem::swap(&mut v, &mut u);
        w.row_mut(0)[k] = T::zero();
        let (v, w) = (&v.row(0)[k + 1..n], &mut w.row_mut(0)[k + 1..n]);
        w.iter_mut().zip(total(&mut sums, tasks, k + 1..n)).for_each(|(w, sum)| *w = *sum * *tau);
        let correction = (*tau * inner(w, v)).scaled(-0.5);
        add_multiple(w, correction, v);
    }
    Ok(())
}

/// Updates `N` columns from `j` on, and adds their share of `a u` to `sum`.
#[inline(always)]
fn hermitian_pass<T: Scalar, const N: usize>(
    simd: Simd,
    j: usize,
    rows: &mut [Pack<T>],
    vectors: [&[Pack<T>]; 3],
    sum: &mut [Pack<T>],
) {
    let (first, width) = (j / Pack::<T>::LANES, sum.len());
    let [v, w, u] = from_fn(|i| &cast_slice::<_, T>(vectors[i])[j..j + N]);
    let factors: [_; N] = from_fn(|c| [-w[c].conj(), -v[c].conj(), u[c]]);
    let (rows, y) = (rows_from::<_, N>(rows, first, width), &mut sum[first..width]);
    let (v, w, u) =
        (&vectors[0][first..width], &vectors[1][first..width], &vectors[2][first..width]);
    let (mut dots, on_diagonal) = ([Inner::zero(); N], y[0]);
    assert!(rows.iter().all(|row| row.len() == y.len()));
    for p in 0..y.len() {
        let (v, w, u, mut total) = (v[p], w[p], u[p], y[p]);
        for c in 0..N {
            let a = simd.add_multiple(rows[c][p], Multiplier::of(factors[c][0]), v);
            let a = simd.add_multiple(a, Multiplier::of(factors[c][1]), w);
            rows[c][p] = a;
            total = simd.add_multiple(total, Multiplier::of(factors[c][2]), a);
            simd.add_inner(&mut dots[c], a, u);
        }
        y[p] = total;
    }
    // The inner products have counted all of the square on the diagonal.
    y[0] = on_diagonal;
    let own = &mut cast_slice_mut::<_, T>(sum)[j..j + N];
    for c in 0..N {
        own[c] = own[c] + dots[c].total();
    }
}
