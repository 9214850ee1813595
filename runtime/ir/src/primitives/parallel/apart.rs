//! Work that each device does by itself, where batching would serve badly.
//!
//! A batched `while` runs as long as its slowest device, and rounds otherwise than the same code on
//! one. A callback must see one device's block. So code that has either, and no collective, stays as
//! it is, and is run once for each device: loops on threads of their own, and callbacks in order.

use std::sync::Arc;

use super::collective::{AxisIndex, is_collective};
use super::indices::{bind_given, indexed_axes, is_index};
use crate::host::Host;
use crate::op::Pruned;
use crate::primitives::{Call, Callback, Code, Cond, While};
use crate::transform::{Axis, Batched, bind_each, mapped_flags, picked};
use crate::{
    Combine, Cx, DType, Dim, Label, Op, Primitive, Program, Result, Type, Value, bail, primitive,
    row_major, trace,
};

/// Batches `op` along a mesh axis, if it is to run apart.
pub(crate) fn bind_apart(
    cx: &Cx,
    op: &Op,
    axis: &Axis,
    operands: &[Batched],
) -> Result<Option<Vec<Batched>>> {
    let is_loop = |op: &Op| op.downcast::<While>().is_some() || Apart::is(op);
    // One device may be a GPU, and has nothing to wait for.
    let loops = axis.size != Dim::ONE && op.contains(is_loop);
    let calls_back = op.contains(|op| op.downcast::<Callback>().is_some());
    if !(loops || calls_back) {
        return Ok(None);
    }
    if op.contains(|op| is_collective(op) && !is_index(op)) {
        let may_differ = op.downcast::<Cond>().is_some() && operands[0].mapped;
        return (calls_back && may_differ).then(|| bind_agreed(cx, op, axis, operands)).transpose();
    }
    if op.contains(is_index) {
        return bind_with_indices(cx, op, axis, operands);
    }
    if !loops {
        return bind_each(cx, op, axis, operands).map(Some);
    }
    let types = block_types(operands);
    let body = trace(cx, Label::internal(), &types, |cx, x| cx.bind_all(op.clone(), &x))?.program;
    let apart =
        Apart { body: Code::new(body), size: axis.size.clone(), mapped: mapped_flags(operands) };
    let arrays: Vec<_> = operands.iter().map(|x| x.array.clone()).collect();
    Ok(Some(cx.bind_all(apart, &arrays)?.into_iter().map(Batched::mapped).collect()))
}

fn block_types(operands: &[Batched]) -> Vec<Type> {
    let block = |x: &Batched| x.array.ty().with_shape(&x.array.shape()[usize::from(x.mapped)..]);
    operands.iter().map(block).collect()
}

/// As [`bind_apart`], with an operand in place of each `axis_index`.
fn bind_with_indices(
    cx: &Cx,
    op: &Op,
    axis: &Axis,
    operands: &[Batched],
) -> Result<Option<Vec<Batched>>> {
    let names = indexed_axes(op);
    let index = |name: &Arc<str>| match axis.is_named(name) {
        true => cx.positions(&axis.size, 0, 1).map(Batched::mapped),
        false => {
            cx.apply(AxisIndex { axis: name.clone(), checked: false }, &[]).map(Batched::shared)
        }
    };
    let mut all = names.iter().map(index).collect::<Result<Vec<_>>>()?;
    all.extend_from_slice(operands);
    let body = trace(cx, Label::internal(), &block_types(&all), |cx, mut indices| {
        let operands = indices.split_off(names.len());
        bind_given(cx, op, operands, &names.iter().cloned().zip(indices).collect())
    })?;
    let call: Op = Call::new(body.program).into();
    if call.contains(is_index) { Ok(None) } else { bind_apart(cx, &call, axis, &all) }
}

/// Batches a `cond` that has a collective. Its devices nearly always agree, and then the callbacks
/// of the other branches must not run.
fn bind_agreed(cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
    let branch = |index: Batched| {
        trace(cx, Label::internal(), &[], |cx, _| {
            let results = op.batch(cx, op, axis, &[&[index], &operands[1..]].concat())?;
            results.iter().map(|result| result.spread(cx, axis)).collect()
        })
    };
    let extreme = |combine| cx.reduce(&operands[0].array, vec![0], combine);
    let (least, greatest) = (extreme(Combine::Min)?, extreme(Combine::Max)?);
    let differs = cx.convert(&cx.sub(&greatest, &least)?, DType::Bool, false)?;
    let branches = [&branch(Batched::shared(least))?, &branch(operands[0].clone())?];
    let results = Cond::bind(cx, &cx.convert(&differs, DType::I32, false)?, &branches, Vec::new())?;
    Ok(results.into_iter().map(Batched::mapped).collect())
}

primitive! {
    @unlisted
    /// Runs `body` on each row of the operands that are `mapped`, and stacks its results.
    Apart("per_device") { body: Code<Program>, size: Dim, mapped: Vec<bool> }
}

impl Apart {
    pub(super) fn is(op: &Op) -> bool {
        op.downcast::<Self>().is_some()
    }
}

impl Primitive for Apart {
    fn infer(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(self.body.get().output_types().iter().map(|ty| ty.stacked(&self.size)).collect())
    }

    fn decomposes(&self, _: &crate::Target, _: &[&Type]) -> bool {
        false
    }

    fn has_effects(&self) -> bool {
        self.body.get().has_effects()
    }

    fn run(&self, host: &dyn Host, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        let operands = operands.into_iter().map(|x| host.dense(x)).collect::<Result<Vec<_>>>()?;
        let block = |device: usize, x: &Value, mapped: bool| {
            if !mapped {
                return Ok(x.clone());
            }
            let ty = x.ty().with_shape(&x.ty().shape[1..]);
            x.view(ty.clone(), (device * ty.elements()) as isize, &row_major(&ty.shape.sizes()))
        };
        let inputs = (0..self.size.fixed().expect("a fixed size")).map(|device| {
            operands.iter().zip(&self.mapped).map(|(x, mapped)| block(device, x, *mapped)).collect()
        });
        let outputs = host.run_each(self.body.get(), inputs.collect::<Result<_>>()?)?;
        let stack = |(position, ty): (usize, &Type)| {
            let mut bytes = Vec::with_capacity(ty.bytes());
            for own in &outputs {
                bytes.extend(host.dense(own[position].clone())?.as_bytes().unwrap_or_default());
            }
            Value::from_bytes(ty.clone(), &bytes)
        };
        results.iter().enumerate().map(stack).collect()
    }

    fn batch(&self, _: &Cx, _: &Op, _: &Axis, _: &[Batched]) -> Result<Vec<Batched>> {
        bail!(Unsupported, "a lowered shard_map cannot be transformed.")
    }

    fn prune(&self, used: &[bool]) -> Option<Pruned> {
        let body = crate::inline_calls(self.body.get()).ok()?.pruned(used);
        let operands = body.used_inputs();
        let op = Self {
            body: Code::new(Arc::new(body.with_inputs(&operands))),
            size: self.size.clone(),
            mapped: picked(&self.mapped, &operands),
        };
        Some(Pruned { op: op.into(), operands, results: used.to_vec() })
    }
}
