//! The arrays of one of XGBoost's trees.

use std::borrow::Cow;
use std::collections::HashMap;

use ferrax_ir::Result;

use super::document::NamedItem;
use crate::Tree;
use crate::tree::{Stored, StoredTest, StoredTree, damaged, require};

pub fn read(tree: NamedItem<'_>, number: usize, output: usize, features: usize) -> Result<Tree> {
    let (left, parameters) = (tree.get("left_children")?.integers()?, tree.get("tree_param")?);
    let nodes = parameters.count_of("num_nodes")?.unwrap_or(left.len());
    let check = |field: NamedItem<'_>, length: usize| {
        require!(length == nodes, "{field} has {length} entries for {nodes} nodes");
        Ok(())
    };
    let integers = |name| {
        let field = tree.get(name)?;
        field.integers().and_then(|list| check(field, list.len()).map(|()| list))
    };
    let floats = |name| {
        let field = tree.get(name)?;
        field.floats().and_then(|list| check(field, list.len()).map(|()| list))
    };
    // Trees with several values to a leaf had no statistics before 3.2.
    let statistic = |name| tree.optional(name)?.map_or(Ok(Cow::default()), |_| floats(name));

    let (left, right) = (integers("left_children")?, integers("right_children")?);
    let (indices, conditions) = (integers("split_indices")?, floats("split_conditions")?);
    let (default_left, types) = (integers("default_left")?, integers("split_type")?);
    let (gains, covers) = (statistic("loss_changes")?, statistic("sum_hessian")?);
    let sets = if types.contains(&1) { category_sets(tree)? } else { HashMap::new() };

    let width = parameters.count_of("size_leaf_vector")?.unwrap_or(1).max(1);
    let by_slot = if width > 1 { tree.optional("leaf_weights")? } else { None };
    let weights = match by_slot {
        Some(field) => field.floats()?,
        None if width > 1 => tree.get("base_weights")?.floats()?,
        None => Cow::from(&*conditions),
    };
    // Leaves that shared their values could make a small file fill the memory.
    let values_left = std::cell::Cell::new(weights.len());

    let node = |at: usize| {
        let place = || format!("node {at} of tree {number}");
        if left[at] == -1 {
            require!(
                by_slot.is_some() || right[at] == -1,
                "{} has a right child but no left child",
                place()
            );
            let slot = if by_slot.is_some() { right[at] as usize } else { at };
            let values =
                weights.chunks_exact(width).nth(slot).filter(|_| values_left.get() >= width);
            let values =
                values.ok_or_else(|| damaged(format!("{} has no leaf values", place())))?;
            values_left.set(values_left.get() - width);
            return Ok(Stored::Leaf(values));
        }
        let test = match (types[at], sets.get(&(at as i64))) {
            (0, _) => StoredTest::Below(conditions[at]),
            (1, Some(codes)) => StoredTest::Among(codes),
            (1, None) => return Err(damaged(format!("{} lacks its categories", place()))),
            (other, _) => return Err(damaged(format!("{} has the split_type {other}", place()))),
        };
        let direction = default_left[at];
        require!(matches!(direction, 0 | 1), "{} has the default_left {direction}", place());
        let children = [left[at], right[at]];
        Ok(Stored::Split { children, feature: indices[at], test, missing_left: direction == 1 })
    };
    let known = |list: &[f32], at: usize| list.get(at).copied().unwrap_or(f32::NAN);
    let statistics = |at| (known(&gains, at), known(&covers, at));
    let output = (width == 1).then_some(output);
    Tree::check(
        number,
        &StoredTree { nodes, output, node: &node, statistics: &statistics },
        features,
    )
}

/// By node, the codes that go right.
fn category_sets(tree: NamedItem<'_>) -> Result<HashMap<i64, &[i64]>> {
    let list = |name| tree.get(name)?.integers();
    let (codes, nodes) = (list("categories")?, list("categories_nodes")?);
    let (starts, sizes) = (list("categories_segments")?, list("categories_sizes")?);
    require!(
        starts.len() == nodes.len() && sizes.len() == nodes.len(),
        "the lists of categories of {tree} differ in length"
    );
    let (mut sets, mut total) = (HashMap::new(), 0);
    for ((&node, &start), &size) in nodes.iter().zip(starts).zip(sizes) {
        let set = codes.get(start as usize..).and_then(|rest| rest.get(..size as usize));
        let Some(set) = set.filter(|set| total + set.len() <= codes.len()) else {
            return Err(damaged(format!(
                "the categories of node {node} of {tree} are out of range"
            )));
        };
        total += set.len();
        require!(
            sets.insert(node, set).is_none(),
            "node {node} of {tree} has two sets of categories"
        );
    }
    Ok(sets)
}
