//! Lowers the forms that move, reduce and index arrays.

use std::rc::Rc;

use ferrax_ir::Combine;
use ferrax_ir::scalar::{BinaryOp, Comparison};
use ferrax_ir::{DType, Kinds, Type};
use smallvec::{SmallVec, smallvec};

use super::{Array, Lowering, Parts, packed};
use crate::fold::{Code, arithmetic};
use crate::graph::{Id, Op, Scatter, Window};
use crate::kernel::Inst;
use crate::linear::Linear;
use crate::plan::Call;
use crate::stage::SHORT;

/// A product of matrices with no more multiplications than this is not worth a library call.
const TINY_MATMUL: usize = 512;
/// An array of no more elements than this is rewritten whole to update one, which lets it fuse.
const TINY_SCATTER: usize = 16;

/// The narrowest index type that holds `size`.
fn index_type(size: usize) -> DType {
    if size > i32::MAX as usize { DType::I64 } else { DType::I32 }
}

impl Lowering<'_> {
    pub(super) fn iota(&mut self, sizes: &[usize], axis: usize, dtype: DType) -> Id {
        let size = sizes[axis];
        let line = match size {
            1 => self.graph.int(0, DType::I32),
            _ => self.graph.add(Op::Iota, index_type(size), [size].into(), smallvec![]),
        };
        let line = self.graph.convert(line, dtype);
        self.graph.view(
            line,
            sizes,
            (size > 1).then(|| Linear::axis(axis, size)).into_iter().collect(),
        )
    }

    /// The fill is cut into pieces that miss the operand, so that each element is written once.
    pub(super) fn pad(
        &mut self,
        x: Id,
        fill: Id,
        sizes: &[usize],
        starts: &[usize],
        steps: &[i64],
    ) -> Id {
        let own = self.graph[x].sizes.clone();
        if own.contains(&0) {
            return self.graph.broadcast(fill, sizes);
        }
        // One axis at a time, these go from the whole result to the operand's place in it.
        let (mut region, mut index) = (sizes.to_vec(), Linear::identity(sizes));
        let mut pieces = Vec::new();
        for axis in 0..sizes.len() {
            let (start, step) =
                (starts[axis], if own[axis] > 1 { steps[axis] as usize } else { 1 });
            let end = start + (own[axis] - 1) * step + 1;
            // Before, after and between: the first position, how many runs, and their length.
            for (first, runs, length) in
                [(0, 1, start), (end, 1, sizes[axis] - end), (start + 1, own[axis] - 1, step - 1)]
            {
                let (mut region, mut index) = (region.clone(), index.clone());
                region[axis] = length;
                index[axis] = Linear::along(axis, length, first as i64, 1);
                index[axis].add(&Linear::axis(sizes.len(), runs), step as i64);
                if runs > 1 {
                    // Runs are counted by one more axis, which is then moved before theirs.
                    region.insert(axis, runs);
                    let mut moved = Linear::identity(&region);
                    moved[axis..].rotate_left(1);
                    index.iter_mut().for_each(|linear| *linear = linear.substitute(&moved));
                }
                if runs * length > 0 {
                    pieces.push((self.graph.broadcast(fill, &region), index));
                }
            }
            region[axis] = own[axis];
            index[axis] = Linear::along(axis, own[axis], start as i64, step as i64);
        }
        pieces.push((x, index));
        self.graph.assemble(self.graph[x].dtype, sizes, pieces)
    }

    pub(super) fn concatenate(
        &mut self,
        operands: &[Array<'_>],
        sizes: &[usize],
        axis: usize,
    ) -> Parts {
        let join = |part: usize| {
            let mut start = 0;
            let pieces = operands.iter().map(|array| {
                let own = &self.graph[array.parts[part]].sizes;
                let mut index = Linear::identity(own);
                index[axis].offset = start;
                start += own[axis] as i64;
                (array.parts[part], index)
            });
            let pieces = pieces.collect();
            self.graph.assemble(operands[0].ty.dtype.parts().0, sizes, pieces)
        };
        (0..operands[0].parts.len()).map(join).collect()
    }

    pub(super) fn reduce_parts(
        &mut self,
        x: &Array<'_>,
        axes: &[usize],
        combine: Combine,
        result: &Type,
    ) -> Parts {
        if x.parts.len() == 1 || combine != Combine::Mul {
            return x.parts.iter().map(|&part| self.reduce(part, axes, combine)).collect();
        }
        // The parts of a complex product depend on each other: it is the last of the running ones.
        let mut sizes = result.shape.sizes();
        if x.ty.elements() == 0 {
            let one = [1, 0].map(|part| self.graph.int(part, x.ty.dtype.parts().0));
            return one.iter().map(|&part| self.graph.broadcast(part, &sizes)).collect();
        }
        let (axis, length) = (sizes.len(), x.ty.elements() / result.elements());
        sizes.push(length);
        let order: Vec<usize> = (0..x.ty.rank())
            .filter(|axis| !axes.contains(axis))
            .chain(axes.iter().copied())
            .collect();
        let rows = x.parts.iter().map(|&part| {
            let moved = self.graph.transpose(part, &order);
            self.graph.reshape(moved, &sizes)
        });
        let (parts, ty) = (rows.collect(), &x.ty.with_shape(ferrax_ir::Shape::of(&sizes)));
        let running = self.call(
            Call::Cumulative { axis, combine, reverse: false },
            &[Array { parts, ty }],
            &[ty],
        );
        running[0].iter().map(|&part| self.graph.pick(part, axis, length - 1)).collect()
    }

    fn reduce(&mut self, x: Id, axes: &[usize], combine: Combine) -> Id {
        let (dtype, own) = (self.graph[x].dtype, self.graph[x].sizes.clone());
        let without = |axes: &[usize]| -> Vec<usize> {
            (0..own.len()).filter(|axis| !axes.contains(axis)).map(|axis| own[axis]).collect()
        };
        let sizes = without(axes);
        let terms: usize = axes.iter().map(|&axis| own[axis]).product();
        if terms == 0 {
            let identity = self.graph.identity(combine, dtype);
            return self.graph.broadcast(identity, &sizes);
        }
        let x = self.graph.convert(x, arithmetic(dtype));
        let total = if terms <= SHORT {
            // A few terms are just an elementwise expression, which fuses with anything.
            let mut total = self.term(x, axes, 0);
            for number in 1..terms {
                let term = self.term(x, axes, number);
                total = self.graph.combine(combine, total, term);
            }
            total
        } else {
            let long: Rc<[usize]> = axes.iter().copied().filter(|&axis| own[axis] > 1).collect();
            let kept = without(&long).into();
            let total = self.graph.add(
                Op::Reduce { axes: long, combine },
                arithmetic(dtype),
                kept,
                smallvec![x],
            );
            self.graph.reshape(total, &sizes)
        };
        let total = self.graph.convert(total, dtype);
        self.graph.broadcast(total, &sizes)
    }

    /// The part of `x` that is `number`th along `axes`. A product is taken apart, to be contracted.
    fn term(&mut self, x: Id, axes: &[usize], number: usize) -> Id {
        let node = self.graph[x].clone();
        let mut pick = |mut x: Id| {
            let mut rest = number;
            for &axis in axes.iter().rev() {
                if let Some(&size) = self.graph[x].sizes.get(axis) {
                    x = self.graph.pick(x, axis, rest % size);
                    rest /= size;
                }
            }
            x
        };
        match node.op {
            Op::Scalar(Inst::Binary(BinaryOp::Mul, ..)) => {
                let (a, b) = (pick(node.operands[0]), pick(node.operands[1]));
                self.graph.apply(BinaryOp::Mul, a, b)
            }
            _ => pick(x),
        }
    }

    /// The least position that holds the extreme, or a NaN.
    pub(super) fn arg_reduce(&mut self, x: Id, axis: usize, combine: Combine, dtype: DType) -> Id {
        let x = self.graph.convert(x, arithmetic(self.graph[x].dtype));
        let sizes = self.graph[x].sizes.clone();
        let extreme = self.reduce(x, &[axis], combine);
        let mut index = Linear::identity(&sizes);
        index.remove(axis);
        let extreme = self.graph.view(extreme, &sizes, index);
        let mut found = self.graph.pure(Inst::Compare(Comparison::Eq, x, extreme), DType::Bool);
        if self.graph[x].dtype.is(Kinds::FLOAT) {
            let is_nan = self.graph.pure(Inst::Compare(Comparison::Ne, x, x), DType::Bool);
            found = self.graph.apply(BinaryOp::Or, found, is_nan);
        }
        let narrow = index_type(sizes[axis]);
        let (position, last) =
            (self.iota(&sizes, axis, narrow), self.graph.int(sizes[axis] as i64 - 1, narrow));
        let candidate = self.graph.pure(Inst::Select(found, position, last), narrow);
        let first = self.reduce(candidate, &[axis], Combine::Min);
        self.graph.convert(first, dtype)
    }

    /// Products with a vector, and tiny ones, are sums that fuse with their neighbours.
    pub(super) fn matmul(&mut self, operands: &[Array<'_>], result: &Type) -> Parts {
        let (mut sizes, rank) = (result.shape.sizes(), result.rank());
        let (m, k, n) = (sizes[rank - 2], operands[0].ty.shape.sizes()[rank - 1], sizes[rank - 1]);
        if k == 0 {
            return self.zeros(result);
        }
        let is_thin = m == 1 || n == 1 || k <= 2 || (m * n).saturating_mul(k) <= TINY_MATMUL;
        if !is_thin || result.dtype.parts().1 != 1 {
            return self.call(Call::Matmul, operands, &[result]).remove(0);
        }
        sizes.insert(rank - 1, k);
        let [a, b] = [(0, rank), (1, rank - 2)].map(|(side, absent)| {
            let mut index = Linear::identity(&sizes);
            index.remove(absent);
            let x = self.graph.convert(operands[side].parts[0], arithmetic(result.dtype));
            self.graph.view(x, &sizes, index)
        });
        let products = self.graph.apply(BinaryOp::Mul, a, b);
        let sums = self.reduce(products, &[rank - 1], Combine::Add);
        smallvec![self.graph.convert(sums, result.dtype)]
    }

    /// The index of a window along an axis with `room` to move, clamped, and whether it fitted.
    /// Both are operands over `sizes`, which are those of the indices and then of the window.
    fn clamp(&mut self, index: Id, room: usize, sizes: &[usize]) -> (Id, Id) {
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
        let mut spread = |x: Id| match *self.graph[x].sizes {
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
        indices: &[Array<'_>],
        sizes: &[usize],
    ) -> (Window, SmallVec<[Id; 3]>, Id) {
        let leading = sizes.len() - bounds.len();
        let mut within = Linear::identity(sizes).split_off(leading);
        within.push(Linear::default());
        let mut window = Window { position: position.substitute(&within), strides: Vec::new() };
        let (mut moving, mut all_fit) = (SmallVec::new(), self.graph.int(1, DType::Bool));
        for (&axis, index) in axes.iter().zip(indices) {
            let (index, fits) =
                self.clamp(index.parts[0], bounds[axis] - sizes[leading + axis], sizes);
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
        operands: &[Array<'_>],
        axes: &[usize],
        sizes: &[usize],
    ) -> Parts {
        let bounds = operands[0].ty.shape.sizes();
        let gather = |&part: &Id| {
            let (base, position) = self.graph.addressable(part);
            let (window, mut indices, _) =
                self.windows(&position, &bounds, axes, &operands[1..], sizes);
            if indices.is_empty() {
                return self.graph.view(base, sizes, self.graph.spread(base, window.position));
            }
            indices.insert(0, base);
            self.graph.add(
                Op::Gather(Rc::new(window)),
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
        operands: &[Array<'_>],
        axes: &[usize],
        combine: Option<Combine>,
    ) -> Parts {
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
        let update = |(&old, &new): (&Id, &Id)| {
            let new = self.graph.reshape(new, window);
            let (old, new) = (self.graph.operand(old, &bounds), self.graph.operand(new, &bounds));
            let new = combine.map_or(new, |combine| self.graph.combine(combine, old, new));
            let chosen = self.graph.pure(Inst::Select(inside, new, old), self.graph[old].dtype);
            self.graph.broadcast(chosen, &bounds)
        };
        operands[0].parts.iter().zip(&operands[1].parts).map(update).collect()
    }

    pub(super) fn scatter(
        &mut self,
        operands: &[Array<'_>],
        axes: &[usize],
        combine: Option<Combine>,
    ) -> Parts {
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
        let (dtype, whole) = packed(array.ty);
        let start = self.pack(&array.parts, array.ty);
        let start = self.graph.whole(start);
        let (window, indices, fits) =
            self.windows(&Linear::dense(&whole), &bounds, axes, &operands[2..], &sizes);
        let inputs =
            [start, fits].into_iter().chain(indices).chain(updates.parts.iter().copied()).collect();
        let scatter = Scatter { window, sizes: sizes[..].into(), ordered, combine };
        let id = self.graph.add(Op::Scatter(Rc::new(scatter)), dtype, whole[..].into(), inputs);
        self.unpack(id, array.ty)
    }
}
