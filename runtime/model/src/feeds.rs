//! What a Program asks of its feeds.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrax_ir::primitives::{Callback, Convert, Opaque};
use ferrax_ir::{Atom, Program, Result, Type, ensure, inline_bodies};

/// Checks arrays against the feeds that they are for, and blames a feed by its name.
pub fn check_feeds(feeds: &[(&str, Type)], given: &[&Type]) -> Result<()> {
    let (wanted, count) = (feeds.len(), given.len());
    ensure!(wanted == count, Type, "the model takes {wanted} feeds, but got {count}.");
    let mut sizes = BTreeMap::new();
    for ((name, expected), actual) in feeds.iter().zip(given) {
        let axes = || expected.shape.iter().zip(actual.shape.iter());
        let fits = expected.dtype == actual.dtype
            && expected.rank() == actual.rank()
            && axes().all(|(dim, size)| dim.fixed().is_none() || dim == size);
        ensure!(fits, Type, "the feed `{name}` must be {expected}, but got {actual}.");
        for (dim, size) in axes().filter(|(dim, _)| dim.name().is_some()) {
            let (first, known) = *sizes.entry(dim).or_insert((name, size));
            ensure!(
                known == size,
                Type,
                "the feed `{name}` must be {expected}, but got {actual}: `{dim}` is {known} in the feed `{first}`."
            );
        }
    }
    Ok(())
}

/// The opaque operations whose first operand is an input of `program`, in any dtype.
pub fn readers(program: &Program, input: usize) -> Result<Vec<Arc<dyn Opaque>>> {
    let program = inline_bodies(program)?;
    let mut aliases: Vec<_> = program.inputs.get(input).copied().into_iter().collect();
    let mut found = Vec::new();
    for equation in &program.equations {
        if !equation.inputs.first().and_then(Atom::var).is_some_and(|var| aliases.contains(&var)) {
            continue;
        }
        if equation.op.downcast::<Convert>().is_some() {
            aliases.push(equation.outputs[0]);
        }
        found.extend(equation.op.downcast::<Callback>().map(|call| call.function.get().clone()));
    }
    Ok(found)
}
