//! Downsampling that reads every element it covers, so that a lone NaN survives.

use std::collections::BTreeSet;
use std::ops::Range;

use ferrax_ir::Result;

use super::SummaryOptions;
use super::block::{self, BLOCK, NO_RANGE};
use super::layout::PictureLayout;
use super::statistics::FirstPass;
use crate::array::{ElementSource, TypedSlice};
use crate::summary::{ElementKind, LineSpan, MeanAndRange, Picture, Plane, Planes};

const LINE_SPANS: usize = 400;
/// Columns summed at once: enough to read memory in long runs, few enough to stay in cache.
const STRIP: usize = 4096;

pub fn picture(
    source: &ElementSource,
    first_pass: &FirstPass,
    layout: &PictureLayout,
    options: &SummaryOptions,
) -> Result<Picture> {
    if layout.is_line() {
        return line(source, first_pass, options).map(Picture::Line);
    }
    let [min, max] = first_pass.range;
    let white = match source.elements {
        _ if layout.channels() < 3 => None,
        TypedSlice::U8(_) => Some(255.0),
        // Resizing and blending overshoot a little.
        floats if floats.kind() == ElementKind::Float && min >= -0.01 && max <= 1.01 => Some(1.0),
        _ => None,
    };
    let mut planes = planes(source, first_pass, layout, white.is_some(), options)?;
    let Some(white) = white else {
        return Ok(Picture::Heatmaps(planes));
    };
    let cells = planes.shown.iter_mut().flat_map(|plane| &mut plane.cells);
    for cell in cells.filter(|cell| cell.is_finite()) {
        *cell = (*cell / white).clamp(0.0, 1.0);
    }
    Ok(Picture::Images(planes))
}

/// One of `parts` nearly equal pieces of `0..size`.
fn piece(size: usize, parts: usize, index: usize) -> Range<usize> {
    index * size / parts..(index + 1) * size / parts
}

fn line(
    source: &ElementSource,
    first_pass: &FirstPass,
    options: &SummaryOptions,
) -> Result<Vec<LineSpan>> {
    let (parts, scale) = (source.len().min(LINE_SPANS), first_pass.scale());
    let all_finite = first_pass.finite == source.len();
    let span = |index| {
        let (mut count, mut sum, mut range) = (0, 0.0, NO_RANGE);
        let (mut has_nan, mut has_infinity) = (false, false);
        block::for_each(source, piece(source.len(), parts, index), |_, values| {
            let values = if all_finite {
                values
            } else {
                has_nan |= values.iter().fold(false, |seen, x| seen | x.is_nan());
                has_infinity |= values.iter().fold(false, |seen, x| seen | x.is_infinite());
                block::retain_finite(values)
            };
            count += values.len();
            sum += block::sum_of(values, |x| x * scale);
            block::widen(&mut range, values);
        });
        let [min, max] = range;
        let finite = (count > 0).then(|| {
            let mean = (sum / count as f64 / scale).clamp(min, max);
            MeanAndRange { min, mean, max }
        });
        LineSpan { finite, has_nan, has_infinity }
    };
    options.map(parts, source.len(), span)
}

/// The first planes, the last, and those with the first value of each non-finite kind.
fn planes(
    source: &ElementSource,
    first_pass: &FirstPass,
    layout: &PictureLayout,
    as_images: bool,
    options: &SummaryOptions,
) -> Result<Planes> {
    let extent @ [rows, columns] = layout.extent();
    let interleaved = layout.channels();
    let stride = rows * columns * interleaved;
    // An image takes all channels of a batch entry; a heatmap takes one.
    let (channels, per_entry) = if as_images { (interleaved, 1) } else { (1, interleaved) };
    let total = source.len() / stride * per_entry;

    let tallies = [first_pass.nan, first_pass.positive_infinity, first_pass.negative_infinity];
    let holder = |position| position / stride * per_entry + position % per_entry;
    let mut chosen: BTreeSet<usize> = tallies.iter().flatten().map(|t| holder(t.first)).collect();
    let wanted = if rows * columns * channels <= 32 * 32 { 6 } else { 4 };
    for candidate in [0, total - 1].into_iter().chain(1..total.min(wanted)) {
        if chosen.len() < wanted {
            chosen.insert(candidate);
        }
    }

    let grid = grid(extent, chosen.len(), as_images);
    let mut pooled = (usize::MAX, Vec::new());
    let shown = chosen.into_iter().map(|plane| {
        let (start, channel) = (plane / per_entry * stride, plane % per_entry);
        if pooled.0 != start {
            pooled = (start, entry_means(source, first_pass, start, layout, grid, options)?);
        }
        Ok(Plane {
            selection: layout.selection(start + channel, as_images),
            cells: pooled.1[channel..].iter().step_by(per_entry).copied().collect(),
        })
    });
    Ok(Planes { total, extent, grid, channels, shown: shown.collect::<Result<_, _>>()? })
}

/// Rows and columns of cells, few enough that even noise makes a small PNG.
fn grid(extent: [usize; 2], planes: usize, as_images: bool) -> [usize; 2] {
    let side: usize = if planes == 1 { 128 } else { 64 };
    if as_images {
        let [rows, columns] = extent.map(|size| size as f64);
        let side = side as f64;
        let shrink = ((rows * columns).sqrt() / side).max(rows.max(columns) / (2.0 * side));
        return extent.map(|size| ((size as f64 / shrink).round() as usize).clamp(1, size));
    }
    let cells = |size: usize, most: usize| size.div_ceil(size.div_ceil(most));
    let rows = cells(extent[0], side);
    [rows, cells(extent[1], (side * side / rows).min(side * 7 / 4))]
}

/// The cells of the batch entry at `start`, channels interleaved.
fn entry_means(
    source: &ElementSource,
    first_pass: &FirstPass,
    start: usize,
    layout: &PictureLayout,
    grid: [usize; 2],
    options: &SummaryOptions,
) -> Result<Vec<f64>> {
    let ([rows, columns], channels) = (layout.extent(), layout.channels());
    let Some(turned) = layout.by_columns(source) else {
        return block_means(source, first_pass, start, [rows, columns, channels], grid, options);
    };
    let (extent, [high, wide]) = ([columns, rows, channels], grid);
    let cells = block_means(&turned, first_pass, start, extent, [wide, high], options)?;
    let cell = |at: usize| &cells[(at % wide * high + at / wide) * channels..][..channels];
    Ok((0..high * wide).flat_map(cell).copied().collect())
}

fn block_means(
    source: &ElementSource,
    first_pass: &FirstPass,
    start: usize,
    [rows, columns, channels]: [usize; 3],
    grid: [usize; 2],
    options: &SummaryOptions,
) -> Result<Vec<f64>> {
    let (width, scale) = (columns * channels, first_pass.scale());
    let bands = options.map(grid[0], rows * width, |index| {
        let band = piece(rows, grid[0], index);
        let mut sums = vec![0.0; grid[1] * channels];
        let (mut cell, mut cell_end) = (0, piece(columns, grid[1], 0).end);
        let strip_columns = STRIP / channels;
        for left in (0..columns).step_by(strip_columns) {
            let strip = ColumnStrip {
                start: start + band.start * width + left * channels,
                rows: band.len(),
                width: strip_columns.min(columns - left) * channels,
                stride: width,
            };
            let column_sums = strip.column_sums(source, first_pass, scale);
            let (mut column, right) = (left, left + strip.width / channels);
            while column < right {
                if column == cell_end {
                    cell += 1;
                    cell_end = piece(columns, grid[1], cell).end;
                }
                let end = cell_end.min(right);
                let run = &column_sums[(column - left) * channels..(end - left) * channels];
                for (channel, sum) in sums[cell * channels..][..channels].iter_mut().enumerate() {
                    *sum += match channels {
                        1 => block::sum_of(run, |x| x),
                        _ => run[channel..].iter().step_by(channels).sum(),
                    };
                }
                column = end;
            }
        }
        let means = sums.into_iter().enumerate().map(|(at, sum)| {
            let count = band.len() * piece(columns, grid[1], at / channels).len();
            if sum.is_finite() { first_pass.unscale_mean(sum / count as f64, scale) } else { sum }
        });
        means.collect::<Vec<_>>()
    })?;
    Ok(bands.concat())
}

/// A rectangle of elements no wider than `STRIP`.
struct ColumnStrip {
    start: usize,
    rows: usize,
    width: usize,
    stride: usize,
}

impl ColumnStrip {
    /// Scaled sums down the columns.
    fn column_sums(&self, source: &ElementSource, first_pass: &FirstPass, scale: f64) -> Vec<f64> {
        // Short rows are read many at a time, and folded together afterwards.
        let group =
            if self.width == self.stride { (BLOCK / self.width).clamp(1, self.rows) } else { 1 };
        let mut sums = vec![0.0; group * self.width];
        let mut buffer = [0.0; BLOCK];
        for row in (0..self.rows).step_by(group) {
            let run = &mut sums[..group.min(self.rows - row) * self.width];
            let starts = (self.start + row * self.stride..).step_by(BLOCK);
            for (start, sums) in starts.zip(run.chunks_mut(BLOCK)) {
                let values = &mut buffer[..sums.len()];
                source.load(start, values);
                if first_pass.negative_infinity.is_some() {
                    // Opposite infinities must not add up to a NaN that the array does not hold.
                    for value in values.iter_mut() {
                        *value = if value.is_infinite() { f64::INFINITY } else { *value };
                    }
                }
                block::accumulate(sums, values, scale);
            }
        }
        for at in (self.width..sums.len()).rev() {
            sums[at - self.width] += sums[at];
        }
        sums.truncate(self.width);
        sums
    }
}
