//! Callbacks: calls of a function on the host, which the compiler cannot see into.

use std::sync::Arc;

use crate::host::Host;
use crate::param::Code;
use crate::transform::{Axis, AxisKind, Batched, Dual, Operand, batch};
use crate::{
    Cx, Described, Field, Form, Op, Param, Params, Primitive, Result, Tangent, Type, Value,
    Varying, bail, field, primitive, spelled,
};

pub trait HostFunction: Send + Sync {
    /// Returns arrays of the types in `results`.
    fn call(&self, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>>;
}

/// What a callback does under vmap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallbackBatching {
    Refuse,
    /// One call for each example.
    Sequential,
    /// One call, in which shared operands have a leading axis of size 1.
    ExpandDims,
    /// One call, in which shared operands are repeated for each example.
    BroadcastAll,
    /// As `Sequential`, for input and output: it must run exactly where the function says.
    Io,
    /// As `Io`, where the calls must keep one order. Devices have one, and examples have none.
    Ordered,
    /// One call for each example even if all operands are shared, since it draws random numbers.
    Draw,
}

spelled!(CallbackBatching {
    Refuse: "none",
    Sequential: "sequential",
    ExpandDims: "expand_dims",
    BroadcastAll: "broadcast_all",
    Io: "io",
    Ordered: "ordered",
    Draw: "draw",
});

primitive! {
    Callback("callback") { function: Code<dyn HostFunction>, results: Vec<Type>, effects: bool, batching: CallbackBatching }
}

impl Callback {
    pub(crate) fn is_io(op: &Op) -> bool {
        use CallbackBatching::{Io, Ordered};
        op.downcast::<Self>().is_some_and(|callback| matches!(callback.batching, Io | Ordered))
    }

    pub(crate) fn is_draw(op: &Op) -> bool {
        op.downcast::<Self>().is_some_and(|callback| callback.batching == CallbackBatching::Draw)
    }

    pub(crate) fn pure(&self) -> Self {
        let function = Code::new(self.function.get().clone());
        Self { function, results: self.results.clone(), effects: false, batching: self.batching }
    }
}

impl Primitive for Callback {
    fn infer(&self, _: &[&Type]) -> Result<Vec<Type>> {
        // A declared result may be an operand's type, from inside a `shard_map` that is gone.
        let plain = |ty: &Type| Type { varying: Varying::NONE, ..ty.clone() };
        self.results.iter().map(|ty| ty.shape.check().map(|()| plain(ty))).collect()
    }

    fn run(&self, _: &dyn Host, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        self.function.get().call(operands, results)
    }

    fn has_effects(&self) -> bool {
        self.effects
    }

    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        if !self.results.is_empty() {
            bail!(
                Value,
                "a callback has no derivative.\nFix: give it one with custom_jvp or custom_vjp."
            );
        }
        cx.bind(op, &operands.iter().map(|operand| &operand.primal).collect::<Vec<_>>())?;
        Ok(Vec::new())
    }

    fn transpose(&self, _: &Cx, _: &Op, _: &[Operand], _: &[Tangent]) -> Result<Vec<Tangent>> {
        bail!(
            Value,
            "a callback cannot be transposed.\nFix: give it a reverse rule with custom_vjp."
        )
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let whole = || Self {
            function: Code::new(self.function.get().clone()),
            results: self.results.iter().map(|ty| ty.stacked(&axis.size)).collect(),
            ..*self
        };
        let results = match self.batching {
            CallbackBatching::BroadcastAll => {
                return batch::bind_spread(cx, whole(), axis, operands);
            }
            CallbackBatching::ExpandDims => {
                cx.bind_all(whole(), &super::gather::batched_indices(cx, operands)?)?
            }
            CallbackBatching::Ordered if axis.kind == AxisKind::Examples => bail!(
                Value,
                "vmap cannot map an io_callback with ordered=True: it would interleave the calls \
                 of different examples.\nFix: use lax.map, or ordered=False."
            ),
            CallbackBatching::Sequential
            | CallbackBatching::Io
            | CallbackBatching::Ordered
            | CallbackBatching::Draw => return batch::bind_each(cx, op, axis, operands),
            CallbackBatching::Refuse => bail!(
                Unsupported,
                "this callback does not say how it works under vmap.\n\
                 Fix: pass vmap_method=\"sequential\", \"expand_dims\" or \"broadcast_all\"."
            ),
        };
        Ok(results.into_iter().map(Batched::mapped).collect())
    }
}

/// Stands in a normalized Program for an `operation` that holds code, which is bound at each run.
/// It goes by that operation's name, so that plans and reports do too.
pub struct Slot {
    pub slot: usize,
    pub operation: &'static str,
    pub results: Vec<Type>,
    pub effects: bool,
}

impl Described for Slot {
    fn name(&self) -> &'static str {
        self.operation
    }

    fn params(&self) -> Params {
        let Self { slot, results, effects, .. } = self;
        vec![
            ("slot", slot.to_param()),
            ("results", results.to_param()),
            ("effects", effects.to_param()),
        ]
    }

    fn rebuild(&self, params: &[(&str, Param)]) -> Result<Op> {
        Ok(Self { results: field(self.operation, "results", params)?, ..*self }.into())
    }
}

impl From<Slot> for Op {
    fn from(slot: Slot) -> Self {
        Self::Shared(Arc::new(slot))
    }
}

impl Primitive for Slot {
    fn infer(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(self.results.clone())
    }

    fn form(&self) -> Form<'_> {
        Form::Opaque { slot: self.slot }
    }

    fn has_effects(&self) -> bool {
        self.effects
    }

    fn batch(&self, _: &Cx, _: &Op, _: &Axis, _: &[Batched]) -> Result<Vec<Batched>> {
        bail!(Unsupported, "a normalized Program cannot be transformed.")
    }
}
