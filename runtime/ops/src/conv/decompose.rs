//! Takes a convolution apart: brings its operands into one form, and chooses which of a
//! [`Layer`]'s three contractions computes it with the least work.
//!
//! | The convolution has | It is computed as a layer's |
//! |---|---|
//! | nothing unusual | features, from patches of the input |
//! | its batch inside its features, as a kernel's gradient has | kernel, from the same patches |
//! | a dilated input, or far fewer output features than input features | image, by adding up products that overlap |
//!
//! A target that has its own routine gets the convolution [whole](super::whole).
//! A dilated input with a single channel is [taken in phases](super::phases) instead.
//!
//! The gradient of a transposed convolution's kernel has both a dilated input and a huge window.
//! There the operands trade places first, so that the dilation falls between taps and costs nothing.

use ferrax_ir::{Array, Cx, DType, Dim, Precision, Primitive, Result, Shape, Target};

use super::layer::{Layer, LayerPart, MOST_DIRECT_OUTPUTS};
use super::{Conv, axes, merge, split};
use crate::patches::{Sweep, unfold};
use crate::window::{Window, dilated, padded};

// Rough costs of one element, in multiplications of a large matrix product.
const DIRECT_COST: f64 = 5.0;
const COPY_COST: f64 = 8.0;
const SCATTER_COST: f64 = 14.0;
/// A vector that is read across two recent writes waits for both.
const UNALIGNED_SCATTER_COST: f64 = 50.0;
/// A matrix product with fewer columns takes as long as one with this many.
const PANEL: usize = 32;

/// An operand as `[groups, free, space.., summed]`. The input's free axis is its batch, and the
/// kernel's is its outputs. The flags tell how it is likely to lie in memory.
#[derive(Clone)]
pub struct ConvOperand {
    pub array: Array,
    pub free_is_inner: bool,
    pub space_is_outer: bool,
}

impl ConvOperand {
    /// `groups` cut up the free axis and the summed one. Leading axes join them.
    fn new(cx: &Cx, x: &Array, spec: &[usize], groups: [usize; 2]) -> Result<Self> {
        let (stacked, own) = (x.rank() - spec.len(), axes(spec, x.rank()));
        let order = [&Vec::from_iter(0..stacked), &own[..1], &own[2..], &own[1..2]].concat();
        let x = cx.permute(x, order)?;
        let (axis, count) =
            if groups[0] > 1 { (stacked, groups[0]) } else { (x.rank() - 1, groups[1]) };
        let x = split(cx, &x, axis, count.into(), (x.shape().sizes()[axis] / count).into())?;
        let x = cx.move_axis(&x, axis, stacked)?;
        Ok(Self {
            array: (0..stacked).try_fold(x, |x, _| merge(cx, &x, 0))?,
            free_is_inner: spec[0] > spec[1],
            space_is_outer: spec[0].max(spec[1]) == spec.len() - 1,
        })
    }

    fn free(&self) -> usize {
        self.array.shape().sizes()[1]
    }

    pub fn space(&self) -> Vec<usize> {
        self.array.shape().sizes()[2..self.array.rank() - 1].to_vec()
    }

    fn summed(&self) -> usize {
        self.array.shape().sizes()[self.array.rank() - 1]
    }
}

/// `[groups, a, space.., b]` as `[groups, b, space.., a]`.
pub fn exchange_ends(cx: &Cx, x: &Array) -> Result<Array> {
    let mut order: Vec<_> = (0..x.rank()).collect();
    order.swap(1, x.rank() - 1);
    cx.permute(x, order)
}

/// The result of a problem, from that of the [exchanged](Problem::exchanged) one.
fn exchanged_back(cx: &Cx, result: &Array) -> Result<Array> {
    cx.reverse(&exchange_ends(cx, result)?, &Vec::from_iter(2..result.rank() - 1))
}

/// Sets elements `step` apart, from `start`, along an axis of `total` elements.
pub fn placing(length: usize, start: Dim, step: usize, total: usize) -> Window {
    let high = &(&Dim::from(total) - &dilated(&length.into(), step)) - &start;
    Window { padding: [start, high], base_dilation: step, ..Window::UNIT }
}

fn volume(sizes: &[usize]) -> f64 {
    sizes.iter().map(|&size| size as f64).product()
}

/// A convolution with no empty axis. Its result is `[groups, batch, positions.., outputs]`.
#[derive(Clone)]
pub struct Problem<'a> {
    precision: Option<Precision>,
    /// Whether the user asked for the highest precision.
    pub is_exact: bool,
    pub target: &'a Target,
    pub x: ConvOperand,
    pub kernel: ConvOperand,
    /// Their padding after the input is ignored.
    pub windows: Vec<Window>,
    pub positions: Vec<usize>,
    /// A number for each axis of the result, which rises from the outermost in memory.
    pub places: Vec<usize>,
}

impl Problem<'_> {
    fn solve(self, cx: &Cx) -> Result<Array> {
        if let Some(result) = self.whole(cx)? {
            return Ok(result);
        }
        let (lengths, taps) = (self.x.space(), self.kernel.space());
        let has_gaps = |sizes: &[usize], step: fn(&Window) -> usize| {
            self.windows.iter().zip(sizes).any(|(window, &size)| size > 1 && step(window) > 1)
        };
        let [inputs, outputs, window] = [&lengths, &self.positions, &taps].map(|x| volume(x));
        let [lengths_have_gaps, taps_have_gaps] = [
            has_gaps(&lengths, |window| window.base_dilation),
            has_gaps(&taps, |window| window.dilation),
        ];
        // A kernel's gradient for few outputs has many, once its operands have traded places.
        if self.x.free_is_inner
            && !taps_have_gaps
            && let Some(result) = self.exchanged().whole(cx)?
        {
            return exchanged_back(cx, &result);
        }
        if !lengths_have_gaps {
            // A GPU's threads add in no fixed order, which only much less work makes up for.
            let is_allowed = self.target.teams.is_none() || outputs >= 4.0 * inputs;
            let scatters =
                is_allowed && window > 1.0 && self.scattering_cost() < self.gathering_cost();
            return if scatters { self.scatter(cx) } else { self.gather(cx) };
        }
        // The three ways multiply `outputs * inputs`, `outputs * window` and `inputs * window` times.
        if !taps_have_gaps && outputs.max(inputs) < window {
            return exchanged_back(cx, &self.exchanged().gather(cx)?);
        }
        if outputs <= inputs {
            return self.gather(cx);
        }
        if self.is_narrow() && self.has_few_phases() {
            self.by_phases(cx)
        } else {
            self.scatter(cx)
        }
    }

    /// Whether each output has one input, and no channels lie together for a scatter's vectors.
    fn is_narrow(&self) -> bool {
        let has_channels = self.x.space_is_outer && self.groups() >= self.target.lanes;
        self.kernel.free() * self.kernel.summed() == 1 && !has_channels
    }

    fn groups(&self) -> usize {
        self.x.array.shape().sizes()[0]
    }

    /// For each tap and example, what it costs to copy the kernel into a matrix.
    fn rearranging_cost(&self, free_is_inner: bool) -> f64 {
        let is_ready = self.kernel.space_is_outer && self.kernel.free_is_inner == free_is_inner;
        let share = volume(&[self.kernel.free(), self.kernel.summed()]) / self.x.free() as f64;
        if is_ready { 0.0 } else { 2.0 * COPY_COST * share }
    }

    /// For each tap and example.
    fn gathering_cost(&self) -> f64 {
        let each = match self.kernel.free() {
            few @ ..=MOST_DIRECT_OUTPUTS => DIRECT_COST * few as f64,
            many => many.max(PANEL) as f64 + COPY_COST,
        };
        volume(&self.positions) * self.x.summed() as f64 * each + self.rearranging_cost(true)
    }

    /// For each tap and example.
    fn scattering_cost(&self) -> f64 {
        let row = self.kernel.space().last().copied().unwrap_or(1);
        let outputs =
            (row * self.kernel.free()).next_multiple_of(self.target.lanes) as f64 / row as f64;
        let is_aligned = self.kernel.free().is_multiple_of(self.target.lanes);
        let adding = if is_aligned { SCATTER_COST } else { UNALIGNED_SCATTER_COST };
        // Threads share out a scatter only by examples and groups.
        let is_serial = self.groups() * self.x.free() == 1;
        let each = self.x.summed() as f64 + if is_serial { 2.0 * adding } else { adding };
        volume(&self.x.space()) * outputs * each + self.rearranging_cost(false)
    }

    /// Slides the input over the kernel, which gives the same results in the opposite order.
    fn exchanged(&self) -> Self {
        let mut places = self.places.clone();
        places.swap(1, 2 + self.windows.len());
        let window = |((window, length), &count): ((&Window, usize), &usize)| {
            let last = &Dim::from(count - 1) * &window.stride.into();
            Window {
                size: length.into(),
                stride: window.stride,
                padding: [&last - &window.padding[0], Dim::ZERO],
                base_dilation: window.dilation,
                dilation: window.base_dilation,
            }
        };
        let windows = self.windows.iter().zip(self.x.space()).zip(&self.positions).map(window);
        let (x, kernel) = (self.kernel.clone(), self.x.clone());
        Self { windows: windows.collect(), x, kernel, places, ..self.clone() }
    }

    fn layer(&self, sweeps: Vec<Sweep>, sizes: [usize; 3], kernel_is_transposed: bool) -> Layer {
        let (groups, [batch, inputs, outputs]) = (self.groups(), sizes);
        let lengths = sweeps.iter().map(Sweep::reach).collect();
        let (precision, channels_last) = (self.precision, self.x.space_is_outer);
        Layer {
            target: *self.target,
            groups,
            batch,
            sweeps,
            lengths,
            inputs,
            outputs,
            precision,
            channels_last,
            kernel_is_transposed,
        }
    }

    pub fn gather(&self, cx: &Cx) -> Result<Array> {
        let (lengths, taps) = (self.x.space(), self.kernel.space());
        let (mut sweeps, mut margins) = (Vec::new(), Vec::new());
        for (at, window) in self.windows.iter().enumerate() {
            let sweep = Sweep::new(self.positions[at], window.stride, taps[at], window.dilation);
            let start = window.padding[0].clone();
            margins.push(placing(lengths[at], start, window.base_dilation, sweep.reach()));
            sweeps.push(sweep);
        }
        let (batch, inputs, outputs) = (self.x.free(), self.x.summed(), self.kernel.free());
        let (x, kernel, last) = (&self.x.array, &self.kernel.array, self.x.array.rank() - 1);
        if !self.x.free_is_inner {
            let layer = self.layer(sweeps, [batch, inputs, outputs], !self.kernel.free_is_inner);
            return layer.features(cx, x, &margins, cx.move_axis(kernel, 1, last)?);
        }
        let sweeps = sweeps.iter().map(Sweep::exchanged).collect();
        let layer = self.layer(sweeps, [inputs, batch, outputs], false);
        let image = layer.padded_image(cx, &exchange_ends(cx, x)?, &margins)?;
        let known = [image, exchange_ends(cx, kernel)?];
        cx.move_axis(&layer.compute(cx, LayerPart::Kernel, known)?, last - 1, 1)
    }

    fn scatter(&self, cx: &Cx) -> Result<Array> {
        let (mut lengths, taps) = (self.x.space(), self.kernel.space());
        let (mut sweeps, mut margins, mut kept) = (Vec::new(), Vec::new(), Vec::new());
        for (at, window) in self.windows.iter().enumerate() {
            let sweep = Sweep::new(lengths[at], window.base_dilation, taps[at], window.dilation);
            let results = Sweep::new(self.positions[at], window.stride, 1, 1);
            let start = &(&window.padding[0] + &Dim::ONE) - &window.span();
            // Zeros that follow the last product are made with the rest, which spares a copy.
            let needed = (&Dim::from(results.reach()) - &start).fixed().unwrap_or(0);
            lengths[at] = sweep.reach().max(needed);
            margins.push(placing(lengths[at], start, 1, results.reach()));
            sweeps.push(sweep);
            kept.push(results);
        }
        margins.push(Window::UNIT);
        let sizes = [self.x.free(), self.kernel.free(), self.x.summed()];
        let layer = Layer { lengths, ..self.layer(sweeps, sizes, self.kernel.free_is_inner) };
        let flipped = cx.reverse(&self.kernel.array, &Vec::from_iter(2..2 + taps.len()))?;
        let known = [cx.move_axis(&flipped, 1, 1 + taps.len())?, self.x.array.clone()];
        let image = layer.compute(cx, LayerPart::Image, known)?;
        let image = unfold(cx, &padded(cx, &image, &image.scalar_like(0), &margins)?, 2, &kept)?;
        cx.reshape(&image, image.shape().without(&Vec::from_iter(2 + kept.len()..image.rank() - 1)))
    }
}

pub fn convolve(cx: &Cx, target: &Target, conv: &Conv, x: &Array, kernel: &Array) -> Result<Array> {
    let ty = conv.infer(&[x.ty(), kernel.ty()])?.swap_remove(0);
    if [&ty, x.ty(), kernel.ty()].iter().any(|ty| ty.elements() == 0) {
        return cx.zeros(&ty);
    }
    let wide = if ty.dtype == DType::Bool { DType::I32 } else { ty.dtype.arithmetic() };
    // TensorFloat-32 holds all the bits of a half float.
    let is_half = x.dtype() != x.dtype().arithmetic();
    let factor = |x, spec, groups| ConvOperand::new(cx, &cx.convert(x, wide, false)?, spec, groups);
    let (sizes, out) = (ty.shape.sizes(), axes(&conv.out_spec, ty.rank()));
    // Groups lie just outside their outputs, unless leading axes have joined them.
    let groups = if ty.rank() > out.len() { 0 } else { 2 * out[1] };
    let places = out[..1].iter().chain(&out[2..]).chain(&out[1..2]).map(|axis| 2 * axis + 1);
    let problem = Problem {
        is_exact: conv.precision == Some(Precision::Highest),
        places: [groups].into_iter().chain(places).collect(),
        precision: if is_half { Some(Precision::High) } else { conv.precision },
        target,
        x: factor(x, &conv.lhs_spec, [conv.batch_group_count, conv.feature_group_count])?,
        kernel: factor(kernel, &conv.rhs_spec, [conv.groups(), 1])?,
        windows: conv.windows(kernel.shape())?,
        positions: out[2..].iter().map(|&axis| sizes[axis]).collect(),
    };
    let mut result = cx.convert(&problem.solve(cx)?, ty.dtype, false)?;

    let (stacked, last) = (ty.rank() - out.len(), ty.rank() - 1);
    let shape = [&sizes[..stacked], &[conv.groups()], &result.shape().sizes()[1..]].concat();
    result = cx.reshape(&result, Shape::of(&shape))?;
    result = merge(cx, &cx.move_axis(&result, stacked, last)?, last)?;
    let mut order: Vec<_> = (0..ty.rank()).collect();
    for (place, axis) in (stacked..).zip([&out[..1], &out[2..], &out[1..2]].concat()) {
        order[axis] = place;
    }
    cx.permute(&result, order)
}
