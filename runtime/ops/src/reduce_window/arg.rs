//! The position of each window's greatest or least element, which takes the window's derivative.

use ferrax_ir::primitives::{AND, EQ, GE, Iota, LE, MAX, check_kind, exactly, index_dtype};
use ferrax_ir::transform::{Axis, Batched, bind_spread};
use ferrax_ir::{
    Array, Combine, Cx, DType, Dim, Kinds, Op, Primitive, Result, Shape, Target, Type, ensure,
    primitive, row_major,
};

use super::result_shape;
use super::slide::slide;
use crate::window::{Window, counted, few_taps, seen_by};

primitive! {
    /// The windows move along the last axes, and a position counts those axes in row-major order.
    ///
    /// Each window is read in row-major order, and its choice moves on to the next element unless
    /// the chosen one is at least as great (or at most, for `Min`). So the first of a tie wins, and
    /// whatever follows a NaN beats it and all before it. That is how XLA chooses.
    ArgReduceWindow("arg_reduce_window") {
        combine: Combine,
        window_dimensions: Vec<Dim>,
        window_strides: Vec<usize>,
        window_dilation: Vec<usize>,
        dtype: DType,
    }
}

impl ArgReduceWindow {
    fn windows(&self) -> Result<Vec<Window>> {
        let Self { window_dimensions, window_strides, window_dilation, .. } = self;
        let (padding, ones) =
            (vec![Window::UNIT.padding; window_dimensions.len()], vec![1; window_dimensions.len()]);
        Window::from_lists(
            Self::NAME,
            window_dimensions,
            window_strides,
            &padding,
            &ones,
            window_dilation,
        )
    }
}

impl Primitive for ArgReduceWindow {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        check_kind(Self::NAME, x, Kinds::REAL)?;
        let shape = result_shape(Self::NAME, x, &self.windows()?)?;
        let count = Shape::from(&x.shape[x.rank() - self.window_dimensions.len()..]).elements();
        ensure!(
            matches!(self.combine, Combine::Max | Combine::Min)
                && [DType::I64, index_dtype(&count)].contains(&self.dtype),
            Type,
            "arg_reduce_window finds a max or a min, as an int64 or an int32 that can count {x}."
        );
        Ok(vec![Type::new(self.dtype, shape)])
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        let (x, windows, dtype) = (&operands[0], self.windows()?, self.dtype);
        let shape = counted(x.shape(), &windows);
        if shape.contains(&Dim::ZERO) {
            return Ok(vec![cx.zeros(&Type::new(dtype, shape))?]);
        }
        let own = Shape::from(&x.shape()[x.rank() - windows.len()..]);
        let numbers = cx.apply(Iota { dtype, shape: vec![own.elements()].into(), axis: 0 }, &[])?;
        let numbers = cx.broadcast(&cx.reshape(&numbers, own.clone())?, x.shape())?;
        let holds = if self.combine == Combine::Max { &GE } else { &LE };

        if let Some(taps) = few_taps(&windows) {
            let strides = row_major(&own.sizes());
            let mut best = seen_by(cx, x, &windows, &taps[0])?;
            let mut offset = Array::literal(0, dtype);
            for tap in &taps[1..] {
                let next = seen_by(cx, x, &windows, tap)?;
                let place: i64 =
                    tap.iter().zip(&strides).map(|(&n, &by)| n as i64 * by as i64).sum();
                let stays = cx.apply(holds, &[&best, &next])?;
                best = cx.select(&stays, &best, &next)?;
                offset = cx.select(&stays, &offset, &Array::literal(place, dtype))?;
            }
            return Ok(vec![cx.add(&seen_by(cx, &numbers, &windows, &taps[0])?, &offset)?]);
        }
        // The choice is associative if each part of a window also tells whether it holds a NaN,
        // which its maximum does.
        let mut choose = |a: Vec<Array>, b: Vec<Array>| {
            let is_number = cx.apply(&EQ, &[&b[2], &b[2]])?;
            let stays = cx.apply(&AND, &[&cx.apply(holds, &[&a[0], &b[0]])?, &is_number])?;
            let chosen = |at: usize| cx.select(&stays, &a[at], &b[at]);
            Ok(vec![chosen(0)?, chosen(1)?, cx.apply(&MAX, &[&a[2], &b[2]])?])
        };
        let arrays = [x.clone(), numbers, x.clone()];
        let fills = arrays.each_ref().map(|x| x.scalar_like(0));
        Ok(vec![slide(cx, &mut choose, &arrays, &fills, &windows)?.swap_remove(1)])
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        bind_spread(cx, op.clone(), axis, operands)
    }
}
