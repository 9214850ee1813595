//! A right operand as the micro-kernels read it, and its products with rows that lie anywhere.
//!
//! Each element of such a product is one chain of multiply-adds, in the order of its terms.

use std::ops::Range;

use super::factor::{Factor, Format, Matrix};
use super::kernels::{Kernels, TileKernels};
use super::lanes::LaneNumber;
use super::micro::{Ahead, LINE_BYTES, TILE_ROWS, Tiles};
use crate::addresses::RawAddresses;

/// Rows are packed in groups, so that reads run along them while writes fill whole pages.
const PACKED_TOGETHER: usize = 16;
/// How far ahead streams are fetched: as long as memory takes to answer.
const PANELS_AHEAD: usize = 2;
/// A smaller `a` is likely to be in a near cache already.
const LEAST_FETCHED_AHEAD: usize = 64 << 10;

/// Strips of `kernels.panel` columns, whose rows are contiguous and can be read as whole vectors.
#[derive(Clone, Copy)]
pub struct Panels<T: 'static> {
    kernels: &'static Kernels<T>,
    first: Factor,
    /// In bytes.
    panel_step: isize,
    pub depth: usize,
    pub columns: usize,
}

// SAFETY: the rest is numbers and functions, and only unsafe methods touch the matrix.
unsafe impl<T: LaneNumber> RawAddresses for Panels<T> {}

/// The rows of each tile, from the top. Two tiles of four rows are quicker than one of six and one of two.
#[inline(always)]
fn tile_rows(left: usize) -> usize {
    if left == 7 || left == 8 { 4 } else { left.min(TILE_ROWS) }
}

impl<T: LaneNumber> Panels<T> {
    /// The elements that a packed matrix takes.
    #[inline]
    pub fn room(kernels: &Kernels<T>, depth: usize, columns: usize) -> usize {
        let unit = if columns < kernels.panel { kernels.width } else { kernels.panel };
        depth * ((columns + unit - 1) & !(unit - 1))
    }

    /// Packed panels that have yet to be filled, padding and all.
    #[inline]
    pub fn over(kernels: &'static Kernels<T>, depth: usize, columns: usize, room: *mut T) -> Self {
        let down = Self::room(kernels, 1, columns).min(kernels.panel) as isize;
        let first: Factor = Matrix { start: room, down, across: 1 }.into();
        Self { kernels, first, panel_step: first.bytes.down * depth as isize, depth, columns }
    }

    /// The rows of `b` must be contiguous, and readable up to a whole vector. Half floats must come
    /// in whole panels.
    #[inline]
    pub fn in_place(
        kernels: &'static Kernels<T>,
        b: impl Into<Factor>,
        depth: usize,
        columns: usize,
    ) -> Self {
        let first: Factor = b.into();
        let panel_step = kernels.panel as isize * first.element_bytes;
        Self { kernels, first, panel_step, depth, columns }
    }

    /// # Safety
    /// `b` must have these sizes, and `room` be as large as [`room`](Self::room) says.
    #[inline]
    pub unsafe fn pack(
        kernels: &'static Kernels<T>,
        b: impl Into<Factor>,
        depth: usize,
        columns: usize,
        room: *mut T,
    ) -> Self {
        let panels = Self::over(kernels, depth, columns, room);
        // SAFETY: the caller's promise is passed on.
        unsafe { panels.fill(b.into()) };
        panels
    }

    /// # Safety
    /// These must be packed panels, or a part of some, and `b` must have their sizes.
    pub unsafe fn fill(&self, b: Factor) {
        let panel = self.kernels.panel;
        let together =
            if b.is_row_major() && self.columns > panel { PACKED_TOGETHER } else { self.depth };
        let down = self.first.bytes.down / size_of::<T>() as isize;
        let mut k = 0;
        while k < self.depth {
            let (rows, mut column) = (together.min(self.depth - k), 0);
            while column < self.columns {
                let to = Matrix { start: self.at(k, column), down, across: 1 };
                let sizes = [rows, panel.min(self.columns - column)];
                // SAFETY: the block lies in `b`, and in one panel, whose rows are whole vectors.
                unsafe { self.kernels.copy(b.at(k, column), to, sizes, true) };
                column += panel;
            }
            k += rows;
        }
    }

    #[inline(always)]
    pub fn at(&self, k: usize, column: usize) -> *mut T {
        let panel = self.kernels.panel;
        let before = (column >> panel.trailing_zeros()) as isize * self.panel_step;
        self.first.bytes.from(k, column & (panel - 1)).start.wrapping_offset(before).cast()
    }

    /// `columns` must start on a panel's first.
    #[inline]
    pub fn part(&self, terms: Range<usize>, columns: Range<usize>) -> Self {
        let mut part = Self { depth: terms.len(), columns: columns.len(), ..*self };
        part.first.bytes.start = self.at(terms.start, columns.start).cast();
        part
    }

    /// `c = a b`, or `c += adds * a b`.
    ///
    /// # Safety
    /// The panels must be filled. `a` and `c` must have `rows`, and the panels' depth and columns.
    /// `c` must have contiguous rows, and overlap neither operand.
    #[inline]
    pub unsafe fn multiply(&self, a: Matrix<T>, rows: usize, c: Matrix<T>, adds: Option<T>) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.multiply_runs(a, &[0], rows, c, adds) }
    }

    /// As [`multiply`](Self::multiply), where a row of `a` is equal runs of terms, which start at `runs`.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn multiply_runs(
        &self,
        a: Matrix<T>,
        runs: &[isize],
        rows: usize,
        c: Matrix<T>,
        adds: Option<T>,
    ) {
        let depth = if runs.len() == 1 { self.depth } else { self.depth / runs.len() };
        let span = rows * a.down.unsigned_abs() * size_of::<T>();
        let is_far = a.across == 1 && span >= LEAST_FETCHED_AHEAD;
        let (whole, edge) = self.split();
        let mut tiles = Tiles {
            runs,
            depth,
            steps: [0, self.panel_step, self.kernels.panel as isize],
            ..self.tiles(a, c, adds)
        };
        let mut row = 0;
        while row < rows {
            let height = tile_rows(rows - row);
            tiles.a = a.from(row, 0);
            if is_far {
                // The next tile's rows, as fast as this one's are read.
                let next = a.from(row + height, 0).in_bytes();
                tiles.ahead = Ahead {
                    start: next.start.wrapping_offset(runs[0] * next.across),
                    spacing: next.down,
                    step: LINE_BYTES as isize,
                    fetches: (depth * size_of::<T>()).div_ceil(LINE_BYTES),
                    pause: LINE_BYTES / size_of::<T>() / 4 - 1,
                };
            }
            // SAFETY: these rows and columns lie inside the caller's.
            unsafe {
                if whole > 0 {
                    (tiles.b, tiles.c) = (self.first.bytes, c.from(row, 0));
                    (tiles.count, tiles.last) = (whole, self.kernels.width);
                    self.whole_tiles()[height - 1](&tiles);
                    tiles.ahead.fetches = 0;
                }
                if let Some((kernels, last)) = edge {
                    let column = whole * self.kernels.panel;
                    (tiles.b.start, tiles.c) = (self.at(0, column).cast(), c.from(row, column));
                    (tiles.count, tiles.last) = (1, last);
                    kernels[height - 1](&tiles);
                }
            }
            row += height;
        }
    }

    /// As [`multiply`](Self::multiply) for whole panels, but one panel at a time, so that each is
    /// fetched while those before are in use.
    pub(super) unsafe fn multiply_by_panels(
        &self,
        a: Matrix<T>,
        rows: usize,
        c: Matrix<T>,
        adds: Option<T>,
    ) {
        // Tiles of two heights, which differ by one row.
        let count = rows.div_ceil(TILE_ROWS);
        let (height, taller) = (rows / count, rows % count);
        let lines = [(0, height + 1, taller), (taller * (height + 1), height, count - taller)];
        let mut tiles = self.tiles(a, c, adds);
        for column in (0..self.columns).step_by(self.kernels.panel) {
            tiles.b.start = self.at(0, column).cast();
            let coming = self.first.bytes.start.wrapping_offset(
                (column / self.kernels.panel + PANELS_AHEAD) as isize * self.panel_step,
            );
            tiles.ahead = Ahead {
                start: coming,
                spacing: (self.panel_step - 1) / (TILE_ROWS as isize - 1),
                step: self.first.bytes.down,
                fetches: self.depth,
                pause: usize::from(count >= 8),
            };
            for (row, height, count) in lines.into_iter().filter(|line| line.2 > 0) {
                (tiles.a, tiles.c, tiles.count) = (a.from(row, 0), c.from(row, column), count);
                tiles.steps = [height as isize * a.down, 0, height as isize * c.down];
                // SAFETY: these rows and columns lie inside the caller's.
                unsafe { self.whole_tiles()[height - 1](&tiles) };
                let ahead = &mut tiles.ahead;
                let done = ahead.fetches.min((count * (self.depth / 4)) >> ahead.pause);
                ahead.start = ahead.start.wrapping_offset(done as isize * ahead.step);
                ahead.fetches -= done;
            }
        }
    }

    #[inline(always)]
    fn tiles(&self, a: Matrix<T>, c: Matrix<T>, adds: Option<T>) -> Tiles<'static, T> {
        let (b, depth, last) = (self.first.bytes, self.depth, self.kernels.width);
        Tiles {
            a,
            b,
            c,
            runs: &[0],
            depth,
            last,
            count: 1,
            steps: [0; 3],
            adds,
            ahead: Ahead::NOTHING,
        }
    }

    #[inline(always)]
    fn whole_tiles(&self) -> &'static TileKernels<T> {
        match self.first.format {
            Format::Own => &self.kernels.tiles[self.kernels.tiles.len() - 1],
            format => &self.kernels.reader(format).tiles[0],
        }
    }

    /// How many panels are whole. If one is left, its kernels and the columns of its last vector.
    #[inline(always)]
    fn split(&self) -> (usize, Option<(&'static TileKernels<T>, usize)>) {
        let &Kernels { width, panel, tiles, .. } = self.kernels;
        let edge = (self.columns & (panel - 1))
            .checked_sub(1)
            .map(|last| (&tiles[last >> width.trailing_zeros()], (last & (width - 1)) + 1));
        (self.columns >> panel.trailing_zeros(), edge)
    }
}
