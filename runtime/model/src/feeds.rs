//! What a Program asks of its feeds.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use ferrax_ir::primitives::{Callback, Convert};
use ferrax_ir::{Atom, Equation, Program, Result, Type, ensure, inline_bodies};
use ferrax_trees::{Forest, Predict};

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

/// The forests that take an input of `program` as their table, and so have a schema for it.
pub fn forests_of(program: &Program, input: usize) -> Result<Arc<Vec<Arc<Forest>>>> {
    let find = || {
        let program = inline_bodies(program)?;
        let mut aliases: Vec<_> = program.inputs.get(input).copied().into_iter().collect();
        let mut found = Vec::new();
        for Equation { op, inputs, outputs, .. } in &program.equations {
            if !inputs.first().and_then(Atom::var).is_some_and(|var| aliases.contains(&var)) {
                continue;
            }
            if op.downcast::<Convert>().is_some() {
                aliases.push(outputs[0]);
            }
            let code = op.downcast::<Callback>().map(|call| &**call.function.get() as &dyn Any);
            let predict = code.and_then(<dyn Any>::downcast_ref::<Predict>);
            found.extend(predict.filter(|p| !p.is_sparse).map(|p| p.forest.clone()));
        }
        Ok(found)
    };
    program.derived(("forests_of", input), find, |_| true)
}
