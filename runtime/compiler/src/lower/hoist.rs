//! Loop-invariant code motion: moves out of a loop's body the work that is the same in every iteration.
//!
//! ```text
//! for i:                       t = exp(w)
//!   t = exp(w)          =>     for i:
//!   x = x * t                    x = x * t
//! ```

use ferrax_ir::primitives::Convert;
use ferrax_ir::verify::PROGRAMS;
use ferrax_ir::{Atom, DType, Equation, Form, Program, Target, Var};

use super::arrays::{is_half, widens_halves};

/// An array that is larger than this, and than all the constants, is recomputed and not kept, so that
/// hoisting adds little to the peak of memory.
const ALWAYS_KEPT: usize = 1 << 12;

/// Returns a Program from the constants to some new ones, and a body that takes those first. `None`
/// if there is nothing to gain.
pub fn hoist(body: &Program, constants: usize, target: &Target) -> Option<(Program, Program)> {
    let elements = |var: &Var| body.types[var.index()].elements();
    let largest = body.inputs[..constants]
        .iter()
        .map(elements)
        .reduce(usize::saturating_add)?
        .max(ALWAYS_KEPT);
    // `None` for a variable that changes between iterations. Otherwise whether it is computed from the
    // constants by more than views, and so is worth keeping.
    let mut worked: Vec<Option<bool>> = vec![None; body.types.len()];
    let mut from_constants = vec![false; body.types.len()];
    for var in &body.inputs[..constants] {
        (worked[var.index()], from_constants[var.index()]) = (Some(false), true);
    }
    // A product reads large half floats quicker than it would a widened copy.
    let multiplied = only_multiplied(body);
    let is_left_to_products =
        |equation: &Equation| match (&equation.inputs[..], &equation.outputs[..]) {
            ([x], [y]) => {
                let (x, ty) = (body.type_of(x), &body.types[y.index()]);
                equation.op.name() == Convert::NAME
                    && is_half(x.dtype)
                    && ty.dtype == DType::F32
                    && ty.bytes() > target.cache_bytes
                    && multiplied[y.index()]
                    && widens_halves(target)
            }
            _ => false,
        };
    let (mut before, mut rest) = (Program::default(), Program::default());
    for equation in &body.equations {
        let operands = || equation.inputs.iter().filter_map(Atom::var).map(Var::index);
        let form = equation.op.form();
        // The loop may have no iterations, and an inner one that was hoisted might then never end.
        let is_safe = !matches!(form, Form::While { .. } | Form::Scan { .. } | Form::Cond { .. })
            && !equation.op.has_effects();
        if is_safe && operands().all(|x| worked[x].is_some()) {
            let is_view = is_view(equation) || is_left_to_products(equation);
            let depends = operands().any(|x| from_constants[x]);
            let is_worked = operands().any(|x| worked[x] == Some(true)) || depends && !is_view;
            for var in &equation.outputs {
                (worked[var.index()], from_constants[var.index()]) = (Some(is_worked), depends);
            }
            before.equations.push(equation.clone());
        }
    }

    let mut needed = vec![false; body.types.len()];
    body.outputs.iter().filter_map(Atom::var).for_each(|var| needed[var.index()] = true);
    for equation in body.equations.iter().rev() {
        let is_kept = |var: &Var| worked[var.index()] == Some(true) && elements(var) <= largest;
        let wanted = equation.outputs.iter().filter(|var| needed[var.index()]);
        if !equation.outputs.is_empty() && equation.outputs.iter().all(is_kept) {
            rest.inputs.extend(wanted);
        } else if wanted.count() > 0 || equation.op.has_effects() {
            equation.inputs.iter().filter_map(Atom::var).for_each(|var| needed[var.index()] = true);
            rest.equations.push(equation.clone());
        }
    }
    if rest.inputs.iter().all(|var| elements(var) <= 1) {
        return None;
    }
    (before.types, before.inputs) = (body.types.clone(), body.inputs[..constants].to_vec());
    before.outputs = rest.inputs.iter().copied().map(Atom::Var).collect();
    (rest.types, rest.outputs) = (body.types.clone(), body.outputs.clone());
    rest.inputs.extend(&body.inputs);
    rest.equations.reverse();
    [&before, &rest].into_iter().for_each(|part| PROGRAMS.after("hoisting", part, Program::verify));
    Some((before, rest))
}

fn is_view(equation: &Equation) -> bool {
    matches!(
        equation.op.form(),
        Form::Broadcast | Form::Reshape | Form::Transpose { .. } | Form::Slice { .. }
    )
}

/// For each variable, whether nothing but matrix products reads it, or views of it.
fn only_multiplied(body: &Program) -> Vec<bool> {
    let mut multiplied = vec![true; body.types.len()];
    body.outputs.iter().filter_map(Atom::var).for_each(|var| multiplied[var.index()] = false);
    for equation in body.equations.iter().rev() {
        let holds = matches!(equation.op.form(), Form::Matmul { .. })
            || is_view(equation) && multiplied[equation.outputs[0].index()];
        equation
            .inputs
            .iter()
            .filter_map(Atom::var)
            .for_each(|var| multiplied[var.index()] &= holds);
    }
    multiplied
}
