//! From a Program to a document.

use ferrax_formats::Cause;
use ferrax_ir::host::Host;
use ferrax_ir::primitives::{Barrier, Callback};
use ferrax_ir::{Atom, Closed, Equation, Program, Result, Value, Var, bail, inline_bodies};
use ferrax_runtime::Runtime;
use serde_json::{Value as Json, json};

use crate::attribute::Attribute;
use crate::document::{Body, Document, FORMAT, Feed, Fetch, Id, Node, Tensor, VERSION};
use crate::{Model, import, opaque, operations};

/// The document, and the arrays that it names.
pub fn document(model: &Model) -> Result<(Document, Vec<(String, Value)>), Cause> {
    let mut writer = Writer::default();
    let graph = writer.model(model.program()).map_err(import::invalid)?;
    let feed = |((name, ty), id): ((&str, ferrax_ir::Type), Id)| Feed {
        name: name.into(),
        dtype: ty.dtype.write(),
        shape: ty.shape.write(),
        id,
    };
    let fetch = |((name, ty), value): ((&str, ferrax_ir::Type), Json)| Fetch {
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

#[derive(Default)]
struct Writer {
    tensors: Vec<(String, Value)>,
}

/// What each variable of one Program is called in the file.
struct Scope {
    operands: Vec<Json>,
    ids: Id,
}

impl Scope {
    fn define(&mut self, var: &Var) -> Id {
        self.operands[var.index()] = json!(self.ids);
        self.ids += 1;
        self.ids - 1
    }

    fn read(&self, atoms: &[Atom]) -> Vec<Json> {
        let read = |atom: &Atom| match atom {
            Atom::Var(var) => self.operands[var.index()].clone(),
            Atom::Literal(literal) => literal.write(),
        };
        atoms.iter().map(read).collect()
    }
}

impl Writer {
    fn model(&mut self, closed: &Closed) -> Result<Body> {
        let program = inline_bodies(&closed.program)?;
        import::check_depth(program.depth())?;
        let mut constants = Vec::new();
        for array in &closed.captured {
            constants.push(json!({"tensor": self.tensor(array.clone().into_value()?)}));
        }
        self.body(&program, constants)
    }

    fn tensor(&mut self, value: Value) -> String {
        let name = format!("tensor_{}", self.tensors.len());
        self.tensors.push((name.clone(), value));
        name
    }

    /// `constants` stand for the leading inputs.
    fn body(&mut self, program: &Program, constants: Vec<Json>) -> Result<Body> {
        let mut scope = Scope { operands: vec![Json::Null; program.types.len()], ids: 0 };
        let (captured, own) = program.inputs.split_at(constants.len());
        captured.iter().zip(constants).for_each(|(var, json)| scope.operands[var.index()] = json);
        let (inputs, mut nodes) = (own.iter().map(|var| scope.define(var)).collect(), Vec::new());
        for equation in &program.equations {
            Runtime.poll()?;
            let inputs = scope.read(&equation.inputs);
            // A barrier guides the compiler, and changes no value.
            if equation.op.downcast::<Barrier>().is_some() {
                let pairs = equation.outputs.iter().zip(inputs);
                pairs.for_each(|(var, json)| scope.operands[var.index()] = json);
                continue;
            }
            let outputs = equation.outputs.iter().map(|var| scope.define(var)).collect();
            nodes.push(Node { inputs, outputs, ..self.operation(equation)? });
        }
        Ok(Body { inputs, nodes, outputs: scope.read(&program.outputs) })
    }

    fn operation(&mut self, Equation { op, site, .. }: &Equation) -> Result<Node> {
        if op.downcast::<Callback>().is_some() {
            bail!(
                Value,
                "{site}a callback cannot be saved, since a model runs without Python.\n\
                     Fix: leave pure_callback, io_callback, debug.print and debug.callback out of \
                     what the fetches need, and give nn.init a key."
            )
        }
        if let Some((name, (attributes, arrays))) = opaque::describe(op)? {
            let tensors = arrays.into_iter().map(|(role, array)| (role.into(), self.tensor(array)));
            let tensors = tensors.collect();
            return Ok(Node { op: name.into(), attributes, tensors, ..Node::default() });
        }
        let Some((name, attributes)) = operations::describe(op) else {
            // What cannot be saved mostly cannot run either, and knows why.
            op.inline()?;
            bail!(Value, "{site}the operation `{}` cannot be saved.", op.name())
        };
        let bodies = op.programs().into_iter().map(|body| self.body(body, Vec::new()));
        let bodies = bodies.collect::<Result<_>>()?;
        Ok(Node { op: name.into(), attributes, bodies, ..Node::default() })
    }
}
