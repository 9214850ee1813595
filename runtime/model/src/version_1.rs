//! Turns a document of format version 1 into one of version 2. Nothing else knows version 1.
//!
//! Version 1 held bodies inside their nodes, without types, spelled some operations otherwise, and
//! had no derivative rules. The result is verified as any document is, so this checks only what
//! it needs in order to translate.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ferrax_ir::{DType, Dim, Kinds, Literal, Result, Shape, Type, bail, ensure, stop};
use ferrax_trees::Link;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use crate::attribute::{Attribute, read_type};
use crate::document::{
    self as new, Case, Feed, Fetch, FunctionInput, Id, RuleKind, Tensor, tag, tagged,
};
use crate::import::{operation, within};
use crate::size::check_shape;

/// The entry of the weights' metadata that lists the ids of the feeds whose derivatives went
/// through custom rules. The first writers left it out.
pub const CUSTOM_RULES: &str = "ferrax.custom_rules";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Document {
    format: String,
    #[serde(rename = "version")]
    _version: u64,
    save_id: String,
    feeds: Vec<Feed>,
    fetches: Vec<Fetch>,
    tensors: Vec<Tensor>,
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Node {
    op: String,
    inputs: Vec<Json>,
    outputs: Vec<Id>,
    #[serde(default)]
    attributes: Map<String, Json>,
    #[serde(default)]
    tensors: BTreeMap<String, String>,
    #[serde(default)]
    bodies: Vec<Body>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    inputs: Vec<Id>,
    nodes: Vec<Node>,
    outputs: Vec<Json>,
}

/// `ruled` is what [`CUSTOM_RULES`] lists.
pub fn migrate(old: Document, ruled: Option<&BTreeSet<Id>>) -> Result<new::Document> {
    let Document { format, save_id, mut feeds, mut fetches, mut tensors, nodes, .. } = old;
    feeds.iter_mut().for_each(|feed| respell_dtype(&mut feed.dtype));
    tensors.iter_mut().for_each(|tensor| respell_dtype(&mut tensor.dtype));
    for fetch in &mut fetches {
        respell_dtype(&mut fetch.dtype);
        respell_scalar(&mut fetch.value);
    }
    let listed = |tensor: &Tensor| {
        let ty = within(|| format!("`{}`", tensor.name), read_type(&tensor.dtype, &tensor.shape))?;
        Ok((tensor.name.clone(), ty))
    };
    let mut migration = Migration {
        tensors: tensors.iter().map(listed).collect::<Result<_>>()?,
        ..Migration::default()
    };
    let mut types = Types::new();
    for feed in &feeds {
        let ty = within(|| format!("feed `{}`", feed.name), read_type(&feed.dtype, &feed.shape))?;
        ensure!(types.insert(feed.id, ty).is_none(), Value, "feeds: the id {} is taken.", feed.id);
    }
    let nodes = migration.nodes(nodes, &mut types)?;

    // A guard takes over its feed's id, and the feed gets one that is free.
    let (mut guards, mut free) = (Vec::new(), (0..).filter(|id| !types.contains_key(id)));
    for feed in &mut feeds {
        let may_be_ruled = ruled.is_none_or(|ruled| ruled.contains(&feed.id));
        if may_be_ruled && types[&feed.id].dtype.is(Kinds::INEXACT) {
            let guarded = std::mem::replace(&mut feed.id, free.next().expect("a free id"));
            guards.push(migration.guard(feed, &types[&guarded], guarded, ruled.is_some()));
        }
    }
    let Migration { functions, rules, forests, .. } = migration;
    let nodes = [guards, nodes].concat();
    let version = 2;
    Ok(new::Document {
        format,
        version,
        save_id,
        feeds,
        fetches,
        tensors,
        nodes,
        functions,
        rules,
        forests,
    })
}

fn respell_dtype(dtype: &mut Json) {
    if dtype == "threefry_key" {
        *dtype = json!("key<fry>");
    }
}

fn respell_scalar(value: &mut Json) {
    value.get_mut("dtype").map(respell_dtype);
}

/// In version 2, a value says by itself whether it is a size or a float.
fn respell_attribute(key: &str, value: &mut Json) {
    match (key, &mut *value) {
        ("dtype", _) => respell_dtype(value),
        ("scale" | "weight", _) => *value = json!({tag::FLOAT: value.take()}),
        ("shape" | "starts" | "window", Json::Array(sizes)) => {
            sizes.iter_mut().for_each(|size| respell_attribute("size", size));
        }
        ("size" | "length", Json::String(_) | Json::Object(_)) => {
            *value = json!({tag::SIZE: value.take()});
        }
        _ => {}
    }
}

/// The operation and the attributes for a `kind` of `factorize`.
fn factorization(kind: &Json) -> Result<(&'static str, Json)> {
    let svd = |vectors, full| ("svd", json!({"vectors": vectors, "full_matrices": full}));
    let eig = |left, right| {
        ("eig", json!({"left_vectors": left, "right_vectors": right, "vector_derivatives": false}))
    };
    Ok(match kind.as_str().unwrap_or_default() {
        "cholesky" => ("cholesky", json!({})),
        "lu" => ("lu", json!({})),
        "qr" => ("geqrf", json!({"pivoting": false})),
        "pivoted_qr" => ("geqrf", json!({"pivoting": true})),
        "reflect" => ("ormqr", json!({"adjoint": false})),
        "reflect_adjoint" => ("ormqr", json!({"adjoint": true})),
        "hessenberg" => ("hessenberg", json!({})),
        "tridiagonal" => ("tridiagonal", json!({})),
        "eigvalsh" => ("eigh", json!({"vectors": false})),
        "eigh" => ("eigh", json!({"vectors": true})),
        "svdvals" => svd(false, false),
        "svd" => svd(true, false),
        "full_svd" => svd(true, true),
        "eigvals" => eig(false, false),
        "eig" => eig(false, true),
        "two_sided_eig" => eig(true, true),
        "schur" => ("schur", json!({})),
        _ => bail!(Value, "expected a kind of factorization, but got {:.80}.", kind.to_string()),
    })
}

fn entries(object: Json) -> Map<String, Json> {
    if let Json::Object(entries) = object { entries } else { Map::new() }
}

/// Of the arrays of one graph. Functions list the types of their inputs, so all must be inferred.
type Types = HashMap<Id, Type>;

#[derive(Default)]
struct Migration {
    tensors: HashMap<String, Type>,
    functions: Vec<new::Function>,
    rules: Vec<new::StoredRule>,
    forests: Vec<new::StoredForest>,
}

impl Migration {
    fn type_of(&self, value: &Json, types: &Types) -> Result<Type> {
        if let Some(id) = value.as_u64() {
            let ty = id.try_into().ok().and_then(|id| types.get(&id)).cloned();
            return ty.map_or_else(|| bail!(Value, "nothing before it has the id {id}."), Ok);
        }
        match tagged(value) {
            Some((tag::TENSOR, Json::String(name))) => self.tensor(name).cloned(),
            _ => Ok(Literal::read(value)?.ty().clone()),
        }
    }

    fn tensor(&self, name: &str) -> Result<&Type> {
        self.tensors.get(name).map_or_else(|| bail!(Value, "there is no tensor `{name}`."), Ok)
    }

    fn types_of(&self, values: &mut [Json], types: &Types) -> Result<Vec<Type>> {
        values.iter_mut().for_each(respell_scalar);
        values.iter().map(|value| self.type_of(value, types)).collect()
    }

    fn nodes(&mut self, nodes: Vec<Node>, types: &mut Types) -> Result<Vec<new::Node>> {
        let translate = |(position, node): (usize, Node)| {
            stop::tick()?;
            let place = format!("node {position} ({})", node.op);
            within(|| place, self.node(node, types))
        };
        nodes.into_iter().enumerate().map(translate).collect()
    }

    fn node(&mut self, old: Node, types: &mut Types) -> Result<new::Node> {
        let Node { op, mut inputs, outputs, attributes, tensors, bodies } = old;
        let operands = self.types_of(&mut inputs, types)?;
        let mut node = new::Node { op, inputs, outputs, attributes };
        let results = if node.op == "forest" {
            ensure!(bodies.is_empty(), Value, "it takes no bodies.");
            vec![self.forest(&mut node, tensors, &operands)?]
        } else {
            ensure!(tensors.is_empty(), Value, "it takes no tensors of its own.");
            match bodies.is_empty() {
                true => plain(&mut node, &operands)?,
                false => self.control_flow(&mut node, bodies, operands)?,
            }
        };
        define(types, &node.outputs, results)?;
        Ok(node)
    }

    /// Moves the bodies into functions, and gives the types of the results.
    fn control_flow(
        &mut self,
        node: &mut new::Node,
        bodies: Vec<Body>,
        mut operands: Vec<Type>,
    ) -> Result<Vec<Type>> {
        let attribute = |key| node.attributes.get(key).unwrap_or(&Json::Null);
        let count = |key| within(|| format!("`{key}`"), usize::read(attribute(key)));
        let mut stacking = None;
        if node.op == "switch" {
            operands.drain(..operands.len().min(1));
        } else if node.op == "scan" {
            let length = within(|| "`length`".into(), Dim::read(attribute("length")))?;
            stacking = Some((count("carries")?, length));
            for ty in operands.iter_mut().skip(count("constants")? + count("carries")?) {
                *ty = ty.with_shape(ty.shape.without(&[0]));
            }
        }
        let (mut functions, mut results) = (Vec::new(), Vec::new());
        for Body { inputs, nodes, mut outputs } in bodies {
            let mut types = Types::new();
            within(|| "a body's inputs".into(), define(&mut types, &inputs, operands.clone()))?;
            let nodes = self.nodes(nodes, &mut types)?;
            results = self.types_of(&mut outputs, &types)?;
            let inputs =
                inputs.iter().zip(&operands).map(|(id, ty)| FunctionInput::new(ty, *id)).collect();
            functions.push(self.function(new::Function { inputs, nodes, outputs }));
        }
        if let Some((carries, length)) = stacking {
            results.iter_mut().skip(carries).for_each(|ty| *ty = ty.stacked(&length));
        }
        node.attributes.iter_mut().for_each(|(key, value)| respell_attribute(key, value));
        let (op, more) = match (node.op.as_str(), &functions[..]) {
            ("scan", [body]) => ("scan", json!({"body": body})),
            ("while", [condition, body]) => {
                ("while", json!({"condition": condition, "body": body}))
            }
            ("switch", branches) => ("cond", json!({"branches": branches})),
            _ => bail!(Value, "it cannot take {} bodies.", functions.len()),
        };
        node.op = op.into();
        node.attributes.extend(entries(more));
        Ok(results)
    }

    fn function(&mut self, function: new::Function) -> Json {
        self.functions.push(function);
        json!({tag::FUNCTION: self.functions.len() - 1})
    }

    /// Moves the trees into the list of forests, and gives the type of the result.
    fn forest(
        &mut self,
        node: &mut new::Node,
        tensors: BTreeMap<String, String>,
        operands: &[Type],
    ) -> Result<Type> {
        let length = |role: &str| {
            let shape = tensors.get(role).and_then(|name| self.tensor(name).ok()).map(|x| &x.shape);
            let length = shape.and_then(|shape| shape.first()?.fixed());
            length.map_or_else(
                || bail!(Value, "a forest has no vector `{role}`."),
                Ok::<_, ferrax_ir::Error>,
            )
        };
        let (trees, outputs) = (length("tree_nodes")?, length("start")?);
        let mut attributes = std::mem::take(&mut node.attributes);
        let (sparse, link) = (attributes.remove("sparse"), attributes.get("link").cloned());
        let rows: Option<Vec<Dim>> = match (sparse.as_ref().and_then(Json::as_bool), operands) {
            (Some(false), [table, ..]) => table.shape.split_last().map(|(_, rows)| rows.to_vec()),
            (Some(true), [_, _, starts, ..]) => starts.shape.first().map(|n| vec![n - &Dim::ONE]),
            _ => None,
        };
        let known = link.as_ref().and_then(Json::as_str).and_then(Link::from_name);
        let Some((rows, width)) = rows.zip(known.map(|link| link.width(outputs))) else {
            bail!(Value, "its `link`, its `sparse` or its inputs are not those of a forest.")
        };
        let forest = json!({tag::FOREST: self.forests.len()});
        node.attributes = entries(
            json!({"forest": forest, "start": 0, "stop": trees, "link": link, "sparse": sparse}),
        );
        self.forests.push(new::StoredForest { attributes, tensors });
        let shape: Shape = rows.into_iter().chain((width > 1).then(|| width.into())).collect();
        Ok(Type::new(DType::F32, shape))
    }

    /// A node that passes `feed` on as `guarded`, and refuses its derivative: the operations that
    /// are left might give another than the rules did.
    fn guard(&mut self, feed: &Feed, ty: &Type, guarded: Id, is_recorded: bool) -> new::Node {
        let why = if is_recorded {
            "it may pass through custom derivatives, your own or those of functions such as \
             softplus and linalg.solve, which the ferrax that wrote it did not save."
        } else {
            "its files do not record whether the original had custom derivatives, which the ferrax \
             that wrote them did not save."
        };
        let name = &feed.name;
        let message = format!(
            "this loaded Program cannot be differentiated by the feed `{name}`: {why}\n\
             Fix: save the original again, or differentiate program.without_custom_rules(). That \
             goes through the operations alone, which is wrong only where a rule differed."
        );
        let input = |id| FunctionInput::new(ty, id);
        let same = new::Function { inputs: vec![input(0)], nodes: vec![], outputs: vec![json!(0)] };
        let attributes =
            json!({"body": self.function(same), "rule": {tag::RULE: self.rules.len()}});
        let call = |from: Id, to| new::Node {
            op: "custom_call".into(),
            inputs: vec![json!(from)],
            outputs: vec![to],
            attributes: entries(attributes.clone()),
        };
        let refusal = new::Node {
            op: "no_derivative".into(),
            inputs: vec![json!(1)],
            outputs: vec![3],
            attributes: entries(json!({"message": message})),
        };
        let case = Case { takes: vec![0], gives: vec![0], function: self.functions.len() };
        self.function(new::Function {
            inputs: vec![input(0), input(1)],
            nodes: vec![call(0, 2), refusal],
            outputs: vec![json!(2), json!(3)],
        });
        let mut sizes = BTreeSet::new();
        ty.shape.iter().for_each(|dim| dim.collect_names(&mut sizes));
        let sizes = sizes.iter().map(|name| name.to_string()).collect();
        let (name, kind) = (name.clone(), RuleKind::Jvp);
        self.rules.push(new::StoredRule { name, kind, sizes, cases: vec![case] });
        call(feed.id, guarded)
    }
}

/// Translates an operation without bodies, and gives the types of its results.
fn plain(node: &mut new::Node, operands: &[Type]) -> Result<Vec<Type>> {
    node.attributes.iter_mut().for_each(|(key, value)| respell_attribute(key, value));
    if node.op == "size" {
        node.op = "dim_size".into();
    } else if node.op == "factorize" {
        let kind = node.attributes.remove("kind").unwrap_or_default();
        let (op, attributes) = factorization(&kind)?;
        node.op = op.into();
        node.attributes.extend(entries(attributes));
        // The left vectors came last.
        if kind == "two_sided_eig" && node.outputs.len() == 3 {
            node.outputs.swap(1, 2);
        }
    }
    let op = operation(node, |kind, _| bail!(Value, "version 1 has no {kind}s."))?;
    op.infer(&operands.iter().collect::<Vec<_>>())
}

fn define(types: &mut Types, ids: &[Id], results: Vec<Type>) -> Result<()> {
    let (named, count) = (ids.len(), results.len());
    ensure!(named == count, Value, "it gives {named} ids to {count} arrays.");
    for (id, ty) in ids.iter().zip(results) {
        check_shape(&ty.shape)?;
        ensure!(types.insert(*id, ty).is_none(), Value, "the id {id} is taken.");
    }
    Ok(())
}
