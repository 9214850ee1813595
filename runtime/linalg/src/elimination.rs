//! Triangular systems, and the factorizations that lead to them. Each halves its problem until it
//! is small, which leaves nearly all the work to matrix products.

use std::ops::Range;

use ferrax_ir::Result;
use ndarray::s;

use crate::dense::{
    Block, COLUMNS, ROWS, View, add_multiple, add_product, around, conjugated, divide, dot, row,
    row_mut, rows_mut, swap_rows,
};
use crate::host::Watch;
use crate::scalar::Scalar;

const SMALL: usize = 16;

/// Which elements of a matrix count.
#[derive(Clone, Copy)]
pub struct Triangle {
    pub lower: bool,
    /// The diagonal is taken to be all ones.
    pub unit: bool,
}

impl Triangle {
    /// The unknown that is found at `step`, those found before it, and those found after it.
    fn order(self, step: usize, n: usize) -> (usize, Range<usize>, Range<usize>) {
        let i = if self.lower { step } else { n - 1 - step };
        if self.lower { (i, 0..i, i + 1..n) } else { (i, i + 1..n, 0..i) }
    }
}

/// Near the middle, at a multiple of the width of the product's kernels.
fn middle(n: usize) -> usize {
    (n / 2).next_multiple_of(8)
}

/// Replaces `b` by the `x` of `a x = b`.
pub fn solve<T: Scalar>(
    a: View<'_, T>,
    triangle: Triangle,
    mut b: Block<'_, T>,
    watch: &Watch,
) -> Result<()> {
    let n = a.nrows();
    if b.ncols() == 1
        && (a.is_standard_layout() || a.t().is_standard_layout())
        && let Some(x) = b.as_slice_mut()
    {
        return solve_vector(a, triangle, x, watch);
    }
    if n <= SMALL {
        for step in 0..n {
            let (i, found, _) = triangle.order(step, n);
            let (before, own, after) = around(&mut b, i);
            let known = if triangle.lower { before.view() } else { after.view() };
            for (position, j) in found.enumerate() {
                add_multiple(own, -a[(i, j)], row(known, position));
            }
            if !triangle.unit {
                divide(own, a[(i, i)]);
            }
        }
        return watch.spend(n * b.len());
    }
    let half = middle(n);
    let (top, bottom) = a.split_at(ROWS, half);
    let ((a11, a12), (a21, a22)) = (top.split_at(COLUMNS, half), bottom.split_at(COLUMNS, half));
    let (b1, b2) = b.split_at(ROWS, half);
    let ((a_first, mut first), link, (a_second, mut second)) =
        if triangle.lower { ((a11, b1), a21, (a22, b2)) } else { ((a22, b2), a12, (a11, b1)) };
    solve(a_first, triangle, first.view_mut(), watch)?;
    add_product(second.view_mut(), -1.0, link, first.view(), watch)?;
    solve(a_second, triangle, second, watch)
}

/// Reads `a` once, in the order in which it is stored.
fn solve_vector<T: Scalar>(
    a: View<'_, T>,
    triangle: Triangle,
    x: &mut [T],
    watch: &Watch,
) -> Result<()> {
    let (n, by_rows) = (x.len(), a.is_standard_layout());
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

/// Replaces the upper triangle of `a` by the `u` of `a = uᴴ u`, and spoils the rest. Returns
/// whether `a` was positive definite.
pub fn cholesky<T: Scalar>(mut a: Block<'_, T>, watch: &Watch) -> Result<bool> {
    let n = a.nrows();
    if n <= SMALL {
        for i in 0..n {
            let (_, own, mut after) = around(&mut a, i);
            let root = own[i].re().sqrt();
            if root.is_nan() || root == 0.0 {
                return Ok(false);
            }
            own[i] = T::real(root);
            divide(&mut own[i + 1..], T::real(root));
            for (j, later) in (i + 1..).zip(rows_mut(&mut after)) {
                add_multiple(&mut later[j..], -own[j].conj(), &own[j..]);
            }
        }
        return Ok(true);
    }
    let half = middle(n);
    let (top, bottom) = a.split_at(ROWS, half);
    let ((mut a11, mut a12), (_, mut a22)) =
        (top.split_at(COLUMNS, half), bottom.split_at(COLUMNS, half));
    if !cholesky(a11.view_mut(), watch)? {
        return Ok(false);
    }
    let lower = Triangle { lower: true, unit: false };
    solve(conjugated(a11.view()).t(), lower, a12.view_mut(), watch)?;
    subtract_upper(a22.view_mut(), conjugated(a12.view()).t(), a12.view(), watch)?;
    cholesky(a22, watch)
}

/// `c -= a b`, for the upper triangle at least.
fn subtract_upper<T: Scalar>(
    c: Block<'_, T>,
    a: View<'_, T>,
    b: View<'_, T>,
    watch: &Watch,
) -> Result<()> {
    if c.nrows() <= 4 * SMALL {
        return add_product(c, -1.0, a, b, watch);
    }
    let half = middle(c.nrows());
    let ((a1, a2), (b1, b2)) = (a.split_at(ROWS, half), b.split_at(COLUMNS, half));
    let (left, right) = c.split_at(COLUMNS, half);
    let (c12, c22) = right.split_at(ROWS, half);
    subtract_upper(left.split_at(ROWS, half).0, a1, b1, watch)?;
    add_product(c12, -1.0, a1, b2, watch)?;
    subtract_upper(c22, a2, b2, watch)
}

/// Factors `a` in place, with partial pivoting: step `i` swaps rows `i` and `pivots[i]`. A singular
/// matrix leaves zeros on the diagonal.
pub fn lu<T: Scalar>(mut a: Block<'_, T>, pivots: &mut [i32], watch: &Watch) -> Result<()> {
    let (steps, columns) = (pivots.len(), a.ncols());
    eliminate(&mut a, 0..steps, pivots, watch)?;
    if columns > steps { update(&mut a, 0, steps, columns, watch) } else { Ok(()) }
}

fn eliminate<T: Scalar>(
    a: &mut Block<'_, T>,
    columns: Range<usize>,
    pivots: &mut [i32],
    watch: &Watch,
) -> Result<()> {
    let Range { start, end } = columns;
    if columns.len() > SMALL {
        let half = start + middle(columns.len());
        eliminate(a, start..half, pivots, watch)?;
        update(a, start, half, end, watch)?;
        return eliminate(a, half..end, pivots, watch);
    }
    for j in columns {
        let sizes = (j + 1..a.nrows()).map(|i| (i, a[(i, j)].size()));
        let (best, size) = sizes
            .fold((j, a[(j, j)].size()), |best, next| if next.1 > best.1 { next } else { best });
        pivots[j] = best as i32;
        swap_rows(a, j, best);
        let (_, own, mut after) = around(a, j);
        for i in 0..after.nrows() {
            let later = row_mut(&mut after, i);
            let factor = if size == 0.0 { later[j] } else { later[j].over(own[j]) };
            later[j] = factor;
            add_multiple(&mut later[j + 1..end], -factor, &own[j + 1..end]);
        }
        watch.spend(SMALL * a.nrows())?;
    }
    Ok(())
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
