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

mod nested;

use self::nested::fold_nested_sums;
use crate::primitives::{ADD, Broadcast, Scatter};
use crate::{Atom, Combine, Equation, Program, Result, Var};

/// A scatter cannot fuse with its neighbours as an addition can, so it must do far less work.
pub(crate) const LEAST_SAVING: usize = 8;

fn is_small_cotangent(program: &Program, equation: &Equation) -> bool {
    let elements = |at: usize| program.type_of(&equation.inputs[at]).elements();
    equation.site.1.backward
        && equation.op.downcast::<Scatter>().is_some_and(|x| x.combine == Some(Combine::Add))
        && elements(1) <= elements(0) / LEAST_SAVING
}

/// Which variables are a broadcast of zero. `vmap` broadcasts such an array again.
fn zeros(program: &Program) -> Vec<bool> {
    let mut is_zeros = vec![false; program.types.len()];
    for equation in program.equations.iter().filter(|x| x.op.downcast::<Broadcast>().is_some()) {
        is_zeros[equation.outputs[0].index()] = match &equation.inputs[0] {
            Atom::Literal(fill) => !fill.number().is_nonzero(),
            Atom::Var(var) => is_zeros[var.index()],
        };
    }
    is_zeros
}

/// The bodies in `program` have been folded. All sizes must be fixed.
pub(crate) fn fold_sparse_sums(program: Program) -> Result<Program> {
    fold_nested_sums(fold_scatters(program))
}

fn fold_scatters(mut program: Program) -> Program {
    if !program.equations.iter().any(|equation| is_small_cotangent(&program, equation)) {
        return program;
    }
    let uses = program.use_counts();
    // For zeros, and for scatters into those that have no other use: the scatters, in order.
    let mut chains: Vec<_> = zeros(&program).into_iter().map(|x| x.then(Vec::new)).collect();
    let take = |atom: &Atom, chains: &mut [Option<Vec<Equation>>]| {
        let chain = &mut chains[atom.var()?.index()];
        match chain.as_deref()? {
            [] => Some(Vec::new()),
            _ => chain.take_if(|_| atom.var().is_some_and(|var| uses[var.index()] == 1)),
        }
    };

    for equation in std::mem::take(&mut program.equations) {
        if is_small_cotangent(&program, &equation) {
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
