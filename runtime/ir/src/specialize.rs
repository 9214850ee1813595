//! Gives a Program's named sizes the values that its arguments have.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::param::ByAddress;
use crate::{
    Atom, Cx, Dim, Error, Label, Op, Param, Program, Result, Site, Sizes, Type, Var, bail, ensure,
    joined, refs, trace,
};

impl Program {
    pub fn has_named_size(&self) -> bool {
        let look = || {
            Ok(self.types.iter().any(|ty| !ty.shape.is_fixed())
                || self.equations.iter().any(|equation| equation.op.has_named_size()))
        };
        self.derived("has_named_size", || self.with_room(look), |_| true).is_ok_and(|found| *found)
    }

    /// The names that its inputs, operations and bodies mention.
    pub fn size_names(&self) -> BTreeSet<Arc<str>> {
        fn collect(param: &Param, names: &mut BTreeSet<Arc<str>>) {
            match param {
                Param::Dim(dim) => dim.collect_names(names),
                Param::List(items) => items.iter().for_each(|item| collect(item, names)),
                Param::Program(body) => names.extend(body.0.with_room(|| body.0.size_names())),
                _ => {}
            }
        }
        let mut names = BTreeSet::new();
        for ty in self.input_types() {
            ty.shape.iter().for_each(|dim| dim.collect_names(&mut names));
        }
        for equation in self.equations.iter().filter(|equation| equation.op.has_named_size()) {
            equation.op.params().iter().for_each(|(_, param)| collect(param, &mut names));
        }
        names
    }
}

/// `program` as it applies to arguments of these types, whose sizes may themselves be named.
pub fn specialize(program: &Arc<Program>, arguments: &[&Type]) -> Result<Arc<Program>> {
    let expected = program.input_types();
    let (wanted, given) = (expected.len(), arguments.len());
    ensure!(wanted == given, Type, "the Program takes {wanted} arrays, but got {given}.");
    let mut sizes = Sizes::new();
    for (expected, actual) in expected.iter().zip(arguments) {
        for (dim, size) in expected.shape.iter().zip(actual.shape.iter()) {
            if let Some(name) = dim.name() {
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
    sizes.retain(|name, size| size.name() != Some(name));
    if sizes.is_empty() {
        return Ok(program.clone());
    }
    let derive = || match sizes.iter().find(|(_, size)| **size == Dim::ZERO) {
        Some((name, _)) => empty_results(program, &sizes, name),
        None => substitute(program, &sizes),
    };
    program.derived(("specialize", &sizes), derive, |_| true)
}

/// The trace took every name to be at least 1, so its operations say nothing of size 0. Results
/// with no elements can only be one thing, though.
fn empty_results(source: &Program, sizes: &Sizes, name: &str) -> Result<Program> {
    let results = source.output_types();
    for general in &results {
        let shape = substitute_type(general, sizes).shape;
        ensure!(
            shape.contains(&Dim::ZERO) && shape.check().is_ok(),
            Value,
            "the named size `{name}` must be at least 1 to compute the result {general}.\n\
             Fix: skip empty batches. They work only where every result is empty too."
        );
    }
    let acts = |op: &Op| {
        op.programs().is_empty() && op.has_effects() && op.downcast::<refs::Get>().is_none()
    };
    ensure!(
        !source.equations.iter().any(|equation| equation.op.contains(acts)),
        Value,
        "the named size `{name}` must be at least 1 in a Program that prints, calls back or writes a ref."
    );
    let inputs: Vec<_> = source.input_types().iter().map(|ty| substitute_type(ty, sizes)).collect();
    let closed = trace(&Cx::detached(), Label::internal(), &inputs, |cx, _| {
        results.iter().map(|ty| cx.zeros(&substitute_type(ty, sizes))).collect()
    })?;
    Ok(Arc::unwrap_or_clone(closed.program))
}

fn misfit(site: &Site, sizes: &Sizes, why: &Error) -> Error {
    let sizes = joined(sizes.iter().map(|(name, size)| format!("{name} = {size}")), ", ");
    Error::Value(format!(
        "{site}the Program does not work where {sizes}: {why}\n\
         Fix: a slice or a window along a named size must fit inside it; nothing is clipped."
    ))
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
        let ty = substitute_type(&source.types[var.index()], sizes);
        ty.shape.check().map_err(|why| misfit(&Site::default(), sizes, &why))?;
        vars[var.index()] = program.add_input(ty);
    }
    for equation in &source.equations {
        crate::stop::tick()?;
        let op = equation.op.map_params(|param| match param {
            Param::Dim(dim) => Ok(Param::Dim(dim.substitute(sizes))),
            Param::Program(body) => {
                let body = body.0.with_room(|| substitute(&body.0, sizes))?;
                Ok(Param::Program(ByAddress(Arc::new(body))))
            }
            other => Ok(other),
        })?;
        let inputs = equation.inputs.iter().map(|atom| read(atom, &vars)).collect();
        let results = program
            .push(op, inputs, equation.site.clone())
            .map_err(|why| misfit(&equation.site, sizes, &why))?;
        equation.outputs.iter().zip(results).for_each(|(old, new)| vars[old.index()] = new);
    }
    program.outputs = source.outputs.iter().map(|atom| read(atom, &vars)).collect();
    Ok(program.verified_after("specialization"))
}
