//! Opaque calls: code that the compiler cannot see into.

use std::any::Any;
use std::sync::Arc;

use super::Scan;
use crate::param::{Code, Field, primitive};
use crate::transform::{
    Axis, Batched, Dual, Operand, Recorder, batch, inverted, jvp, merged, owned, picked, types_of,
};
use crate::{
    Array, Cx, Form, Label, Op, Param, Primitive, Result, Tangent, Type, Value, bail, trace,
};

pub trait Opaque: Any + Send + Sync {
    /// Returns arrays of the types in `results`.
    fn call(&self, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>>;

    /// Whether it is a numerical routine, which fails only for want of memory, and takes no longer
    /// than factorizing its operands would.
    fn is_routine(&self) -> bool {
        false
    }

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
    /// The function returns its operands, so every transformation passes through it.
    Identity,
    /// As `Sequential`, for input and output: it must run exactly where the function says.
    Io,
    /// One call for each example even if all operands are shared, since it draws random numbers.
    Draw,
}

impl CallbackBatching {
    const NAMES: [(Self, &str); 7] = [
        (Self::Refuse, "none"),
        (Self::Sequential, "sequential"),
        (Self::ExpandDims, "expand_dims"),
        (Self::BroadcastAll, "broadcast_all"),
        (Self::Identity, "identity"),
        (Self::Io, "io"),
        (Self::Draw, "draw"),
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }
}

impl Field for CallbackBatching {
    fn to_param(&self) -> Param {
        Param::Text(Self::NAMES[*self as usize].1.into())
    }

    fn from_param(param: &Param) -> Option<Self> {
        Self::from_name(&Arc::<str>::from_param(param)?)
    }
}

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

    /// Normalization gives it a [`Slot`].
    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn has_effects(&self) -> bool {
        self.effects
    }

    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        if self.batching == CallbackBatching::Identity {
            let varying = jvp::varying(operands);
            return Ok(jvp::pair_up(
                barrier(cx, &jvp::interleave(cx, operands, &varying)?)?,
                &varying,
            ));
        }
        if !self.results.is_empty() {
            return self.function.get().jvp(cx, operands);
        }
        cx.bind(op, &operands.iter().map(|operand| &operand.primal).collect::<Vec<_>>())?;
        Ok(Vec::new())
    }

    fn split(&self, recorder: &Recorder, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        if self.batching == CallbackBatching::Identity {
            let (unknown, operands) = (recorder.unknown(operands), owned(operands));
            let known = barrier(recorder.cx(), &picked(&operands, &inverted(&unknown)))?;
            return Ok(merged(&unknown, picked(&operands, &unknown), known));
        }
        recorder.record(op, operands)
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
            CallbackBatching::Identity => {
                return Ok(batch::flagged(barrier(cx, &arrays)?, &mapped));
            }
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

struct Identity;

impl Opaque for Identity {
    fn call(&self, operands: Vec<Value>, _: &[Type]) -> Result<Vec<Value>> {
        Ok(operands)
    }
}

/// The same arrays, hidden from the compiler, which can then neither share nor hoist what is
/// computed from them.
pub(super) fn barrier(cx: &Cx, arrays: &[Array]) -> Result<Vec<Array>> {
    let function = Code::new(Arc::new(Identity) as Arc<dyn Opaque>);
    cx.bind_all(
        Callback {
            function,
            results: types_of(arrays),
            effects: false,
            batching: CallbackBatching::Identity,
        },
        arrays,
    )
}

primitive! {
    /// A callback in a normalized Program, whose code is bound when the Program runs.
    Slot("slot") { slot: usize, results: Vec<Type>, effects: bool }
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
