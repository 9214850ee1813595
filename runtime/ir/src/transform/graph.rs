//! Programs that are built one statement at a time, outside any traced function.
//!
//! Their symbols lie beneath the whole stack of transformations. An operation that reaches the
//! bottom with one among its operands is written into that symbol's Program, and the rest run.

use std::sync::Arc;

use super::stage::stage_of;
use super::{Closed, Stage, StageCell, replay};
use crate::array::Payload;
use crate::context::{Role, Trace};
use crate::{Array, Cx, Label, Op, Result, Type, ensure};

/// A Program that stays open to more inputs and operations.
pub struct Graph(Arc<Trace>);

impl Graph {
    pub fn new(label: Label) -> Self {
        Self(Trace::new(label, Role::Open(StageCell::default())))
    }

    pub fn add_input(&self, cx: &Cx, ty: Type) -> Result<Array> {
        Ok(Stage::inputs(cx, &self.0, &[ty])?.swap_remove(0))
    }

    /// Which input `array` is, if it is one.
    pub fn position(&self, array: &Array) -> Option<usize> {
        let Some(Payload::Var(var)) = array.payload(&self.0) else { return None };
        stage_of(&self.0).program.inputs.iter().position(|input| input == var)
    }

    /// Whether `array` can be a result: it is concrete, or depends on no other graph's inputs.
    pub fn admits(&self, array: &Array) -> bool {
        let Array::Symbol(symbol) = array else { return true };
        symbol.is_open() && (Arc::ptr_eq(symbol.trace(), &self.0) || !has_inputs(symbol.trace()))
    }

    /// All inputs and operations so far, with these results.
    pub fn close(&self, outputs: &[Array]) -> Result<Closed> {
        let outputs: Vec<_> = outputs.iter().map(|x| self.adopt(x)).collect::<Result<_>>()?;
        let copy = stage_of(&self.0).clone();
        Ok(copy.close(&self.0, &outputs))
    }

    /// What was computed from named sizes alone has a graph of its own, and is copied on first
    /// meeting another.
    fn adopt(&self, array: &Array) -> Result<Array> {
        let Array::Symbol(symbol) = array else { return Ok(array.clone()) };
        if Arc::ptr_eq(symbol.trace(), &self.0) {
            return Ok(array.clone());
        }
        Cx::detached().check_visible(array)?;
        ensure!(
            self.admits(array),
            Value,
            "the array {} belongs to another Program.\n\
             Fix: declare all feeds in one Program, or call one Program on the other's arrays.",
            array.ty()
        );
        let source = Self(symbol.trace().clone()).close(std::slice::from_ref(array))?;
        let cx = Cx::detached().enter(&self.0);
        Ok(replay(&cx, &source.program.pruned(&[true]), source.captured)?.swap_remove(0))
    }
}

fn has_inputs(trace: &Trace) -> bool {
    !stage_of(trace).program.inputs.is_empty()
}

/// Whether every operand and every size is known.
#[inline]
pub(crate) fn can_run(op: &Op, operands: &[&Array]) -> bool {
    !operands.iter().any(|operand| matches!(operand, Array::Symbol(_)))
        && (matches!(op, Op::Static(_)) || !op.has_named_size())
}

/// Writes down an operation that has reached the bottom of the stack, and cannot run.
#[cold]
pub(crate) fn bind(cx: &Cx, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
    operands.iter().try_for_each(|operand| cx.check_visible(operand))?;
    let traces = operands.iter().filter_map(|operand| match operand {
        Array::Symbol(symbol) => Some(symbol.trace()),
        _ => None,
    });
    let host = traces.max_by_key(|trace| {
        let stage = stage_of(trace);
        (stage.program.inputs.len(), stage.program.equations.len())
    });
    let graph = host.cloned().map_or_else(|| Graph::new(Label::internal()), Graph);
    let operands: Vec<_> = operands.iter().map(|x| graph.adopt(x)).collect::<Result<_>>()?;
    cx.enter(&graph.0).bind_all(op.clone(), &operands)
}
