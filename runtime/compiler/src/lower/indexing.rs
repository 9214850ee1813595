//! Lowers gathers and scatters. Every index is clamped here, so no kernel can leave its buffers.
//!
//! ```text
//! gather(x: f32[9], i)        =>    x[min(max(i, 0), 8)]
//! scatter(x: f32[9], i, u)    =>    select(iota == i, u, x), since x is tiny
//! ```

use std::rc::Rc;

use ferrax_ir::scalar::{BinaryOp, Comparison};
use ferrax_ir::{Combine, DType};
use smallvec::SmallVec;

use super::arrays::index_type;
use super::{GraphBuilder, LoweredArray, PartNodes, packed};
use crate::affine::index_within;
use crate::fold::Folder;
use crate::graph::{MovingWindow, NodeId, NodeOp, ScatterSpec};
use crate::kernel::Inst;
use crate::linear::Linear;

/// An array of no more elements than this is rewritten whole to update one, which lets it fuse.
const TINY_SCATTER: usize = 16;

impl GraphBuilder<'_> {
    /// The index of a window along an axis with `room` to move, clamped, and whether it fitted.
    /// Both are operands over `sizes`, which are those of the indices and then of the window.
    fn clamp(&mut self, index: NodeId, room: usize, sizes: &[usize]) -> (NodeId, NodeId) {
        let own = self.graph[index].sizes.clone();
        let index = self.graph.operand(index, &own);
        let dtype = self.graph[index].dtype;
        let (least, most) = (
            self.graph.int(0, dtype),
            self.graph.int((room as i128).min(dtype.integer_range().1) as i64, dtype),
        );
        let raised = self.graph.apply(BinaryOp::Max, index, least);
        let clamped = if room == 0 { least } else { self.graph.apply(BinaryOp::Min, raised, most) };
        let fits = self.graph.pure(Inst::Compare(Comparison::Eq, clamped, index), DType::Bool);
        let clamped = self.graph.convert(clamped, index_type(room));
        let mut spread = |x: NodeId| match *self.graph[x].sizes {
            [] => x,
            _ => self.graph.view(x, sizes, Linear::identity(&own)),
        };
        (spread(clamped), spread(fits))
    }

    /// Windows of `sizes` into an array of `bounds` that lies at `position`: where they are, the
    /// indices that are not constant, and whether they fit.
    fn windows(
        &mut self,
        position: &Linear,
        bounds: &[usize],
        axes: &[usize],
        indices: &[LoweredArray<'_>],
        sizes: &[usize],
    ) -> (MovingWindow, SmallVec<[NodeId; 3]>, NodeId) {
        let leading = sizes.len() - bounds.len();
        let mut within = Linear::identity(sizes).split_off(leading);
        within.push(Linear::default());
        let mut window =
            MovingWindow { position: position.substitute(&within), strides: Vec::new() };
        let (mut moving, mut all_fit) = (SmallVec::new(), self.graph.int(1, DType::Bool));
        for (&axis, index) in axes.iter().zip(indices) {
            let room = bounds[axis] - sizes[leading + axis];
            if let Some(index) = index_within(&self.graph, index.parts[0], room) {
                window.position.add(&index, position.stride(axis));
                continue;
            }
            let (index, fits) = self.clamp(index.parts[0], room, sizes);
            all_fit = self.graph.apply(BinaryOp::And, all_fit, fits);
            match self.graph.integer(index) {
                Some(constant) => window.position.offset += constant as i64 * position.stride(axis),
                None => {
                    window.strides.push(position.stride(axis));
                    moving.push(index);
                }
            }
        }
        (window, moving, all_fit)
    }

    pub(super) fn gather(
        &mut self,
        operands: &[LoweredArray<'_>],
        axes: &[usize],
        sizes: &[usize],
    ) -> PartNodes {
        let bounds = operands[0].ty.shape.sizes();
        let gather = |&part: &NodeId| {
            let (base, position) = self.graph.addressable(part);
            let (window, mut indices, _) =
                self.windows(&position, &bounds, axes, &operands[1..], sizes);
            if indices.is_empty() {
                return self.graph.view(base, sizes, self.graph.spread(base, window.position));
            }
            indices.insert(0, base);
            self.graph.add(
                NodeOp::Gather(Rc::new(window)),
                self.graph[base].dtype,
                sizes.into(),
                indices,
            )
        };
        operands[0].parts.iter().map(gather).collect()
    }

    /// A scatter of one window that is one element thick, as elementwise code over the whole array.
    fn select_window(
        &mut self,
        operands: &[LoweredArray<'_>],
        axes: &[usize],
        combine: Option<Combine>,
    ) -> PartNodes {
        let bounds = operands[0].ty.shape.sizes();
        let mut inside = self.graph.int(1, DType::Bool);
        for (&axis, index) in axes.iter().zip(&operands[2..]) {
            let (position, index) =
                (self.iota(&bounds, axis, index.ty.dtype), self.graph.reshape(index.parts[0], &[]));
            let position = self.graph.operand(position, &bounds);
            let equal =
                self.graph.pure(Inst::Compare(Comparison::Eq, position, index), DType::Bool);
            inside = self.graph.apply(BinaryOp::And, inside, equal);
        }
        let window = &operands[1].ty.shape.sizes()[operands[1].ty.rank() - bounds.len()..];
        let update = |(&old, &new): (&NodeId, &NodeId)| {
            let new = self.graph.reshape(new, window);
            let (old, new) = (self.graph.operand(old, &bounds), self.graph.operand(new, &bounds));
            let new = combine.map_or(new, |combine| self.graph.combine(combine, old, new));
            let chosen = self.graph.pure(Inst::Select(inside, new, old), self.graph[old].dtype);
            self.graph.broadcast(chosen, &bounds)
        };
        operands[0].parts.iter().zip(&operands[1].parts).map(update).collect()
    }

    /// Where a scatter's only window starts, if that is known and the window fits.
    fn fixed_window(
        &mut self,
        operands: &[LoweredArray<'_>],
        axes: &[usize],
    ) -> Option<Vec<usize>> {
        let (bounds, sizes) = (operands[0].ty.shape.sizes(), operands[1].ty.shape.sizes());
        let mut starts = vec![0; bounds.len()];
        for (&axis, index) in axes.iter().zip(&operands[2..]) {
            let index = self.graph.reshape(index.parts[0], &[]);
            let room = bounds[axis] - sizes[sizes.len() - bounds.len() + axis];
            starts[axis] =
                usize::try_from(self.graph.integer(index)?).ok().filter(|&start| start <= room)?;
        }
        Some(starts)
    }

    /// A scatter that changes most of an array, as a new array: the update may then read the old.
    fn overlay(
        &mut self,
        array: &LoweredArray<'_>,
        updates: &LoweredArray<'_>,
        starts: &[usize],
        combine: Option<Combine>,
    ) -> PartNodes {
        let bounds = array.ty.shape.sizes();
        let window = &updates.ty.shape.sizes()[updates.ty.rank() - bounds.len()..];
        let place = |axis: usize| Linear::along(axis, window[axis], starts[axis] as i64, 1);
        let overlay = |(&old, &new): (&NodeId, &NodeId)| {
            let (under, new) = (
                self.graph.view(old, window, (0..bounds.len()).map(place).collect()),
                self.graph.reshape(new, window),
            );
            let new = combine.map_or(new, |combine| self.graph.combine(combine, under, new));
            self.pad(new, old, &bounds, starts, &vec![1; bounds.len()])
        };
        array.parts.iter().zip(&updates.parts).map(overlay).collect()
    }

    pub(super) fn scatter(
        &mut self,
        operands: &[LoweredArray<'_>],
        axes: &[usize],
        combine: Option<Combine>,
    ) -> PartNodes {
        let (array, updates) = (&operands[0], &operands[1]);
        let (bounds, sizes) = (array.ty.shape.sizes(), updates.ty.shape.sizes());
        let ordered = sizes.len() - bounds.len();
        if sizes.contains(&0)
            || bounds.iter().zip(&sizes[ordered..]).any(|(bound, size)| size > bound)
        {
            return array.parts.clone();
        }
        let is_one_window = sizes[..ordered]
            .iter()
            .chain(axes.iter().map(|axis| &sizes[ordered + axis]))
            .all(|&size| size == 1);
        let is_by_parts = array.parts.len() == 1 || combine != Some(Combine::Mul);
        if is_one_window && is_by_parts && array.ty.elements() <= TINY_SCATTER {
            return self.select_window(operands, axes, combine);
        }
        let covers_most = sizes[..ordered].iter().all(|&size| size == 1)
            && 2 * updates.ty.elements() >= array.ty.elements();
        if covers_most
            && is_by_parts
            && let Some(starts) = self.fixed_window(operands, axes)
        {
            return self.overlay(array, updates, &starts, combine);
        }
        let (dtype, whole) = packed(array.ty);
        let start = self.pack(&array.parts, array.ty);
        let (window, indices, fits) =
            self.windows(&Linear::dense(&whole), &bounds, axes, &operands[2..], &sizes);
        let is_batched = sizes[..ordered].iter().position(|&size| size > 1).is_some_and(|first| {
            axes.iter().zip(&operands[2..]).any(|(&axis, index)| {
                let thickness = sizes[ordered + axis];
                index_within(&self.graph, index.parts[0], bounds[axis] - thickness).is_some_and(
                    |index| {
                        index.terms.len() == 1
                            && index.stride(first).unsigned_abs() >= thickness as u64
                    },
                )
            })
        });
        let scatter = ScatterSpec { window, sizes: sizes[..].into(), ordered, is_batched, combine };
        if is_by_parts && let Some(result) = self.split_scatter(operands, &scatter, &indices, fits)
        {
            return result;
        }
        let start = self.graph.whole(start);
        let inputs =
            [start, fits].into_iter().chain(indices).chain(updates.parts.iter().copied()).collect();
        let id = self.graph.add(NodeOp::Scatter(Rc::new(scatter)), dtype, whole[..].into(), inputs);
        self.unpack(id, array.ty)
    }
}
