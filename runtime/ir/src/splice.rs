//! Copies a Program while some of its equations are replaced, as inlining and lowering both do.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Atom, Equation, KeyBytes, Literal, Op, Pass, Program, Result, Site, Type, Var};

type Atoms = SmallVec<[Atom; 2]>;

pub(crate) enum Replacement<'a> {
    Operands,
    Literal(Literal),
    Body(&'a Program),
    Made(Arc<Program>),
}

pub(crate) trait Rewrite {
    /// What takes the place of an operation. Its equations are offered in turn.
    fn replace<'a>(&mut self, op: &'a Op, operands: &[&Type]) -> Result<Option<Replacement<'a>>>;

    /// Whether equal operations on equal operands become one.
    fn merges(&self) -> bool {
        false
    }
}

/// Applies `rewrite` to `program`, and to the bodies that stay in it.
pub(crate) fn rewritten(program: &Program, rewrite: &mut dyn Rewrite) -> Result<Program> {
    rewritten_at(program, rewrite, &Site::NONE)
}

/// Equations with no site take `caller`.
fn rewritten_at(program: &Program, rewrite: &mut dyn Rewrite, caller: &Site) -> Result<Program> {
    let mut splicer = Splicer { flat: Program::default(), rewrite, seen: FxHashMap::default() };
    let types = program.input_types().into_iter();
    let inputs = types.map(|ty| Atom::Var(splicer.flat.add_input(ty))).collect();
    splicer.flat.outputs = splicer.splice(program, inputs, caller)?.into_vec();
    Ok(splicer.flat.verified_after("inlining or lowering"))
}

struct Splicer<'a> {
    flat: Program,
    rewrite: &'a mut dyn Rewrite,
    /// The results so far, by operation and operands.
    seen: FxHashMap<Box<KeyBytes>, Atoms>,
}

impl Splicer<'_> {
    /// Appends the equations of `source`, and returns its outputs.
    fn splice(&mut self, source: &Program, inputs: Atoms, caller: &Site) -> Result<Atoms> {
        let mut atoms = vec![Atom::Var(Var(0)); source.types.len()];
        let read = |atom: &Atom, atoms: &[Atom]| {
            atom.var().map_or(atom, |var| &atoms[var.index()]).clone()
        };
        source.inputs.iter().zip(inputs).for_each(|(var, atom)| atoms[var.index()] = atom);
        for equation in &source.equations {
            crate::stop::tick()?;
            let operands: Atoms = equation.inputs.iter().map(|atom| read(atom, &atoms)).collect();
            let op = &equation.op;
            // Bodies and code are known only by addresses, which may be used again.
            let merges = self.rewrite.merges()
                && op.programs().is_empty()
                && !op.holds_code()
                && !op.has_effects();
            let key = merges.then(|| KeyBytes::of((op, &operands)));
            let results = match key.as_ref().and_then(|key| self.seen.get(key)) {
                Some(known) => known.clone(),
                None => {
                    let results = self.equation(source, equation, operands, caller)?;
                    self.seen.extend(key.map(|key| (Box::new(key), results.clone())));
                    results
                }
            };
            equation.outputs.iter().zip(results).for_each(|(var, atom)| atoms[var.index()] = atom);
        }
        Ok(source.outputs.iter().map(|atom| read(atom, &atoms)).collect())
    }

    fn equation(
        &mut self,
        source: &Program,
        equation: &Equation,
        operands: Atoms,
        caller: &Site,
    ) -> Result<Atoms> {
        let site = equation.site.or(caller);
        let types: SmallVec<[_; 3]> = equation.inputs.iter().map(|x| source.type_of(x)).collect();
        match self.rewrite.replace(&equation.op, &types)? {
            Some(Replacement::Operands) => Ok(operands),
            Some(Replacement::Literal(literal)) => Ok(Atoms::from_iter([Atom::Literal(literal)])),
            Some(Replacement::Body(body)) => body.with_room(|| self.splice(body, operands, &site)),
            Some(Replacement::Made(body)) => body.with_room(|| self.splice(&body, operands, &site)),
            None => {
                let types = equation.outputs.iter().map(|var| source.types[var.index()].clone());
                let rewrite = |body: &Program| {
                    rewritten_at(body, self.rewrite, &Site(site.0.clone(), Pass::default()))
                };
                let copy = Equation {
                    op: equation.op.map_programs(rewrite)?,
                    inputs: operands,
                    outputs: types.map(|ty| self.flat.new_var(ty)).collect(),
                    site,
                };
                let results = copy.outputs.iter().copied().map(Atom::Var).collect();
                self.flat.equations.push(copy);
                Ok(results)
            }
        }
    }
}
