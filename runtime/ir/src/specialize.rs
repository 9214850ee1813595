//! Gives a Program's named sizes the values that its arguments have.

use std::sync::Arc;

use crate::param::ByAddress;
use crate::{Atom, Param, Program, Result, Sizes, Type, Var, bail, ensure};

/// `program` as it applies to arguments of these types, whose sizes may themselves be named.
pub fn specialize(program: &Arc<Program>, arguments: &[&Type]) -> Result<Arc<Program>> {
    let expected = program.input_types();
    let (wanted, given) = (expected.len(), arguments.len());
    ensure!(wanted == given, Type, "the Program takes {wanted} arrays, but got {given}.");
    let mut sizes = Sizes::new();
    for (expected, actual) in expected.iter().zip(arguments) {
        for (dim, size) in expected.shape.iter().zip(actual.shape.iter()) {
            if let Some(name) = dim.name() {
                ensure!(
                    size.fixed() != Some(0),
                    Value,
                    "the named size `{name}` must be at least 1."
                );
                sizes.entry(name.clone()).or_insert_with(|| size.clone());
            }
        }
    }
    for (expected, actual) in expected.iter().zip(arguments) {
        let solved = substitute_type(expected, &sizes);
        if !solved.matches(actual) {
            let solved =
                if solved == *expected { String::new() } else { format!(", here {solved},") };
            bail!(Type, "expected an argument of type {expected}{solved} but got {actual}.");
        }
    }
    if sizes.is_empty() {
        return Ok(program.clone());
    }
    program.derived(("specialize", &sizes), || substitute(program, &sizes), |_| true)
}

fn substitute_type(ty: &Type, sizes: &Sizes) -> Type {
    ty.with_shape(ty.shape.iter().map(|dim| dim.substitute(sizes)).collect::<Vec<_>>())
}

/// Every equation is checked again, so the result is as safe to compile as a fresh trace.
fn substitute(source: &Program, sizes: &Sizes) -> Result<Program> {
    let mut program = Program::default();
    let mut vars = vec![Var(0); source.types.len()];
    let read = |atom: &Atom, vars: &[Var]| {
        atom.var().map_or(atom.clone(), |var| Atom::Var(vars[var.index()]))
    };
    for var in &source.inputs {
        vars[var.index()] = program.add_input(substitute_type(&source.types[var.index()], sizes));
    }
    for equation in &source.equations {
        let op = equation.op.map_params(|param| match param {
            Param::Dim(dim) => Ok(Param::Dim(dim.substitute(sizes))),
            Param::Program(body) => {
                Ok(Param::Program(ByAddress(Arc::new(substitute(&body.0, sizes)?))))
            }
            other => Ok(other),
        })?;
        let inputs = equation.inputs.iter().map(|atom| read(atom, &vars)).collect();
        let results = program.push(op, inputs, equation.site.clone())?;
        equation.outputs.iter().zip(results).for_each(|(old, new)| vars[old.index()] = new);
    }
    program.outputs = source.outputs.iter().map(|atom| read(atom, &vars)).collect();
    Ok(program)
}
