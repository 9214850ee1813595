//! The geometry of a sliding window, which convolution and pooling share. Sizes may be named.

use ferrax_ir::primitives::{Pad, Slice};
use ferrax_ir::{Array, Cx, Dim, Result, Shape, ensure};

/// No array has more elements, and sums of a few such numbers cannot overflow.
const LONGEST: i64 = 1 << 56;
/// Up to this many elements of a window are read one by one, in one kernel.
pub const MOST_UNROLLED: usize = 16;

/// How a window moves along one axis.
#[derive(Clone, PartialEq)]
pub struct Window {
    /// The number of taps, which are the elements that it sees at once.
    pub size: Dim,
    pub stride: usize,
    /// Before and after the operand. A negative number removes elements.
    pub padding: [Dim; 2],
    /// The distance that the operand's elements are set apart by.
    pub base_dilation: usize,
    /// The distance between taps.
    pub dilation: usize,
}

/// The length that `size` elements span when they are `step` apart.
pub fn dilated(size: &Dim, step: usize) -> Dim {
    if *size == Dim::ZERO { Dim::ZERO } else { &(&(size - &Dim::ONE) * &step.into()) + &Dim::ONE }
}

/// How many steps of this length it takes to cover `distance`, if that is positive for certain.
fn steps_over(distance: &Dim, step: usize) -> Dim {
    if distance.may_be_at_most(&Dim::ZERO) {
        return Dim::ZERO;
    }
    &(distance - &Dim::ONE).floor_divide(&step.into()).expect("a positive step") + &Dim::ONE
}

impl Window {
    /// Leaves its axis as it is.
    pub const UNIT: Self = Self {
        size: Dim::ONE,
        stride: 1,
        padding: [Dim::ZERO, Dim::ZERO],
        base_dilation: 1,
        dilation: 1,
    };

    /// Only pads its axis.
    pub fn margins(low: Dim, high: Dim) -> Self {
        Self { padding: [low, high], ..Self::UNIT }
    }

    /// The windows along some axes, from a list for each field, which it checks.
    pub fn from_lists(
        name: &str,
        sizes: &[Dim],
        strides: &[usize],
        padding: &[[Dim; 2]],
        base_dilation: &[usize],
        dilation: &[usize],
    ) -> Result<Vec<Self>> {
        let rank = sizes.len();
        for steps in [strides, base_dilation, dilation] {
            ensure!(
                steps.len() == rank
                    && steps.iter().all(|step| (1..=LONGEST as usize).contains(step)),
                Type,
                "{name} needs {rank} strides or dilations, each from 1 to 2**56, but got {steps:?}."
            );
        }
        let is_sane =
            |end: &Dim| !matches!(end, Dim::Fixed(n) if !(-LONGEST..=LONGEST).contains(n));
        ensure!(
            padding.len() == rank && padding.iter().flatten().all(is_sane),
            Value,
            "{name} needs {rank} pairs (low, high) to pad by, up to 2**56, but got {padding:?}."
        );
        let window = |axis: usize| Self {
            size: sizes[axis].clone(),
            stride: strides[axis],
            padding: padding[axis].clone(),
            base_dilation: base_dilation[axis],
            dilation: dilation[axis],
        };
        Ok((0..rank).map(window).collect())
    }

    pub fn span(&self) -> Dim {
        dilated(&self.size, self.dilation)
    }

    /// The length of an operand's axis once it is dilated and padded.
    pub fn padded_length(&self, length: &Dim) -> Dim {
        &(&dilated(length, self.base_dilation) + &self.padding[0]) + &self.padding[1]
    }

    /// How many positions it takes along an operand's axis.
    pub fn count(&self, length: &Dim) -> Dim {
        let room = &self.padded_length(length) - &self.span();
        if !Dim::ZERO.may_be_at_most(&room) {
            return Dim::ZERO;
        }
        &room.floor_divide(&self.stride.into()).expect("a positive stride") + &Dim::ONE
    }

    /// [`count`](Self::count), after checking that no length on the way to it overflows.
    pub fn checked_count(&self, name: &str, length: &Dim) -> Result<Dim> {
        let spans = [self.span(), dilated(length, self.base_dilation)];
        ensure!(
            spans.iter().all(|span| !matches!(span, Dim::Fixed(n) if *n > LONGEST)),
            Value,
            "the dilations of {name} make an axis longer than 2**56.\nFix: use smaller ones."
        );
        Ok(self.count(length))
    }

    /// The window that carries each result back to the elements that it saw, with its taps reversed.
    pub fn transposed(&self, length: &Dim) -> Self {
        let low = &(&self.span() - &Dim::ONE) - &self.padding[0];
        let seen = &dilated(length, self.base_dilation) + &self.padding[0];
        let high = &seen - &dilated(&self.count(length), self.stride);
        Self {
            stride: self.base_dilation,
            base_dilation: self.stride,
            padding: [low, high],
            ..self.clone()
        }
    }
}

/// The shape of the results of `windows`, which move along the last axes of `shape`.
pub fn counted(shape: &Shape, windows: &[Window]) -> Shape {
    let (leading, lengths) = shape.split_at(shape.len() - windows.len());
    let counts = windows.iter().zip(lengths).map(|(window, length)| window.count(length));
    leading.iter().cloned().chain(counts).collect()
}

/// Dilates and pads the last axes of `x` with `fill`, as `windows` say.
pub fn padded(cx: &Cx, x: &Array, fill: &Array, windows: &[Window]) -> Result<Array> {
    let (rank, leading) = (x.rank(), x.rank() - windows.len());
    let (mut kept, mut shape) = (x.shape().to_vec(), x.shape().to_vec());
    let (mut firsts, mut starts) = (vec![Dim::ZERO; rank], vec![Dim::ZERO; rank]);
    let mut steps = vec![1; rank];
    for (axis, window) in (leading..).zip(windows) {
        let step = window.base_dilation;
        let [before, after] =
            window.padding.each_ref().map(|end| steps_over(&(&Dim::ZERO - end), step));
        shape[axis] = window.padded_length(&kept[axis]);
        kept[axis] = &(&kept[axis] - &before) - &after;
        starts[axis] = &window.padding[0] + &(&before * &step.into());
        (firsts[axis], steps[axis]) = (before, step as i64);
    }
    let (kept, shape) = (Shape::from(kept), Shape::from(shape));
    if kept.iter().any(|size| size.at_most(&Dim::ZERO)) {
        return cx.broadcast(fill, &shape);
    }
    let mut x = x.clone();
    if kept != *x.shape() {
        x = cx.apply(Slice { starts: firsts, steps: vec![1; rank], shape: kept }, &[&x])?;
    }
    if shape == *x.shape() { Ok(x) } else { cx.apply(Pad { starts, steps, shape }, &[&x, fill]) }
}

/// The offsets of each tap along the windows' axes, in row-major order, if there are few taps.
pub fn few_taps(windows: &[Window]) -> Option<Vec<Vec<usize>>> {
    windows.iter().try_fold(vec![Vec::new()], |taps, window| {
        let size = window.size.fixed().filter(|&size| size <= MOST_UNROLLED / taps.len())?;
        let extended = |tap: &Vec<usize>, at: usize| [tap, &[at * window.dilation][..]].concat();
        Some(taps.iter().flat_map(|tap| (0..size).map(move |at| extended(tap, at))).collect())
    })
}

/// What one tap sees at each position, of windows that have no padding.
pub fn seen_by(cx: &Cx, x: &Array, windows: &[Window], tap: &[usize]) -> Result<Array> {
    let leading = x.rank() - windows.len();
    let (mut starts, mut steps) = (vec![Dim::ZERO; leading], vec![1; leading]);
    starts.extend(tap.iter().map(|&offset| Dim::from(offset)));
    steps.extend(windows.iter().map(|window| window.stride as i64));
    cx.apply(Slice { starts, steps, shape: counted(x.shape(), windows) }, &[x])
}
