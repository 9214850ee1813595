//! The JSON file as plain data. Every name here is part of the format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use ferrax_ir::Type;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::attribute::Attribute;

pub const FORMAT: &str = "ferrax-model";
pub const VERSION: u64 = 2;
/// The most bytes of one document.
pub const LONGEST: usize = 32 << 20;

/// Names one array of a graph.
pub type Id = u32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Document {
    pub format: String,
    pub version: u64,
    pub save_id: String,
    pub feeds: Vec<Feed>,
    pub fetches: Vec<Fetch>,
    pub tensors: Vec<Tensor>,
    pub nodes: Vec<Node>,
    #[serde(default)]
    pub functions: Vec<Function>,
    #[serde(default)]
    pub rules: Vec<StoredRule>,
    #[serde(default)]
    pub forests: Vec<StoredForest>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feed {
    pub name: String,
    pub dtype: Json,
    pub shape: Json,
    pub id: Id,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fetch {
    pub name: String,
    pub dtype: Json,
    pub shape: Json,
    pub value: Json,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tensor {
    pub name: String,
    pub dtype: Json,
    pub shape: Json,
    pub crc32: Option<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub op: String,
    pub inputs: Vec<Json>,
    pub outputs: Vec<Id>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub attributes: Map<String, Json>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FunctionInput {
    pub dtype: Json,
    pub shape: Json,
    pub id: Id,
}

impl FunctionInput {
    pub fn new(ty: &Type, id: Id) -> Self {
        Self { dtype: ty.dtype.write(), shape: ty.shape.write(), id }
    }
}

/// The body of an operation, or one case of a rule.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Function {
    pub inputs: Vec<FunctionInput>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Json>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuleKind {
    /// From operands and their tangents to results and theirs.
    Jvp,
    /// From residuals and the results' cotangents to those of the other operands.
    Transpose,
}

/// A custom derivative, as it was traced.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredRule {
    pub name: String,
    pub kind: RuleKind,
    /// The named sizes that its functions mention, and those of the rules in them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub sizes: BTreeSet<String>,
    pub cases: Vec<Case>,
}

/// What a rule does when only some tangents or cotangents are not zero.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// The positions of those that the function takes, and of those that it gives.
    pub takes: Vec<usize>,
    pub gives: Vec<usize>,
    pub function: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredForest {
    pub attributes: Map<String, Json>,
    /// The names of its tensors, by role.
    pub tensors: BTreeMap<String, String>,
}

/// The keys of the objects with one entry, which stand for what JSON has no form for.
pub mod tag {
    pub const TENSOR: &str = "tensor";
    pub const FUNCTION: &str = "function";
    pub const RULE: &str = "rule";
    pub const FOREST: &str = "forest";
    pub const KEEP: &str = "keep";
    pub const SIZE: &str = "size";
    pub const FLOAT: &str = "float";
}

/// The key and the value of an object with one entry.
pub fn tagged(json: &Json) -> Option<(&str, &Json)> {
    let entries = json.as_object().filter(|entries| entries.len() == 1)?;
    entries.iter().next().map(|(key, value)| (key.as_str(), value))
}

pub fn line(item: &impl Serialize) -> String {
    serde_json::to_string(item).expect("keys that are strings")
}

impl Document {
    /// One line for each item of a list, so that the file reads and diffs well.
    pub fn to_text(&self) -> String {
        fn list<T: Serialize>(text: &mut String, key: &str, items: &[T], is_required: bool) {
            if is_required || !items.is_empty() {
                let lines: Vec<_> = items.iter().map(|x| format!("\n    {}", line(x))).collect();
                write!(text, ",\n  \"{key}\": [{}\n  ]", lines.join(",")).expect("a string");
            }
        }
        let Self { format, version, save_id, .. } = self;
        let mut text = format!(
            "{{\n  \"format\": \"{format}\",\n  \"version\": {version},\n  \"save_id\": \"{save_id}\""
        );
        list(&mut text, "feeds", &self.feeds, true);
        list(&mut text, "fetches", &self.fetches, true);
        list(&mut text, "tensors", &self.tensors, true);
        list(&mut text, "nodes", &self.nodes, true);
        list(&mut text, "functions", &self.functions, false);
        list(&mut text, "rules", &self.rules, false);
        list(&mut text, "forests", &self.forests, false);
        text + "\n}\n"
    }
}
