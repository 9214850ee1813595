//! From a Program to a document.

mod graph;
mod merge;
mod rules;

use ferrax_formats::Cause;
use ferrax_ir::host::Host;
use ferrax_ir::{Error, Result, Type, Value};
use ferrax_runtime::Runtime;
use serde_json::Value as Json;

use self::graph::GraphExport;
use crate::attribute::Attribute;
use crate::document::{Document, FORMAT, Feed, Fetch, FunctionInput, Tensor, VERSION};
use crate::{Model, import};

/// The document, and the arrays that it names. An error of a custom rule ends the save only if it
/// `is_stop`.
pub fn document(
    model: &Model,
    is_stop: fn(&Error) -> bool,
) -> Result<(Document, Vec<(String, Value)>), Cause> {
    let mut writer = GraphExport::new(is_stop);
    let mut graph = writer.model(model.program()).map_err(import::invalid)?;
    writer.trace_rules(model.program()).map_err(import::invalid)?;
    let (functions, rules) = merge::merged(&mut graph.nodes, writer.functions, writer.rules)?;
    let feed = |((name, _), FunctionInput { dtype, shape, id }): ((&str, Type), FunctionInput)| {
        Feed { name: name.into(), dtype, shape, id }
    };
    let fetch = |((name, ty), value): ((&str, Type), Json)| Fetch {
        name: name.into(),
        dtype: ty.dtype.write(),
        shape: ty.shape.write(),
        value,
    };
    let tensor = |(name, value): &(String, Value)| {
        Ok(Tensor {
            name: name.clone(),
            dtype: value.ty().dtype.write(),
            shape: value.ty().shape.write(),
            crc32: Some(checksum(value)?),
        })
    };
    let document = Document {
        format: FORMAT.into(),
        version: VERSION,
        save_id: uuid::Uuid::new_v4().to_string(),
        feeds: model.feeds().into_iter().zip(graph.inputs).map(feed).collect(),
        fetches: model.fetches().into_iter().zip(graph.outputs).map(fetch).collect(),
        tensors: writer.tensors.iter().map(tensor).collect::<Result<_>>()?,
        nodes: graph.nodes,
        functions,
        rules,
        forests: writer.forests,
    };
    Ok((document, writer.tensors))
}

pub fn checksum(value: &Value) -> Result<u32> {
    let (dense, mut hasher) = (Runtime.dense(value.clone())?, crc32fast::Hasher::new());
    for chunk in dense.as_bytes().expect("a dense array on the host").chunks(1 << 22) {
        Runtime.poll()?;
        hasher.update(chunk);
    }
    Ok(hasher.finalize())
}
