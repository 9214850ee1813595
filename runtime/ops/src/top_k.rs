//! The greatest few elements along an axis, found without sorting it if they are few enough.

use ferrax_ir::primitives::{
    AND, Bitcast, DIV, EQ, GT, Gather, LT, NOT, OR, Pad, REM, Scan, Sort, XOR, check_axes,
    check_kind, exactly, index_dtype,
};
use ferrax_ir::transform::{Axis, Batched, Dual, bind_spread};
use ferrax_ir::{
    Array, Combine, Cx, DType, Dim, Kinds, Label, Op, Primitive, Result, Shape, Target, Type,
    ensure, primitive, trace,
};

/// Finding one element takes two passes, so up to this many are found quicker than by sorting.
const MOST_BY_PASSES: usize = 32;
/// The elements in a block, whose maximum takes a few vectors to find.
const BLOCK: usize = 32;

primitive! {
    /// Results: the `k` greatest elements along `axis`, greatest first, and their `I32` positions.
    /// Of equal elements the earlier comes first. Floats are in IEEE's total order: -0 is below +0,
    /// and a NaN lies beyond the infinity of its sign.
    TopK("top_k") {
        k: Dim,
        axis: usize,
        /// If false, the least elements, least first.
        largest: bool = true,
    }
}

impl Primitive for TopK {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let ([x], Self { k, axis, .. }) = (exactly(Self::NAME, operands)?, self);
        check_kind(Self::NAME, x, Kinds::REAL.or(Kinds::BOOL))?;
        check_axes(Self::NAME, x, &[*axis])?;
        let size = &x.shape[*axis];
        ensure!(
            Dim::ZERO.may_be_at_most(k) && k.may_be_at_most(size),
            Value,
            "top_k cannot take k={k} elements from axis {axis} of {x}."
        );
        ensure!(
            index_dtype(&(size - &Dim::ONE)) == DType::I32,
            Overflow,
            "top_k gives int32 positions, which an axis of size {size} does not fit.\n\
             Fix: take the greatest of each part, and then of those."
        );
        let shape = x.shape.replaced(*axis, k.clone());
        Ok(vec![x.with_shape(shape.clone()), Type::new(DType::I32, shape)])
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        let (x, k) = (&operands[0], self.k.require_fixed(Self::NAME)?);
        let (others, last) = (x.shape().without(&[self.axis]), x.rank() - 1);
        let mut ranks = ranks(cx, x)?;
        if !self.largest {
            ranks = cx.apply(&NOT, &[&ranks])?;
        }
        let matrix = vec![others.elements(), x.shape()[self.axis].clone()];
        let rows = cx.reshape(&cx.move_axis(&ranks, self.axis, last)?, matrix)?;
        let found = cx.reshape(&greatest(cx, &rows, k)?, others.inserted(last, k.into()))?;
        let positions = cx.move_axis(&found, last, self.axis)?;
        Ok(vec![cx.take_along(x, &positions, self.axis)?, positions])
    }

    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let mut results = cx.bind(op, &[&operands[0].primal])?;
        let (positions, primal) = (results.swap_remove(1), results.swap_remove(0));
        let cx = cx.deriving(Self::NAME);
        let tangent = cx.take_along(&operands[0].dense_tangent(&cx)?, &positions, self.axis)?;
        Ok(vec![Dual { primal, tangent: Some(tangent) }, Dual::constant(positions)])
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        bind_spread(cx, Self { k: self.k.clone(), axis: self.axis + 1, ..*self }, axis, operands)
    }
}

fn extreme(dtype: DType, is_greatest: bool) -> Array {
    let opposite = if is_greatest { Combine::Min } else { Combine::Max };
    Array::literal(opposite.identity(dtype), dtype)
}

fn position(number: i64) -> Array {
    Array::literal(number, DType::I32)
}

/// Integers in the order of `x`.
fn ranks(cx: &Cx, x: &Array) -> Result<Array> {
    let dtype = match x.dtype() {
        DType::F8E4M3FN | DType::F8E5M2 => DType::I8,
        DType::F16 | DType::BF16 => DType::I16,
        DType::F32 => DType::I32,
        DType::F64 => DType::I64,
        own => return cx.convert(x, if own.bytes() < 4 { DType::I32 } else { own }, false),
    };
    let bits = cx.apply(Bitcast { dtype }, &[x])?;
    let is_negative = cx.apply(&LT, &[&bits, &bits.scalar_like(0)])?;
    cx.select(&is_negative, &cx.apply(&XOR, &[&bits, &extreme(dtype, true)])?, &bits)
}

/// The positions of the greatest `k` in each row of a matrix.
fn greatest(cx: &Cx, ranks: &Array, k: usize) -> Result<Array> {
    let size = ranks.shape().sizes()[1];
    if k > 0 && 2 * k * BLOCK <= size {
        return by_blocks(cx, ranks, k);
    }
    if k > 0 && k <= MOST_BY_PASSES.min(size / 4) {
        return by_passes(cx, ranks, k);
    }
    let positions = cx.broadcast(&columns(cx, ranks)?, ranks.shape())?;
    let sorted = cx.bind_all(Sort { axis: 1, keys: 1 }, &[cx.apply(&NOT, &[ranks])?, positions])?;
    cx.slice_along(&sorted[1], 1, &Dim::ZERO, &k.into(), 1)
}

fn columns(cx: &Cx, matrix: &Array) -> Result<Array> {
    cx.convert(&cx.positions(&matrix.shape()[1], 1, 2)?, DType::I32, false)
}

/// Each turn finds the greatest element that comes after the last one found.
fn by_passes(cx: &Cx, ranks: &Array, k: usize) -> Result<Array> {
    let (dtype, rows) = (ranks.dtype(), ranks.shape().without(&[1]));
    let start =
        vec![cx.broadcast(&extreme(dtype, true), &rows)?, cx.broadcast(&position(-1), &rows)?];
    let types: Vec<_> = start.iter().map(|x| x.ty().clone()).collect();
    let body = trace(cx, Label::internal(), &types, |cx, last| {
        let test = |test, x: &Array, of_row: &Array| cx.apply(test, &[x, &cx.expand(of_row, 1)?]);
        let positions = columns(cx, ranks)?;
        let is_later_tie =
            cx.apply(&AND, &[&test(&EQ, ranks, &last[0])?, &test(&GT, &positions, &last[1])?])?;
        let remains = cx.apply(&OR, &[&test(&LT, ranks, &last[0])?, &is_later_tie])?;
        let candidates = cx.select(&remains, ranks, &extreme(dtype, false))?;
        let best = cx.reduce(&candidates, vec![1], Combine::Max)?;
        let is_best = cx.apply(&AND, &[&remains, &test(&EQ, ranks, &best)?])?;
        let places = cx.select(&is_best, &positions, &extreme(DType::I32, true))?;
        let found = cx.reduce(&places, vec![1], Combine::Min)?;
        Ok(vec![best, found.clone(), found])
    })?;
    cx.move_axis(&Scan::bind(cx, &body, 2, k.into(), false, start)?[2], 0, 1)
}

/// The greatest `k` lie in the `k` blocks whose maxima are greatest.
fn by_blocks(cx: &Cx, ranks: &Array, k: usize) -> Result<Array> {
    let sizes = ranks.shape().sizes();
    let (rows, count) = (sizes[0], sizes[1].div_ceil(BLOCK));
    let shape = Shape::of(&[rows, count * BLOCK]);
    let pad = Pad { starts: vec![Dim::ZERO; 2], steps: vec![1; 2], shape };
    let padded = cx.apply(pad, &[ranks, &extreme(ranks.dtype(), false)])?;
    let blocks = cx.reshape(&padded, Shape::of(&[rows, count, BLOCK]))?;
    let chosen = greatest(cx, &cx.reduce(&blocks, vec![2], Combine::Max)?, k)?;
    // In their own order, so that ties still go to the earlier element.
    let chosen = cx.apply(Sort { axis: 1, keys: 1 }, &[&chosen])?;
    let gather = Gather { axes: vec![0, 1], window: vec![Dim::ONE; 2] };
    let candidates = cx.apply(gather, &[&blocks, &cx.positions(&rows.into(), 0, 2)?, &chosen])?;
    let found = greatest(cx, &cx.reshape(&candidates, Shape::of(&[rows, k * BLOCK]))?, k)?;
    let width = position(BLOCK as i64);
    let block = cx.take_along(&chosen, &cx.apply(&DIV, &[&found, &width])?, 1)?;
    cx.add(&cx.mul(&block, &width)?, &cx.apply(&REM, &[&found, &width])?)
}
