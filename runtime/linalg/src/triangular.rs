//! Triangular systems. A system is halved until it is small, which leaves nearly all the work to
//! matrix products.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use ferrax_ir::Result;

use crate::dense::{Block, COLUMNS, ROWS, View, add_multiple, copy, divide, dot, pieces, row};
use crate::product::add_product;
use crate::scalar::Scalar;
use crate::simd::{Multiplier, Pack, Padded, Simd, vectorized};
use crate::watch::{Watch, cuts};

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
pub fn middle(n: usize) -> usize {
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
        let (factor, known) = (Multiplier::of(-a[(i, j)]), &b[j * width..][..N]);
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
