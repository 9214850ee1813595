//! Batching: running a function of one example on many. The examples always lie along axis 0,
//! which keeps the rules short; the compiler turns the moves into index arithmetic.

use std::sync::Arc;

use super::{Derived, inverted, merged, picked, replay, trace, widen};
use crate::array::Payload;
use crate::context::{Role, Trace};
use crate::primitives::{Callback, Scan, bind_apart};
use crate::{Array, Cx, Dim, Label, Op, Program, Result, Symbol, Type, Varying};

/// The axis that a vmap or a `shard_map` maps over.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Axis {
    pub size: Dim,
    pub name: Option<Arc<str>>,
    pub kind: AxisKind,
}

/// What the members of an axis are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum AxisKind {
    Examples,
    Devices,
    /// Types say what [varies](crate::Varying) between them.
    CheckedDevices,
}

impl Axis {
    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
    }

    pub fn is_checked(&self) -> bool {
        self.kind == AxisKind::CheckedDevices
    }

    /// What a type gains from being mapped along this axis.
    pub(crate) fn varying(&self) -> Varying {
        Varying::of(self.name.clone().filter(|_| self.is_checked()))
    }
}

#[derive(Clone)]
pub struct Batched {
    pub array: Array,
    /// Whether `array` has the examples on axis 0. Otherwise it is the same for all.
    pub mapped: bool,
}

impl Batched {
    pub fn mapped(array: Array) -> Self {
        Self { array, mapped: true }
    }

    pub fn shared(array: Array) -> Self {
        Self { array, mapped: false }
    }

    /// The array with the examples on axis 0, repeating a shared one.
    pub fn spread(&self, cx: &Cx, axis: &Axis) -> Result<Array> {
        if self.mapped {
            return Ok(self.array.clone());
        }
        cx.broadcast(&self.array, &self.array.shape().inserted(0, axis.size.clone()))
    }

    pub fn spread_if(&self, cx: &Cx, axis: &Axis, wanted: bool) -> Result<Array> {
        if wanted { self.spread(cx, axis) } else { Ok(self.array.clone()) }
    }

    /// The rank of one example.
    pub fn rank(&self) -> usize {
        self.array.rank() - usize::from(self.mapped)
    }

    /// Pads an example to `rank` axes, so that it broadcasts with the examples kept apart.
    pub fn aligned(&self, cx: &Cx, rank: usize) -> Result<Array> {
        if !self.mapped {
            return Ok(self.array.clone());
        }
        let mut dims = self.array.shape().to_vec();
        dims.splice(1..1, vec![Dim::ONE; rank - self.rank()]);
        cx.reshape(&self.array, dims)
    }

    pub(crate) fn of(trace: &Arc<Trace>, array: &Array) -> Self {
        match array.payload(trace) {
            Some(Payload::Batch { examples, .. }) => Self::mapped(examples.clone()),
            _ => Self::shared(array.clone()),
        }
    }

    pub(crate) fn into_array(self, cx: &Cx, trace: &Arc<Trace>) -> Array {
        let spread = if self.mapped { Spread::Mapped } else { Spread::Shared };
        spread.wrap(cx, trace, self.array)
    }
}

/// How an array varies between the examples of a vmap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Spread {
    Shared,
    /// Mapped, but with equal examples.
    Repeated,
    Mapped,
}

impl Spread {
    pub fn of(trace: &Arc<Trace>, array: &Array) -> Self {
        match array.payload(trace) {
            Some(Payload::Batch { is_repeated: true, .. }) => Self::Repeated,
            Some(Payload::Batch { .. }) => Self::Mapped,
            _ => Self::Shared,
        }
    }

    /// `examples` as the function under `trace` sees them.
    pub fn wrap(self, cx: &Cx, trace: &Arc<Trace>, examples: Array) -> Array {
        if self == Self::Shared {
            return examples;
        }
        let ty = examples.ty().with_shape(&examples.shape()[1..]);
        let payload = Payload::Batch { examples, is_repeated: self == Self::Repeated };
        Symbol::make(trace, ty, payload, cx.site())
    }
}

pub fn mapped_flags(operands: &[Batched]) -> Vec<bool> {
    operands.iter().map(|operand| operand.mapped).collect()
}

pub fn flagged(arrays: Vec<Array>, flags: &[bool]) -> Vec<Batched> {
    arrays.into_iter().zip(flags).map(|(array, &mapped)| Batched { array, mapped }).collect()
}

/// The arrays, each spread if its flag is set.
pub(crate) fn spread_flagged(
    cx: &Cx,
    axis: &Axis,
    operands: &[Batched],
    flags: &[bool],
) -> Result<Vec<Array>> {
    operands.iter().zip(flags).map(|(operand, flag)| operand.spread_if(cx, axis, *flag)).collect()
}

/// The batching rule of an operation that `op` does for all examples when given spread operands.
pub fn bind_spread(
    cx: &Cx,
    op: impl Into<Op>,
    axis: &Axis,
    operands: &[Batched],
) -> Result<Vec<Batched>> {
    let arrays = spread_flagged(cx, axis, operands, &vec![true; operands.len()])?;
    Ok(cx.bind_all(op, &arrays)?.into_iter().map(Batched::mapped).collect())
}

/// The batching rule of an operation that takes one example at a time: a loop.
pub fn bind_each(cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
    let mapped = mapped_flags(operands);
    let arrays: Vec<_> = operands.iter().map(|operand| operand.array.clone()).collect();
    let (examples, shared) = (picked(&arrays, &mapped), picked(&arrays, &inverted(&mapped)));
    let types: Vec<_> = examples.iter().map(|x| x.ty().with_shape(&x.shape()[1..])).collect();
    let body = trace(cx, Label::internal(), &types, |cx, one| {
        cx.bind_all(op.clone(), &merged(&mapped, one, shared))
    })?;
    let results = Scan::bind(cx, &body, 0, axis.size.clone(), false, examples)?;
    Ok(results.into_iter().map(Batched::mapped).collect())
}

pub(crate) fn bind(
    below: &Cx,
    trace: &Arc<Trace>,
    axis: &Axis,
    op: &Op,
    operands: &[&Array],
) -> Result<Vec<Array>> {
    let is_devices = axis.kind != AxisKind::Examples;
    let differs = operands.iter().any(|x| Spread::of(trace, x) == Spread::Mapped)
        || axis.name.as_ref().is_some_and(|name| op.uses_axis(name))
        || op.contains(Callback::is_draw)
        || is_devices && op.has_effects();
    let is_repeated = !differs;
    if is_repeated && operands.iter().all(|operand| operand.payload(trace).is_none()) {
        return below.bind(op, operands);
    }
    // Checked on one example, so that errors show the shapes that the user sees.
    op.infer(&operands.iter().map(|operand| operand.ty()).collect::<Vec<_>>())?;
    let operands: Vec<_> = operands.iter().map(|operand| Batched::of(trace, operand)).collect();
    let apart = if is_devices { bind_apart(below, op, axis, &operands)? } else { None };
    let results = apart.map_or_else(|| op.batch(below, op, axis, &operands), Ok)?;
    let wrap = |result: Batched| match is_repeated && result.mapped {
        true => Spread::Repeated.wrap(below, trace, result.array),
        false => result.into_array(below, trace),
    };
    Ok(results.into_iter().map(wrap).collect())
}

/// Runs `function` once for all the examples in `arguments`.
pub fn vmap(
    cx: &Cx,
    label: Label,
    axis: &Axis,
    arguments: Vec<Batched>,
    function: impl FnOnce(&Cx, Vec<Array>) -> Result<Vec<Array>>,
) -> Result<Vec<Batched>> {
    let trace = Trace::new(label, Role::Batch(axis.clone()));
    let inputs = arguments.into_iter().map(|argument| argument.into_array(cx, &trace)).collect();
    Ok(function(&cx.enter(&trace), inputs)?
        .iter()
        .map(|output| Batched::of(&trace, output))
        .collect())
}

/// `body` for all examples of the flagged inputs. Outputs in `forced` are batched in any case;
/// `forced` may be shorter than the outputs.
pub(crate) fn derive(
    cx: &Cx,
    axis: &Axis,
    body: &Program,
    inputs: &[bool],
    forced: &[bool],
) -> Result<Arc<Derived>> {
    Derived::cached(body, ("batch", axis, inputs, forced), || {
        let batched = |(ty, flag): (Type, &bool)| {
            if *flag { ty.stacked(&axis.size) } else { ty }
        };
        let types: Vec<_> = body.input_types().into_iter().zip(inputs).map(batched).collect();
        let mut flags = Vec::new();
        let closed = trace(cx, Label::internal(), &types, |cx, arrays| {
            let results = vmap(cx, Label::internal(), axis, flagged(arrays, inputs), |cx, x| {
                replay(cx, body, x)
            })?;
            flags = mapped_flags(&results);
            widen(&mut flags, forced);
            spread_flagged(cx, axis, &results, &flags)
        })?;
        Ok(Derived { closed, flags })
    })
}
