//! Writes Programs as nodes. Each operation goes under its own name, with its parameters.

use std::collections::HashMap;
use std::ops::Range;

use ferrax_ir::checkify::{Check, without_marks};
use ferrax_ir::host::Host;
use ferrax_ir::placement::without_placements;
use ferrax_ir::primitives::{
    Code, Cond, CustomLinear, Scan, StopGradient, While, without_definitions, without_shard_maps,
};
use ferrax_ir::transform::Policy;
use ferrax_ir::{
    Array, Closed, Equation, Error, Field, Form, Inline, KeyBytes, Kinds, Literal, Op, Param,
    Program, Result, Value, bail, inline_calls,
};
use ferrax_runtime::Runtime;
use ferrax_runtime::ops::ForestPrediction;
use serde_json::{Map, Value as Json, json};

use super::rules::{TracedDerivative, Tracing};
use crate::attribute::{Attribute, write_param};
use crate::document::{Function, FunctionInput, Id, Node, StoredForest, StoredRule, line, tag};
use crate::extent::{check_depth, check_nodes};
use crate::forests;
use crate::policy::kept_kinds;
use crate::size::check_shape;

pub struct GraphExport {
    pub tensors: Vec<(String, Value)>,
    pub functions: Vec<Function>,
    pub rules: Vec<StoredRule>,
    pub forests: Vec<StoredForest>,
    /// Tells an error of the user's code that must end the save from one that need not.
    pub(super) is_stop: fn(&Error) -> bool,
    pub(super) tracing: Tracing,
    /// The length of all functions as text.
    pub(super) bytes: usize,
    /// Of the graph that is being written, counting each use of a function.
    nodes: usize,
    tensor_names: HashMap<KeyBytes, String>,
    function_positions: HashMap<String, usize>,
    forest_positions: HashMap<(Param, Range<usize>), usize>,
}

#[derive(Clone)]
enum WireSource {
    Id(Id),
    Scalar(Literal),
    /// It gets a name when a node takes it.
    Tensor(Value),
}

/// An array of the graph that is being written.
#[derive(Clone)]
struct GraphArray {
    place: WireSource,
    /// Whether it can have a tangent in the loaded model, where only feeds are differentiated.
    varies: bool,
}

impl GraphArray {
    fn constant(place: WireSource) -> Self {
        Self { place, varies: false }
    }
}

#[derive(Default)]
struct NodeList {
    nodes: Vec<Node>,
    ids: Id,
}

impl NodeList {
    fn new_id(&mut self) -> Id {
        self.ids += 1;
        self.ids - 1
    }
}

/// Without dead code, and without the calls of jitted functions, the defined primitives and the
/// meshes, which mean nothing to a reader.
pub(super) fn simplified(program: &Program) -> Result<Program> {
    let plain = without_placements(without_marks(&inline_calls(program)?)?)?;
    without_shard_maps(&without_definitions(&plain.pruned(&vec![true; program.outputs.len()]))?)
}

/// Which inputs of a body of `op` can vary. What a loop carries may come to vary later, and so may
/// any input of a body that is not simply called on the trailing operands.
fn varying_inputs(op: &Op, operands: &[bool], body: &Program) -> Vec<bool> {
    let is_call = op.downcast::<Cond>().is_some() || matches!(op.inline(), Ok(Inline::Body(_)));
    let carried = match (op.downcast::<Scan>(), op.downcast::<While>()) {
        (Some(scan), _) => scan.constants..scan.constants + scan.carries,
        (_, Some(repeat)) => repeat.constants..operands.len(),
        _ if is_call => 0..0,
        _ => return vec![true; body.inputs.len()],
    };
    let trailing = operands.len() - body.inputs.len()..operands.len();
    trailing.map(|at| operands[at] || carried.contains(&at)).collect()
}

impl GraphExport {
    pub fn new(is_stop: fn(&Error) -> bool) -> Self {
        Self {
            tensors: Vec::new(),
            functions: Vec::new(),
            rules: Vec::new(),
            forests: Vec::new(),
            is_stop,
            tracing: Tracing::default(),
            bytes: 0,
            nodes: 0,
            tensor_names: HashMap::new(),
            function_positions: HashMap::new(),
            forest_positions: HashMap::new(),
        }
    }

    pub fn model(&mut self, closed: &Closed) -> Result<Function> {
        let tensor = |array: &Array| Ok(WireSource::Tensor(array.clone().into_value()?));
        let captured = closed.captured.iter().map(tensor).collect::<Result<_>>()?;
        let varying = vec![true; closed.program.inputs.len()];
        self.outermost(&simplified(&closed.program)?, captured, &varying)
    }

    /// The position of the function for one case of a rule. `varying` is for its own inputs.
    pub(super) fn case(&mut self, closed: &Closed, varying: &[bool]) -> Result<usize> {
        // The numbers in a rule's code are written in place, so that equal rules look equal.
        let place = |array: &Array| {
            let value = array.clone().into_value()?;
            Ok(match value.item().filter(|_| array.rank() == 0) {
                Some(number) => WireSource::Scalar(Literal::new(number, array.dtype(), false)),
                None => WireSource::Tensor(self.first_copy(value)),
            })
        };
        let captured = closed.captured.iter().map(place).collect::<Result<_>>()?;
        let function = self.outermost(&closed.program, captured, varying)?;
        Ok(self.position_of(function))
    }

    /// A stored tensor that equals `value`, or else itself. Each trace of a rule makes a new copy of
    /// the NumPy arrays that it uses.
    fn first_copy(&self, value: Value) -> Value {
        let is_stored = self.tensor_names.contains_key(&tensor_key(&value));
        let Some(bytes) = value.as_bytes().filter(|_| !is_stored) else { return value };
        let mut stored = self.tensors.iter().map(|(_, tensor)| tensor);
        let equal = stored.find(|x| x.ty().matches(value.ty()) && x.as_bytes() == Some(bytes));
        equal.cloned().unwrap_or(value)
    }

    fn outermost(
        &mut self,
        program: &Program,
        captured: Vec<WireSource>,
        varying: &[bool],
    ) -> Result<Function> {
        check_depth(program.depth())?;
        self.nodes = 0;
        program.with_room(|| self.function(program, captured, varying))
    }

    fn position_of(&mut self, function: Function) -> usize {
        *self.function_positions.entry(line(&function)).or_insert_with_key(|text| {
            self.bytes += text.len();
            self.functions.push(function);
            self.functions.len() - 1
        })
    }

    /// `captured` stand for the leading inputs, and `varying` is for the rest.
    fn function(
        &mut self,
        program: &Program,
        captured: Vec<WireSource>,
        varying: &[bool],
    ) -> Result<Function> {
        let (mut graph, mut inputs) = (NodeList::default(), Vec::new());
        let mut wires: Vec<_> = captured.into_iter().map(GraphArray::constant).collect();
        for (ty, varies) in program.input_types()[wires.len()..].iter().zip(varying) {
            check_shape(&ty.shape)?;
            let id = graph.new_id();
            inputs.push(FunctionInput::new(ty, id));
            let varies = *varies && ty.dtype.is(Kinds::INEXACT);
            wires.push(GraphArray { place: WireSource::Id(id), varies });
        }
        let results = self.append(&mut graph, program, wires)?;
        Ok(Function { inputs, nodes: graph.nodes, outputs: self.values(&results) })
    }

    fn append(
        &mut self,
        graph: &mut NodeList,
        source: &Program,
        inputs: Vec<GraphArray>,
    ) -> Result<Vec<GraphArray>> {
        let scalar =
            |literal: &Literal| Ok(GraphArray::constant(WireSource::Scalar(literal.clone())));
        source.interpret(inputs, scalar, |equation, operands| {
            Runtime.poll()?;
            let op = &equation.op;
            let varying: Vec<_> = operands.iter().map(|wire| wire.varies).collect();
            self.nodes += 1;
            check_nodes(self.nodes)?;
            let attributes = self.attributes(source, equation, &varying)?;
            let (mut outputs, mut results) = (Vec::new(), Vec::new());
            let passes = varying.contains(&true) && op.downcast::<StopGradient>().is_none();
            for ty in equation.outputs.iter().map(|var| &source.types[var.index()]) {
                check_shape(&ty.shape)?;
                let (id, varies) = (graph.new_id(), passes && ty.dtype.is(Kinds::INEXACT));
                outputs.push(id);
                results.push(GraphArray { place: WireSource::Id(id), varies });
            }
            let inputs = self.values(&operands);
            graph.nodes.push(Node { op: op.name().into(), inputs, outputs, attributes });
            Ok(results)
        })
    }

    fn values(&mut self, wires: &[GraphArray]) -> Vec<Json> {
        let value = |wire: &GraphArray| match &wire.place {
            WireSource::Id(id) => json!(id),
            WireSource::Scalar(literal) => literal.write(),
            WireSource::Tensor(value) => json!({tag::TENSOR: self.tensor(value)}),
        };
        wires.iter().map(value).collect()
    }

    /// A weight that a rule uses too is stored once. `tensors` keeps the addresses in use.
    fn tensor(&mut self, value: &Value) -> String {
        let key = tensor_key(value);
        if !self.tensor_names.contains_key(&key) {
            let name = self.new_tensor(value.clone());
            self.tensor_names.insert(key.clone(), name);
        }
        self.tensor_names[&key].clone()
    }

    fn new_tensor(&mut self, value: Value) -> String {
        let name = format!("tensor_{}", self.tensors.len());
        self.tensors.push((name.clone(), value));
        name
    }

    fn attributes(
        &mut self,
        source: &Program,
        equation: &Equation,
        varying: &[bool],
    ) -> Result<Map<String, Json>> {
        let op = &equation.op;
        if !self.tracing.is_in_rule() {
            check_runs(op)?;
        }
        let (defaults, derivative) = (op.defaults(), TracedDerivative::of(op));
        let forest = op.downcast().map(|prediction| self.forest(prediction)).transpose()?;
        let (mut attributes, mut rule_key) = (forest.unwrap_or_default(), None);
        for (key, param) in op.params().into_iter().filter(|entry| !defaults.contains(entry)) {
            if derivative.is_some() && matches!(param, Param::Code(_)) {
                rule_key = Some(key);
            } else if !attributes.contains_key(key) {
                let mut refer = |param: &Param| self.reference(param, equation, varying);
                attributes.insert(key.into(), write_param(&param, &mut refer)?);
            }
        }
        if let Some((key, derivative)) = rule_key.zip(derivative) {
            let position = self.rule(derivative, source, equation, varying, &attributes)?;
            attributes.insert(key.into(), json!({tag::RULE: position}));
        }
        Ok(attributes)
    }

    fn reference(&mut self, param: &Param, equation: &Equation, varying: &[bool]) -> Result<Json> {
        let op = &equation.op;
        if let Param::Program(body) = param {
            let varying = varying_inputs(op, varying, &body.0);
            let function = self.function(&body.0, Vec::new(), &varying)?;
            Ok(json!({tag::FUNCTION: self.position_of(function)}))
        } else if let Some(policy) = Code::<dyn Policy>::from_param(param) {
            Ok(json!({tag::KEEP: kept_kinds(&**policy.get(), op, self.is_stop)?}))
        } else if Check::is(op) {
            bail!(
                Value,
                "{}a `check` cannot be saved, since a model runs without Python.\n\
                 Fix: use debug_check, which a saved model leaves out.",
                equation.site
            )
        } else {
            bail!(
                Value,
                "{}a callback cannot be saved, since a model runs without Python.\n\
                 Fix: leave pure_callback, io_callback, debug.print and debug.callback out of what \
                 the fetches need, and give nn.init a key.",
                equation.site
            )
        }
    }

    /// Stores the trees that `prediction` uses, and gives the attributes that choose all of those.
    fn forest(&mut self, prediction: &ForestPrediction) -> Result<Map<String, Json>> {
        let trees = prediction.start..prediction.stop;
        let key = (prediction.forest.to_param(), trees.clone());
        if !self.forest_positions.contains_key(&key) {
            let store = |value| self.new_tensor(value);
            let stored = forests::write(prediction.forest.get(), trees.clone(), store)?;
            self.forest_positions.insert(key.clone(), self.forests.len());
            self.forests.push(stored);
        }
        let forest = json!({tag::FOREST: self.forest_positions[&key]});
        let entries = [("forest", forest), ("start", json!(0)), ("stop", json!(trees.len()))];
        Ok(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

fn tensor_key(value: &Value) -> KeyBytes {
    KeyBytes::of((value.address(), value.ty(), value.layout()))
}

/// Some operations make sense only inside a transformation, and know why they cannot run.
fn check_runs(op: &Op) -> Result<()> {
    let is_linear = op.downcast::<CustomLinear>().is_some();
    if is_linear || !op.has_named_size() && matches!(op.form(), Form::Transient) {
        op.inline()?;
    }
    Ok(())
}
