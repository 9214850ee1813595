//! Loop-invariant code motion for routines: the named operations that are left after lowering.
//!
//! Whatever its size, a routine on a loop's constants moves out of all the loops that it can, where
//! it may merge with an equal one. The compiler moves scalar code, which may be cheaper to repeat.
//!
//! ```text
//! y = scan(a, x) {                   b = lu(a)
//!   b = lu(a)                   =>   y = scan(b, a, x) {
//!   x = triangular_solve(b, x)         x = triangular_solve(b, x)
//! }                                  }
//! ```

use std::sync::Arc;

use crate::primitives::{Scan, While};
use crate::{Atom, Equation, Form, Op, Program, Result, Var};

fn is_routine(op: &Op) -> bool {
    matches!(op.form(), Form::Named) && !op.has_effects()
}

/// `None` if nothing moves. Otherwise the result has dead code.
pub(crate) fn hoist_routines(program: &Program) -> Result<Option<Program>> {
    let has_routine = |op: &Op| !op.programs().is_empty() && op.contains(is_routine);
    if !program.equations.iter().any(|equation| has_routine(&equation.op)) {
        return Ok(None);
    }
    let (mut outer, mut moved) = (program.clone(), false);
    for mut equation in std::mem::take(&mut outer.equations) {
        crate::stop::tick()?;
        if has_routine(&equation.op) {
            equation.op = equation.op.map_programs(|body| {
                let hoisted = hoist_routines(body)?;
                moved |= hoisted.is_some();
                Ok(hoisted.unwrap_or_else(|| body.clone()))
            })?;
            moved |= hoist_from(&mut equation, &mut outer);
        }
        outer.equations.push(equation);
    }
    Ok(moved.then_some(outer))
}

/// If `equation` is a loop, appends its invariant routines to `outer`, and gives it their results as
/// its first constants. Tells whether there were any.
fn hoist_from(equation: &mut Equation, outer: &mut Program) -> bool {
    let (scan, repeat) = (equation.op.downcast::<Scan>(), equation.op.downcast::<While>());
    let Some(constants) = scan.map(|x| x.constants).or(repeat.map(|x| x.constants)) else {
        return false;
    };
    let mut bodies: Vec<_> = equation.op.programs().into_iter().cloned().collect();
    // For each result of a routine: its body, and its variables there and outside.
    let mut results = Vec::new();
    for (number, body) in bodies.iter_mut().enumerate() {
        let taken = take_routines(body, &equation.inputs[..constants], outer);
        results.extend(taken.into_iter().map(|(inside, outside)| (number, inside, outside)));
    }
    if results.is_empty() {
        return false;
    }
    for (number, body) in bodies.iter_mut().enumerate() {
        let input = |&(owner, inside, outside): &(usize, Var, Var)| match owner == number {
            true => inside,
            false => body.new_var(outer.types[outside.index()].clone()),
        };
        let inputs: Vec<_> = results.iter().map(input).collect();
        body.inputs.splice(..0, inputs);
    }
    let constants = constants + results.len();
    let bodies: Vec<_> = bodies.into_iter().map(Arc::new).collect();
    equation.op = match scan {
        Some(scan) => {
            Scan { body: bodies[0].clone(), constants, length: scan.length.clone(), ..*scan }.into()
        }
        None => While { condition: bodies[0].clone(), body: bodies[1].clone(), constants }.into(),
    };
    equation.inputs.insert_many(0, results.iter().map(|result| Atom::Var(result.2)));
    true
}

/// Copies all that depends only on the `constants` of `body` to `outer`, and removes the routines
/// among that from `body`. Returns their results, as variables of each.
fn take_routines(body: &mut Program, constants: &[Atom], outer: &mut Program) -> Vec<(Var, Var)> {
    let (mut outside, mut results) = (vec![None; body.types.len()], Vec::new());
    for (var, atom) in body.inputs.iter().zip(constants) {
        outside[var.index()] = Some(atom.clone());
    }
    body.equations.retain(|equation| {
        let op = &equation.op;
        let read =
            |atom: &Atom| atom.var().map_or(Some(atom.clone()), |x| outside[x.index()].clone());
        // A loop that does not run at all must not start one that never ends, or call users' code.
        let is_safe = op.programs().is_empty()
            && !op.has_effects()
            && !matches!(op.form(), Form::Opaque { .. });
        let inputs = is_safe.then(|| equation.inputs.iter().map(read).collect()).flatten();
        let Some(inputs) = inputs else { return true };
        let outputs = equation.outputs.iter().map(|var| {
            let copy = outer.new_var(body.types[var.index()].clone());
            outside[var.index()] = Some(Atom::Var(copy));
            results.extend(is_routine(op).then_some((*var, copy)));
            copy
        });
        let copy = Equation { inputs, outputs: outputs.collect(), ..equation.clone() };
        outer.equations.push(copy);
        !is_routine(op)
    });
    results
}
