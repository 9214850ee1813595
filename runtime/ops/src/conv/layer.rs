//! A layer ties three arrays together, and any two of them give the third by a contraction.
//!
//! ```text
//! features = unfold(image) @ kernel          image:    [groups, batch, space.., inputs]
//! kernel   = unfold(image)ᵀ @ features       kernel:   [groups, taps.., inputs, outputs]
//! image    = fold(features @ kernelᵀ)        features: [groups, batch, positions.., outputs]
//! ```
//!
//! With few outputs, a layer is computed [directly](super::direct) instead.

use ferrax_ir::primitives::Matmul;
use ferrax_ir::{Array, Combine, Cx, Precision, Result, Shape, Target};

use crate::patches::{Sweep, fold, unfold};
use crate::window::{MOST_UNROLLED, Window, padded};

/// The compiler computes up to this many outputs side by side, from one load of the image.
pub const MOST_DIRECT_OUTPUTS: usize = 4;
/// From this many positions, a line is worth a matrix product or a sum of its own.
pub const LONG_LINE: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum LayerPart {
    Image,
    Kernel,
    Features,
}

impl LayerPart {
    /// The two that give this one, in the order in which they are passed.
    pub fn others(self) -> [Self; 2] {
        match self {
            Self::Image => [Self::Kernel, Self::Features],
            Self::Kernel => [Self::Image, Self::Features],
            Self::Features => [Self::Image, Self::Kernel],
        }
    }
}

/// The axes of a layer. `Positions` and `Taps` stand for one axis for each sweep.
#[derive(Clone, Copy, PartialEq)]
pub enum Index {
    Groups,
    Batch,
    Positions,
    Taps,
    Inputs,
    Outputs,
}

use Index::{Batch, Groups, Inputs, Outputs, Positions, Taps};

pub const IMAGE: &[Index] = &[Groups, Batch, Positions, Inputs];
pub const PATCHES: &[Index] = &[Groups, Batch, Positions, Taps, Inputs];
pub const KERNEL: &[Index] = &[Groups, Taps, Inputs, Outputs];
pub const FEATURES: &[Index] = &[Groups, Batch, Positions, Outputs];

// Orders in memory, from the outermost axis.
const BY_GROUPS: &[Index] = &[Groups, Batch, Positions, Taps, Inputs, Outputs];
pub const INTERLEAVED: &[Index] = &[Batch, Positions, Taps, Groups, Inputs, Outputs];
pub const PLANAR: &[Index] = &[Batch, Groups, Outputs, Inputs, Taps, Positions];

/// Those of `order` that are among `indices`.
pub fn among(order: &[Index], indices: &[Index]) -> Vec<Index> {
    order.iter().copied().filter(|index| indices.contains(index)).collect()
}

/// Has the compiler store `x` in row-major order, unless it lies so already.
pub fn dense(cx: &Cx, x: &Array) -> Result<Array> {
    cx.reshape(&cx.reshape(x, vec![x.shape().elements()])?, x.shape().clone())
}

#[derive(Clone)]
pub struct Layer {
    pub target: Target,
    pub groups: usize,
    pub batch: usize,
    pub sweeps: Vec<Sweep>,
    /// The image's space, which is at least as long as the sweeps reach.
    pub lengths: Vec<usize>,
    pub inputs: usize,
    pub outputs: usize,
    pub precision: Option<Precision>,
    /// Whether the image is likely to have its channels innermost in memory,
    pub channels_last: bool,
    /// and whether the kernel is likely to have its outputs outside its inputs.
    pub kernel_is_transposed: bool,
}

impl Layer {
    pub fn sizes(&self, indices: &[Index]) -> Vec<usize> {
        let sizes = |index: &Index| match index {
            Groups => vec![self.groups],
            Batch => vec![self.batch],
            Positions => self.sweeps.iter().map(|sweep| sweep.positions).collect(),
            Taps => self.sweeps.iter().map(|sweep| sweep.taps).collect(),
            Inputs => vec![self.inputs],
            Outputs => vec![self.outputs],
        };
        indices.iter().flat_map(sizes).collect()
    }

    pub fn elements(&self, indices: &[Index]) -> usize {
        self.sizes(indices).into_iter().fold(1, usize::saturating_mul)
    }

    pub fn shape(&self, part: LayerPart) -> Shape {
        let mut sizes = self.sizes([IMAGE, KERNEL, FEATURES][part as usize]);
        if part == LayerPart::Image {
            sizes.splice(2..sizes.len() - 1, self.lengths.iter().copied());
        }
        Shape::of(&sizes)
    }

    /// The axes that `wanted` are in an array that has `all`.
    pub fn axes(&self, all: &[Index], wanted: &[Index]) -> Vec<usize> {
        let axes = |index: &Index| {
            let at = all.iter().position(|other| other == index).expect("an index of the array");
            self.sizes(&all[..at]).len()..self.sizes(&all[..=at]).len()
        };
        wanted.iter().flat_map(axes).collect()
    }

    pub fn permute(&self, cx: &Cx, x: &Array, from: &[Index], to: &[Index]) -> Result<Array> {
        cx.permute(x, self.axes(from, to))
    }

    pub fn is_direct(&self) -> bool {
        self.outputs <= MOST_DIRECT_OUTPUTS && (self.groups > 1 || self.elements(&[Taps]) > 1)
    }

    /// The temporary that a contraction needs, beyond what is as large as its operands anyway.
    pub fn patch_elements(&self) -> usize {
        if self.is_direct() || self.elements(&[Taps]) == 1 { 0 } else { self.elements(PATCHES) }
    }

    /// Along one axis the patches overlap in the image, and a product reads them where they lie.
    fn has_patches_in_place(&self) -> bool {
        matches!(self.sweeps[..], [line] if line.dilation == 1 && line.positions >= LONG_LINE)
    }

    /// The order in memory that gives the image's readers the longest vectors.
    pub fn order(&self) -> &'static [Index] {
        if !self.is_direct() {
            return BY_GROUPS;
        }
        let channels = if self.inputs * self.outputs == 1 { self.groups } else { self.inputs };
        let row = self.sweeps.last().map_or(1, |row| row.positions.max(row.taps));
        // A loop over taps waits for each sum in turn, unless many vectors run side by side.
        let vectors = if self.elements(&[Taps]) > MOST_UNROLLED { 8 } else { 2 };
        let prefers_channels = self.channels_last || row < vectors * self.target.lanes;
        if channels >= self.target.lanes && prefers_channels { INTERLEAVED } else { PLANAR }
    }

    /// `windows` along the space of an image that has the indices `order`, and no others.
    pub fn along_space(
        &self,
        order: &[Index],
        windows: impl Iterator<Item = Window>,
    ) -> Vec<Window> {
        let mut all = vec![Window::UNIT; self.sizes(order).len()];
        self.axes(order, &[Positions]).into_iter().zip(windows).for_each(|(at, own)| all[at] = own);
        all
    }

    /// Pads the space of an image by `margins`, with its axes in the [order](Self::order) of memory.
    pub fn padded_in_order(&self, cx: &Cx, x: &Array, margins: &[Window]) -> Result<Array> {
        let order = among(self.order(), IMAGE);
        let margins = self.along_space(&order, margins.iter().cloned());
        padded(cx, &self.permute(cx, x, IMAGE, &order)?, &x.scalar_like(0), &margins)
    }

    /// Pads the space of an image by `margins`, and lays it out for [`compute`](Self::compute).
    pub fn padded_image(&self, cx: &Cx, x: &Array, margins: &[Window]) -> Result<Array> {
        let mut x = self.padded_in_order(cx, x, margins)?;
        // Each tap reads it again, so it pays to rearrange it once.
        if self.elements(&[Taps]) > 1 {
            x = dense(cx, &x)?;
        }
        self.permute(cx, &x, &among(self.order(), IMAGE), IMAGE)
    }

    /// The features of an image that has yet to be padded by `margins`.
    pub fn features(&self, cx: &Cx, x: &Array, margins: &[Window], kernel: Array) -> Result<Array> {
        match self.as_stencil(cx, x, margins, &kernel)? {
            Some(features) => Ok(features),
            None => {
                self.compute(cx, LayerPart::Features, [self.padded_image(cx, x, margins)?, kernel])
            }
        }
    }

    /// The part that is `wanted`, from [the others](Part::others).
    pub fn compute(&self, cx: &Cx, wanted: LayerPart, mut known: [Array; 2]) -> Result<Array> {
        if self.is_direct() {
            return self.directly(cx, wanted, &known);
        }
        // If the kernel has to be copied to make a matrix of it, that is done once for all pieces.
        if let Some(at) = wanted.others().iter().position(|part| *part == LayerPart::Kernel) {
            known[at] =
                cx.reshape(&self.kernel_matrix(cx, &known[at])?, self.shape(LayerPart::Kernel))?;
        }
        self.in_pieces(cx, wanted, &known)
    }

    /// `x`, which has the indices `all`, with one axis for each of `merged`. If that takes a copy,
    /// the copy is in `order`.
    pub fn merged(
        &self,
        cx: &Cx,
        x: &Array,
        all: &[Index],
        merged: &[&[Index]],
        order: &[Index],
    ) -> Result<Array> {
        let mut stored: Vec<_> = (0..merged.len()).collect();
        stored.sort_by_key(|&at| order.iter().position(|index| *index == merged[at][0]));
        let indices: Vec<_> = stored.iter().flat_map(|&at| merged[at]).copied().collect();
        let sizes: Vec<_> = stored.iter().map(|&at| self.elements(merged[at])).collect();
        let x = cx.reshape(&self.permute(cx, x, all, &indices)?, Shape::of(&sizes))?;
        let mut back: Vec<_> = (0..merged.len()).collect();
        back.sort_by_key(|&at| stored[at]);
        cx.permute(&x, back)
    }

    fn kernel_matrix(&self, cx: &Cx, kernel: &Array) -> Result<Array> {
        let order = if self.kernel_is_transposed { &[Groups, Outputs, Taps] } else { KERNEL };
        self.merged(cx, kernel, KERNEL, &[&[Groups], &[Taps, Inputs], &[Outputs]], order)
    }

    /// As [`compute`](Self::compute), by one matrix product.
    pub fn by_product(&self, cx: &Cx, wanted: LayerPart, known: &[Array; 2]) -> Result<Array> {
        let by_examples = self.has_patches_in_place()
            && match wanted {
                LayerPart::Image => false,
                // Each example gives a kernel, which must be no larger than its patches.
                LayerPart::Kernel => self.outputs <= self.elements(&[Positions]),
                LayerPart::Features => true,
            };
        let rows: &[&[Index]] = match by_examples {
            true => &[&[Groups], &[Batch], &[Positions]],
            false => &[&[Groups], &[Batch, Positions]],
        };
        let matrix = |part: LayerPart, x: &Array| match part {
            LayerPart::Image => {
                let merged = [rows, &[&[Taps, Inputs]]].concat();
                self.merged(cx, &unfold(cx, x, 2, &self.sweeps)?, PATCHES, &merged, PATCHES)
            }
            LayerPart::Kernel if by_examples => {
                let each = cx.expand(&self.kernel_matrix(cx, x)?, 1)?;
                cx.broadcast(&each, &each.shape().replaced(1, self.batch.into()))
            }
            LayerPart::Kernel => self.kernel_matrix(cx, x),
            LayerPart::Features => {
                self.merged(cx, x, FEATURES, &[rows, &[&[Outputs]]].concat(), FEATURES)
            }
        };
        let matmul = |a: &Array, b: &Array| {
            cx.apply(Matmul { precision: self.precision, ..Matmul::PLAIN }, &[a, b])
        };
        let transposed = |x: &Array| cx.move_axis(x, x.rank() - 1, x.rank() - 2);
        let parts = wanted.others();
        let (a, b) = (matrix(parts[0], &known[0])?, matrix(parts[1], &known[1])?);
        let product = match wanted {
            LayerPart::Features => matmul(&a, &b)?,
            LayerPart::Kernel if by_examples => {
                cx.reduce(&matmul(&transposed(&a)?, &b)?, vec![1], Combine::Add)?
            }
            LayerPart::Kernel => matmul(&transposed(&a)?, &b)?,
            LayerPart::Image => {
                let patches = matmul(&b, &transposed(&a)?)?;
                let patches = cx.reshape(&patches, Shape::of(&self.sizes(PATCHES)))?;
                return fold(cx, &patches, 2, &self.sweeps, &self.lengths);
            }
        };
        cx.reshape(&product, self.shape(wanted))
    }
}
