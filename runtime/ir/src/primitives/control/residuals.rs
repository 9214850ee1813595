//! What the branches of a `cond` keep for the backward pass. All must return the same types, and
//! only one runs, so they share slots and fill those that they do not need with zeros.
//!
//! ```text
//! { -> a: f32[8] }  { -> b: i32, c: f32[8] }    =>    { -> a, 0 }  { -> c, b }
//! ```

use std::sync::Arc;

use super::Cond;
use crate::{Cx, Label, Program, Result, Type, replay, trace};

impl Cond {
    /// The types of the slots, and for each branch the slot of each of its residuals. A residual
    /// that is flagged has a slot to itself.
    pub(crate) fn residual_slots(
        branches: impl Iterator<Item = Vec<(Type, bool)>>,
    ) -> (Vec<Type>, Vec<Vec<usize>>) {
        let (mut types, mut shared) = (Vec::<Type>::new(), Vec::<usize>::new());
        let place_all = |residuals: Vec<(Type, bool)>| {
            let mut free = shared.clone();
            let place = |(ty, is_alone): (Type, bool)| {
                if !is_alone && let Some(at) = free.iter().position(|slot| types[*slot] == ty) {
                    return free.remove(at);
                }
                shared.extend((!is_alone).then_some(types.len()));
                types.push(ty);
                types.len() - 1
            };
            residuals.into_iter().map(place).collect()
        };
        let slots = branches.map(place_all).collect();
        (types, slots)
    }
}

/// `items` in their `own` slots among `count`.
fn in_slots<T: Clone>(items: &[T], own: &[usize], count: usize) -> Vec<Option<T>> {
    let mut slots = vec![None; count];
    own.iter().zip(items).for_each(|(slot, item)| slots[*slot] = Some(item.clone()));
    slots
}

/// A body whose inputs from `first` on start with its `own` slots, made to take all of `types`.
pub(crate) fn with_padded_inputs(
    body: &Arc<Program>,
    first: usize,
    types: &[Type],
    own: &[usize],
) -> Arc<Program> {
    if own.iter().copied().eq(0..types.len()) {
        return body.clone();
    }
    let mut program = Program::clone(body);
    let slots = in_slots(&body.inputs[first..], own, types.len());
    let input = |(var, ty): (Option<_>, &Type)| var.unwrap_or_else(|| program.new_var(ty.clone()));
    let inputs: Vec<_> = slots.into_iter().zip(types).map(input).collect();
    program.inputs.splice(first..first + own.len(), inputs);
    Arc::new(program)
}

/// A body whose last outputs are for its `own` slots, made to return all of `types`.
pub(crate) fn with_padded_outputs(
    body: &Program,
    types: &[Type],
    own: &[usize],
) -> Result<Arc<Program>> {
    let first = body.outputs.len() - own.len();
    let padded = trace(&Cx::detached(), Label::internal(), &body.input_types(), |cx, x| {
        let mut outputs = replay(cx, body, x)?;
        let slots = in_slots(&outputs.split_off(first), own, types.len());
        for (slot, ty) in slots.into_iter().zip(types) {
            outputs.push(slot.map_or_else(|| cx.zeros(ty), Ok)?);
        }
        Ok(outputs)
    })?;
    Ok(padded.program)
}
