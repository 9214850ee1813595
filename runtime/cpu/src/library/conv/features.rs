//! Computes a layer's features. A task takes one block of them, for some of the outputs.
//!
//! The kernel is read in *pieces* of some inputs by some outputs, each laid out for the products.
//! Where there are many blocks, all pieces are prepared first. Otherwise each task prepares one
//! just before it needs it, so that it never leaves the cache.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferrax_ir::Result;

use super::layer::{Blocks, Cut, Layer, odd_pitch};
use super::vectors::LINE;
use super::view::{CHANNEL, COLUMN, GROUP, OUTER, ROW, View};
use super::winograd::{self, POINTS, Points, TILE};
use super::{Method, depthwise, panels, rooms};
use crate::addresses::SharedAddresses;
use crate::library::scratch;
use crate::watch::RunWatch;
use crate::workers;

/// The outputs of a piece: a panel of the widest micro-kernel.
const PIECE_OUTPUTS: usize = 64;
/// The terms of the direct method's sums that are added in one chain.
const PIECE_DEPTH: usize = 640;
/// The floats of a band, which shares a core's cache with a piece.
const BAND_FLOATS: usize = 48 << 10;
/// Up to this many blocks, preparing the pieces for each is quicker than fetching them from afar.
const FEW_BLOCKS: usize = 2;

struct Plan {
    method: Method,
    blocks: Blocks,
    /// The inputs and outputs of the pieces.
    inputs: Cut,
    outputs: Cut,
    /// Of a band's pixels.
    pitch: usize,
    /// Of the products that [`Method::ByTaps`] has for each of them.
    width: usize,
    piece_room: usize,
    is_prepared_once: bool,
}

impl Plan {
    /// It follows from the shapes alone, since it decides the order of the sums.
    fn new(layer: &Layer, method: Method) -> Self {
        let (inputs, taps) = (layer.inputs(), layer.taps());
        let most_outputs = match method {
            // Long runs of memory are read and written, whichever way the channels lie.
            Method::Depthwise if layer.image.has_channels_together() => 256,
            Method::Depthwise => 2 * LINE,
            _ => PIECE_OUTPUTS,
        };
        let outputs = Cut::new(layer.outputs(), most_outputs, LINE);
        let (pitch, width) = match method {
            Method::Direct => (inputs, 0),
            Method::ByTaps => (inputs, (taps * layer.outputs()).next_multiple_of(LINE)),
            Method::Winograd => (odd_pitch(inputs), 0),
            Method::Depthwise => (odd_pitch(outputs.size), 0),
        };
        let fitting =
            BAND_FLOATS / ((pitch + width) * layer.sweeps[0].stride * layer.sweeps[1].stride);
        let blocks = match method {
            Method::Direct => {
                // A kernel that does not stay cached is worth more pixels than a band that does.
                let least = if taps * inputs * layer.outputs() > 1 << 17 { 256 } else { 64 };
                Blocks::new(layer, fitting.min(layer.pixels() / 8).clamp(least, 1024), 1)
            }
            Method::Depthwise | Method::ByTaps => {
                Blocks::new(layer, (2 * fitting).min(layer.pixels() / 4).max(64), 1)
            }
            Method::Winograd => {
                // A block's points should stay cached beside the kernel's. If those cannot stay, more
                // tiles share the fetching of them, and narrow layers need more to pay for a call.
                let tiles = match inputs * layer.outputs() {
                    ..=1024 => 96,
                    1025..=16384 => 48,
                    _ => 128,
                };
                Blocks::new(layer, tiles * TILE * TILE, TILE)
            }
        };
        let is_prepared_once = method != Method::Depthwise && blocks.count() > FEW_BLOCKS;
        let inputs = match method {
            Method::Direct => Cut::new(inputs, PIECE_DEPTH / taps, 1),
            Method::Winograd => Cut::new(inputs, if is_prepared_once { 256 } else { 64 }, 1),
            Method::ByTaps => Cut::new(inputs, 256, 1),
            Method::Depthwise => Cut::new(1, 1, 1),
        };
        let piece_room = match method {
            Method::Winograd => Points::room(inputs.size, outputs.size),
            Method::ByTaps => inputs.size * width,
            _ => taps * inputs.size * outputs.size,
        };
        Self { method, blocks, inputs, outputs, pitch, width, piece_room, is_prepared_once }
    }

    fn pieces(&self) -> usize {
        self.inputs.count() * self.outputs.count()
    }

    /// Lays out one piece of a kernel in `room`.
    unsafe fn prepare(&self, kernel: View, piece: usize, room: *mut f32) {
        let (outputs, inputs) = (piece / self.inputs.count(), piece % self.inputs.count());
        let mut kernel =
            kernel.part(OUTER, self.inputs.nth(inputs)).part(CHANNEL, self.outputs.nth(outputs));
        // SAFETY: the caller has a readable kernel, and `piece_room` floats.
        unsafe {
            if self.method == Method::ByTaps {
                let mut matrix = View::pixels(room, kernel.sizes, kernel.sizes[CHANNEL]);
                matrix.strides[OUTER] = self.width as isize;
                return matrix.copy_from(&kernel);
            }
            if self.method != Method::Winograd {
                return View::taps(room, kernel.sizes, self.outputs.size).copy_from(&kernel);
            }
            let points = Points::new(room, self.inputs.size, self.outputs.size);
            if !kernel.has_channels_together() {
                points.as_kernel(kernel.sizes).copy_from(&kernel);
                kernel = points.as_kernel(kernel.sizes);
            }
            winograd::from_kernel(kernel, points);
        }
    }
}

/// One block's layer, and what it works with.
struct Task<'a> {
    plan: &'a Plan,
    layer: Layer,
    /// All the pieces of its group, or room for one.
    pieces: *mut f32,
    watch: &'a RunWatch<'a>,
}

impl Task<'_> {
    unsafe fn piece(&self, outputs: usize, inputs: usize) -> *mut f32 {
        let piece = outputs * self.plan.inputs.count() + inputs;
        if self.plan.is_prepared_once {
            return self.pieces.wrapping_add(piece * self.plan.piece_room);
        }
        // SAFETY: that is what the room is for.
        unsafe { self.plan.prepare(self.layer.kernel, piece, self.pieces) };
        self.pieces
    }

    /// Multiplies the pixels of `seen` where they lie, with a run of terms at each of `runs`.
    unsafe fn multiply(
        &self,
        seen: View,
        runs: &[isize],
        outputs: usize,
        target: View,
    ) -> Result<()> {
        let (plan, (seen, target)) = (self.plan, as_lines(seen, target));
        let (taps, pitch) = match plan.method {
            Method::ByTaps => (1, plan.width),
            _ => (self.layer.taps(), plan.outputs.size),
        };
        let [_, outers, rows, length, columns] = target.sizes;
        for (at, inputs) in plan.inputs.all().enumerate() {
            let (depth, seen) = (taps * inputs.len(), seen.part(CHANNEL, inputs));
            // SAFETY: the caller has the target, and a band in which each run lies.
            unsafe {
                let weights = panels(self.piece(outputs, at), pitch, depth, columns);
                for line in 0..outers * rows {
                    let [a, c] =
                        [seen, target].map(|x| x.matrix(x.at(line / rows, line % rows, 0), COLUMN));
                    weights.multiply_runs(a, runs, length, c, (at > 0).then_some(1.0));
                }
            }
            self.watch.spend((target.elements() * depth / 8) as u64)?;
        }
        Ok(())
    }

    unsafe fn directly(&self, band: View, outputs: usize, features: View) -> Result<()> {
        let (layer, mut runs) = (&self.layer, self.layer.tap_offsets(&band));
        if self.plan.inputs.count() == 1 && layer.has_taps_together(&band) {
            runs = runs.into_iter().step_by(layer.kernel.sizes[COLUMN]).collect();
        }
        // SAFETY: the caller has the band and the features.
        unsafe { self.multiply(layer.seen_by_first_tap(band), &runs, outputs, features) }
    }

    /// `room` is for a product of each pixel of the band with each tap and output.
    unsafe fn by_taps(&self, band: View, room: *mut f32, features: View) -> Result<()> {
        let (layer, outputs) = (&self.layer, self.layer.outputs());
        let products = View::pixels(room, band.sizes, self.plan.width)
            .part(CHANNEL, 0..layer.taps() * outputs);
        let mut offsets = layer.tap_offsets(&products);
        offsets.iter_mut().zip((0..).step_by(outputs)).for_each(|(offset, first)| *offset += first);
        let mut ones = [1.0; LINE];
        let ones = View { start: ones.as_mut_ptr(), sizes: layer.kernel.sizes, strides: [0; 5] };
        // SAFETY: the caller has the band, the room and the features, of no more outputs than a line.
        unsafe {
            self.multiply(band, &[0], 0, products)?;
            depthwise::features(layer.seen_by_first_tap(products), &offsets, ones, features);
        }
        Ok(())
    }

    unsafe fn depthwise(&self, band: View, outputs: usize, features: View) -> Result<()> {
        let (layer, pitch) = (&self.layer, self.plan.outputs.size);
        let (seen, offsets) = (layer.seen_by_first_tap(band), layer.tap_offsets(&band));
        // SAFETY: the caller has the band and the features.
        unsafe {
            let weights = View::taps(self.piece(outputs, 0), layer.kernel.sizes, pitch);
            depthwise::features(seen, &offsets, weights, features);
        }
        self.watch.spend((features.elements() * layer.taps()) as u64)
    }

    /// Returns whether all is finite.
    unsafe fn by_points(
        &self,
        [image, sums]: [Points; 2],
        outputs: usize,
        features: View,
    ) -> Result<bool> {
        let (plan, tiles, columns) =
            (self.plan, winograd::tiles(&features), features.sizes[CHANNEL]);
        // SAFETY: the caller has the features, and points with a row for each tile.
        unsafe {
            for (at, inputs) in plan.inputs.all().enumerate() {
                let piece =
                    Points::new(self.piece(outputs, at), plan.inputs.size, plan.outputs.size);
                for point in 0..POINTS {
                    let a = image.matrix(point).from(0, inputs.start);
                    panels(piece.matrix(point).start, plan.outputs.size, inputs.len(), columns)
                        .multiply(a, tiles, sums.matrix(point), (at > 0).then_some(1.0));
                }
                self.watch.spend((features.elements() * inputs.len() / 2) as u64)?;
            }
            Ok(winograd::to_features(sums, features))
        }
    }
}

/// Two arrays of pixels, rearranged alike so that their columns make long lines.
fn as_lines(mut a: View, mut b: View) -> (View, View) {
    for axis in [ROW, OUTER] {
        let follows = |x: &View| x.strides[axis] == x.strides[COLUMN] * x.sizes[COLUMN] as isize;
        if follows(&a) && follows(&b) {
            for x in [&mut a, &mut b] {
                (x.sizes[COLUMN], x.sizes[axis]) = (x.sizes[COLUMN] * x.sizes[axis], 1);
            }
        }
    }
    // Two tiles of a micro-kernel are long enough.
    let longest = [OUTER, ROW, COLUMN].into_iter().max_by_key(|&axis| a.sizes[axis].min(12));
    let longest = longest.unwrap_or(COLUMN);
    (a.swapped(longest, COLUMN), b.swapped(longest, COLUMN))
}

/// Returns whether the features stand, which Winograd's do only if they are all finite.
///
/// # Safety
/// The image and the kernel must be readable, and the features writable and apart from them.
pub unsafe fn compute(layer: &Layer, method: Method, watch: &RunWatch<'_>) -> Result<bool> {
    let (plan, groups) = (&Plan::new(layer, method), layer.kernel.sizes[GROUP]);
    let prepared = if plan.is_prepared_once { groups * plan.pieces() } else { 0 };
    let (_memory, pieces) = scratch::<f32>((prepared * plan.piece_room).max(512))?;
    let shared = SharedAddresses((*layer, pieces));
    rooms::run(prepared, 16 * layer.kernel.elements(), [], watch, |at, [], watch| {
        let (layer, pieces) = shared.get();
        let kernel = layer.of_group(at / plan.pieces()).kernel;
        // SAFETY: each piece has its own room.
        unsafe { plan.prepare(kernel, at % plan.pieces(), pieces.add(at * plan.piece_room)) };
        watch.spend(plan.piece_room as u64)
    })?;

    // Each part of the outputs copies the band again, so they are cut only to keep threads busy.
    let (blocks, threads) = (plan.blocks.count(), workers::count());
    let uncut = groups * blocks;
    let is_even = uncut >= 8 * threads || uncut.is_multiple_of(threads);
    let most = match method {
        Method::Depthwise => 1,
        _ => plan.outputs.count().div_ceil(if is_even { 1 } else { threads }),
    };
    let parts = Cut::new(plan.outputs.count(), most, 1);
    let (width, is_staged) =
        (odd_pitch(plan.outputs.size), !layer.features.has_channels_together());
    let tiles = if method == Method::Winograd { plan.blocks.pixels() / (TILE * TILE) } else { 0 };
    let sizes = [
        layer.band_room(plan.blocks.sizes(), plan.pitch),
        if is_staged { plan.blocks.pixels() * width } else { 0 },
        if plan.is_prepared_once { 0 } else { plan.piece_room },
        Points::room(tiles, plan.pitch),
        Points::room(tiles, width).max(layer.band_room(plan.blocks.sizes(), plan.width)),
    ];
    let stands = AtomicBool::new(true);
    rooms::run(uncut * parts.count(), method.work(layer), sizes, watch, |at, rooms, watch| {
        let ([band, staging, piece, image, sums], (layer, pieces)) = (rooms, shared.get());
        // A thread's tasks follow each other, and should share whichever operand is larger.
        let (block, part) = match layer.kernel.elements() > layer.image.elements() {
            true => (at % uncut, at / uncut),
            false => (at / parts.count(), at % parts.count()),
        };
        let (group, block) = (block / blocks, block % blocks);
        let mut layer = plan.blocks.nth(layer.of_group(group), block);
        if method == Method::Depthwise {
            layer.image = layer.image.part(CHANNEL, plan.outputs.nth(part));
        }
        let own = pieces.wrapping_add(group * plan.pieces() * plan.piece_room);
        let task =
            Task { plan, layer, pieces: if plan.is_prepared_once { own } else { piece }, watch };
        let points = [Points::new(image, tiles, plan.pitch), Points::new(sums, tiles, width)];
        // SAFETY: the rooms were sized for the largest block, and no other task has these features.
        unsafe {
            let band = method.band(&layer, band, plan.pitch);
            if method == Method::Winograd {
                winograd::from_image(band, layer.features, points[0]);
            }
            for outputs in parts.nth(part) {
                let features = layer.features.part(CHANNEL, plan.outputs.nth(outputs));
                let target =
                    if is_staged { View::pixels(staging, features.sizes, width) } else { features };
                match method {
                    Method::Direct => task.directly(band, outputs, target)?,
                    Method::ByTaps => task.by_taps(band, sums, target)?,
                    Method::Depthwise => task.depthwise(band, outputs, target)?,
                    Method::Winograd => {
                        if !task.by_points(points, outputs, target)? {
                            stands.store(false, Relaxed);
                        }
                    }
                }
                if is_staged {
                    features.copy_from(&target);
                }
            }
        }
        Ok(())
    })?;
    Ok(stands.into_inner())
}
