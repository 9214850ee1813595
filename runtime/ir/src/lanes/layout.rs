//! From arrays of structures to structures of arrays: puts the lanes last in every array of a loop,
//! so that vectors run along them and load whole.
//!
//! ```text
//! scan(x: f32[100,3]) {                  scan(transpose(x): f32[1,3,100]) {
//!   a: f32[100,1] = slice(x)       =>      a: f32[1,1,100] = slice(x)
//!   x = mul(a, x) }                        x = mul(a, x) }
//! ```
//!
//! An array has the shape of one lane and then one more axis, so operations keep their parameters.
//! Any other operation gets views in the old order, so the lanes need not be independent.

use std::sync::Arc;

use super::axes::{Lanes, narrowed};
use super::blocks::reshaped;
use super::cost::TINY_PRODUCT;
use crate::primitives::{Scatter, Transpose};
use crate::transform::types_of;
use crate::{
    Array, Atom, Combine, Cx, Equation, Form, Kinds, Label, Literal, Program, Result, Shape, trace,
};

/// An array, and the axis that its lanes have been taken from.
type Laid = (Array, Option<usize>);

/// `program`, with the same inputs and outputs.
pub(super) fn with_lanes_last(program: &Program, lanes: &Lanes, count: usize) -> Result<Program> {
    let layout = Layout { count };
    let traced = trace(&Cx::detached(), Label::internal(), &program.input_types(), |cx, x| {
        let outputs =
            layout.replay(cx, program, lanes, x.into_iter().map(|x| (x, None)).collect())?;
        outputs.iter().map(|x| layout.arranged(cx, x, None)).collect()
    })?;
    Ok(Arc::unwrap_or_clone(traced.program))
}

struct Layout {
    count: usize,
}

impl Layout {
    fn shape(&self, shape: &Shape, axis: Option<usize>) -> Shape {
        let last =
            |axis| narrowed(shape, axis, self.count, 1).inserted(shape.len(), self.count.into());
        axis.map_or_else(|| shape.clone(), last)
    }

    fn arranged(&self, cx: &Cx, (x, from): &Laid, to: Option<usize>) -> Result<Array> {
        let mut x = x.clone();
        if let Some(axis) = from.filter(|_| *from != to) {
            let shape = narrowed(&x.shape().without(&[x.rank() - 1]), axis, 1, self.count);
            x = cx.reshape(&cx.move_axis(&x, x.rank() - 1, axis)?, shape)?;
        }
        if let Some(axis) = to.filter(|_| *from != to) {
            let shape = narrowed(x.shape(), axis, self.count, 1).inserted(axis, self.count.into());
            x = cx.move_axis(&cx.reshape(&x, shape)?, axis, x.rank())?;
        }
        Ok(x)
    }

    fn replay(
        &self,
        cx: &Cx,
        program: &Program,
        lanes: &Lanes,
        inputs: Vec<Laid>,
    ) -> Result<Vec<Laid>> {
        let mut numbers = 0..;
        let constant = |literal: &Literal| Ok((Array::Literal(literal.clone()), None));
        program.interpret(inputs, constant, |equation, operands| {
            let (at, cx) = (numbers.next().unwrap_or(0), &cx.at(equation.site.clone()));
            if !lanes.bodies[at].is_empty() {
                return self.control(cx, equation, lanes, &lanes.bodies[at], &operands);
            }
            let axis = equation.outputs.first().and_then(|var| lanes.of_var(*var));
            if let Some(axis) = axis
                && let Some(results) =
                    self.within_lanes(cx, program, equation, lanes, &operands, axis)?
            {
                return Ok(results);
            }
            let plain =
                operands.iter().map(|x| self.arranged(cx, x, None)).collect::<Result<Vec<_>>>()?;
            Ok(cx.bind_all(equation.op.clone(), &plain)?.into_iter().map(|x| (x, None)).collect())
        })
    }

    /// An equation whose results have lanes along `axis`, if it can keep them last.
    fn within_lanes(
        &self,
        cx: &Cx,
        program: &Program,
        equation: &Equation,
        lanes: &Lanes,
        operands: &[Laid],
        axis: usize,
    ) -> Result<Option<Vec<Laid>>> {
        let (op, ty) = (&equation.op, &program.types[equation.outputs[0].index()]);
        let (shape, rank) = (self.shape(&ty.shape, Some(axis)), ty.rank());
        let all = || {
            let laid = |(x, atom): (&Laid, &Atom)| match lanes.of(atom) {
                Some(axis) => self.arranged(cx, x, Some(axis)),
                None if program.type_of(atom).rank() == 0 => Ok(x.0.clone()),
                None => cx.expand(&self.arranged(cx, x, None)?, program.type_of(atom).rank()),
            };
            operands.iter().zip(&equation.inputs).map(laid).collect::<Result<Vec<_>>>()
        };
        let results = match op.form() {
            Form::Elementwise(_)
            | Form::Concatenate { .. }
            | Form::Reduce { .. }
            | Form::ArgReduce { .. } => cx.bind_all(op.clone(), &all()?)?,
            Form::Broadcast | Form::Reshape | Form::Slice { .. } | Form::Pad { .. } => {
                cx.bind_all(reshaped(op, shape).expect("a shape among the parameters"), &all()?)?
            }
            Form::Transpose { permutation } => {
                cx.bind_all(Transpose { permutation: [permutation, &[rank]].concat() }, &all()?)?
            }
            Form::Matmul { .. } => {
                let factor = program.type_of(&equation.inputs[0]);
                let work =
                    (ty.elements() / self.count).saturating_mul(factor.shape.sizes()[rank - 1]);
                if work > TINY_PRODUCT || factor.dtype.bytes() < 4 || !ty.dtype.is(Kinds::INEXACT) {
                    return Ok(None);
                }
                let x = all()?;
                let terms = cx.mul(&cx.expand(&x[0], rank)?, &cx.expand(&x[1], rank - 2)?)?;
                vec![cx.reduce(&terms, vec![rank - 1], Combine::Add)?]
            }
            Form::Scatter { .. } => {
                vec![self.scatter(cx, equation, operands, axis)?]
            }
            Form::Barrier => {
                let arrays: Vec<_> = operands.iter().map(|x| x.0.clone()).collect();
                return Ok(Some(
                    cx.barrier(&arrays)?.into_iter().zip(operands.iter().map(|x| x.1)).collect(),
                ));
            }
            _ => return Ok(None),
        };
        Ok(Some(results.into_iter().map(|x| (x, Some(axis))).collect()))
    }

    /// Scatters into the array as it lies, so that the update stays in place.
    fn scatter(
        &self,
        cx: &Cx,
        equation: &Equation,
        operands: &[Laid],
        axis: usize,
    ) -> Result<Array> {
        let old = equation.op.downcast::<Scatter>().expect("a scatter");
        let (array, updates) =
            (self.arranged(cx, &operands[0], Some(axis))?, self.arranged(cx, &operands[1], None)?);
        let (last, own) = (array.rank() - 1, updates.rank() + 1 + axis - array.rank());
        let updates = cx.move_axis(&cx.expand(&updates, own + 1)?, own, updates.rank())?;
        let moved = old.axes.iter().map(|&x| if x == axis { last } else { x });
        let mut indexed: Vec<_> = moved.zip(&operands[2..]).collect();
        indexed.sort_by_key(|x| x.0);
        let indices =
            indexed.iter().map(|x| self.arranged(cx, x.1, None)).collect::<Result<Vec<_>>>()?;
        let scatter = Scatter { axes: indexed.iter().map(|x| x.0).collect(), ..*old };
        cx.indexed(scatter, &[&array, &updates], &indices)
    }

    fn control(
        &self,
        cx: &Cx,
        equation: &Equation,
        lanes: &Lanes,
        bodies: &[Lanes],
        operands: &[Laid],
    ) -> Result<Vec<Laid>> {
        let (op, last) = (&equation.op, bodies.len() - 1);
        let (body, own) = (op.programs()[last], &bodies[last]);
        let inputs: Vec<_> = body.inputs.iter().map(|var| own.of_var(*var)).collect();
        // Where the lanes are in the bodies' outputs, and which operands and results are stacks.
        let (outputs, sliced, stacked): (Vec<_>, _, _) = match op.form() {
            Form::Scan { constants, carries, .. } => {
                let slices = body.outputs[carries..].iter().map(|x| own.of(x));
                let carried = inputs[constants..constants + carries].iter().copied();
                (carried.chain(slices).collect(), constants + carries, carries)
            }
            Form::While { constants, .. } => (inputs[constants..].to_vec(), usize::MAX, usize::MAX),
            _ => (
                equation.outputs.iter().map(|x| lanes.of_var(*x)).collect(),
                usize::MAX,
                usize::MAX,
            ),
        };
        let outside = |axes: &[Option<usize>], first: usize| -> Vec<_> {
            axes.iter()
                .zip(0..)
                .map(|(axis, at)| axis.map(|x| x + usize::from(at >= first)))
                .collect()
        };
        let (index, operands) = operands.split_at(operands.len() - inputs.len());
        let arrange = |(x, axis)| self.arranged(cx, x, axis);
        let arrays = operands
            .iter()
            .zip(outside(&inputs, sliced))
            .map(arrange)
            .collect::<Result<Vec<_>>>()?;
        let mut types = types_of(&arrays);
        types.iter_mut().skip(sliced).for_each(|ty| *ty = ty.with_shape(&ty.shape[1..]));
        let mut each = bodies.iter().enumerate();
        let op = op.map_programs(|body| {
            let (number, lanes) = each.next().expect("lanes for each body");
            let is_test = number < last && index.is_empty();
            let traced = trace(&Cx::detached(), Label::internal(), &types, |cx, x| {
                let results =
                    self.replay(cx, body, lanes, x.into_iter().zip(inputs.clone()).collect())?;
                let axis = |at: usize| if is_test { None } else { outputs[at] };
                results.iter().enumerate().map(|(at, x)| self.arranged(cx, x, axis(at))).collect()
            })?;
            Ok(Arc::unwrap_or_clone(traced.program))
        })?;
        let arrays: Vec<_> = index.iter().map(|x| x.0.clone()).chain(arrays).collect();
        Ok(cx.bind_all(op, &arrays)?.into_iter().zip(outside(&outputs, stacked)).collect())
    }
}
