//! Patches repeat the image once for each tap, so a large layer is computed in pieces, by a `scan`
//! over its groups, its batch or its positions.
//!
//! ```text
//! features = unfold(image) @ kernel    =>    for piece in batch:
//!                                                features[piece] = unfold(image[piece]) @ kernel
//! ```

use ferrax_ir::primitives::{Scan, Scatter, index_dtype};
use ferrax_ir::{Array, Combine, Cx, Dim, Label, Result, Type, trace};

use super::layer::{Layer, LayerPart};
use super::merge;
use crate::patches::{Sweep, unfold};

/// Where a layer is cut. `axis` is one of the image and of the features; 0 is the kernel's too.
#[derive(Clone, Copy)]
struct LayerCut<'a> {
    layer: &'a Layer,
    axis: usize,
}

impl LayerCut<'_> {
    fn length(self) -> usize {
        self.layer.shape(LayerPart::Features).sizes()[self.axis]
    }

    /// The layer with only `length` groups, examples or positions along the axis.
    fn piece(self, length: usize) -> Layer {
        let mut layer = self.layer.clone();
        match self.axis {
            0 => layer.groups = length,
            1 => layer.batch = length,
            axis => {
                let Sweep { stride, taps, dilation, .. } = layer.sweeps[axis - 2];
                layer.sweeps[axis - 2] = Sweep::new(length, stride, taps, dilation);
                layer.lengths[axis - 2] = layer.sweeps[axis - 2].reach();
            }
        }
        layer
    }

    /// How far a piece of `part` moves for each step along the axis, unless all pieces share it.
    fn step(self, part: LayerPart) -> Option<usize> {
        match (part, self.axis) {
            (LayerPart::Kernel, 1..) => None,
            (LayerPart::Image, 2..) => Some(self.layer.sweeps[self.axis - 2].stride),
            _ => Some(1),
        }
    }

    /// Whether the pieces of `part` are joined end to end. Otherwise they are added up.
    fn is_joined(self, part: LayerPart) -> bool {
        part == LayerPart::Features || self.axis < [2, 1][part as usize]
    }

    /// Adds a piece of `part` that starts at `start` to the whole.
    fn add(
        self,
        cx: &Cx,
        part: LayerPart,
        whole: &Array,
        piece: &Array,
        start: &Array,
    ) -> Result<Array> {
        let Some(step) = self.step(part) else { return cx.add(whole, piece) };
        let dtype = index_dtype(&whole.shape()[self.axis]);
        let start = cx.convert(start, dtype, false)?;
        let start = cx.mul(&start, &start.scalar_like(step as i64))?;
        let scatter = Scatter { axes: vec![self.axis], combine: Some(Combine::Add), unique: true };
        cx.indexed(scatter, &[whole, piece], &[start])
    }

    /// Computes `wanted` in pieces of `length`, and a shorter one for what is left.
    fn compute(
        self,
        cx: &Cx,
        wanted: LayerPart,
        known: &[Array; 2],
        length: usize,
    ) -> Result<Array> {
        let (axis, parts) = (self.axis, wanted.others());
        let (turns, piece) = (self.length() / length, self.piece(length));
        let dtype = index_dtype(&self.length().into());
        let numbers = cx.convert(&cx.positions(&turns.into(), 0, 1)?, dtype, false)?;
        let mut sliced = vec![cx.mul(&numbers, &numbers.scalar_like(length as i64))?];
        for (part, x) in parts.into_iter().zip(known) {
            let Some(step) = self.step(part) else { continue };
            let sweep = Sweep::new(turns, length * step, piece.shape(part).sizes()[axis], 1);
            sliced.push(cx.move_axis(&unfold(cx, x, axis, &[sweep])?, axis, 0)?);
        }
        let whole = Type::new(known[0].dtype(), self.layer.shape(wanted));
        let totals = if self.is_joined(wanted) { Vec::new() } else { vec![cx.zeros(&whole)?] };
        let slices = sliced.iter().map(|x| x.ty().with_shape(&x.shape()[1..]));
        let types: Vec<_> = totals.iter().map(|x| x.ty().clone()).chain(slices).collect();
        let body = trace(cx, Label::internal(), &types, |cx, mut arrays| {
            let mut slices = arrays.split_off(totals.len() + 1).into_iter();
            let own = |at: usize| self.step(parts[at]).and_then(|_| slices.next());
            let own = [0, 1].map(own);
            let known = [0, 1].map(|at| own[at].as_ref().unwrap_or(&known[at]).clone());
            let result = piece.in_pieces(cx, wanted, &known)?;
            Ok(vec![match &arrays[..] {
                [total, start] => self.add(cx, wanted, total, &result, start)?,
                _ => result,
            }])
        })?;
        let (carries, operands) = (totals.len(), [totals, sliced].concat());
        let mut result = Scan::bind(cx, &body, carries, turns.into(), false, operands)?.remove(0);
        if self.is_joined(wanted) {
            result = merge(cx, &cx.move_axis(&result, 0, axis)?, axis)?;
        }

        let done = turns * length;
        if done == self.length() {
            return Ok(result);
        }
        let rest = self.piece(self.length() - done);
        let [first, second] = [0, 1].map(|at| match self.step(parts[at]) {
            Some(step) => {
                let (start, size) = (Dim::from(done * step), &rest.shape(parts[at])[axis]);
                cx.slice_along(&known[at], axis, &start, size, 1)
            }
            None => Ok(known[at].clone()),
        });
        let last = rest.in_pieces(cx, wanted, &[first?, second?])?;
        match self.is_joined(wanted) {
            true => cx.concatenate(&[&result, &last], axis),
            false => self.add(cx, wanted, &result, &last, &Array::literal(done as i64, dtype)),
        }
    }
}

impl Layer {
    /// As [`by_product`](Self::by_product), but with a bound on the patches that exist at once.
    pub fn in_pieces(&self, cx: &Cx, wanted: LayerPart, known: &[Array; 2]) -> Result<Array> {
        let kernel: usize = self.shape(LayerPart::Kernel).sizes().iter().product();
        // Each piece reads its group's kernel, which would take most of the time of a smaller one.
        let budget =
            (2 * self.target.working_bytes / known[0].dtype().bytes()).max(kernel / self.groups);
        let patches = self.patch_elements();
        // Two pieces would save little, and unless a layer is cut its gradient reuses its patches.
        if patches / 2 <= budget {
            return self.by_product(cx, wanted, known);
        }
        // Groups usually lie side by side in memory, so they stay together if that leaves a piece
        // many rows to multiply.
        let keeps_groups = self.batch > 1 && (patches / self.batch).max(kernel) <= budget;
        let mut cuts = (usize::from(keeps_groups)..2 + self.sweeps.len())
            .map(|axis| LayerCut { layer: self, axis });
        let cut =
            cuts.find(|cut| cut.length() > 1).expect("one patch is no larger than the kernel");
        let most = (budget / (patches / cut.length())).max(1);
        // Equal pieces leave nothing to join.
        let equal = (most / 2 + 1..=most).rev().find(|length| cut.length().is_multiple_of(*length));
        cut.compute(cx, wanted, known, equal.unwrap_or(most))
    }
}
