//! A few loops of a Program and what leads from one to the next, cut out as a Program of their own.
//! The forward and backward loops of a gradient are one region, so a block's residuals stay in cache.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Atom, Equation, Form, Program, Var};

/// Who defines and who reads each variable of a Program.
pub(super) struct Uses<'a> {
    program: &'a Program,
    definers: Vec<Option<usize>>,
    /// How many operands and outputs it is.
    counts: Vec<usize>,
}

pub(super) struct Region {
    /// The positions of its equations, ascending.
    pub members: Vec<usize>,
    /// Equations among those that only read its results, and so must now wait for all of it.
    pub delayed: Vec<usize>,
    pub program: Program,
    /// The variables outside that its inputs and its outputs are.
    pub operands: Vec<Var>,
    pub results: Vec<Var>,
}

fn reads(equation: &Equation) -> impl Iterator<Item = Var> {
    equation.inputs.iter().filter_map(Atom::var)
}

impl<'a> Uses<'a> {
    pub fn of(program: &'a Program) -> Self {
        Self { program, definers: program.definers(), counts: program.use_counts() }
    }

    /// The equations on the paths from `first` to `last`. `None` if there are none, or if an effect
    /// would have to move.
    pub fn between(&self, first: usize, last: usize) -> Option<Region> {
        let equations = &self.program.equations;
        let (mut after, mut reached) = (Vec::new(), FxHashSet::default());
        for (at, equation) in (first..).zip(&equations[first..=last]) {
            if at == first || reads(equation).any(|var| reached.contains(&var)) {
                reached.extend(equation.outputs.iter().copied());
                after.push(at);
            }
        }
        if after.last() != Some(&last)
            || first < last && after.iter().any(|at| equations[*at].op.has_effects())
        {
            return None;
        }
        let mut needed = FxHashSet::default();
        let (mut members, mut delayed): (Vec<_>, Vec<_>) =
            after.into_iter().rev().partition(|&at| {
                let is_member =
                    at == last || equations[at].outputs.iter().any(|x| needed.contains(x));
                needed.extend(reads(&equations[at]).filter(|_| is_member));
                is_member
            });
        members.reverse();
        delayed.reverse();
        Some(self.cut(members, delayed))
    }

    fn cut(&self, members: Vec<usize>, delayed: Vec<usize>) -> Region {
        let equations = &self.program.equations;
        let inside = || members.iter().map(|at| &equations[*at]);
        // A block counts its own lanes, so it gets its own copy of an iota that picks them.
        let is_iota = |at: &usize| {
            matches!(equations[*at].op.form(), Form::Iota { .. })
                && inside().any(|x| indexes_by(x, equations[*at].outputs[0]))
        };
        let mut iotas: Vec<_> = inside()
            .flat_map(reads)
            .filter_map(|x| self.definers[x.index()])
            .filter(is_iota)
            .collect();
        iotas.sort_unstable();
        iotas.dedup();
        let (mut program, mut operands) = (Program::default(), Vec::new());
        // For each variable, its new name and how often the region reads it.
        let mut renamed = FxHashMap::<Var, (Var, usize)>::default();
        let ty = |var: Var| self.program.types[var.index()].clone();
        for equation in iotas.iter().map(|at| &equations[*at]).chain(inside()) {
            let mut copy = equation.clone();
            for atom in &mut copy.inputs {
                let Atom::Var(var) = atom else { continue };
                let (name, count) = renamed.entry(*var).or_insert_with(|| {
                    operands.push(*var);
                    (program.add_input(ty(*var)), 0)
                });
                (*var, *count) = (*name, *count + 1);
            }
            for var in &mut copy.outputs {
                let name = program.new_var(ty(*var));
                renamed.insert(std::mem::replace(var, name), (name, 0));
            }
            program.equations.push(copy);
        }
        let made = inside().flat_map(|equation| equation.outputs.iter().copied());
        let results: Vec<_> =
            made.filter(|var| renamed[var].1 < self.counts[var.index()]).collect();
        program.outputs = results.iter().map(|var| Atom::Var(renamed[var].0)).collect();
        Region { members, delayed, program, operands, results }
    }
}

/// Whether an equation takes `var` as an index, itself or in a body.
fn indexes_by(equation: &Equation, var: Var) -> bool {
    let Some(at) = equation.inputs.iter().rposition(|x| x.var() == Some(var)) else { return false };
    let from_end = equation.inputs.len() - at;
    let in_body = |body: &Program| {
        let input = body.inputs.iter().rev().nth(from_end - 1);
        input.is_some_and(|var| {
            body.with_room(|| body.equations.iter().any(|x| indexes_by(x, *var)))
        })
    };
    match equation.op.form() {
        Form::Gather { axes } | Form::Scatter { axes, .. } => {
            axes.len() > 1 && from_end <= axes.len()
        }
        _ => equation.op.programs().into_iter().any(in_body),
    }
}
