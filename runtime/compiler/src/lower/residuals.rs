//! Lets a scan recompute what an earlier one would stack for it, where that takes a few operations on
//! slices that it reads anyway. The derivatives of a recurrent layer's gates are such.
//!
//! ```text
//! for t:                                for t:
//!   gs[t] = g                             gs[t] = g
//!   ds[t] = g * (1 - g)         =>      for t:
//! for t:                                  f(gs[t], gs[t] * (1 - gs[t]))
//!   f(gs[t], ds[t])
//! ```

use std::borrow::Cow;
use std::sync::Arc;

use ferrax_ir::primitives::{ADD, MUL, SUB, Scan};
use ferrax_ir::verify::PROGRAMS;
use ferrax_ir::{Atom, DType, Equation, Form, Program, Target, Var};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

/// So many operations cost less than a trip to memory and back.
const MOST_OPERATIONS: usize = 4;

pub fn recompute_residuals<'a>(program: &'a Program, target: &Target) -> Cow<'a, Program> {
    let mut result = Cow::Borrowed(program);
    // For each large stack: the place and the body of its scan, and its variable there.
    let mut stacks: FxHashMap<Var, (usize, &Program, Var)> = FxHashMap::default();
    for (at, Equation { op, inputs, outputs, .. }) in program.equations.iter().enumerate() {
        let Form::Scan { body, constants, carries, length, reverse } = op.form() else { continue };
        let mut slices: Vec<_> = (inputs.iter().enumerate().skip(constants + carries))
            .filter_map(|(place, x)| Some((*stacks.get(&x.var()?)?, place)))
            .collect();
        slices.sort_by_key(|((scan, ..), _)| *scan);
        let mut rewritten = None;
        for slices in slices.chunk_by(|(x, _), (y, _)| x.0 == y.0) {
            let places = slices.iter().map(|&((.., x), place)| (x, place)).collect();
            let ((_, earlier, _), later) = (slices[0].0, rewritten.as_ref().unwrap_or(body));
            rewritten = recomputing(earlier, later, &places).or(rewritten);
        }
        if let Some(body) = rewritten.map(Arc::new) {
            let scan = Scan { body, constants, carries, length: length.into(), reverse };
            result.to_mut().equations[at].op = scan.into();
        }
        for (&stack, x) in outputs.iter().zip(&body.outputs).skip(carries) {
            if program.types[stack.index()].bytes() >= target.cache_bytes {
                stacks.extend(x.var().map(|x| (stack, (at, body, x))));
            }
        }
    }
    let Cow::Owned(changed) = result else { return result };
    PROGRAMS.after("recomputing residuals", &changed, Program::verify);
    Cow::Owned(changed.pruned(&vec![true; changed.outputs.len()]))
}

/// The `later` body, with some inputs left unused. `places` has the variables of `earlier` that are its inputs.
fn recomputing(
    earlier: &Program,
    later: &Program,
    places: &FxHashMap<Var, usize>,
) -> Option<Program> {
    let mut body = Program::default();
    (body.types, body.inputs) = (later.types.clone(), later.inputs.clone());
    // What each variable of `earlier` is here, and the operations that it takes.
    let mut known: FxHashMap<Var, (Var, usize)> =
        places.iter().map(|(&x, &place)| (x, (later.inputs[place], 0))).collect();
    for equation in &earlier.equations {
        if ![&ADD, &SUB, &MUL].into_iter().any(|op| equation.op == op.into()) {
            continue;
        }
        let (result, mut operations) = (equation.outputs[0], 1);
        let operands = equation.inputs.iter().map(|atom| {
            let Some(x) = atom.var() else { return Some(atom.clone()) };
            let &(x, cost) = known.get(&x)?;
            operations += cost;
            Some(Atom::Var(x))
        });
        let (Some(inputs), ty) = (operands.collect(), &earlier.types[result.index()]) else {
            continue;
        };
        if operations > MOST_OPERATIONS || !matches!(ty.dtype, DType::F32 | DType::F64) {
            continue;
        }
        let mut own = body.new_var(ty.clone());
        if let Some(&place) = places.get(&result) {
            std::mem::swap(&mut own, &mut body.inputs[place]);
        }
        known.insert(result, (own, operations));
        body.equations.push(Equation { inputs, outputs: smallvec![own], ..equation.clone() });
    }
    (body.inputs != later.inputs).then(|| {
        body.equations.extend(later.equations.iter().cloned());
        body.outputs = later.outputs.clone();
        body
    })
}
