//! Sharding propagation: the placements of a Program's outputs from those of its inputs. It runs
//! forwards only, and goes round a loop until the carries settle.

use std::sync::Arc;

use super::rules::{Draft, merged, of_result};
use super::{Constrain, InspectPlacement, Placement, Sharding};
use crate::primitives::{Cond, Scan, While};
use crate::{Form, Inline, Literal, Op, Program, Result, Type};

/// A carry settles at once unless it takes its placement from another, one step a round.
const MOST_ROUNDS: usize = 8;

#[derive(Default)]
pub struct Placed {
    pub outputs: Vec<Type>,
    /// Each [`InspectPlacement`] that was met, with its operand.
    pub inspected: Vec<(Op, Type)>,
}

/// Remembered with the Program.
pub fn propagate(program: &Program, inputs: &[Placement]) -> Result<Arc<Placed>> {
    let derive = || {
        let types = program.input_types().into_iter().zip(inputs);
        let types = types.map(|(ty, placement)| ty.with_placement(*placement)).collect();
        let (constant, mut inspected) = (|literal: &Literal| Ok(literal.ty().clone()), Vec::new());
        let outputs = program.interpret(types, constant, |equation, operands| {
            let results = equation.outputs.iter().map(|var| program.types[var.index()].clone());
            let mut results: Vec<_> = results.collect();
            let operands: Vec<_> = operands.iter().collect();
            place_results(&equation.op, &operands, &mut results, &mut inspected)?;
            Ok(results)
        })?;
        Ok(Placed { outputs, inspected })
    };
    program.derived(("placements", inputs), || program.with_room(derive), |_| true)
}

fn through<'a>(body: &Program, inputs: impl IntoIterator<Item = &'a Type>) -> Result<Arc<Placed>> {
    propagate(body, &inputs.into_iter().map(Type::placement).collect::<Vec<_>>())
}

/// A loop's body, with `inputs[carries]` as they are after any number of steps.
fn settled(
    body: &Program,
    inputs: &mut [Type],
    carries: std::ops::Range<usize>,
) -> Result<Arc<Placed>> {
    for _ in 0..MOST_ROUNDS {
        let (step, mut has_changed) = (through(body, &*inputs)?, false);
        for (carry, next) in inputs[carries.clone()].iter_mut().zip(&step.outputs) {
            let placement = merged(&[next, carry])?;
            has_changed |= placement != carry.placement();
            carry.set_placement(placement);
        }
        if !has_changed {
            break;
        }
    }
    through(body, &*inputs)
}

/// Gives `results`, which `infer` made, their placements.
pub fn place_results(
    op: &Op,
    operands: &[&Type],
    results: &mut [Type],
    inspected: &mut Vec<(Op, Type)>,
) -> Result<()> {
    let mut take = |results: &mut [Type], placed: &Placed| {
        inspected.extend_from_slice(&placed.inspected);
        copy(results, &placed.outputs);
    };
    let owned = || operands.iter().map(|&ty| ty.clone());
    if let Some(constraint) = op.downcast::<Constrain>() {
        results[0].set_placement(constraint.applied_to(operands[0])?);
    } else if let Some(Scan { body, constants, carries, .. }) = op.downcast() {
        let mut inputs: Vec<_> = owned().collect();
        for stacked in &mut inputs[constants + carries..] {
            *stacked = stacked.with_shape(&stacked.shape[1..]);
        }
        take(results, &*settled(body, &mut inputs, *constants..constants + carries)?);
        copy(&mut results[..*carries], &inputs[*constants..]);
    } else if let Some(While { body, constants, .. }) = op.downcast() {
        let mut inputs: Vec<_> = owned().collect();
        take(results, &*settled(body, &mut inputs, *constants..operands.len())?);
        copy(results, &inputs[*constants..]);
    } else if let Some(Cond { branches }) = op.downcast() {
        let each = branches.iter().map(|branch| through(branch, operands[1..].iter().copied()));
        let each = each.collect::<Result<Vec<_>>>()?;
        each.iter().for_each(|placed| take(results, placed));
        for (at, result) in results.iter_mut().enumerate() {
            result.set_placement(merged(&Vec::from_iter(each.iter().map(|x| &x.outputs[at])))?);
        }
    } else {
        let form = (!op.has_named_size()).then(|| op.form());
        let is_transient = matches!(form, None | Some(Form::Transient));
        match is_transient.then(|| op.inline().ok()).flatten() {
            Some(Inline::Body(body)) if body.inputs.len() == operands.len() => {
                take(results, &*through(body, operands.iter().copied())?);
            }
            Some(Inline::Operands) => copy(results, operands.iter().copied()),
            _ if matches!(form, Some(Form::Barrier)) => copy(results, operands.iter().copied()),
            _ => {
                for result in results {
                    result.set_placement(of_result(op, operands, result)?);
                }
            }
        }
        if op.downcast::<InspectPlacement>().is_some() {
            inspected.push((op.clone(), operands[0].clone()));
        }
    }
    Ok(())
}

/// A result that is stacked is undivided along its first axis.
fn copy<'a>(results: &mut [Type], sources: impl IntoIterator<Item = &'a Type>) {
    for (result, source) in results.iter_mut().zip(sources) {
        result.set_placement(source.placement().for_shape(&source.shape, &result.shape));
    }
}

impl Type {
    /// Its placement as the result of a computation on the devices of `home`. A result that depends
    /// on nothing there is replicated over them.
    pub fn placement_beside(&self, home: Placement) -> Result<Placement> {
        match (self.placement().sharding(), home.sharding()) {
            (Some(own), _) if !own.devices.is_empty() => Ok(self.placement()),
            (Some(own), Some(home)) if own.mesh.size() == home.devices.len() => {
                Placement::new(Sharding { devices: home.devices.clone(), ..own.clone() })
            }
            (_, Some(home)) => Draft::new(home.replicated(), &self.shape).finish(&[]),
            (_, None) => Ok(Placement::NONE),
        }
    }
}
