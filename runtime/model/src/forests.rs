//! Forests, which an operation holds as a parameter and a file holds as tensors.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use ferrax_ir::primitives::Code;
use ferrax_ir::{Field, Param, Result, Value, bail, ensure};
use ferrax_runtime::Runtime;
use ferrax_trees::Forest;

use crate::document;
use crate::import::Tensors;

/// Only the chosen `trees`. `store` takes a tensor, and gives its name.
pub fn write(
    forest: &Forest,
    trees: Range<usize>,
    mut store: impl FnMut(Value) -> String,
) -> Result<document::StoredForest> {
    let (attributes, arrays) = forest.save(trees)?;
    let tensors = arrays.into_iter().map(|(role, array)| (role.into(), store(array))).collect();
    Ok(document::StoredForest { attributes, tensors })
}

/// `taken` holds the tensors of other forests. If they could be shared, a short file could have one
/// large tensor prepared over and over.
pub fn read<'a>(
    forest: &'a document::StoredForest,
    tensors: &Tensors,
    taken: &mut BTreeSet<&'a str>,
) -> Result<Param> {
    let mut arrays = Tensors::new();
    for (role, name) in &forest.tensors {
        ensure!(taken.insert(name), Value, "the tensor `{name}` is another forest's.");
        let Some(array) = tensors.get(name) else { bail!(Value, "there is no tensor `{name}`.") };
        arrays.insert(role.clone(), array.clone());
    }
    Ok(Code::new(Arc::new(Forest::load(&forest.attributes, &arrays, &Runtime)?)).to_param())
}
