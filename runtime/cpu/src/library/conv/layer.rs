//! The geometry of a layer: its blocks, the part of the image that each sees, and its phases.

use std::ops::Range;

use super::vectors::LINE;
use super::view::{CHANNEL, COLUMN, GROUP, OUTER, ROW, View};
use crate::addresses::RawAddresses;

/// Along one axis, tap `t` at position `p` sees element `first + p * stride + t * dilation` of the
/// image, or zero if there is none.
#[derive(Clone, Copy)]
pub struct Sweep {
    pub first: isize,
    pub stride: usize,
    pub dilation: usize,
}

/// Either the features or the kernel is computed from the other two.
#[derive(Clone, Copy)]
pub struct Layer {
    pub image: View,
    pub kernel: View,
    pub features: View,
    /// Along rows, then columns.
    pub sweeps: [Sweep; 2],
}

// SAFETY: it holds views and sizes.
unsafe impl RawAddresses for Layer {}

/// A distance between rows of so many floats: an odd number of cache lines, so that rows spread
/// over the sets of a cache.
pub fn odd_pitch(floats: usize) -> usize {
    (floats.div_ceil(LINE) | 1) * LINE
}

/// `0..total` in ranges of `size`, but for the last.
#[derive(Clone, Copy)]
pub struct Cut {
    pub total: usize,
    pub size: usize,
}

impl Cut {
    /// Ranges of about one size, which is a multiple of `unit` and, if it can be, at most `most`.
    pub fn new(total: usize, most: usize, unit: usize) -> Self {
        let count = total.div_ceil((most / unit).max(1) * unit);
        Self { total, size: total.div_ceil(count).next_multiple_of(unit) }
    }

    pub fn count(self) -> usize {
        self.total.div_ceil(self.size)
    }

    pub fn nth(self, at: usize) -> Range<usize> {
        at * self.size..self.total.min((at + 1) * self.size)
    }

    pub fn all(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count()).map(move |at| self.nth(at))
    }
}

/// The pixels to which a block grows for the sake of a wide window.
const MOST_GROWN: usize = 1 << 12;

/// Cuts the features along their examples, rows and columns.
#[derive(Clone, Copy)]
pub struct Blocks([Cut; 3]);

impl Blocks {
    /// Each has about `pixels`, and sides that are multiples of `unit`.
    pub fn new(layer: &Layer, pixels: usize, unit: usize) -> Self {
        let [_, examples, rows, columns, _] = layer.features.sizes;
        // A block is not much smaller than what it shares with the next, which both copy. But a
        // stop waits for a block, so wide windows grow it only so far.
        let least = |at: usize| 2 * (layer.reach(at, 1) - 1) / layer.sweeps[at].stride;
        let least_rows = least(0).clamp(1, rows.min(MOST_GROWN.isqrt()));
        let least_columns = least(1).min(MOST_GROWN / least_rows);
        let columns = Cut::new(columns, (pixels / least_rows).max(least_columns), unit);
        let rows = Cut::new(rows, (pixels / columns.size).max(least_rows), unit);
        let is_whole = rows.count() == 1 && columns.count() == 1;
        let together = if is_whole { pixels / (rows.size * columns.size) } else { 1 };
        Self([Cut::new(examples, together, 1), rows, columns])
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|cut| cut.count()).product()
    }

    /// The examples, rows and columns of the largest.
    pub fn sizes(&self) -> [usize; 3] {
        self.0.map(|cut| cut.size)
    }

    pub fn pixels(&self) -> usize {
        self.sizes().iter().product()
    }

    /// The layer that has only one block's features.
    pub fn nth(&self, mut layer: Layer, mut at: usize) -> Layer {
        for axis in [COLUMN, ROW] {
            let cut = self.0[axis - OUTER];
            layer = layer.of_positions(axis, cut.nth(at % cut.count()));
            at /= cut.count();
        }
        layer.image = layer.image.part(OUTER, self.0[0].nth(at));
        layer.features = layer.features.part(OUTER, self.0[0].nth(at));
        layer
    }
}

impl Layer {
    pub fn inputs(&self) -> usize {
        self.image.sizes[CHANNEL]
    }

    pub fn outputs(&self) -> usize {
        self.features.sizes[CHANNEL]
    }

    pub fn taps(&self) -> usize {
        self.kernel.sizes[ROW] * self.kernel.sizes[COLUMN]
    }

    pub fn pixels(&self) -> usize {
        self.features.sizes[OUTER..CHANNEL].iter().product()
    }

    /// The multiplications of the direct method.
    pub fn work(&self) -> usize {
        self.kernel.elements().saturating_mul(self.pixels())
    }

    /// How many rows or columns of the image lie under so many positions.
    pub fn reach(&self, at: usize, positions: usize) -> usize {
        let Sweep { stride, dilation, .. } = self.sweeps[at];
        (positions - 1) * stride + (self.kernel.sizes[ROW + at] - 1) * dilation + 1
    }

    pub fn map(self, change: impl Fn(View) -> View) -> Self {
        let [image, kernel, features] = [self.image, self.kernel, self.features].map(change);
        Self { image, kernel, features, ..self }
    }

    pub fn of_group(self, group: usize) -> Self {
        self.map(|view| view.part(GROUP, group..group + 1))
    }

    pub fn of_inputs(self, inputs: Range<usize>) -> Self {
        let (image, kernel) =
            (self.image.part(CHANNEL, inputs.clone()), self.kernel.part(OUTER, inputs));
        Self { image, kernel, ..self }
    }

    pub fn of_outputs(self, outputs: Range<usize>) -> Self {
        let [kernel, features] =
            [self.kernel, self.features].map(|view| view.part(CHANNEL, outputs.clone()));
        Self { kernel, features, ..self }
    }

    fn of_positions(mut self, axis: usize, positions: Range<usize>) -> Self {
        let sweep = &mut self.sweeps[axis - ROW];
        sweep.first += (positions.start * sweep.stride) as isize;
        Self { features: self.features.part(axis, positions), ..self }
    }

    /// The same layer, without the elements that the stride of a lone tap passes over.
    pub fn without_unseen(mut self) -> Self {
        for (axis, sweep) in [ROW, COLUMN].into_iter().zip(&mut self.sweeps) {
            if self.kernel.sizes[axis] == 1 {
                let step = sweep.stride as isize;
                let first = sweep.first.rem_euclid(step) as usize;
                let count = self.image.sizes[axis].saturating_sub(first).div_ceil(sweep.stride);
                self.image = self.image.every(axis, first, sweep.stride, count);
                *sweep = Sweep { first: sweep.first.div_euclid(step), stride: 1, dilation: 1 };
            }
        }
        self
    }

    /// Where the image's elements stand `period` apart along `axis`, the features at `phase`,
    /// `phase + period` and so on meet them under the same taps, which may be none. That is a
    /// layer without gaps.
    pub fn phase(mut self, axis: usize, phase: usize, period: usize) -> Self {
        let (sweep, taps) = (&mut self.sweeps[axis - ROW], self.kernel.sizes[axis]);
        let seen =
            |tap: usize| sweep.first + (phase * sweep.stride + tap * sweep.dilation) as isize;
        let first = (0..taps).find(|&tap| seen(tap) % period as isize == 0).unwrap_or(taps);
        let step = (1..period).find(|step| step * sweep.dilation % period == 0).unwrap_or(period);
        let positions = self.features.sizes[axis].saturating_sub(phase).div_ceil(period);
        self.kernel = self.kernel.every(axis, first, step, (taps - first).div_ceil(step));
        self.features = self.features.every(axis, phase, period, positions);
        let (first, dilation) = (seen(first) / period as isize, step * sweep.dilation / period);
        *sweep = Sweep { first, dilation, ..*sweep };
        self
    }

    /// The floats in the [band](Self::band) of so many examples, rows and columns of features.
    pub fn band_room(&self, [examples, rows, columns]: [usize; 3], pitch: usize) -> usize {
        examples * self.reach(0, rows) * self.reach(1, columns) * pitch
    }

    /// Copies what the features see into `room`, padded and with its channels together. Their rows
    /// and columns are first rounded up to a multiple of `unit`.
    ///
    /// # Safety
    /// The image must be readable, and `room` writable for that.
    pub unsafe fn band(&self, room: *mut f32, pitch: usize, unit: usize) -> View {
        let reach =
            |at: usize| self.reach(at, self.features.sizes[ROW + at].next_multiple_of(unit));
        let firsts = self.sweeps.map(|sweep| sweep.first);
        // SAFETY: the caller's promise is passed on.
        unsafe { padded(self.image, firsts, [reach(0), reach(1)], room, pitch) }
    }

    /// The same without a copy, if it needs no padding and has its channels together already.
    pub fn band_in_place(&self, unit: usize) -> Option<View> {
        let image = Some(self.image).filter(View::has_channels_together)?;
        [ROW, COLUMN].into_iter().try_fold(image, |image, axis| {
            let first = usize::try_from(self.sweeps[axis - ROW].first).ok()?;
            let reach = self.reach(axis - ROW, self.features.sizes[axis].next_multiple_of(unit));
            (first + reach <= image.sizes[axis]).then(|| image.part(axis, first..first + reach))
        })
    }

    /// Whether the pixels under a row of taps follow each other in a band, with nothing between.
    pub fn has_taps_together(&self, band: &View) -> bool {
        band.strides[COLUMN] * self.sweeps[1].dilation as isize == self.inputs() as isize
    }

    /// A band as the image that one tap sees, with a pixel for each of the features'.
    pub fn seen_by_first_tap(&self, band: View) -> View {
        let along = |view: View, axis: usize| {
            view.every(axis, 0, self.sweeps[axis - ROW].stride, self.features.sizes[axis])
        };
        along(along(band, ROW), COLUMN)
    }

    /// How far each tap is from the first in a band, in row-major order.
    pub fn tap_offsets(&self, band: &View) -> Vec<isize> {
        let step = |axis: usize| band.strides[axis] * self.sweeps[axis - ROW].dilation as isize;
        let columns = self.kernel.sizes[COLUMN] as isize;
        let offset = |tap: isize| tap / columns * step(ROW) + tap % columns * step(COLUMN);
        (0..self.taps() as isize).map(offset).collect()
    }
}

/// Copies `lengths` rows and columns of `image` from `firsts` on, with zeros for those it lacks.
///
/// # Safety
/// The image must be readable, and `room` writable for the copy, whose pixels are `pitch` apart.
pub unsafe fn padded(
    mut image: View,
    firsts: [isize; 2],
    lengths: [usize; 2],
    room: *mut f32,
    pitch: usize,
) -> View {
    let mut sizes = image.sizes;
    sizes[ROW..CHANNEL].copy_from_slice(&lengths);
    let whole = View::pixels(room, sizes, pitch);
    let mut inside = whole;
    for axis in [ROW, COLUMN] {
        let (first, length) = (firsts[axis - ROW], sizes[axis]);
        let place = |index: usize| (index as isize - first).clamp(0, length as isize) as usize;
        let (start, end) = (place(0), place(image.sizes[axis]));
        for margin in [0..start, end..length].into_iter().filter(|margin| !margin.is_empty()) {
            // SAFETY: a margin is part of the copy, with the gaps between its pixels.
            unsafe { inside.part(axis, margin).part(CHANNEL, 0..pitch).clear() };
        }
        inside = inside.part(axis, start..end);
        image = image.every(axis, first.max(0) as usize, 1, end - start);
    }
    // SAFETY: these are the pixels that both have.
    unsafe { inside.copy_from(&image) };
    whole
}
