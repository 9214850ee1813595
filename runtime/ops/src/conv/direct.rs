//! With few outputs, a patch would be used too seldom to be worth storing. Such a layer is computed
//! *directly*, as one sum of products over a view, which the compiler makes a single loop nest of.
//!
//! ```text
//! features = unfold(image) @ kernel    =>    features = sum(unfold(image) * kernel, taps and inputs)
//! ```

use ferrax_ir::{Array, Combine, Cx, Dim, Result, Shape};

use super::layer::Index::{Groups, Inputs, Outputs, Taps};
use super::layer::{
    FEATURES, IMAGE, INTERLEAVED, KERNEL, LONG_LINE, Layer, LayerPart, PATCHES, PLANAR, among,
    dense,
};
use crate::patches::{Sweep, fold, unfold};
use crate::window::{Window, few_taps, seen_by};

impl Layer {
    /// A small depthwise layer as a sum of shifted products. That is elementwise code, so it fuses
    /// with its padding and with what follows it.
    pub fn as_stencil(
        &self,
        cx: &Cx,
        x: &Array,
        margins: &[Window],
        kernel: &Array,
    ) -> Result<Option<Array>> {
        let lies_in_order = self.groups == 1 || (self.order() == INTERLEAVED) == self.channels_last;
        let is_plain = self.sweeps.iter().all(|sweep| sweep.stride == 1);
        if !(self.is_direct() && self.inputs * self.outputs == 1 && lies_in_order && is_plain) {
            return Ok(None);
        }
        let window = |sweep: &Sweep| Window {
            size: sweep.taps.into(),
            dilation: sweep.dilation,
            ..Window::UNIT
        };
        let order = among(self.order(), IMAGE);
        let windows = self.along_space(&order, self.sweeps.iter().map(window));
        let Some(taps) = few_taps(&windows) else { return Ok(None) };
        let x = self.padded_in_order(cx, x, margins)?;
        let weights =
            self.merged(cx, kernel, KERNEL, &[&[Taps, Inputs, Outputs], &[Groups]], INTERLEAVED)?;
        let weights = dense(cx, &weights)?;
        let lying = Shape::of(&vec![1; x.rank()])
            .replaced(self.axes(&order, &[Groups])[0], self.groups.into());
        let term = |at: usize| {
            let own =
                cx.reshape(&cx.slice_along(&weights, 0, &at.into(), &Dim::ONE, 1)?, lying.clone())?;
            cx.mul(&seen_by(cx, &x, &windows, &taps[at])?, &own)
        };
        let total = (1..taps.len()).try_fold(term(0)?, |total, at| cx.add(&total, &term(at)?))?;
        self.permute(cx, &total, &order, IMAGE).map(Some)
    }

    /// As [`compute`](Self::compute).
    pub fn directly(&self, cx: &Cx, wanted: LayerPart, known: &[Array; 2]) -> Result<Array> {
        // A scatter's vectors cannot run along positions, whose updates may meet.
        let order = if wanted == LayerPart::Image { INTERLEAVED } else { self.order() };
        let indices = |part: LayerPart| [PATCHES, KERNEL, FEATURES][part as usize];
        let factor = |part: LayerPart, x: &Array| {
            let own = among(order, indices(part));
            let x = match part {
                LayerPart::Image => {
                    self.permute(cx, &unfold(cx, x, 2, &self.sweeps)?, PATCHES, &own)?
                }
                _ => dense(cx, &self.permute(cx, x, indices(part), &own)?)?,
            };
            let mut sizes = vec![1; self.sizes(order).len()];
            self.axes(order, &own)
                .into_iter()
                .zip(x.shape().sizes())
                .for_each(|(at, n)| sizes[at] = n);
            cx.reshape(&x, Shape::of(&sizes))
        };
        let (parts, kept) = (wanted.others(), among(order, indices(wanted)));
        let products = cx.mul(&factor(parts[0], &known[0])?, &factor(parts[1], &known[1])?)?;
        let summed: Vec<_> = order.iter().copied().filter(|index| !kept.contains(index)).collect();
        let mut axes = self.axes(order, &summed);
        // Adding up a vector's lanes is slow, so short rows are summed by columns first. Those
        // totals are no larger than the image.
        let rows: usize = axes.iter().rev().skip(1).map(|&at| self.sizes(order)[at]).product();
        let by_columns = order == PLANAR
            && wanted == LayerPart::Kernel
            && self.sweeps.last().is_some_and(|row| row.positions < LONG_LINE)
            && rows >= self.elements(&[Taps, Outputs]).max(self.target.lanes);
        let columns = axes.pop_if(|_| by_columns).map(|at| at - axes.len());
        let sums = cx.reduce(&products, axes, Combine::Add)?;
        let sums = cx.reduce(&sums, columns.into_iter().collect(), Combine::Add)?;
        match wanted {
            LayerPart::Image => self.permute(
                cx,
                &fold(cx, &sums, 1, &self.sweeps, &self.lengths)?,
                &among(order, IMAGE),
                IMAGE,
            ),
            _ => self.permute(cx, &sums, &kept, indices(wanted)),
        }
    }
}
