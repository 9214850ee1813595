//! Sparse sums: adds the cotangent of a small read straight to the sum that it is a term of.
//!
//! ```text
//! z = broadcast(0)
//! s = scatter(z, u, i, add)    =>    t = scatter(total, u, i, add)
//! t = add(total, s)
//! ```
//!
//! Without this, the gradient of a loop that reads one element in each step would pass over the whole
//! array in each. The order of rounding changes, as in XLA, but only for scatters that a derivative made.

use crate::primitives::{ADD, Broadcast, Scatter};
use crate::{Atom, Combine, Equation, Program, Var};

/// A scatter cannot fuse with its neighbours as an addition can, so it must do far less work.
const LEAST_SAVING: usize = 8;

fn is_small_cotangent(program: &Program, equation: &Equation) -> bool {
    let elements = |at: usize| program.type_of(&equation.inputs[at]).elements();
    equation.site.1.backward
        && equation.op.downcast::<Scatter>().is_some_and(|x| x.combine == Some(Combine::Add))
        && elements(1) <= elements(0) / LEAST_SAVING
}

/// Looks at no body. All sizes must be fixed.
pub(crate) fn fold_sparse_sums(mut program: Program) -> Program {
    if !program.equations.iter().any(|equation| is_small_cotangent(&program, equation)) {
        return program;
    }
    let mut uses = vec![0usize; program.types.len()];
    let atoms = program.equations.iter().flat_map(|x| &x.inputs).chain(&program.outputs);
    atoms.filter_map(Atom::var).for_each(|var| uses[var.index()] += 1);
    // For zeros, and for scatters into those that have no other use: the scatters, in order.
    let mut chains: Vec<Option<Vec<Equation>>> = vec![None; program.types.len()];
    let take = |atom: &Atom, chains: &mut [Option<Vec<Equation>>]| {
        let chain = &mut chains[atom.var()?.index()];
        match chain.as_deref()? {
            [] => Some(Vec::new()),
            _ => chain.take_if(|_| atom.var().is_some_and(|var| uses[var.index()] == 1)),
        }
    };

    for equation in std::mem::take(&mut program.equations) {
        if let ([Atom::Literal(fill)], Some(_)) =
            (&equation.inputs[..], equation.op.downcast::<Broadcast>())
        {
            chains[equation.outputs[0].index()] = (!fill.number().is_nonzero()).then(Vec::new);
        } else if is_small_cotangent(&program, &equation) {
            let mut chain = take(&equation.inputs[0], &mut chains);
            chain.iter_mut().for_each(|chain| chain.push(equation.clone()));
            chains[equation.outputs[0].index()] = chain;
        } else if is_whole_sum(&program, &equation) {
            let mut terms = [0, 1].map(|at| (at, take(&equation.inputs[at], &mut chains)));
            // Moving the shorter chain keeps a long sum linear.
            terms.sort_by_key(|(_, x)| x.as_ref().map(Vec::len).filter(|n| *n > 0).ok_or(()));
            if let [(_, Some(moved)), (at, mut chain)] = terms
                && !moved.is_empty()
            {
                let (total, result) = (equation.inputs[at].clone(), equation.outputs[0]);
                chain.iter_mut().for_each(|chain| chain.extend(moved.iter().cloned()));
                chains[result.index()] = chain;
                scatter_into(&mut program, total, moved, result);
                continue;
            }
        }
        program.equations.push(equation);
    }
    program.pruned(&vec![true; program.outputs.len()])
}

/// An addition in which neither operand is broadcast.
fn is_whole_sum(program: &Program, equation: &Equation) -> bool {
    equation.op.name() == ADD.name
        && program.type_of(&equation.inputs[0]).matches(program.type_of(&equation.inputs[1]))
}

fn scatter_into(program: &mut Program, mut total: Atom, scatters: Vec<Equation>, result: Var) {
    let (last, ty) = (scatters.len() - 1, program.types[result.index()].clone());
    for (position, mut scatter) in scatters.into_iter().enumerate() {
        let var = if position == last { result } else { program.new_var(ty.clone()) };
        scatter.inputs[0] = std::mem::replace(&mut total, Atom::Var(var));
        scatter.outputs[0] = var;
        program.equations.push(scatter);
    }
}
