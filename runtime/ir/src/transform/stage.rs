//! Staging: running a function on symbols to write down a Program, and replaying one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use crate::array::Payload;
use crate::context::{Role, Trace};
use crate::prune::mark;
use crate::{
    Array, Atom, Cx, KeyBytes, Label, Literal, Op, Program, Result, Site, Symbol, Type, Var,
    Varying,
};

/// A Program together with what its function captured. Its inputs are `captured`, then the
/// function's own.
#[derive(Clone)]
pub struct Closed {
    pub program: Arc<Program>,
    pub captured: Vec<Array>,
}

impl Closed {
    /// Whether it stays valid after the enclosing transformations end.
    pub fn is_concrete(&self) -> bool {
        self.captured.iter().all(Array::is_lasting)
    }

    pub fn operands(&self, arguments: impl IntoIterator<Item = Array>) -> Vec<Array> {
        self.captured.iter().cloned().chain(arguments).collect()
    }
}

/// A Program under construction.
#[derive(Clone, Default)]
pub(crate) struct Stage {
    pub program: Program,
    captured: Vec<(Var, Array)>,
    /// By identity. `captured` keeps the addresses from being reused.
    slots: FxHashMap<Box<KeyBytes>, Var>,
}

#[derive(Default)]
pub(crate) struct StageCell(Mutex<Stage>);

impl StageCell {
    pub fn lock(&self) -> MutexGuard<'_, Stage> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn stage_of(trace: &Trace) -> MutexGuard<'_, Stage> {
    trace.stage().expect("a trace that builds a Program")
}

/// A trace serves every layout along automatic axes. A record is of one run, and keeps whole
/// placements, so that each cotangent can go back to the devices that its primal came from.
fn as_known(trace: &Trace, ty: &Type) -> Type {
    if matches!(trace.role, Role::Record(_)) { ty.clone() } else { ty.as_traced() }
}

impl Stage {
    /// Symbols for the inputs of a new trace.
    pub fn inputs(cx: &Cx, trace: &Arc<Trace>, types: &[Type]) -> Result<Vec<Array>> {
        let mut stage = stage_of(trace);
        let input = |ty: &Type| {
            ty.shape.check()?;
            let ty = as_known(trace, ty);
            let var = stage.program.add_input(ty.clone());
            Ok(Symbol::make(trace, ty, Payload::Var(var), cx.site()))
        };
        types.iter().map(input).collect()
    }

    pub fn append(
        below: &Cx,
        trace: &Arc<Trace>,
        op: &Op,
        operands: &[&Array],
    ) -> Result<Vec<Array>> {
        Self::check_captures(below, trace, operands.iter().copied())?;
        let op = match Varying::is_used() {
            true => op.retyped(&operands.iter().map(|x| x.ty()).collect::<Vec<_>>())?,
            false => op.clone(),
        };
        let mut stage = stage_of(trace);
        let inputs = operands.iter().map(|operand| stage.atom(trace, operand)).collect();
        let results = stage.program.push(op, inputs, below.site().clone())?;
        let symbol = |var: Var| {
            let ty = as_known(trace, &stage.program.types[var.index()]);
            stage.program.types[var.index()].set_placement(ty.placement());
            Symbol::make(trace, ty, Payload::Var(var), below.site())
        };
        Ok(results.into_iter().map(symbol).collect())
    }

    pub fn finish(below: &Cx, trace: &Arc<Trace>, outputs: &[Array]) -> Result<Closed> {
        Self::check_captures(below, trace, outputs)?;
        let stage = std::mem::take(&mut *stage_of(trace));
        Ok(stage.close(trace, outputs))
    }

    pub fn close(mut self, trace: &Arc<Trace>, outputs: &[Array]) -> Closed {
        self.program.outputs = outputs.iter().map(|output| self.atom(trace, output)).collect();
        let (vars, captured): (Vec<_>, _) = self.captured.into_iter().unzip();
        self.program.inputs.splice(..0, vars);
        Closed { program: Arc::new(self.program.verified_after("tracing")), captured }
    }

    fn check_captures<'a>(
        below: &Cx,
        trace: &Arc<Trace>,
        arrays: impl IntoIterator<Item = &'a Array>,
    ) -> Result<()> {
        let mut foreign = arrays.into_iter().filter(|array| array.payload(trace).is_none());
        foreign.try_for_each(|array| below.check_visible(array))
    }

    fn atom(&mut self, trace: &Arc<Trace>, array: &Array) -> Atom {
        if let Some(Payload::Var(var)) = array.payload(trace) {
            return Atom::Var(*var);
        }
        let identity = match array {
            Array::Literal(literal) => return Atom::Literal(literal.clone()),
            Array::Value(value) => {
                let ty = value.ty();
                KeyBytes::of((0, value.address(), ty, value.layout(), ty.placement()))
            }
            Array::Symbol(_) | Array::Ref(_) => KeyBytes::of((1, array.identity())),
        };
        Atom::Var(*self.slots.entry(Box::new(identity)).or_insert_with(|| {
            let var = self.program.new_var(array.ty().clone());
            self.captured.push((var, array.clone()));
            var
        }))
    }

    /// The positions of the inputs that `var` depends on. None once the trace has finished.
    pub fn sources(&self, var: Var) -> Vec<usize> {
        let mut needed = vec![false; self.program.types.len().max(var.index() + 1)];
        needed[var.index()] = true;
        for equation in self.program.equations.iter().rev() {
            if equation.outputs.iter().any(|output| needed[output.index()]) {
                mark(&mut needed, &equation.inputs);
            }
        }
        let inputs = self.program.inputs.iter().enumerate();
        inputs.filter(|(_, input)| needed[input.index()]).map(|(position, _)| position).collect()
    }
}

/// Runs `function` on symbols of the given types, and returns all that it did as a Program.
pub fn trace(
    cx: &Cx,
    label: Label,
    types: &[Type],
    function: impl FnOnce(&Cx, Vec<Array>) -> Result<Vec<Array>>,
) -> Result<Closed> {
    let trace = Trace::new(label, Role::Stage(StageCell::default()));
    // The Program may be kept for other callers, so it takes no site from this one.
    let outputs = function(&cx.enter(&trace).at(Site::NONE), Stage::inputs(cx, &trace, types)?)?;
    Stage::finish(cx, &trace, &outputs).map(|closed| closed.without_copies().with_earlier_copies())
}

/// Binds each equation of `program` in turn.
pub fn replay(cx: &Cx, program: &Program, arguments: Vec<Array>) -> Result<Vec<Array>> {
    let constant = |literal: &Literal| Ok(Array::Literal(literal.clone()));
    program.interpret(arguments, constant, |equation, operands| {
        cx.at(equation.site.or(cx.site())).bind_all(equation.op.clone(), &operands)
    })
}
