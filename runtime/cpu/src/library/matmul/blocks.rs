//! Cuts one thread's product into blocks that fit the caches.

use ferrax_ir::Result;

use super::factor::{Factor, Format, Matrix};
use super::kernels::Kernels;
use super::lanes::LaneNumber;
use super::method::{FEWEST_ROWS, ProductMethod};
use super::micro::{Dots, LINE_BYTES, TILE_ROWS};
use super::panels::Panels;
use super::room::{Purpose, Room};
use crate::addresses::RawAddresses;
use crate::watch::RunWatch;

/// Rows that lie a multiple of this apart compete for the same places in the first-level cache.
const CACHE_WAY_BYTES: isize = 4096;
/// A block of `b` that stays in any second-level cache, while `a` and `c` pass through.
pub const BLOCK_BYTES: usize = 256 << 10;
/// A block that spans no more than this is as quick to read where it lies as packed.
const NEAR_BYTES: usize = 64 << 10;
/// With more rows, packing `b` costs next to nothing.
const MOST_UNPACKED_ROWS: usize = 512;
/// With more, it costs less than loads that straddle cache lines do.
const MOST_UNALIGNED_ROWS: usize = 32;
/// Passes over streams return to a piece of `c` that is no larger than these.
const STREAMED_RESULT_BYTES: usize = 128 << 10;
const MOST_STREAMED_COLUMNS: usize = 4096;
/// The rows of `a` that are copied together, and multiplied between polls: whole tiles, and whole vectors.
pub const STRIP_ROWS: usize = 16 * TILE_ROWS;

#[derive(Clone, Copy)]
pub struct Product<T: 'static> {
    pub kernels: &'static Kernels<T>,
    pub a: Factor,
    pub b: Factor,
    /// All of `b`, if it has been packed already.
    pub packed: Option<Panels<T>>,
    pub c: Matrix<T>,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub method: ProductMethod,
    /// The multiple of the product to add to `c`. Without one, the product overwrites `c`.
    pub adds: Option<T>,
}

// SAFETY: the rest is numbers and functions, and only unsafe methods touch the matrices.
unsafe impl<T: LaneNumber> RawAddresses for Product<T> {}

#[inline(always)]
fn spend(watch: Option<&RunWatch<'_>>, work: usize) -> Result<()> {
    watch.map_or(Ok(()), |watch| watch.spend(work as u64))
}

/// The starts and lengths of the pieces of `total`. Unlike `step_by`, it does not divide.
#[inline(always)]
pub fn pieces(total: usize, most: usize) -> impl Iterator<Item = (usize, usize)> {
    std::iter::successors(Some(0), move |start| Some(start + most))
        .take_while(move |&start| start < total)
        .map(move |start| (start, most.min(total - start)))
}

impl<T: LaneNumber> Product<T> {
    const LINE: usize = LINE_BYTES / size_of::<T>();

    /// How the block that starts with the `k`th term joins the result.
    fn adds_from(&self, k: usize) -> Option<T> {
        self.adds.or((k > 0).then_some(T::ONE))
    }

    /// # Safety
    /// The matrices must have these sizes, none of them zero. `c` must have contiguous rows, and
    /// overlap neither operand.
    pub unsafe fn compute(&self, watch: Option<&RunWatch<'_>>) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match self.method {
                ProductMethod::Tiles { terms } => self.by_tiles(terms, watch),
                ProductMethod::Dots { terms } => self.by_dots(terms, watch),
                ProductMethod::Streams { terms } => self.by_streams(terms, watch),
            }
        }
    }

    /// The elements from row to row in a copy of `a`: an odd number of lines, so that rows do not
    /// compete in the cache.
    #[inline(always)]
    fn pitch(depth: usize) -> usize {
        (depth.div_ceil(Self::LINE) | 1) * Self::LINE
    }

    /// A block of `a` as numbers: where it lies, or copied if there is `room`.
    #[inline(always)]
    unsafe fn left(&self, a: Factor, sizes: [usize; 2], room: Option<*mut T>) -> Matrix<T> {
        let Some(start) = room else {
            let (Matrix { start, down, across }, bytes) = (a.bytes, size_of::<T>() as isize);
            return Matrix { start: start.cast(), down: down / bytes, across: across / bytes };
        };
        let copy = Matrix { start, down: Self::pitch(sizes[1]) as isize, across: 1 };
        // SAFETY: the caller has the block, and room for its rows at this pitch.
        unsafe { self.kernels.copy(a, copy, sizes, true) };
        copy
    }

    /// Each pass takes some rows of `b`. Where those lie far apart, the next takes the rows that follow them.
    unsafe fn by_streams(&self, terms: usize, watch: Option<&RunWatch<'_>>) -> Result<()> {
        let Self { kernels, rows, .. } = *self;
        let passes = self.depth.div_ceil(terms);
        let most_columns = (STREAMED_RESULT_BYTES / size_of::<T>() / rows)
            .min(MOST_STREAMED_COLUMNS)
            .next_multiple_of(kernels.panel);
        let b_room = terms * kernels.panel;
        let mut room = Room::take::<T>(Purpose::Blocks, b_room + rows * Self::pitch(terms))?;
        let edge_room = room.start::<T>();
        let a_room = (self.a.format != Format::Own).then_some(edge_room.wrapping_add(b_room));
        for (column, columns) in pieces(self.columns, most_columns) {
            let (whole, c) = (columns & !(kernels.panel - 1), self.c.from(0, column));
            for pass in 0..passes {
                // The pass's first term, and how far apart its terms are.
                let (k, apart) =
                    if rows <= FEWEST_ROWS { (pass, passes) } else { (pass * terms, 1) };
                let (mut a, mut b) = (self.a.at(0, k), self.b.at(k, column));
                a.bytes.across *= apart as isize;
                b.bytes.down *= apart as isize;
                let (depth, adds) =
                    (terms.min((self.depth - k).div_ceil(apart)), self.adds_from(k));
                // SAFETY: the passes take each of the product's terms once, and the room has a
                // panel of `b` and the rows of `a` for one pass.
                unsafe {
                    let (a, panels) = (
                        self.left(a, [rows, depth], a_room),
                        Panels::in_place(kernels, b, depth, whole),
                    );
                    if rows <= TILE_ROWS {
                        panels.multiply(a, rows, c, adds);
                    } else {
                        panels.multiply_by_panels(a, rows, c, adds);
                    }
                    if whole < columns {
                        Panels::pack(kernels, b.at(0, whole), depth, columns - whole, edge_room)
                            .multiply(a, rows, c.from(0, whole), adds);
                    }
                }
                spend(watch, rows * depth * columns)?;
            }
        }
        Ok(())
    }

    unsafe fn by_dots(&self, terms: usize, watch: Option<&RunWatch<'_>>) -> Result<()> {
        let kernels = self.kernels.reader(self.b.format).dots;
        let is_copied = self.a.format != Format::Own
            || !self.a.is_row_major()
            || self.rows > 1 && self.columns > 64;
        let mut room = Room::take::<T>(Purpose::Blocks, self.rows * Self::pitch(terms))?;
        let a_room = is_copied.then(|| room.start());
        let together = self.rows.div_ceil(self.rows.div_ceil(kernels.len()));
        // If the rows take turns, the later ones find `b` in the cache.
        let block_bytes = self.kernels.block_bytes * if together < self.rows { 1 } else { 8 };
        let most_columns = (block_bytes / (terms * size_of::<T>())).next_multiple_of(120);
        for (k, depth) in pieces(self.depth, terms) {
            // SAFETY: the block lies inside `a`, and the room was sized for the longest.
            let a = unsafe { self.left(self.a.at(0, k), [self.rows, depth], a_room) };
            for (column, columns) in pieces(self.columns, most_columns) {
                for (row, rows) in pieces(self.rows, together) {
                    let (a, b, c) =
                        (a.from(row, 0), self.b.at(k, column).bytes, self.c.from(row, column));
                    let dots = Dots { a, b, c, depth, columns, adds: self.adds_from(k) };
                    // SAFETY: the block lies inside the product.
                    unsafe { kernels[rows - 1](&dots) };
                    spend(watch, depth * columns)?;
                }
            }
        }
        Ok(())
    }

    /// Whether tiles read `b` where it lies, but for a ragged edge.
    pub fn reads_in_place(&self) -> bool {
        let ProductMethod::Tiles { terms } = self.method else { return false };
        let span = terms * self.b.bytes.down.unsigned_abs();
        let is_aligned =
            (self.b.bytes.start.addr() | self.b.bytes.down as usize).is_multiple_of(LINE_BYTES);
        // Processors fetch a wide panel's rows in time, unless those compete in the cache.
        let is_fetched = self.kernels.panel >= 4 * Self::LINE
            && self.b.bytes.down % CACHE_WAY_BYTES != 0
            && self.rows <= if is_aligned { MOST_UNPACKED_ROWS } else { MOST_UNALIGNED_ROWS };
        self.b.format == Format::Own
            && self.b.is_row_major()
            && (self.rows <= 2 * TILE_ROWS || is_fetched || is_aligned && span <= NEAR_BYTES)
    }

    unsafe fn by_tiles(&self, terms: usize, watch: Option<&RunWatch<'_>>) -> Result<()> {
        let (kernels, terms) = (self.kernels, terms.min(self.depth));
        let &Kernels { width, panel, .. } = kernels;
        // A tile uses a part of one line for each term of a transposed `a`. Where those lie far
        // apart, the next tile would have to fetch them all again.
        let across = self.a.bytes.across;
        let copies_a = self.a.format != Format::Own
            || !self.a.is_row_major()
                && terms * across.unsigned_abs() > 2 * NEAR_BYTES
                && (self.columns >= 2 * panel
                    || across % CACHE_WAY_BYTES == 0 && self.rows >= Self::LINE);
        // Wider blocks only pay by copying `a` less often.
        let block_bytes = if copies_a { kernels.block_bytes } else { BLOCK_BYTES };
        let most_columns = if terms * self.columns * size_of::<T>() <= block_bytes {
            self.columns
        } else {
            let blocks = (terms * self.columns * size_of::<T>()).div_ceil(block_bytes);
            self.columns.div_ceil(blocks).next_multiple_of(panel)
        };
        let is_in_place = self.reads_in_place();
        let is_ragged = self.columns & (width - 1) != 0;
        let b_room = match self.packed {
            None if !is_in_place => Panels::room(kernels, terms, most_columns),
            None if is_ragged => terms * panel,
            _ => 0,
        };
        let a_room = if copies_a { self.rows.min(STRIP_ROWS) * Self::pitch(terms) } else { 0 };
        let count = b_room + a_room;
        let mut room = (count > 0).then(|| Room::take::<T>(Purpose::Blocks, count)).transpose()?;
        let start = room.as_mut().map_or(std::ptr::null_mut(), Room::start::<T>);
        let a_room = copies_a.then_some(start.wrapping_add(b_room));
        for (column, columns) in pieces(self.columns, most_columns) {
            for (k, depth) in pieces(self.depth, terms) {
                let (b, adds) = (self.b.at(k, column), self.adds_from(k));
                // Only whole vectors can be read in place.
                let direct = match is_in_place && self.packed.is_none() {
                    true if columns & (width - 1) == 0 => columns,
                    true => columns & !(panel - 1),
                    false => 0,
                };
                // SAFETY: the blocks lie inside the product, and the room was sized for what is copied.
                unsafe {
                    let rest = match &self.packed {
                        Some(packed) => packed.part(k..k + depth, column..column + columns),
                        None => {
                            Panels::pack(kernels, b.at(0, direct), depth, columns - direct, start)
                        }
                    };
                    for (row, rows) in pieces(self.rows, STRIP_ROWS) {
                        let a = self.left(self.a.at(row, k), [rows, depth], a_room);
                        let c = self.c.from(row, column);
                        if direct > 0 {
                            Panels::in_place(kernels, b, depth, direct).multiply(a, rows, c, adds);
                        }
                        if direct < columns {
                            rest.multiply(a, rows, c.from(0, direct), adds);
                        }
                        spend(watch, rows.max(TILE_ROWS) * depth * columns.max(panel) / 8)?;
                    }
                }
            }
        }
        Ok(())
    }
}
