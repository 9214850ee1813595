//! The LU factorization. The columns are halved until they are few, which leaves nearly all the work
//! to matrix products.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use ferrax_ir::host::Host;
use ferrax_ir::{Result, Type, Value};
use ndarray::s;

use crate::dense::{
    Block, COLUMNS, ROWS, add_multiple, around, copy, divide, row, rows_mut, swap_rows,
};
use crate::product::add_product;
use crate::scalar::Scalar;
use crate::simd::{Padded, vectorized};
use crate::stack::for_each_run;
use crate::triangular::{Triangle, middle, solve};
use crate::watch::Watch;

/// Columns that are eliminated one by one.
const PANEL: usize = 16;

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

/// The order of rows that `swaps` give. One that names no row does nothing.
pub fn row_order<'a>(swaps: impl IntoIterator<Item = &'a i32>, order: &mut [i32]) {
    order.iter_mut().zip(0..).for_each(|(entry, index)| *entry = index);
    for (i, &other) in swaps.into_iter().enumerate() {
        if (other as usize) < order.len() {
            order.swap(i, other as usize);
        }
    }
}

/// The order of rows for each line of `I32` swaps.
pub fn row_orders(host: &dyn Host, swaps: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
    let rank = results[0].rank() - 1;
    let rows = results[0].shape.sizes()[rank];
    for_each_run(host, swaps, results, rank, 64 * rows, &|run, outputs, _| {
        let orders = cast_slice_mut(outputs[0]).chunks_exact_mut(rows).enumerate();
        orders.for_each(|(example, order)| row_order(run.input(0, example), order));
        Ok(())
    })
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
