//! The JSON file as plain data. Every name here is part of the format.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

pub const FORMAT: &str = "ferrax-model";
pub const VERSION: u64 = 1;
/// The most bytes of one document.
pub const LONGEST: usize = 32 << 20;
/// How deep loops and branches may nest.
pub const DEEPEST: usize = 16;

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

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub op: String,
    pub inputs: Vec<Json>,
    pub outputs: Vec<Id>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub attributes: Map<String, Json>,
    /// The names of the tensors that are the operation's own, by role.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tensors: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bodies: Vec<Body>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Body {
    pub inputs: Vec<Id>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Json>,
}

impl Document {
    /// One line for each feed, fetch, tensor and node, so that the file reads and diffs well.
    pub fn to_text(&self) -> String {
        fn list<T: Serialize>(text: &mut String, key: &str, items: &[T]) {
            let line = |item| serde_json::to_string(item).expect("keys that are strings");
            let lines: Vec<_> = items.iter().map(|item| format!("\n    {}", line(item))).collect();
            write!(text, ",\n  \"{key}\": [{}\n  ]", lines.join(",")).expect("a string");
        }
        let Self { format, version, save_id, .. } = self;
        let mut text = format!(
            "{{\n  \"format\": \"{format}\",\n  \"version\": {version},\n  \"save_id\": \"{save_id}\""
        );
        list(&mut text, "feeds", &self.feeds);
        list(&mut text, "fetches", &self.fetches);
        list(&mut text, "tensors", &self.tensors);
        list(&mut text, "nodes", &self.nodes);
        text + "\n}\n"
    }
}
