//! Operations outside any transformation. Each is a one-operation Program, found by a quick key,
//! unless a view of its operand will do.

use std::sync::{Mutex, PoisonError};

use ferrax_ir::backend::Input;
use ferrax_ir::placement::{only_labels, uses_placements};
use ferrax_ir::primitives::{COPY, Call, Convert, StopGradient};
use ferrax_ir::{
    Array, Atom, Cx, Evaluator, Form, KeyBytes, Lru, Op, Program, Result, Site, Strides, Type,
    Value,
};
use smallvec::SmallVec;

use crate::compiled::CachedCode;
use crate::destination::Destination;
use crate::device::{assemble, device_for};
use crate::{Compiled, backend, duplicate, placement, probe, to_device, uses_gpus};

/// The bottom of every stack of transformations.
pub const EAGER: Cx = Cx::new(&Eager);

const OPERATIONS: usize = 4096;
static CACHE: Mutex<Lru<KeyBytes, CachedCode>> = Mutex::new(Lru::new(OPERATIONS));

struct Eager;

impl Evaluator for Eager {
    fn evaluate(&self, op: &Op, operands: &[&Array], site: &Site) -> Result<Vec<Array>> {
        if probe::is_on() {
            return probe::evaluate(op, operands, site, || Self::compute(op, operands));
        }
        Self::compute(op, operands)
    }

    fn update(&self, op: &Op, operands: &[&Array], site: &Site) -> Result<Vec<Array>> {
        let update = || crate::refs::update(op, operands);
        if probe::is_on() { probe::evaluate(op, operands, site, update) } else { update() }
    }
}

impl Eager {
    #[inline]
    fn compute(op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        if uses_placements() {
            return placement::evaluate(op, operands, || Self::compute_values(op, operands));
        }
        Self::compute_values(op, operands)
    }

    fn compute_values(op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        let mut inputs = SmallVec::<[Input<'_>; 4]>::new();
        for operand in operands {
            inputs.push(match operand {
                Array::Value(value) => Input::Borrowed(value),
                // Scalars are parameters, so one piece of code serves every value.
                Array::Literal(literal) => Input::Donated(Value::from_literal(literal)?),
                Array::Symbol(symbol) => return Err(symbol.escaped()),
                Array::Ref(cell) => return Err(cell.not_an_array()),
            });
        }
        let results = match op {
            Op::Static(primitive) if std::ptr::addr_eq(*primitive, &COPY) && inputs.len() == 1 => {
                vec![copy(inputs[0].value())?]
            }
            Op::Static(_) => run_cached(op, &mut inputs)?,
            Op::Shared(_) => run_general(op, &mut inputs)?,
        };
        Ok(results.into_iter().map(Array::Value).collect())
    }
}

fn run_general(op: &Op, inputs: &mut [Input<'_>]) -> Result<Vec<Value>> {
    if let Some(call) = op.downcast::<Call>() {
        return Compiled::of(&call.body)?.run(inputs);
    }
    let types =
        op.infer(&inputs.iter().map(|input| input.value().ty()).collect::<SmallVec<[_; 4]>>())?;
    if !types.iter().all(|ty| ty.shape.is_fixed()) {
        return Compiled::new(&single(op, inputs)?)?.run(inputs);
    }
    // A view is on its operand's device, so that has to be the right one.
    if let [input] = inputs
        && uses_gpus()
    {
        let device = device_for([input.value()].into_iter())?;
        *input = Input::Donated(to_device(input.value().clone(), device)?);
    }
    if let ([input], [ty]) = (&*inputs, &types[..])
        && let Some(view) = as_view(op, input.value(), ty)?
    {
        return Ok(vec![view]);
    }
    if runs_as_program(op) {
        return Compiled::new(&single(op, inputs)?)?.run(inputs);
    }
    run_cached(op, inputs)
}

/// Bodies and callbacks are new objects each time, so only a fingerprint can find their code.
pub(crate) fn runs_as_program(op: &Op) -> bool {
    matches!(op.form(), Form::Transient) || op.holds_code() || !op.programs().is_empty()
}

fn run_cached(op: &Op, inputs: &mut [Input<'_>]) -> Result<Vec<Value>> {
    run_on(Destination::of(assemble(inputs)?)?, op, inputs)
}

fn run_on(target: Destination, op: &Op, inputs: &mut [Input<'_>]) -> Result<Vec<Value>> {
    let mut key = KeyBytes::of((op, inputs.len()));
    if target != Destination::Cpu {
        key.push(target);
    }
    for value in inputs.iter().map(Input::value) {
        key.push((value.ty(), value.layout()));
    }
    let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let known = cache().get(&key).cloned();
    let code = match known {
        Some(code) => code,
        None => {
            let layouts = inputs.iter().map(|input| input.value().layout().clone()).collect();
            let code = Compiled::new(&single(op, inputs)?)?.code(target, layouts)?;
            let displaced = cache().insert(key, code.clone());
            drop(displaced);
            code
        }
    };
    // SAFETY: the key holds the device, and the type and layout of each input.
    unsafe { code.run(inputs, None) }
}

fn single(op: &Op, inputs: &[Input<'_>]) -> Result<Program> {
    program_of(op, inputs.iter().map(|input| input.value().ty()))
}

/// The Program that is just `op`.
pub(crate) fn program_of<'a>(op: &Op, types: impl Iterator<Item = &'a Type>) -> Result<Program> {
    let mut program = Program::default();
    let atoms = types.map(|ty| Atom::Var(program.add_input(ty.clone()))).collect();
    program.outputs =
        program.push(op.clone(), atoms, Site::default())?.into_iter().map(Atom::Var).collect();
    Ok(program)
}

/// The same elements in row-major order.
pub fn dense(value: Value) -> Result<Value> {
    if value.layout().is_none() { Ok(value) } else { copy(&value) }
}

/// The same elements in a buffer of their own, on the same device.
fn copy(value: &Value) -> Result<Value> {
    // The compiler would see that a dense copy changes nothing, and share the buffer.
    if value.layout().is_none() {
        return duplicate(value);
    }
    Ok(run_on(Destination::of(value.device())?, &Op::from(&COPY), &mut [Input::Borrowed(value)])?
        .swap_remove(0))
}

/// The result of `op`, of type `ty`, if it needs no code of its own.
fn as_view(op: &Op, x: &Value, ty: &Type) -> Result<Option<Value>> {
    if op.downcast::<StopGradient>().is_some()
        || (uses_placements() && only_labels(op))
        || op.downcast::<Convert>().is_some_and(|to| to.dtype == x.ty().dtype)
    {
        return Ok(Some(x.clone().with_weak(ty.weak)));
    }
    if ty.bytes() == 0 && op.programs().is_empty() && !op.has_effects() {
        let mut empty = Value::dense(ty.clone(), backend(x.device())?.allocate(0)?.into_empty());
        empty.committed = x.committed;
        return Ok(Some(empty));
    }
    let strides = x.strides();
    Ok(Some(match op.form() {
        Form::Transpose { permutation } => x.view(
            ty.clone(),
            0,
            &permutation.iter().map(|axis| strides[*axis]).collect::<Strides>(),
        )?,
        Form::Reshape => reshaped(x, ty)?,
        Form::Broadcast if ty.elements() == x.ty().elements() => reshaped(x, ty)?,
        Form::Slice { starts, steps } => {
            let shift =
                starts.iter().zip(&strides).map(|(start, stride)| *start as isize * stride).sum();
            // A step on an axis of one element may be huge, and is never taken.
            let stepped = steps
                .iter()
                .zip(&strides)
                .map(|(step, stride)| stride.wrapping_mul(*step as isize));
            let stepped: Strides = stepped
                .zip(ty.shape.sizes())
                .map(|(stride, size)| if size > 1 { stride } else { 0 })
                .collect();
            let view = x.view(ty.clone(), shift, &stepped)?;
            // A small view would keep a large buffer alive, and other libraries refuse negative strides.
            let wasteful = x.buffer().bytes() > 4 * ty.bytes().max(1024);
            if wasteful || stepped.iter().any(|stride| *stride < 0) { copy(&view)? } else { view }
        }
        _ => return Ok(None),
    }))
}

fn reshaped(x: &Value, ty: &Type) -> Result<Value> {
    let (old, new) = (x.ty().shape.sizes(), ty.shape.sizes());
    let long = |size: &&usize| **size != 1;
    if x.layout().is_some() && old.iter().filter(long).eq(new.iter().filter(long)) {
        let mut kept = x
            .strides()
            .into_iter()
            .zip(&old)
            .filter(|(_, size)| long(size))
            .map(|(stride, _)| stride);
        let strides: Strides =
            new.iter().map(|size| if *size == 1 { 0 } else { kept.next().unwrap_or(0) }).collect();
        return x.view(ty.clone(), 0, &strides);
    }
    dense(x.clone())?.view(ty.clone(), 0, &ferrax_ir::row_major(&new))
}
