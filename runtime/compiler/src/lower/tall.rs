//! Finds the constants of a loop that are better stored by columns: tall matrices that it only multiplies
//! by vectors, as a regression does its data. Both `x @ w` and `r @ x` then run along the long axis.
//!
//! ```text
//! for i:                           t = transpose(x)        f32[7,1000]
//!   g = tanh(x @ w) @ x      =>    for i:
//!                                    g = t @ tanh(w @ t)
//! ```

use ferrax_ir::{Atom, Form, Program, Target, Type};

/// A longer row has vectors enough.
const WIDEST: usize = 100;

/// For each of the first `count` inputs of `body`.
pub fn is_better_by_columns(body: &Program, count: usize, target: &Target) -> Vec<bool> {
    let is_tall = |ty: &Type| match ty.shape.sizes()[..] {
        [rows, columns] => {
            (2..=WIDEST).contains(&columns)
                && rows >= (2 * columns).max(4 * target.lanes)
                && ty.bytes() <= 4 * target.working_bytes
        }
        _ => false,
    };
    let tall: Vec<bool> =
        body.inputs[..count].iter().map(|x| is_tall(&body.types[x.index()])).collect();
    if !tall.contains(&true) {
        return tall;
    }
    tall.into_iter().zip(uses(body)).map(|(tall, usage)| tall && usage == Usage::Products).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Usage {
    None,
    /// With vectors, and nothing else.
    Products,
    Other,
}

/// Of each input.
fn uses(program: &Program) -> Vec<Usage> {
    let mut usage = vec![Usage::None; program.types.len()];
    program.outputs.iter().filter_map(Atom::var).for_each(|x| usage[x.index()] = Usage::Other);
    for equation in program.equations.iter().rev() {
        let both =
            |x: Vec<Usage>, y: Vec<Usage>| x.into_iter().zip(y).map(|(x, y)| x.max(y)).collect();
        let result = equation.outputs.first().map(|x| x.index());
        // The operands after these are used in other ways.
        let (mut first, count): (Vec<Usage>, usize) = match (equation.op.form(), result) {
            (Form::Transpose { .. }, Some(result)) => (vec![usage[result]], 1),
            (Form::Matmul { .. }, Some(result))
                if program.types[result].shape.sizes().contains(&1) =>
            {
                (vec![Usage::Products; 2], 2)
            }
            (Form::Scan { body, constants, .. }, _) => (uses(body), constants),
            (Form::While { condition, body, constants }, _) => {
                (both(uses(condition), uses(body)), constants)
            }
            (Form::Cond { branches }, _) => {
                let inner = branches.into_iter().map(uses).reduce(both).unwrap_or_default();
                ([vec![Usage::Other], inner].concat(), equation.inputs.len())
            }
            _ => (Vec::new(), 0),
        };
        first.truncate(count);
        for (at, x) in equation.inputs.iter().enumerate() {
            if let Some(x) = x.var() {
                usage[x.index()] =
                    usage[x.index()].max(first.get(at).copied().unwrap_or(Usage::Other));
            }
        }
    }
    program.inputs.iter().map(|x| usage[x.index()]).collect()
}
