//! Cuts a product into tasks for the threads.
//!
//! The order of an element's sum depends only on the operands' shapes and strides, so rows and
//! columns may be dealt out to suit the number of threads.

use ferrax_ir::Result;

use super::blocks::{Product, ProductMethod, STREAMS};
use super::lanes::LaneNumber;
use super::micro::{Kernels, Matrix, TILE_ROWS};
use crate::addresses::SharedAddresses;
use crate::library::{LibraryOperand, offset_of, scratch};
use crate::watch::RunWatch;
use crate::workers;

/// Multiplications that are worth handing to another thread: about four microseconds.
const WORK_PER_TASK: usize = 1 << 17;
/// A product with no more results than this is also cut along its sums.
const FEW_RESULTS: usize = 1 << 14;
const SEGMENT_DEPTH: usize = 4096;
const MOST_SEGMENTS: usize = 256;
/// With more rows, arithmetic takes as long as reading `b` does.
const MOST_STREAMED_ROWS: usize = 4;
const STREAMED_DEPTH: usize = 128;

/// # Safety
/// As for [`matmul`](super::matmul), with elements of type `T` and no empty axis.
pub unsafe fn multiply<T: LaneNumber>(
    kernels: &'static Kernels<T>,
    a: &LibraryOperand<'_>,
    b: &LibraryOperand<'_>,
    out: *mut T,
    watch: &RunWatch<'_>,
) -> Result<()> {
    let rank = a.sizes.len() - 2;
    let matrix = |x: &LibraryOperand<'_>| Matrix {
        start: x.address.cast(),
        down: x.strides[rank],
        across: x.strides[rank + 1],
    };
    let (mut left, mut right) = (matrix(a), matrix(b));
    let (mut rows, depth, mut columns) = (a.sizes[rank], a.sizes[rank + 1], b.sizes[rank + 1]);
    let (batch_sizes, mut batch_strides) =
        (&a.sizes[..rank], (&a.strides[..rank], &b.strides[..rank]));
    if columns == 1 {
        // A column of results lies as a row does, and vectors run along rows.
        (left, right, rows, columns) = (right.transposed(), left.transposed(), 1, rows);
        batch_strides = (batch_strides.1, batch_strides.0);
    }
    let kernels = kernels.suited_to(rows, columns);
    let (batch, results) = (batch_sizes.iter().product::<usize>(), rows * columns);
    let is_streamed = batch == 1
        && rows <= MOST_STREAMED_ROWS
        && right.across == 1
        && crate::TARGET.is_worth_streaming(depth, columns * size_of::<T>());
    let method = if is_streamed {
        ProductMethod::Streams
    } else {
        ProductMethod::for_cached(kernels, right, rows, depth)
    };
    let c = Matrix { start: out, down: columns as isize, across: 1 };
    let whole = Product { kernels, a: left, b: right, c, rows, depth, columns, method, adds: None };

    // A single row is bound by reading `b`, and any product has the cost of a call.
    let work = (rows.max(4) * columns.max(kernels.width)).saturating_mul(depth).saturating_add(512);
    if batch == 1 && work < 2 * WORK_PER_TASK && depth <= SEGMENT_DEPTH {
        // SAFETY: this is the caller's whole product.
        return unsafe { whole.compute(Some(watch)) };
    }
    let least_depth = match method {
        // Equal segments, in a number that a few threads can share evenly.
        ProductMethod::Streams => {
            depth.div_ceil(depth.div_ceil(STREAMED_DEPTH).next_multiple_of(4)).max(2 * STREAMS)
        }
        _ if batch * results <= FEW_RESULTS => SEGMENT_DEPTH,
        _ => depth,
    };
    let segment_depth = least_depth.max(depth.div_ceil(MOST_SEGMENTS));
    let segments = depth.div_ceil(segment_depth);
    let partial = if segments > 1 { Some(scratch::<T>(segments * batch * results)?) } else { None };
    let target = partial.as_ref().map_or(out, |(_, address)| *address);

    let (threads, uncut) = (workers::count(), batch * segments);
    let wanted =
        if threads == 1 || uncut >= 3 * threads { 1 } else { (4 * threads).div_ceil(uncut) };
    let pieces = wanted.min(work / WORK_PER_TASK);
    let (task_rows, task_columns) = whole.piece(pieces);
    let (row_tasks, column_tasks) = (rows.div_ceil(task_rows), columns.div_ceil(task_columns));
    let group = (WORK_PER_TASK / work).max(1);
    let groups = batch.div_ceil(group);
    let shared = SharedAddresses((whole, target));
    workers::run(segments * groups * row_tasks * column_tasks, watch, &|task, watch| {
        let (whole, target) = shared.get();
        let (column, task) = (task % column_tasks * task_columns, task / column_tasks);
        let (row, task) = (task % row_tasks * task_rows, task / row_tasks);
        let (first, segment) = (task % groups * group, task / groups);
        let k = segment * segment_depth;
        for item in first..batch.min(first + group) {
            let of_item = |x: Matrix<T>, strides| Matrix {
                start: x.start.wrapping_offset(offset_of(item, batch_sizes, strides)),
                ..x
            };
            let piece = Product {
                a: of_item(whole.a, batch_strides.0).from(row, k),
                b: of_item(whole.b, batch_strides.1).from(k, column),
                c: Matrix {
                    start: target.wrapping_add((segment * batch + item) * results),
                    ..whole.c
                }
                .from(row, column),
                rows: task_rows.min(rows - row),
                depth: segment_depth.min(depth - k),
                columns: task_columns.min(columns - column),
                ..whole
            };
            // SAFETY: the piece lies inside the operands, and no other task writes its results.
            unsafe { piece.compute(Some(watch))? };
        }
        Ok(())
    })?;
    if segments > 1 {
        // SAFETY: every segment has written `batch * results` elements, which `out` has room for.
        unsafe { add_pairwise(target, segments, batch * results, out) };
    }
    Ok(())
}

unsafe fn add_pairwise<T: LaneNumber>(parts: *mut T, mut count: usize, length: usize, out: *mut T) {
    // SAFETY: the caller has `count` parts of `length` elements.
    unsafe {
        while count > 1 {
            let kept = count.div_ceil(2);
            for i in 0..(count - kept) * length {
                *parts.add(i) = (*parts.add(i)).plus(*parts.add(kept * length + i));
            }
            count = kept;
        }
        out.copy_from_nonoverlapping(parts, length);
    }
}

impl<T> Product<T> {
    /// The rows and columns of about `pieces` equal pieces.
    fn piece(&self, pieces: usize) -> (usize, usize) {
        let panel = 2 * self.kernels.width;
        let (mut rows, mut columns, mut count) = (self.rows, self.columns, 1);
        while 2 * count <= pieces {
            // Each cut between rows packs `b` once more, which costs more than reading `a` again.
            if columns > panel && (2 * columns >= rows || rows <= TILE_ROWS) {
                columns = columns.div_ceil(2).next_multiple_of(panel);
            } else {
                rows = rows.div_ceil(2).next_multiple_of(TILE_ROWS);
            }
            count *= 2;
        }
        (rows, columns)
    }
}
