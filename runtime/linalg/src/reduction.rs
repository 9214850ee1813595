//! Reductions to tridiagonal and to bidiagonal form, of matrices stored by columns.
//!
//! Both are bound by memory. So each step puts off its update, and the next one applies it while
//! forming its own products: the matrix is passed over once a step, a few columns at a time.

use std::array::from_fn;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use ferrax_ir::Result;
use ndarray::Array2;

use crate::dense::{Block, ROWS, add_multiple, copy, inner, row, row_mut};
use crate::householder::reflection;
use crate::scalar::Scalar;
use crate::simd::{Factor, Inner, Pack, Padded, Simd, vectorized};
use crate::watch::Watch;

const MOST_TASKS: usize = 32;

/// Columns that are passed over together: as many as leave their factors in registers.
const fn together<T: Scalar>() -> usize {
    if T::IS_COMPLEX { 2 } else { 4 }
}

/// Into how many tasks a pass over this many packs is cut, and its cost for [`Watch::share`].
fn tasks_and_work(packs: usize) -> (usize, usize) {
    let tasks = match packs {
        ..8_000 => 1,
        8_000..64_000 => 2,
        _ => (packs / 32_000).next_power_of_two().min(MOST_TASKS),
    };
    (tasks, 72 * packs)
}

/// Takes the next `count` elements off the front.
fn take<'a, T>(rest: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    rest.split_off_mut(..count).expect("enough elements")
}

/// The first `N` rows, each from `first` on.
#[inline(always)]
fn rows_from<P, const N: usize>(mut rows: &mut [P], first: usize, width: usize) -> [&mut [P]; N] {
    from_fn(|_| &mut take(&mut rows, width)[first..width])
}

/// Adds the parts in `range` of the first `tasks` rows to the first.
fn total<T: Scalar>(sums: &mut Padded<T>, tasks: usize, range: Range<usize>) -> &mut [T] {
    let (first, others) = sums.packs[..tasks * sums.width].split_at_mut(sums.width);
    let first = &mut cast_slice_mut(first)[range.clone()];
    for other in others.chunks_exact(sums.width) {
        add_multiple(first, T::one(), &cast_slice(other)[range.clone()]);
    }
    first
}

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
            let a = simd.add_multiple(rows[c][p], Factor::of(factors[c][0]), v);
            let a = simd.add_multiple(a, Factor::of(factors[c][1]), w);
            rows[c][p] = a;
            total = simd.add_multiple(total, Factor::of(factors[c][2]), a);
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
            let a = simd.add_multiple(rows[j][p], Factor::of(pending[j]), x);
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
            let a = simd.add_multiple(rows[j][p], Factor::of(amounts[j]), u);
            rows[j][p] = a;
            total = simd.add_multiple(total, Factor::of(weights[j]), a);
        }
        sum[p] = total;
    }
}
