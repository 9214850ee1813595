//! Strided arrays of five axes, and copies between them.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::vectors::{Floats, vectorized};
use crate::addresses::RawAddresses;
use crate::library::matmul::{MOST_LANES, Matrix, opaque};

pub const GROUP: usize = 0;
/// An image's examples, or a kernel's inputs.
pub const OUTER: usize = 1;
pub const ROW: usize = 2;
pub const COLUMN: usize = 3;
/// An image's channels, or a kernel's outputs.
pub const CHANNEL: usize = 4;

#[derive(Clone, Copy)]
pub struct View {
    pub start: *mut f32,
    pub sizes: [usize; 5],
    pub strides: [isize; 5],
}

// SAFETY: the rest is sizes, and its safe methods only compute addresses.
unsafe impl RawAddresses for View {}

impl View {
    /// In row-major order, with the channels of each pixel `pitch` from the next's.
    pub fn pixels(start: *mut f32, sizes: [usize; 5], pitch: usize) -> Self {
        let (row, pitch) = ((sizes[COLUMN] * pitch) as isize, pitch as isize);
        let example = sizes[ROW] as isize * row;
        Self { start, sizes, strides: [sizes[OUTER] as isize * example, example, row, pitch, 1] }
    }

    /// A kernel as one matrix of inputs by outputs for each tap, whose rows are `pitch` apart.
    pub fn taps(start: *mut f32, sizes: [usize; 5], pitch: usize) -> Self {
        let tap = (sizes[OUTER] * pitch) as isize;
        Self { start, sizes, strides: [0, pitch as isize, sizes[COLUMN] as isize * tap, tap, 1] }
    }

    /// It may only be read.
    pub fn zeros(sizes: [usize; 5]) -> Self {
        static ZERO: f32 = 0.0;
        Self { start: (&raw const ZERO).cast_mut(), sizes, strides: [0; 5] }
    }

    pub fn elements(&self) -> usize {
        self.sizes.iter().product()
    }

    #[inline(always)]
    pub fn at(&self, outer: usize, row: usize, column: usize) -> *mut f32 {
        let [_, a, b, c, _] = self.strides;
        self.start.wrapping_offset(outer as isize * a + row as isize * b + column as isize * c)
    }

    /// The matrix at `start` whose rows run down `axis`, and across the channels.
    pub fn matrix(&self, start: *mut f32, axis: usize) -> Matrix<f32> {
        Matrix { start, down: self.strides[axis], across: 1 }
    }

    pub fn part(self, axis: usize, range: Range<usize>) -> Self {
        self.every(axis, range.start, 1, range.len())
    }

    pub fn every(mut self, axis: usize, first: usize, step: usize, count: usize) -> Self {
        self.start = self.start.wrapping_offset(first as isize * self.strides[axis]);
        self.strides[axis] *= step as isize;
        self.sizes[axis] = count;
        self
    }

    pub fn swapped(mut self, a: usize, b: usize) -> Self {
        self.sizes.swap(a, b);
        self.strides.swap(a, b);
        self
    }

    pub fn has_channels_together(&self) -> bool {
        self.strides[CHANNEL] == 1 || self.sizes[CHANNEL] == 1
    }

    /// # Safety
    /// It must be writable.
    pub unsafe fn clear(&self) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.copy_from(&Self::zeros(self.sizes)) }
    }

    /// # Safety
    /// It must be writable. `source` must be readable, lie apart from it and have its sizes.
    pub unsafe fn copy_from(&self, source: &Self) {
        if self.sizes.contains(&0) {
            return;
        }
        let (mut from, mut to, mut axes) = (source.start, self.start, Axes::new());
        for at in (0..5).filter(|&at| self.sizes[at] > 1) {
            let mut axis =
                Axis { size: self.sizes[at], from: source.strides[at], to: self.strides[at] };
            if axis.from < 0 {
                let last = axis.size as isize - 1;
                from = from.wrapping_offset(last * axis.from);
                to = to.wrapping_offset(last * axis.to);
                (axis.from, axis.to) = (-axis.from, -axis.to);
            }
            axes.push(axis);
        }
        axes.sort_unstable_by_key(|axis| Reverse(axis.to.abs()));
        axes.dedup_by(|inner, outer| {
            let size = inner.size as isize;
            let is_one = outer.from == size * inner.from && outer.to == size * inner.to;
            if is_one {
                *outer = Axis { size: outer.size * inner.size, ..*inner };
            }
            is_one
        });
        let written = axes.pop().unwrap_or(Axis::UNIT);
        let turns = written.to == 1 && written.from > 1 && written.size >= SHORT;
        // SAFETY: the axes are the caller's, in another order and direction.
        unsafe {
            if turns && let Some(read) = take_contiguous(&mut axes) {
                for_each(&axes, from, to, &mut |from, to| transpose(from, to, &read, written));
            } else {
                // A short line, such as the colours of a pixel, is not worth a loop of its own.
                let is_plain = written.to == 1 && written.from <= 1;
                let lines = axes.pop().unwrap_or(Axis::UNIT);
                let swaps = !is_plain && written.size < SHORT && lines.size > written.size;
                let (lines, line) = if swaps { (written, lines) } else { (lines, written) };
                for_each(&axes, from, to, &mut |from, to| copy_lines(from, to, lines, line));
            }
        }
    }
}

/// An axis of a copy, with its stride in the source and in the target.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: isize,
    to: isize,
}

impl Axis {
    const UNIT: Self = Self { size: 1, from: 1, to: 1 };
}

type Axes = SmallVec<[Axis; 5]>;

/// With a shorter side, a square is not worth transposing in registers.
const SHORT: usize = 5;

/// Takes out axes along which the source is one contiguous run, if that is not short. Returns the
/// target's offset for each of its elements.
fn take_contiguous(axes: &mut Axes) -> Option<Vec<isize>> {
    let (mut rest, mut offsets) = (axes.clone(), vec![0]);
    while let Some(at) = rest.iter().position(|axis| axis.from == offsets.len() as isize) {
        let (axis, inner) = (rest.remove(at), offsets.len());
        offsets.resize(inner * axis.size, 0);
        let (first, later) = offsets.split_at_mut(inner);
        for (at, part) in (1..).zip(later.chunks_exact_mut(inner)) {
            part.iter_mut().zip(&*first).for_each(|(offset, first)| *offset = first + at * axis.to);
        }
        // Squares cover such a run with little waste.
        if offsets.len().next_multiple_of(MOST_LANES) <= offsets.len() * 7 / 6 {
            break;
        }
    }
    (offsets.len() >= SHORT).then(|| {
        *axes = rest;
        offsets
    })
}

fn for_each(
    axes: &[Axis],
    from: *mut f32,
    to: *mut f32,
    visit: &mut impl FnMut(*mut f32, *mut f32),
) {
    let [axis, inner @ ..] = axes else { return visit(from, to) };
    for at in 0..axis.size as isize {
        let (from, to) = (from.wrapping_offset(at * axis.from), to.wrapping_offset(at * axis.to));
        for_each(inner, from, to, visit);
    }
}

vectorized! {
    unsafe fn copy_lines<V>(from: *mut f32, to: *mut f32, lines: Axis, line: Axis) {
        for at in 0..lines.size as isize {
            let (from, to) = (from.offset(at * lines.from), to.offset(at * lines.to));
            let whole = line.size / V::WIDTH * V::WIDTH;
            match (line.from, line.to) {
                (0, 1) => {
                    let x = V::splat(*from);
                    let mut i = 0;
                    while i < whole {
                        x.store(to.add(i));
                        i += V::WIDTH;
                    }
                    if whole < line.size {
                        x.store_first(to.add(whole), line.size - whole);
                    }
                }
                (1, 1) => {
                    let mut i = 0;
                    while i < whole {
                        // Otherwise the compiler calls `memcpy`, for lines that are often short.
                        V::load(opaque(from.add(i))).store(to.add(i));
                        i += V::WIDTH;
                    }
                    if whole < line.size {
                        let rest = line.size - whole;
                        V::load_first(from.add(whole), rest).store_first(to.add(whole), rest);
                    }
                }
                _ => {
                    for i in 0..line.size as isize {
                        *to.offset(i * line.to) = *from.offset(i * line.from);
                    }
                }
            }
        }
    }
}

vectorized! {
    unsafe fn transpose<V>(from: *mut f32, to: *mut f32, read: &[isize], written: Axis) {
        for line in (0..written.size).step_by(V::WIDTH) {
            let rows = V::WIDTH.min(written.size - line);
            for (at, offsets) in read.chunks(V::WIDTH).enumerate() {
                let mut source = from.offset(line as isize * written.from).add(at * V::WIDTH);
                let mut square = [V::splat(0.0); MOST_LANES];
                for (row, x) in square[..V::WIDTH].iter_mut().enumerate() {
                    if row < rows {
                        *x = V::load_first(source, offsets.len());
                        source = opaque(source.wrapping_offset(written.from));
                    }
                }
                V::transpose(&mut square);
                for (column, x) in square[..V::WIDTH].iter().enumerate() {
                    if let Some(&offset) = offsets.get(column) {
                        x.store_first(to.offset(offset).add(line), rows);
                    }
                }
            }
        }
    }
}
