//! A scan stacks no residual that a few additions and products make from its other residuals.
//!
//! ```text
//! known:   y = tanh(x); s = 1 - y; -> y, s           known:   y = tanh(x); -> y
//! unknown: y, s, t -> t * y * s                =>    unknown: y, t -> t * y * (1 - y)
//! ```

use std::sync::Arc;

use crate::primitives::{ADD, MUL, NEG, SUB};
use crate::transform::split::Halves;
use crate::transform::{inverted, picked};
use crate::{Atom, Equation, Op, Program, Result, Var};

/// The longest chain of operations from the residuals that are stored to one that is not.
const MOST_STEPS: usize = 3;

/// `None` if there is no such residual. The known half has these many `constants`.
pub(super) fn with_fewer_residuals(halves: &Halves, constants: usize) -> Result<Option<Halves>> {
    let (known, results) = (halves.known_inlined()?, halves.known_results());
    let residuals = &known.outputs[results..];
    let mut unknown = Program::clone(&halves.unknown);
    // What each variable of the known half is in the unknown one.
    let mut twins: Vec<Option<Var>> = vec![None; known.types.len()];
    for (residual, &input) in residuals.iter().zip(&unknown.inputs) {
        if let Some(var) =
            residual.var().filter(|x| known.types[x.index()] == unknown.types[input.index()])
        {
            twins[var.index()].get_or_insert(input);
        }
    }
    let cheap: [Op; 4] = [&ADD, &SUB, &MUL, &NEG].map(Op::from);
    let mut steps: Vec<Option<usize>> = twins.iter().map(|twin| twin.map(|_| 0)).collect();
    // A constant scalar can become a residual at no cost.
    let is_scalar = |x: &&Var| known.types[x.index()].rank() == 0;
    let scalars = || known.inputs[..constants].iter().filter(is_scalar);
    scalars().for_each(|x| steps[x.index()] = Some(0));
    let mut is_made = vec![false; known.types.len()];
    let mut candidates: Vec<&Equation> = Vec::new();
    for equation in known.equations.iter().filter(|x| cheap.contains(&x.op)) {
        let mut operands = equation.inputs.iter().filter_map(Atom::var);
        let longest = operands.try_fold(0, |most: usize, x| Some(most.max(steps[x.index()]?)));
        if let Some(longest) = longest.filter(|&longest| longest < MOST_STEPS) {
            let result = equation.outputs[0].index();
            (steps[result], is_made[result]) = (Some(longest + 1), true);
            candidates.push(equation);
        }
    }
    // Those that are the same in every iteration are computed only once.
    let varying: Vec<bool> = (0..known.inputs.len()).map(|at| at >= constants).collect();
    let stacked = known.dependents(&varying).split_off(results);
    let mut dropped = vec![false; unknown.inputs.len()];
    let mut is_needed = vec![false; known.types.len()];
    for (at, residual) in residuals.iter().enumerate() {
        if let Some(x) = residual.var().map(Var::index) {
            dropped[at] = stacked[at] && is_made[x] && twins[x] == Some(unknown.inputs[at]);
            is_needed[x] |= dropped[at];
        }
    }
    if !dropped.contains(&true) {
        return Ok(None);
    }
    for equation in candidates.iter().rev() {
        if is_needed[equation.outputs[0].index()] {
            let operands = equation.inputs.iter().filter_map(Atom::var).map(Var::index);
            operands.for_each(|x| is_needed[x] |= twins[x].is_none());
        }
    }
    let (mut fewer, mut inputs) =
        (Program::clone(&known), picked(&unknown.inputs, &inverted(&dropped)));
    fewer.outputs.truncate(results);
    fewer.outputs.extend(picked(residuals, &inverted(&dropped[..residuals.len()])));
    for &x in scalars().filter(|x| is_needed[x.index()]) {
        let twin = *twins[x.index()].insert(unknown.new_var(known.types[x.index()].clone()));
        inputs.insert(fewer.outputs.len() - results, twin);
        fewer.outputs.push(Atom::Var(x));
    }
    let mut moved = Vec::new();
    for equation in candidates.into_iter().filter(|x| is_needed[x.outputs[0].index()]) {
        let (mut equation, result) = (equation.clone(), equation.outputs[0].index());
        for atom in &mut equation.inputs {
            if let Some(twin) = atom.var().and_then(|x| twins[x.index()]) {
                *atom = Atom::Var(twin);
            }
        }
        let new = || unknown.new_var(known.types[result].clone());
        equation.outputs[0] = *twins[result].get_or_insert_with(new);
        moved.push(equation);
    }
    unknown.equations.splice(..0, moved);
    unknown.inputs = inputs;
    Ok(Some(Halves {
        known: Arc::new(fewer.pruned(&vec![true; fewer.outputs.len()])),
        unknown: Arc::new(unknown.verified_after("recomputing residuals")),
        flags: halves.flags.clone(),
    }))
}
