//! A forest as plain data, inside a saved model.
//! docs/model-format.md describes the arrays, which files depend on for ever.

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::Pod;
use ferrax_ir::host::Host;
use ferrax_ir::{DType, Result, Shape, Type, Value, ensure};
use serde_json::{Map, Value as Json, json};

use crate::forest::{MOST_FEATURES, check_outputs};
use crate::pace::Pace;
use crate::tree::{Stored, StoredTest, StoredTree, damaged, require};
use crate::{Forest, Labels, Link, NodeKind, Schema, Test, Tree};

type Attributes = Map<String, Json>;

const ATTRIBUTES: &str = "link features feature_names feature_types categories";
const ARRAYS: &str = "start tree_nodes tree_output left feature threshold flags category_count \
    categories leaf_values";
const MISSING_LEFT: u8 = 1;
const BY_CATEGORY: u8 = 2;

fn vector<T: Pod>(dtype: DType, elements: &[T]) -> Result<Value> {
    Value::from_bytes(
        Type::new(dtype, Shape::of(&[elements.len()])),
        bytemuck::cast_slice(elements),
    )
}

impl Forest {
    /// With only the `chosen` trees.
    pub fn save(&self, chosen: Range<usize>) -> Result<(Attributes, Vec<(&'static str, Value)>)> {
        let (mut tree_nodes, mut tree_output, mut leaf_values) =
            (vec![], vec![], Vec::<f32>::new());
        let (mut left, mut feature, mut threshold, mut flags) = (vec![], vec![], vec![], vec![]);
        let (mut category_count, mut categories) = (vec![], Vec::<u32>::new());
        for tree in &self.trees()[chosen] {
            tree_nodes.push(tree.nodes.len() as i32);
            tree_output.push(tree.output.map_or(-1, |output| output as i32));
            leaf_values.extend(&tree.values);
            for node in &tree.nodes {
                let NodeKind::Split(split) = &node.kind else {
                    left.push(-1);
                    continue;
                };
                let (below, codes, flag) = match &split.test {
                    Test::Below(below) => (*below, &[][..], 0),
                    Test::Among(codes) => (0.0, &codes[..], BY_CATEGORY),
                };
                left.push(split.left as i32);
                feature.push(split.feature);
                threshold.push(below);
                flags.push(flag | if split.missing_left { MISSING_LEFT } else { 0 });
                category_count.push(codes.len() as i32);
                categories.extend(codes);
            }
        }
        let arrays = vec![
            ("start", vector(DType::F32, &self.start)?),
            ("tree_nodes", vector(DType::I32, &tree_nodes)?),
            ("tree_output", vector(DType::I32, &tree_output)?),
            ("left", vector(DType::I32, &left)?),
            ("feature", vector(DType::I32, &feature)?),
            ("threshold", vector(DType::F32, &threshold)?),
            ("flags", vector(DType::U8, &flags)?),
            ("category_count", vector(DType::I32, &category_count)?),
            ("categories", vector(DType::I32, &categories)?),
            ("leaf_values", vector(DType::F32, &leaf_values)?),
        ];
        let schema = &self.schema;
        let labels = schema.labels.iter().map(|(feature, labels)| match labels {
            Labels::Text(labels) => json!({"feature": feature, "labels": labels}),
            Labels::Integers(labels) => json!({"feature": feature, "labels": labels}),
            Labels::Garbled => json!({"feature": feature, "labels": null}),
        });
        let attributes = [
            ("link", json!(self.link.name())),
            ("features", json!(schema.features)),
            ("feature_names", json!(schema.names)),
            ("feature_types", json!(schema.types)),
            ("categories", labels.collect()),
        ];
        Ok((attributes.into_iter().map(|(name, value)| (name.into(), value)).collect(), arrays))
    }

    /// The inverse of [`save`](Self::save), for data that may be damaged.
    pub fn load(
        attributes: &Attributes,
        arrays: &BTreeMap<String, Value>,
        host: &dyn Host,
    ) -> Result<Self> {
        let names = attributes.keys().map(|name| (name, ATTRIBUTES));
        for (name, known) in names.chain(arrays.keys().map(|role| (role, ARRAYS))) {
            let is_known = known.split(' ').any(|known| known == name);
            ensure!(is_known, Value, "a forest has nothing called `{name}`.");
        }
        let link = attribute(attributes, "link", |name| Link::from_name(name.as_str()?))?;
        let schema = Schema {
            features: attribute(attributes, "features", count)?,
            names: attribute(attributes, "feature_names", texts)?,
            types: attribute(attributes, "feature_types", texts)?,
            labels: attribute(attributes, "categories", |all| {
                all.as_array()?.iter().map(labels).collect()
            })?,
        };
        let start = array::<f32>(arrays, "start", DType::F32)?.to_vec();
        check_outputs(start.len())?;
        let pace = Pace::new(host);
        let trees = trees(arrays, schema.features.min(MOST_FEATURES), start.len(), &pace)?;
        let rounds = vec![0, trees.len()];
        Self::new(schema, link, start, trees, rounds, &pace)
    }
}

fn attribute<T>(all: &Attributes, name: &str, read: impl Fn(&Json) -> Option<T>) -> Result<T> {
    all.get(name)
        .and_then(read)
        .ok_or_else(|| damaged(format_args!("a forest has no valid `{name}`")))
}

fn count(number: &Json) -> Option<usize> {
    number.as_u64()?.try_into().ok()
}

fn texts(list: &Json) -> Option<Vec<String>> {
    list.as_array()?.iter().map(|text| text.as_str().map(String::from)).collect()
}

fn labels(entry: &Json) -> Option<(usize, Labels)> {
    let labels = match entry.get("labels")? {
        Json::Null => Labels::Garbled,
        list => match texts(list) {
            Some(labels) => Labels::Text(labels),
            None => {
                Labels::Integers(list.as_array()?.iter().map(Json::as_i64).collect::<Option<_>>()?)
            }
        },
    };
    Some((count(entry.get("feature")?)?, labels))
}

fn array<'a, T: Pod>(
    all: &'a BTreeMap<String, Value>,
    name: &str,
    dtype: DType,
) -> Result<&'a [T]> {
    let fits = |value: &&Value| {
        value.ty().dtype == dtype && value.ty().rank() == 1 && value.ty().elements() < 1 << 31
    };
    match all.get(name).filter(fits).and_then(Value::as_bytes) {
        Some([]) => Some(&[][..]),
        bytes => bytes.and_then(|bytes| bytemuck::try_cast_slice(bytes).ok()),
    }
    .ok_or_else(|| damaged(format_args!("a forest has no {dtype} vector `{name}`")))
}

fn take<'a, T>(rest: &mut &'a [T], count: usize, name: &str) -> Result<&'a [T]> {
    rest.split_off(..count).ok_or_else(|| damaged(format_args!("a forest's `{name}` is too short")))
}

fn trees(
    arrays: &BTreeMap<String, Value>,
    features: usize,
    outputs: usize,
    pace: &Pace<'_>,
) -> Result<Vec<Tree>> {
    let integers = |name| array::<i32>(arrays, name, DType::I32);
    let floats = |name| array::<f32>(arrays, name, DType::F32);
    let (sizes, tree_outputs) = (integers("tree_nodes")?, integers("tree_output")?);
    let (mut lefts, mut leaf_values) = (integers("left")?, floats("leaf_values")?);
    let (indices, thresholds) = (integers("feature")?, floats("threshold")?);
    let (flags, set_sizes) =
        (array::<u8>(arrays, "flags", DType::U8)?, integers("category_count")?);
    let codes: Vec<i64> = integers("categories")?.iter().map(|code| (*code).into()).collect();
    let splits = lefts.iter().filter(|left| **left != -1).count();
    require!(
        sizes.len() == tree_outputs.len()
            && [indices.len(), thresholds.len(), flags.len(), set_sizes.len()] == [splits; 4],
        "the arrays of a forest differ in length"
    );
    let (mut trees, mut codes, mut split) = (Vec::new(), &codes[..], 0);
    for (number, (&size, &output)) in sizes.iter().zip(tree_outputs).enumerate() {
        let output = (output != -1).then_some(output as usize);
        let mut nodes = Vec::new();
        for &left in take(&mut lefts, size as usize, "left")? {
            if left == -1 {
                let width = output.map_or(outputs, |_| 1);
                nodes.push(Stored::Leaf(take(&mut leaf_values, width, "leaf_values")?));
                continue;
            }
            let (flags, set) =
                (flags[split], take(&mut codes, set_sizes[split] as usize, "categories")?);
            require!(
                flags <= MISSING_LEFT | BY_CATEGORY,
                "a split of tree {number} has the flags {flags}"
            );
            nodes.push(Stored::Split {
                children: [left.into(), i64::from(left) + 1],
                feature: indices[split].into(),
                test: match flags & BY_CATEGORY {
                    0 => StoredTest::Below(thresholds[split]),
                    _ => StoredTest::Among(set),
                },
                missing_left: flags & MISSING_LEFT != 0,
            });
            split += 1;
        }
        pace.count(nodes.len())?;
        let (node, statistics) = (&|at: usize| Ok(nodes[at]), &|_| (f32::NAN, f32::NAN));
        trees.push(Tree::check(
            number,
            &StoredTree { nodes: nodes.len(), output, node, statistics },
            features,
        )?);
    }
    require!(
        lefts.is_empty() && leaf_values.is_empty() && codes.is_empty(),
        "a forest has nodes that belong to no tree"
    );
    Ok(trees)
}
