//! Micro-kernels: the loops that keep a piece of the product in registers.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m256d, __m256i, __m512, __m512d};

use super::lanes::{LaneNumber, Lanes};

/// Six rows of two vectors fill twelve of sixteen registers, and leave three for the operands.
pub const TILE_ROWS: usize = 6;
/// A single row needs this many vectors to hide the latency of its additions.
pub const ROW_VECTORS: usize = 8;

#[derive(Clone, Copy)]
pub struct Matrix<T> {
    pub start: *mut T,
    pub down: isize,
    pub across: isize,
}

impl<T> Matrix<T> {
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        let start =
            self.start.wrapping_offset(row as isize * self.down + column as isize * self.across);
        Self { start, ..self }
    }

    pub fn transposed(self) -> Self {
        Self { start: self.start, down: self.across, across: self.down }
    }
}

/// A few rows of `a` times panels of `b`, side by side. The rows of a panel, and of `c`, are contiguous.
#[derive(Clone, Copy)]
pub struct Tiles<T> {
    pub a: Matrix<T>,
    /// The first panel. Its rows are whole vectors, even where `columns` ends inside one.
    pub b: Matrix<T>,
    pub panel_step: usize,
    pub c: Matrix<T>,
    pub depth: usize,
    pub columns: usize,
    /// The multiple of the product to add to `c`. Without one, the product overwrites `c`.
    pub adds: Option<T>,
    pub ahead: Ahead,
}

/// Memory that is needed later, and is fetched a little for every `RUN` terms of a panel.
#[derive(Clone, Copy)]
pub struct Ahead {
    pub start: *const u8,
    pub step: usize,
    /// From where one panel starts to where the next does.
    pub panel_step: usize,
}

impl Ahead {
    pub fn nothing_but<T>(cached: *const T) -> Self {
        Self { start: cached.cast(), step: 0, panel_step: 0 }
    }
}

pub const RUN: usize = 4;

/// Hides where a pointer came from. Otherwise the compiler walks a tile's rows with a chain of
/// additions that takes as long as the multiplications do.
#[inline(always)]
fn opaque<T>(pointer: *mut T) -> *mut T {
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
fn prefetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}

type Multiply<T> = unsafe fn(&Tiles<T>);

/// One instruction set's kernels for one type.
pub struct Kernels<T: 'static> {
    pub width: usize,
    /// Kernels with longer vectors, whose tiles give the same bits.
    wider: Option<&'static Self>,
    /// By rows, then by vectors in a panel, each less one.
    pub tiles: [[Multiply<T>; 2]; TILE_ROWS],
    /// One row, with panels of `ROW_VECTORS`.
    pub row: Multiply<T>,
    /// One contiguous row of `a` times contiguous columns of `b`.
    pub dots: Multiply<T>,
    /// Copies rows by columns into panels of two vectors, padded with zeros.
    pub pack: unsafe fn(Matrix<T>, usize, usize, *mut T),
}

impl<T> Kernels<T> {
    /// Longer vectors serve where few of their lanes would idle. A single row is bound by memory.
    pub fn suited_to(&'static self, rows: usize, columns: usize) -> &'static Self {
        let is_filled = |wider: &&Self| {
            let padding = columns.next_multiple_of(wider.width) - columns;
            rows > 1
                && columns >= 2 * wider.width
                && (padding < self.width || columns >= 8 * wider.width)
        };
        self.wider.filter(is_filled).unwrap_or(self)
    }
}

#[inline(always)]
unsafe fn tiles<V: Lanes, const ROWS: usize, const VECTORS: usize>(tiles: &Tiles<V::Number>) {
    let &Tiles { a, b, panel_step, c, depth, columns, adds, ahead } = tiles;
    let (mut panel, mut column, mut first_coming) = (b.start, 0, ahead.start);
    // SAFETY: every access is within the rows, depth and columns that the caller described.
    unsafe {
        while column < columns {
            let mut sums = [[V::splat(V::Number::default()); VECTORS]; ROWS];
            let (mut left, mut right) = (a.start, panel);
            macro_rules! step {
                () => {
                    for (i, sums) in sums.iter_mut().enumerate() {
                        let x = V::splat(*left.offset(i as isize * a.down));
                        for (j, sum) in sums.iter_mut().enumerate() {
                            *sum = x.times_plus(V::load(right.add(j * V::WIDTH)), *sum);
                        }
                    }
                    (left, right) = (
                        opaque(left.wrapping_offset(a.across)),
                        opaque(right.wrapping_offset(b.down)),
                    );
                };
            }
            let mut coming = first_coming;
            first_coming = first_coming.wrapping_add(ahead.panel_step);
            if adds.is_some() && ahead.step > 0 {
                (0..ROWS).for_each(|i| {
                    prefetch(c.from(i, column + VECTORS * V::WIDTH - 1).start.cast())
                });
            }
            for _ in 0..depth / RUN {
                prefetch(coming);
                coming = coming.wrapping_add(ahead.step);
                step!();
                step!();
                step!();
                step!();
            }
            for _ in 0..depth % RUN {
                step!();
            }
            let is_whole = column + VECTORS * V::WIDTH <= columns;
            if is_whole {
                for (i, sums) in sums.iter().enumerate() {
                    for (j, &sum) in sums.iter().enumerate() {
                        let target = c.start.offset(i as isize * c.down).add(column + j * V::WIDTH);
                        match adds {
                            Some(factor) => sum.times_plus(V::splat(factor), V::load(target)),
                            None => sum,
                        }
                        .store(target);
                    }
                }
            } else {
                let spilled = sums;
                store_ragged::<V>(
                    spilled.as_flattened(),
                    VECTORS,
                    c.from(0, column),
                    columns - column,
                    adds,
                );
            }
            (panel, column) = (panel.wrapping_add(panel_step), column + VECTORS * V::WIDTH);
        }
    }
}

#[inline(always)]
unsafe fn store_ragged<V: Lanes>(
    sums: &[V],
    vectors: usize,
    c: Matrix<V::Number>,
    columns: usize,
    adds: Option<V::Number>,
) {
    for (index, &sum) in sums.iter().enumerate() {
        let column = index % vectors * V::WIDTH;
        let (target, count) =
            (c.from(index / vectors, column).start, columns.saturating_sub(column).min(V::WIDTH));
        // SAFETY: only the caller's `columns` are touched.
        unsafe {
            match adds {
                Some(factor) => sum.times_plus(V::splat(factor), V::load_first(target, count)),
                None => sum,
            }
            .store_first(target, count);
        }
    }
}

#[inline(always)]
unsafe fn dots<V: Lanes>(tiles: &Tiles<V::Number>) {
    // SAFETY: the caller's columns are covered once each.
    unsafe {
        let grouped = tiles.columns / 4 * 4;
        for column in (0..grouped).step_by(4) {
            dot_group::<V, 4>(tiles, column);
        }
        for column in grouped..tiles.columns {
            dot_group::<V, 1>(tiles, column);
        }
    }
}

#[inline(always)]
unsafe fn dot_group<V: Lanes, const COLUMNS: usize>(tiles: &Tiles<V::Number>, first: usize) {
    let &Tiles { a, b, c, depth, adds, .. } = tiles;
    // SAFETY: the row and the columns each have `depth` contiguous elements.
    unsafe {
        let mut sums = [[V::splat(V::Number::default()); 2]; COLUMNS];
        let column = |j: usize, k: usize| b.from(0, first + j).start.wrapping_add(k);
        let mut k = 0;
        while k + 2 * V::WIDTH <= depth {
            for (j, sums) in sums.iter_mut().enumerate() {
                for (half, sum) in sums.iter_mut().enumerate() {
                    let k = k + half * V::WIDTH;
                    *sum = V::load(a.start.add(k)).times_plus(V::load(column(j, k)), *sum);
                }
            }
            k += 2 * V::WIDTH;
        }
        while k < depth {
            let count = V::WIDTH.min(depth - k);
            for (j, [sum, _]) in sums.iter_mut().enumerate() {
                *sum = V::load_first(a.start.add(k), count)
                    .times_plus(V::load_first(column(j, k), count), *sum);
            }
            k += count;
        }
        for (j, [even, odd]) in sums.into_iter().enumerate() {
            let mut lanes = [V::Number::default(); 16];
            even.plus(odd).store(lanes.as_mut_ptr());
            for half in [8, 4, 2, 1] {
                for lane in 0..if half < V::WIDTH { half } else { 0 } {
                    lanes[lane] = lanes[lane].plus(lanes[lane + half]);
                }
            }
            let target = c.start.add(first + j);
            *target = adds.map_or(lanes[0], |factor| lanes[0].times_plus(factor, *target));
        }
    }
}

#[inline(always)]
unsafe fn pack<V: Lanes>(
    b: Matrix<V::Number>,
    depth: usize,
    columns: usize,
    panels: *mut V::Number,
) {
    let (width, panel) = (V::WIDTH, 2 * V::WIDTH);
    let place = |k: usize, column: usize| {
        panels.wrapping_add(column / panel * panel * depth + k * panel + column % panel)
    };
    let whole = columns / width * width;
    // SAFETY: reads stay in `depth` by `columns`, and writes in the panels that those round up to.
    unsafe {
        if b.across == 1 {
            // Rows go in small groups, so that reads run along them while writes fill whole lines.
            for first in (0..depth).step_by(8) {
                let rows = first..depth.min(first + 8);
                for column in (0..whole).step_by(width) {
                    for k in rows.clone() {
                        V::load(b.from(k, column).start).store(place(k, column));
                    }
                }
                for k in if whole < columns { rows } else { 0..0 } {
                    V::load_first(b.from(k, whole).start, columns - whole).store(place(k, whole));
                }
            }
            return;
        }
        for column in (0..columns).step_by(width) {
            let squared = if b.down == 1 && column < whole { depth / width * width } else { 0 };
            for k in (0..squared).step_by(width) {
                V::transpose(b.from(k, column).start, b.across, place(k, column), panel);
            }
            for k in squared..depth {
                V::splat(V::Number::default()).store(place(k, column));
                for j in 0..width.min(columns - column) {
                    *place(k, column).add(j) = *b.from(k, column + j).start;
                }
            }
        }
    }
}

macro_rules! kernels {
    ($lanes:ty, $number:ty $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn tiles_of<const ROWS: usize, const VECTORS: usize>(work: &Tiles<$number>) {
            // SAFETY: the caller's promise is passed on.
            unsafe { tiles::<$lanes, ROWS, VECTORS>(work) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn dots_of(work: &Tiles<$number>) {
            // SAFETY: as above.
            unsafe { dots::<$lanes>(work) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn pack_of(b: Matrix<$number>, depth: usize, columns: usize, panels: *mut $number) {
            // SAFETY: as above.
            unsafe { pack::<$lanes>(b, depth, columns, panels) }
        }
        Kernels {
            width: <$lanes>::WIDTH,
            wider: None,
            tiles: [
                [tiles_of::<1, 1>, tiles_of::<1, 2>],
                [tiles_of::<2, 1>, tiles_of::<2, 2>],
                [tiles_of::<3, 1>, tiles_of::<3, 2>],
                [tiles_of::<4, 1>, tiles_of::<4, 2>],
                [tiles_of::<5, 1>, tiles_of::<5, 2>],
                [tiles_of::<6, 1>, tiles_of::<6, 2>],
            ],
            row: tiles_of::<1, ROW_VECTORS>,
            dots: dots_of,
            pack: pack_of,
        }
    }};
}

pub static PORTABLE_F32: Kernels<f32> = kernels!([f32; 4], f32);
/// Cuts products as AVX-512's kernels do, on any processor.
#[cfg(test)]
pub static PORTABLE_F32_AND_WIDER: Kernels<f32> =
    Kernels { wider: Some(&kernels!([f32; 16], f32)), ..PORTABLE_F32 };
pub static PORTABLE_F64: Kernels<f64> = kernels!([f64; 2], f64);
static PORTABLE_U32: Kernels<u32> = kernels!([u32; 4], u32);
pub static U64: Kernels<u64> = kernels!([u64; 1], u64);

/// The fastest kernels for 32-bit integers that this processor runs.
pub fn integers() -> &'static Kernels<u32> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        static U32: Kernels<u32> = kernels!(__m256i, u32, "avx2");
        return &U32;
    }
    &PORTABLE_U32
}

type Floats = (&'static Kernels<f32>, &'static Kernels<f64>);

#[cfg(target_arch = "x86_64")]
pub static AVX2: Floats = (&kernels!(__m256, f32, "avx2,fma"), &kernels!(__m256d, f64, "avx2,fma"));
#[cfg(target_arch = "x86_64")]
static AVX512: Floats = (
    &Kernels { wider: Some(&kernels!(__m512, f32, "avx512f")), ..*AVX2.0 },
    &Kernels { wider: Some(&kernels!(__m512d, f64, "avx512f")), ..*AVX2.1 },
);

/// The fastest float kernels that this processor runs.
pub fn floats() -> Floats {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        return if is_x86_feature_detected!("avx512f") { AVX512 } else { AVX2 };
    }
    (&PORTABLE_F32, &PORTABLE_F64)
}
