//! Lowers the forms that make, join, reduce and multiply arrays.
//!
//! ```text
//! sum(x: f32[n,3], axis=1)    =>    x[:, 0] + x[:, 1] + x[:, 2]
//! argmax(x)                   =>    min(select(x == max(x), iota, last))
//! matmul(a, vector)           =>    sum(a * vector, axis=1)
//! ```

use std::rc::Rc;

use ferrax_ir::Combine;
use ferrax_ir::primitives::Matmul;
use ferrax_ir::scalar::{BinaryOp, Comparison};
use ferrax_ir::{DType, Kinds, Precision, Target, Type};
use smallvec::smallvec;

use super::{GraphBuilder, LoweredArray, PartNodes};
use crate::fold::Folder;
use crate::graph::{NodeId, NodeOp};
use crate::kernel::Inst;
use crate::linear::Linear;
use crate::plan::Callee;
use crate::stage::SHORT;

/// A product of matrices with no more multiplications than this is not worth a library call.
const TINY_MATMUL: usize = 512;
/// In a loop, nor is a whole stack of them with no more than this.
const TINY_MATMUL_IN_BODY: usize = 2048;

/// The narrowest index type that holds `size`.
pub fn index_type(size: usize) -> DType {
    if size > i32::MAX as usize { DType::I64 } else { DType::I32 }
}

/// How many of the reduced `axes` end the shape, if they are short and many terms lie along earlier
/// ones, as in a group norm with channels last. Those are reduced first, on whole vectors.
fn short_last_run(sizes: &[usize], axes: &[usize]) -> Option<usize> {
    const FEW: usize = 32;
    let ends = axes.iter().rev().zip((0..sizes.len()).rev());
    let count = ends.take_while(|&(&axis, end)| axis == end).count();
    let (outer, inner) = axes.split_at(axes.len() - count);
    let terms = |axes: &[usize]| axes.iter().map(|&axis| sizes[axis]).product::<usize>();
    ((2..=FEW).contains(&terms(inner)) && terms(outer) >= FEW).then_some(count)
}

pub(super) fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::BF16 | DType::F16)
}

/// A library that multiplies no half floats widens them as it reads them.
pub(super) fn widens_halves(target: &Target) -> bool {
    target.least_product_bytes > 2
}

impl GraphBuilder<'_> {
    pub(super) fn iota(&mut self, sizes: &[usize], axis: usize, dtype: DType) -> NodeId {
        let size = sizes[axis];
        let line = match size {
            1 => self.graph.int(0, DType::I32),
            _ => self.graph.add(NodeOp::Iota, index_type(size), [size].into(), smallvec![]),
        };
        let line = self.graph.convert(line, dtype);
        self.graph.view(
            line,
            sizes,
            (size > 1).then(|| Linear::axis(axis, size)).into_iter().collect(),
        )
    }

    /// `x` laid over `fill`, which broadcasts to `sizes`. The fill is cut into pieces that miss `x`,
    /// so that each element is written once.
    pub(super) fn pad(
        &mut self,
        x: NodeId,
        fill: NodeId,
        sizes: &[usize],
        starts: &[usize],
        steps: &[i64],
    ) -> NodeId {
        let own = self.graph[x].sizes.clone();
        let fill = self.graph.broadcast(fill, sizes);
        if own.contains(&0) {
            return fill;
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
                    pieces.push((self.graph.view(fill, &region, index.clone()), index));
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
        operands: &[LoweredArray<'_>],
        sizes: &[usize],
        axis: usize,
    ) -> PartNodes {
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
        x: &LoweredArray<'_>,
        axes: &[usize],
        combine: Combine,
        result: &Type,
    ) -> PartNodes {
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
            Callee::Cumulative { axis, combine, reverse: false },
            &[LoweredArray { parts, ty }],
            &[ty],
        );
        running[0].iter().map(|&part| self.graph.pick(part, axis, length - 1)).collect()
    }

    fn reduce(&mut self, x: NodeId, axes: &[usize], combine: Combine) -> NodeId {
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
        let x = self.graph.convert(x, dtype.arithmetic());
        let total = if terms <= SHORT {
            // A few terms are just an elementwise expression, which fuses with anything.
            let mut total = self.term(x, axes, 0);
            for number in 1..terms {
                let term = self.term(x, axes, number);
                total = self.graph.combine(combine, total, term);
            }
            total
        } else if let Some(inner) = short_last_run(&own, axes) {
            let (outer, inner) = axes.split_at(axes.len() - inner);
            let inner: Vec<usize> = inner.iter().map(|axis| axis - outer.len()).collect();
            let partial = self.reduce(x, outer, combine);
            self.reduce(partial, &inner, combine)
        } else {
            let long: Rc<[usize]> = axes.iter().copied().filter(|&axis| own[axis] > 1).collect();
            let kept = without(&long).into();
            let total = self.graph.add(
                NodeOp::Reduce { axes: long, combine },
                dtype.arithmetic(),
                kept,
                smallvec![x],
            );
            self.graph.reshape(total, &sizes)
        };
        let total = self.graph.convert(total, dtype);
        self.graph.broadcast(total, &sizes)
    }

    /// The part of `x` that is `number`th along `axes`.
    fn term(&mut self, mut x: NodeId, axes: &[usize], mut number: usize) -> NodeId {
        for &axis in axes.iter().rev() {
            if let Some(&size) = self.graph[x].sizes.get(axis) {
                x = self.graph.pick(x, axis, number % size);
                number /= size;
            }
        }
        x
    }

    /// The sum of a few products along `axis`, in order and by FMAs, as the library adds them up.
    fn short_dot(&mut self, factors: [NodeId; 2], axis: usize) -> NodeId {
        let [a, b] = factors.map(|x| self.graph.pick(x, axis, 0));
        let mut total = self.graph.apply(BinaryOp::Mul, a, b);
        for position in 1..self.graph[factors[0]].sizes[axis] {
            let [a, b] = factors.map(|x| self.graph.pick(x, axis, position));
            total = self.graph.pure(Inst::Fma(a, b, total), self.graph[total].dtype);
        }
        total
    }

    /// The least position that holds the extreme, or a NaN.
    pub(super) fn arg_reduce(
        &mut self,
        x: NodeId,
        axis: usize,
        combine: Combine,
        dtype: DType,
    ) -> NodeId {
        let x = self.graph.convert(x, self.graph[x].dtype.arithmetic());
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

    /// Scalars that are too narrow for the routine are widened. Wrapping sums and products have the same
    /// low bits in any width.
    fn library_matmul(
        &mut self,
        operands: &[LoweredArray<'_>],
        result: &Type,
        precision: Option<Precision>,
    ) -> PartNodes {
        let call = |dtype| Callee::Matmul { precision, dtype };
        let own = operands[0].ty.dtype;
        let is_narrow =
            own.bytes() < self.graph.target.least_product_bytes || own.float8().is_some();
        let Some(wide) =
            Matmul::widened(own).filter(|_| is_narrow).or((own == DType::F32).then_some(own))
        else {
            return self.call(call(result.dtype), operands, &[result]).remove(0);
        };
        let factors = [0, 1].map(|side| {
            let x = operands[side].parts[0];
            let x = self.as_half(x).unwrap_or_else(|| match own == wide {
                true => x,
                false => self.convert_beneath_view(x, wide),
            });
            (x, Type::new(self.graph[x].dtype, operands[side].ty.shape.clone()))
        });
        let factors = factors.each_ref().map(|(x, ty)| LoweredArray { parts: smallvec![*x], ty });
        let product =
            self.call(call(wide), &factors, &[&Type::new(wide, result.shape.clone())])[0][0];
        smallvec![self.graph.convert(product, result.dtype)]
    }

    /// The half floats that `x` is, or that it widens from memory, if the routine reads them as they lie.
    fn as_half(&mut self, x: NodeId) -> Option<NodeId> {
        let node = self.graph[x].clone();
        if !widens_halves(&self.graph.target) {
            return None;
        } else if is_half(node.dtype) {
            return Some(x);
        }
        let cast = &self.graph[self.graph.locate(x).0];
        let NodeOp::Scalar(Inst::Cast(_)) = cast.op else { return None };
        let (half, stored) = (cast.operands[0], self.graph.locate(cast.operands[0]).0);
        let is_widened = cast.dtype == DType::F32
            && is_half(self.graph[half].dtype)
            && self.graph[half].sizes == cast.sizes
            && self.graph[stored].op == NodeOp::Memory;
        is_widened.then(|| match &node.op {
            NodeOp::View(index) => self.graph.view(half, &node.sizes, index.to_vec()),
            _ => half,
        })
    }

    /// No backend computes with 8-bit floats, so their totals run in `F32`.
    pub(super) fn cumulative(
        &mut self,
        call: Callee,
        x: &LoweredArray<'_>,
        result: &Type,
    ) -> PartNodes {
        if result.dtype.float8().is_none() {
            return self.call(call, std::slice::from_ref(x), &[result]).remove(0);
        }
        let ty = &Type::new(DType::F32, result.shape.clone());
        let parts = smallvec![self.graph.convert(x.parts[0], ty.dtype)];
        let totals = self.call(call, &[LoweredArray { parts, ty }], &[ty])[0][0];
        smallvec![self.graph.convert(totals, result.dtype)]
    }

    /// Converts the array beneath a view, so that a transpose or a broadcast is still only strides.
    fn convert_beneath_view(&mut self, x: NodeId, to: DType) -> NodeId {
        let node = self.graph[x].clone();
        match &node.op {
            NodeOp::View(index) if self.graph[node.operands[0]].elements() <= node.elements() => {
                let base = self.graph.convert(node.operands[0], to);
                self.graph.view(base, &node.sizes, index.to_vec())
            }
            _ => self.graph.convert(x, to),
        }
    }

    /// Whether a large float matrix lies in memory already, with long contiguous lines along `axis`.
    fn is_streamed(&mut self, matrix: &LoweredArray<'_>, axis: usize) -> bool {
        if !matches!(matrix.ty.dtype, DType::F32 | DType::F64 | DType::BF16 | DType::F16) {
            return false;
        }
        let x = self.as_half(matrix.parts[0]).unwrap_or(matrix.parts[0]);
        let (node, (base, position)) = (&self.graph[x], self.graph.locate(x));
        matches!(self.graph[base].op, NodeOp::Memory)
            && node.sizes.len() == 2
            && position.stride(axis) == 1
            && self
                .graph
                .target
                .is_worth_streaming(node.sizes[1 - axis], node.sizes[axis] * node.dtype.bytes())
    }

    /// Most products with a vector, and tiny ones, are sums that fuse with their neighbours.
    pub(super) fn matmul(
        &mut self,
        operands: &[LoweredArray<'_>],
        result: &Type,
        precision: Option<Precision>,
    ) -> PartNodes {
        let (mut sizes, rank) = (result.shape.sizes(), result.rank());
        let (m, k, n) = (sizes[rank - 2], operands[0].ty.shape.sizes()[rank - 1], sizes[rank - 1]);
        if k == 0 {
            return self.zeros(result);
        }
        let is_thin = m == 1
            || n == 1
            || k <= 2
            || (m * n).saturating_mul(k) <= TINY_MATMUL
            || self.is_body && result.elements().saturating_mul(k) <= TINY_MATMUL_IN_BODY;
        let is_streamed = k > SHORT
            && (m == 1 && self.is_streamed(&operands[1], 1)
                || n == 1 && self.is_streamed(&operands[0], 0));
        if is_streamed || !is_thin {
            let factors = [0, 1].map(|side| operands[side].parts.clone());
            let key = (factors, result.dtype, precision, self.graph.barrier);
            return self.products.get(&key).cloned().unwrap_or_else(|| {
                let product = self.library_matmul(operands, result, precision);
                self.products.insert(key, product.clone());
                product
            });
        }
        sizes.insert(rank - 1, k);
        let dtype = result.dtype.parts().0;
        let [a, b] = [(0, rank), (1, rank - 2)].map(|(side, absent)| {
            let mut index = Linear::identity(&sizes);
            index.remove(absent);
            let spread = |&part: &NodeId| {
                let x = self.graph.convert(part, dtype.arithmetic());
                self.graph.view(x, &sizes, index.clone())
            };
            operands[side].parts.iter().map(spread).collect::<PartNodes>()
        });
        if k <= SHORT && result.dtype.is(Kinds::FLOAT) {
            let total = self.short_dot([a[0], b[0]], rank - 1);
            return smallvec![self.graph.convert(total, dtype)];
        }
        let products = self.graph.product(&a, &b);
        let total = |products| {
            let sums = self.reduce(products, &[rank - 1], Combine::Add);
            self.graph.convert(sums, dtype)
        };
        products.into_iter().map(total).collect()
    }
}
