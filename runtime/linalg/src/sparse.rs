//! A sparse matrix times a dense one.
//!
//! Each task has part of the result to itself, or a copy of it. The operands alone decide the order
//! of the sums, whatever the number of threads.

use std::iter::once;
use std::marker::PhantomData;
use std::ops::Range;
use std::slice::from_raw_parts;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::{cast_slice, cast_slice_mut};
use ferrax_ir::host::Host;
use ferrax_ir::{DType, Device, Result, Type, Value, ensure, spelled};

use crate::by_dtype;
use crate::scalar::Scalar;
use crate::simd::{Multiplier, Pack, Simd, vectorized};
use crate::stack::zeroed;
use crate::watch::{PIECE, WORK_PER_TASK, Watch, cuts};

/// An entry costs as much as this many multiplications of a dense product,
const ENTRY_COST: usize = 16;
/// and each element of the row that it meets this many more.
const ELEMENT_COST: usize = 2;
/// Entries in no order are all read by each task, which picks out its own rows. That pays if a row
/// has this many bytes.
const WIDE_BYTES: usize = 256;
/// It picks this many at a time.
const PICKED: usize = 256;
/// A narrower result is summed in at most this many copies,
const MOST_COPIES: usize = 4;
/// each of which needs this many entries for a row to pay for it.
const ENTRIES_PER_COPY: usize = 4;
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
/// from the end, and an entry that is out of range is skipped. Offsets that go down are an error.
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
    check_ends(product.ends(), &watch)?;
    let memory = host.allocate(result.bytes())?;
    // SAFETY: the buffer is new, aligned for every dtype, and outlives the slice.
    let out = unsafe { zeroed(memory.address().cast(), result.elements(), &watch) }?;
    product.run(out, &watch)?;
    // SAFETY: all of it was zeroed.
    Ok(Value::dense(result.clone(), unsafe { memory.assume_init() }))
}

/// Lines that overlapped would have each entry read any number of times.
fn check_ends(ends: &[i32], watch: &Watch<'_>) -> Result<()> {
    for piece in cuts(ends.len(), 1, PIECE) {
        let ends = &ends[piece.start.saturating_sub(1)..piece.end];
        let ascends = ends.iter().zip(&ends[1..]).fold(ends[0] >= 0, |all, (a, b)| all & (a <= b));
        ensure!(
            ascends,
            Value,
            "the `indptr` of a sparse matrix must start at 0 and never go down.\n\
             Fix: give the running total of the entries in its rows."
        );
        watch.spend(piece.len())?;
    }
    Ok(())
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
    fn part(self, part: Range<usize>) -> impl Iterator<Item = i32> + Clone {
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
    #[cold]
    #[inline(always)]
    fn from_end(index: i32, size: usize) -> Option<usize> {
        let position = (index as usize).wrapping_add(size);
        (position < size).then_some(position)
    }
    if (index as usize) < size { Some(index as usize) } else { from_end(index, size) }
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

/// One task: the entries that it reads, and the rows of the result that it adds to.
struct Band<'a, T> {
    reads: Range<usize>,
    rows: Range<usize>,
    out: &'a mut [T],
}

/// What each task reads, and the row of the result that it ends before.
type Plan = Vec<(Range<usize>, usize)>;

impl<T: Scalar> Product<'_, T> {
    fn entry_cost(&self) -> usize {
        ENTRY_COST + ELEMENT_COST * T::COST * self.width
    }

    /// Of the compressed lines, if there are any.
    #[inline(always)]
    fn ends(&self) -> &[i32] {
        match self.format {
            SparseFormat::Coo => &[],
            SparseFormat::Csr => &self.rows.as_slice()[1..],
            SparseFormat::Csc => &self.columns.as_slice()[1..],
        }
    }

    /// The compressed line that has this entry.
    fn line_of(&self, entry: usize) -> usize {
        self.ends().partition_point(|&end| end as usize <= entry)
    }

    fn run(&self, out: &mut [T], watch: &Watch<'_>) -> Result<()> {
        if out.is_empty() || self.x.is_empty() {
            return Ok(());
        }
        let count = self.data.len().min(self.ends().last().map_or(usize::MAX, |&end| end as usize));
        let tasks = (count.saturating_mul(self.entry_cost()) / WORK_PER_TASK).max(1);
        if let Some(plan) = self.plan_by_rows(count, tasks) {
            if self.share(self.bands(plan, out), true, watch)? {
                return Ok(());
            }
            watch.in_pieces(out, |_, piece| piece.fill(T::zeroed()))?;
        }
        let pickers = tasks.min(2 * (self.width * size_of::<T>() / WIDE_BYTES).isqrt()).max(1);
        let copies = tasks.min(count / self.height / ENTRIES_PER_COPY).min(MOST_COPIES);
        if pickers == 1 && copies > 1 {
            return self.run_in_copies(count, 1 << copies.ilog2(), out, watch);
        }
        let parts = cuts(self.height, 1, self.height.div_ceil(pickers));
        let plan = parts.map(|rows| (0..count, rows.end)).collect();
        self.share(self.bands(plan, out), false, watch).map(drop)
    }

    /// Cuts the entries where the row changes, unless that shows that they are not sorted.
    fn plan_by_rows(&self, count: usize, tasks: usize) -> Option<Plan> {
        if self.format == SparseFormat::Csc || (self.format == SparseFormat::Coo && tasks < 2) {
            return None;
        }
        let (mut plan, mut start, mut first_row) = (Vec::new(), 0, 0);
        while start < count {
            let last = count.min(start + count.div_ceil(tasks)) - 1;
            let (end, row) = if self.format == SparseFormat::Csr {
                let line = self.line_of(last);
                (count.min(self.ends()[line] as usize), line + 1)
            } else {
                let end = self.end_of_run(last..count);
                (end, self.rows.get(end).map_or(self.height, |row| self.height.min(row as usize)))
            };
            if row < first_row {
                return None;
            }
            plan.push((start..end, row));
            (start, first_row) = (end, row);
        }
        Some(plan)
    }

    /// Where the row first changes among these entries of a list.
    #[inline(always)]
    fn end_of_run(&self, entries: Range<usize>) -> usize {
        let row = self.rows.get(entries.start);
        entries.start + self.rows.part(entries).take_while(|&other| Some(other) == row).count()
    }

    fn bands<'a>(&self, plan: Plan, mut rest: &'a mut [T]) -> Vec<Band<'a, T>> {
        let (mut bands, mut start) = (Vec::with_capacity(plan.len()), 0);
        for (reads, end) in plan {
            let (out, after) = rest.split_at_mut((end - start) * self.width);
            bands.push(Band { reads, rows: start..end, out });
            (rest, start) = (after, end);
        }
        bands
    }

    /// Each task adds some of the entries to a whole result of its own.
    fn run_in_copies(
        &self,
        count: usize,
        copies: usize,
        out: &mut [T],
        watch: &Watch<'_>,
    ) -> Result<()> {
        let (size, spare) = (out.len(), (copies - 1) * out.len());
        let memory = watch.host.allocate(spare * size_of::<T>())?;
        // SAFETY: the buffer is new, aligned for every dtype, and outlives the slice.
        let others = unsafe { zeroed::<T>(memory.address().cast(), spare, watch) }?;
        let sums = once(&mut *out).chain(others.chunks_mut(size));
        let bands = sums.enumerate().map(|(at, out)| {
            let reads = at * count / copies..(at + 1) * count / copies;
            Band { reads, rows: 0..self.height, out }
        });
        self.share(bands.collect(), false, watch)?;
        let mut others = others.chunks(size);
        others.try_for_each(|other| {
            watch.in_pieces(out, |start, sums| {
                sums.iter_mut().zip(&other[start..]).for_each(|(sum, &term)| *sum = *sum + term);
            })
        })
    }

    /// Returns false, with the work unfinished, if `by_rows` and a task meets another's row.
    fn share(&self, bands: Vec<Band<'_, T>>, by_rows: bool, watch: &Watch<'_>) -> Result<bool> {
        let most = (4 * WORK_PER_TASK / self.entry_cost()).max(1);
        let work = self.data.len().saturating_mul(self.entry_cost());
        let has_failed = AtomicBool::new(false);
        watch.share(bands, work, |mut band, watch| {
            for start in band.reads.clone().step_by(most) {
                if has_failed.load(Ordering::Relaxed) {
                    break;
                }
                let reads = start..band.reads.end.min(start + most);
                watch.spend(reads.len() * self.entry_cost())?;
                let is_done = match self.width {
                    1 => self.add_to_vector(reads, &mut band),
                    _ if by_rows => self.add_runs(reads, &mut band),
                    _ => {
                        self.add_picked(reads, &mut band);
                        true
                    }
                };
                if !is_done {
                    has_failed.store(true, Ordering::Relaxed);
                }
            }
            Ok(())
        })?;
        Ok(!has_failed.into_inner())
    }

    /// Calls `visit` with each compressed line that `reads` crosses, and its entries among them.
    #[inline(always)]
    fn for_each_line(&self, reads: Range<usize>, mut visit: impl FnMut(usize, Range<usize>)) {
        let (first, mut start) = (self.line_of(reads.start), reads.start);
        for (line, &end) in (first..).zip(&self.ends()[first..]) {
            let end = reads.end.min(end as usize);
            visit(line, start..end);
            if end == reads.end {
                break;
            }
            start = end;
        }
    }

    /// The columns and values of these entries of a row, but for padding.
    #[inline(always)]
    fn terms(&self, entries: Range<usize>) -> impl Iterator<Item = (usize, T)> + Clone {
        let (listed, depth) = (self.columns.part(entries.clone()), self.depth);
        let listed = listed.zip(&self.data[entries]);
        listed.filter_map(move |(column, &value)| Some((position(column, depth)?, value)))
    }

    /// Adds `reads`, a row at a time. Returns false if any of them is another band's.
    fn add_runs(&self, mut reads: Range<usize>, band: &mut Band<'_, T>) -> bool {
        vectorized(
            #[inline(always)]
            |simd| {
                let x = Factor { simd, elements: self.x, width: self.width };
                if self.format == SparseFormat::Csr {
                    self.for_each_line(
                        reads,
                        #[inline(always)]
                        |row, entries| x.add_to_row(band, row, self.terms(entries)),
                    );
                    return true;
                }
                while let Some(row) = self.rows.part(reads.clone()).next() {
                    let run = reads.start..self.end_of_run(reads.clone());
                    reads.start = run.end;
                    match position(row, self.height) {
                        Some(row) if band.rows.contains(&row) => {
                            x.add_to_row(band, row, self.terms(run));
                        }
                        Some(_) => return false,
                        None => {}
                    }
                }
                true
            },
        )
    }

    /// Adds those of `reads` that are the band's. They are picked without a branch, which could
    /// not be predicted.
    fn add_picked(&self, reads: Range<usize>, band: &mut Band<'_, T>) {
        let (first, own_rows) = (band.rows.start, band.rows.len());
        let mut picked = [(0, 0, T::zeroed()); PICKED];
        for start in reads.clone().step_by(PICKED) {
            let (part, mut count) = (start..reads.end.min(start + PICKED), 0);
            let mut pick = |row: i32, column: usize, value: T| {
                let own = position(row, self.height).unwrap_or(usize::MAX).wrapping_sub(first);
                picked[count % PICKED] = (own, column, value);
                count += usize::from(own < own_rows);
            };
            if self.format == SparseFormat::Csc {
                self.for_each_line(part, |column, entries| {
                    let listed = self.rows.part(entries.clone()).zip(&self.data[entries]);
                    listed.for_each(|(row, &value)| pick(row, column, value));
                });
            } else {
                let places = self.rows.part(part.clone()).zip(self.columns.part(part.clone()));
                for ((row, column), &value) in places.zip(&self.data[part]) {
                    let Some(column) = position(column, self.depth) else { continue };
                    pick(row, column, value);
                }
            }
            vectorized(
                #[inline(always)]
                |simd| {
                    let x = Factor { simd, elements: self.x, width: self.width };
                    x.add_each(band.out, &picked[..count]);
                },
            );
        }
    }

    /// As `add_runs`, for one column.
    fn add_to_vector(&self, mut reads: Range<usize>, band: &mut Band<'_, T>) -> bool {
        match self.format {
            SparseFormat::Csr => self.add_rows(reads, band),
            SparseFormat::Csc => self.add_columns(reads, band),
            SparseFormat::Coo => {
                while !reads.is_empty() {
                    let start = reads.start + self.add_plain_entries(reads.clone(), band);
                    reads.start = reads.end.min(start + CAREFUL_RUN);
                    if !self.add_runs(start..reads.start, band) {
                        return false;
                    }
                }
            }
        }
        true
    }

    /// Returns how many it added: it stops at the first index that is not plainly in range.
    #[inline(never)]
    fn add_plain_entries(&self, reads: Range<usize>, band: &mut Band<'_, T>) -> usize {
        let (x, first, out) = (self.x, band.rows.start, &mut *band.out);
        let places = self.rows.part(reads.clone()).zip(self.columns.part(reads.clone()));
        let Some(mut sum) = out.first().copied() else { return 0 };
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
        done
    }

    #[inline(never)]
    fn add_rows(&self, reads: Range<usize>, band: &mut Band<'_, T>) {
        let (x, first, out) = (self.x, band.rows.start, &mut *band.out);
        let (data, columns) = (&self.data[..reads.end], &self.columns.as_slice()[..reads.end]);
        let (line, mut at) = (self.line_of(reads.start), reads.start);
        for (&end, total) in self.ends()[line..].iter().zip(&mut out[line - first..]) {
            let (end, mut sum) = (reads.end.min(end as usize), *total);
            while at < end {
                if let Some(column) = position(columns[at], x.len()) {
                    sum = sum + data[at] * x[column];
                }
                at += 1;
            }
            *total = sum;
            if end == reads.end {
                break;
            }
        }
    }

    /// The band has every row.
    #[inline(never)]
    fn add_columns(&self, reads: Range<usize>, band: &mut Band<'_, T>) {
        let (x, out) = (self.x, &mut *band.out);
        let (data, rows) = (&self.data[..reads.end], &self.rows.as_slice()[..reads.end]);
        self.for_each_line(reads, |column, entries| {
            let term = x[column];
            for at in entries {
                let Some(row) = position(rows[at], out.len()) else { continue };
                out[row] = out[row] + data[at] * term;
            }
        });
    }
}

/// The dense matrix.
#[derive(Clone, Copy)]
struct Factor<'a, T> {
    simd: Simd,
    elements: &'a [T],
    width: usize,
}

impl<T: Scalar> Factor<'_, T> {
    /// Each term has a row of `out`, and the row to add a multiple of.
    #[inline(always)]
    fn add_each(self, out: &mut [T], terms: &[(usize, usize, T)]) {
        let (width, lanes) = (self.width, Pack::<T>::LANES);
        let packed = width / lanes * lanes;
        if packed > 0 {
            for &(target, row, value) in terms {
                let sums = out[target * width..][..packed].chunks_exact_mut(lanes);
                let row = self.elements[row * width..][..packed].chunks_exact(lanes);
                let factor = Multiplier::of(value);
                for (sum, term) in sums.zip(row) {
                    let ([old], [term]) = (packs(sum), packs(term));
                    sum.copy_from_slice(cast_slice(&[self.simd.add_multiple(old, factor, term)]));
                }
            }
        }
        for left in packed..width {
            for &(target, row, value) in terms {
                let sum = &mut out[target * width + left];
                *sum = *sum + value * self.elements[row * width + left];
            }
        }
    }

    /// Adds a multiple of one of its rows for each term.
    #[inline(always)]
    fn add_to_row(
        self,
        band: &mut Band<'_, T>,
        row: usize,
        terms: impl Iterator<Item = (usize, T)> + Clone,
    ) {
        let sums = &mut band.out[(row - band.rows.start) * self.width..][..self.width];
        let done = self.add_packs::<8>(sums, 0, &terms);
        if done == sums.len() {
            return;
        }
        let done = self.add_packs::<4>(sums, done, &terms);
        let done = self.add_packs::<2>(sums, done, &terms);
        let done = self.add_packs::<1>(sums, done, &terms);
        for (sum, left) in sums[done..].iter_mut().zip(done..) {
            let add = |sum: T, (row, value): (usize, T)| {
                sum + value * self.elements[row * self.width + left]
            };
            *sum = terms.clone().fold(*sum, add);
        }
    }

    /// From the column `left`, as long as the sums fill `N` registers. Returns where it stopped.
    #[inline(always)]
    fn add_packs<const N: usize>(
        self,
        sums: &mut [T],
        mut left: usize,
        terms: &(impl Iterator<Item = (usize, T)> + Clone),
    ) -> usize {
        let length = N * Pack::<T>::LANES;
        while let Some(sums) = sums.get_mut(left..left + length) {
            let mut totals = packs::<T, N>(sums);
            for (row, value) in terms.clone() {
                let start = row * self.width + left;
                let row = packs::<T, N>(&self.elements[start..start + length]);
                let factor = Multiplier::of(value);
                for at in 0..N {
                    totals[at] = self.simd.add_multiple(totals[at], factor, row[at]);
                }
            }
            sums.copy_from_slice(cast_slice(&totals));
            left += length;
        }
        left
    }
}

#[inline(always)]
fn packs<T: Scalar, const N: usize>(elements: &[T]) -> [Pack<T>; N] {
    let mut packs = [Pack::zero(); N];
    cast_slice_mut(&mut packs).copy_from_slice(elements);
    packs
}
