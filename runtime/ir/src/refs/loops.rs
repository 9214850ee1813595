//! Discharging loops, which carry the contents that they write.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::access::{Update, inverse, is_access};
use super::discharge::Threaded;
use super::{RefOptions, Swap, is_written};
use crate::primitives::{Gather, Scan, While};
use crate::transform::{inverted, merged, owned, picked, types_of};
use crate::{
    Array, Atom, Cx, DType, Dim, Label, Program, Result, Var, inline_bodies, replay, trace,
};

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

    // A row that is only read and written needs no contents of its own, which would be a copy.
    let flat = inline_bodies(&scan.body)?;
    let inputs = picked(&flat.inputs[scan.constants + scan.carries..], &is_ref);
    let mut direct: FxHashSet<_> = inputs.iter().copied().collect();
    for equation in flat.equations.iter().filter(|equation| !is_access(&equation.op)) {
        for var in equation.inputs.iter().filter_map(Atom::var) {
            direct.remove(&var);
        }
    }
    let is_direct = |var: &Var| direct.contains(var);

    let body = trace(cx, Label::internal(), &types, |cx, mut x| {
        let (slices, position) = (x.split_off(state.len()), x.remove(0));
        let row = |ref_: &Array| {
            let gather = Gather { axes: vec![0], window: vec![Dim::ONE] };
            let row = cx.apply(gather, &[&cx.read(ref_)?, &position])?;
            cx.reshape(&row, &row.shape()[1..])
        };
        let options = RefOptions { is_final: true, ..RefOptions::default() };
        let stand_in = |(ref_, var): (&Array, &Var)| match is_direct(var) {
            true => Ok(ref_.clone()),
            false => cx.new_ref(&row(ref_)?, options),
        };
        let rows = refs.iter().zip(&inputs).map(stand_in).collect::<Result<Vec<_>>>()?;
        let results = flat.interpret(
            [constants, &x, &merged(&is_ref, rows.clone(), slices)].concat(),
            |literal| Ok(Array::Literal(literal.clone())),
            |equation, operands| {
                let cx = cx.at(equation.site.or(cx.site()));
                if !equation.inputs.first().and_then(Atom::var).is_some_and(|x| is_direct(&x)) {
                    return cx.bind_all(equation.op.clone(), &operands);
                }
                match Update::of(&equation.op) {
                    Some(update) => {
                        update.apply_to_row(&cx, &operands[0], &position, &operands[1..])
                    }
                    None => Ok(vec![row(&operands[0])?]),
                }
            },
        )?;
        for ((ref_, row), var) in refs.iter().zip(&rows).zip(&inputs) {
            if !is_direct(var) && is_written(row) {
                let swap = Swap { axes: vec![0], unique: true, returns: false };
                cx.bind(&swap.into(), &[ref_, &cx.expand(&cx.read(row)?, 0)?, &position])?;
            }
        }
        let next = cx.add(&position, &position.scalar_like(if scan.reverse { -1 } else { 1 }))?;
        Ok([vec![next], results].concat())
    })?;
    let (carries, length) = (state.len(), scan.length.clone());
    let mut results =
        Scan::bind(cx, &body, carries, length, scan.reverse, [state, arrays].concat())?;
    Ok(results.split_off(1))
}
