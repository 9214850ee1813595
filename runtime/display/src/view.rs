//! Where the elements of a strided array lie, so that a transpose or a slice is read in place.

use std::ops::Range;

/// How an array that is not dense and row-major lies among its elements.
#[derive(Clone, Copy, Debug)]
pub struct Placement<'a> {
    /// Of the element whose indices are all zero.
    pub offset: usize,
    /// In elements.
    pub strides: &'a [isize],
}

#[derive(Clone, Copy)]
struct StridedAxis {
    size: usize,
    /// Between neighbours in memory.
    stride: isize,
    /// Between neighbours in the array's own row-major order.
    step: usize,
}

/// An order in which to visit an array's elements. Positions count along that order.
#[derive(Clone)]
pub(crate) struct StridedView {
    offset: usize,
    axes: Vec<StridedAxis>,
    /// The same axes, innermost first, with those that run on from one another joined.
    loops: Vec<StridedAxis>,
}

/// Evenly spaced elements in memory.
#[derive(Clone, Copy)]
pub(crate) struct StridedRun {
    pub start: usize,
    pub stride: isize,
    pub count: usize,
}

impl StridedRun {
    pub fn places(self) -> impl Iterator<Item = usize> {
        (0..self.count as isize).map(move |at| self.start.wrapping_add_signed(at * self.stride))
    }
}

impl StridedView {
    /// Row-major order, or `None` unless the array lies within `available` elements.
    pub fn new(shape: &[usize], placement: Option<Placement>, available: usize) -> Option<Self> {
        let count = crate::array::element_count(shape)?;
        if count == 0 {
            let nothing = StridedAxis { size: 0, stride: 1, step: 1 };
            return (placement.is_some() || available == 0).then(|| Self::of(0, vec![nothing]));
        }
        let mut step = count;
        let mut axes: Vec<StridedAxis> = Vec::with_capacity(shape.len());
        for (at, &size) in shape.iter().enumerate() {
            step /= size;
            let stride = placement.map_or(Some(step as isize), |p| p.strides.get(at).copied())?;
            axes.push(StridedAxis { size, stride, step });
        }
        let offset = placement.map_or(0, |placement| placement.offset);
        let reaches = axes.iter().map(|axis| (axis.size as i128 - 1) * axis.stride as i128);
        let first = offset as i128 + reaches.clone().map(|reach| reach.min(0)).sum::<i128>();
        let last = offset as i128 + reaches.map(|reach| reach.max(0)).sum::<i128>();
        let fits = first >= 0 && last < available as i128;
        (fits && (placement.is_some() || count == available)).then(|| Self::of(offset, axes))
    }

    fn of(offset: usize, axes: Vec<StridedAxis>) -> Self {
        let mut loops: Vec<StridedAxis> = Vec::new();
        for &axis in axes.iter().rev().filter(|axis| axis.size != 1) {
            match loops.last_mut() {
                Some(inner)
                    if axis.stride == inner.stride * inner.size as isize
                        && axis.step == inner.step * inner.size =>
                {
                    inner.size *= axis.size;
                }
                _ => loops.push(axis),
            }
        }
        if loops.is_empty() {
            loops.push(StridedAxis { size: 1, stride: 1, step: 1 });
        }
        Self { offset, axes, loops }
    }

    /// The order that reads memory most nearly from end to end.
    pub fn in_memory_order(&self) -> Self {
        let mut axes = self.axes.clone();
        axes.sort_by_key(|axis| std::cmp::Reverse(axis.stride.unsigned_abs()));
        Self::of(self.offset, axes)
    }

    /// The order with two axes exchanged, if that puts the shorter stride on the later one.
    pub fn better_swapped(&self, earlier: usize, later: usize) -> Option<Self> {
        let mut axes = self.axes.clone();
        axes.swap(earlier, later);
        (axes[later].stride.unsigned_abs() < axes[earlier].stride.unsigned_abs())
            .then(|| Self::of(self.offset, axes))
    }

    pub fn len(&self) -> usize {
        self.loops.iter().map(|axis| axis.size).product()
    }

    fn indices(&self, mut position: usize) -> impl Iterator<Item = (usize, &StridedAxis)> {
        self.loops.iter().map(move |axis| {
            let index = position % axis.size;
            position /= axis.size;
            (index, axis)
        })
    }

    /// Where the element at a position is in memory.
    pub fn place(&self, position: usize) -> usize {
        let shift = match self.loops[..] {
            [only] => position as isize * only.stride,
            _ => self.indices(position).map(|(index, axis)| index as isize * axis.stride).sum(),
        };
        self.offset.wrapping_add_signed(shift)
    }

    /// Where the element at a position comes in the array's own row-major order.
    pub fn row_major(&self, position: usize) -> usize {
        self.indices(position).map(|(index, axis)| index * axis.step).sum()
    }

    /// Splits positions into runs, each with the position of its first element. Along a run, the
    /// row-major position rises.
    pub fn runs(&self, positions: Range<usize>) -> impl Iterator<Item = (usize, StridedRun)> {
        let (StridedAxis { size, stride, .. }, mut next) = (self.loops[0], positions.start);
        std::iter::from_fn(move || {
            let position = (next < positions.end).then_some(next)?;
            let count = (size - position % size).min(positions.end - position);
            next += count;
            Some((position, StridedRun { start: self.place(position), stride, count }))
        })
    }
}
