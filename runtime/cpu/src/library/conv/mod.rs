//! The operation `conv_layer`: convolutions of `float32` along one or two axes, without patches.
//!
//! The features are cut into blocks. What a block sees of the image is copied into a *band* that
//! stays in the cache, padded and with its channels together, whatever the image's layout.

mod depthwise;
mod features;
mod kernel;
mod layer;
mod rooms;
mod vectors;
mod view;
mod winograd;

use ferrax_ir::{DType, Op, Result, Type, field};

use self::layer::{Cut, Layer, Sweep};
use self::vectors::LINE;
use self::view::{CHANNEL, COLUMN, GROUP, OUTER, ROW, View};
use super::claimed::Routine;
use super::matmul::{Matrix, Panels, ProductFloat};
use super::{LibraryOperand, scratch};
use crate::addresses::SharedAddresses;
use crate::watch::RunWatch;
use crate::workers;

pub const ROUTINE: Routine = Routine { name: "conv_layer", claims, run };

/// With fewer outputs, most lanes of a vector would idle.
const LEAST_OUTPUTS: usize = 5;
/// Fewer do not make up for laying out the kernel.
const LEAST_PIXELS: usize = 8;
/// A fused kernel does fewer multiplications sooner than the routine starts,
const LEAST_WORK: usize = 1 << 17;
/// or moves on to another group.
const LEAST_GROUP_WORK: usize = 1 << 13;
/// A piece of the kernel has all its taps.
const MOST_TAPS: usize = 512;
/// Of the floats that one pixel of features spans in a band.
const MOST_SPANNED: usize = 1 << 20;
const MOST_PHASES: usize = 64;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Method {
    Direct,
    Winograd,
    /// For few outputs. Each pixel is multiplied by all taps at once, and the products are added up.
    ByTaps,
    /// Of a layer whose groups have become its channels, and whose kernel has one input.
    Depthwise,
}

impl Method {
    /// The sides of a block are multiples of this.
    fn unit(self) -> usize {
        if self == Self::Winograd { winograd::TILE } else { 1 }
    }

    /// In multiplications of a matrix product.
    fn work(self, layer: &Layer) -> usize {
        layer.work().saturating_mul(if self == Self::Depthwise { 4 } else { 1 })
    }

    /// # Safety
    /// As for [`Layer::band`].
    unsafe fn band(self, layer: &Layer, room: *mut f32, pitch: usize) -> View {
        // The other methods read whole vectors of channels.
        let may_stay =
            matches!(self, Self::Direct | Self::ByTaps) || layer.inputs().is_multiple_of(LINE);
        let in_place = layer.band_in_place(self.unit()).filter(|_| may_stay);
        // SAFETY: the caller's promise is passed on.
        in_place.unwrap_or_else(|| unsafe { layer.band(room, pitch, self.unit()) })
    }
}

/// A matrix whose rows are `pitch` apart, which is a multiple of any vector.
fn panels(start: *mut f32, pitch: usize, depth: usize, columns: usize) -> Panels<f32> {
    let matrix = Matrix { start, down: pitch as isize, across: 1 };
    Panels::in_place(f32::kernels(), matrix, depth, columns)
}

struct Problem {
    layer: Layer,
    /// How far apart the image's elements stand.
    periods: [usize; 2],
    wants_kernel: bool,
    is_depthwise: bool,
    is_exact: bool,
}

impl Problem {
    /// The result's sizes are in the order of the operands' axes.
    fn new(op: &Op, [x, kernel, mut result]: [View; 3]) -> Result<Self> {
        let (name, params) = (op.name(), &op.params());
        let order: [usize; 5] = field(name, "order", params)?;
        let stored = result;
        for (at, axis) in order.into_iter().enumerate() {
            (result.sizes[axis], result.strides[axis]) = (stored.sizes[at], stored.strides[at]);
        }
        let pair = |key| field::<[usize; 2]>(name, key, params);
        let (strides, dilation) = (pair("strides")?, pair("dilation")?);
        let padding: [i64; 2] = field(name, "padding", params)?;
        let wants_kernel = field(name, "is_gradient", params)?;
        let sweeps = |strides: [usize; 2], dilation: [usize; 2]| {
            [0, 1].map(|at| Sweep {
                first: -padding[at] as isize,
                stride: strides[at],
                dilation: dilation[at],
            })
        };
        let mut layer = if wants_kernel {
            let image = x.swapped(OUTER, CHANNEL);
            Layer { image, kernel: result, features: kernel, sweeps: sweeps(dilation, strides) }
        } else {
            Layer { image: x, kernel, features: result, sweeps: sweeps(strides, dilation) }
        };
        let is_depthwise = layer.inputs() == 1 && layer.kernel.sizes[CHANNEL] == 1;
        if is_depthwise {
            layer = layer.map(|view| view.swapped(GROUP, CHANNEL));
        }
        let (periods, is_exact) = (pair("base_dilation")?, field(name, "is_exact", params)?);
        Ok(Self { layer, periods, wants_kernel, is_depthwise, is_exact })
    }

    /// Whether its scratch memory and its phases stay within bounds.
    fn fits(&self) -> bool {
        let Self { layer, periods, .. } = self;
        let spanned = [layer.reach(0, 2), layer.reach(1, 2), layer.inputs().min(256)];
        let phases = periods[0].saturating_mul(periods[1]);
        layer.taps() <= MOST_TAPS
            && spanned.into_iter().fold(1, usize::saturating_mul) <= MOST_SPANNED
            && phases <= if self.wants_kernel { 1 } else { MOST_PHASES }
    }

    /// Whether a problem that fits is solved sooner here than by its decomposition.
    fn pays(&self) -> bool {
        let (layer, phases) = (&self.layer, self.periods[0] * self.periods[1]);
        let (taps, outputs) = (layer.taps(), layer.outputs());
        let fills_vectors = match self.method(layer) {
            Method::Depthwise => outputs >= LINE && (phases > 1 || !self.is_quick_stencil()),
            // Each phase copies the whole image, which only many outputs make up for.
            _ if phases > 1 => outputs >= 2 * LINE,
            Method::ByTaps => outputs >= LEAST_OUTPUTS || taps * layer.inputs() * outputs >= 256,
            _ => outputs >= LEAST_OUTPUTS && taps * layer.inputs() > 2,
        };
        // The decomposition can multiply the image alone, where most of a band would be padding.
        let given: usize = layer.image.sizes[OUTER..CHANNEL].iter().product();
        fills_vectors
            && (LEAST_PIXELS..=given.saturating_mul(2 * phases)).contains(&layer.pixels())
            && layer.work() >= LEAST_WORK
            && layer.of_group(0).work() >= LEAST_GROUP_WORK
    }

    /// A depthwise layer of few taps is unrolled into a kernel that fuses with its neighbours. That
    /// is slow only where its vectors run along short rows, or for most gradients of a kernel.
    fn is_quick_stencil(&self) -> bool {
        let (taps, features) = (self.layer.taps(), self.layer.features);
        if self.wants_kernel {
            return taps <= 8 && !self.layer.kernel.has_channels_together();
        }
        let has_short_rows =
            !features.has_channels_together() && (12..=32).contains(&features.sizes[COLUMN]);
        taps <= if has_short_rows { 8 } else { 16 }
    }

    fn method(&self, layer: &Layer) -> Method {
        let is_plain = layer.kernel.sizes[ROW..CHANNEL] == [3, 3]
            && layer.sweeps.iter().all(|sweep| sweep.stride == 1 && sweep.dilation == 1);
        // The transforms take time for each channel and the kernel's for each weight, which only
        // products of many channels and tiles make up for.
        let pays = layer.inputs().min(layer.outputs()) >= 16
            && layer.features.sizes[ROW].min(layer.features.sizes[COLUMN]) > 1
            && winograd::tiles(&layer.features) >= 8;
        let has_few_outputs = layer.outputs() <= LINE / 2
            && layer.inputs() >= LINE / 2
            && (2..=256 / layer.outputs()).contains(&layer.taps())
            && layer.sweeps.iter().all(|sweep| sweep.stride == 1 && sweep.dilation <= 2);
        match () {
            () if self.is_depthwise => Method::Depthwise,
            () if is_plain && pays && !self.is_exact => Method::Winograd,
            () if has_few_outputs && !self.wants_kernel => Method::ByTaps,
            () => Method::Direct,
        }
    }

    /// # Safety
    /// The layer is this problem's or a phase of it, and has the memory that `run` was given.
    unsafe fn solve(&self, layer: Layer, watch: &RunWatch<'_>) -> Result<()> {
        let compute = if self.wants_kernel { kernel::compute } else { features::compute };
        // SAFETY: the caller's promise is passed on.
        unsafe {
            if layer.pixels() == 0 || layer.taps() == 0 {
                return copy_in_parts(layer.features, View::zeros(layer.features.sizes), watch);
            }
            let layer = layer.without_unseen();
            let mut method = self.method(&layer);
            if method == Method::Winograd && !self.wants_kernel && winograd::is_masked(layer.kernel)
            {
                method = Method::Direct;
            }
            if !compute(&layer, method, watch)? {
                compute(&layer, Method::Direct, watch)?;
            }
        }
        Ok(())
    }

    /// A phase has every few taps and features, which are slow to move unless their channels lie
    /// together. So those that do not are rearranged whole.
    ///
    /// # Safety
    /// The problem must have the memory that `run` was given.
    unsafe fn by_phases(&self, watch: &RunWatch<'_>) -> Result<()> {
        let stand_in = |view: View| -> Result<_> {
            if view.has_channels_together() {
                return Ok((None, view));
            }
            let (memory, start) = scratch(view.elements())?;
            Ok((Some(memory), View::pixels(start, view.sizes, view.sizes[CHANNEL])))
        };
        let ((own_kernel, kernel), (own_features, features)) =
            (stand_in(self.layer.kernel)?, stand_in(self.layer.features)?);
        let (layer, [down, across]) = (Layer { kernel, features, ..self.layer }, self.periods);
        // SAFETY: each stand-in has the sizes of its array, and the phases share out the features.
        unsafe {
            if own_kernel.is_some() {
                copy_in_parts(kernel, self.layer.kernel, watch)?;
            }
            for at in 0..down * across {
                self.solve(
                    layer.phase(ROW, at / across, down).phase(COLUMN, at % across, across),
                    watch,
                )?;
            }
            if own_features.is_some() {
                copy_in_parts(self.layer.features, features, watch)?;
            }
        }
        Ok(())
    }
}

/// # Safety
/// As for [`View::copy_from`].
unsafe fn copy_in_parts(target: View, source: View, watch: &RunWatch<'_>) -> Result<()> {
    if target.elements() == 0 {
        return Ok(());
    }
    let mut pixels = (1 << 16) / target.sizes[CHANNEL];
    let cuts = [COLUMN, ROW, OUTER, GROUP].map(|axis| {
        let cut = Cut::new(target.sizes[axis], pixels, 1);
        pixels /= cut.total;
        (axis, cut)
    });
    let (tasks, shared) =
        (cuts.iter().map(|cut| cut.1.count()).product(), SharedAddresses((target, source)));
    workers::run(tasks, watch, &|mut at, watch| {
        let mut views = <[View; 2]>::from(shared.get());
        for (axis, cut) in cuts {
            views = views.map(|view| view.part(axis, cut.nth(at % cut.count())));
            at /= cut.count();
        }
        // SAFETY: no other task has this part.
        unsafe { views[0].copy_from(&views[1]) };
        watch.spend(views[0].elements() as u64)
    })
}

fn claims(op: &Op, operands: &[&Type]) -> bool {
    let view = |ty: &Type| {
        let sizes: [usize; 5] = ty.shape.sizes()[..].try_into().ok()?;
        // Only the result's strides are known by now.
        Some(View::pixels(std::ptr::null_mut(), sizes, sizes[CHANNEL]))
    };
    let problem = || {
        let result = op.infer(operands).ok()?.pop()?;
        Problem::new(op, [view(operands[0])?, view(operands[1])?, view(&result)?]).ok()
    };
    operands[0].dtype == DType::F32
        && problem().is_some_and(|problem| problem.fits() && problem.pays())
}

unsafe fn run(
    op: &Op,
    operands: &[LibraryOperand<'_>],
    results: &[LibraryOperand<'_>],
    watch: &RunWatch<'_>,
) -> Result<()> {
    let views = [operands[0], operands[1], results[0]].map(|x| View {
        start: x.address.cast(),
        sizes: std::array::from_fn(|at| x.sizes[at]),
        strides: std::array::from_fn(|at| x.strides[at]),
    });
    let problem = Problem::new(op, views)?;
    // SAFETY: the caller vouches for the arrays.
    unsafe {
        match problem.periods {
            [1, 1] => problem.solve(problem.layer, watch),
            _ => problem.by_phases(watch),
        }
    }
}
