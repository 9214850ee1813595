//! Builds nodes and functions. An operation is whatever the registry has under its name.

use std::collections::HashMap;
use std::sync::Arc;

use ferrax_ir::host::Host;
use ferrax_ir::{
    Array, Closed, Cx, Field, Label, Literal, Op, Param, Result, bail, ensure, registry, stack,
    trace,
};
use ferrax_runtime::Runtime;
use serde_json::Value as Json;

use super::rules::{Cases, SavedRule};
use super::{Library, Tensors, within};
use crate::attribute::{Attribute, read_param, read_type};
use crate::document::{Id, Node, tag, tagged};
use crate::extent::{check_depth, check_nodes};
use crate::size::check_shape;

const UPGRADE: &str = "Fix: if a newer ferrax saved the model, upgrade to it.";

/// The operation of `node`. `resolve` is as for [`read_param`].
pub fn operation(node: &Node, mut resolve: impl FnMut(&str, usize) -> Result<Param>) -> Result<Op> {
    let (name, mut params) = (&node.op, Vec::new());
    for (key, json) in &node.attributes {
        let param = within(|| format!("`{key}`"), read_param(json, &mut resolve))?;
        params.push((key.as_str(), param));
    }
    let op = match registry::build(name, &params) {
        Ok(op) => op,
        Err(why) if registry::names().contains(&name.as_str()) => {
            bail!(Value, "{:.300}\n{UPGRADE}", why.to_string())
        }
        Err(_) => bail!(Value, "this ferrax has no operation `{name:.100}`.\n{UPGRADE}"),
    };
    // What the operation did not take in, or not whole, might change the meaning.
    let taken = op.params();
    for (key, param) in &params {
        match taken.iter().find(|(own, _)| own == key) {
            Some((_, own)) if own == param => {}
            Some(_) => {
                bail!(Value, "{name} cannot take {key}={:.200}.\n{UPGRADE}", param.to_string())
            }
            None => {
                bail!(Value, "in this ferrax, `{name}` has no attribute `{key:.100}`.\n{UPGRADE}")
            }
        }
    }
    Ok(op)
}

/// The arrays of one graph. A function sees nothing of the graph that uses it.
pub struct GraphScope {
    arrays: HashMap<Id, Array>,
    /// Its nodes so far, counting each use of a function.
    nodes: usize,
}

impl GraphScope {
    pub fn new(ids: &[Id], arrays: Vec<Array>) -> Result<Self> {
        let mut scope = Self { arrays: HashMap::new(), nodes: 0 };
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

pub struct GraphImport<'a> {
    library: &'a Arc<Library>,
    tensors: &'a Tensors,
    /// Each function that has been built, with its count of nodes.
    functions: HashMap<usize, (Closed, usize)>,
    rules: HashMap<usize, Arc<Cases>>,
    /// The function that is being built may use only earlier ones, so none can call itself.
    usable: usize,
    /// The nodes that were made for rules to learn their sizes by, and which the file does not show.
    added: usize,
}

impl<'a> GraphImport<'a> {
    pub fn new(library: &'a Arc<Library>, tensors: &'a Tensors) -> Self {
        let usable = library.functions.len();
        Self {
            library,
            tensors,
            functions: HashMap::new(),
            rules: HashMap::new(),
            usable,
            added: 0,
        }
    }

    /// A function, with its count of nodes.
    pub fn function(&mut self, position: usize) -> Result<(Closed, usize)> {
        ensure!(position < self.usable, Value, "there is no function {position} before it.");
        if !self.functions.contains_key(&position) {
            let outer = std::mem::replace(&mut self.usable, position);
            let built = stack::with_room(0, || self.build(position));
            self.usable = outer;
            self.functions.insert(position, built?);
        }
        Ok(self.functions[&position].clone())
    }

    fn build(&mut self, position: usize) -> Result<(Closed, usize)> {
        let (function, mut nodes) = (&self.library.functions[position], 0);
        let types = function.inputs.iter().map(|input| read_type(&input.dtype, &input.shape));
        let types = within(|| "its inputs".into(), types.collect::<Result<Vec<_>>>())?;
        let closed = trace(&Cx::detached(), Label::internal(), &types, |cx, inputs| {
            let ids: Vec<_> = function.inputs.iter().map(|input| input.id).collect();
            let mut scope = within(|| "its inputs".into(), GraphScope::new(&ids, inputs))?;
            self.nodes(cx, &mut scope, &function.nodes)?;
            // Passing arrays in and out is work too, even where there are no nodes.
            nodes = scope.nodes + 1 + (ids.len() + function.outputs.len()) / 8;
            function.outputs.iter().map(|json| self.value(&scope, json)).collect()
        })?;
        Ok((closed, nodes))
    }

    pub fn value(&self, scope: &GraphScope, json: &Json) -> Result<Array> {
        if let Some(id) = json.as_u64() {
            let array = id.try_into().ok().and_then(|id| scope.arrays.get(&id)).cloned();
            return array.map_or_else(|| bail!(Value, "nothing before it has the id {id}."), Ok);
        }
        let Some((tag::TENSOR, Json::String(name))) = tagged(json) else {
            return Literal::read(json).map(Array::Literal);
        };
        match self.tensors.get(name) {
            Some(value) => Ok(Array::Value(value.clone().with_weak(false))),
            None => bail!(Value, "there is no tensor `{name}`."),
        }
    }

    pub fn nodes(&mut self, cx: &Cx, scope: &mut GraphScope, nodes: &[Node]) -> Result<()> {
        for (position, node) in nodes.iter().enumerate() {
            Runtime.poll()?;
            within(|| format!("node {position} ({})", node.op), self.node(cx, scope, node))?;
        }
        Ok(())
    }

    fn node(&mut self, cx: &Cx, scope: &mut GraphScope, node: &Node) -> Result<()> {
        let operands = node.inputs.iter().map(|json| self.value(scope, json));
        let (mut operands, mut rule) = (operands.collect::<Result<Vec<_>>>()?, None);
        let mut op = operation(node, |kind, position| match kind {
            tag::FUNCTION => {
                let (body, nodes) = self.function(position)?;
                let why = "a body can take a tensor only as one of its inputs";
                ensure!(body.captured.is_empty(), Value, "{why}.");
                scope.nodes = scope.nodes.saturating_add(nodes);
                Ok(body.program.to_param())
            }
            tag::RULE => Ok(rule.insert(self.rule(position)?).clone().into_param()),
            _ => match self.library.forests.get(position) {
                Some(forest) => Ok(forest.clone()),
                None => bail!(Value, "there is no forest {position}."),
            },
        })?;
        scope.nodes = scope.nodes.saturating_add(1);
        check_nodes(scope.nodes)?;
        check_depth(op.depth())?;
        if let Some(rule) = rule {
            let count = operands.len();
            op = rule.attach(cx, &op, &mut operands)?;
            if operands.len() > count {
                let copies = op.programs().into_iter().map(|body| body.equations.len());
                self.added += operands.len() - count + copies.sum::<usize>();
                check_nodes(self.added)?;
            }
        }
        let results = cx.bind_all(op, &operands)?;
        scope.define(&node.outputs, results)
    }

    fn rule(&mut self, position: usize) -> Result<Arc<SavedRule>> {
        ensure!(position < self.library.rules.len(), Value, "there is no rule {position}.");
        let cases =
            self.rules.entry(position).or_insert_with(|| Cases::new(self.library, position));
        Ok(SavedRule::new(cases.clone()))
    }
}
