//! Loops over one cache-sized block of `f64`, written in lanes so that they vectorise.

use std::ops::Range;

use multiversion::multiversion;

use crate::array::ElementSource;

/// Elements per block. Short blocks let the processor fetch the next while it works on this one.
pub const BLOCK: usize = 256;
const LANES: usize = 16;

/// Calls `visit` with the position and values of each block of `range`.
pub fn for_each(
    source: &ElementSource,
    range: Range<usize>,
    mut visit: impl FnMut(usize, &mut [f64]),
) {
    let mut buffer = [0.0; BLOCK];
    for start in range.clone().step_by(BLOCK) {
        let block = &mut buffer[..BLOCK.min(range.end - start)];
        source.load(start, block);
        visit(start, block);
    }
}

/// Folds into independent accumulators, which also keeps each chain of roundings short.
#[inline(always)]
fn fold_lanes(values: &[f64], start: f64, step: impl Fn(f64, f64) -> f64) -> [f64; LANES] {
    let mut lanes = [start; LANES];
    let (chunks, tail) = values.as_chunks::<LANES>();
    for chunk in chunks {
        lanes = std::array::from_fn(|lane| step(lanes[lane], chunk[lane]));
    }
    for &value in tail {
        lanes[0] = step(lanes[0], value);
    }
    lanes
}

#[multiversion(targets("x86_64+avx2"))]
pub fn sum_of<F: Fn(f64) -> f64>(values: &[f64], term: F) -> f64 {
    fold_lanes(values, 0.0, |sum, x| sum + term(x)).iter().sum()
}

/// Widens `range` to cover `values`, none of which is NaN.
#[multiversion(targets("x86_64+avx2"))]
pub fn widen(range: &mut [f64; 2], values: &[f64]) {
    // Bare comparisons are one instruction each; `f64::min` also has to handle NaN.
    let lower = |a: f64, b: f64| if a < b { a } else { b };
    let higher = |a: f64, b: f64| if a > b { a } else { b };
    let (lows, highs) = (fold_lanes(values, range[0], lower), fold_lanes(values, range[1], higher));
    *range = [lows.into_iter().fold(range[0], lower), highs.into_iter().fold(range[1], higher)];
}

/// Adds `values * scale` to `sums`, place by place.
#[multiversion(targets("x86_64+avx2"))]
pub fn accumulate(sums: &mut [f64], values: &[f64], scale: f64) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += value * scale;
    }
}

/// The whole part of each value's `position`, which must lie from 0 to 255.
#[multiversion(targets("x86_64+avx2"))]
pub fn whole_parts<F: Fn(f64) -> f64>(out: &mut [u32], values: &[f64], position: F) {
    // Adding 2^8 leaves the whole part in the mantissa's top byte. Unlike a saturating cast, this
    // vectorises. The nudge keeps a position that rounding left just short of a whole number.
    const SHIFT: f64 = 256.0 + 1e-12;
    for (whole, &x) in out.iter_mut().zip(values) {
        *whole = ((position(x) + SHIFT).to_bits() >> 44) as u32 & 255;
    }
}

/// The range that covers nothing yet.
pub const NO_RANGE: [f64; 2] = [f64::INFINITY, f64::NEG_INFINITY];

/// `values`, with `stand_in` for those that are not finite. In place, this would compile to masked
/// stores, which are slow on AMD's processors.
#[multiversion(targets("x86_64+avx2"))]
pub fn finite_or<'a>(values: &[f64], stand_in: f64, out: &'a mut [f64; BLOCK]) -> &'a [f64] {
    for (slot, &value) in out.iter_mut().zip(values) {
        *slot = if value.is_finite() { value } else { stand_in };
    }
    &out[..values.len()]
}

/// Moves the finite values to the front, and returns them.
pub fn retain_finite(values: &mut [f64]) -> &[f64] {
    if sum_of(values, |x| x).is_finite() {
        return values;
    }
    let mut kept = 0;
    for at in 0..values.len() {
        let value = values[at];
        values[kept] = value;
        kept += usize::from(value.is_finite());
    }
    &values[..kept]
}

/// A sum that carries its own rounding error.
#[derive(Default)]
pub struct CompensatedSum {
    sum: f64,
    error: f64,
}

impl CompensatedSum {
    pub fn add(&mut self, term: f64) {
        let sum = self.sum + term;
        let absorbed = sum - self.sum;
        self.error += (self.sum - (sum - absorbed)) + (term - absorbed);
        self.sum = sum;
    }

    /// Two numbers that add up to it, to carry into another sum without rounding.
    pub fn parts(&self) -> [f64; 2] {
        [self.sum, self.error]
    }

    pub fn value(&self) -> f64 {
        self.sum + self.error
    }
}
