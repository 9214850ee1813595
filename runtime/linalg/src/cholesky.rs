//! The Cholesky factorization. A matrix is halved until it is small, which leaves nearly all the
//! work to matrix products.

use ferrax_ir::Result;
use ndarray::s;

use crate::dense::{Block, COLUMNS, ROWS, conjugated, pieces};
use crate::product::add_product;
use crate::scalar::Scalar;
use crate::small::{SMALL, cholesky_block};
use crate::triangular::{Triangle, middle, solve, strips};
use crate::watch::Watch;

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
