//! Reverse if-conversion: a `select` on one condition for a whole array that has been updated becomes
//! a branch, so that the update is made in place or not at all. A `cond` under `vmap` comes to this
//! in a block of one lane.
//!
//! ```text
//! b = scan(a)                   c = cond(p, a) {
//! c = select(p, b, a)     =>      { a -> a }
//!                                 { a -> scan(a) } }
//! ```

use std::sync::Arc;

use smallvec::smallvec;

use crate::primitives::{Broadcast, Cond, Convert, Reshape, Select};
use crate::prune::mark;
use crate::{Atom, DType, Equation, Form, Literal, Program, Result, Shape, Var};

/// Below this many elements, a pass over the array costs less than a branch that is mispredicted.
const LEAST_ELEMENTS: usize = 256;

/// `body` is that of a loop or a branch.
pub(crate) fn with_real_branches(body: &Program) -> Result<Program> {
    let mut program = body.clone();
    while !program.has_effects()
        && let Some(group) = Selects::first(&program)
    {
        crate::stop::tick()?;
        program = group.into_cond(&program)?;
    }
    for equation in &mut program.equations {
        equation.op = equation.op.map_programs(with_real_branches)?;
    }
    Ok(program)
}

/// Selects on one condition, none of which depends on another.
struct Selects {
    condition: Var,
    is_member: Vec<bool>,
    /// The equations that depend on one.
    is_later: Vec<bool>,
}

impl Selects {
    /// The first select of an update, with the others on its condition.
    fn first(program: &Program) -> Option<Self> {
        let definers = program.definers();
        let definer = |atom: &Atom| Some(&program.equations[definers[atom.var()?.index()]?]);
        let condition = |equation: &Equation| {
            equation.op.downcast::<Select>()?;
            let ty = &program.types[equation.outputs[0].index()];
            let source = |x: &&Atom| {
                let view =
                    definer(x).filter(|x| matches!(x.op.form(), Form::Reshape | Form::Broadcast));
                view.map(|x| &x.inputs[0])
            };
            let root = std::iter::successors(Some(&equation.inputs[0]), source).last()?;
            let is_whole = equation.inputs[1..].iter().all(|x| program.type_of(x).matches(ty));
            root.var().filter(|_| is_whole && program.type_of(root).elements() == 1)
        };
        let is_update = |atom: &Atom| {
            let form = definer(atom).map(|x| x.op.form());
            matches!(
                form,
                Some(
                    Form::Scatter { .. }
                        | Form::Scan { .. }
                        | Form::While { .. }
                        | Form::Cond { .. }
                )
            ) && program.type_of(atom).elements() >= LEAST_ELEMENTS
        };
        let uses = program.use_counts();
        let is_own_update =
            |x: &Atom| is_update(x) && x.var().is_some_and(|x| uses[x.index()] == 1);
        let updates = program.equations.iter().filter(|x| x.inputs.iter().any(is_own_update));
        let chosen = updates.filter_map(condition).next()?;
        let mut follows = vec![false; program.types.len()];
        let mut group = Self { condition: chosen, is_member: Vec::new(), is_later: Vec::new() };
        for equation in &program.equations {
            let is_later = equation.inputs.iter().filter_map(Atom::var).any(|x| follows[x.index()]);
            let is_member = !is_later && condition(equation) == Some(chosen);
            equation.outputs.iter().for_each(|var| follows[var.index()] = is_later || is_member);
            group.is_member.push(is_member);
            group.is_later.push(is_later);
        }
        Some(group)
    }

    fn into_cond(self, program: &Program) -> Result<Program> {
        let all = || program.equations.iter().enumerate();
        let members: Vec<_> = all().filter(|x| self.is_member[x.0]).map(|x| x.1).collect();
        // Which variables are needed if the condition is false, if it is true, and in any case.
        let mut needed = [0; 3].map(|_| vec![false; program.types.len()]);
        mark(&mut needed[2], &program.outputs);
        needed[2][self.condition.index()] = true;
        let mut parts = [0; 4].map(|_| Vec::new());
        for (at, equation) in all().rev() {
            if self.is_member[at] {
                (0..2)
                    .for_each(|side| mark(&mut needed[side], &equation.inputs[2 - side..3 - side]));
                continue;
            }
            let part = match needed
                .each_ref()
                .map(|x| equation.outputs.iter().any(|var| x[var.index()]))
            {
                _ if self.is_later[at] => 3,
                [true, false, false] => 0,
                [false, true, false] => 1,
                [false, false, false] => continue,
                _ => 2,
            };
            mark(&mut needed[part.min(2)], &equation.inputs);
            parts[part].push(equation.clone());
        }
        parts.iter_mut().for_each(|part| part.reverse());
        let [otherwise, then, before, after] = parts;
        let outside = program.inputs.iter().chain(before.iter().flat_map(|x| &x.outputs));
        let is_read =
            |x: &Var| *x != self.condition && (needed[0][x.index()] || needed[1][x.index()]);
        let inputs: Vec<_> = outside.copied().filter(is_read).collect();
        let branch = |(equations, side): (Vec<Equation>, usize)| {
            let mut branch = Program::default();
            (branch.types, branch.inputs) = (program.types.clone(), inputs.clone());
            branch.outputs = members.iter().map(|x| x.inputs[side].clone()).collect();
            // Each branch knows the condition, and so drops any test of it.
            let known = Equation {
                op: Broadcast { shape: program.types[self.condition.index()].shape.clone() }.into(),
                inputs: smallvec![Atom::Literal(Literal::new(2 - side as i64, DType::Bool, false))],
                outputs: smallvec![self.condition],
                site: members[0].site.clone(),
            };
            branch.equations = [vec![known], equations].concat();
            Arc::new(branch.pruned(&vec![true; members.len()]))
        };
        let op = Cond { branches: [(otherwise, 2), (then, 1)].map(branch).into() }.into();
        let (mut result, site) = (program.clone(), &members[0].site);
        result.equations = before;
        let mut index = self.condition;
        for op in [
            Reshape { shape: Shape::SCALAR }.into(),
            Convert { dtype: DType::I32, weak: false }.into(),
        ] {
            index = result.push(op, smallvec![Atom::Var(index)], site.clone())?[0];
        }
        let inputs = [index].into_iter().chain(inputs).map(Atom::Var).collect();
        let outputs = members.iter().map(|x| x.outputs[0]).collect();
        result.equations.push(Equation { op, inputs, outputs, site: site.clone() });
        result.equations.extend(after);
        Ok(result)
    }
}
