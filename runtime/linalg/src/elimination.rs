//! Triangular systems, and the factorizations that lead to them. Each halves its problem until it
//! is small, which leaves nearly all the work to matrix products.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use ferrax_ir::Result;
use ndarray::s;

use crate::dense::{
    Block, COLUMNS, ROWS, View, add_multiple, around, conjugated, copy, divide, dot, pieces, row,
    rows_mut, swap_rows,
};
use crate::product::add_product;
use crate::scalar::Scalar;
use crate::simd::{Factor, Pack, Padded, Simd, vectorized};
use crate::small::{SMALL, cholesky_block};
use crate::watch::{Watch, cuts};

/// Columns that are eliminated one by one.
const PANEL: usize = 16;

/// Which elements of a matrix count.
#[derive(Clone, Copy)]
pub struct Triangle {
    pub lower: bool,
    /// The diagonal is taken to be all ones.
    pub unit: bool,
}

impl Triangle {
    /// The unknown that is found at `step`, those found before it, and those found after it.
    #[inline(always)]
    pub fn order(self, step: usize, n: usize) -> (usize, Range<usize>, Range<usize>) {
        let i = if self.lower { step } else { n - 1 - step };
        if self.lower { (i, 0..i, i + 1..n) } else { (i, i + 1..n, 0..i) }
    }
}

/// Near the middle, at a multiple of the width of the product's kernels.
fn middle(n: usize) -> usize {
    (n / 2 + 7).max(16) / 16 * 16
}

/// Strips of columns that a task takes: up to four panels of the product's kernels.
pub fn strips<T: Scalar>(columns: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    cuts(columns, 2 * Pack::<T>::LANES, if T::IS_COMPLEX { 8 } else { 4 })
}

/// Replaces `b`, which may have any strides, by the `x` of `a x = b`.
pub fn solve<T: Scalar>(
    a: View<'_, T>,
    triangle: Triangle,
    mut b: Block<'_, T>,
    watch: &Watch,
) -> Result<()> {
    let (n, k) = b.dim();
    if k == 1
        && a.strides().contains(&1)
        && let Some(x) = b.as_slice_mut()
    {
        return solve_vector(a, triangle, x, watch);
    }
    let work = (n + 32) * b.len() * T::COST / 2;
    watch.share(pieces(b, COLUMNS, strips::<T>(k)), work, |b, watch| {
        let mut strip = Padded::zeros(n, b.ncols());
        copy(strip.block(b.ncols()), b.view());
        solve_strip(a, triangle, &mut strip.packs, strip.width, watch)?;
        let solved = strip.view(b.ncols());
        copy(b, solved);
        Ok(())
    })
}

/// `b` has rows of `width` packs.
fn solve_strip<T: Scalar>(
    a: View<'_, T>,
    triangle: Triangle,
    b: &mut [Pack<T>],
    width: usize,
    watch: &Watch,
) -> Result<()> {
    let n = a.nrows();
    if n <= 18 {
        vectorized(
            #[inline(always)]
            |simd| {
                for step in 0..n {
                    let (i, found, _) = triangle.order(step, n);
                    let mut first = 0;
                    while first < width {
                        let (b, found) = (&mut b[first..], found.clone());
                        first += match width - first {
                            8.. => substitute::<T, 8>(simd, a, i, found, b, width),
                            4.. => substitute::<T, 4>(simd, a, i, found, b, width),
                            2.. => substitute::<T, 2>(simd, a, i, found, b, width),
                            _ => substitute::<T, 1>(simd, a, i, found, b, width),
                        };
                    }
                    if !triangle.unit {
                        let divisor = a[(i, i)];
                        for pack in &mut b[i * width..][..width] {
                            divide(cast_slice_mut(std::slice::from_mut(pack)), divisor);
                        }
                    }
                }
            },
        );
        return watch.spend(n * b.len());
    }
    // The product's kernels take six rows at a time.
    let later = (n / 2).next_multiple_of(6);
    let half = if triangle.lower { n - later } else { later };
    let (top, bottom) = a.split_at(ROWS, half);
    let ((a11, a12), (a21, a22)) = (top.split_at(COLUMNS, half), bottom.split_at(COLUMNS, half));
    let (b1, b2) = b.split_at_mut(half * width);
    let ((a_first, first), link, (a_second, second)) =
        if triangle.lower { ((a11, b1), a21, (a22, b2)) } else { ((a22, b2), a12, (a11, b1)) };
    solve_strip(a_first, triangle, first, width, watch)?;
    let [known, rest] = [(n - later, first), (later, &mut *second)].map(|(rows, packs)| {
        Block::from_shape((rows, width * Pack::<T>::LANES), cast_slice_mut(packs)).expect("a strip")
    });
    add_product(rest, -1.0, link, known.view(), watch)?;
    solve_strip(a_second, triangle, second, width, watch)
}

/// Takes the rows that are `found` out of the first `N` packs of row `i`, and returns `N`.
#[inline(always)]
fn substitute<T: Scalar, const N: usize>(
    simd: Simd,
    a: View<'_, T>,
    i: usize,
    found: Range<usize>,
    b: &mut [Pack<T>],
    width: usize,
) -> usize {
    let mut sums: [_; N] = *b[i * width..].first_chunk().expect("a whole row");
    for j in found {
        let (factor, known) = (Factor::of(-a[(i, j)]), &b[j * width..][..N]);
        for p in 0..N {
            sums[p] = simd.add_multiple(sums[p], factor, known[p]);
        }
    }
    b[i * width..][..N].copy_from_slice(&sums);
    N
}

/// Reads `a` once, in the order in which it is stored.
fn solve_vector<T: Scalar>(
    a: View<'_, T>,
    triangle: Triangle,
    x: &mut [T],
    watch: &Watch,
) -> Result<()> {
    let (n, by_rows) = (x.len(), a.strides()[1] == 1);
    for step in 0..n {
        let (i, found, pending) = triangle.order(step, n);
        let line = row(if by_rows { a } else { a.t() }, i);
        let rest = if by_rows { x[i] - dot(&line[found.clone()], &x[found]) } else { x[i] };
        let value = if triangle.unit { rest } else { rest.over(line[i]) };
        x[i] = value;
        if !by_rows {
            add_multiple(&mut x[pending.clone()], -value, &line[pending]);
        }
        watch.spend(n)?;
    }
    Ok(())
}

/// Replaces the lower triangle of `a` by the `l` of `a = l lᴴ`, and spoils the rest. Returns
/// whether `a` was positive definite.
pub fn cholesky<T: Scalar>(a: Block<'_, T>, watch: &Watch) -> Result<bool> {
    let n = a.nrows();
    if n <= SMALL {
        return Ok(cholesky_block(a));
    }
    // A narrower first part leaves more of the work to products, which are quicker than solves.
    let half = middle(n).min(middle(n / 2).max(64));
    let (top, bottom) = a.split_at(ROWS, half);
    let (mut a11, (mut a21, a22)) = (top.split_at(COLUMNS, half).0, bottom.split_at(COLUMNS, half));
    if !cholesky(a11.view_mut(), watch)? {
        return Ok(false);
    }
    let lower = Triangle { lower: true, unit: false };
    solve(conjugated(a11.view()).view(), lower, a21.view_mut().reversed_axes(), watch)?;
    let (mut a22, l21, duals) = (a22, a21.view(), conjugated(a21.view()));
    let (ranges, work) = (strips::<T>(n - half), a22.len() * half * T::COST / 2);
    let parts = pieces(a22.view_mut(), COLUMNS, ranges.clone()).zip(ranges);
    watch.share(parts, work, |(c, columns), watch| {
        let (c, a) = (c.split_at(ROWS, columns.start).1, l21.split_at(ROWS, columns.start).1);
        add_product(c, -1.0, a, duals.slice(s![columns, ..]).t(), watch)
    })?;
    cholesky(a22, watch)
}

/// Factors `a` in place, with partial pivoting: step `i` swaps rows `i` and `pivots[i]`. A singular
/// matrix leaves zeros on the diagonal.
pub fn lu<T: Scalar>(mut a: Block<'_, T>, pivots: &mut [i32], watch: &Watch) -> Result<()> {
    let (steps, columns) = (pivots.len(), a.ncols());
    if steps > 0 {
        eliminate(&mut a, 0..steps, pivots, watch)?;
        update(&mut a, 0, steps, columns, watch)?;
    }
    Ok(())
}

fn eliminate<T: Scalar>(
    a: &mut Block<'_, T>,
    columns: Range<usize>,
    pivots: &mut [i32],
    watch: &Watch,
) -> Result<()> {
    let Range { start, end } = columns;
    if columns.len() > PANEL {
        let half = start + middle(columns.len());
        eliminate(a, start..half, pivots, watch)?;
        update(a, start, half, end, watch)?;
        return eliminate(a, half..end, pivots, watch);
    }
    // In a transposed copy, vectors run down the columns.
    let height = a.nrows() - start;
    let mut panel = Padded::zeros(columns.len(), height);
    copy(panel.block(height), a.slice(s![start.., start..end]).t());
    let mut stored = panel.block(height);
    for j in 0..columns.len() {
        let best = j + position_of_largest(&row(stored.view(), j)[j..]);
        pivots[start + j] = (start + best) as i32;
        if best != j {
            swap_rows(a, start + j, start + best);
            rows_mut(&mut stored).for_each(|column| column.swap(j, best));
        }
        let (_, own, mut later) = around(&mut stored, j);
        let (pivot, factors) = (own[j], &mut own[j + 1..]);
        vectorized(
            #[inline(always)]
            |_| {
                if pivot != T::zero() {
                    divide(factors, pivot);
                }
            },
        );
        for column in rows_mut(&mut later) {
            let factor = -column[j];
            add_multiple(&mut column[j + 1..], factor, factors);
        }
        watch.spend(PANEL * height)?;
    }
    copy(a.slice_mut(s![start.., start..end]), stored.t());
    Ok(())
}

/// The first of the largest elements. NaN is chosen only if it comes first.
fn position_of_largest<T: Scalar>(x: &[T]) -> usize {
    // Magnitudes order as their bits do, and integers leave the compiler free to vectorize.
    let key = |x: &T| if x.size().is_nan() { 0 } else { x.size().to_bits() as i64 };
    let (mut most, mut best) = (if x[0].size().is_nan() { i64::MAX } else { -1 }, &x[..1]);
    let mut start = 0;
    vectorized(
        #[inline(always)]
        |_| {
            for (index, chunk) in x.chunks(64).enumerate() {
                let own = chunk.iter().map(key).fold(0, i64::max);
                if own > most {
                    (most, best, start) = (own, chunk, 64 * index);
                }
            }
        },
    );
    start + best.iter().position(|x| key(x) == most).unwrap_or(0)
}

/// Applies the elimination of the columns `start..half` to those in `half..end`.
fn update<T: Scalar>(
    a: &mut Block<'_, T>,
    start: usize,
    half: usize,
    end: usize,
    watch: &Watch,
) -> Result<()> {
    let width = half - start;
    let (left, right) = a.slice_mut(s![start.., start..end]).split_at(COLUMNS, width);
    let ((l11, l21), (mut a12, a22)) = (left.split_at(ROWS, width), right.split_at(ROWS, width));
    solve(l11.view(), Triangle { lower: true, unit: true }, a12.view_mut(), watch)?;
    add_product(a22, -1.0, l21.view(), a12.view(), watch)
}
