//! Evaluates a Program one equation and one element at a time, as each form's definition reads.

use std::cmp::Ordering;

use ferrax_ir::primitives::{ADD, MAX, MIN, MUL};
use ferrax_ir::scalar::Elementwise;
use ferrax_ir::{Atom, Combine, DType, Form, Kinds, Number, Op, Primitive, Program, Type};

use crate::scalars::ScalarMachine;

#[derive(Clone)]
pub struct NaiveArray {
    pub ty: Type,
    pub sizes: Vec<usize>,
    /// The bits of each element, in row-major order.
    pub data: Vec<u128>,
}

/// Visits every index of an array in row-major order.
pub fn for_each_index(sizes: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; sizes.len()];
    for _ in 0..sizes.iter().product() {
        visit(&index);
        for axis in (0..sizes.len()).rev() {
            index[axis] = (index[axis] + 1) % sizes[axis];
            if index[axis] != 0 {
                break;
            }
        }
    }
}

impl NaiveArray {
    pub fn new(ty: &Type, data: Vec<u128>) -> Self {
        Self { ty: ty.clone(), sizes: ty.shape.sizes().to_vec(), data }
    }

    pub fn from_fn(ty: &Type, mut element: impl FnMut(&[usize]) -> u128) -> Self {
        let mut data = Vec::new();
        for_each_index(&ty.shape.sizes(), |index| data.push(element(index)));
        Self::new(ty, data)
    }

    /// Broadcasts by NumPy's rule.
    fn position(&self, index: &[usize]) -> usize {
        let index = &index[index.len() - self.sizes.len()..];
        self.sizes
            .iter()
            .zip(index)
            .fold(0, |position, (&size, &at)| position * size + if size == 1 { 0 } else { at })
    }

    fn at(&self, index: &[usize]) -> u128 {
        self.data[self.position(index)]
    }

    pub fn number(&self, bits: u128) -> Number {
        Number::from_bits(bits, self.ty.dtype)
    }

    fn integer(&self, index: &[usize]) -> i128 {
        if let Number::Int(value) = self.number(self.at(index)) {
            value
        } else {
            unreachable!("an index is an integer")
        }
    }

    /// The elements along `axis` that pass through `index`.
    fn line(&self, index: &[usize], axis: usize) -> Vec<usize> {
        let mut index = index.to_vec();
        let position = |at| {
            index[axis] = at;
            self.position(&index)
        };
        (0..self.sizes[axis]).map(position).collect()
    }

    /// Zeros are equal and NaN is last.
    fn order(&self, a: usize, b: usize) -> Ordering {
        let floats = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
        match (self.number(self.data[a]), self.number(self.data[b])) {
            (Number::Int(a), Number::Int(b)) if self.ty.dtype == DType::Key => {
                (a as u32, a >> 32).cmp(&(b as u32, b >> 32))
            }
            (Number::Int(a), Number::Int(b)) => a.cmp(&b),
            (a, b) => floats(a.real(), b.real()).then(floats(a.imaginary(), b.imaginary())),
        }
    }
}

#[derive(Default)]
pub struct Naive {
    pub machine: ScalarMachine,
    /// What the opaque operations with effects were given.
    pub effects: Vec<NaiveArray>,
}

impl Naive {
    fn scalar(
        &mut self,
        operation: &dyn Elementwise,
        operands: impl Iterator<Item = (u128, DType)>,
    ) -> Vec<u128> {
        self.machine.clear();
        let elements: Vec<_> =
            operands.map(|(bits, dtype)| self.machine.load(bits, dtype)).collect();
        operation
            .lower(&mut self.machine, &elements)
            .into_iter()
            .map(|element| self.machine.store(element))
            .collect()
    }

    fn combine(&mut self, combine: Combine, dtype: DType, a: u128, b: u128) -> u128 {
        let Form::Elementwise(operation) = [&ADD, &MUL, &MAX, &MIN][combine as usize].form() else {
            unreachable!()
        };
        self.scalar(operation, [(a, dtype), (b, dtype)].into_iter())[0]
    }

    /// Running totals, the first being the identity. They must not depend on the order of the terms.
    fn totals(&mut self, combine: Combine, dtype: DType, terms: &[u128]) -> Vec<u128> {
        if dtype.is(Kinds::INEXACT) && matches!(combine, Combine::Add | Combine::Mul) {
            let mut bound = 1.0;
            for number in terms.iter().map(|&bits| Number::from_bits(bits, dtype)) {
                let size = number.real().abs() + number.imaginary().abs();
                if size.is_finite() || dtype.is(Kinds::COMPLEX) {
                    bound =
                        if combine == Combine::Add { bound + size } else { bound * size.max(1.0) };
                    self.machine.ambiguous |=
                        number.real().fract() != 0.0 || number.imaginary().fract() != 0.0;
                }
            }
            self.machine.ambiguous |= bound > if dtype.bytes() == 2 { 256.0 } else { 1.6e7 };
        }
        let identity = match combine {
            Combine::Add => Number::Int(0),
            Combine::Mul => Number::Int(1),
            _ if dtype == DType::Bool => Number::Bool(combine == Combine::Min),
            Combine::Max => Number::Float(f64::NEG_INFINITY),
            Combine::Min => Number::Float(f64::INFINITY),
        };
        let mut totals = vec![identity.to_bits(dtype)];
        for &term in terms {
            totals.push(self.combine(combine, dtype, totals[totals.len() - 1], term));
        }
        totals
    }

    pub fn program(&mut self, program: &Program, inputs: Vec<NaiveArray>) -> Vec<NaiveArray> {
        let mut values: Vec<Option<NaiveArray>> = vec![None; program.types.len()];
        program
            .inputs
            .iter()
            .zip(inputs)
            .for_each(|(var, input)| values[var.index()] = Some(input));
        let read = |values: &[Option<NaiveArray>], atom: &Atom| match atom {
            Atom::Var(var) => values[var.index()].clone().unwrap(),
            Atom::Literal(literal) => NaiveArray::new(literal.ty(), vec![literal.bits()]),
        };
        for equation in &program.equations {
            let operands = equation.inputs.iter().map(|atom| read(&values, atom)).collect();
            let types: Vec<Type> =
                equation.outputs.iter().map(|var| program.types[var.index()].clone()).collect();
            let results = self.equation(&equation.op, operands, &types);
            equation
                .outputs
                .iter()
                .zip(results)
                .for_each(|(var, result)| values[var.index()] = Some(result));
        }
        program.outputs.iter().map(|atom| read(&values, atom)).collect()
    }

    pub fn equation(&mut self, op: &Op, mut x: Vec<NaiveArray>, types: &[Type]) -> Vec<NaiveArray> {
        match op.form() {
            Form::Elementwise(operation) => {
                let mut results: Vec<NaiveArray> =
                    types.iter().map(|ty| NaiveArray::new(ty, Vec::new())).collect();
                for_each_index(&types[0].shape.sizes(), |index| {
                    let elements =
                        self.scalar(operation, x.iter().map(|x| (x.at(index), x.ty.dtype)));
                    results
                        .iter_mut()
                        .zip(elements)
                        .for_each(|(result, element)| result.data.push(element));
                });
                results
            }
            Form::Sort { axis, keys } => {
                let mut sorted = x.clone();
                for_each_index(&x[0].sizes, |index| {
                    let line = if index[axis] == 0 { x[0].line(index, axis) } else { return };
                    let mut order = line.clone();
                    order.sort_by(|&a, &b| {
                        x[..keys]
                            .iter()
                            .fold(Ordering::Equal, |order, key| order.then(key.order(a, b)))
                    });
                    for (sorted, x) in sorted.iter_mut().zip(&x) {
                        line.iter()
                            .zip(&order)
                            .for_each(|(&to, &from)| sorted.data[to] = x.data[from]);
                    }
                });
                sorted
            }
            Form::Scan { body, constants, carries, length, reverse } => {
                let sequences = x.split_off(constants + carries);
                let mut stacks: Vec<NaiveArray> =
                    types[carries..].iter().map(|ty| NaiveArray::from_fn(ty, |_| 0)).collect();
                for step in (0..length).map(|done| if reverse { length - 1 - done } else { done }) {
                    let range = |x: &NaiveArray| {
                        step * (x.data.len() / length)..(step + 1) * (x.data.len() / length)
                    };
                    let slice = |x: &NaiveArray| {
                        NaiveArray::new(
                            &x.ty.with_shape(x.ty.shape.without(&[0])),
                            x.data[range(x)].to_vec(),
                        )
                    };
                    let mut results = self.program(
                        body,
                        x.iter().cloned().chain(sequences.iter().map(slice)).collect(),
                    );
                    for (stack, slice) in stacks.iter_mut().zip(results.split_off(carries)) {
                        stack.data.splice(range(stack), slice.data);
                    }
                    x.splice(constants.., results);
                }
                x.drain(constants..).chain(stacks).collect()
            }
            Form::While { condition, body, constants } => {
                while self.program(condition, x.clone())[0].data[0] != 0 {
                    let carries = self.program(body, x.clone());
                    x.splice(constants.., carries);
                }
                x.split_off(constants)
            }
            Form::Cond { branches } => {
                let chosen = x.remove(0).integer(&[]).clamp(0, branches.len() as i128 - 1);
                self.program(branches[chosen as usize], x)
            }
            Form::Opaque { .. } => {
                self.effects.push(x[0].clone());
                x
            }
            Form::Barrier => x,
            form => vec![self.array(form, &x, &types[0])],
        }
    }

    fn array(&mut self, form: Form<'_>, x: &[NaiveArray], ty: &Type) -> NaiveArray {
        let (dtype, rank) = (ty.dtype, ty.rank());
        let moved = |index: &[usize], starts: &[usize], steps: &[i64]| -> Vec<usize> {
            (0..rank)
                .map(|axis| (starts[axis] as i64 + index[axis] as i64 * steps[axis]) as usize)
                .collect()
        };
        match form {
            Form::Iota { axis } => {
                NaiveArray::from_fn(ty, |index| Number::Int(index[axis] as i128).to_bits(dtype))
            }
            Form::Broadcast => NaiveArray::from_fn(ty, |index| x[0].at(index)),
            Form::Reshape => NaiveArray::new(ty, x[0].data.clone()),
            Form::Transpose { permutation } => NaiveArray::from_fn(ty, |index| {
                let mut source = vec![0; rank];
                permutation.iter().zip(index).for_each(|(&axis, &at)| source[axis] = at);
                x[0].at(&source)
            }),
            Form::Slice { starts, steps } => {
                NaiveArray::from_fn(ty, |index| x[0].at(&moved(index, &starts, steps)))
            }
            Form::Pad { starts, steps } => {
                let mut padded = NaiveArray::from_fn(ty, |_| x[1].data[0]);
                for_each_index(&x[0].sizes, |index| {
                    let position = padded.position(&moved(index, &starts, steps));
                    padded.data[position] = x[0].at(index);
                });
                padded
            }
            Form::Concatenate { axis } => NaiveArray::from_fn(ty, |index| {
                let (mut index, mut piece) = (index.to_vec(), 0);
                while index[axis] >= x[piece].sizes[axis] {
                    index[axis] -= x[piece].sizes[axis];
                    piece += 1;
                }
                x[piece].at(&index)
            }),
            Form::Reduce { axes, combine } => {
                let mut terms = vec![Vec::new(); ty.elements()];
                for_each_index(&x[0].sizes, |index| {
                    let kept = (0..index.len()).filter(|axis| !axes.contains(axis));
                    terms[kept.fold(0, |position, axis| position * x[0].sizes[axis] + index[axis])]
                        .push(x[0].at(index));
                });
                NaiveArray::new(
                    ty,
                    terms
                        .iter()
                        .map(|terms| self.totals(combine, dtype, terms)[terms.len()])
                        .collect(),
                )
            }
            Form::ArgReduce { axis, combine } => NaiveArray::from_fn(ty, |index| {
                let line = x[0].line(&[&index[..axis], &[0], &index[axis..]].concat(), axis);
                let first_nan =
                    line.iter().position(|&at| x[0].number(x[0].data[at]).real().is_nan());
                let better = |a: usize, b: usize| {
                    if combine == Combine::Min { x[0].order(a, b) } else { x[0].order(b, a) }
                };
                first_nan.or((0..line.len()).min_by(|&a, &b| better(line[a], line[b]))).unwrap()
                    as u128
            }),
            Form::Cumulative { axis, combine, reverse } => {
                let mut result = x[0].clone();
                for_each_index(&x[0].sizes, |index| {
                    let mut line = if index[axis] == 0 { x[0].line(index, axis) } else { return };
                    if reverse {
                        line.reverse();
                    }
                    let totals = self.totals(
                        combine,
                        dtype,
                        &line.iter().map(|&at| x[0].data[at]).collect::<Vec<_>>(),
                    );
                    line.iter().zip(&totals[1..]).for_each(|(&at, &total)| result.data[at] = total);
                });
                result
            }
            Form::Matmul { .. } => NaiveArray::from_fn(ty, |index| {
                let pairs = x[0].line(index, rank - 1).into_iter().zip(x[1].line(index, rank - 2));
                let terms: Vec<u128> = pairs
                    .map(|(a, b)| self.combine(Combine::Mul, dtype, x[0].data[a], x[1].data[b]))
                    .collect();
                self.totals(Combine::Add, dtype, &terms)[terms.len()]
            }),
            Form::Gather { axes } => {
                let window = &ty.shape.sizes()[rank - x[0].sizes.len()..];
                NaiveArray::from_fn(ty, |index| {
                    x[0].at(&in_window(&x[0], &x[1..], axes, window, index).0)
                })
            }
            Form::Scatter { axes, combine } => {
                let (mut result, window) = (x[0].clone(), &x[1].sizes[x[1].sizes.len() - rank..]);
                for_each_index(&x[1].sizes, |index| {
                    if let (target, true) = in_window(&x[0], &x[2..], axes, window, index) {
                        let (at, update) = (result.position(&target), x[1].at(index));
                        result.data[at] = combine.map_or(update, |combine| {
                            self.combine(combine, dtype, result.data[at], update)
                        });
                    }
                });
                result
            }
            _ => unreachable!("a form with one array as its result"),
        }
    }
}

/// Where an element of a gather's result comes from, and whether its window fitted as it was.
fn in_window(
    array: &NaiveArray,
    starts: &[NaiveArray],
    axes: &[usize],
    window: &[usize],
    index: &[usize],
) -> (Vec<usize>, bool) {
    let (outer, within) = index.split_at(index.len() - window.len());
    let (mut source, mut fits) = (within.to_vec(), true);
    for (&axis, starts) in axes.iter().zip(starts) {
        let clamped = starts.integer(outer).clamp(0, (array.sizes[axis] - window[axis]) as i128);
        fits &= clamped == starts.integer(outer);
        source[axis] += clamped as usize;
    }
    (source, fits)
}
