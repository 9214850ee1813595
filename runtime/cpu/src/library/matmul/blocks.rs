//! Cuts one thread's product into blocks that fit the caches.

use std::mem::MaybeUninit;

use ferrax_ir::Result;

use super::lanes::LaneNumber;
use super::micro::{Ahead, Kernels, Matrix, ROW_VECTORS, RUN, TILE_ROWS, Tiles};
use crate::addresses::RawAddresses;
use crate::library::scratch;
use crate::watch::RunWatch;

/// Terms summed in a register before they join the result.
const DEPTH: usize = 256;
const DOT_DEPTH: usize = 4096;
/// A block of `b` this wide fills half of a 512 KiB second-level cache.
const BLOCK_ROW_BYTES: usize = 1024;
/// A block of `b` that spans no more than this is read where it lies.
const UNPACKED_BYTES: usize = 16 << 10;
/// Rows that lie a multiple of this apart compete for the same places in the first-level cache.
const CACHE_WAY_BYTES: isize = 4096;
/// The rows of a transposed `a` that are copied together: whole tiles, and whole cache lines.
const STRIP_ROWS: usize = 8 * TILE_ROWS;
/// A smaller `a` is likely to be in a near cache already.
const LEAST_FETCHED_AHEAD: usize = 1 << 20;
/// A few rows times a large `b` wait for memory, which is quickest read as this many long streams.
pub const STREAMS: usize = 8;
const STREAMED_BLOCK_ROW_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum ProductMethod {
    Tiles,
    Dots,
    Streams,
}

impl ProductMethod {
    pub fn for_cached<T>(kernels: &Kernels<T>, b: Matrix<T>, rows: usize, depth: usize) -> Self {
        if rows == 1 && b.down == 1 && depth >= 2 * kernels.width {
            Self::Dots
        } else {
            Self::Tiles
        }
    }
}

#[derive(Clone, Copy)]
pub struct Product<T: 'static> {
    pub kernels: &'static Kernels<T>,
    pub a: Matrix<T>,
    pub b: Matrix<T>,
    pub c: Matrix<T>,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub method: ProductMethod,
    /// As in [`Tiles`].
    pub adds: Option<T>,
}

// SAFETY: the rest is numbers and functions, and only unsafe methods touch the matrices.
unsafe impl<T: LaneNumber> RawAddresses for Product<T> {}

/// `c += factor * a b` on this thread, in its floating-point mode, and without a pause.
///
/// # Safety
/// The matrices must have these sizes, none of them zero. `c` must have contiguous rows, and
/// overlap neither operand.
pub unsafe fn add_product<T: LaneNumber>(
    kernels: &'static Kernels<T>,
    [a, b, c]: [Matrix<T>; 3],
    [rows, depth, columns]: [usize; 3],
    factor: T,
) -> Result<()> {
    let kernels = kernels.suited_to(rows, columns);
    let method = ProductMethod::for_cached(kernels, b, rows, depth);
    let product = Product { kernels, a, b, c, rows, depth, columns, method, adds: Some(factor) };
    // SAFETY: the caller's promise is passed on.
    unsafe { product.compute(None) }
}

/// Copies a tile's rows close together, along whichever axis is contiguous.
///
/// # Safety
/// `a` must have these sizes, and `start` room for `TILE_ROWS * depth` elements.
#[inline(always)]
unsafe fn copy_tile<T: LaneNumber>(
    a: Matrix<T>,
    rows: usize,
    depth: usize,
    start: *mut T,
) -> Matrix<T> {
    // SAFETY: either layout stays inside the room.
    unsafe {
        if a.across == 1 {
            for i in 0..rows {
                start.add(i * depth).copy_from_nonoverlapping(a.from(i, 0).start, depth);
            }
            return Matrix { start, down: depth as isize, across: 1 };
        }
        for k in 0..depth {
            let (source, target) = (a.from(0, k), start.add(k * TILE_ROWS));
            if a.down == 1 && rows == TILE_ROWS {
                target.copy_from_nonoverlapping(source.start, TILE_ROWS);
            } else {
                (0..rows).for_each(|i| *target.add(i) = *source.from(i, 0).start);
            }
        }
    }
    Matrix { start, down: 1, across: TILE_ROWS as isize }
}

#[inline(always)]
fn spend(watch: Option<&RunWatch<'_>>, work: usize) -> Result<()> {
    watch.map_or(Ok(()), |watch| watch.spend(work as u64))
}

impl<T: LaneNumber> Product<T> {
    /// How the block that starts with the `k`th term joins the result.
    fn adds_from(&self, k: usize) -> Option<T> {
        self.adds.or((k > 0).then_some(T::ONE))
    }

    /// # Safety
    /// As for [`add_product`].
    pub unsafe fn compute(&self, watch: Option<&RunWatch<'_>>) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match self.method {
                ProductMethod::Tiles => self.by_tiles(watch),
                ProductMethod::Dots => self.by_dots(watch),
                ProductMethod::Streams => self.by_streams(watch),
            }
        }
    }

    /// Each pass takes rows of `b` that lie far apart, and the next pass the rows that follow them.
    unsafe fn by_streams(&self, watch: Option<&RunWatch<'_>>) -> Result<()> {
        let passes = self.depth.div_ceil(STREAMS);
        let most_columns = STREAMED_BLOCK_ROW_BYTES / size_of::<T>();
        for column in (0..self.columns).step_by(most_columns) {
            for k in 0..passes {
                let (a, b) = (self.a.from(0, k), self.b.from(k, column));
                let pass = Self {
                    a: Matrix { across: a.across * passes as isize, ..a },
                    b: Matrix { down: b.down * passes as isize, ..b },
                    c: self.c.from(0, column),
                    depth: (self.depth - k).div_ceil(passes),
                    columns: most_columns.min(self.columns - column),
                    adds: self.adds_from(k),
                    ..*self
                };
                // SAFETY: the passes take each of the product's terms once.
                unsafe { pass.by_tiles(watch)? };
            }
        }
        Ok(())
    }

    unsafe fn by_dots(&self, watch: Option<&RunWatch<'_>>) -> Result<()> {
        let gathered =
            if self.a.across == 1 { None } else { Some(scratch::<T>(DOT_DEPTH.min(self.depth))?) };
        for k in (0..self.depth).step_by(DOT_DEPTH) {
            let (mut a, depth) = (self.a.from(0, k), DOT_DEPTH.min(self.depth - k));
            if let Some((_, start)) = gathered {
                // SAFETY: the row has these elements, and the scratch memory has room for them.
                (0..depth).for_each(|i| unsafe { *start.add(i) = *a.from(0, i).start });
                a = Matrix { start, down: 0, across: 1 };
            }
            for column in (0..self.columns).step_by(256) {
                let (b, c, columns) = (
                    self.b.from(k, column),
                    self.c.from(0, column),
                    256.min(self.columns - column),
                );
                // SAFETY: the block lies inside the product.
                unsafe {
                    (self.kernels.dots)(&Tiles {
                        a,
                        b,
                        panel_step: 0,
                        c,
                        depth,
                        columns,
                        adds: self.adds_from(k),
                        ahead: Ahead::nothing_but(a.start),
                    })
                };
                spend(watch, depth * columns)?;
            }
        }
        Ok(())
    }

    unsafe fn by_tiles(&self, watch: Option<&RunWatch<'_>>) -> Result<()> {
        #[repr(align(64))]
        struct Small<T>([MaybeUninit<T>; 512]);

        let (width, panel) = (self.kernels.width, 2 * self.kernels.width);
        let is_pass = self.method == ProductMethod::Streams;
        let most_depth = DEPTH.min(self.depth);
        let most_columns =
            if is_pass { self.columns } else { self.columns.min(BLOCK_ROW_BYTES / size_of::<T>()) };
        let span = most_depth * self.b.down.unsigned_abs() * size_of::<T>();
        // A ragged edge is packed in any case, and would then be a second pass over many rows.
        let is_ragged = self.columns & (width - 1) != 0;
        let is_direct =
            self.b.across == 1 && (self.rows <= TILE_ROWS || span <= UNPACKED_BYTES && !is_ragged);
        let packed_columns = if is_direct { panel } else { most_columns.next_multiple_of(panel) };
        let packs_b = !is_direct || is_ragged;
        let packs_a = self.columns >= 4 * panel
            && match self.a.across {
                1 => self.rows > 1 && self.a.down * size_of::<T>() as isize % CACHE_WAY_BYTES == 0,
                across => across.unsigned_abs() > 64,
            };
        // A tile uses a part of one cache line for each term. When those lines evict each other, the
        // next tile would have to fetch them all again.
        let by_strips = !packs_a
            && self.a.down == 1
            && self.a.across * size_of::<T>() as isize % CACHE_WAY_BYTES == 0
            && self.a.across != 0
            && self.rows >= STRIP_ROWS
            && self.columns >= panel;
        let a_rows = if by_strips { STRIP_ROWS } else { usize::from(packs_a) * TILE_ROWS };
        let b_room = if packs_b { most_depth * packed_columns } else { 0 };
        let room = b_room + most_depth * a_rows;
        let mut small = Small([MaybeUninit::<T>::uninit(); 512]);
        let large = if room > small.0.len() { Some(scratch::<T>(room)?) } else { None };
        let panels = large.as_ref().map_or(small.0.as_mut_ptr().cast(), |(_, address)| *address);
        let a_room = packs_a.then(|| panels.wrapping_add(b_room));
        let multiply = |block: &Tiles<T>| match by_strips {
            // SAFETY: as for the calls below, and `room` has a strip's rows after `b_room`.
            true => unsafe { self.down_the_strips(block, panels.add(b_room), watch) },
            // SAFETY: as for the calls below.
            false => unsafe { self.down_the_rows(block, a_room, watch) },
        };

        let mut column = 0;
        while column < self.columns {
            let columns = most_columns.min(self.columns - column);
            // Only whole vectors can be read in place.
            let direct = if is_direct { columns & !(width - 1) } else { 0 };
            let mut k = 0;
            while k < self.depth {
                let (b, depth) = (self.b.from(k, column), DEPTH.min(self.depth - k));
                let (a, c) = (self.a.from(0, k), self.c.from(0, column));
                let in_place = Tiles {
                    a,
                    b,
                    panel_step: panel,
                    c,
                    depth,
                    columns: direct,
                    adds: self.adds_from(k),
                    ahead: Ahead::nothing_but(a.start),
                };
                let packed = Tiles {
                    b: Matrix { start: panels, down: panel as isize, across: 1 },
                    panel_step: panel * depth,
                    c: c.from(0, direct),
                    columns: columns - direct,
                    ..in_place
                };
                // SAFETY: both parts lie inside the product, and `room` was sized for what is packed.
                unsafe {
                    if direct > 0 {
                        multiply(&in_place)?;
                    }
                    if direct < columns {
                        (self.kernels.pack)(b.from(0, direct), depth, packed.columns, panels);
                        multiply(&packed)?;
                    }
                }
                k += depth;
            }
            column += columns;
        }
        Ok(())
    }

    /// What the first tile should fetch of a large `a`, and how many bytes each row moves that on.
    #[inline(always)]
    fn ahead_of(&self, block: &Tiles<T>) -> (Ahead, usize) {
        let (a, depth, bytes) = (block.a, block.depth, size_of::<T>());
        // A stretch as long as a tile's rows, spread over all of the tile's panels.
        let stretch = |from: Matrix<T>| {
            let panel_step =
                TILE_ROWS * depth * bytes / block.columns.div_ceil(2 * self.kernels.width);
            (
                Ahead {
                    start: from.start.cast(),
                    step: panel_step / depth.div_ceil(RUN),
                    panel_step,
                },
                depth * bytes,
            )
        };
        match (a.down, a.across) {
            _ if self.rows * self.depth * bytes < LEAST_FETCHED_AHEAD => (block.ahead, 0),
            (down, 1) if down == depth as isize => stretch(a.from(2 * TILE_ROWS, 0)),
            (1, across) if across == self.rows as isize => stretch(a.from(0, depth)),
            // Otherwise each panel fetches one of the rows that follow.
            (down @ 1.., 1) => {
                let (start, row_bytes) = (a.from(TILE_ROWS, 0).start.cast(), down as usize * bytes);
                (Ahead { start, step: RUN * bytes, panel_step: row_bytes }, row_bytes)
            }
            _ => (block.ahead, 0),
        }
    }

    /// As [`down_the_rows`](Self::down_the_rows), for an `a` with contiguous columns, which is copied
    /// to `room` a strip at a time.
    #[inline(never)]
    unsafe fn down_the_strips(
        &self,
        block: &Tiles<T>,
        room: *mut T,
        watch: Option<&RunWatch<'_>>,
    ) -> Result<()> {
        let a = Matrix { start: room, down: 1, across: STRIP_ROWS as isize };
        for row in (0..self.rows).step_by(STRIP_ROWS) {
            let rows = STRIP_ROWS.min(self.rows - row);
            let strip =
                Tiles { a, c: block.c.from(row, 0), ahead: Ahead::nothing_but(room), ..*block };
            // SAFETY: these rows lie inside the caller's block, and `room` holds a strip of it.
            unsafe {
                for k in 0..block.depth {
                    a.from(0, k).start.copy_from_nonoverlapping(block.a.from(row, k).start, rows);
                }
                Self { a, rows, ..*self }.down_the_rows(&strip, None, watch)?;
            }
        }
        Ok(())
    }

    /// Multiplies all rows of `a` by one block of `b`.
    #[inline(always)]
    unsafe fn down_the_rows(
        &self,
        block: &Tiles<T>,
        a_room: Option<*mut T>,
        watch: Option<&RunWatch<'_>>,
    ) -> Result<()> {
        let (width, panel) = (self.kernels.width, 2 * self.kernels.width);
        let is_in_place = block.panel_step == panel && block.b.down != panel as isize;
        let wide = if self.rows == 1 && is_in_place {
            block.columns & !(ROW_VECTORS * width - 1)
        } else {
            0
        };
        // A last panel of one vector or less goes to the narrower kernel.
        let paired = block.columns.min((block.columns + width - 1) & !(panel - 1));
        let (ahead, row_bytes) = self.ahead_of(block);
        let mut row = 0;
        while row < self.rows {
            let left = self.rows - row;
            // Two tiles of four rows are quicker than one of six and one of two.
            let rows = if left == 7 || left == 8 { 4 } else { left.min(TILE_ROWS) };
            let a = block.a.from(row, 0);
            let part = |a, from: usize, to: usize| {
                let start =
                    block.b.start.wrapping_add((from >> panel.trailing_zeros()) * block.panel_step);
                Tiles {
                    a,
                    b: Matrix { start, ..block.b },
                    c: block.c.from(row, from),
                    columns: to - from,
                    ahead: Ahead { start: ahead.start.wrapping_add(row * row_bytes), ..ahead },
                    ..*block
                }
            };
            // SAFETY: these rows and columns lie inside the caller's block, and `a_room` holds a tile's rows.
            unsafe {
                let a = a_room.map_or(a, |room| copy_tile(a, rows, block.depth, room));
                if wide > 0 {
                    (self.kernels.row)(&Tiles {
                        panel_step: ROW_VECTORS * width,
                        ..part(a, 0, wide)
                    });
                }
                if wide < paired {
                    self.kernels.tiles[rows - 1][1](&part(a, wide, paired));
                }
                if paired < block.columns {
                    self.kernels.tiles[rows - 1][0](&part(a, paired, block.columns));
                }
            }
            spend(watch, block.depth * block.columns.max(panel))?;
            row += rows;
        }
        Ok(())
    }
}
