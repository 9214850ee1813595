//! Strip mining: runs a Program on one block of lanes at a time, in a scan that carries nothing.
//!
//! ```text
//! y: f32[100] = loop(x)    =>    z: f32[4,32] = scan([0, 32, 64, 68]) { s -> loop(x[s:s+32]) }
//!                                y = concatenate(z[:3], z[3, 28:])
//! ```
//!
//! The last block overlaps its neighbour, so that one body serves all. Where lanes are added up, it
//! is a short one with a body of its own.

use super::axes::{Lanes, narrowed};
use crate::primitives::{Broadcast, Gather, Iota, MIN, Pad, Reshape, Scan, Slice};
use crate::{
    Array, Atom, Combine, Cx, DType, Dim, Label, Literal, Op, Program, Result, Shape, Var, replay,
    trace,
};

/// `op` for a result of another shape, which may have more axes at its end. `None` if its
/// parameters do not give the shape.
pub(super) fn reshaped(op: &Op, shape: Shape) -> Option<Op> {
    let lattice = |starts: &[Dim], steps: &[i64]| {
        let (mut starts, mut steps) = (starts.to_vec(), steps.to_vec());
        starts.resize(shape.len(), Dim::ZERO);
        steps.resize(shape.len(), 1);
        (starts, steps)
    };
    Some(if let Some(slice) = op.downcast::<Slice>() {
        let (starts, steps) = lattice(&slice.starts, &slice.steps);
        Slice { starts, steps, shape }.into()
    } else if let Some(pad) = op.downcast::<Pad>() {
        let (starts, steps) = lattice(&pad.starts, &pad.steps);
        Pad { starts, steps, shape }.into()
    } else if let Some(iota) = op.downcast::<Iota>() {
        Iota { shape, ..*iota }.into()
    } else if op.downcast::<Broadcast>().is_some() {
        Broadcast { shape }.into()
    } else {
        op.downcast::<Reshape>().map(|_| Reshape { shape })?.into()
    })
}

/// `program` for `size` of its `count` lanes. Variables and equations keep their numbers.
pub(super) fn resized(
    program: &Program,
    lanes: &Lanes,
    count: usize,
    size: usize,
) -> Result<Program> {
    let mut block = program.clone();
    for (ty, var) in block.types.iter_mut().zip(0..) {
        if let Some(axis) = lanes.of_var(Var(var)) {
            *ty = ty.with_shape(narrowed(&ty.shape, axis, count, size));
        }
    }
    for (at, equation) in block.equations.iter_mut().enumerate() {
        crate::stop::tick()?;
        let shape = &block.types[equation.outputs[0].index()].shape;
        let mut bodies = lanes.bodies[at].iter();
        let resize = |body: &Program| {
            resized(body, bodies.next().expect("lanes for each body"), count, size)
        };
        equation.op = match reshaped(&equation.op, shape.clone()) {
            Some(op) => op,
            None => equation.op.map_programs(resize)?,
        };
        // A lane that is alone is active whenever it runs, so its masks hold nothing back.
        if let Some(holds) = lanes.decided[at].filter(|_| size == 1) {
            let chosen = equation.inputs[if holds { 1 } else { 2 }].clone();
            if chosen.var().is_some_and(|var| block.types[var.index()].shape == *shape) {
                let condition = Atom::Literal(Literal::new(1, DType::Bool, false));
                equation.inputs = [condition, chosen.clone(), chosen].into_iter().collect();
            }
        }
    }
    Ok(block)
}

pub(super) struct Blocks<'a> {
    pub program: &'a Program,
    pub lanes: &'a Lanes,
    pub count: usize,
    /// Which outputs are the sum of the blocks'.
    pub sums: Vec<bool>,
}

impl Blocks<'_> {
    /// The whole Program, from `body`, which gives it for any number of lanes.
    pub fn program(
        &self,
        size: usize,
        mut body: impl FnMut(usize) -> Result<Program>,
    ) -> Result<Program> {
        let rest = if self.sums.contains(&true) { self.count % size } else { 0 };
        let traced =
            trace(&Cx::detached(), Label::internal(), &self.program.input_types(), |cx, x| {
                let most = self.stretch(cx, &body(size)?, &x, 0..self.count - rest, size)?;
                if rest == 0 {
                    return Ok(most);
                }
                let last =
                    self.stretch(cx, &body(rest)?, &x, self.count - rest..self.count, rest)?;
                let join = |at: usize| match self.lanes.of(&self.program.outputs[at]) {
                    Some(axis) => cx.concatenate(&[&most[at], &last[at]], axis),
                    None if self.sums[at] => cx.add(&most[at], &last[at]),
                    None => Ok(most[at].clone()),
                };
                (0..most.len()).map(join).collect()
            })?;
        Ok(std::sync::Arc::unwrap_or_clone(traced.program))
    }

    /// The results for a `range` of the lanes.
    fn stretch(
        &self,
        cx: &Cx,
        body: &Program,
        operands: &[Array],
        range: std::ops::Range<usize>,
        size: usize,
    ) -> Result<Vec<Array>> {
        let blocks = range.len().div_ceil(size);
        let number = |value: usize| Array::literal(value as i64, DType::I64);
        let counter =
            cx.apply(Iota { dtype: DType::I64, shape: Shape::of(&[blocks]), axis: 0 }, &[])?;
        let starts = cx.add(&cx.mul(&counter, &number(size))?, &number(range.start))?;
        let starts = cx.apply(&MIN, &[&starts, &number(range.end - size)])?;
        let step = trace(cx, Label::internal(), &[number(0).ty().clone()], |cx, start| {
            let window = |(x, var): (&Array, &Var)| {
                let Some(axis) = self.lanes.of_var(*var) else { return Ok(x.clone()) };
                let run = x.shape().sizes()[axis] / self.count;
                let gather = Gather { axes: vec![axis], window: vec![(run * size).into()] };
                cx.apply(gather, &[x, &cx.mul(&start[0], &number(run))?])
            };
            replay(
                cx,
                body,
                operands.iter().zip(&self.program.inputs).map(window).collect::<Result<_>>()?,
            )
        })?;
        let stacks = Scan::bind(cx, &step, 0, blocks.into(), false, vec![starts])?;
        let join = |(at, stack): (usize, &Array)| {
            let rows = |first: usize, count: usize| {
                cx.slice_along(stack, 0, &first.into(), &count.into(), 1)
            };
            let Some(axis) = self.lanes.of(&self.program.outputs[at]) else {
                return match self.sums[at] {
                    true => cx.reduce(stack, vec![0], Combine::Add),
                    false => cx.reshape(&rows(0, 1)?, &stack.shape()[1..]),
                };
            };
            let merged = |first: usize, count: usize| {
                let shape = narrowed(&stack.shape().without(&[0]), axis, 1, count);
                cx.reshape(&cx.move_axis(&rows(first, count)?, 0, axis)?, shape)
            };
            let (run, overlap) =
                (stack.shape().sizes()[axis + 1] / size, blocks * size - range.len());
            if overlap == 0 {
                return merged(0, blocks);
            }
            let (start, length) = ((run * overlap).into(), (run * (size - overlap)).into());
            let last = cx.slice_along(&merged(blocks - 1, 1)?, axis, &start, &length, 1)?;
            cx.concatenate(&[&merged(0, blocks - 1)?, &last], axis)
        };
        stacks.iter().enumerate().map(join).collect()
    }
}
