//! Normalization: inlines calls, removes dead code, and moves what belongs to one trace out into
//! slots. What is left names a computation for any device, and is the key of its code.
//!
//! ```text
//! b = call(a) { sin }          b = sin(a)
//! c = cos(a)              =>   d = callback(b, slot=0)   slots: [f]
//! d = callback(b, f)           return d
//! return d
//! ```

use crate::checkify::Check;
use crate::placement::Placement;
use crate::primitives::{Call, Callback, ShardMap, Slot};
use crate::sparse_sums::fold_sparse_sums;
use crate::splice::{Replacement, Rewrite, rewritten};
use crate::{Form, Inline, Op, Program, Result, Type};

pub struct Normalized {
    pub program: Program,
    /// What each [`Form::Opaque`] slot runs, and the types that it must return.
    pub slots: Vec<(Op, Vec<Type>)>,
}

/// All sizes in `program` must be fixed.
pub fn normalize(program: &Program) -> Result<Normalized> {
    let inlined = inline_all(program)?;
    let mut slots = Vec::new();
    let program = assign_slots(inlined.pruned(&vec![true; inlined.outputs.len()]), &mut slots)?;
    Ok(Normalized { program: program.verified_after("normalization"), slots })
}

/// The Program without the transient operations that anything can take the place of.
pub(crate) fn inline_all(program: &Program) -> Result<Program> {
    rewritten(program, &mut Inliner(|op| matches!(op.form(), Form::Transient)))
}

/// The Program without its calls of jitted functions, which is easier to read.
pub fn inline_calls(program: &Program) -> Result<Program> {
    rewritten(program, &mut Inliner(|op| op.downcast::<Call>().is_some()))
}

/// The Program without calls of any kind, and so without custom derivative rules. Checks stay.
pub fn inline_bodies(program: &Program) -> Result<Program> {
    let is_call = |op: &Op| {
        !op.programs().is_empty() && !Check::is(op) && matches!(op.inline(), Ok(Inline::Body(_)))
    };
    rewritten(program, &mut Inliner(is_call))
}

/// Inlines the operations that it chooses.
pub(crate) struct Inliner(pub fn(&Op) -> bool);

impl Rewrite for Inliner {
    fn replace<'a>(&mut self, op: &'a Op, _: &[&Type]) -> Result<Option<Replacement<'a>>> {
        if let Some(map) = op.downcast::<ShardMap>().filter(|_| self.0(op)) {
            return Ok(Some(Replacement::Made(map.lowered()?)));
        }
        // An operation that cannot be inlined may yet prove dead, so its error waits.
        Ok(self.0(op).then(|| op.inline().ok()).flatten().map(|inline| match inline {
            Inline::Operands => Replacement::Operands,
            Inline::Body(body) => Replacement::Body(body),
            Inline::Literal(literal) => Replacement::Literal(literal),
        }))
    }
}

fn assign_slots(mut program: Program, slots: &mut Vec<(Op, Vec<Type>)>) -> Result<Program> {
    let Program { equations, types, .. } = &mut program;
    // The code serves every placement, and so must give its results none.
    types.iter_mut().for_each(|ty| ty.set_placement(Placement::NONE));
    for equation in equations {
        crate::stop::tick()?;
        let op = &equation.op;
        if matches!(op.form(), Form::Transient) {
            op.inline()?;
        }
        equation.op = if op.holds_code() {
            let results: Vec<_> =
                equation.outputs.iter().map(|var| types[var.index()].clone()).collect();
            // Equal operations share a slot, and can then be merged. A user's function may draw
            // random numbers, so each of its calls keeps its own.
            let is_same = |slot: &(Op, Vec<Type>)| slot.0 == *op && slot.1 == results;
            let known = op.downcast::<Callback>().is_none().then(|| slots.iter().position(is_same));
            let slot = known.flatten().unwrap_or_else(|| {
                slots.push((op.clone(), results.clone()));
                slots.len() - 1
            });
            Slot { slot, operation: op.name(), results, effects: op.has_effects() }.into()
        } else {
            op.map_programs(|body| assign_slots(body.clone(), slots))?
        };
    }
    fold_sparse_sums(program)
}
