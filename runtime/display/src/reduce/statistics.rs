//! Two passes: counts, extremes and the sum; then the deviation and histogram, which need them.

use super::block::{self, BLOCK, CompensatedSum, NO_RANGE};
use crate::host::Source;
use crate::summary::{Finite, Kind, Tally};

const BINS: usize = 64;

/// What the first pass learns.
pub struct Census {
    pub finite: usize,
    /// The least and greatest finite value.
    pub range: [f64; 2],
    /// Of the finite values. It may have overflowed.
    sum: f64,
    pub nan: Option<Tally>,
    pub positive_infinity: Option<Tally>,
    pub negative_infinity: Option<Tally>,
}

impl Census {
    pub fn take(source: &Source) -> Self {
        let (mut finite, mut range, mut sum) = (0, NO_RANGE, CompensatedSum::default());
        let (mut nan, mut positive_infinity, mut negative_infinity) = (None, None, None);
        block::for_each(source, 0..source.len(), |start, values| {
            let mut block_sum = block::sum_of(values, |x| x);
            let kept: &[f64] = if block_sum.is_finite() {
                values
            } else {
                tally(&mut nan, start, values, f64::is_nan);
                tally(&mut positive_infinity, start, values, |x| x == f64::INFINITY);
                tally(&mut negative_infinity, start, values, |x| x == f64::NEG_INFINITY);
                let kept = block::retain_finite(values);
                block_sum = block::sum_of(kept, |x| x);
                kept
            };
            finite += kept.len();
            sum.add(block_sum);
            block::widen(&mut range, kept);
        });
        Self { finite, range, sum: sum.value(), nan, positive_infinity, negative_infinity }
    }

    /// A power of two that brings the largest magnitude near one. Multiplying by it is exact, and
    /// afterwards sums, differences and squares neither overflow nor vanish.
    pub fn scale(&self) -> f64 {
        let largest = self.range[0].abs().max(self.range[1].abs());
        2.0_f64.powi(-(largest.log2().clamp(-1000.0, 1000.0) as i32))
    }

    /// Undoes `scale` on a mean, which rounding may have carried just outside the range.
    pub fn unscale_mean(&self, scaled: f64, scale: f64) -> f64 {
        (scaled / scale).max(self.range[0]).min(self.range[1])
    }
}

fn tally(tally: &mut Option<Tally>, start: usize, values: &[f64], is: impl Fn(f64) -> bool) {
    let count = values.iter().filter(|&&x| is(x)).count();
    if let Some(tally) = tally {
        tally.count += count;
    } else if count > 0 {
        *tally = values.iter().position(|&x| is(x)).map(|at| Tally { count, first: start + at });
    }
}

pub fn finite(source: &Source, census: &Census) -> Option<Finite> {
    if census.finite == 0 {
        return None;
    }
    let count = census.finite as f64;
    let scale = census.scale();
    let mut mean = rough_mean(source, census, scale);
    let center = mean * scale;
    let (mut drift, mut squares) = (CompensatedSum::default(), CompensatedSum::default());
    let mut histogram = Histogram::new(source.elements.kind(), census);
    // Rounding in the first pass only shows when the values huddle far from zero.
    let one_signed = census.range[0] > 0.0 || census.range[1] < 0.0;
    let all_finite = census.finite == source.len();
    block::for_each(source, 0..source.len(), |_, values| {
        let values = if all_finite { values } else { block::retain_finite(values) };
        if one_signed {
            drift.add(block::sum_of(values, |x| x * scale - center));
        }
        squares.add(block::sum_of(values, |x| (x * scale - center) * (x * scale - center)));
        histogram.add(values);
    });
    let drift = drift.value() / count;
    if one_signed {
        mean = census.unscale_mean(center + drift, scale);
    }
    let variance = (squares.value() / count - drift * drift).max(0.0);
    let [min, max] = source.exact_range(census.range);
    Some(Finite {
        count: census.finite,
        min,
        max,
        mean,
        deviation: (variance.sqrt() / scale).min(f64::MAX),
        histogram: histogram.counts(),
    })
}

fn rough_mean(source: &Source, census: &Census, scale: f64) -> f64 {
    let count = census.finite as f64;
    // If the first sum overflowed or all but cancelled, add again, one element at a time.
    if census.sum.is_finite() && (census.sum / count * scale).abs() > 1e-11
        || census.range[0] == census.range[1]
    {
        return census.unscale_mean(census.sum / count, 1.0);
    }
    let mut sum = CompensatedSum::default();
    block::for_each(source, 0..source.len(), |_, values| {
        block::retain_finite(values).iter().for_each(|x| sum.add(x * scale));
    });
    census.unscale_mean(sum.value() / count, scale)
}

struct Histogram {
    bins: usize,
    scale: f64,
    scaled_min: f64,
    bins_per_unit: f64,
    /// Neighbours count in separate tables, so a run of equal values does not wait on one counter.
    /// Any byte is a valid index.
    tables: [[usize; 256]; 4],
}

impl Histogram {
    fn new(kind: Kind, census: &Census) -> Self {
        let ([min, max], scale) = (census.range, census.scale());
        // Few values in many bins show no shape.
        let most = (census.finite.isqrt() * 3 / 2).clamp(8, BINS) as f64;
        let (bins, bins_per_unit) = if min == max {
            (1, 0.0)
        } else if matches!(kind, Kind::Bool | Kind::Integer) {
            // Bins that covered unequal numbers of integers would draw a comb.
            let values = max - min + 1.0;
            let width = if values <= BINS as f64 { 1.0 } else { (values / most).ceil() };
            ((values / width).ceil() as usize, 1.0 / (width * scale))
        } else {
            (most as usize, most / (max * scale - min * scale))
        };
        Self { bins, scale, scaled_min: min * scale, bins_per_unit, tables: [[0; 256]; 4] }
    }

    fn add(&mut self, values: &[f64]) {
        let mut bins = [0; BLOCK];
        let bins = &mut bins[..values.len()];
        let Self { scale, scaled_min, bins_per_unit, .. } = *self;
        block::whole_parts(bins, values, move |x| (x * scale - scaled_min) * bins_per_unit);
        let (chunks, tail) = bins.as_chunks::<4>();
        for chunk in chunks {
            for (table, &bin) in self.tables.iter_mut().zip(chunk) {
                table[usize::from(bin as u8)] += 1;
            }
        }
        for &bin in tail {
            self.tables[0][usize::from(bin as u8)] += 1;
        }
    }

    fn counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.bins];
        for table in &self.tables {
            for (bin, count) in table.iter().enumerate() {
                // The maximum lies on the last bin's upper edge.
                counts[bin.min(self.bins - 1)] += count;
            }
        }
        counts
    }
}
