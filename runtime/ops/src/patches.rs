//! Patches: what a sliding window sees at each of its positions. Sizes are fixed here.
//!
//! ```text
//! unfold:  [a b c d]               =>  [[a b] [b c] [c d]]
//! fold:    [[a b] [c d] [e f]]     =>  [a  b+c  d+e  f]
//! ```

use ferrax_ir::primitives::{Gather, Iota, Scatter, Slice, index_dtype};
use ferrax_ir::{Array, Combine, Cx, DType, Dim, Result, Shape, Type};

use crate::window::{Window, padded};

/// A window's path along one axis of a padded array: tap `t` at position `p` sees the element
/// `p * stride + t * dilation`. Neither count is zero.
#[derive(Clone, Copy)]
pub struct Sweep {
    pub positions: usize,
    pub stride: usize,
    pub taps: usize,
    pub dilation: usize,
}

impl Sweep {
    /// A step that is never taken becomes one that makes the sweep look plain.
    pub fn new(positions: usize, stride: usize, taps: usize, dilation: usize) -> Self {
        let dilation = if taps == 1 { 1 } else { dilation };
        let stride = if positions == 1 { (taps - 1) * dilation + 1 } else { stride };
        Self { positions, stride, taps, dilation }
    }

    /// The length from the first element that is seen to the last.
    pub fn reach(&self) -> usize {
        (self.positions - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }

    /// Sees the same elements, with taps for positions and positions for taps.
    pub fn exchanged(&self) -> Self {
        Self::new(self.taps, self.dilation, self.positions, self.stride)
    }

    fn is_disjoint(&self) -> bool {
        self.dilation == 1 && self.taps <= self.stride
    }
}

/// The multiples of `step`, lying along `axis` of `rank` axes.
fn ramp(
    cx: &Cx,
    dtype: DType,
    count: usize,
    step: usize,
    axis: usize,
    rank: usize,
) -> Result<Array> {
    let shape = Shape::of(&vec![1; rank]).replaced(axis, count.into());
    let numbers = cx.apply(Iota { dtype, shape, axis }, &[])?;
    if count == 1 || step == 1 {
        return Ok(numbers);
    }
    cx.mul(&numbers, &numbers.scalar_like(step as i64))
}

/// Replaces the axes from `first` on, one for each sweep, with all their positions and then all
/// their taps. The compiler makes a view of this, and copies nothing.
pub fn unfold(cx: &Cx, x: &Array, first: usize, sweeps: &[Sweep]) -> Result<Array> {
    let (sizes, count) = (x.shape().sizes(), sweeps.len());
    let (before, after) = (&sizes[..first], &sizes[first + count..]);
    let own: Vec<_> =
        sweeps.iter().map(|x| x.positions).chain(sweeps.iter().map(|x| x.taps)).collect();
    if sweeps.iter().all(|sweep| sweep.taps == 1) {
        // A gather would have its operand stored.
        let mut steps = vec![1; x.rank()];
        steps.splice(first..first + count, sweeps.iter().map(|sweep| sweep.stride as i64));
        let shape = Shape::of(&[before, &own[..count], after].concat());
        let seen = cx.apply(Slice { starts: vec![Dim::ZERO; x.rank()], steps, shape }, &[x])?;
        return cx.reshape(&seen, Shape::of(&[before, &own, after].concat()));
    }
    let index = |(axis, sweep): (usize, &Sweep)| {
        let dtype = index_dtype(&sweep.reach().into());
        cx.add(
            &ramp(cx, dtype, sweep.positions, sweep.stride, axis, 2 * count)?,
            &ramp(cx, dtype, sweep.taps, sweep.dilation, count + axis, 2 * count)?,
        )
    };
    let indices = sweeps.iter().enumerate().map(index).collect::<Result<Vec<_>>>()?;
    let gather = Gather { axes: (first..first + count).collect(), window: vec![Dim::ONE; count] };
    let seen = cx.indexed(gather, &[x], &indices)?;
    let seen = cx.reshape(&seen, Shape::of(&[&own, before, after].concat()))?;
    let mut order: Vec<_> = (0..seen.rank()).collect();
    order[..first + 2 * count].rotate_right(first);
    cx.permute(&seen, order)
}

/// The transpose of [`unfold`]: adds each tap to the element that it saw. The swept axes get these
/// `lengths`, which the sweeps do not reach beyond.
pub fn fold(
    cx: &Cx,
    patches: &Array,
    first: usize,
    sweeps: &[Sweep],
    lengths: &[usize],
) -> Result<Array> {
    let (sizes, count) = (patches.shape().sizes(), sweeps.len());
    let (before, after) = (&sizes[..first], &sizes[first + 2 * count..]);
    let shape = Shape::of(&[before, lengths, after].concat());
    if sweeps.iter().all(Sweep::is_disjoint) {
        return side_by_side(cx, patches, first, sweeps, shape);
    }
    // Adjacent taps make the scatter's window, so that vectors run along them. Others are indexed.
    let (adjacent, apart): (Vec<_>, Vec<_>) = (0..count).partition(|&at| sweeps[at].dilation == 1);
    let rank = first + count + apart.len();
    let mut indices = Vec::new();
    // Indexing the leading axes lets threads share them out.
    for (axis, &size) in before.iter().enumerate() {
        indices.push(cx.positions(&size.into(), axis, rank)?);
    }
    for (at, sweep) in sweeps.iter().enumerate() {
        let dtype = index_dtype(&sweep.reach().into());
        let mut index = ramp(cx, dtype, sweep.positions, sweep.stride, first + at, rank)?;
        if let Some(place) = apart.iter().position(|&other| other == at) {
            let axis = first + count + place;
            index = cx.add(&index, &ramp(cx, dtype, sweep.taps, sweep.dilation, axis, rank)?)?;
        }
        indices.push(index);
    }
    let taps = apart.iter().chain(&adjacent).map(|at| first + count + at);
    let order = (0..first + count).chain(taps).chain(first + 2 * count..sizes.len()).collect();
    let updates = cx.permute(patches, order)?;
    let window: Vec<_> = sweeps.iter().map(|x| if x.dilation == 1 { x.taps } else { 1 }).collect();
    let updated = [&updates.shape().sizes()[..rank], &vec![1; first], &window, after].concat();
    let updates = cx.reshape(&updates, Shape::of(&updated))?;
    let axes = (0..first + count).collect();
    let scatter = Scatter { axes, combine: Some(Combine::Add), unique: false };
    cx.indexed(scatter, &[&cx.zeros(&Type::new(patches.dtype(), shape))?, &updates], &indices)
}

/// [`fold`] for patches that do not overlap, and so need only be laid out.
fn side_by_side(
    cx: &Cx,
    patches: &Array,
    first: usize,
    sweeps: &[Sweep],
    shape: Shape,
) -> Result<Array> {
    let (rank, count) = (patches.rank(), sweeps.len());
    let pairs = (first..first + count).flat_map(|axis| [axis, axis + count]);
    let order = (0..first).chain(pairs).chain(first + 2 * count..rank).collect();
    let tiles = cx.permute(patches, order)?;
    let (mut spaced, mut joined) = (tiles.shape().clone(), shape.clone());
    for (at, sweep) in sweeps.iter().enumerate() {
        spaced = spaced.replaced(first + 2 * at + 1, sweep.stride.into());
        joined = joined.replaced(first + at, (sweep.positions * sweep.stride).into());
    }
    resized(cx, &cx.reshape(&resized(cx, &tiles, &spaced)?, joined)?, &shape)
}

/// Cuts `x` to `shape`, or fills it up with zeros, at the end of each axis.
fn resized(cx: &Cx, x: &Array, shape: &Shape) -> Result<Array> {
    let margin = |(old, new): (&Dim, &Dim)| Window::margins(Dim::ZERO, new - old);
    let margins: Vec<_> = x.shape().iter().zip(shape.iter()).map(margin).collect();
    padded(cx, x, &x.scalar_like(0), &margins)
}
