//! From a document to a Program. Nothing in the document is trusted: each node is bound as a
//! traced function would bind it, so its operands are checked and its types inferred.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use ferrax_formats::safetensors::Reader;
use ferrax_formats::{At, Cause};
use ferrax_ir::host::Host;
use ferrax_ir::{
    Array, Cx, DType, Dim, Error, Label, Literal, Program, Result, Shape, Type, bail, ensure, trace,
};
use ferrax_runtime::Runtime;
use serde_json::Value as Json;

use crate::attribute::Attribute;
use crate::document::{Body, DEEPEST, Document, Feed, Id, Node};
use crate::opaque::Tensors;
use crate::rules::{Missing, guarded};
use crate::size::check_shape;
use crate::{Model, export, opaque, operations};

/// A message may quote the file, which may be huge.
const LONGEST_MESSAGE: usize = 2000;

/// Whatever the checks refuse is the file's fault, whichever class of error they give it.
pub fn invalid(error: Error) -> Cause {
    match error {
        Error::Host(_) | Error::OutOfMemory { .. } => error.into(),
        _ => Cause::Invalid(format!("{:.LONGEST_MESSAGE$}", error.to_string())),
    }
}

fn within<T>(place: impl FnOnce() -> String, result: Result<T>) -> Result<T> {
    result.map_err(|error| match invalid(error) {
        Cause::Runtime(error) => *error,
        why => Error::Value(format!("{:.100}: {why}", place())),
    })
}

fn read_type(dtype: &Json, shape: &Json) -> Result<Type> {
    Ok(Type::new(DType::read(dtype)?, Shape::read(shape)?))
}

/// The arrays of the safetensors file, once they prove to be those that the document lists.
pub fn tensors(document: &Document, file: Reader, path: &Path) -> ferrax_formats::Result<Tensors> {
    let compare = || {
        let mut stored: BTreeMap<_, _> = file.types().iter().map(|(name, ty)| (name, ty)).collect();
        for tensor in &document.tensors {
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
        for tensor in &document.tensors {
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

/// `ruled` holds the ids of the feeds that reached custom rules, if that was recorded.
pub fn model(
    document: &Document,
    tensors: &Tensors,
    ruled: Option<&BTreeSet<Id>>,
) -> Result<Model, Cause> {
    Builder { tensors, taken: BTreeSet::new() }.model(document, ruled).map_err(invalid)
}

struct Builder<'a> {
    tensors: &'a Tensors,
    /// The tensors that some operation has as its own.
    taken: BTreeSet<&'a str>,
}

/// The arrays of one graph. A body sees nothing of the graph around it.
struct Scope {
    arrays: HashMap<Id, Array>,
    depth: usize,
}

impl Scope {
    fn new(ids: &[Id], arrays: Vec<Array>, depth: usize) -> Result<Self> {
        let mut scope = Self { arrays: HashMap::new(), depth };
        scope.define(ids, arrays).map(|()| scope)
    }

    fn define(&mut self, ids: &[Id], arrays: Vec<Array>) -> Result<()> {
        let (named, count) = (ids.len(), arrays.len());
        ensure!(named == count, Value, "it gives {named} ids to {count} arrays.");
        for (id, array) in ids.iter().zip(arrays) {
            check_shape(array.shape())?;
            ensure!(self.arrays.insert(*id, array).is_none(), Value, "the id {id} is taken.");
        }
        Ok(())
    }
}

impl<'a> Builder<'a> {
    fn model(&mut self, document: &'a Document, ruled: Option<&BTreeSet<Id>>) -> Result<Model> {
        let mut types = Vec::new();
        for feed in &document.feeds {
            types.push(within(
                || format!("feed `{}`", feed.name),
                read_type(&feed.dtype, &feed.shape),
            )?);
        }
        let closed = trace(&Cx::detached(), Label::internal(), &types, |cx, feeds| {
            let ids: Vec<_> = document.feeds.iter().map(|feed| feed.id).collect();
            let guard = |(array, feed): (Array, &Feed)| match ruled {
                Some(ruled) if !ruled.contains(&feed.id) => Ok(array),
                Some(_) => guarded(cx, array, &feed.name, Missing::Dropped),
                None => guarded(cx, array, &feed.name, Missing::Unrecorded),
            };
            let feeds = feeds.into_iter().zip(&document.feeds).map(guard).collect::<Result<_>>()?;
            let mut scope = within(|| "feeds".into(), Scope::new(&ids, feeds, 0))?;
            self.nodes(cx, &mut scope, &document.nodes)?;
            let fetches = document.fetches.iter().map(|fetch| {
                let read = || {
                    let array = self.operand(&scope, &fetch.value)?;
                    let (ty, listed) = (array.ty(), read_type(&fetch.dtype, &fetch.shape)?);
                    ensure!(ty.matches(&listed), Value, "it is {ty}, but is listed as {listed}.");
                    cx.convert(&array, ty.dtype, false)
                };
                within(|| format!("fetch `{}`", fetch.name), read())
            });
            fetches.collect()
        })?;
        let given: BTreeSet<_> =
            types.iter().flat_map(|ty| ty.shape.iter().filter_map(Dim::name)).collect();
        for name in closed.program.size_names() {
            ensure!(given.contains(&name), Value, "no feed gives the size `{name}` a value.");
        }
        let feeds = document.feeds.iter().map(|feed| feed.name.clone()).collect();
        Model::new(closed, feeds, document.fetches.iter().map(|fetch| fetch.name.clone()).collect())
    }

    fn tensor(&self, name: &str) -> Result<ferrax_ir::Value> {
        let Some(value) = self.tensors.get(name) else {
            bail!(Value, "there is no tensor `{name}`.")
        };
        DType::read(&value.ty().dtype.write())?;
        Ok(value.clone().with_weak(false))
    }

    fn operand(&self, scope: &Scope, json: &Json) -> Result<Array> {
        if let Some(id) = json.as_u64() {
            let array = id.try_into().ok().and_then(|id| scope.arrays.get(&id)).cloned();
            return array.map_or_else(|| bail!(Value, "nothing before it has the id {id}."), Ok);
        }
        let alone = json.as_object().filter(|entries| entries.len() == 1);
        let Some(Json::String(name)) = alone.and_then(|entries| entries.get("tensor")) else {
            return Literal::read(json).map(Array::Literal);
        };
        ensure!(scope.depth == 0, Value, "a body can take a tensor only as one of its inputs.");
        self.tensor(name).map(Array::Value)
    }

    fn nodes(&mut self, cx: &Cx, scope: &mut Scope, nodes: &'a [Node]) -> Result<()> {
        for (position, node) in nodes.iter().enumerate() {
            Runtime.poll()?;
            let results = self.node(cx, scope, node);
            let defined = results.and_then(|results| scope.define(&node.outputs, results));
            within(|| format!("node {position} ({})", node.op), defined)?;
        }
        Ok(())
    }

    fn node(&mut self, cx: &Cx, scope: &Scope, node: &'a Node) -> Result<Vec<Array>> {
        let Node { op, attributes, .. } = node;
        let operands: Vec<_> =
            node.inputs.iter().map(|json| self.operand(scope, json)).collect::<Result<_>>()?;
        let types = operands.iter().map(|operand| operand.ty().clone()).collect();
        let types = operations::body_inputs(op, attributes, node.bodies.len(), types)?;
        if opaque::NAMES.contains(&op.as_str()) {
            let mut tensors = Tensors::new();
            for (role, name) in &node.tensors {
                // Or a short file could have one large tensor prepared over and over.
                ensure!(self.taken.insert(name), Value, "the tensor `{name}` is another node's.");
                tensors.insert(role.clone(), self.tensor(name)?);
            }
            return opaque::load(cx, op, attributes, &tensors, &operands);
        }
        let bodies = node.bodies.iter().map(|body| self.body(body, &types, scope.depth + 1));
        let op = operations::build(op, attributes, &bodies.collect::<Result<Vec<_>>>()?)?;
        ensure!(node.tensors.is_empty(), Value, "it takes no tensors of its own.");
        cx.bind_all(op, &operands)
    }

    fn body(&mut self, body: &'a Body, types: &[Type], depth: usize) -> Result<Arc<Program>> {
        check_depth(depth)?;
        let closed = trace(&Cx::detached(), Label::internal(), types, |cx, inputs| {
            let mut scope =
                within(|| "a body's inputs".into(), Scope::new(&body.inputs, inputs, depth))?;
            self.nodes(cx, &mut scope, &body.nodes)?;
            body.outputs.iter().map(|json| self.operand(&scope, json)).collect()
        })?;
        Ok(closed.program)
    }
}

pub fn check_depth(depth: usize) -> Result<()> {
    ensure!(depth <= DEEPEST, Value, "loops and branches nest over {DEEPEST} deep.");
    Ok(())
}
