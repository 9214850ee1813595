//! For an element of an operation's result, the elements of its operands that could have spoilt it.

use ferrax_ir::{Array, DType, Form, Op, Result, Type, Value, row_major};
use ferrax_ops::{DotDimensions, DotGeneral};
use smallvec::{SmallVec, smallvec};

use super::elements::{Elements, Fault};
use crate::EAGER;

/// An operand, and a position in it.
pub type Suspect = (usize, usize);
pub type Suspects<'a> = Box<dyn Fn(usize) -> SmallVec<[Suspect; 3]> + 'a>;

/// How many of the first operands an operation only moves about, if that is all that it does.
pub fn moved(op: &Op, operands: usize) -> Option<usize> {
    match op.form() {
        Form::Broadcast
        | Form::Reshape
        | Form::Transpose { .. }
        | Form::Slice { .. }
        | Form::Pad { .. }
        | Form::Concatenate { .. } => Some(operands),
        Form::Gather { .. } => Some(1),
        Form::Scatter { combine: None, .. } => Some(2),
        _ => (op.name() == "copy").then_some(1),
    }
}

/// The position that `position` in an array of `sizes` has in one that moves by `strides`.
fn translate(mut position: usize, sizes: &[usize], strides: &[usize]) -> usize {
    let mut translated = 0;
    for (size, stride) in sizes.iter().rev().zip(strides.iter().rev()) {
        translated += position % size * stride;
        position /= size;
    }
    translated
}

/// The strides of a row-major array, with 0 along each axis of size 1.
fn broadcasting(sizes: &[usize]) -> Vec<usize> {
    let strides = row_major(sizes);
    strides
        .iter()
        .zip(sizes)
        .map(|(stride, size)| usize::from(*size != 1) * *stride as usize)
        .collect()
}

/// For each of `groups`, the position of its first NaN, or else of its first infinity.
fn worst_of(
    elements: &Elements,
    groups: usize,
    group: impl Fn(usize) -> usize,
) -> Vec<Option<usize>> {
    let mut worst: Vec<Option<(usize, Fault)>> = vec![None; groups];
    for (position, fault) in elements.faults() {
        let known = &mut worst[group(position)];
        if known.is_none_or(|known| (known.1, fault) == (Fault::Infinity, Fault::Nan)) {
            *known = Some((position, fault));
        }
    }
    worst.into_iter().map(|worst| Some(worst?.0)).collect()
}

pub fn suspects<'a>(
    op: &Op,
    operands: &[&Value],
    elements: &'a [Elements],
    result: &Type,
) -> Result<Suspects<'a>> {
    let (sizes, sizes_of) = (result.shape.sizes(), |at: usize| operands[at].ty().shape.sizes());
    if let Some(count) = moved(op, operands.len()) {
        return sources(op, operands, count);
    }
    if let Some(dot) = op.downcast::<DotGeneral>() {
        return Ok(contracted(&dot.dimension_numbers, operands, elements, result));
    }
    Ok(match op.form() {
        Form::Elementwise(_) => {
            let strides: Vec<_> =
                (0..operands.len()).map(|at| broadcasting(&sizes_of(at))).collect();
            Box::new(move |position| {
                let each =
                    |(at, strides): (usize, &Vec<_>)| (at, translate(position, &sizes, strides));
                strides.iter().enumerate().map(each).collect()
            })
        }
        Form::Reduce { axes, .. } => {
            let (own, mut kept) = (sizes_of(0), sizes_of(0));
            axes.iter().for_each(|axis| kept[*axis] = 1);
            let strides = broadcasting(&kept);
            let worst =
                worst_of(&elements[0], result.elements(), |at| translate(at, &own, &strides));
            Box::new(move |position| worst[position].map(|at| (0, at)).into_iter().collect())
        }
        Form::Matmul { .. } => {
            contracted(&DotDimensions::of_matrices(sizes.len()), operands, elements, result)
        }
        // Any element may have had a part.
        _ => {
            let worst = |(at, elements)| Some((at, worst_of(elements, 1, |_| 0)[0]?));
            let all: SmallVec<_> = elements.iter().enumerate().filter_map(worst).collect();
            Box::new(move |_| all.clone())
        }
    })
}

/// The worst element that each operand of a product brings to a sum.
fn contracted<'a>(
    numbers: &DotDimensions,
    operands: &[&Value],
    elements: &[Elements],
    result: &Type,
) -> Suspects<'a> {
    let (sizes, shared) = (result.shape.sizes(), numbers.batch[0].len());
    let mut next = shared;
    let sides = [0, 1].map(|side| {
        let own = operands[side].ty().shape.sizes();
        let mut kept = own.clone();
        numbers.contracting[side].iter().for_each(|axis| kept[*axis] = 1);
        let strides = broadcasting(&kept);
        let worst =
            worst_of(&elements[side], kept.iter().product(), |at| translate(at, &own, &strides));
        // How the result's axes move through the operand's sums.
        let mut steps: Vec<_> = numbers.batch[side].iter().map(|axis| strides[*axis]).collect();
        steps.resize(next, 0);
        steps.extend(numbers.free(side, own.len()).map(|axis| strides[axis]));
        next = steps.len();
        steps.resize(sizes.len(), 0);
        (worst, steps)
    });
    Box::new(move |position| {
        let found = sides.iter().map(|(worst, steps)| worst[translate(position, &sizes, steps)]);
        found.enumerate().filter_map(|(operand, at)| Some((operand, at?))).collect()
    })
}

/// Runs an operation that moves its first `count` operands on the elements' own numbers.
fn sources<'a>(op: &Op, operands: &[&Value], count: usize) -> Result<Suspects<'a>> {
    let (mut arrays, mut firsts, mut next) = (Vec::new(), Vec::new(), 0);
    for operand in &operands[..count] {
        let numbers: Vec<i64> = (next as i64..).take(operand.ty().elements()).collect();
        let ty = Type::new(DType::I64, operand.ty().shape.clone());
        arrays.push(Array::Value(Value::from_bytes(ty, bytemuck::cast_slice(&numbers))?));
        firsts.push(next);
        next += numbers.len();
    }
    arrays.extend(operands[count..].iter().map(|value| Array::Value((*value).clone())));
    let numbers = Elements::of(&EAGER.bind_all(op.clone(), &arrays)?.swap_remove(0).into_value()?)?;
    Ok(Box::new(move |position| {
        let number = numbers.get(position).real() as usize;
        let operand = firsts.partition_point(|first| *first <= number) - 1;
        smallvec![(operand, number - firsts[operand])]
    }))
}
