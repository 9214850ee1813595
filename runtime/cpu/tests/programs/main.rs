//! Sends random Programs through the compiler and both engines, and compares every element with a
//! naive evaluation. `FERRAX_TEST_SEEDS=a..b` runs other seeds.

mod generate;
mod naive;
mod scalars;

use std::cell::RefCell;
use std::ops::Range;

use ferrax_cpu::{Cpu, KernelEngine};
use ferrax_ir::backend::{Backend, Input, Session};
use ferrax_ir::{Kinds, Result, Shape, Value};

use crate::generate::{Move::*, ProgramGenerator, ProgramRandom, Recipe};
use crate::naive::{Naive, NaiveArray, for_each_index};

/// Its opaque operation returns its operand, and keeps it.
#[derive(Default)]
struct Keeper(RefCell<Vec<Value>>);

impl Session for Keeper {
    fn poll(&self) -> Result<()> {
        Ok(())
    }

    fn call(&self, _: usize, operands: Vec<Value>) -> Result<Vec<Value>> {
        self.0.borrow_mut().push(operands[0].clone());
        let dense = operands[0].layout().is_none();
        Ok(if dense { operands } else { vec![dense_value(&read(&operands[0]))] })
    }
}

fn dense_value(tensor: &NaiveArray) -> Value {
    let bytes = tensor
        .data
        .iter()
        .flat_map(|bits| bits.to_le_bytes().into_iter().take(tensor.ty.dtype.bytes()));
    Value::from_bytes(tensor.ty.clone(), &bytes.collect::<Vec<u8>>()).unwrap()
}

fn offset(index: &[usize], strides: &[isize]) -> isize {
    index.iter().zip(strides).map(|(&at, stride)| at as isize * stride).sum()
}

/// The tensor with its axes in any order, spread out and reversed.
fn strided_value(tensor: &NaiveArray, random: &mut ProgramRandom) -> Value {
    let (mut strides, mut start, mut span) = (vec![0; tensor.sizes.len()], 1, 1);
    for axis in random.permutation(strides.len()) {
        let (size, step) = (tensor.sizes[axis].max(1) as isize, random.pick(&[1, 1, 1, -1, 2]));
        strides[axis] = span * step;
        start -= strides[axis].min(0) * (size - 1);
        span *= size * step.abs();
    }
    let mut whole =
        NaiveArray::from_fn(&tensor.ty.with_shape(Shape::of(&[span as usize + 1])), |_| 1);
    let mut elements = tensor.data.iter();
    for_each_index(&tensor.sizes, |index| {
        whole.data[(start + offset(index, &strides)) as usize] = *elements.next().unwrap()
    });
    dense_value(&whole).view(tensor.ty.clone(), start, &strides).unwrap()
}

fn read(value: &Value) -> NaiveArray {
    let (strides, width) = (value.strides(), value.ty().dtype.bytes());
    NaiveArray::from_fn(value.ty(), |index| {
        let mut bytes = [0; 16];
        // SAFETY: every element of a value lies in its buffer.
        unsafe {
            value
                .address()
                .offset(offset(index, &strides) * width as isize)
                .copy_to(bytes.as_mut_ptr(), width)
        };
        u128::from_le_bytes(bytes)
    })
}

/// Zeros are equal, and so are NaNs.
fn compare(what: &str, values: &[Value], expected: &[NaiveArray]) -> Result<(), String> {
    if values.len() != expected.len() {
        return Err(format!("there are {} of {what}, not {}", values.len(), expected.len()));
    }
    for (number, (value, expected)) in values.iter().zip(expected).enumerate() {
        if !value.ty().matches(&expected.ty) {
            return Err(format!("{what} {number} is {}, not {}", value.ty(), expected.ty));
        }
        for (at, (&got, &wanted)) in read(value).data.iter().zip(&expected.data).enumerate() {
            let (a, b) = (expected.number(got), expected.number(wanted));
            let same = |a: f64, b: f64| a == b || a.is_nan() && b.is_nan();
            let alike = expected.ty.dtype.is(Kinds::INEXACT)
                && same(a.real(), b.real())
                && same(a.imaginary(), b.imaginary());
            if got != wanted && !alike {
                return Err(format!("{what} {number} has {a:?} at {at}, not {b:?}"));
            }
        }
    }
    Ok(())
}

fn check(seeds: Range<u64>, recipe: Recipe<'_>) {
    let chosen = std::env::var("FERRAX_TEST_SEEDS").ok().and_then(|text| {
        let (first, end) = text.split_once("..")?;
        Some(first.parse().ok()?..end.parse().ok()?)
    });
    for seed in chosen.unwrap_or(seeds) {
        let mut random = ProgramRandom(seed);
        // Few sizes, so that shapes often agree.
        let sizes: Vec<usize> = (0..3).map(|_| random.pick(recipe.sizes)).collect();
        let mut generator = ProgramGenerator::new(&mut random, Recipe { sizes: &sizes, ..recipe });
        generator.generate();
        let ProgramGenerator { program, inputs, .. } = generator;
        let mut naive = Naive::default();
        let expected = naive.program(&program, inputs.clone());
        for engine in [KernelEngine::Best, KernelEngine::Interpreter] {
            let mut random = ProgramRandom(seed);
            let values: Vec<Value> = inputs
                .iter()
                .map(|input| {
                    if random.one_in(4) {
                        strided_value(input, &mut random)
                    } else {
                        dense_value(input)
                    }
                })
                .collect();
            let layouts: Vec<_> = values.iter().map(|value| value.layout().clone()).collect();
            let executable = Cpu::with_engine(engine).compile(&program, &layouts).unwrap();
            let run = |mut arguments: Vec<Input<'_>>| {
                let keeper = Keeper::default();
                compare("result", &executable.run(&mut arguments, &keeper).unwrap(), &expected)?;
                compare("effect", &keeper.0.borrow(), &naive.effects)
            };
            // What is donated but still referred to must survive, as must what is borrowed.
            let shared = values.iter().map(|value| {
                if random.one_in(2) {
                    Input::Borrowed(value)
                } else {
                    Input::Donated(value.clone())
                }
            });
            let outcome = run(shared.collect()).and(compare("input", &values, &inputs));
            if let Err(fault) =
                outcome.and_then(|()| run(values.into_iter().map(Input::Donated).collect()))
            {
                panic!(
                    "{program}\n{layouts:?}\n{}\nseed {seed}, {engine:?}: {fault}",
                    executable.describe()
                );
            }
        }
    }
}

const EVERYTHING: Recipe<'_> = Recipe {
    moves: &[
        Elementwise,
        Elementwise,
        Elementwise,
        Elementwise,
        Elementwise,
        Elementwise,
        Iota,
        Broadcast,
        Reshape,
        Reshape,
        Transpose,
        Slice,
        Pad,
        Concatenate,
        Reduce,
        Reduce,
        Reduce,
        Line,
        Matmul,
        Index,
        Index,
        Opaque,
        Control,
    ],
    steps: 24,
    ranks: &[0, 1, 2, 2, 2, 3, 3, 4],
    sizes: &[0, 1, 1, 2, 2, 3, 3, 4, 5, 6],
    limit: 200,
};

#[test]
fn tiny_arrays() {
    check(0..400, EVERYTHING);
}

#[test]
fn ragged_vectors() {
    check(0..150, Recipe { sizes: &[1, 2, 3, 7, 8, 9, 12, 17, 33, 67], limit: 2000, ..EVERYTHING });
}

#[test]
fn loops_that_update_arrays() {
    let moves = &[
        Elementwise,
        Elementwise,
        Index,
        Index,
        Index,
        Slice,
        Concatenate,
        Opaque,
        Control,
        Control,
    ];
    check(
        0..150,
        Recipe { moves, steps: 8, ranks: &[1, 1, 2], sizes: &[2, 3, 9, 20, 90], limit: 600 },
    );
}

#[test]
fn barriers_change_no_value() {
    let moves = &[EVERYTHING.moves, &[Barrier; 6]].concat();
    check(0..150, Recipe { moves, ..EVERYTHING });
    check(0..60, Recipe { moves, sizes: &[1, 3, 9, 33, 67], limit: 2000, ..EVERYTHING });
}

#[test]
fn large_arrays_in_pieces() {
    let moves = &[
        Elementwise,
        Elementwise,
        Elementwise,
        Concatenate,
        Concatenate,
        Pad,
        Slice,
        Slice,
        Transpose,
        Reshape,
    ];
    check(0..16, Recipe { moves, steps: 8, ranks: &[2], sizes: &[129, 140], limit: 70_000 });
}

/// Large enough for threads, rows, tiles and split reductions.
#[test]
fn large_arrays() {
    let moves = &[
        Elementwise,
        Elementwise,
        Elementwise,
        Reduce,
        Reduce,
        Reduce,
        Transpose,
        Slice,
        Reshape,
        Matmul,
        Index,
        Line,
    ];
    check(
        0..12,
        Recipe {
            moves,
            steps: 6,
            ranks: &[2, 2, 3],
            sizes: &[3, 7, 40, 130, 301, 450, 9001],
            limit: 210_000,
        },
    );
}
