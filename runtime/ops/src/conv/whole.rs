//! Hands a convolution to a backend that has a routine for it, in one form for all layouts.

use ferrax_ir::primitives::exactly;
use ferrax_ir::transform::{Axis, Batched};
use ferrax_ir::{Array, Cx, Dim, Op, Primitive, Result, Shape, Type, bail, primitive};

use super::decompose::{Problem, exchange_ends};

primitive! {
    @unlisted
    /// Takes `[groups, free, rows, columns, summed]` and `[groups, summed, rows, columns, outputs]`,
    /// and gives `[groups, free, rows, columns, outputs]`. Only lowering makes it, and only if the
    /// target claims it.
    ConvLayer("conv_layer") {
        positions: [usize; 2],
        strides: [usize; 2],
        /// Before the input.
        padding: [i64; 2],
        base_dilation: [usize; 2],
        dilation: [usize; 2],
        /// Whether it is likely to be the gradient of a kernel, which sums over a batch and has few
        /// positions. That changes how it is best computed, and not what it is.
        is_gradient: bool,
        /// Whether each result must be a sum of the very products that define it.
        is_exact: bool,
        /// The result's axes are permuted by this, so that it is stored as its readers want it.
        order: [usize; 5],
    }
}

impl Primitive for ConvLayer {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x, kernel] = exactly(Self::NAME, operands)?;
        let (own, [rows, columns]) = (x.shape.sizes(), self.positions);
        let sizes = [own[0], own[1], rows, columns, kernel.shape.sizes()[4]];
        Ok(vec![Type::new(x.dtype, Shape::of(&self.order.map(|axis| sizes[axis])))])
    }

    fn batch(&self, _: &Cx, _: &Op, _: &Axis, _: &[Batched]) -> Result<Vec<Batched>> {
        bail!(Unsupported, "`{}` comes after all transformations.", Self::NAME)
    }
}

/// The values for rows and columns, where a missing axis has `unit`.
fn pair<T: Copy>(values: impl DoubleEndedIterator<Item = T>, unit: T) -> [T; 2] {
    let mut pair = [unit; 2];
    pair.iter_mut().rev().zip(values.rev()).for_each(|(place, value)| *place = value);
    pair
}

impl Problem<'_> {
    /// Whether it is a plain matrix product of operands that lie as matrices.
    fn is_product(&self) -> bool {
        let (lengths, taps) = (self.x.space(), self.kernel.space());
        // In the gradient of a kernel, taps and positions have traded places.
        let (one, all) =
            if self.x.free_is_inner { (&self.positions, &taps) } else { (&taps, &self.positions) };
        self.x.space_is_outer && one.iter().all(|&size| size == 1) && *all == lengths
    }

    /// The result from the target's own routine, if it has one for this.
    pub fn whole(&self, cx: &Cx) -> Result<Option<Array>> {
        let (axes, windows) = (self.windows.len(), self.windows.iter());
        if !(1..=2).contains(&axes) || self.is_product() {
            return Ok(None);
        }
        let widened = |x: &Array| if axes == 1 { cx.expand(x, 2) } else { Ok(x.clone()) };
        let (x, kernel) =
            (widened(&self.x.array)?, widened(&exchange_ends(cx, &self.kernel.array)?)?);
        // A step along an axis of one element means nothing, and may be huge.
        let steps = |sizes: &[usize], step: fn(&crate::Window) -> usize| {
            let own = windows.clone().zip(sizes);
            pair(own.map(|(window, &size)| if size > 1 { step(window) } else { 1 }), 1)
        };
        let mut places = self.places.clone();
        if axes == 1 {
            places.insert(2, places[2]);
        }
        let mut order = [0, 1, 2, 3, 4];
        order.sort_by_key(|&axis| places[axis]);
        let fixed = |dim: &Dim| if let Dim::Fixed(n) = *dim { n } else { 0 };
        let op = Op::from(ConvLayer {
            positions: pair(self.positions.iter().copied(), 1),
            strides: steps(&self.positions, |window| window.stride),
            padding: pair(windows.clone().map(|window| fixed(&window.padding[0])), 0),
            base_dilation: steps(&self.x.space(), |window| window.base_dilation),
            dilation: steps(&self.kernel.space(), |window| window.dilation),
            is_gradient: self.x.free_is_inner,
            is_exact: self.is_exact,
            order,
        });
        if !(self.target.claims)(&op, &[x.ty(), kernel.ty()]) {
            return Ok(None);
        }
        let mut back = vec![0, 1, 2, 3, 4];
        back.sort_by_key(|&at| order[at]);
        let result = cx.permute(&cx.apply(op, &[&x, &kernel])?, back)?;
        let shape = result.shape().without(if axes == 1 { &[2] } else { &[] });
        cx.reshape(&result, shape).map(Some)
    }
}
