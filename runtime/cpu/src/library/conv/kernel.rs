//! Computes a layer's kernel from its image and features, as a gradient does.
//!
//! A task keeps the totals of some inputs by some outputs in its cache, and adds block after block
//! to them. A small kernel has too few such pieces to share out, so its blocks are also cut into
//! segments, whose kernels are added up at the end. All the cuts follow from the shapes alone.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferrax_ir::Result;

use super::layer::{Blocks, Cut, Layer, odd_pitch, padded};
use super::vectors::LINE;
use super::view::{CHANNEL, COLUMN, GROUP, OUTER, ROW, View};
use super::winograd::{self, POINTS, Points, TILE};
use super::{Method, depthwise, panels, rooms};
use crate::addresses::SharedAddresses;
use crate::library::matmul::Matrix;
use crate::library::scratch;
use crate::watch::RunWatch;

/// Enough to keep a few threads evenly busy.
const WANTED_TASKS: usize = 16;
/// The rows of the direct method's totals, over all taps, which take a quarter of a megabyte.
const MOST_ROWS: usize = 1152;

/// Adds one block to totals in [`View::taps`]. `features` is dense, but for its pitch.
unsafe fn add_directly(layer: &Layer, band: View, features: View, totals: View) {
    let (seen, rows) = (layer.seen_by_first_tap(band), features.sizes[ROW]);
    let start_of = |line| {
        (line / rows) as isize * seen.strides[OUTER] + (line % rows) as isize * seen.strides[ROW]
    };
    let lines: Vec<_> = (0..features.sizes[OUTER] * rows).map(start_of).collect();
    let together = if layer.has_taps_together(&band) { layer.kernel.sizes[COLUMN] } else { 1 };
    // SAFETY: the caller has all three, and what each tap sees lies in the band.
    unsafe {
        let pitch = features.strides[COLUMN] as usize;
        let given = panels(features.start, pitch, layer.pixels(), layer.outputs());
        for (tap, offset) in layer.tap_offsets(&band).into_iter().enumerate().step_by(together) {
            let a =
                Matrix { start: seen.start.offset(offset), down: 1, across: seen.strides[COLUMN] };
            let c = totals.matrix(totals.at(0, 0, tap), OUTER);
            given.multiply_runs(a, &lines, together * layer.inputs(), c, Some(1.0));
        }
    }
}

/// Returns whether the kernel stands, which Winograd's does only if it is all finite.
///
/// # Safety
/// The image and the features must be readable. The kernel must be writable, apart from them, and
/// dense in some order of its axes.
pub unsafe fn compute(layer: &Layer, method: Method, watch: &RunWatch<'_>) -> Result<bool> {
    let (most_inputs, most_outputs, pixels) = match method {
        Method::Direct | Method::ByTaps => {
            // With few rows to multiply them by, the features had better stay in the first cache.
            let pixels = if layer.taps() * layer.inputs() * layer.outputs() < 1 << 14
                && layer.outputs() > 32
            {
                96
            } else {
                512
            };
            ((MOST_ROWS / layer.taps()).min(256), 64, pixels)
        }
        Method::Winograd => (48, 64, 128 * TILE * TILE),
        Method::Depthwise if layer.image.has_channels_together() => (1, 256, 256),
        Method::Depthwise => (1, 2 * LINE, 1024),
    };
    let (inputs, outputs) = (
        Cut::new(layer.kernel.sizes[OUTER], most_inputs, if most_inputs > LINE { LINE } else { 1 }),
        Cut::new(layer.outputs(), most_outputs, LINE),
    );
    let (blocks, width) = (Blocks::new(layer, pixels, method.unit()), outputs.size);
    let pieces = layer.kernel.sizes[GROUP] * inputs.count() * outputs.count();
    let segments =
        Cut::new(blocks.count(), blocks.count().div_ceil(WANTED_TASKS.div_ceil(pieces)).max(2), 1);
    let elements = layer.kernel.elements();
    let (_memory, later) = scratch::<f32>((segments.count() - 1) * elements)?;

    let pitch = match method {
        // A row of taps is then one run of memory, and fills the tiles of a product.
        Method::Direct if inputs.size < 64 => inputs.size.min(inputs.total),
        Method::Depthwise => odd_pitch(width),
        _ => odd_pitch(inputs.size),
    };
    let is_winograd = method == Method::Winograd;
    let tiles = if is_winograd { blocks.pixels() / (TILE * TILE) } else { 0 };
    let sizes = [
        layer.band_room(blocks.sizes(), pitch),
        blocks.pixels() * width,
        layer.taps() * inputs.size * width,
        Points::room(tiles, pitch),
        Points::room(tiles, width),
        Points::room(if is_winograd { inputs.size } else { 0 }, width),
    ];
    let (shared, stands) = (SharedAddresses((*layer, later)), AtomicBool::new(true));
    rooms::run(segments.count() * pieces, method.work(layer), sizes, watch, |at, rooms, watch| {
        let ([band, staging, totals, image, given, sums], (mut layer, later)) =
            (rooms, shared.get());
        let (segment, piece) = (at / pieces, at % pieces);
        if segment > 0 {
            layer.kernel.start = later.wrapping_add((segment - 1) * elements);
        }
        let (piece, own) = (piece / outputs.count(), outputs.nth(piece % outputs.count()));
        layer = layer.of_group(piece / inputs.count()).of_outputs(own.clone());
        match method {
            Method::Depthwise => layer.image = layer.image.part(CHANNEL, own),
            _ => layer = layer.of_inputs(inputs.nth(piece % inputs.count())),
        }
        let totals = View::taps(totals, layer.kernel.sizes, width);
        let (image, given) = (Points::new(image, tiles, pitch), Points::new(given, tiles, width));
        let sums = Points::new(sums, inputs.size, width);
        // SAFETY: the rooms were sized for the largest block and piece, and no other task has this
        // piece of this segment's kernel.
        unsafe {
            if !is_winograd {
                totals.part(CHANNEL, 0..width).clear();
            }
            for (done, block) in segments.nth(segment).enumerate() {
                let layer = blocks.nth(layer, block);
                let (band, mut features) = (method.band(&layer, band, pitch), layer.features);
                let lengths =
                    [ROW, COLUMN].map(|axis| features.sizes[axis].next_multiple_of(method.unit()));
                let is_ready =
                    features.has_channels_together() && lengths == features.sizes[ROW..CHANNEL];
                if method == Method::Direct || !is_ready {
                    features = padded(features, [0, 0], lengths, staging, width);
                }
                match method {
                    Method::Direct | Method::ByTaps => add_directly(&layer, band, features, totals),
                    Method::Depthwise => {
                        let (seen, offsets) =
                            (layer.seen_by_first_tap(band), layer.tap_offsets(&band));
                        depthwise::add_to_kernel(seen, &offsets, totals, features);
                    }
                    Method::Winograd => {
                        winograd::from_image(band, features, image);
                        winograd::from_features(features, given);
                        let (depth, adds) = (winograd::tiles(&features), (done > 0).then_some(1.0));
                        for point in 0..POINTS {
                            let a = image.matrix(point).transposed();
                            panels(given.matrix(point).start, width, depth, layer.outputs())
                                .multiply(a, layer.inputs(), sums.matrix(point), adds);
                        }
                    }
                }
                watch.spend(method.work(&layer) as u64 / 8)?;
            }
            if is_winograd && !winograd::to_kernel(sums, totals) {
                stands.store(false, Relaxed);
            }
            layer.kernel.copy_from(&totals);
        }
        Ok(())
    })?;

    if segments.count() > 1 {
        let (parts, work) = (Cut::new(elements, 1 << 12, 1), 8 * segments.count() * elements);
        rooms::run(parts.count(), work, [], watch, |at, [], watch| {
            let ((layer, later), part) = (shared.get(), parts.nth(at));
            // SAFETY: each segment's kernel is dense and written, and no other task has this part.
            unsafe {
                let totals =
                    std::slice::from_raw_parts_mut(layer.kernel.start.add(part.start), part.len());
                for segment in 0..segments.count() - 1 {
                    let terms = later.add(segment * elements + part.start);
                    totals.iter_mut().enumerate().for_each(|(at, total)| *total += *terms.add(at));
                }
            }
            watch.spend((segments.count() * part.len()) as u64)
        })?;
    }
    Ok(stands.into_inner())
}
