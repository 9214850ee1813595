//! Summed products: a `psum` of each device's product becomes one longer product.
//!
//! ```text
//! g: f32[8,m,n] = dot_general(x, y, batch=[0], contracting=[1])
//! s: f32[m,n] = sum(g, axes=[0])             =>   s = dot_general(x, y, contracting=[0, 1])
//! ```
//!
//! That is how a data-parallel step gets a weight's gradient, which is then never stored by device.

use crate::primitives::{Reduce, Transpose};
use crate::stack::with_room;
use crate::{Atom, Combine, Equation, Op, Program, Var};

/// Looks at no body.
pub(super) fn fold_summed_products(mut program: Program) -> Program {
    let mut uses = vec![0usize; program.types.len()];
    let atoms = program.equations.iter().flat_map(|x| &x.inputs).chain(&program.outputs);
    atoms.filter_map(Atom::var).for_each(|var| uses[var.index()] += 1);
    // For a variable that is used once: the position of the equation that gives it.
    let mut sources = vec![None; program.types.len()];

    for equation in std::mem::take(&mut program.equations) {
        let sum = equation.op.downcast::<Reduce>().filter(|sum| sum.combine == Combine::Add);
        let folded = match (sum.map(|sum| &sum.axes[..]), equation.inputs.first()) {
            (Some(&[axis]), Some(Atom::Var(x))) => sum_in_place(&mut program, &sources, *x, axis),
            _ => None,
        };
        let at = folded.unwrap_or(program.equations.len());
        if let [result] = equation.outputs[..] {
            sources[result.index()] = (uses[result.index()] == 1).then_some(at);
        }
        match folded {
            Some(at) => program.equations[at].outputs = equation.outputs,
            None => program.equations.push(equation),
        }
    }
    program
}

/// Has the equation of `x` give its sum along `axis` instead, if it can, and returns its position.
fn sum_in_place(
    program: &mut Program,
    sources: &[Option<usize>],
    x: Var,
    axis: usize,
) -> Option<usize> {
    let at = sources[x.index()]?;
    let Equation { op, inputs, .. } = program.equations[at].clone();
    let summed: Op = match op.downcast::<Transpose>() {
        Some(Transpose { permutation }) => {
            let gone = permutation[axis];
            with_room(0, || sum_in_place(program, sources, inputs[0].var()?, gone))?;
            let kept = permutation.iter().filter(|from| **from != gone);
            Transpose { permutation: kept.map(|from| from - usize::from(*from > gone)).collect() }
                .into()
        }
        None => op.summed_along(axis)?,
    };
    program.equations[at].op = summed;
    let ty = &mut program.types[x.index()];
    ty.shape = ty.shape.without(&[axis]);
    Some(at)
}
