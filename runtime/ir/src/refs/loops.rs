//! Discharging loops, which carry the contents that they write.

use std::ops::Range;
use std::sync::Arc;

use super::access::inverse;
use super::discharge::Threaded;
use super::{RefOptions, Swap, is_written};
use crate::primitives::{Gather, Scan, While};
use crate::transform::{inverted, merged, owned, picked, types_of};
use crate::{Array, Cx, DType, Dim, Label, Program, Result, replay, trace};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LoopOperand {
    Constant,
    Carry,
    Slice,
}

/// The order that a loop wants its threaded operands and results in.
struct Order {
    operands: Vec<usize>,
    results: Vec<usize>,
    constants: usize,
    carries: usize,
}

impl Order {
    /// `carried` are the original's carries among its inputs, and it has `results` results.
    fn of(threaded: &Threaded, carried: Range<usize>, results: usize) -> Self {
        let kind = |at: &usize| match *at {
            at if at < carried.start => LoopOperand::Constant,
            at if at < carried.end => LoopOperand::Carry,
            _ => LoopOperand::Slice,
        };
        let mut operands: Vec<_> = threaded.sources.iter().map(kind).collect();
        let mut results: Vec<_> = (carried.start..).take(results).map(|at| kind(&at)).collect();
        let contents = operands.len() - threaded.written.len();
        for (kind, _) in operands[contents..].iter_mut().zip(&threaded.written).filter(|x| *x.1) {
            *kind = LoopOperand::Carry.max(*kind);
            results.push(*kind);
        }
        let count = |wanted| operands.iter().filter(|&&kind| kind == wanted).count();
        let sorted = |kinds: &[LoopOperand]| {
            let mut order: Vec<_> = (0..kinds.len()).collect();
            order.sort_by_key(|&at| kinds[at]);
            order
        };
        Self {
            operands: sorted(&operands),
            results: sorted(&results),
            constants: count(LoopOperand::Constant),
            carries: count(LoopOperand::Carry),
        }
    }

    fn body(&self, body: &Program, results: &[usize]) -> Arc<Program> {
        let mut body = body.clone();
        body.inputs = arranged(&body.inputs, &self.operands);
        body.outputs = arranged(&body.outputs, results);
        Arc::new(body)
    }
}

fn arranged<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&at| items[at].clone()).collect()
}

pub(super) fn scan(cx: &Cx, scan: &Scan, threaded: &Threaded) -> Result<Vec<Array>> {
    let carried = scan.constants..scan.constants + scan.carries;
    let order = Order::of(threaded, carried, scan.body.outputs.len());
    let pure = Scan {
        body: order.body(&*threaded.body(0)?, &order.results),
        constants: order.constants,
        carries: order.carries,
        length: scan.length.clone(),
        reverse: scan.reverse,
    };
    let results = cx.bind_all(pure, &arranged(&threaded.operands, &order.operands))?;
    Ok(arranged(&results, &inverse(&order.results)))
}

/// Its condition writes nothing.
pub(super) fn while_loop(cx: &Cx, loop_: &While, threaded: &Threaded) -> Result<Vec<Array>> {
    let order =
        Order::of(threaded, loop_.constants..loop_.body.inputs.len(), loop_.body.outputs.len());
    let pure = While {
        condition: order.body(&*threaded.body(0)?, &[0]),
        body: order.body(&*threaded.body(1)?, &order.results),
        constants: order.constants,
    };
    cx.bind_all(pure, &arranged(&threaded.operands, &order.operands))
}

/// A loop whose condition writes: the condition runs once before it and at the end of each step,
/// and its verdict is carried.
pub(super) fn test_last(cx: &Cx, loop_: &While, operands: &[&Array]) -> Result<Vec<Array>> {
    let mut operands = owned(operands);
    operands.extend(replay(cx, &loop_.condition, operands.clone())?);
    let (types, verdict) = (types_of(&operands), operands.len() - 1);
    let test = trace(cx, Label::internal(), &types, |_, mut x| Ok(x.split_off(verdict)))?;
    let step = trace(cx, Label::internal(), &types, |cx, x| {
        let carries = replay(cx, &loop_.body, x[..verdict].to_vec())?;
        let next = replay(cx, &loop_.condition, [&x[..loop_.constants], &carries].concat())?;
        Ok([carries, next].concat())
    })?;
    let mut results = While::bind(cx, &test, &step, loop_.constants, operands)?;
    results.pop();
    Ok(results)
}

/// A scan over refs as one that closes over them, and reads and writes a row in each step. Stacking
/// the new rows is better for derivatives, but this allocates nothing.
pub(super) fn by_rows(cx: &Cx, scan: &Scan, operands: &[&Array]) -> Result<Vec<Array>> {
    let operands = owned(operands);
    let (constants, rest) = operands.split_at(scan.constants);
    let (carries, sliced) = rest.split_at(scan.carries);
    let is_ref: Vec<_> = sliced.iter().map(|x| x.is_ref()).collect();
    let (refs, arrays) = (picked(sliced, &is_ref), picked(sliced, &inverted(&is_ref)));
    let first = if scan.reverse { &scan.length - &Dim::ONE } else { Dim::ZERO };
    let is_long = scan.length.fixed().is_none_or(|length| length > i32::MAX as usize);
    let counter = cx.size(&first, if is_long { DType::I64 } else { DType::I32 })?;
    let state = [&[counter], carries].concat();
    let mut types = types_of(&state);
    types.extend(arrays.iter().map(|x| x.ty().with_shape(&x.shape()[1..])));

    let body = trace(cx, Label::internal(), &types, |cx, mut x| {
        let (slices, position) = (x.split_off(state.len()), x.remove(0));
        let row = |ref_: &Array| {
            let gather = Gather { axes: vec![0], window: vec![Dim::ONE] };
            let row = cx.apply(gather, &[&cx.read(ref_)?, &position])?;
            let options = RefOptions { is_final: true, ..RefOptions::default() };
            cx.new_ref(&cx.reshape(&row, &row.shape()[1..])?, options)
        };
        let rows = refs.iter().map(row).collect::<Result<Vec<_>>>()?;
        let arguments = [constants, &x, &merged(&is_ref, rows.clone(), slices)].concat();
        let results = replay(cx, &scan.body, arguments)?;
        for (ref_, row) in refs.iter().zip(&rows).filter(|(_, row)| is_written(row)) {
            let swap = Swap { axes: vec![0], unique: true, returns: false };
            cx.bind(&swap.into(), &[ref_, &cx.expand(&cx.read(row)?, 0)?, &position])?;
        }
        let next = cx.add(&position, &position.scalar_like(if scan.reverse { -1 } else { 1 }))?;
        Ok([vec![next], results].concat())
    })?;
    let (carries, length) = (state.len(), scan.length.clone());
    let mut results =
        Scan::bind(cx, &body, carries, length, scan.reverse, [state, arrays].concat())?;
    Ok(results.split_off(1))
}
