//! Cuts a product into tasks for the threads.
//!
//! The order of an element's sum depends only on the operands' shapes and strides, so rows and
//! columns may be dealt out to suit the number of threads.

use std::sync::atomic::{AtomicU64, Ordering};

use ferrax_ir::{DType, Result};

use super::blocks::{BLOCK_BYTES, Product, STRIP_ROWS, pieces};
use super::factor::{Factor, Format, Matrix};
use super::kernels::Kernels;
use super::lanes::LaneNumber;
use super::method::{ProductMethod, is_better_transposed};
use super::micro::TILE_ROWS;
use super::panels::Panels;
use super::room::{Purpose, Room};
use crate::addresses::SharedAddresses;
use crate::library::{Epilogue, LibraryOperand, offset_of, scratch};
use crate::watch::RunWatch;
use crate::workers;

/// Vector multiplications that are worth handing to another thread: a few microseconds.
const WORK_PER_TASK: usize = 1 << 15;
/// Spare tasks let quick threads make up for slow ones.
const TASKS_PER_THREAD: usize = 4;
/// A thread keeps no more than this of a packed `b`, or of a result that it has yet to transpose.
const MOST_KEPT_BYTES: usize = 1 << 20;

/// An epilogue runs on about this much of the result at a time.
const FINISHED_BYTES: usize = 512 << 10;
const LEAST_STREAM_BYTES: usize = 4 << 10;
const ADDED_PER_TASK: usize = 1 << 15;

/// The first matrix of a stack.
fn factor<T>(x: &LibraryOperand<'_>) -> Factor {
    let (format, element_bytes) = match x.dtype {
        DType::BF16 => (Format::Bfloat16, 2),
        DType::F16 => (Format::Float16, 2),
        _ => (Format::Own, size_of::<T>() as isize),
    };
    let [down, across] = [2, 1].map(|back| x.strides[x.strides.len() - back] * element_bytes);
    Factor { bytes: Matrix { start: x.address, down, across }, format, element_bytes, partner: 0 }
}

/// # Safety
/// As for [`matmul`](super::matmul), with results of type `T` and no empty axis.
pub unsafe fn multiply<T: LaneNumber>(
    kernels: &'static Kernels<T>,
    a: &LibraryOperand<'_>,
    b: &LibraryOperand<'_>,
    out: *mut T,
    epilogue: Option<&Epilogue<'_>>,
    watch: &RunWatch<'_>,
) -> Result<()> {
    let rank = a.sizes.len() - 2;
    let (mut left, mut right) = (factor::<T>(a), factor::<T>(b));
    let (mut rows, depth, mut columns) = (a.sizes[rank], a.sizes[rank + 1], b.sizes[rank + 1]);
    let mut stacks =
        [(&a.strides[..rank], left.element_bytes), (&b.strides[..rank], right.element_bytes)];
    let mut c = Matrix { start: out, down: columns as isize, across: 1 };
    let is_transposed = is_better_transposed::<T>(&left, &right, [rows, depth, columns]);
    if is_transposed {
        (left, right, rows, columns) = (right.transposed(), left.transposed(), columns, rows);
        c = c.transposed();
        stacks.reverse();
    }
    let (batch_sizes, sizes) = (&a.sizes[..rank], [rows, depth, columns]);
    let (batch, results) = (batch_sizes.iter().product::<usize>(), rows * columns);
    let method = ProductMethod::new::<T>(&right, sizes);
    let mut segment_depth = method.segment_depth(batch, sizes);
    let mut whole = Product {
        kernels,
        a: left,
        b: right,
        packed: None,
        c,
        rows,
        depth,
        columns,
        method,
        adds: None,
    };
    if let Some(paired) = whole.in_pairs() {
        (whole, segment_depth) = (paired, segment_depth / 2);
    }
    let depth = whole.depth;

    // A few rows are bound by reading `b`, and any product has the cost of a call.
    let vectors = (columns + kernels.width - 1) >> kernels.width.trailing_zeros();
    let work = (rows.max(TILE_ROWS) * vectors).saturating_mul(depth).saturating_add(64);
    if batch == 1 && work < 2 * WORK_PER_TASK && depth <= segment_depth && epilogue.is_none() {
        // SAFETY: this is the caller's whole product.
        return unsafe { whole.compute_anyhow(watch) };
    }
    let segments = depth.div_ceil(segment_depth);
    let partial = if segments > 1 { Some(scratch::<T>(segments * batch * results)?) } else { None };
    whole.c.start = partial.as_ref().map_or(out, |(_, address)| *address);

    let (threads, uncut) = (workers::count(), batch * segments);
    let wanted = match threads == 1 || uncut >= 3 * threads {
        true => 1,
        false => (TASKS_PER_THREAD * threads).div_ceil(uncut).min(work / WORK_PER_TASK),
    };
    // Where each thread packs all of `b` once, small tasks of whole rows cost nothing more.
    let label = (uncut == 1 && whole.is_worth_keeping()).then(new_label);
    let (mut task_rows, task_columns) = whole.piece(wanted.max(1), uncut, label.is_some());
    let by_rows = epilogue.filter(|_| !is_transposed && segments == 1 && task_columns == columns);
    if by_rows.is_some() && (label.is_some() || whole.reads_in_place()) {
        let most = FINISHED_BYTES / (columns * size_of::<T>());
        task_rows = task_rows.min(most.max(STRIP_ROWS / 2).next_multiple_of(TILE_ROWS));
    }
    let (row_tasks, column_tasks) = (rows.div_ceil(task_rows), columns.div_ceil(task_columns));
    let group = (WORK_PER_TASK / work).max(1);
    let groups = batch.div_ceil(group);
    let shared = SharedAddresses(whole);
    workers::run(segments * groups * row_tasks * column_tasks, watch, &|task, watch| {
        let whole = shared.get();
        let (column, task) = (task % column_tasks * task_columns, task / column_tasks);
        let (row, task) = (task % row_tasks * task_rows, task / row_tasks);
        let (first, segment) = (task % groups * group, task / groups);
        let k = segment * segment_depth;
        for item in first..batch.min(first + group) {
            let mut piece = Product {
                a: whole.a.at(row, k),
                b: whole.b.at(k, column),
                c: whole.c.from(row, column),
                rows: task_rows.min(rows - row),
                depth: segment_depth.min(depth - k),
                columns: task_columns.min(columns - column),
                ..whole
            };
            for (x, (strides, bytes)) in [&mut piece.a, &mut piece.b].into_iter().zip(stacks) {
                let offset = offset_of(item, batch_sizes, strides) * bytes;
                x.bytes.start = x.bytes.start.wrapping_offset(offset);
            }
            piece.c.start = piece.c.start.wrapping_add((segment * batch + item) * results);
            // SAFETY: the piece lies inside the operands, and no other task writes its results.
            unsafe {
                match label {
                    Some(label) => piece.compute_with_kept(label, watch)?,
                    None => piece.compute_anyhow(watch)?,
                }
                if let Some(epilogue) = by_rows {
                    epilogue.rows(item * rows + row..item * rows + row + piece.rows, watch)?;
                }
            }
        }
        Ok(())
    })?;
    // SAFETY: every segment has written `batch * results` elements, which `out` has room for.
    unsafe {
        if segments > 1 {
            add_segments(whole.c.start, segments, batch * results, out, watch)?;
        }
        epilogue.filter(|_| by_rows.is_none()).map_or(Ok(()), |epilogue| epilogue.all(watch))
    }
}

/// One that no other job of this process has had.
fn new_label() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// Adds up `count` parts of `length` elements in pairs, and overwrites them as it does.
unsafe fn add_segments<T: LaneNumber>(
    parts: *mut T,
    count: usize,
    length: usize,
    out: *mut T,
    watch: &RunWatch<'_>,
) -> Result<()> {
    let (shared, each) = (SharedAddresses((parts, out)), ADDED_PER_TASK.div_ceil(count));
    workers::run(length.div_ceil(each), watch, &|task, watch| {
        let ((parts, out), start) = (shared.get(), task * each);
        let (own, mut left) = (each.min(length - start), count);
        while left > 1 {
            let kept = left.div_ceil(2);
            for part in 0..left - kept {
                // SAFETY: these elements of each part, and of `out`, are this task's.
                unsafe {
                    let [x, y] = [part, kept + part].map(|part| parts.add(part * length + start));
                    let to = if kept == 1 { out.add(start) } else { x };
                    (0..own).for_each(|i| *to.add(i) = (*x.add(i)).plus(*y.add(i)));
                }
            }
            left = kept;
        }
        watch.spend((own * count) as u64)
    })
}

impl<T: LaneNumber> Product<T> {
    /// The same sums, with two terms of `bfloat16` at a time.
    #[inline]
    fn in_pairs(&self) -> Option<Self> {
        let (kernels, ProductMethod::Tiles { terms }) = (self.kernels.paired?, self.method) else {
            return None;
        };
        let is_bfloat16 = [self.a.format, self.b.format] == [Format::Bfloat16; 2];
        (is_bfloat16 && self.depth.is_multiple_of(2)).then(|| Self {
            kernels,
            a: self.a.transposed().in_pairs().transposed(),
            b: self.b.in_pairs(),
            depth: self.depth / 2,
            method: ProductMethod::Tiles { terms: terms / 2 },
            ..*self
        })
    }

    /// As [`compute`](Self::compute), for a `c` with contiguous rows or contiguous columns.
    #[inline]
    unsafe fn compute_anyhow(&self, watch: &RunWatch<'_>) -> Result<()> {
        // SAFETY: the caller's promise is passed on, and the copy has the sizes of `c`.
        unsafe {
            if self.c.across == 1 {
                return self.compute(Some(watch));
            }
            let down = self.columns.next_multiple_of(self.kernels.width);
            let most = MOST_KEPT_BYTES / size_of::<T>();
            let most_columns = down.min(most / STRIP_ROWS.min(self.rows) / 64 * 64);
            let most_rows = self.rows.min(most / most_columns);
            let mut room = Room::take::<T>(Purpose::Whole, most_rows * most_columns)?;
            room.relabel(0);
            let c = Matrix { start: room.start(), down: most_columns as isize, across: 1 };
            for (column, columns) in pieces(self.columns, most_columns) {
                for (row, rows) in pieces(self.rows, most_rows) {
                    let (a, b) = (self.a.at(row, 0), self.b.at(0, column));
                    Self { a, b, c, rows, columns, ..*self }.compute(Some(watch))?;
                    let to = self.c.from(row, column).transposed();
                    self.kernels.copy(c.transposed().into(), to, [columns, rows], false);
                }
            }
        }
        Ok(())
    }

    /// Whether each thread should pack all of `b`, which takes rows enough to make up for it.
    fn is_worth_keeping(&self) -> bool {
        let bytes = Panels::room(self.kernels, self.depth, self.columns) * size_of::<T>();
        matches!(self.method, ProductMethod::Tiles { .. })
            && !self.reads_in_place()
            && self.c.across == 1
            && bytes <= MOST_KEPT_BYTES
            && self.rows >= workers::count() * 2 * STRIP_ROWS
    }

    /// As [`compute`](Self::compute), where the thread may have packed `b` under this label already.
    unsafe fn compute_with_kept(&self, label: u64, watch: &RunWatch<'_>) -> Result<()> {
        let Self { kernels, depth, columns, .. } = *self;
        let mut room = Room::take::<T>(Purpose::Whole, Panels::room(kernels, depth, columns))?;
        let packed = Panels::over(kernels, depth, columns, room.start());
        // SAFETY: the caller's promise is passed on, and a label stands for one `b`.
        unsafe {
            if room.relabel(label) != label {
                packed.fill(self.b);
            }
            Self { packed: Some(packed), ..*self }.compute(Some(watch))
        }
    }

    /// The rows and columns of at most `pieces` equal pieces, for each of `products`.
    fn piece(&self, pieces: usize, products: usize, is_kept: bool) -> (usize, usize) {
        let (&Kernels { width, panel, .. }, threads) = (self.kernels, workers::count());
        let cut = |down: usize, across: usize, unit: usize| {
            (
                self.rows.div_ceil(down).next_multiple_of(TILE_ROWS).min(self.rows),
                self.columns.div_ceil(across).next_multiple_of(unit).min(self.columns),
            )
        };
        let is_cached =
            self.reads_in_place() && self.depth * self.columns * size_of::<T>() <= 2 * BLOCK_BYTES;
        match self.method {
            ProductMethod::Dots { .. } => return cut(1, pieces, width),
            ProductMethod::Streams { .. } => {
                // Streams stay long, so threads get no spare pieces unless there is plenty.
                let plenty = self.columns * self.b.element_bytes as usize / LEAST_STREAM_BYTES;
                let needed = threads.div_ceil(products);
                return cut(1, pieces.min(plenty.max(1).next_multiple_of(needed)), panel);
            }
            _ if is_kept || is_cached && self.rows >= 2 * pieces * TILE_ROWS => {
                return cut(pieces, 1, width);
            }
            _ => {}
        }
        // Each cut between rows packs `b` once more, and each cut between columns reads `a` again. That
        // takes as long as so many more rows, or columns.
        let packing = 10;
        let rereading = if self.a.is_row_major() { width } else { 2 * width };
        // The time of the busiest thread, with an eighth of a task for the wait at the end.
        let time = |&(rows, columns): &(usize, usize)| {
            let tasks = products * self.rows.div_ceil(rows) * self.columns.div_ceil(columns);
            (rows + packing) * (columns + rereading) * (8 * tasks.div_ceil(threads) + 1)
        };
        let cuts = (1..=pieces).flat_map(|across| {
            let unit = if self.columns >= 2 * across * panel { panel } else { width };
            (1..=pieces / across).map(move |down| cut(down, across, unit))
        });
        cuts.min_by_key(time).unwrap_or((self.rows, self.columns))
    }
}
