//! Two passes: counts, extremes and the sum; then the deviation and histogram, which need them.

use std::ops::Range;

use ferrax_ir::Result;

use super::SummaryOptions;
use super::block::{self, BLOCK, CompensatedSum, NO_RANGE};
use crate::array::ElementSource;
use crate::summary::{ElementKind, Finite, Occurrences};
use crate::view::StridedView;

const BINS: usize = 64;

/// The exact extremes, unless there is no element.
pub fn integer_range<T: Copy + Ord + Sync + Send + Into<i128>>(
    values: &[T],
    view: &StridedView,
    options: &SummaryOptions,
) -> Result<Option<[i128; 2]>> {
    let cover = |a: [T; 2], b: [T; 2]| [a[0].min(b[0]), a[1].max(b[1])];
    let pieces = options.map_pieces(view.len(), |piece| {
        view.runs(piece).flat_map(|(_, run)| run.places()).map(|at| [values[at]; 2]).reduce(cover)
    })?;
    Ok(pieces.into_iter().flatten().reduce(cover).map(|range| range.map(Into::into)))
}

/// What the first pass learns.
pub struct FirstPass {
    pub finite: usize,
    /// The least and greatest finite value.
    pub range: [f64; 2],
    /// Of the finite values. It may have overflowed.
    sum: f64,
    pub nan: Option<Occurrences>,
    pub positive_infinity: Option<Occurrences>,
    pub negative_infinity: Option<Occurrences>,
}

impl FirstPass {
    pub fn take(source: &ElementSource, options: &SummaryOptions) -> Result<Self> {
        let pieces = options.map_pieces(source.len(), |piece| Self::of_piece(source, piece))?;
        let mut whole = Self::of_piece(source, 0..0);
        for piece in &pieces {
            whole.finite += piece.finite;
            whole.range = [whole.range[0].min(piece.range[0]), whole.range[1].max(piece.range[1])];
            merge(&mut whole.nan, piece.nan);
            merge(&mut whole.positive_infinity, piece.positive_infinity);
            merge(&mut whole.negative_infinity, piece.negative_infinity);
        }
        whole.sum = total(pieces.iter().map(|piece| piece.sum));
        Ok(whole)
    }

    fn of_piece(source: &ElementSource, piece: Range<usize>) -> Self {
        let (mut range, mut sum) = (NO_RANGE, CompensatedSum::default());
        let (mut nan, mut positive_infinity, mut negative_infinity) = (None, None, None);
        let mut spare = [0.0; BLOCK];
        block::for_each(source, piece.clone(), |start, values| {
            let (mut block_sum, mut values) = (block::sum_of(values, |x| x), &*values);
            if !block_sum.is_finite() {
                let view = &source.view;
                merge(&mut nan, tally(view, start, values, f64::is_nan));
                merge(&mut positive_infinity, tally(view, start, values, |x| x == f64::INFINITY));
                merge(&mut negative_infinity, tally(view, start, values, |x| x == -f64::INFINITY));
                let Some(&stand_in) = values.iter().find(|x| x.is_finite()) else { return };
                block_sum = block::sum_of(values, |x| if x.is_finite() { x } else { 0.0 });
                values = block::finite_or(values, stand_in, &mut spare);
            }
            sum.add(block_sum);
            block::widen(&mut range, values);
        });
        let tallies = [nan, positive_infinity, negative_infinity].into_iter().flatten();
        let finite = piece.len() - tallies.map(|tally| tally.count).sum::<usize>();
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

/// Of the block at `start`.
fn tally(
    view: &StridedView,
    start: usize,
    values: &[f64],
    is: impl Fn(f64) -> bool,
) -> Option<Occurrences> {
    let count = block::sum_of(values, |x| if is(x) { 1.0 } else { 0.0 }) as usize;
    let firsts = view.runs(start..start + values.len()).filter_map(|(position, run)| {
        let at = values[position - start..][..run.count].iter().position(|&x| is(x))?;
        Some(view.row_major(position + at))
    });
    (count > 0).then(|| firsts.min())?.map(|first| Occurrences { count, first })
}

fn merge(tally: &mut Option<Occurrences>, more: Option<Occurrences>) {
    *tally = match (*tally, more) {
        (Some(a), Some(b)) => {
            Some(Occurrences { count: a.count + b.count, first: a.first.min(b.first) })
        }
        (a, b) => a.or(b),
    };
}

fn total(terms: impl Iterator<Item = f64>) -> f64 {
    let mut sum = CompensatedSum::default();
    terms.for_each(|term| sum.add(term));
    sum.value()
}

pub fn finite(
    source: &ElementSource,
    first_pass: &FirstPass,
    options: &SummaryOptions,
) -> Result<Option<Finite>> {
    if first_pass.finite == 0 {
        return Ok(None);
    }
    let count = first_pass.finite as f64;
    let (scale, kind) = (first_pass.scale(), source.elements.kind());
    let mut mean = rough_mean(source, first_pass, scale, options)?;
    let center = mean * scale;
    // Rounding in the first pass only shows when the values huddle far from zero.
    let one_signed = first_pass.range[0] > 0.0 || first_pass.range[1] < 0.0;
    // The mean stands in for what is not finite. It adds nothing to the sums, only to its own bin.
    let (others, mut stand_in) =
        (source.len() - first_pass.finite, Histogram::new(kind, first_pass));
    stand_in.add(&[mean]);
    let pieces = options.map_pieces(source.len(), |piece| {
        let (mut drift, mut squares) = (CompensatedSum::default(), CompensatedSum::default());
        let mut histogram = Histogram::new(kind, first_pass);
        let mut spare = [0.0; BLOCK];
        block::for_each(source, piece, |_, values| {
            let values =
                if others > 0 { block::finite_or(values, mean, &mut spare) } else { values };
            if one_signed {
                drift.add(block::sum_of(values, |x| x * scale - center));
            }
            squares.add(block::sum_of(values, |x| (x * scale - center) * (x * scale - center)));
            histogram.add(values);
        });
        (drift.value(), squares.value(), histogram.counts())
    })?;
    let drift = total(pieces.iter().map(|(drift, ..)| *drift)) / count;
    let squares = total(pieces.iter().map(|(_, squares, _)| *squares));
    if one_signed {
        mean = first_pass.unscale_mean(center + drift, scale);
    }
    let variance = (squares / count - drift * drift).max(0.0);
    let [min, max] = source.exact_range(first_pass.range);
    let in_bin = |bin| pieces.iter().map(|(.., counts)| counts[bin]).sum::<usize>();
    let bins = stand_in.counts().into_iter().enumerate();
    Ok(Some(Finite {
        count: first_pass.finite,
        min,
        max,
        mean,
        deviation: (variance.sqrt() / scale).min(f64::MAX),
        histogram: bins.map(|(bin, stand_ins)| in_bin(bin) - stand_ins * others).collect(),
    }))
}

fn rough_mean(
    source: &ElementSource,
    first_pass: &FirstPass,
    scale: f64,
    options: &SummaryOptions,
) -> Result<f64> {
    let count = first_pass.finite as f64;
    // If the first sum overflowed or all but cancelled, add again, one element at a time.
    if first_pass.sum.is_finite() && (first_pass.sum / count * scale).abs() > 1e-11
        || first_pass.range[0] == first_pass.range[1]
    {
        return Ok(first_pass.unscale_mean(first_pass.sum / count, 1.0));
    }
    let pieces = options.map_pieces(source.len(), |piece| {
        let mut sum = CompensatedSum::default();
        block::for_each(source, piece, |_, values| {
            block::retain_finite(values).iter().for_each(|x| sum.add(x * scale));
        });
        sum.parts()
    })?;
    Ok(first_pass.unscale_mean(total(pieces.into_iter().flatten()) / count, scale))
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
    fn new(kind: ElementKind, first_pass: &FirstPass) -> Self {
        let ([min, max], scale) = (first_pass.range, first_pass.scale());
        // Few values in many bins show no shape.
        let most = (first_pass.finite.isqrt() * 3 / 2).clamp(8, BINS) as f64;
        let (bins, bins_per_unit) = if min == max {
            (1, 0.0)
        } else if matches!(kind, ElementKind::Bool | ElementKind::Integer) {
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
