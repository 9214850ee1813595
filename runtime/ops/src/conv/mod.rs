//! Convolution. Its tangent, its transposes and its batching rule are convolutions again.

mod decompose;
mod direct;
mod layer;
mod phases;
mod pieces;
mod whole;

use ferrax_ir::placement::Link;
use ferrax_ir::primitives::{check_kind, check_same_dtype, exactly, only};
use ferrax_ir::transform::{Axis, Batched, Dual, Operand, bind_spread};
use ferrax_ir::{
    Array, Cx, DType, Dim, Kinds, Op, Precision, Primitive, Result, Shape, Tangent, Target, Type,
    ensure, not_linear, primitive,
};

use crate::dot_general::product_type;
use crate::window::{Window, dilated};

primitive! {
    /// Slides the kernel `rhs` over the input `lhs` without flipping it, as XLA's convolution does.
    ///
    /// Both operands and the result may have leading axes in common, before those that the specs
    /// number. They hold separate convolutions, as those of `matmul` hold separate products.
    #[derive(Clone)]
    Conv("conv") {
        /// The axes of the batch, of the features, then of space.
        lhs_spec: Vec<usize>,
        /// The axes of the output features, of the input features, then of space.
        rhs_spec: Vec<usize>,
        /// As `lhs_spec`.
        out_spec: Vec<usize>,
        window_strides: Vec<usize>,
        padding: Vec<[Dim; 2]>,
        lhs_dilation: Vec<usize>,
        rhs_dilation: Vec<usize>,
        /// The kernel's outputs are cut into groups. Each sees its own part of the features,
        feature_group_count: usize,
        /// or its own part of the batch.
        batch_group_count: usize,
        precision: Option<Precision> = None,
        /// The dtype of the products and the result, if it is wider than the operands'.
        preferred_element_type: Option<DType> = None,
    }
}

/// The axes that `spec` names in an array of this rank.
fn axes(spec: &[usize], rank: usize) -> Vec<usize> {
    spec.iter().map(|axis| axis + rank - spec.len()).collect()
}

/// The sizes of the axes that `spec` names.
fn sizes(spec: &[usize], shape: &Shape) -> Vec<Dim> {
    axes(spec, shape.len()).into_iter().map(|axis| shape[axis].clone()).collect()
}

/// A spec whose first two axes have traded roles.
fn exchanged(spec: &[usize]) -> Vec<usize> {
    [&[spec[1], spec[0]], &spec[2..]].concat()
}

/// One of `groups` equal parts. A named size is checked to divide when it is known.
fn share(size: &Dim, groups: usize) -> Dim {
    size.floor_divide(&groups.into()).expect("a positive number of groups")
}

/// Makes two axes of one, the first of size `outer` and the second of size `inner`.
fn split(cx: &Cx, x: &Array, axis: usize, outer: Dim, inner: Dim) -> Result<Array> {
    cx.reshape(x, x.shape().replaced(axis, inner).inserted(axis, outer))
}

/// Makes one axis of `axis` and the next.
fn merge(cx: &Cx, x: &Array, axis: usize) -> Result<Array> {
    let size = &x.shape()[axis] * &x.shape()[axis + 1];
    cx.reshape(x, x.shape().without(&[axis]).replaced(axis, size))
}

/// Cuts the axis `from` into groups, and lays them along the axis `to` instead.
fn move_groups(cx: &Cx, x: &Array, groups: usize, from: usize, to: usize) -> Result<Array> {
    if groups == 1 {
        return Ok(x.clone());
    }
    let x = split(cx, x, from, groups.into(), share(&x.shape()[from], groups))?;
    merge(cx, &cx.move_axis(&x, from, to)?, to)
}

/// Merges the examples on axis 0 into an example's `axis`, within each of its groups.
fn merge_examples(cx: &Cx, x: &Array, axis: usize, groups: usize) -> Result<Array> {
    if groups == 1 {
        return merge(cx, &cx.move_axis(x, 0, axis)?, axis);
    }
    let x = split(cx, x, axis + 1, groups.into(), share(&x.shape()[axis + 1], groups))?;
    merge(cx, &merge(cx, &cx.move_axis(&x, 0, axis + 1)?, axis + 1)?, axis)
}

/// Undoes [`merge_examples`], given the size that an example has along `axis`.
fn split_examples(
    cx: &Cx,
    x: &Array,
    axis: usize,
    groups: usize,
    [examples, size]: [&Dim; 2],
) -> Result<Array> {
    if groups == 1 {
        return cx.move_axis(&split(cx, x, axis, examples.clone(), size.clone())?, axis, 0);
    }
    let shape = x.shape().replaced(axis, share(size, groups)).inserted(axis, examples.clone());
    let x = cx.reshape(x, shape.inserted(axis, groups.into()))?;
    merge(cx, &cx.move_axis(&x, axis + 1, 0)?, axis + 1)
}

impl Conv {
    fn groups(&self) -> usize {
        self.feature_group_count.max(self.batch_group_count)
    }

    fn windows(&self, kernel: &Shape) -> Result<Vec<Window>> {
        let Self { window_strides, padding, lhs_dilation, rhs_dilation, .. } = self;
        let taps = &sizes(&self.rhs_spec, kernel)[2..];
        Window::from_lists(Self::NAME, taps, window_strides, padding, lhs_dilation, rhs_dilation)
    }

    fn with_windows(&self, windows: &[Window]) -> Self {
        Self {
            window_strides: windows.iter().map(|window| window.stride).collect(),
            padding: windows.iter().map(|window| window.padding.clone()).collect(),
            lhs_dilation: windows.iter().map(|window| window.base_dilation).collect(),
            rhs_dilation: windows.iter().map(|window| window.dilation).collect(),
            ..self.clone()
        }
    }

    fn check_specs(&self, x: &Type, kernel: &Type) -> Result<()> {
        let (rank, specs) = (self.lhs_spec.len(), [&self.lhs_spec, &self.rhs_spec, &self.out_spec]);
        let is_complete =
            |spec: &&Vec<_>| spec.len() == rank && (0..rank).all(|x| spec.contains(&x));
        let fits = (2..=x.rank()).contains(&rank)
            && specs.iter().all(is_complete)
            && x.rank() == kernel.rank()
            && x.shape[..x.rank() - rank] == kernel.shape[..x.rank() - rank];
        ensure!(
            fits,
            Value,
            "conv cannot apply the dimension numbers {specs:?} to {x} and {kernel}."
        );
        Ok(())
    }

    fn check_groups(&self, x: &Type, kernel: &Type) -> Result<()> {
        let Self { feature_group_count, batch_group_count, .. } = *self;
        let (own, other) = (sizes(&self.lhs_spec, &x.shape), sizes(&self.rhs_spec, &kernel.shape));
        let (batch, features, outputs, inputs) = (&own[0], &own[1], &other[0], &other[1]);
        let divides = |groups, size: &Dim| size.fixed().is_none_or(|n| n.is_multiple_of(groups));
        ensure!(
            feature_group_count.min(batch_group_count) == 1 && divides(self.groups(), outputs),
            Value,
            "feature_group_count={feature_group_count} and batch_group_count={batch_group_count} must be \
             positive and divide the kernel's {outputs} outputs, and one of them must be 1."
        );
        ensure!(
            *features == inputs * &feature_group_count.into() && divides(batch_group_count, batch),
            Value,
            "an input with a batch of {batch} and {features} features does not fit a kernel for \
             {inputs} features, with feature_group_count={feature_group_count} and batch_group_count=\
             {batch_group_count}.\nFix: check dimension_numbers against {} and {}.",
            x.shape,
            kernel.shape
        );
        Ok(())
    }

    /// The cotangent of the input: the result's, convolved with the flipped kernel.
    fn input_cotangent(&self, cx: &Cx, x: &Type, kernel: &Array, given: &Array) -> Result<Array> {
        let lengths = &sizes(&self.lhs_spec, &x.shape)[2..];
        let windows = self.windows(kernel.shape())?;
        let windows: Vec<_> = windows.iter().zip(lengths).map(|(w, n)| w.transposed(n)).collect();
        let conv = Self {
            lhs_spec: self.out_spec.clone(),
            rhs_spec: exchanged(&self.rhs_spec),
            out_spec: self.lhs_spec.clone(),
            feature_group_count: self.groups(),
            batch_group_count: 1,
            preferred_element_type: None,
            ..self.with_windows(&windows)
        };
        let (own, other) = (axes(&self.lhs_spec, x.rank()), axes(&self.rhs_spec, x.rank()));
        let kernel = move_groups(cx, kernel, self.groups(), other[0], other[1])?;
        let pulled = cx.apply(conv, &[given, &cx.reverse(&kernel, &other[2..])?])?;
        move_groups(cx, &pulled, self.batch_group_count, own[1], own[0])
    }

    /// The cotangent of the kernel: the input convolved with the result's, summing over the batch.
    fn kernel_cotangent(&self, cx: &Cx, x: &Array, kernel: &Type, given: &Array) -> Result<Array> {
        let window = |(window, length): (&Window, &Dim)| {
            let (size, [low, _]) = (window.count(length), &window.padding);
            let reach = &(&dilated(&size, window.stride) + &window.span()) - &Dim::ONE;
            let high = &(&reach - &dilated(length, window.base_dilation)) - low;
            let (stride, dilation) = (window.dilation, window.stride);
            Window { size, stride, padding: [low.clone(), high], dilation, ..*window }
        };
        let lengths = &sizes(&self.lhs_spec, x.shape())[2..];
        let windows: Vec<_> =
            self.windows(&kernel.shape)?.iter().zip(lengths).map(window).collect();
        let conv = Self {
            lhs_spec: exchanged(&self.lhs_spec),
            rhs_spec: exchanged(&self.out_spec),
            out_spec: exchanged(&self.rhs_spec),
            feature_group_count: self.batch_group_count,
            batch_group_count: self.feature_group_count,
            preferred_element_type: None,
            ..self.with_windows(&windows)
        };
        cx.apply(conv, &[x, given])
    }
}

impl Primitive for Conv {
    fn links(&self, operands: &[&Type]) -> Option<Vec<Link>> {
        let rank = operands[0].rank();
        let [lhs, rhs, out] =
            [&self.lhs_spec, &self.rhs_spec, &self.out_spec].map(|x| axes(x, rank));
        let leading = |side| Link::all(side, 0..rank - out.len(), 0..);
        let own = Link::all(0, [lhs[0]], [out[0]]).chain(Link::all(1, [rhs[0]], [out[1]]));
        let space = Link::all(0, lhs[2..].iter().copied(), out[2..].iter().copied());
        Some(leading(0).chain(leading(1)).chain(own).chain(space).collect())
    }

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x, kernel] = exactly(Self::NAME, operands)?;
        check_same_dtype(Self::NAME, operands)?;
        check_kind(Self::NAME, x, Kinds::NUMBER_OR_BOOL)?;
        self.check_specs(x, kernel)?;
        self.check_groups(x, kernel)?;
        let (own, out) = (sizes(&self.lhs_spec, &x.shape), axes(&self.out_spec, x.rank()));
        let mut shape = x.shape.to_vec();
        shape[out[0]] = share(&own[0], self.batch_group_count);
        shape[out[1]] = sizes(&self.rhs_spec, &kernel.shape).swap_remove(0);
        for (axis, window) in (2..).zip(self.windows(&kernel.shape)?) {
            shape[out[axis]] = window.checked_count(Self::NAME, &own[axis])?;
            ensure!(
                Dim::ZERO.may_be_at_most(&window.padded_length(&own[axis])),
                Value,
                "conv cannot pad {x} by {:?}, which removes more than an axis has.",
                self.padding
            );
        }
        Ok(vec![product_type(Self::NAME, operands, self.preferred_element_type, shape.into())?])
    }

    fn decompose(&self, cx: &Cx, target: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        Ok(vec![decompose::convolve(cx, target, self, &operands[0], &operands[1])?])
    }

    fn tangent(&self, cx: &Cx, op: &Op, operands: &[Dual], _: &Array) -> Result<Tangent> {
        cx.bilinear_tangent(op, &operands[0], &operands[1])
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let Some(known) = operands.iter().find_map(Operand::known) else {
            return not_linear(Self::NAME);
        };
        let (x, kernel, given) = (operands[0].ty(), operands[1].ty(), only(cotangents));
        if [x, kernel, given.ty()].iter().any(|ty| ty.shape.contains(&Dim::ZERO)) {
            return Ok(vec![None, None]);
        }
        let known = cx.convert(known, given.dtype(), known.ty().weak)?;
        let side = usize::from(operands[1].is_linear());
        let mut pulled = match side {
            0 => self.input_cotangent(cx, x, &known, given)?,
            _ => self.kernel_cotangent(cx, &known, kernel, given)?,
        };
        if pulled.dtype() != x.dtype {
            pulled = cx.convert(&pulled, x.dtype, operands[side].ty().weak)?;
        }
        let mut results = vec![None, None];
        results[side] = Some(pulled);
        Ok(results)
    }

    /// Examples of the input alone join its batch, and those of the kernel alone join its outputs.
    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let (x, kernel, rank) = (&operands[0], &operands[1], operands[0].rank());
        if x.mapped && kernel.mapped {
            return bind_spread(cx, op.clone(), axis, operands);
        }
        let out = axes(&self.out_spec, rank);
        let results = if x.mapped {
            let own = axes(&self.lhs_spec, rank)[0];
            let merged = merge_examples(cx, &x.array, own, self.batch_group_count)?;
            let batch = share(&x.array.shape()[own + 1], self.batch_group_count);
            let result = cx.apply(op.clone(), &[&merged, &kernel.array])?;
            split_examples(cx, &result, out[0], 1, [&axis.size, &batch])?
        } else {
            let own = axes(&self.rhs_spec, rank)[0];
            let merged = merge_examples(cx, &kernel.array, own, self.groups())?;
            let outputs = &kernel.array.shape()[own + 1];
            let result = cx.apply(op.clone(), &[&x.array, &merged])?;
            split_examples(cx, &result, out[1], self.groups(), [&axis.size, outputs])?
        };
        Ok(vec![Batched::mapped(results)])
    }
}
