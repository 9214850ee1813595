//! A body that runs once on each device along one mesh axis. A mesh of several axes nests these.

use std::sync::Arc;

use super::eager;
use crate::context::{Role, Trace};
use crate::op::Pruned;
use crate::primitives::call::check_inputs;
use crate::transform::{
    Axis, AxisKind, Batched, Dual, Operand, Recorder, batch, inverted, jvp, mapped_flags, merged,
    owned, picked, placed, present, split, transpose_body,
};
use crate::{
    Array, Closed, Combine, Cx, Dim, Form, Label, Op, Primitive, Program, Result, Tangent, Type,
    ensure, primitive, trace,
};

primitive! {
    /// An operand or result that is mapped has a leading axis, with a row for each device. The
    /// others are the same on all of them.
    ShardMap("shard_map") {
        body: Arc<Program>,
        axis: Arc<str>,
        size: Dim,
        /// Whether the body's types say what varies along the axis.
        checked: bool,
        mapped_in: Vec<bool>,
        mapped_out: Vec<bool>,
    }
}

/// Runs `function` on each device of `axis`, which has a name. Of its results, those that it
/// flags are stacked, and the others are taken from the first device.
pub fn shard_map(
    cx: &Cx,
    label: Label,
    axis: &Axis,
    arguments: Vec<Batched>,
    function: impl FnOnce(&Cx, Vec<Array>) -> Result<(Vec<Array>, Vec<bool>)>,
) -> Result<Vec<Array>> {
    if cx.traces().all(|trace| matches!(trace.role, Role::Devices(_))) {
        return eager::run(cx, label, axis, arguments, function);
    }
    let types: Vec<_> = arguments.iter().map(|argument| block_type(axis, argument)).collect();
    let mut mapped_out = Vec::new();
    let body = trace(&scope(cx, axis), label, &types, |cx, blocks| {
        let (results, flags) = function(cx, blocks)?;
        mapped_out = flags;
        Ok(results)
    })?;
    let mapped_in = mapped_flags(&arguments);
    let arrays = arguments.into_iter().map(|argument| argument.array).collect();
    ShardMap::over(axis, &body.program).bind(cx, &body, mapped_in, mapped_out, arrays)
}

/// The type of what one device has.
pub(super) fn block_type(axis: &Axis, x: &Batched) -> Type {
    let ty = x.array.ty();
    match x.mapped {
        true => Type { varying: ty.varying.union(axis.varying()), ..ty.with_shape(&ty.shape[1..]) },
        false => ty.clone(),
    }
}

/// A context that knows the axis, to trace in. No operation gets down to its frame.
fn scope(cx: &Cx, axis: &Axis) -> Cx {
    cx.enter(&Trace::new(Label::internal(), Role::Devices(axis.clone())))
}

/// Each flag, and again where `doubled` is set, as for [`jvp::interleave`].
fn with_tangents(flags: &[bool], doubled: &[bool]) -> Vec<bool> {
    let repeat = |(flag, twice): (&bool, &bool)| vec![*flag; 1 + usize::from(*twice)];
    flags.iter().zip(doubled).flat_map(repeat).collect()
}

impl ShardMap {
    /// One that has yet to be told what is mapped.
    pub(super) fn over(axis: &Axis, body: &Arc<Program>) -> Self {
        Self {
            body: body.clone(),
            axis: axis.name.clone().unwrap_or_default(),
            size: axis.size.clone(),
            checked: axis.is_checked(),
            mapped_in: Vec::new(),
            mapped_out: Vec::new(),
        }
    }

    pub(super) fn devices(&self) -> Axis {
        let kind = if self.checked { AxisKind::CheckedDevices } else { AxisKind::Devices };
        Axis { size: self.size.clone(), name: Some(self.axis.clone()), kind }
    }

    /// Another body over the same devices.
    pub(crate) fn with_body(
        &self,
        body: &Arc<Program>,
        mapped_in: Vec<bool>,
        mapped_out: Vec<bool>,
    ) -> Self {
        Self { mapped_in, mapped_out, ..Self::over(&self.devices(), body) }
    }

    /// Binds another body over the same devices, all of which share what it captured.
    fn bind(
        &self,
        cx: &Cx,
        body: &Closed,
        mapped_in: Vec<bool>,
        mapped_out: Vec<bool>,
        operands: Vec<Array>,
    ) -> Result<Vec<Array>> {
        let mapped_in = [vec![false; body.captured.len()], mapped_in].concat();
        cx.bind_all(self.with_body(&body.program, mapped_in, mapped_out), &body.operands(operands))
    }

    /// Which outputs of `known`, the known half of the body, may differ between devices.
    fn may_vary(&self, known: &Program, mapped_in: &[bool]) -> Vec<bool> {
        if self.checked {
            return known.output_types().iter().map(|ty| ty.varying.contains(&self.axis)).collect();
        }
        let views = known.views_of_inputs().into_iter().zip(known.dependents(mapped_in));
        views.map(|(is_view, depends)| !is_view || depends).collect()
    }
}

impl Primitive for ShardMap {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let (size, results) = (&self.size, self.body.output_types());
        ensure!(
            self.mapped_in.len() == operands.len() && self.mapped_out.len() == results.len(),
            Type,
            "shard_map needs a flag for each operand and each result."
        );
        let block = |(&ty, &mapped): (&&Type, &bool)| {
            let fits = !mapped || ty.shape.first() == Some(size);
            ensure!(fits, Value, "shard_map over {size} devices cannot divide {ty}.");
            Ok(ty.with_shape(&ty.shape[usize::from(mapped)..]))
        };
        let blocks = operands.iter().zip(&self.mapped_in).map(block).collect::<Result<Vec<_>>>()?;
        check_inputs(Self::NAME, &self.body, &blocks.iter().collect::<Vec<_>>())?;
        let whole = |(ty, &mapped): (Type, &bool)| {
            ensure!(
                mapped || !(self.checked && ty.varying.contains(&self.axis)),
                Value,
                "shard_map has a result {ty} that must be the same on all devices along {}, but \
                 may not be.\nFix: apply psum to it, or name that axis in out_specs.",
                self.axis
            );
            let ty = Type { varying: ty.varying.without(&self.axis), ..ty };
            let ty = if mapped { ty.stacked(size) } else { ty };
            ty.shape.check().map(|()| ty)
        };
        results.into_iter().zip(&self.mapped_out).map(whole).collect()
    }

    fn infers_varying(&self) -> bool {
        true
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn programs(&self) -> Vec<&Program> {
        vec![&self.body]
    }

    fn uses_axis(&self, name: &str) -> bool {
        *self.axis != *name && self.body.equations.iter().any(|x| x.op.uses_axis(name))
    }

    fn prune(&self, used: &[bool]) -> Option<Pruned> {
        if !used.contains(&false) && !self.body.used_inputs().contains(&false) {
            return None;
        }
        let body = self.body.pruned(used);
        let operands = body.used_inputs();
        let (mapped_in, mapped_out) =
            (picked(&self.mapped_in, &operands), picked(&self.mapped_out, used));
        let op = self.with_body(&Arc::new(body.with_inputs(&operands)), mapped_in, mapped_out);
        Some(Pruned { op: op.into(), operands, results: used.to_vec() })
    }

    fn jvp(&self, cx: &Cx, _: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let has_tangent = jvp::varying(operands);
        let derived = jvp::derive(&scope(cx, &self.devices()), &self.body, &has_tangent, &[])?;
        let results = self.bind(
            cx,
            &derived.closed,
            with_tangents(&self.mapped_in, &has_tangent),
            with_tangents(&self.mapped_out, &derived.flags),
            jvp::interleave(cx, operands, &has_tangent)?,
        )?;
        Ok(jvp::pair_up(results, &derived.flags))
    }

    fn split(&self, recorder: &Recorder, _: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        let (unknown, operands) = (recorder.unknown(operands), owned(operands));
        let halves = split::derive(&self.body, &unknown, &[])?;
        let (body, results) = (halves.known_inlined()?, halves.known_results());
        let known_in = picked(&self.mapped_in, &inverted(&unknown));
        let residuals = self.may_vary(&body, &known_in).split_off(results);
        let known_out = [picked(&self.mapped_out, &inverted(&halves.flags)), residuals.clone()];
        let mut known = recorder.cx().bind_all(
            self.with_body(&body, known_in, known_out.concat()),
            &picked(&operands, &inverted(&unknown)),
        )?;
        let waiting = self.with_body(
            &halves.unknown,
            [residuals, picked(&self.mapped_in, &unknown)].concat(),
            picked(&self.mapped_out, &halves.flags),
        );
        let arrays = [known.split_off(results), picked(&operands, &unknown)].concat();
        Ok(merged(&halves.flags, recorder.record_all(waiting, &arrays)?, known))
    }

    /// Unchecked, each device takes an equal part of a shared result's cotangent, and a shared
    /// operand gets the sum of theirs. Checked, the body's own types see to that.
    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let (linear, given) = (Operand::linear_flags(operands), present(cotangents));
        let derived =
            transpose_body(&scope(cx, &self.devices()), &self.body, &linear, &given, &[])?;
        let given_out = picked(&self.mapped_out, &given);
        let mut arrays = Operand::all_known(operands);
        for (cotangent, mapped) in cotangents.iter().flatten().zip(&given_out) {
            arrays.push(match *mapped || self.checked {
                true => cotangent.clone(),
                false => cx.div(cotangent, &cx.size(&self.size, cotangent.dtype())?)?,
            });
        }
        let wanted = picked(&picked(&self.mapped_in, &linear), &derived.flags);
        let mapped_in = [picked(&self.mapped_in, &inverted(&linear)), given_out].concat();
        let mapped_out = wanted.iter().map(|mapped| *mapped || !self.checked).collect();
        let mut pulled = self.bind(cx, &derived.closed, mapped_in, mapped_out, arrays)?;
        for (x, _) in pulled.iter_mut().zip(wanted).filter(|(_, mapped)| !mapped && !self.checked) {
            *x = cx.reduce(x, vec![0], Combine::Add)?;
        }
        Ok(merged(&linear, placed(&derived.flags, pulled), std::iter::repeat(None)))
    }

    /// The devices' axis must lead, so the two trade places on the way in and out.
    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let swapped = |(x, by_device): (&Batched, &bool)| match x.mapped && *by_device {
            true => cx.move_axis(&x.array, 0, 1),
            false => Ok(x.array.clone()),
        };
        let swap = |arrays: &[Batched], flags: &[bool]| {
            arrays.iter().zip(flags).map(swapped).collect::<Result<Vec<_>>>()
        };
        let inside = scope(cx, &self.devices());
        let derived = batch::derive(&inside, axis, &self.body, &mapped_flags(operands), &[])?;
        let (mapped_in, mapped_out) = (self.mapped_in.clone(), self.mapped_out.clone());
        let arrays = swap(operands, &mapped_in)?;
        let results = self.bind(cx, &derived.closed, mapped_in, mapped_out, arrays)?;
        let results = swap(&batch::flagged(results, &derived.flags), &self.mapped_out)?;
        Ok(batch::flagged(results, &derived.flags))
    }
}

impl Cx {
    /// `x` with a row for each device if that is `wanted`, and otherwise as the first has it.
    pub(super) fn as_mapped(&self, axis: &Axis, x: &Batched, wanted: bool) -> Result<Array> {
        match x.mapped && !wanted {
            true => {
                let first = self.slice_along(&x.array, 0, &Dim::ZERO, &Dim::ONE, 1)?;
                self.reshape(&first, &x.array.shape()[1..])
            }
            false => x.spread_if(self, axis, wanted),
        }
    }
}
