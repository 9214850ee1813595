//! Pooling: the reduction of each position of a sliding window.

mod arg;
mod slide;

pub use arg::ArgReduceWindow;
use ferrax_ir::placement::Link;
use ferrax_ir::primitives::{
    ADD, AND, GE, Gather, LE, MAX, MIN, MUL, NE, OR, XOR, check_kind, exactly, index_dtype, only,
};
use ferrax_ir::transform::{Axis, Batched, Dual, Operand, bind_spread, jvp};
use ferrax_ir::{
    Array, Combine, Cx, DType, Dim, Kinds, Label, Literal, Number, Op, Primitive, Result, Shape,
    Tangent, Target, Type, ensure, not_linear, primitive, spelled,
};
pub use slide::slide;
use slide::unpadded;

use crate::patches::{Sweep, unfold};
use crate::window::{MOST_UNROLLED, Window, counted, few_taps, padded, seen_by};

/// A long window is read whole at each position if that reads no element more often than this.
/// Combining pairs takes about as many passes.
const MOST_OVERLAP: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Reducer {
    Add,
    Mul,
    Max,
    Min,
    And,
    Or,
    Xor,
}

spelled!(Reducer {
    Add: "add",
    Mul: "mul",
    Max: "max",
    Min: "min",
    And: "and",
    Or: "or",
    Xor: "xor"
});

impl Reducer {
    fn step(self, cx: &Cx, a: &Array, b: &Array) -> Result<Array> {
        if !matches!(self, Self::Max | Self::Min) || !a.dtype().is(Kinds::FLOAT) {
            return cx.apply([&ADD, &MUL, &MAX, &MIN, &AND, &OR, &XOR][self as usize], &[a, b]);
        }
        // The compiler takes `max` of floats for cheaper than it is, and would compute the totals of
        // one axis again for each tap of the next.
        let holds = cx.apply(if self == Self::Max { &GE } else { &LE }, &[a, b])?;
        cx.select(&cx.apply(&OR, &[&holds, &cx.apply(&NE, &[a, a])?])?, a, b)
    }

    /// The same as a plain reduction, if there is one.
    fn combine(self) -> Option<Combine> {
        [Combine::Add, Combine::Mul, Combine::Max, Combine::Min].get(self as usize).copied()
    }

    fn identity(self, dtype: DType) -> Array {
        self.identity_in(dtype, dtype)
    }

    /// The identity of `dtype`, as a `wide`.
    fn identity_in(self, dtype: DType, wide: DType) -> Array {
        let bits = Number::Int(if self == Self::And { -1 } else { 0 });
        let number = self.combine().map_or(bits, |combine| combine.identity(dtype));
        Array::Literal(Literal::new(number, wide, wide != DType::Bool))
    }
}

primitive! {
    /// The windows move along the last axes. Padding, and the gaps of `base_dilation`, hold the
    /// reducer's identity. Half floats are added and multiplied in `F32`.
    ReduceWindow("reduce_window") {
        reducer: Reducer,
        window_dimensions: Vec<Dim>,
        window_strides: Vec<usize>,
        padding: Vec<[Dim; 2]>,
        base_dilation: Vec<usize>,
        window_dilation: Vec<usize>,
    }
}

/// The shape of the results of `windows` on `x`, after checking that they suit it.
pub fn result_shape(name: &str, x: &Type, windows: &[Window]) -> Result<Shape> {
    let sizes: Vec<_> = windows.iter().map(|window| &window.size).collect();
    ensure!(
        windows.len() <= x.rank() && sizes.iter().all(|size| Dim::ONE.may_be_at_most(size)),
        Type,
        "{name} needs at most one positive size for each axis of {x}, but got {sizes:?}."
    );
    for (window, length) in windows.iter().rev().zip(x.shape.iter().rev()) {
        window.checked_count(name, length)?;
    }
    let shape = counted(&x.shape, windows);
    shape.check()?;
    Ok(shape)
}

/// Where the gaps of a dilated operand are so wide that no window sees two elements, repeats each
/// element instead, and makes that window trivial. The gradient of most average pooling is so.
fn repeated(cx: &Cx, x: &Array, fill: &Array, windows: &mut [Window]) -> Result<Array> {
    let (mut single, mut taps, mut spaced, mut joined) = (vec![], vec![], vec![], vec![]);
    for (window, length) in windows.iter_mut().zip(x.shape().iter()) {
        let period =
            if *length == Dim::ONE { window.size.clone() } else { window.base_dilation.into() };
        let repeats =
            window.dilation == 1 && window.size != Dim::ONE && window.size.at_most(&period);
        let (size, period) =
            if repeats { (window.size.clone(), period) } else { (Dim::ONE, Dim::ONE) };
        let total = length * &period;
        if repeats {
            let low = &(&window.padding[0] + &Dim::ONE) - &size;
            let results = &(&window.padded_length(length) + &Dim::ONE) - &size;
            let high = &(&results - &total) - &low;
            *window = Window { stride: window.stride, padding: [low, high], ..Window::UNIT };
        }
        spaced.extend([Window::UNIT, Window::margins(Dim::ZERO, &period - &size)]);
        single.extend([length.clone(), Dim::ONE]);
        taps.extend([length.clone(), size]);
        joined.push(total);
    }
    if single == taps {
        return Ok(x.clone());
    }
    let x = cx.broadcast(&cx.reshape(x, single)?, &taps.into())?;
    cx.reshape(&padded(cx, &x, fill, &spaced)?, joined)
}

impl ReduceWindow {
    fn new(reducer: Reducer, windows: &[Window]) -> Self {
        Self {
            reducer,
            window_dimensions: windows.iter().map(|window| window.size.clone()).collect(),
            window_strides: windows.iter().map(|window| window.stride).collect(),
            padding: windows.iter().map(|window| window.padding.clone()).collect(),
            base_dilation: windows.iter().map(|window| window.base_dilation).collect(),
            window_dilation: windows.iter().map(|window| window.dilation).collect(),
        }
    }

    fn windows(&self) -> Result<Vec<Window>> {
        let Self {
            window_dimensions, window_strides, padding, base_dilation, window_dilation, ..
        } = self;
        Window::from_lists(
            Self::NAME,
            window_dimensions,
            window_strides,
            padding,
            base_dilation,
            window_dilation,
        )
    }

    fn by_axes(&self, cx: &Cx, x: Array, windows: &[Window]) -> Result<Array> {
        let fill = self.reducer.identity(x.dtype());
        let mut combine =
            |a: Vec<Array>, b: Vec<Array>| Ok(vec![self.reducer.step(cx, &a[0], &b[0])?]);
        Ok(slide(cx, &mut combine, &[x], &[fill], windows)?.swap_remove(0))
    }

    /// Reduces the axes whose windows are not short and hardly overlap, and makes those trivial.
    fn without_long_windows(&self, cx: &Cx, mut x: Array, windows: &mut [Window]) -> Result<Array> {
        let Some(combine) = self.reducer.combine() else { return Ok(x) };
        for (axis, window) in windows.iter_mut().enumerate() {
            let length = x.shape().sizes()[axis];
            let count = window.count(&length.into()).require_fixed(Self::NAME)?;
            let taps = window.size.require_fixed(Self::NAME)?;
            if taps > MOST_UNROLLED && count.saturating_mul(taps) <= MOST_OVERLAP * length {
                let sweep = Sweep::new(count, window.stride, taps, window.dilation);
                x = cx.reduce(&unfold(cx, &x, axis, &[sweep])?, vec![axis + 1], combine)?;
                *window = Window::UNIT;
            }
        }
        Ok(x)
    }

    /// The tangent of each window's greatest or least element.
    fn chosen_tangent(&self, cx: &Cx, combine: Combine, x: &Dual) -> Result<Array> {
        let mut windows = self.windows()?;
        // Threads share out the axes that lead when the gradient is scattered, so let there be many.
        windows.drain(..windows.iter().take_while(|window| **window == Window::UNIT).count());
        let tangent = x.dense_tangent(cx)?;
        let tangent = padded(cx, &tangent, &tangent.scalar_like(0), &windows)?;
        let values = padded(cx, &x.primal, &self.reducer.identity(x.primal.dtype()), &windows)?;
        let (leading, own) = values.shape().split_at(values.rank() - windows.len());
        let count = Shape::from(own).elements();
        let Self { window_dimensions, window_strides, window_dilation, .. } =
            Self::new(self.reducer, &windows);
        let dtype = index_dtype(&count);
        let find =
            ArgReduceWindow { combine, window_dimensions, window_strides, window_dilation, dtype };
        let chosen = cx.apply(find, &[&values])?;

        let place = |(axis, size)| cx.positions(size, axis, chosen.rank());
        let mut indices = leading.iter().enumerate().map(place).collect::<Result<Vec<_>>>()?;
        indices.push(chosen.clone());
        let gather =
            Gather { axes: (0..indices.len()).collect(), window: vec![Dim::ONE; indices.len()] };
        let flat = cx.reshape(&tangent, [leading, &[count]].concat())?;
        cx.reshape(&cx.indexed(gather, &[&flat], &indices)?, chosen.shape().clone())
    }
}

impl Primitive for ReduceWindow {
    fn links(&self, operands: &[&Type]) -> Option<Vec<Link>> {
        Some(Link::all(0, 0..operands[0].rank(), 0..).collect())
    }

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        check_kind(Self::NAME, x, self.reducer.combine().map_or(Kinds::BITS, Combine::accepts))?;
        Ok(vec![x.with_shape(result_shape(Self::NAME, x, &self.windows()?)?)])
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        let (ty, own) = (operands[0].ty(), self.windows()?);
        let shape = counted(&ty.shape, &own);
        if ty.elements() == 0 || shape.contains(&Dim::ZERO) {
            return Ok(vec![cx.broadcast(&self.reducer.identity(ty.dtype), &shape)?]);
        }
        let mut windows = [vec![Window::UNIT; ty.rank() - own.len()], own].concat();
        let x = cx.convert(&operands[0], ty.dtype.arithmetic(), false)?;
        // A window of padding alone must give a number that the narrow dtype has.
        let fill = self.reducer.identity_in(ty.dtype, x.dtype());
        let x = padded(cx, &repeated(cx, &x, &fill, &mut windows)?, &fill, &windows)?;
        let mut windows = unpadded(&windows);
        let x = self.without_long_windows(cx, x, &mut windows)?;
        // A few additions cost less than storing the totals of each axis.
        let result = match few_taps(&windows).filter(|_| self.reducer == Reducer::Add) {
            Some(taps) => {
                let seen = |tap: &Vec<usize>| seen_by(cx, &x, &windows, tap);
                taps[1..]
                    .iter()
                    .try_fold(seen(&taps[0])?, |total, tap| cx.add(&total, &seen(tap)?))?
            }
            None => self.by_axes(cx, x, &windows)?,
        };
        Ok(vec![cx.convert(&result, ty.dtype, false)?])
    }

    fn tangent(&self, cx: &Cx, op: &Op, operands: &[Dual], result: &Array) -> Result<Tangent> {
        let x = &operands[0];
        if [&x.primal, result].iter().any(|array| array.shape().contains(&Dim::ZERO)) {
            return Ok(None);
        }
        match self.reducer {
            Reducer::Max => self.chosen_tangent(cx, Combine::Max, x).map(Some),
            Reducer::Min => self.chosen_tangent(cx, Combine::Min, x).map(Some),
            // Differentiating the products of pairs divides by nothing, so zeros do no harm.
            Reducer::Mul => {
                let mut results = jvp(cx, Label::internal(), vec![x.clone()], |cx, x| {
                    let Type { dtype, weak, .. } = *x[0].ty();
                    let wide = cx.convert(&x[0], dtype.arithmetic(), weak)?;
                    Ok(vec![cx.convert(&self.by_axes(cx, wide, &self.windows()?)?, dtype, weak)?])
                })?;
                Ok(results.swap_remove(0).tangent)
            }
            _ => cx.apply(op.clone(), &[&x.dense_tangent(cx)?]).map(Some),
        }
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        if self.reducer != Reducer::Add {
            return not_linear(Self::NAME);
        }
        let (shape, given) = (&operands[0].ty().shape, only(cotangents));
        if shape.contains(&Dim::ZERO) || given.shape().contains(&Dim::ZERO) {
            return Ok(vec![None]);
        }
        let lengths = &shape[shape.len() - self.window_dimensions.len()..];
        let windows: Vec<_> =
            self.windows()?.iter().zip(lengths).map(|(w, length)| w.transposed(length)).collect();
        Ok(vec![Some(cx.apply(Self::new(Reducer::Add, &windows), &[given])?)])
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        bind_spread(cx, op.clone(), axis, operands)
    }
}
