//! Flattening a pytree together with the path to each leaf.

use ferrax_runtime::ir::{bail, stack};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use super::{
    Objects, PytreeKind, PytreeNode, Structure, TreeDef, check_depth, open, open_custom,
    tree_registry,
};
use crate::array::Value;
use crate::error::Outcome;

/// Functions that make the entries of a path.
#[derive(FromPyObject)]
pub struct KeyMakers<'py>(
    /// For a position in a list or a tuple.
    Bound<'py, PyAny>,
    /// For a dict's key that is a string.
    Bound<'py, PyAny>,
    /// For any other key of a dict.
    Bound<'py, PyAny>,
    /// For a field of a named tuple.
    Bound<'py, PyAny>,
    /// For a position in a custom node that names no child.
    Bound<'py, PyAny>,
);

/// The top node of `tree`, its children's keys, and its children.
fn open_with_keys<'py>(
    tree: &Bound<'py, PyAny>,
    makers: &KeyMakers<'py>,
) -> Outcome<(PytreeNode, Objects<'py>, Objects<'py>)> {
    let (py, KeyMakers(index, name, key, field, flat_index)) = (tree.py(), makers);
    if !tree.is_exact_instance_of::<PyDict>()
        && let Some(rules) = tree_registry(py).get_item(tree.get_type())?
        && let with_keys = rules.get_item(2)?
        && !with_keys.is_none()
    {
        let (node, pairs) = open_custom(tree, &with_keys)?;
        let (mut keys, mut children) = (Objects::new(), Objects::new());
        for pair in pairs {
            let Ok([key, child]) = pair.extract::<[Bound<'py, PyAny>; 2]>() else {
                bail!(
                    Value,
                    "the flatten_with_keys function of {} must give each child as a pair (key, child).",
                    tree.get_type().name()?
                );
            };
            keys.push(key);
            children.push(child);
        }
        return Ok((node, keys, children));
    }
    let (node, children) = open(tree)?;
    let positions = |maker: &Bound<'py, PyAny>| {
        (0..node.arity).map(|position| maker.call1((position,))).collect::<PyResult<_>>()
    };
    let keys: Objects<'py> = match (node.kind, &node.data) {
        (PytreeKind::Dict, Some(keys)) => (keys.bind(py).cast::<PyTuple>()?.iter())
            .map(|x| if x.is_exact_instance_of::<PyString>() { name } else { key }.call1((x,)))
            .collect::<PyResult<_>>()?,
        (PytreeKind::NamedTuple, _) => (tree.getattr(intern!(py, "_fields"))?.try_iter()?)
            .map(|x| field.call1((x?,)))
            .collect::<PyResult<_>>()?,
        (PytreeKind::Custom, _) => positions(flat_index)?,
        _ => positions(index)?,
    };
    if keys.len() != children.len() {
        bail!(Value, "the _fields of {} do not match its length.", tree.get_type().name()?);
    }
    Ok((node, keys, children))
}

pub type PathsAndLeaves<'py> = Vec<(Bound<'py, PyTuple>, Bound<'py, PyAny>)>;

pub fn flatten_with_path<'py>(
    tree: Bound<'py, PyAny>,
    is_leaf: Option<Bound<'py, PyAny>>,
    is_leaf_takes_path: bool,
    makers: &KeyMakers<'py>,
) -> Outcome<(PathsAndLeaves<'py>, TreeDef)> {
    stack::check_remaining()?;
    let py = tree.py();
    let (mut structure, mut found) = (Structure::default(), Vec::new());
    let mut path = Vec::<Bound<'py, PyAny>>::new();
    // Each with its key, and the length of its parent's path.
    let mut pending = vec![(tree, None, 0)];
    while let Some((tree, key, depth)) = pending.pop() {
        path.truncate(depth);
        path.extend(key);
        check_depth(path.len())?;
        let is_declared = match &is_leaf {
            Some(is_leaf) if is_leaf_takes_path => {
                is_leaf.call1((PyTuple::new(py, &path)?, &tree))?.is_truthy()?
            }
            Some(is_leaf) => is_leaf.call1((&tree,))?.is_truthy()?,
            None => false,
        };
        let (node, keys, children) = match is_declared || tree.is_exact_instance_of::<Value>() {
            true => (PytreeNode::LEAF, Objects::new(), Objects::new()),
            false => open_with_keys(&tree, makers)?,
        };
        if node.kind == PytreeKind::Leaf {
            found.push((PyTuple::new(py, &path)?, tree));
        }
        structure.0.push(node);
        let entries = children.into_iter().zip(keys).rev();
        pending.extend(entries.map(|(child, key)| (child, Some(key), path.len())));
    }
    Ok((found, TreeDef(structure)))
}
