//! The polyphase form of a convolution with a dilated input. With a dilation of 2, the even results
//! meet only every other tap and the odd results the rest, so each *phase* is a plain convolution:
//!
//! ```text
//! conv([a 0 b 0 c], [u v w])    =>    interleave(conv([a b c], [u w]), conv([a b c], [v]))
//! ```
//!
//! Phases with equally many taps are outputs of one convolution, and there are two such classes.

use ferrax_ir::{Array, Cx, Dim, Result, Type};

use super::decompose::{Problem, placing};
use super::layer::MOST_DIRECT_OUTPUTS;
use super::{merge, split};
use crate::patches::{Sweep, unfold};
use crate::window::{Window, padded};

impl Problem<'_> {
    /// Whether [`by_phases`](Self::by_phases) applies, and needs no patches.
    pub fn has_few_phases(&self) -> bool {
        let dilated = || self.windows.iter().filter(|window| window.base_dilation > 1);
        let phases = dilated().fold(1, |count, window| window.base_dilation.saturating_mul(count));
        phases <= MOST_DIRECT_OUTPUTS
            && dilated().all(|window| window.stride.max(window.dilation) == 1)
    }

    pub fn by_phases(&self, cx: &Cx) -> Result<Array> {
        let Some(at) = self.windows.iter().position(|window| window.base_dilation > 1) else {
            return self.gather(cx);
        };
        let (window, axis, last) = (&self.windows[at], 2 + at, self.x.array.rank() - 1);
        let (period, taps) = (window.base_dilation, self.kernel.space()[at]);
        // Were the input padded in full, result `q * period + r` would be the sum over `j` of
        // `x[q - j] * flipped[r + j * period]`. The first of ours is this one of those.
        let first = &Dim::from(taps - 1) - &window.padding[0];
        let round = |place: &Dim| place.floor_divide(&period.into()).expect("a positive period");
        let (start, end) = (round(&first), round(&(&first + &(self.positions[at] - 1).into())));
        let rounds = (&end - &start).require_fixed("conv")? + 1;
        let flipped = cx.reverse(&self.kernel.array, &[axis])?;
        let outputs = flipped.shape()[1].clone();

        let (longer, mut classes) = (taps % period, Vec::<Array>::new());
        for (phase, count, own) in
            [(0, longer, taps / period + 1), (longer, period - longer, taps / period)]
        {
            if count == 0 {
                continue;
            }
            if own == 0 {
                let shape = classes[0].shape().replaced(last, count.into());
                classes.push(cx.zeros(&Type::new(flipped.dtype(), shape))?);
                continue;
            }
            let kernel =
                cx.slice_along(&flipped, axis, &phase.into(), &(taps - phase).into(), 1)?;
            let kernel = unfold(cx, &kernel, axis, &[Sweep::new(count, 1, own, period)])?;
            let kernel = merge(cx, &cx.move_axis(&kernel, axis, 1)?, 1)?;
            let mut class = self.clone();
            class.kernel.array = cx.reverse(&kernel, &[axis])?;
            class.windows[at] = Window::margins(&Dim::from(own - 1) - &start, Dim::ZERO);
            class.windows[at].size = own.into();
            class.positions[at] = rounds;
            classes.push(split(cx, &class.by_phases(cx)?, last, count.into(), outputs.clone())?);
        }
        let all = cx.concatenate(&classes.iter().collect::<Vec<_>>(), last)?;
        let all = merge(cx, &cx.move_axis(&all, last, axis + 1)?, axis)?;
        let mut margins = vec![Window::UNIT; last + 1 - axis];
        let skipped = &first - &(&start * &period.into());
        margins[0] = placing(rounds * period, &Dim::ZERO - &skipped, 1, self.positions[at]);
        padded(cx, &all, &all.scalar_like(0), &margins)
    }
}
