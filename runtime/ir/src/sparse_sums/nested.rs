//! The same for a small read inside a branch or an inner loop, which is handed the sum to add to.
//!
//! ```text
//! s = cond(p) { zeros } { scatter(zeros, u, i, add) }         t = cond(p, total) { total }
//! t = add(total, s)                                     =>      { scatter(total, u, i, add) }
//! ```

use super::{is_small_cotangent, is_whole_sum, zeros};
use crate::{Atom, Equation, Form, Program, Result, Var};

/// A pass over a smaller array costs little beside the branch or the loop.
const LEAST_ELEMENTS: usize = 256;

/// The bodies in `program` have been folded.
pub(super) fn fold_nested_sums(mut program: Program) -> Result<Program> {
    let is_nested = |x: &Equation| x.site.1.backward && !x.op.programs().is_empty();
    if !program.equations.iter().any(is_nested) || program.has_effects() {
        return Ok(program);
    }
    let mut from = 0;
    loop {
        crate::stop::tick()?;
        let chains = Chains::of(&program);
        let fold = |(at, side): (usize, usize)| {
            let (term, total) =
                (&program.equations[at].inputs[side], &program.equations[at].inputs[1 - side]);
            let is_candidate = program.type_of(term).elements() >= LEAST_ELEMENTS
                && chains.definer(term).is_some_and(|x| is_nested(&program.equations[x]));
            is_candidate.then(|| Some((at, chains.folded(at, term, total)?))).flatten()
        };
        let sums = (from..program.equations.len())
            .filter(|at| is_whole_sum(&program, &program.equations[*at]));
        let Some((at, folded)) = sums.flat_map(|at| [(at, 1), (at, 0)]).find_map(fold) else {
            return Ok(program);
        };
        (from, program) = (at, folded);
    }
}

/// Follows arrays that are only added to, a little at a time.
struct Chains<'a> {
    program: &'a Program,
    uses: Vec<usize>,
    definers: Vec<Option<usize>>,
}

impl<'a> Chains<'a> {
    fn of(program: &'a Program) -> Self {
        Self { program, uses: program.use_counts(), definers: program.definers() }
    }

    /// The equation that gives `atom`, if that has one use.
    fn definer(&self, atom: &Atom) -> Option<usize> {
        atom.var()
            .filter(|var| self.uses[var.index()] == 1)
            .and_then(|var| self.definers[var.index()])
    }

    /// The array that `atom` was before small cotangents were added to it, and the equation and
    /// operand that took it then.
    fn start(&self, mut atom: &'a Atom) -> (&'a Atom, Option<(usize, usize)>) {
        let mut place = None;
        while let Some(at) = self.definer(atom)
            && let Some(operand) = self.added_to(&self.program.equations[at], atom)
        {
            (atom, place) = (&self.program.equations[at].inputs[operand], Some((at, operand)));
        }
        (atom, place)
    }

    /// Which operand of `equation` its result `atom` is, apart from small cotangents.
    fn added_to(&self, equation: &Equation, atom: &Atom) -> Option<usize> {
        let result = equation.outputs.iter().position(|var| atom.var() == Some(*var))?;
        let input = |body: &Program| {
            let chains = Chains::of(body);
            let start = body.with_room(|| chains.start(&body.outputs[result]).0.var())?;
            body.inputs
                .iter()
                .position(|var| *var == start)
                .filter(|_| chains.uses[start.index()] == 1)
        };
        match equation.op.form() {
            Form::Scan { body, constants, carries, .. } if result < carries => {
                input(body).filter(|at| *at == constants + result)
            }
            Form::Cond { branches } => {
                let first = input(branches[0])?;
                branches[1..].iter().all(|x| input(x) == Some(first)).then_some(first + 1)
            }
            _ => is_small_cotangent(self.program, equation).then_some(0),
        }
    }

    /// The Program in which `atom` starts from `total` in place of zeros, with what then stands for
    /// `atom`, and the first equation that reads `total`. Its order may need mending.
    fn seeded(&self, atom: &'a Atom, total: &Atom) -> Option<(Program, Atom, usize)> {
        let (start, place) = self.start(atom);
        let at = self.definers[start.var()?.index()]?;
        let equation = &self.program.equations[at];
        if zeros(self.program)[start.var()?.index()] {
            let mut program = self.program.clone();
            let Some((at, operand)) = place else { return Some((program, total.clone(), at)) };
            program.equations[at].inputs[operand] = total.clone();
            return Some((program, atom.clone(), at));
        }
        let (Form::Cond { branches }, Some(_)) = (equation.op.form(), self.definer(start)) else {
            return None;
        };
        let result = equation.outputs.iter().position(|var| start.var() == Some(*var))?;
        let seed = |branch: &Program| {
            let mut branch = branch.clone();
            let total = Atom::Var(branch.add_input(self.program.type_of(total).clone()));
            let (mut branch, sum, _) =
                Chains::of(&branch).seeded(&branch.outputs[result], &total)?;
            branch.outputs[result] = sum;
            Some(std::sync::Arc::new(branch.pruned(&vec![true; branch.outputs.len()])))
        };
        let branches =
            branches.into_iter().map(|x| x.with_room(|| seed(x))).collect::<Option<_>>()?;
        let mut program = self.program.clone();
        program.equations[at].op = crate::primitives::Cond { branches }.into();
        program.equations[at].inputs.push(total.clone());
        Some((program, atom.clone(), at))
    }

    /// The Program without the equation at `sum`, which adds `term` to `total`.
    fn folded(&self, sum: usize, term: &'a Atom, total: &Atom) -> Option<Program> {
        let (mut program, _, first) = self.seeded(term, total)?;
        let result = program.equations.remove(sum).outputs[0];
        let outputs = &mut program.equations[self.definer(term)?].outputs;
        *outputs.iter_mut().find(|var| term.var() == Some(**var))? = result;
        // What follows from the chain now waits for the total, which must not follow from it.
        let mut follows = vec![false; program.types.len()];
        let reads = |x: &Equation, follows: &[bool]| {
            x.inputs.iter().filter_map(Atom::var).any(|x: Var| follows[x.index()])
        };
        let (mut early, mut late) = (Vec::new(), Vec::new());
        for (at, equation) in program.equations.drain(first..sum).enumerate() {
            let is_late = at == 0 || reads(&equation, &follows);
            equation.outputs.iter().for_each(|var| follows[var.index()] = is_late);
            if is_late { &mut late } else { &mut early }.push(equation);
        }
        program.equations.splice(first..first, early.into_iter().chain(late));
        total.var().is_some_and(|var| !follows[var.index()]).then_some(program)
    }
}
