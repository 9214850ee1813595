//! From a document to a Program. Nothing in the document is trusted: each node is bound as a
//! traced function would bind it, so its operands are checked and its types inferred.

mod graph;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use ferrax_formats::safetensors::Reader;
use ferrax_formats::{At, Cause};
use ferrax_ir::{Cx, DType, Error, Label, Param, Result, Type, Value, bail, ensure, trace};
use ferrax_runtime::Runtime;
use serde_json::Value as Json;

pub use self::graph::operation;
use self::graph::{GraphImport, GraphScope};
use crate::attribute::read_type;
use crate::document::{Document, Function, StoredRule, Tensor, tag, tagged};
use crate::size::given_names;
use crate::{Model, export, forests};

pub type Tensors = BTreeMap<String, Value>;

/// A message may quote the file, which may be huge.
const LONGEST_MESSAGE: usize = 2000;

/// Whatever the checks refuse is the file's fault, whichever class of error they give it.
pub fn invalid(error: Error) -> Cause {
    match error {
        Error::Host(_) | Error::OutOfMemory { .. } => error.into(),
        _ => Cause::Invalid(format!("{:.LONGEST_MESSAGE$}", error.to_string())),
    }
}

pub fn within<T>(place: impl FnOnce() -> String, result: Result<T>) -> Result<T> {
    result.map_err(|error| match invalid(error) {
        Cause::Runtime(error) => *error,
        why => Error::Value(format!("{:.100}: {why}", place())),
    })
}

/// The arrays of the safetensors file, once they prove to be those that the document lists.
pub fn tensors(listed: &[Tensor], file: Reader, path: &Path) -> ferrax_formats::Result<Tensors> {
    let compare = || {
        let mut stored: BTreeMap<_, _> = file.types().iter().map(|(name, ty)| (name, ty)).collect();
        for tensor in listed {
            let name = &tensor.name;
            let listed = within(|| format!("`{name}`"), read_type(&tensor.dtype, &tensor.shape))?;
            let Some(ty) = stored.remove(name) else {
                bail!(Value, "it lacks the tensor `{name}`, which the graph lists.")
            };
            ensure!(ty.matches(&listed), Value, "`{name}` is {ty}, but the graph lists {listed}.");
        }
        let extra = stored.keys().next();
        extra.map_or(Ok(()), |name| bail!(Value, "the graph does not list its tensor `{name}`."))
    };
    compare().map_err(invalid).at(path)?;
    let tensors: Tensors = file.read_all(&Runtime)?.into_iter().collect();
    let verify = || {
        for tensor in listed {
            let (name, Some(expected)) = (&tensor.name, tensor.crc32) else { continue };
            ensure!(
                export::checksum(&tensors[name])? == expected,
                Value,
                "the file is damaged: the checksum of `{name}` is not the one that was saved."
            );
        }
        Ok(())
    };
    verify().map_err(invalid).at(path)?;
    Ok(tensors)
}

/// What the nodes of a document refer to. Its rules keep it, to build their functions when needed.
struct Library {
    functions: Vec<Function>,
    rules: Vec<StoredRule>,
    forests: Vec<Param>,
    /// Only those that functions take, so that weights which move to a device are let go.
    tensors: Tensors,
}

impl Library {
    fn new(document: &Document, tensors: &Tensors) -> Result<Self> {
        let functions = document.functions.clone();
        let values = functions.iter().flat_map(|function| {
            function.nodes.iter().flat_map(|node| &node.inputs).chain(&function.outputs)
        });
        let stored = |json| match tagged(json)? {
            (tag::TENSOR, Json::String(name)) => Some((name.clone(), tensors.get(name)?.clone())),
            _ => None,
        };
        let (own, mut taken) = (values.filter_map(stored).collect(), BTreeSet::new());
        let forest = |(position, forest)| {
            within(|| format!("forest {position}"), forests::read(forest, tensors, &mut taken))
        };
        let forests = document.forests.iter().enumerate().map(forest).collect::<Result<_>>()?;
        Ok(Self { functions, rules: document.rules.clone(), forests, tensors: own })
    }
}

pub fn model(document: &Document, tensors: &Tensors) -> Result<Model, Cause> {
    build(document, tensors).map_err(invalid)
}

/// The type of a feed or a fetch.
fn outer_type(dtype: &Json, shape: &Json) -> Result<Type> {
    let ty = read_type(dtype, shape)?;
    ensure!(ty.dtype != DType::Float0, Value, "a model cannot take or give {ty}.");
    Ok(ty)
}

fn build(document: &Document, tensors: &Tensors) -> Result<Model> {
    let mut types = Vec::new();
    for feed in &document.feeds {
        let place = || format!("feed `{}`", feed.name);
        types.push(within(place, outer_type(&feed.dtype, &feed.shape))?);
    }
    let (library, sizes) = (Arc::new(Library::new(document, tensors)?), given_names(&types));
    let mut builder = GraphImport::new(&library, tensors);
    // In order, so that each finds built those that it uses.
    for position in 0..library.functions.len() {
        within(|| format!("function {position}"), builder.function(position))?;
    }
    for (position, rule) in library.rules.iter().enumerate() {
        within(|| format!("rule {position}"), rules::check(rule, &library, &sizes))?;
    }
    let closed = trace(&Cx::detached(), Label::internal(), &types, |cx, feeds| {
        let ids: Vec<_> = document.feeds.iter().map(|feed| feed.id).collect();
        let mut scope = within(|| "feeds".into(), GraphScope::new(&ids, feeds))?;
        builder.nodes(cx, &mut scope, &document.nodes)?;
        let fetches = document.fetches.iter().map(|fetch| {
            let read = || {
                let array = builder.value(&scope, &fetch.value)?;
                let (ty, listed) = (array.ty(), outer_type(&fetch.dtype, &fetch.shape)?);
                ensure!(ty.matches(&listed), Value, "it is {ty}, but is listed as {listed}.");
                cx.convert(&array, ty.dtype, false)
            };
            within(|| format!("fetch `{}`", fetch.name), read())
        });
        fetches.collect()
    })?;
    if let Some(name) = closed.program.size_names().difference(&sizes).next() {
        bail!(Value, "no feed gives the size `{name}` a value.");
    }
    let feeds = document.feeds.iter().map(|feed| feed.name.clone()).collect();
    Model::new(closed, feeds, document.fetches.iter().map(|fetch| fetch.name.clone()).collect())
}
