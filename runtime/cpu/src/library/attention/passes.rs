//! The vector loops between the products.
//!
//! A tile has a row for each key and a lane for each query. So the maximum and the sum of a softmax
//! run down the lanes, and never across a vector.

use std::f64::consts::{LN_2, LOG2_E};

use super::lanes::{Real, RealLanes};
use super::{BLOCK, PerQuery};
use crate::library::matmul::Matrix;
use crate::math::{EXP, LN_2_REMAINDER};

/// Dense rows of whole vectors.
#[derive(Clone, Copy)]
pub struct Tile<T> {
    pub start: *mut T,
    pub rows: usize,
    pub lanes: usize,
}

impl<T> Tile<T> {
    pub fn matrix(self) -> Matrix<T> {
        Matrix { start: self.start, down: self.lanes as isize, across: 1 }
    }
}

/// The softmax of each query over the keys so far.
#[derive(Clone, Copy)]
pub struct Running<T> {
    /// The greatest score, but never minus infinity, which would make a NaN of an equal score.
    pub peak: PerQuery<T>,
    /// The sum of `exp(score - peak)`.
    pub total: PerQuery<T>,
    /// What the last tile's rise of the peak has multiplied the earlier weights by.
    pub decay: PerQuery<T>,
}

impl<T: Real> Running<T> {
    pub fn new() -> Self {
        Self { peak: [T::LOWEST; BLOCK], total: [T::default(); BLOCK], decay: [T::ONE; BLOCK] }
    }
}

/// For each row of a tile, a bit for each query that sees its key. `None` if all see all.
pub type Seen<'a> = Option<&'a [u64]>;

#[inline(always)]
unsafe fn number<V: RealLanes>(x: f64) -> V {
    // SAFETY: the caller has the instructions.
    unsafe { V::splat(V::Number::of(x)) }
}

/// For arguments that are not positive. NaN stays NaN.
#[inline(always)]
unsafe fn exp<V: RealLanes>(x: V) -> V {
    let column = V::Number::COLUMN;
    let rounder = (3u64 << (V::Number::MANTISSA_BITS - 1)) + u64::from(V::Number::EXPONENT_BIAS);
    // SAFETY: the caller has the instructions.
    unsafe {
        let x = number::<V>(V::Number::UNDERFLOW).greater(x);
        let rounded = x.times_plus(number(LOG2_E), number(rounder as f64));
        let n = rounded.minus(number(rounder as f64));
        let r = n.times_plus(number(-LN_2_REMAINDER[column]), n.times_plus(number(-LN_2), x));
        let last = EXP[column].len() - 1;
        let mut y = number::<V>(EXP[column][last]);
        for power in (0..last).rev() {
            y = y.times_plus(r, number(EXP[column][power]));
        }
        y.times_plus(r, number(1.0)).times_plus(r, number(1.0)).times(rounded.shifted())
    }
}

/// Turns scores into weights, which are not yet divided by their total. Hidden scores count as `fill`.
#[inline(always)]
unsafe fn weigh<V: RealLanes>(
    tile: Tile<V::Number>,
    seen: Seen<'_>,
    fill: V::Number,
    running: &mut Running<V::Number>,
) {
    // SAFETY: the caller has the tile, whose lanes are whole vectors and at most a block.
    unsafe {
        for lane in (0..tile.lanes).step_by(V::WIDTH) {
            let at = |row: usize| tile.start.add(row * tile.lanes + lane);
            let old = V::load(running.peak.as_ptr().add(lane));
            let mut peaks = [old; 2];
            if let Some(seen) = seen {
                for (row, bits) in seen.iter().enumerate() {
                    let score = V::load(at(row)).where_set(bits >> lane, V::splat(fill));
                    score.store(at(row));
                    peaks = [peaks[1], score.greater(peaks[0])];
                }
            } else {
                for row in 0..tile.rows {
                    peaks = [peaks[1], V::load(at(row)).greater(peaks[0])];
                }
            }
            let (peak, mut sum) = (peaks[0].greater(peaks[1]), number::<V>(0.0));
            for row in 0..tile.rows {
                let weight = exp(V::load(at(row)).minus(peak));
                weight.store(at(row));
                sum = sum.plus(weight);
            }
            let (decay, total) = (exp(old.minus(peak)), running.total.as_mut_ptr().add(lane));
            V::load(total).times_plus(decay, sum).store(total);
            peak.store(running.peak.as_mut_ptr().add(lane));
            decay.store(running.decay.as_mut_ptr().add(lane));
        }
    }
}

/// Multiplies each lane by its factor.
#[inline(always)]
unsafe fn scale<V: RealLanes>(tile: Tile<V::Number>, factors: &PerQuery<V::Number>) {
    // SAFETY: as for `weigh`.
    unsafe {
        for lane in (0..tile.lanes).step_by(V::WIDTH) {
            let factor = V::load(factors.as_ptr().add(lane));
            for row in 0..tile.rows {
                let at = tile.start.add(row * tile.lanes + lane);
                V::load(at).times(factor).store(at);
            }
        }
    }
}

/// Adds each lane's sum of weights times their cotangents to `sums`, which decay as the weights have.
#[inline(always)]
unsafe fn correlate<V: RealLanes>(
    [weights, cotangents]: [Tile<V::Number>; 2],
    running: &Running<V::Number>,
    sums: &mut PerQuery<V::Number>,
) {
    // SAFETY: as for `weigh`, with two tiles of one shape.
    unsafe {
        for lane in (0..weights.lanes).step_by(V::WIDTH) {
            let mut parts = [number::<V>(0.0); 4];
            for row in 0..weights.rows {
                let at = row * weights.lanes + lane;
                let (weight, cotangent) = (weights.start.add(at), cotangents.start.add(at));
                let part = V::load(weight).times_plus(V::load(cotangent), parts[0]);
                parts = [parts[1], parts[2], parts[3], part];
            }
            let sum = parts[0].plus(parts[1]).plus(parts[2].plus(parts[3]));
            let (decay, total) = (running.decay.as_ptr().add(lane), sums.as_mut_ptr().add(lane));
            V::load(total).times_plus(V::load(decay), sum).store(total);
        }
    }
}

/// What the derivative of a softmax needs to know of all its keys.
pub struct Settled<T> {
    pub peak: PerQuery<T>,
    /// The reciprocal of the total.
    pub share: PerQuery<T>,
    /// The weighted mean of the weights' cotangents.
    pub mean: PerQuery<T>,
}

/// Turns weights that were taken against an earlier `peak` into the softmax, and their cotangents
/// into those of the scores.
#[inline(always)]
unsafe fn pull<V: RealLanes>(
    [weights, cotangents]: [Tile<V::Number>; 2],
    seen: Seen<'_>,
    peak: &PerQuery<V::Number>,
    settled: &Settled<V::Number>,
) {
    // SAFETY: as for `correlate`.
    unsafe {
        for lane in (0..weights.lanes).step_by(V::WIDTH) {
            let rise =
                V::load(peak.as_ptr().add(lane)).minus(V::load(settled.peak.as_ptr().add(lane)));
            let factor = exp(rise).times(V::load(settled.share.as_ptr().add(lane)));
            let mean = V::load(settled.mean.as_ptr().add(lane));
            for row in 0..weights.rows {
                let at = row * weights.lanes + lane;
                let weight = V::load(weights.start.add(at)).times(factor);
                let mut pulled = V::load(cotangents.start.add(at)).minus(mean).times(weight);
                if let Some(seen) = seen {
                    pulled = pulled.where_set(seen.get_unchecked(row) >> lane, number(0.0));
                }
                weight.store(weights.start.add(at));
                pulled.store(cotangents.start.add(at));
            }
        }
    }
}

/// The greatest magnitude of so many numbers. It is infinite if any is NaN, or has no finite square.
#[inline(always)]
unsafe fn magnitude<V: RealLanes>(start: *const V::Number, count: usize) -> f64 {
    let mut found = [[V::Number::default(); BLOCK]; 2];
    // SAFETY: the caller has the numbers, and no vector is longer than a block.
    unsafe {
        let [mut peak, mut poison] = [number::<V>(0.0); 2];
        for at in (0..count).step_by(V::WIDTH) {
            let x = V::load_first(start.add(at), V::WIDTH.min(count - at));
            (peak, poison) = (x.times(x).greater(peak), poison.plus(x.minus(x)));
        }
        peak.store(found[0].as_mut_ptr());
        poison.store(found[1].as_mut_ptr());
    }
    let [peaks, poisons] = found.each_ref().map(|x| x[..V::WIDTH].iter().map(|&x| x.into()));
    if poisons.sum::<f64>() == 0.0 { peaks.fold(0.0, f64::max).sqrt() } else { f64::INFINITY }
}

/// Lists the passes once, for their table and for each instruction set's instances.
macro_rules! passes {
    ($($name:ident($($argument:ident: $ty:ty),*) $(-> $result:ty)?;)*) => {
        /// One instruction set's passes for one type.
        pub struct Passes<T> {
            $(pub $name: unsafe fn($($ty),*) $(-> $result)?,)*
        }

        impl<T: Real> Passes<T> {
            const fn portable<V: RealLanes<Number = T>>() -> Self {
                Self { $($name: $name::<V>,)* }
            }

            #[cfg(target_arch = "x86_64")]
            const fn avx2<V: RealLanes<Number = T>>() -> Self {
                $(#[target_feature(enable = "avx2,fma")]
                unsafe fn $name<T: Real, V: RealLanes<Number = T>>($($argument: $ty),*) $(-> $result)? {
                    // SAFETY: the caller's promise is passed on.
                    unsafe { self::$name::<V>($($argument),*) }
                })*
                Self { $($name: $name::<T, V>,)* }
            }

            #[cfg(target_arch = "x86_64")]
            const fn avx512<V: RealLanes<Number = T>>() -> Self {
                $(#[target_feature(enable = "avx512f,avx2,fma")]
                unsafe fn $name<T: Real, V: RealLanes<Number = T>>($($argument: $ty),*) $(-> $result)? {
                    // SAFETY: the caller's promise is passed on.
                    unsafe { self::$name::<V>($($argument),*) }
                })*
                Self { $($name: $name::<T, V>,)* }
            }
        }
    };
}

passes! {
    weigh(tile: Tile<T>, seen: Seen<'_>, fill: T, running: &mut Running<T>);
    scale(tile: Tile<T>, factors: &PerQuery<T>);
    correlate(tiles: [Tile<T>; 2], running: &Running<T>, sums: &mut PerQuery<T>);
    pull(tiles: [Tile<T>; 2], seen: Seen<'_>, peak: &PerQuery<T>, settled: &Settled<T>);
    magnitude(start: *const T, count: usize) -> f64;
}

/// The passes that this processor can run, for `f32` and `f64`, with the quickest last. They
/// follow the matrix kernels, whose vectors the tiles are padded to.
pub fn available() -> impl Iterator<Item = &'static (Passes<f32>, Passes<f64>)> {
    let portable = &const { (Passes::portable::<[f32; 4]>(), Passes::portable::<[f64; 2]>()) };
    #[cfg(target_arch = "x86_64")]
    let others = {
        use std::arch::x86_64::{__m256, __m256d, __m512, __m512d};

        use crate::library::matmul::ProductFloat;
        let bytes = f32::kernels().width * size_of::<f32>();
        [
            (bytes >= size_of::<__m256>())
                .then_some(&const { (Passes::avx2::<__m256>(), Passes::avx2::<__m256d>()) }),
            (bytes >= size_of::<__m512>())
                .then_some(&const { (Passes::avx512::<__m512>(), Passes::avx512::<__m512d>()) }),
        ]
    };
    #[cfg(not(target_arch = "x86_64"))]
    let others = [None];
    std::iter::once(portable).chain(others.into_iter().flatten())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::KernelRandom;

    /// The softmax of a random tile under a random mask, and then the scores' cotangents.
    fn pulled<T: Real>(passes: &Passes<T>) -> Vec<f64> {
        let (mut random, rows) = (KernelRandom(7), 37);
        let seen: Vec<_> = (0..rows).map(|_| random.bits()).collect();
        let mut numbers: Vec<_> =
            (0..2 * rows * BLOCK).map(|_| T::of(random.below(2000) as f64 / 99.0)).collect();
        let start = numbers.as_mut_ptr();
        let tiles =
            [0, rows * BLOCK].map(|at| Tile { start: start.wrapping_add(at), rows, lanes: BLOCK });
        let (mut running, mut sums) = (Running::new(), [T::default(); BLOCK]);
        // SAFETY: both tiles lie in `numbers`, and this processor runs the passes.
        unsafe {
            (passes.weigh)(tiles[0], Some(&seen), T::LOWEST, &mut running);
            (passes.correlate)(tiles, &running, &mut sums);
            let share = running.total.map(|total| T::ONE / total);
            let mean = std::array::from_fn(|lane| sums[lane] * share[lane]);
            (passes.pull)(
                tiles,
                Some(&seen),
                &running.peak,
                &Settled { peak: running.peak, share, mean },
            );
        }
        numbers.into_iter().map(Into::into).collect()
    }

    #[test]
    fn the_length_of_a_vector_changes_no_bit() {
        let results: Vec<_> = available().map(|x| [pulled(&x.0), pulled(&x.1)].concat()).collect();
        for result in &results[1..] {
            assert_eq!(result, &results[1]);
            // The portable passes may round their products.
            assert!(result.iter().zip(&results[0]).all(|(a, b)| (a - b).abs() < 1e-4));
        }
    }
}
