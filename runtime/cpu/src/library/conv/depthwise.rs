//! Layers in which each channel has a kernel to itself. Vectors run along the channels.

use super::vectors::{Floats, vectorized};
use super::view::{CHANNEL, COLUMN, OUTER, ROW, View};

/// `N` neighbouring features of one vector of channels.
#[inline(always)]
unsafe fn neighbours<V: Floats, const N: usize>(
    [seen, weights, features]: [*mut f32; 3],
    [seen_step, tap_step, feature_step]: [isize; 3],
    offsets: &[isize],
    lanes: usize,
) {
    // SAFETY: the caller has `V`, and what `features` asks for.
    unsafe {
        let mut sums = [V::splat(0.0); N];
        for (tap, &offset) in (0..).zip(offsets) {
            let weight = V::load(weights.offset(tap * tap_step));
            for (at, sum) in (0..).zip(&mut sums) {
                *sum = V::load(seen.offset(offset + at * seen_step)).times_plus(weight, *sum);
            }
        }
        for (at, sum) in (0..).zip(sums) {
            sum.store_first(features.offset(at * feature_step), lanes);
        }
    }
}

vectorized! {
    /// `seen` is what the first tap sees of a band, and the others are `offsets` from it. The
    /// weights are in [`View::taps`]. All three have their channels together.
    pub unsafe fn features<V>(seen: View, offsets: &[isize], weights: View, features: View) {
        let [_, examples, rows, columns, channels] = features.sizes;
        let steps = [seen.strides[COLUMN], weights.strides[COLUMN], features.strides[COLUMN]];
        for example in 0..examples {
            for row in 0..rows {
                let mut column = 0;
                while column < columns {
                    // Few sums would wait for each other, so the last are not left alone.
                    let left = columns - column;
                    let count = left.div_ceil(left.div_ceil(8));
                    let (from, to) = (seen.at(example, row, column), features.at(example, row, column));
                    for channel in (0..channels).step_by(V::WIDTH) {
                        let starts = [from.add(channel), weights.start.add(channel), to.add(channel)];
                        let lanes = V::WIDTH.min(channels - channel);
                        macro_rules! of {
                            ($($count:literal)*) => {
                                match count {
                                    $($count => neighbours::<V, $count>(starts, steps, offsets, lanes),)*
                                    _ => neighbours::<V, 8>(starts, steps, offsets, lanes),
                                }
                            };
                        }
                        of!(1 2 3 4 5 6 7);
                    }
                    column += count;
                }
            }
        }
    }
}

/// Adds to the totals of `N` taps of one vector of channels, for one row of features.
#[inline(always)]
unsafe fn add_taps<V: Floats, const N: usize>(
    [seen, totals, features]: [*mut f32; 3],
    [seen_step, tap_step, feature_step]: [isize; 3],
    offsets: &[isize],
    [columns, lanes]: [usize; 2],
) {
    // SAFETY: the caller has `V`, and what `add_to_kernel` asks for.
    unsafe {
        let (mut sums, offsets) = ([V::splat(0.0); N], &offsets[..N]);
        for column in 0..columns as isize {
            let feature = V::load_first(features.offset(column * feature_step), lanes);
            for (sum, offset) in sums.iter_mut().zip(offsets) {
                *sum = V::load(seen.offset(column * seen_step + offset)).times_plus(feature, *sum);
            }
        }
        for (tap, sum) in (0..).zip(sums) {
            let total = totals.offset(tap * tap_step);
            V::load(total).plus(sum).store(total);
        }
    }
}

vectorized! {
    /// As [`features`], with the weights as totals that are added to.
    pub unsafe fn add_to_kernel<V>(seen: View, offsets: &[isize], totals: View, features: View) {
        let (columns, channels) = (features.sizes[COLUMN], features.sizes[CHANNEL]);
        let steps = [seen.strides[COLUMN], totals.strides[COLUMN], features.strides[COLUMN]];
        let together = offsets.len().div_ceil(offsets.len().div_ceil(9));
        for example in 0..features.sizes[OUTER] {
            for row in 0..features.sizes[ROW] {
                let (from, given) = (seen.at(example, row, 0), features.at(example, row, 0));
                for channel in (0..channels).step_by(V::WIDTH) {
                    let sizes = [columns, V::WIDTH.min(channels - channel)];
                    for (first, offsets) in (0..).step_by(together).zip(offsets.chunks(together)) {
                        let totals = totals.start.offset(first * steps[1]);
                        let starts = [from.add(channel), totals.add(channel), given.add(channel)];
                        macro_rules! of {
                            ($($count:literal)*) => {
                                match offsets.len() {
                                    $($count => add_taps::<V, $count>(starts, steps, offsets, sizes),)*
                                    _ => add_taps::<V, 9>(starts, steps, offsets, sizes),
                                }
                            };
                        }
                        of!(1 2 3 4 5 6 7 8);
                    }
                }
            }
        }
    }
}
