//! The stack of transformations, and `bind`, through which every operation passes.
//!
//! A [`Cx`] names one place in the stack. The frame there unwraps the symbols that are its own and
//! runs the primitive's rule on the `Cx` below, which gives higher orders and every nesting.

use std::borrow::Cow;
use std::sync::{Arc, MutexGuard};

use crate::primitives::{bind_eagerly, run_uncompiled};
use crate::stack::{ChainLink, with_room};
use crate::transform::{Axis, Stage, StageCell, batch, graph, jvp, split};
use crate::{Array, Op, Result, Site, bail, refs};

/// The bottom of the stack: computes operations on concrete arrays.
pub trait Evaluator: Sync {
    /// No operand is a symbol.
    fn evaluate(&self, op: &Op, operands: &[&Array], site: &Site) -> Result<Vec<Array>>;

    /// The same where some operands are refs that hold values. It leaves them their new contents.
    fn update(&self, op: &Op, operands: &[&Array], site: &Site) -> Result<Vec<Array>> {
        self.evaluate(op, operands, site)
    }
}

/// Names the function being traced and its inputs. Asked only when a message needs them.
pub trait Subject: Send + Sync {
    fn function(&self) -> String;
    fn input(&self, position: usize) -> String;
}

/// What error messages say of a trace.
#[derive(Clone)]
pub struct Label {
    pub transformation: Cow<'static, str>,
    pub subject: Option<Arc<dyn Subject>>,
}

impl Label {
    /// For traces that run no user's function of their own.
    pub fn internal() -> Self {
        Self { transformation: "a transformation".into(), subject: None }
    }

    pub fn function(&self) -> String {
        self.subject.as_ref().map_or_else(|| "a function".into(), |subject| subject.function())
    }

    pub fn input(&self, position: usize) -> String {
        let unnamed = || format!("input {position}");
        self.subject.as_ref().map_or_else(unnamed, |subject| subject.input(position))
    }
}

pub(crate) enum Role {
    /// Writes every operation into a Program.
    Stage(StageCell),
    /// Writes down what depends on its own symbols, and lets the rest run.
    Record(StageCell),
    /// A [`Graph`](crate::Graph), whose symbols lie beneath every transformation.
    Open(StageCell),
    Jvp,
    Batch(Axis),
    /// A mesh axis of `shard_map`. Operations reach it only where that runs eagerly.
    Devices(Axis),
    /// Runs operations on concrete arrays at once, even while a Program is staged.
    Fold,
    /// Swaps symbols and refs that a custom rule closed over for what now stands in their place.
    StandIn(Vec<(Array, Array)>),
}

pub(crate) struct Trace {
    pub label: Label,
    pub role: Role,
}

impl Trace {
    pub fn new(label: Label, role: Role) -> Arc<Self> {
        Arc::new(Self { label, role })
    }

    pub fn stage(&self) -> Option<MutexGuard<'_, Stage>> {
        match &self.role {
            Role::Stage(stage) | Role::Record(stage) | Role::Open(stage) => Some(stage.lock()),
            _ => None,
        }
    }

    /// What stands in for `array`, or the array itself.
    pub fn stand_in<'a>(&'a self, array: &'a Array) -> &'a Array {
        let (Role::StandIn(pairs), identity @ Some(_)) = (&self.role, array.identity()) else {
            return array;
        };
        let pair = pairs.iter().find(|(original, _)| original.identity() == identity);
        pair.map_or(array, |(_, replacement)| replacement)
    }
}

struct Frame {
    trace: Arc<Trace>,
    below: Option<Arc<ChainLink<Frame>>>,
}

#[derive(Clone)]
pub struct Cx {
    evaluator: &'static dyn Evaluator,
    frame: Option<Arc<ChainLink<Frame>>>,
    site: Site,
}

struct NoEvaluator;

impl Evaluator for NoEvaluator {
    fn evaluate(&self, op: &Op, _: &[&Array], _: &Site) -> Result<Vec<Array>> {
        bail!(Runtime, "cannot run `{}` here: this context only builds Programs.", op.name())
    }
}

impl Cx {
    pub const fn new(evaluator: &'static dyn Evaluator) -> Self {
        Self { evaluator, frame: None, site: Site::NONE }
    }

    /// A context to trace in, which can run nothing.
    pub const fn detached() -> Self {
        Self::new(&NoEvaluator)
    }

    /// Whether operations run at once, with no transformation at work.
    pub fn is_eager(&self) -> bool {
        self.frame.is_none()
    }

    /// A context in which operations on concrete arrays run at once.
    pub fn folding(&self) -> Self {
        self.enter(&Trace::new(Label::internal(), Role::Fold))
    }

    /// The same context, blaming another line.
    pub fn at(&self, site: Site) -> Self {
        Self { evaluator: self.evaluator, frame: self.frame.clone(), site }
    }

    /// The same context, for the operations that make up the derivative of `primitive`.
    pub fn deriving(&self, primitive: &'static str) -> Self {
        let mut cx = self.clone();
        cx.site.1.derivative_of.get_or_insert(primitive);
        cx
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    /// The named axes of the enclosing maps, innermost first.
    pub fn named_axes(&self) -> impl Iterator<Item = &Axis> {
        self.traces().filter_map(|trace| match &trace.role {
            Role::Batch(axis) | Role::Devices(axis) => axis.name.as_ref().map(|_| axis),
            _ => None,
        })
    }

    /// Fails unless the transformation that `array` belongs to is at work here.
    pub fn check_visible(&self, array: &Array) -> Result<()> {
        let is_at_work = |home: &Arc<Trace>| {
            let stands_in = |trace: &Trace| !std::ptr::eq(trace.stand_in(array), array);
            self.traces().any(|trace| Arc::ptr_eq(trace, home) || stands_in(trace))
        };
        match array {
            Array::Symbol(symbol) if !symbol.is_open() && !is_at_work(symbol.trace()) => {
                Err(symbol.escaped())
            }
            Array::Ref(cell) => match cell.stage().filter(|stage| !is_at_work(stage)) {
                Some(stage) => Err(cell.escaped(stage)),
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// Runs an operation on refs at once.
    pub(crate) fn update(&self, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        self.evaluator.update(op, operands, &self.site)
    }

    pub(crate) fn traces(&self) -> impl Iterator<Item = &Arc<Trace>> {
        std::iter::successors(self.frame.as_ref(), |frame| frame.below.as_ref())
            .map(|frame| &frame.trace)
    }

    pub(crate) fn enter(&self, trace: &Arc<Trace>) -> Self {
        let frame = Frame { trace: trace.clone(), below: self.frame.clone() };
        Self {
            evaluator: self.evaluator,
            frame: Some(Arc::new(ChainLink::new(frame))),
            site: self.site.clone(),
        }
    }

    /// The innermost trace, and the context below it.
    pub(crate) fn top(&self) -> Option<(&Arc<Trace>, Self)> {
        let frame = self.frame.as_ref()?;
        let below =
            Self { evaluator: self.evaluator, frame: frame.below.clone(), site: self.site.clone() };
        Some((&frame.trace, below))
    }

    pub fn bind(&self, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        match op.depth() {
            0 if self.is_eager() => self.dispatch(op, operands),
            depth => with_room(depth, || self.dispatch(op, operands)),
        }
    }

    fn dispatch(&self, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        if operands.iter().any(|operand| operand.is_ref())
            && let Some(results) = refs::bind(self, op, operands)?
        {
            return Ok(results);
        }
        let Some((trace, below)) = self.top() else {
            if !graph::can_run(op, operands) {
                return graph::bind(self, op, operands);
            }
            let results = self.evaluator.evaluate(op, operands, &self.site);
            return results.or_else(|error| run_uncompiled(self, op, operands, error));
        };
        match &trace.role {
            Role::Stage(_) | Role::Open(_) => Stage::append(&below, trace, op, operands),
            Role::Record(_) => split::bind(&below, trace, op, operands),
            Role::Jvp => jvp::bind(&below, trace, op, operands),
            Role::Batch(axis) => batch::bind(&below, trace, axis, op, operands),
            Role::Devices(axis) => bind_eagerly(&below, trace, axis, op, operands),
            Role::Fold => {
                let is_traced = !graph::can_run(op, operands);
                let mut names = self.named_axes().flat_map(|axis| &axis.name);
                if is_traced || names.any(|name| op.uses_axis(name)) {
                    return below.bind(op, operands);
                }
                self.evaluator.evaluate(op, operands, &self.site)
            }
            Role::StandIn(_) => {
                let swapped: Vec<_> =
                    operands.iter().map(|operand| trace.stand_in(operand)).collect();
                below.bind(op, &swapped)
            }
        }
    }

    /// [`bind`](Self::bind), for operands that are held by value.
    pub fn bind_all(&self, op: impl Into<Op>, operands: &[Array]) -> Result<Vec<Array>> {
        self.bind(&op.into(), &operands.iter().collect::<Vec<_>>())
    }

    /// [`bind`](Self::bind), for an operation with one result.
    pub fn apply(&self, op: impl Into<Op>, operands: &[&Array]) -> Result<Array> {
        Ok(self.bind(&op.into(), operands)?.swap_remove(0))
    }
}
