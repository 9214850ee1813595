//! Turns a traced Program into what a backend compiles: calls inlined, scatters of half floats
//! widened, dead code gone, and everything that belongs to one trace moved out into slots.

use std::sync::Arc;

use crate::primitive::Inline;
use crate::primitives::{Call, Callback, Opaque, Scatter, Slot};
use crate::{Atom, Equation, Form, Op, Program, Result, Site, Type, Var};

pub struct Normalized {
    pub program: Program,
    /// What each [`Form::Opaque`] slot calls, and the types that it must return.
    pub slots: Vec<(Arc<dyn Opaque>, Vec<Type>)>,
}

/// All sizes in `program` must be fixed.
pub fn normalize(program: &Program) -> Result<Normalized> {
    let chosen = |op: &Op| matches!(op.form(), Form::Transient | Form::Scatter { .. });
    let inlined = inline(program, &chosen)?;
    let mut slots = Vec::new();
    let program = assign_slots(inlined.pruned(&vec![true; inlined.outputs.len()]), &mut slots)?;
    Ok(Normalized { program, slots })
}

/// The Program without its calls of jitted functions, which is easier to read.
pub fn inline_calls(program: &Program) -> Result<Program> {
    inline(program, &|op| op.downcast::<Call>().is_some_and(|call| !call.checkpoint))
}

/// The Program without calls of any kind, and so without custom derivative rules.
pub fn inline_bodies(program: &Program) -> Result<Program> {
    inline(program, &|op| !op.programs().is_empty() && matches!(op.inline(), Ok(Inline::Body(_))))
}

fn inline(program: &Program, chosen: &dyn Fn(&Op) -> bool) -> Result<Program> {
    let mut flat = Program::default();
    let inputs =
        program.input_types().into_iter().map(|ty| Atom::Var(flat.add_input(ty))).collect();
    flat.outputs = splice(&mut flat, program, inputs, &Site::default(), chosen)?;
    Ok(flat)
}

/// Appends the equations of `source` to `flat`, and returns its outputs.
fn splice(
    flat: &mut Program,
    source: &Program,
    inputs: Vec<Atom>,
    caller: &Site,
    chosen: &dyn Fn(&Op) -> bool,
) -> Result<Vec<Atom>> {
    let mut atoms = vec![Atom::Var(Var(0)); source.types.len()];
    let read =
        |atom: &Atom, atoms: &[Atom]| atom.var().map_or(atom, |var| &atoms[var.index()]).clone();
    source.inputs.iter().zip(inputs).for_each(|(var, atom)| atoms[var.index()] = atom);
    for equation in &source.equations {
        crate::stop::tick()?;
        let operands = equation.inputs.iter().map(|atom| read(atom, &atoms));
        let site = equation.site.or(caller);
        let is_chosen = chosen(&equation.op);
        let widened = match equation.op.downcast::<Scatter>() {
            Some(scatter) if is_chosen => scatter
                .widened(&Vec::from_iter(equation.inputs.iter().map(|x| source.type_of(x))))?,
            _ => None,
        };
        let replacement = widened.as_ref().map(|body| Ok(Inline::Body(body)));
        // An operation that cannot be inlined may yet prove dead, so its error waits.
        let results = match replacement.or_else(|| is_chosen.then(|| equation.op.inline())) {
            Some(Ok(Inline::Operands)) => operands.collect(),
            Some(Ok(Inline::Body(body))) => {
                body.with_room(|| splice(flat, body, operands.collect(), &site, chosen))?
            }
            Some(Ok(Inline::Literal(literal))) => vec![Atom::Literal(literal)],
            _ => {
                let types = equation.outputs.iter().map(|var| source.types[var.index()].clone());
                let copy = Equation {
                    op: equation.op.map_programs(|body| inline(body, chosen))?,
                    inputs: operands.collect(),
                    outputs: types.map(|ty| flat.new_var(ty)).collect(),
                    site,
                };
                let results = copy.outputs.iter().copied().map(Atom::Var).collect();
                flat.equations.push(copy);
                results
            }
        };
        equation.outputs.iter().zip(results).for_each(|(var, atom)| atoms[var.index()] = atom);
    }
    Ok(source.outputs.iter().map(|atom| read(atom, &atoms)).collect())
}

fn assign_slots(
    mut program: Program,
    slots: &mut Vec<(Arc<dyn Opaque>, Vec<Type>)>,
) -> Result<Program> {
    for equation in &mut program.equations {
        crate::stop::tick()?;
        let op = &equation.op;
        equation.op = if let Some(callback) = op.downcast::<Callback>() {
            slots.push((callback.function.get().clone(), callback.results.clone()));
            Slot {
                slot: slots.len() - 1,
                results: callback.results.clone(),
                effects: callback.effects,
            }
            .into()
        } else {
            if matches!(op.form(), Form::Transient) {
                op.inline()?;
            }
            op.map_programs(|body| assign_slots(body.clone(), slots))?
        };
    }
    Ok(program)
}
