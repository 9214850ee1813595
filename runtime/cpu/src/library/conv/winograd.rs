//! Winograd's F(2×2, 3×3): a tile of 2 by 2 features takes 16 multiplications in place of 36.
//!
//! ```text
//! features = Aᵀ [(Bᵀ image B) ⊙ (G kernel Gᵀ)] A
//! kernel   = Gᵀ [(Bᵀ image B) ⊙ (A features Aᵀ)] G
//! ```
//!
//! Summed over channels or over tiles, each of the 16 *points* of a bracket is a matrix product.
//! The transforms only add and halve, so small integers stay exact, and a feature depends on no pixel
//! outside its window. They would make NaN of an infinity, so they tell whether all is finite.

use super::layer::odd_pitch;
use super::vectors::{Floats, LINE, vectorized};
use super::view::{CHANNEL, COLUMN, GROUP, OUTER, ROW, View};
use crate::library::matmul::{Matrix, prefetch};

pub const TILE: usize = 2;
pub const POINTS: usize = 16;

/// A matrix for each point, whose columns are channels.
#[derive(Clone, Copy)]
pub struct Points {
    start: *mut f32,
    pitch: usize,
    step: usize,
}

impl Points {
    pub fn room(rows: usize, pitch: usize) -> usize {
        POINTS * odd_pitch(rows * pitch)
    }

    pub fn new(start: *mut f32, rows: usize, pitch: usize) -> Self {
        Self { start, pitch, step: odd_pitch(rows * pitch) }
    }

    pub fn matrix(&self, point: usize) -> Matrix<f32> {
        let start = self.start.wrapping_add(point * self.step);
        Matrix { start, down: self.pitch as isize, across: 1 }
    }

    /// The first nine, as the taps of a kernel.
    pub fn as_kernel(&self, sizes: [usize; 5]) -> View {
        let step = self.step as isize;
        View { start: self.start, sizes, strides: [0, self.pitch as isize, 3 * step, step, 1] }
    }

    #[inline(always)]
    fn square(&self, row: usize, channel: usize) -> Square {
        let (start, step) =
            (self.start.wrapping_add(row * self.pitch + channel), self.step as isize);
        Square { start, down: 4 * step, across: step }
    }
}

/// A vector at each of some rows and columns.
#[derive(Clone, Copy)]
struct Square {
    start: *mut f32,
    down: isize,
    across: isize,
}

impl Square {
    #[inline(always)]
    fn of(view: &View, start: *mut f32) -> Self {
        Self { start, down: view.strides[ROW], across: view.strides[COLUMN] }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut f32 {
        self.start.wrapping_offset(row as isize * self.down + column as isize * self.across)
    }
}

/// Multiplies `$from` by `$from` vectors by a matrix on both sides, giving `$to` by `$to`.
macro_rules! transforms {
    ($($name:ident($from:literal => $to:literal) $x:pat => $y:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name<V: Floats>(source: Square, lanes: usize) -> [[V; $to]; $to] {
            // SAFETY: the caller has `V`, and so many lanes of each vector.
            unsafe {
                let zero = V::splat(0.0);
                let (mut halfway, mut result) = ([[zero; $from]; $to], [[zero; $to]; $to]);
                for column in 0..$from {
                    let mut line = [zero; $from];
                    for (row, x) in line.iter_mut().enumerate() {
                        *x = V::load_first(source.at(row, column), lanes);
                    }
                    let $x = line;
                    for (row, y) in halfway.iter_mut().zip($y) {
                        row[column] = y;
                    }
                }
                for (row, &$x) in result.iter_mut().zip(&halfway) {
                    *row = $y;
                }
                result
            }
        }
    )*};
}

transforms! {
    by_b_transposed(4 => 4) [a, b, c, d] => [a.less(c), b.plus(c), c.less(b), d.less(b)];
    by_g(3 => 4) [a, b, c] => [a, a.plus(c).plus(b).halved(), a.plus(c).less(b).halved(), c];
    by_a_transposed(4 => 2) [a, b, c, d] => [a.plus(b.plus(c)), d.plus(b.less(c))];
    by_a(2 => 4) [a, b] => [a, a.plus(b), a.less(b), b];
    by_g_transposed(4 => 3) [a, b, c, d] =>
        [a.plus(b.plus(c).halved()), b.less(c).halved(), d.plus(b.plus(c).halved())];
}

#[inline(always)]
unsafe fn store_points<V: Floats>(points: [[V; 4]; 4], target: Square) {
    for (row, line) in points.iter().enumerate() {
        for (column, x) in line.iter().enumerate() {
            // SAFETY: the caller has `V`, and the rows of points have room for whole vectors.
            unsafe { x.store(target.at(row, column)) };
        }
    }
}

/// Stores the first `rows` and `columns`. Returns zeros if all the values are finite.
#[inline(always)]
unsafe fn store_results<V: Floats, const N: usize>(
    results: [[V; N]; N],
    target: Square,
    [rows, columns, lanes]: [usize; 3],
) -> V {
    // SAFETY: the caller has `V`, and room for so many rows, columns and lanes.
    unsafe {
        let mut total = V::splat(-0.0);
        for (row, line) in results.iter().enumerate() {
            for (column, &x) in line.iter().enumerate() {
                total = total.plus(x);
                if row < rows && column < columns {
                    x.store_first(target.at(row, column), lanes);
                }
            }
        }
        total.less(total)
    }
}

#[inline(always)]
unsafe fn is_zero<V: Floats>(x: V) -> bool {
    let mut lanes = [0.0; LINE];
    // SAFETY: the caller has `V`, which is no longer than a line.
    unsafe { x.store(lanes.as_mut_ptr()) };
    lanes.iter().all(|&lane| lane == 0.0)
}

/// Whether a tap is all zeros, as in a causal layer. The pixels that it hides would show in the
/// rounding of the transforms.
///
/// # Safety
/// The kernel must be readable.
pub unsafe fn is_masked(kernel: View) -> bool {
    let is_empty = |group: usize, tap: usize| {
        let own = kernel.part(GROUP, group..group + 1);
        (0..own.sizes[OUTER]).all(|input| {
            let start = own.at(input, tap / 3, tap % 3);
            // SAFETY: these are the outputs of one input and tap.
            (0..own.sizes[CHANNEL] as isize)
                .all(|output| unsafe { *start.offset(output * own.strides[CHANNEL]) } == 0.0)
        })
    };
    (0..kernel.sizes[GROUP]).any(|group| (0..9).any(|tap| is_empty(group, tap)))
}

/// The tiles of some features.
pub fn tiles(features: &View) -> usize {
    let [_, examples, rows, columns, _] = features.sizes;
    examples * rows.div_ceil(TILE) * columns.div_ceil(TILE)
}

/// Runs `$body` for each tile in turn, with the place of its first pixel and its number.
macro_rules! for_each_tile {
    ($features:expr, |$example:ident, $row:ident, $column:ident, $tile:ident| $body:block) => {
        let mut $tile = 0;
        for $example in 0..$features.sizes[OUTER] {
            for $row in (0..$features.sizes[ROW]).step_by(TILE) {
                for $column in (0..$features.sizes[COLUMN]).step_by(TILE) {
                    $body
                    $tile += 1;
                }
            }
        }
    };
}

vectorized! {
    /// Gives the points a row for each tile of `features`, from the band that those see.
    pub unsafe fn from_image<V>(band: View, features: View, points: Points) {
        for_each_tile!(features, |example, row, column, tile| {
            for channel in (0..band.sizes[CHANNEL]).step_by(V::WIDTH) {
                let source = Square::of(&band, band.at(example, row, column).add(channel));
                store_points(by_b_transposed::<V>(source, V::WIDTH), points.square(tile, channel));
            }
        });
    }
}

vectorized! {
    /// Gives the points a row for each tile. The features have whole tiles, and channels together.
    pub unsafe fn from_features<V>(features: View, points: Points) {
        let channels = features.sizes[CHANNEL];
        for_each_tile!(features, |example, row, column, tile| {
            for channel in (0..channels).step_by(V::WIDTH) {
                let source = Square::of(&features, features.at(example, row, column).add(channel));
                let lanes = V::WIDTH.min(channels - channel);
                store_points(by_a::<V>(source, lanes), points.square(tile, channel));
            }
        });
    }
}

vectorized! {
    /// Gives the points a row for each input. The kernel has its outputs together, and may be
    /// [the points themselves](Points::as_kernel).
    pub unsafe fn from_kernel<V>(kernel: View, points: Points) {
        let outputs = kernel.sizes[CHANNEL];
        for input in 0..kernel.sizes[OUTER] {
            for output in (0..outputs).step_by(V::WIDTH) {
                let coming = Square::of(&kernel, kernel.at(input + 3, 0, 0).wrapping_add(output));
                (0..9).for_each(|tap| prefetch(coming.at(tap / 3, tap % 3)));
                let source = Square::of(&kernel, kernel.at(input, 0, 0).add(output));
                let lanes = V::WIDTH.min(outputs - output);
                store_points(by_g::<V>(source, lanes), points.square(input, output));
            }
        }
    }
}

vectorized! {
    /// Undoes the tiles of features that have their channels together. Returns whether all is finite.
    pub unsafe fn to_features<V>(points: Points, features: View) -> bool {
        let ([_, _, rows, columns, channels], mut faults) = (features.sizes, V::splat(0.0));
        for_each_tile!(features, |example, row, column, tile| {
            for channel in (0..channels).step_by(V::WIDTH) {
                let lanes = V::WIDTH.min(channels - channel);
                let results = by_a_transposed::<V>(points.square(tile, channel), lanes);
                let target = Square::of(&features, features.at(example, row, column).add(channel));
                let kept = [rows - row, columns - column, lanes];
                faults = faults.plus(store_results(results, target, kept));
            }
        });
        is_zero(faults)
    }
}

vectorized! {
    /// Undoes [`from_kernel`], as its transpose. Returns whether all is finite.
    pub unsafe fn to_kernel<V>(points: Points, kernel: View) -> bool {
        let (outputs, mut faults) = (kernel.sizes[CHANNEL], V::splat(0.0));
        for input in 0..kernel.sizes[OUTER] {
            for output in (0..outputs).step_by(V::WIDTH) {
                let lanes = V::WIDTH.min(outputs - output);
                let results = by_g_transposed::<V>(points.square(input, output), lanes);
                let target = Square::of(&kernel, kernel.at(input, 0, 0).add(output));
                faults = faults.plus(store_results(results, target, [3, 3, lanes]));
            }
        }
        is_zero(faults)
    }
}
