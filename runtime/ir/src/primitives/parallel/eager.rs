//! `shard_map` outside any transformation: each operation runs at once, for all devices, so that the
//! function can print its values and branch on those that the devices share.

use std::sync::Arc;

use super::ShardMap;
use super::shard_map::block_type;
use crate::array::Payload;
use crate::context::{Role, Trace};
use crate::primitives::Call;
use crate::transform::{Axis, Batched, flagged, mapped_flags, owned, types_of};
use crate::{Array, Cx, Label, Op, Result, Symbol, trace};

pub(super) fn run(
    cx: &Cx,
    label: Label,
    axis: &Axis,
    arguments: Vec<Batched>,
    function: impl FnOnce(&Cx, Vec<Array>) -> Result<(Vec<Array>, Vec<bool>)>,
) -> Result<Vec<Array>> {
    let frame = Trace::new(label, Role::Devices(axis.clone()));
    let blocks = arguments.into_iter().map(|x| wrap(cx, &frame, axis, x)).collect();
    let inside = cx.enter(&frame);
    let (results, flags) = function(&inside, blocks)?;
    let unwrap = |(x, wanted): (&Array, bool)| {
        inside.check_visible(x)?;
        cx.as_mapped(axis, &Batched::of(&frame, x), wanted)
    };
    results.iter().zip(flags).map(unwrap).collect()
}

fn wrap(cx: &Cx, frame: &Arc<Trace>, axis: &Axis, x: Batched) -> Array {
    if !x.mapped {
        return x.array;
    }
    let ty = block_type(axis, &x);
    Symbol::make(frame, ty, Payload::Batch { examples: x.array, is_repeated: false }, cx.site())
}

pub(crate) fn bind(
    below: &Cx,
    frame: &Arc<Trace>,
    axis: &Axis,
    op: &Op,
    operands: &[&Array],
) -> Result<Vec<Array>> {
    let name = axis.name.as_deref().unwrap_or_default();
    let blocks: Vec<_> = operands.iter().map(|x| Batched::of(frame, x)).collect();
    // Each device prints, but a ref that they share is written once.
    let acts = op.has_effects() && !operands.iter().any(|x| x.is_ref());
    if !mapped_flags(&blocks).contains(&true) && !op.uses_axis(name) && !acts {
        return below.bind(op, operands);
    }
    let types: Vec<_> = operands.iter().map(|x| x.ty()).collect();
    let op = &op.retyped(&types)?;
    let varies: Vec<_> =
        op.result_types(&types)?.iter().map(|ty| ty.varying.contains(name)).collect();
    let is_checked = axis.is_checked();
    let results = if op.programs().is_empty() && !op.holds_code() {
        op.batch(below, op, axis, &blocks)?
    } else {
        // Rules for vmap would be the user's, or would keep loops in step.
        let body = match op.downcast::<Call>() {
            Some(call) => call.body.clone(),
            None => {
                let alone = |cx: &Cx, x: Vec<_>| cx.bind_all(op.clone(), &x);
                let types = types_of(&owned(operands));
                trace(&Cx::detached(), Label::internal(), &types, alone)?.program
            }
        };
        let mapped: Vec<_> = varies.iter().map(|varies| *varies || !is_checked).collect();
        let map = ShardMap {
            mapped_in: mapped_flags(&blocks),
            mapped_out: mapped.clone(),
            ..ShardMap::over(axis, &body)
        };
        let arrays: Vec<_> = blocks.into_iter().map(|x| x.array).collect();
        flagged(below.bind_all(map, &arrays)?, &mapped)
    };
    let typed = |(x, varies): (&Batched, bool)| {
        let mapped = if is_checked { varies } else { x.mapped };
        Ok(wrap(below, frame, axis, Batched { array: below.as_mapped(axis, x, mapped)?, mapped }))
    };
    results.iter().zip(varies).map(typed).collect()
}

impl Symbol {
    /// Under an eager `shard_map`, the axis that this differs along, and what all devices have.
    pub fn blocks(&self) -> Option<(&Axis, Array)> {
        let Role::Devices(axis) = &self.trace().role else { return None };
        Some((axis, Batched::of(self.trace(), &Array::Symbol(self.clone())).array))
    }
}
