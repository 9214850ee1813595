//! A sparse matrix times a dense one.
//!
//! Each task has part of the result to itself, and each element is summed in the order of the entries.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::cast_slice;
use ferrax_ir::host::Host;
use ferrax_ir::{DType, Device, Result, Type, Value, spelled};
use ndarray::Axis;

use crate::by_dtype;
use crate::dense::Block;
use crate::scalar::Scalar;
use crate::simd::vectorized;
use crate::stack::zeroed;
use crate::watch::{WORK_PER_TASK, Watch, cuts};

/// An entry costs as much as this many multiplications of a dense product,
const ENTRY_COST: usize = 16;
/// and each element of the row that it meets this many more.
const ELEMENT_COST: usize = 2;
/// Entries in no order are shared out by strips of columns, which are at least this wide.
const STRIP_BYTES: usize = 128;
/// Padding comes in runs, so a tight loop that meets some leaves this many to the general one.
const CAREFUL_RUN: usize = 16;

/// Which list of indices holds the offsets at which lines end, after a first one that is ignored.
#[derive(Clone, Copy, PartialEq)]
pub enum SparseFormat {
    /// Neither.
    Coo,
    /// That of the rows.
    Csr,
    /// That of the columns.
    Csc,
}

spelled!(SparseFormat { Coo: "coo", Csr: "csr", Csc: "csc" });

/// The operands are values, `I32` rows and columns, and the dense matrix. A negative index counts
/// from the end, and an entry that is out of range is skipped.
pub fn sparse_product(
    host: &dyn Host,
    format: SparseFormat,
    operands: Vec<Value>,
    result: &Type,
) -> Result<Value> {
    by_dtype!(result.dtype, run_as)(host, format, operands, result)
}

fn run_as<T: Scalar>(
    host: &dyn Host,
    format: SparseFormat,
    operands: Vec<Value>,
    result: &Type,
) -> Result<Value> {
    let is_coo = format == SparseFormat::Coo;
    // The two lists of a BCOO are interleaved, and are read where they lie.
    let readable = |(at, value): (usize, Value)| match at {
        1 | 2 if is_coo && value.device() == Device::Cpu && value.strides()[0] >= 0 => Ok(value),
        _ => host.dense(value),
    };
    let operands = operands.into_iter().enumerate().map(readable).collect::<Result<Vec<_>>>()?;
    let elements = |at: usize| cast_slice(operands[at].as_bytes().expect("a dense array"));
    let (sizes, watch) = (result.shape.sizes(), Watch::new(host));
    let product = Product::<T> {
        format,
        data: elements(0),
        rows: Indices::of(&operands[1]),
        columns: Indices::of(&operands[2]),
        x: elements(3),
        height: sizes[0],
        depth: operands[3].ty().shape.sizes()[0],
        width: sizes[1],
    };
    let memory = host.allocate(result.bytes())?;
    // SAFETY: the buffer is new, aligned for every dtype, and outlives the slice.
    let out = unsafe { zeroed(memory.address().cast(), result.elements(), &watch) }?;
    product.run(out, &watch)?;
    // SAFETY: all of it was zeroed.
    Ok(Value::dense(result.clone(), unsafe { memory.assume_init() }))
}

/// Indices that lie `stride` apart.
#[derive(Clone, Copy)]
struct Indices<'a> {
    start: *const i32,
    length: usize,
    stride: usize,
    list: PhantomData<&'a [i32]>,
}

// SAFETY: it is only read, as a shared slice is.
unsafe impl Sync for Indices<'_> {}

impl<'a> Indices<'a> {
    fn of(list: &'a Value) -> Self {
        let (length, start) = (list.ty().shape.sizes()[0], list.address().cast::<i32>());
        assert!(list.ty().dtype == DType::I32 && start.is_aligned());
        let stride = usize::try_from(list.strides()[0]).expect("a list that runs forwards");
        Self { start, length, stride, list: PhantomData }
    }

    #[inline(always)]
    fn part(self, part: Range<usize>) -> impl Iterator<Item = i32> {
        assert!(part.end <= self.length);
        // SAFETY: these are elements of the value, which is not written while it is shared.
        part.map(move |at| unsafe { *self.start.add(at * self.stride) })
    }

    #[inline(always)]
    fn as_slice(self) -> &'a [i32] {
        assert!(self.stride == 1 || self.length < 2);
        // SAFETY: as above, and they are adjacent.
        unsafe { from_raw_parts(self.start, self.length) }
    }

    #[inline(always)]
    fn get(self, at: usize) -> Option<i32> {
        if at < self.length { self.part(at..at + 1).next() } else { None }
    }
}

#[inline(always)]
fn position(index: i32, size: usize) -> Option<usize> {
    let position = (index as usize).wrapping_add(if index < 0 { size } else { 0 });
    (position < size).then_some(position)
}

/// `out[height, width] += matrix[height, depth] x[depth, width]`
struct Product<'a, T> {
    format: SparseFormat,
    data: &'a [T],
    rows: Indices<'a>,
    columns: Indices<'a>,
    x: &'a [T],
    height: usize,
    depth: usize,
    width: usize,
}

/// One task: the entries or compressed lines that it reads, and the part of the result that it
/// writes, from the row `first` and the column `left`.
struct Band<'a, T> {
    reads: Range<usize>,
    first: usize,
    left: usize,
    out: Block<'a, T>,
}

impl<T> Band<'_, T> {
    fn vector(&mut self) -> &mut [T] {
        self.out.as_slice_mut().expect("a result of one column")
    }
}

/// What each task reads, and the row or the column of the result that it ends before.
type Plan = Vec<(Range<usize>, usize)>;

impl<T: Scalar> Product<'_, T> {
    fn entry_cost(&self) -> usize {
        ENTRY_COST + ELEMENT_COST * T::COST * self.width
    }

    fn run(&self, out: &mut [T], watch: &Watch<'_>) -> Result<()> {
        let count = self.data.len();
        let tasks = (count.saturating_mul(self.entry_cost()) / WORK_PER_TASK).max(1);
        if self.format == SparseFormat::Csr {
            let parts = cuts(self.height, 1, self.height.div_ceil(tasks));
            let plan = parts.map(|rows| (rows.clone(), rows.end)).collect();
            return self.share(plan, Axis(0), out, watch).map(drop);
        }
        if let Some(plan) = self.plan_as_if_sorted(tasks) {
            if self.share(plan, Axis(0), out, watch)? {
                return Ok(());
            }
            watch.in_pieces(out, |_, piece| piece.fill(T::zeroed()))?;
        }
        let all = 0..if self.format == SparseFormat::Coo { count } else { self.depth };
        let unit = STRIP_BYTES / size_of::<T>();
        let most = self.width.div_ceil(unit).div_ceil(tasks.min(self.width / unit).max(1));
        let plan = cuts(self.width, unit, most).map(|strip| (all.clone(), strip.end)).collect();
        self.share(plan, Axis(1), out, watch).map(drop)
    }

    /// Cuts a list of entries where the row changes, unless that shows that it is not sorted.
    fn plan_as_if_sorted(&self, tasks: usize) -> Option<Plan> {
        if self.format != SparseFormat::Coo || tasks < 2 {
            return None;
        }
        let count = self.data.len();
        let (mut plan, mut start, mut first_row) = (Vec::new(), 0, 0);
        while start < count {
            let mut end = count.min(start + count.div_ceil(tasks));
            while end < count && self.rows.get(end) == self.rows.get(end - 1) {
                end += 1;
            }
            let row = self.rows.get(end).map_or(self.height, |row| self.height.min(row as usize));
            if row < first_row {
                return None;
            }
            plan.push((start..end, row));
            (start, first_row) = (end, row);
        }
        Some(plan)
    }

    /// Returns false, with the work unfinished, if a task meets an entry of another's rows.
    fn share(&self, plan: Plan, axis: Axis, out: &mut [T], watch: &Watch<'_>) -> Result<bool> {
        let mut rest = Block::from_shape((self.height, self.width), out).expect("the result");
        let (mut bands, mut start) = (Vec::with_capacity(plan.len()), 0);
        for (reads, end) in plan {
            let (out, after) = rest.split_at(axis, end - start);
            let (first, left) = if axis == Axis(0) { (start, 0) } else { (0, start) };
            bands.push(Band { reads, first, left, out });
            (rest, start) = (after, end);
        }
        let most = (WORK_PER_TASK / self.entry_cost()).max(1);
        let work = self.data.len().saturating_mul(self.entry_cost());
        let has_failed = AtomicBool::new(false);
        watch.share(bands, work, |mut band, watch| {
            for start in band.reads.clone().step_by(most) {
                if has_failed.load(Ordering::Relaxed) {
                    break;
                }
                let reads = start..band.reads.end.min(start + most);
                let (count, has_skipped) = match self.width {
                    1 => self.add_to_vector(reads, &mut band),
                    _ => vectorized(
                        #[inline(always)]
                        |_| self.add_to_matrix(reads, &mut band),
                    ),
                };
                if has_skipped {
                    has_failed.store(true, Ordering::Relaxed);
                }
                watch.spend(count.saturating_mul(self.entry_cost()))?;
            }
            Ok(())
        })?;
        Ok(!has_failed.into_inner())
    }

    /// The entries of a compressed line. Offsets out of order or out of range are clamped.
    #[inline(always)]
    fn line(&self, offsets: Indices<'_>, line: usize) -> Range<usize> {
        let offset = |at| offsets.get(at).map_or(0, |offset| offset.max(0) as usize);
        let end = offset(line + 1).min(self.data.len());
        if line == 0 { 0..end } else { offset(line).min(end)..end }
    }

    /// Calls `add` with the row, the column and the value of each entry in `reads` that is in
    /// range. Returns how much it read.
    #[inline(always)]
    fn for_each(&self, reads: Range<usize>, mut add: impl FnMut(usize, usize, T)) -> usize {
        let &Self { format, data, rows, columns, height, depth, .. } = self;
        let mut count = reads.len();
        if format == SparseFormat::Coo {
            let places = rows.part(reads.clone()).zip(columns.part(reads.clone()));
            for ((row, column), &value) in places.zip(&data[reads]) {
                let Some(row) = position(row, height) else { continue };
                let Some(column) = position(column, depth) else { continue };
                add(row, column, value);
            }
            return count;
        }
        for line in reads {
            let is_row = format == SparseFormat::Csr;
            let entries = self.line(if is_row { rows } else { columns }, line);
            count += entries.len();
            if is_row {
                for (column, &value) in columns.part(entries.clone()).zip(&data[entries]) {
                    let Some(column) = position(column, depth) else { continue };
                    add(line, column, value);
                }
            } else {
                for (row, &value) in rows.part(entries.clone()).zip(&data[entries]) {
                    let Some(row) = position(row, height) else { continue };
                    add(row, line, value);
                }
            }
        }
        count
    }

    /// Adds `reads` to the band. Returns how much it read, and whether any was another band's.
    #[inline(always)]
    fn add_to_matrix(&self, reads: Range<usize>, band: &mut Band<'_, T>) -> (usize, bool) {
        let (x, width, first, out) = (&self.x[band.left..], self.width, band.first, &mut band.out);
        let ((own_rows, own_columns), mut has_skipped) = (out.dim(), false);
        let start = out.as_mut_ptr();
        let count = self.for_each(
            reads,
            #[inline(always)]
            |row, column, value| {
                match row.wrapping_sub(first) {
                    own if own < own_rows => {
                        // SAFETY: this is a row of the band, whose rows lie `width` apart.
                        let sums =
                            unsafe { from_raw_parts_mut(start.add(own * width), own_columns) };
                        for (sum, &term) in sums.iter_mut().zip(&x[column * width..][..own_columns])
                        {
                            *sum = *sum + value * term;
                        }
                    }
                    _ => has_skipped = true,
                }
            },
        );
        (count, has_skipped)
    }

    /// Likewise, for one column. Tight loops do the work, up to each index that needs thought.
    fn add_to_vector(&self, mut reads: Range<usize>, band: &mut Band<'_, T>) -> (usize, bool) {
        let (mut count, mut has_skipped) = (0, false);
        while !reads.is_empty() {
            let (done, work) = match self.format {
                SparseFormat::Coo => self.add_plain_entries(reads.clone(), band),
                SparseFormat::Csr => self.add_plain_rows(reads.clone(), band),
                SparseFormat::Csc => self.add_plain_columns(reads.clone(), band),
            };
            let odd = reads.start + done..reads.end.min(reads.start + done + CAREFUL_RUN);
            let (more, skips) = self.add_to_matrix(odd.clone(), band);
            (count, has_skipped, reads.start) = (count + work + more, has_skipped | skips, odd.end);
        }
        (count, has_skipped)
    }

    /// These three return how many of `reads` they added, and how much they read.
    #[inline(never)]
    fn add_plain_entries(&self, reads: Range<usize>, band: &mut Band<'_, T>) -> (usize, usize) {
        let (x, first, out) = (self.x, band.first, band.vector());
        let places = self.rows.part(reads.clone()).zip(self.columns.part(reads.clone()));
        let Some(mut sum) = out.first().copied() else { return (0, 0) };
        // The sum of the current row stays in a register.
        let (mut current, mut done) = (0, 0);
        for ((row, column), &value) in places.zip(&self.data[reads]) {
            let row = (row as usize).wrapping_sub(first);
            let Some(&term) = x.get(column as usize) else { break };
            if row != current {
                let Some(&next) = out.get(row) else { break };
                (out[current], sum, current) = (sum, next, row);
            }
            sum = sum + value * term;
            done += 1;
        }
        out[current] = sum;
        (done, done)
    }

    #[inline(never)]
    fn add_plain_rows(&self, reads: Range<usize>, band: &mut Band<'_, T>) -> (usize, usize) {
        let (x, columns) = (self.x, self.columns.as_slice());
        let (data, first) = (&self.data[..columns.len()], self.line(self.rows, reads.start).start);
        let (ends, mut start) = (&self.rows.as_slice()[reads.start + 1..=reads.end], first);
        let (offset, mut done) = (reads.start - band.first, 0);
        let totals = &mut band.vector()[offset..];
        'rows: for (&end, total) in ends.iter().zip(totals) {
            let (end, mut sum) = (end as usize, T::zeroed());
            if end < start || end > data.len() {
                break;
            }
            for at in start..end {
                let Some(&term) = x.get(columns[at] as usize) else { break 'rows };
                sum = sum + data[at] * term;
            }
            (*total, start, done) = (sum, end, done + 1);
        }
        (done, done + start - first)
    }

    #[inline(never)]
    fn add_plain_columns(&self, reads: Range<usize>, band: &mut Band<'_, T>) -> (usize, usize) {
        let (rows, out) = (self.rows.as_slice(), band.vector());
        let (data, first) = (&self.data[..rows.len()], self.line(self.columns, reads.start).start);
        let (ends, mut start) = (&self.columns.as_slice()[reads.start + 1..=reads.end], first);
        let mut done = 0;
        // With one column, there is one band.
        assert_eq!(out.len(), self.height);
        for (&end, &term) in ends.iter().zip(&self.x[reads]) {
            let end = end as usize;
            if end < start || end > data.len() {
                break;
            }
            for at in start..end {
                match out.get_mut(rows[at] as usize) {
                    Some(sum) => *sum = *sum + data[at] * term,
                    None => add_from_end(out, rows[at], data[at] * term),
                }
            }
            (start, done) = (end, done + 1);
        }
        (done, done + start - first)
    }
}

#[cold]
#[inline(always)]
fn add_from_end<T: Scalar>(sums: &mut [T], index: i32, term: T) {
    if let Some(at) = position(index, sums.len()) {
        sums[at] = sums[at] + term;
    }
}
