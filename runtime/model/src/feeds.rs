//! What a Program asks of its feeds.

use std::collections::BTreeMap;

use ferrax_ir::{Result, Type, ensure};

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
