//! Opaque calls: code that the compiler cannot see into.

use std::any::Any;
use std::sync::Arc;

use super::Scan;
use crate::host::Host;
use crate::param::Code;
use crate::transform::{Axis, Batched, Dual, Operand, batch, inverted, merged, picked};
use crate::{
    Cx, Form, Label, Op, Primitive, Result, Tangent, Type, Value, bail, primitive, spelled, trace,
};

pub trait Opaque: Any + Send + Sync {
    /// Returns arrays of the types in `results`.
    fn call(&self, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>>;

    /// As [`Primitive::jvp`], for code that knows its own derivative.
    fn jvp(&self, _: &Cx, _: &[Dual]) -> Result<Vec<Dual>> {
        bail!(
            Value,
            "a callback has no derivative.\nFix: give it one with custom_jvp or custom_vjp."
        )
    }

    /// As [`Primitive::transpose`], for code that is linear.
    fn transpose(&self, _: &Cx, _: &[Operand], _: &[Tangent]) -> Result<Vec<Tangent>> {
        bail!(
            Value,
            "a callback cannot be transposed.\nFix: give it a reverse rule with custom_vjp."
        )
    }

    /// As [`Primitive::batch`], where the code knows a better way than its [`CallbackBatching`].
    fn batch(&self, _: &Cx, _: &Axis, _: &[Batched]) -> Result<Option<Vec<Batched>>> {
        Ok(None)
    }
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
    /// One call for each example even if all operands are shared, since it draws random numbers.
    Draw,
}

spelled!(CallbackBatching {
    Refuse: "none",
    Sequential: "sequential",
    ExpandDims: "expand_dims",
    BroadcastAll: "broadcast_all",
    Io: "io",
    Draw: "draw",
});

primitive! {
    Callback("callback") { function: Code<dyn Opaque>, results: Vec<Type>, effects: bool, batching: CallbackBatching }
}

impl Callback {
    pub(crate) fn is_io(op: &Op) -> bool {
        op.downcast::<Self>().is_some_and(|callback| callback.batching == CallbackBatching::Io)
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
        self.results.iter().map(|ty| ty.shape.check().map(|()| ty.clone())).collect()
    }

    fn run(&self, _: &dyn Host, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        self.function.get().call(operands, results)
    }

    fn has_effects(&self) -> bool {
        self.effects
    }

    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        if !self.results.is_empty() {
            return self.function.get().jvp(cx, operands);
        }
        cx.bind(op, &operands.iter().map(|operand| &operand.primal).collect::<Vec<_>>())?;
        Ok(Vec::new())
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        self.function.get().transpose(cx, operands, cotangents)
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        if let Some(results) = self.function.get().batch(cx, axis, operands)? {
            return Ok(results);
        }
        let mapped = batch::mapped_flags(operands);
        let arrays: Vec<_> = operands.iter().map(|operand| operand.array.clone()).collect();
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
            CallbackBatching::Sequential | CallbackBatching::Io | CallbackBatching::Draw => {
                let (examples, shared) =
                    (picked(&arrays, &mapped), picked(&arrays, &inverted(&mapped)));
                let types: Vec<_> =
                    examples.iter().map(|x| x.ty().with_shape(&x.shape()[1..])).collect();
                let body = trace(cx, Label::internal(), &types, |cx, one| {
                    cx.bind_all(op.clone(), &merged(&mapped, one, shared))
                })?;
                Scan::bind(cx, &body, 0, axis.size.clone(), false, examples)?
            }
            CallbackBatching::Refuse => bail!(
                Unsupported,
                "this callback does not say how it works under vmap.\n\
                 Fix: pass vmap_method=\"sequential\", \"expand_dims\" or \"broadcast_all\"."
            ),
        };
        Ok(results.into_iter().map(Batched::mapped).collect())
    }
}

primitive! {
    @unlisted
    /// Stands in a normalized Program for an `operation` that holds code, which is bound at each run.
    Slot("slot") { slot: usize, operation: Arc<str>, results: Vec<Type>, effects: bool }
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
