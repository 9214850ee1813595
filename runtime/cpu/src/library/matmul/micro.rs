//! Micro-kernels: the loops that keep a piece of the product in registers.

use super::factor::{Factor, Matrix, Read};
use super::lanes::{LaneNumber, Lanes, MOST_LANES};

/// With two vectors to a row, a tile fills 12 of 16 registers; with four, 24 of 32. The rest hold operands.
pub const TILE_ROWS: usize = 6;
pub const LINE_BYTES: usize = 64;

/// A line of equal tiles. Each is a few rows of `a` times a panel of `b`. The rows of a panel, and of
/// `c`, are contiguous.
#[derive(Clone, Copy)]
pub struct Tiles<'a, T> {
    pub a: Matrix<T>,
    /// Its rows are whole vectors, even where the tile ends inside one.
    pub b: Matrix<u8>,
    pub c: Matrix<T>,
    /// Where each run of `depth` terms starts in `a`. In `b` they follow each other.
    pub runs: &'a [isize],
    pub depth: usize,
    /// The columns in a tile's last vector.
    pub last: usize,
    pub count: usize,
    /// From one tile to the next, in `a`, `b` and `c`.
    pub steps: [isize; 3],
    /// The multiple of the product to add to `c`. Without one, the product overwrites `c`.
    pub adds: Option<T>,
    pub ahead: Ahead,
}

/// Memory that is needed later, and is fetched six places at a time as the sums go on.
#[derive(Clone, Copy)]
pub struct Ahead {
    pub start: *const u8,
    /// Between the places of one fetch.
    pub spacing: isize,
    /// Between fetches.
    pub step: isize,
    pub fetches: usize,
    /// A fetch comes every `4 * (pause + 1)` terms, which must be a power of two.
    pub pause: usize,
}

impl Ahead {
    pub const NOTHING: Self =
        Self { start: std::ptr::null(), spacing: 0, step: 0, fetches: 0, pause: 0 };
}

/// Hides where a pointer came from. Otherwise the compiler walks a tile's rows with a chain of
/// additions that takes as long as the multiplications do.
#[inline(always)]
pub fn opaque<T>(pointer: *mut T) -> *mut T {
    #[cfg(target_arch = "x86_64")]
    let pointer = {
        let mut address = pointer.expose_provenance();
        // SAFETY: there are no instructions.
        unsafe {
            std::arch::asm!("/* {0} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags))
        };
        std::ptr::with_exposed_provenance_mut(address)
    };
    pointer
}

#[inline(always)]
pub fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}

/// What a tile does with a lane of each operand.
pub trait Step<V> {
    unsafe fn add_terms(x: V, y: V, sum: V) -> V;
}

pub struct OneTerm;

impl<V: Lanes> Step<V> for OneTerm {
    #[inline(always)]
    unsafe fn add_terms(x: V, y: V, sum: V) -> V {
        // SAFETY: the caller has the instruction set.
        unsafe { x.times_plus(y, sum) }
    }
}

#[inline(always)]
pub unsafe fn tiles<V: Lanes, R: Read<V>, S: Step<V>, const ROWS: usize, const VECTORS: usize>(
    tiles: &Tiles<'_, V::Number>,
) {
    let &Tiles { mut a, mut b, mut c, depth, adds, mut ahead, .. } = tiles;
    let line = LINE_BYTES / size_of::<V::Number>();
    // SAFETY: every access is within the rows, depth and columns that the caller described.
    unsafe {
        let zero = V::splat(V::Number::default());
        for _ in 0..tiles.count {
            let mut sums = [[zero; VECTORS]; ROWS];
            if adds.is_some() && depth >= 4 * line {
                for i in 0..ROWS {
                    for j in (0..VECTORS * V::WIDTH).step_by(line) {
                        prefetch(c.start.wrapping_offset(i as isize * c.down + j as isize));
                    }
                }
            }
            let mut right = b.start;
            for &run in tiles.runs {
                let mut left = a.start.wrapping_offset(run);
                macro_rules! step {
                    () => {
                        let mut row = [zero; VECTORS];
                        for (j, y) in row.iter_mut().enumerate() {
                            *y = R::load(right.add(j * V::WIDTH * R::BYTES), 0);
                        }
                        for (i, sums) in sums.iter_mut().enumerate() {
                            let x = V::splat(*left.offset(i as isize * a.down));
                            for (j, sum) in sums.iter_mut().enumerate() {
                                *sum = S::add_terms(x, row[j], *sum);
                            }
                        }
                        left = opaque(left.wrapping_offset(a.across));
                        right = opaque(right.wrapping_offset(b.down));
                    };
                }
                for turn in 0..depth / 4 {
                    if ahead.fetches > 0 && turn & ahead.pause == 0 {
                        let mut place = ahead.start.cast_mut();
                        for _ in 0..TILE_ROWS {
                            prefetch(place);
                            place = opaque(place.wrapping_offset(ahead.spacing));
                        }
                        ahead.start = ahead.start.wrapping_offset(ahead.step);
                        ahead.fetches -= 1;
                    }
                    step!();
                    step!();
                    step!();
                    step!();
                }
                for _ in 0..depth % 4 {
                    step!();
                }
            }
            let mut row = c.start;
            for sums in sums {
                for (j, mut sum) in sums.into_iter().enumerate() {
                    let target = row.add(j * V::WIDTH);
                    if j + 1 < VECTORS || tiles.last == V::WIDTH {
                        if let Some(factor) = adds {
                            sum = sum.times_plus(V::splat(factor), V::load(target));
                        }
                        sum.store(target);
                    } else {
                        if let Some(factor) = adds {
                            let before = V::load_first(target, tiles.last);
                            sum = sum.times_plus(V::splat(factor), before);
                        }
                        sum.store_first(target, tiles.last);
                    }
                }
                row = opaque(row.wrapping_offset(c.down));
            }
            a.start = a.start.wrapping_offset(tiles.steps[0]);
            b.start = b.start.wrapping_offset(tiles.steps[1]);
            c.start = c.start.wrapping_offset(tiles.steps[2]);
        }
    }
}

/// A few contiguous rows of `a` times contiguous columns of `b`.
#[derive(Clone, Copy)]
pub struct Dots<T> {
    pub a: Matrix<T>,
    pub b: Matrix<u8>,
    pub c: Matrix<T>,
    pub depth: usize,
    pub columns: usize,
    /// As in [`Tiles`].
    pub adds: Option<T>,
}

/// Each sum runs in a cache line's worth of lanes, which is `PARTS` vectors.
#[inline(always)]
pub unsafe fn dots<
    V: Lanes,
    R: Read<V>,
    const PARTS: usize,
    const ROWS: usize,
    const COLUMNS: usize,
>(
    dots: &Dots<V::Number>,
) {
    let &Dots { a, b, c, depth, columns, adds } = dots;
    // The columns of a group lie far apart, so that each next group carries on the same long streams.
    let groups = columns.div_ceil(COLUMNS);
    let (line, whole) = (PARTS * V::WIDTH, depth - depth % (PARTS * V::WIDTH));
    // SAFETY: the rows and the columns each have `depth` contiguous elements.
    unsafe {
        let zero = V::splat(V::Number::default());
        for group in 0..groups {
            let mut starts = [b.start; COLUMNS];
            for (j, start) in starts.iter_mut().enumerate() {
                *start = b.from(0, (group + j * groups).min(columns - 1)).start;
            }
            let mut sums = [[[zero; COLUMNS]; ROWS]; PARTS];
            macro_rules! step {
                ($first:expr, $load:ident $(, $count:ident)?) => {
                    for (part, sums) in sums.iter_mut().enumerate() {
                        let k = $first + part * V::WIDTH;
                        $(let $count = depth.saturating_sub(k).min(V::WIDTH);)?
                        let mut right = [zero; COLUMNS];
                        for (y, start) in right.iter_mut().zip(starts) {
                            *y = R::$load(start.wrapping_add(k * R::BYTES), 0 $(, $count)?);
                        }
                        for (i, sums) in sums.iter_mut().enumerate() {
                            let left = a.start.wrapping_offset(i as isize * a.down).wrapping_add(k);
                            let x = V::$load(left $(, $count)?);
                            for (sum, y) in sums.iter_mut().zip(right) {
                                *sum = x.times_plus(y, *sum);
                            }
                        }
                    }
                };
            }
            for first in (0..whole).step_by(line) {
                step!(first, load);
            }
            if whole < depth {
                step!(whole, load_first, count);
            }
            let spilled = sums;
            for i in 0..ROWS {
                for j in (0..COLUMNS).take_while(|j| group + j * groups < columns) {
                    let mut lanes = [V::Number::default(); MOST_LANES];
                    for (part, sums) in spilled.iter().enumerate() {
                        sums[i][j].store(lanes.as_mut_ptr().add(part * V::WIDTH));
                    }
                    for half in [8, 4, 2, 1] {
                        for lane in 0..if half < line { half } else { 0 } {
                            lanes[lane] = lanes[lane].plus(lanes[lane + half]);
                        }
                    }
                    let target = c.from(i, group + j * groups).start;
                    *target = adds.map_or(lanes[0], |factor| lanes[0].times_plus(factor, *target));
                }
            }
        }
    }
}

/// A block of a factor, on its way to contiguous rows of numbers.
#[derive(Clone, Copy)]
pub struct Copying<T> {
    pub from: Factor,
    pub to: Matrix<T>,
    pub rows: usize,
    pub columns: usize,
    /// Whether rows are filled up to whole vectors, with zeros.
    pub pads: bool,
}

#[inline(always)]
pub unsafe fn copy<V: Lanes, R: Read<V>>(copying: &Copying<V::Number>) {
    let &Copying { from, to, rows, columns, pads } = copying;
    let (source, partner, width) = (from.bytes, from.partner, V::WIDTH);
    let whole = columns - columns % width;
    // SAFETY: reads stay in `rows` by `columns`, and so do writes, but for the padding.
    unsafe {
        macro_rules! store {
            ($x:expr, $target:expr, $count:expr) => {
                if pads || $count == width {
                    $x.store($target)
                } else {
                    $x.store_first($target, $count)
                }
            };
        }
        if from.is_row_major() {
            for i in 0..rows {
                let (source, target) = (source.from(i, 0).start, opaque(to.from(i, 0).start));
                // Opaque, or the loop becomes a call of `memcpy`.
                for j in (0..whole).step_by(width) {
                    R::load(opaque(source.add(j * R::BYTES)), partner).store(target.add(j));
                }
                if whole < columns {
                    let x = R::load_first(source.add(whole * R::BYTES), partner, columns - whole);
                    store!(x, target.add(whole), columns - whole);
                }
            }
            return;
        }
        let zero = V::splat(V::Number::default());
        for j in (0..columns).step_by(width) {
            let count = width.min(columns - j);
            if !from.is_column_major() {
                for i in 0..rows {
                    let x = R::gather(source.from(i, j).start, partner, source.across, count);
                    store!(x, to.from(i, j).start, count);
                }
                continue;
            }
            for i in (0..rows).step_by(width) {
                let (mut column, mut target) = (source.from(i, j).start, to.from(i, j).start);
                let (mut square, height) = ([zero; MOST_LANES], width.min(rows - i));
                if height == width && count == width {
                    for x in &mut square[..width] {
                        *x = R::load(column, partner);
                        column = opaque(column.wrapping_offset(source.across));
                    }
                    V::transpose(&mut square);
                    for x in &square[..width] {
                        x.store(target);
                        target = opaque(target.wrapping_offset(to.down));
                    }
                } else {
                    let mut edge = [zero; MOST_LANES];
                    for x in &mut edge[..count] {
                        *x = match height == width {
                            true => R::load(column, partner),
                            false => R::load_first(column, partner, height),
                        };
                        column = column.wrapping_offset(source.across);
                    }
                    V::transpose(&mut edge);
                    for x in &edge[..height] {
                        store!(x, target, count);
                        target = target.wrapping_offset(to.down);
                    }
                }
            }
        }
    }
}
