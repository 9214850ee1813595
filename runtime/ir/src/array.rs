//! What operations take and give: a constant, a concrete value, a traced symbol or a ref.

use std::sync::Arc;

use crate::context::{Role, Trace};
use crate::refs::Ref;
use crate::stack::ChainLink;
use crate::{DType, Error, Label, Literal, Number, Result, Shape, Site, Type, Value, Var};

#[derive(Clone)]
pub enum Array {
    Literal(Literal),
    Value(Value),
    Symbol(Symbol),
    /// A ref that is an input of a Program, or that vmap maps over, is a `Symbol` instead.
    Ref(Ref),
}

/// A tangent or cotangent. `None` is a zero that costs nothing.
pub type Tangent = Option<Array>;

impl Array {
    pub fn literal(number: impl Into<Number>, dtype: DType) -> Self {
        Self::Literal(Literal::new(number, dtype, false))
    }

    /// A constant of this array's dtype, weak so that it leaves the weakness of results alone.
    pub fn scalar_like(&self, number: impl Into<Number>) -> Self {
        Self::Literal(Literal::new(number, self.dtype(), self.dtype() != DType::Bool))
    }

    #[inline]
    pub fn ty(&self) -> &Type {
        match self {
            Self::Literal(literal) => literal.ty(),
            Self::Value(value) => value.ty(),
            Self::Symbol(symbol) => &symbol.0.ty,
            Self::Ref(cell) => cell.ty(),
        }
    }

    pub fn dtype(&self) -> DType {
        self.ty().dtype
    }

    pub fn shape(&self) -> &Shape {
        &self.ty().shape
    }

    pub fn rank(&self) -> usize {
        self.ty().rank()
    }

    #[inline]
    pub fn into_value(self) -> Result<Value> {
        match self {
            Self::Literal(literal) => Value::from_literal(&literal),
            Self::Value(value) => Ok(value),
            Self::Symbol(symbol) => Err(symbol.escaped()),
            Self::Ref(cell) => Err(cell.not_an_array()),
        }
    }

    /// Quicker than asking its type, which every operation would pay for.
    #[inline]
    pub fn is_ref(&self) -> bool {
        match self {
            Self::Literal(_) | Self::Value(_) => false,
            Self::Symbol(symbol) => symbol.0.ty.is_ref,
            Self::Ref(_) => true,
        }
    }

    /// What tells a symbol or a ref from all others that are alive.
    pub fn identity(&self) -> Option<usize> {
        match self {
            Self::Symbol(symbol) => Some(symbol.identity()),
            Self::Ref(cell) => Some(cell.identity()),
            _ => None,
        }
    }

    /// Whether it stays valid after the transformations that are at work have ended.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::Ref(cell) => cell.is_lasting(),
            other => !matches!(other, Self::Symbol(_)),
        }
    }

    /// The array behind any derivatives in progress. It is concrete unless jit or vmap is at work.
    pub fn primal(&self) -> &Self {
        match self {
            Self::Symbol(symbol) => match &symbol.0.payload {
                Payload::Dual { primal, .. } => primal.primal(),
                _ => self,
            },
            _ => self,
        }
    }

    /// What this array carries for `trace`, if it belongs to it.
    pub(crate) fn payload(&self, trace: &Arc<Trace>) -> Option<&Payload> {
        match self {
            Self::Symbol(symbol) if Arc::ptr_eq(&symbol.0.trace, trace) => Some(&symbol.0.payload),
            _ => None,
        }
    }
}

impl From<Value> for Array {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

pub(crate) enum Payload {
    /// A variable of the Program being built.
    Var(Var),
    Dual {
        primal: Array,
        tangent: Array,
    },
    Batch {
        /// All of them, along a leading axis.
        examples: Array,
        /// They are equal, and are kept apart only because their derivatives may not be.
        is_repeated: bool,
    },
}

struct Traced {
    ty: Type,
    trace: Arc<Trace>,
    payload: Payload,
    site: Site,
}

/// An array that a transformation is watching.
#[derive(Clone)]
pub struct Symbol(Arc<ChainLink<Traced>>);

impl Symbol {
    pub(crate) fn make(trace: &Arc<Trace>, ty: Type, payload: Payload, site: &Site) -> Array {
        Array::Symbol(Self(Arc::new(ChainLink::new(Traced {
            ty,
            trace: trace.clone(),
            payload,
            site: site.clone(),
        }))))
    }

    pub(crate) fn trace(&self) -> &Arc<Trace> {
        &self.0.trace
    }

    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    pub fn label(&self) -> &Label {
        &self.0.trace.label
    }

    /// Where the user's code made it.
    pub fn site(&self) -> &Site {
        &self.0.site
    }

    /// Whether it belongs to a [`Graph`](crate::Graph), and not to a transformation.
    pub fn is_open(&self) -> bool {
        matches!(self.0.trace.role, Role::Open(_))
    }

    pub fn has_tangent(&self) -> bool {
        matches!(self.0.payload, Payload::Dual { .. })
    }

    pub fn is_batched(&self) -> bool {
        matches!(self.0.payload, Payload::Batch { .. })
    }

    /// Whether it is batched, but known to be equal for all examples.
    pub fn is_repeated(&self) -> bool {
        matches!(self.0.payload, Payload::Batch { is_repeated: true, .. })
    }

    /// The positions of the traced function's inputs that this depends on, while it is staged.
    pub fn sources(&self) -> Vec<usize> {
        match (&self.0.payload, self.0.trace.stage()) {
            (Payload::Var(var), Some(stage)) => stage.sources(*var),
            _ => Vec::new(),
        }
    }

    /// The error for meeting this symbol where its transformation is not at work.
    pub fn escaped(&self) -> Error {
        Error::Escaped {
            site: self.0.site.clone(),
            ty: self.0.ty.to_string(),
            transformation: self.label().transformation.to_string(),
            function: self.label().function(),
        }
    }
}
