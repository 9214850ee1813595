//! What Paddle adds to a pickle of arrays.

use std::collections::HashMap;
use std::io::Read;

use ferrax_ir::Value;

use super::{ObjectGraph, ObjectId, PickleObject};
use crate::Cause;
use crate::elements::{self, declared_type};
use crate::error::invalid;
use crate::weights::WeightTree;
use crate::weights::loading::WeightLoader;

/// Maps keys to Paddle's internal names for the parameters.
const NAME_TABLE: &str = "StructuredToParameterName@@";
/// Lists the flat parts of each array that was too large for protocols 2 and 3.
const SPLIT_ARRAYS: &str = "UnpackBigParamInfor@@";

/// Whether the pickle has Paddle's marks, whatever its file is called.
pub fn wrote(graph: &ObjectGraph) -> bool {
    let is_mark = |object: &PickleObject| matches!(object.word(), Some(NAME_TABLE | SPLIT_ARRAYS));
    graph.calls_tuple || graph.objects.iter().any(is_mark)
}

/// The array of a `(name, array)` pair, which is how a nested checkpoint holds a tensor.
pub fn tensor(items: &[ObjectId], objects: &[PickleObject]) -> Option<ObjectId> {
    let &[name, array] = items else { return None };
    matches!((&objects[name], &objects[array]), (PickleObject::Text(_), PickleObject::Array(_)))
        .then_some(array)
}

fn get<'a>(entries: &'a [(WeightTree, WeightTree)], name: &str) -> Option<&'a WeightTree> {
    entries.iter().find(|(key, _)| is_named(key, name)).map(|(_, value)| value)
}

fn is_named(key: &WeightTree, name: &str) -> bool {
    matches!(key, WeightTree::Text(text) if text == name)
}

/// A dict without Paddle's own entries, and with split arrays whole again.
pub fn tidy(
    mut entries: Vec<(WeightTree, WeightTree)>,
    loading: &mut WeightLoader<'_>,
) -> Result<Vec<(WeightTree, WeightTree)>, Cause> {
    entries.retain(|(key, _)| !is_named(key, NAME_TABLE));
    let Some(position) = entries.iter().position(|(key, _)| is_named(key, SPLIT_ARRAYS)) else {
        return Ok(entries);
    };
    let damaged = || invalid!("the entry {SPLIT_ARRAYS} does not match the arrays.");
    let (_, WeightTree::Dict(splits)) = entries.remove(position) else { return Err(damaged()) };
    let mut positions = HashMap::new();
    for (position, (key, _)) in entries.iter().enumerate() {
        if let WeightTree::Text(name) = key {
            positions.insert(name.clone(), position);
        }
    }
    let mut slots: Vec<_> = entries.into_iter().map(Some).collect();
    for (key, split) in splits {
        let (sizes, names) = described(&split).ok_or_else(damaged)?;
        let take = |name| match slots[*positions.get(name)?].take()? {
            (_, WeightTree::Array(part)) => Some(*part),
            _ => None,
        };
        let parts: Vec<_> =
            names.into_iter().map(take).collect::<Option<_>>().ok_or_else(damaged)?;
        let whole = join(&parts, &sizes, loading)?.ok_or_else(damaged)?;
        slots.push(Some((key, WeightTree::Array(whole.into()))));
    }
    Ok(slots.into_iter().flatten().collect())
}

/// The shape of a split array, and the names of its parts.
fn described(split: &WeightTree) -> Option<(Vec<usize>, Vec<&str>)> {
    let WeightTree::Dict(fields) = split else { return None };
    let (WeightTree::Tuple(sizes) | WeightTree::List(sizes), WeightTree::List(names)) =
        (get(fields, "OriginShape")?, get(fields, "slices")?)
    else {
        return None;
    };
    let sizes = sizes.iter().map(|size| match size {
        WeightTree::Int(size) => usize::try_from(*size).ok(),
        _ => None,
    });
    let names = names.iter().map(|name| match name {
        WeightTree::Text(name) => Some(name.as_str()),
        _ => None,
    });
    Some((sizes.collect::<Option<_>>()?, names.collect::<Option<_>>()?))
}

/// `None` unless the parts have one dtype, and exactly fill the shape.
fn join(
    parts: &[Value],
    sizes: &[usize],
    loading: &mut WeightLoader<'_>,
) -> Result<Option<Value>, Cause> {
    let Some(first) = parts.first() else { return Ok(None) };
    let ty = declared_type(first.ty().dtype, sizes)?;
    let bytes = parts.iter().map(|part| part.as_bytes().filter(|_| part.ty().dtype == ty.dtype));
    let Some(bytes) = bytes.collect::<Option<Vec<_>>>() else { return Ok(None) };
    if bytes.iter().map(|part| part.len()).sum::<usize>() != ty.bytes() {
        return Ok(None);
    }
    // Parts may all be one array under many names.
    loading.charge(ty.bytes() as u64)?;
    let mut parts = bytes.into_iter();
    let mut part: &[u8] = &[];
    let whole = elements::build(ty, loading.host, |mut chunk| {
        while !chunk.is_empty() {
            if part.is_empty() {
                part = parts.next().expect("the lengths were added up");
            }
            let count = part.read(chunk)?;
            chunk = &mut chunk[count..];
        }
        Ok(())
    })?;
    Ok(Some(whole))
}
