//! Operations across a named axis, of a `vmap` or of a mesh. Batching along that axis removes them.

use std::sync::Arc;

use crate::op::Inline;
use crate::primitives::{Concatenate, Gather, check_kind, exactly, only};
use crate::transform::{Axis, Batched, Operand, batch::bind_spread};
use crate::{
    Array, Combine, Cx, DType, Dim, Form, Kinds, Op, Primitive, Result, Shape, Tangent, Type,
    Varying, bail, ensure, primitive,
};

/// The parts of [`Primitive`] that all collectives share.
macro_rules! along_named_axis {
    () => {
        fn form(&self) -> Form<'_> {
            Form::Transient
        }

        fn inline(&self) -> Result<Inline<'_>> {
            unbound(&self.axis)
        }

        fn uses_axis(&self, name: &str) -> bool {
            *self.axis == *name
        }
    };
}

/// A `transpose` rule that gives the cotangent of the only operand, from that of the result.
macro_rules! transposes_to {
    (|$this:ident, $cx:ident, $cotangent:ident| $pulled:expr) => {
        fn transpose(
            &self,
            $cx: &Cx,
            _: &Op,
            _: &[Operand],
            cotangents: &[Tangent],
        ) -> Result<Vec<Tangent>> {
            let ($this, $cotangent) = (self, only(cotangents));
            Ok(vec![Some($pulled?)])
        }
    };
}

fn unbound<T>(name: &str) -> Result<T> {
    bail!(
        Name,
        "unbound axis name: {name}.\n\
         Fix: call this under vmap or pmap with axis_name={name}, or under shard_map over a mesh \
         that has it."
    )
}

/// Whether `op` acts along a named axis, of whatever name.
pub(super) fn is_collective(op: &Op) -> bool {
    matches!(op.inline(), Err(crate::Error::Name(_)))
}

/// The type of a result that is the same on all devices along `axis`, if it is `invariant`.
fn settled(ty: Type, axis: &str, invariant: bool) -> Type {
    if invariant { Type { varying: ty.varying.without(axis), ..ty } } else { ty }
}

/// The batching rule, for another axis than its own, of an operation on its operand's first axis.
fn bind_behind_first(cx: &Cx, op: &Op, examples: &Array) -> Result<Array> {
    cx.apply(op.clone(), &[&cx.move_axis(examples, 0, 1)?])
}

fn one_row_each<'a>(name: &str, operands: &[&'a Type]) -> Result<&'a Type> {
    let [x] = exactly(name, operands)?;
    ensure!(x.rank() > 0, Value, "{name} needs a row for each member of the axis, but got {x}.");
    Ok(x)
}

primitive! {
    /// The sum over the axis. If it is `invariant` its type says that all members have the same, and
    /// they share one cotangent. Otherwise each has its own.
    Psum("psum") { axis: Arc<str>, invariant: bool = false }
}

impl Primitive for Psum {
    along_named_axis!();
    transposes_to!(|this, cx, cotangent| match this.invariant {
        true => cx.vary(cotangent, Varying::of([this.axis.clone()])),
        false => cx.apply(Self { axis: this.axis.clone(), invariant: false }, &[cotangent]),
    });

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        check_kind(Self::NAME, x, Kinds::NUMBER)?;
        Ok(vec![settled(x.clone(), &self.axis, self.invariant)])
    }

    fn infers_varying(&self) -> bool {
        true
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        if !axis.is_named(&self.axis) {
            return bind_spread(cx, op.clone(), axis, operands);
        }
        let total = cx.reduce(&operands[0].spread(cx, axis)?, vec![0], Combine::Add)?;
        Ok(vec![Batched::shared(total)])
    }
}

primitive! {
    /// What all members have, along a new leading axis. `invariant` is as for [`Psum`].
    AllGather("all_gather") { axis: Arc<str>, size: Dim, invariant: bool = false }
}

impl Primitive for AllGather {
    along_named_axis!();
    transposes_to!(|this, cx, cotangent| match this.invariant {
        true => own_row(cx, &this.axis, cotangent),
        false => cx.apply(PsumScatter { axis: this.axis.clone() }, &[cotangent]),
    });

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        Ok(vec![settled(x.stacked(&self.size), &self.axis, self.invariant)])
    }

    fn infers_varying(&self) -> bool {
        true
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let examples = operands[0].spread(cx, axis)?;
        if axis.is_named(&self.axis) {
            return Ok(vec![Batched::shared(examples)]);
        }
        Ok(vec![Batched::mapped(cx.move_axis(&cx.apply(op.clone(), &[&examples])?, 1, 0)?)])
    }
}

fn own_row(cx: &Cx, axis: &Arc<str>, rows: &Array) -> Result<Array> {
    let own = cx.apply(AxisIndex { axis: axis.clone(), checked: true }, &[])?;
    let row = cx.apply(Gather { axes: vec![0], window: vec![Dim::ONE] }, &[rows, &own])?;
    cx.reshape(&row, &rows.shape()[1..])
}

primitive! {
    /// Member `i` gets row `i` of the sum over the axis.
    PsumScatter("psum_scatter") { axis: Arc<str> }
}

impl Primitive for PsumScatter {
    along_named_axis!();

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let x = one_row_each(Self::NAME, operands)?;
        check_kind(Self::NAME, x, Kinds::NUMBER)?;
        Ok(vec![x.with_shape(&x.shape[1..])])
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let size = operands[0].ty().shape[0].clone();
        let gather = AllGather { axis: self.axis.clone(), size, invariant: false };
        Ok(vec![Some(cx.apply(gather, &[only(cotangents)])?)])
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let examples = operands[0].spread(cx, axis)?;
        Ok(vec![Batched::mapped(match axis.is_named(&self.axis) {
            true => cx.reduce(&examples, vec![0], Combine::Add)?,
            false => bind_behind_first(cx, op, &examples)?,
        })])
    }
}

primitive! {
    /// Row `j` of member `i` becomes row `i` of member `j`.
    AllToAll("all_to_all") { axis: Arc<str> }
}

impl Primitive for AllToAll {
    along_named_axis!();
    transposes_to!(|this, cx, cotangent| cx.apply(Self { axis: this.axis.clone() }, &[cotangent]));

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![one_row_each(Self::NAME, operands)?.clone()])
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let mut examples = operands[0].spread(cx, axis)?;
        if !axis.is_named(&self.axis) {
            examples = bind_behind_first(cx, op, &examples)?;
        }
        Ok(vec![Batched::mapped(cx.move_axis(&examples, 1, 0)?)])
    }
}

primitive! {
    /// Member `i` gets what member `sources[i]` has, or zeros. No source comes twice.
    Ppermute("ppermute") { axis: Arc<str>, sources: Vec<Option<usize>> }
}

impl Ppermute {
    fn inverse(&self) -> Self {
        let mut sources = vec![None; self.sources.len()];
        for (destination, source) in self.sources.iter().enumerate() {
            source.iter().for_each(|source| sources[*source] = Some(destination));
        }
        Self { axis: self.axis.clone(), sources }
    }
}

impl Primitive for Ppermute {
    along_named_axis!();
    transposes_to!(|this, cx, cotangent| cx.apply(this.inverse(), &[cotangent]));

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let is_inside = self.sources.iter().flatten().all(|source| *source < self.sources.len());
        ensure!(is_inside, Value, "ppermute has a source that is not on its axis.");
        Ok(vec![exactly::<1>(Self::NAME, operands)?[0].clone()])
    }

    /// Runs of neighbours move together, so a shift is two slices.
    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        if !axis.is_named(&self.axis) {
            return bind_spread(cx, op.clone(), axis, operands);
        }
        let examples = operands[0].spread(cx, axis)?;
        let part = |run: &[Option<usize>]| match run[0] {
            Some(first) => cx.slice_along(&examples, 0, &first.into(), &run.len().into(), 1),
            None => {
                cx.zeros(&examples.ty().with_shape(examples.shape().replaced(0, run.len().into())))
            }
        };
        let runs = self.sources.chunk_by(|a, b| a.map(|a| a + 1) == *b);
        let parts = runs.map(part).collect::<Result<Vec<_>>>()?;
        let joined = cx.bind_all(Concatenate { axis: 0 }, &parts)?;
        Ok(joined.into_iter().map(Batched::mapped).collect())
    }
}

primitive! {
    /// The position of each member. Along an axis that is `checked`, its type says that it varies.
    AxisIndex("axis_index") { axis: Arc<str>, checked: bool = false }
}

impl Primitive for AxisIndex {
    along_named_axis!();

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        exactly::<0>(Self::NAME, operands)?;
        let varying = Varying::of(self.checked.then(|| self.axis.clone()));
        Ok(vec![Type { varying, ..Type::new(DType::I32, Shape::SCALAR) }])
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, _: &[Batched]) -> Result<Vec<Batched>> {
        Ok(vec![Batched::mapped(cx.positions(&axis.size, 0, 1)?)])
    }
}

primitive! {
    /// Its operand, with a type that says that it varies along the axis.
    Pvary("pvary") { axis: Arc<str> }
}

impl Primitive for Pvary {
    // The backward pass sums the cotangent, as it does for any operand that varies less than its result.
    transposes_to!(|_this, _cx, cotangent| Ok::<_, crate::Error>(cotangent.clone()));

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        Ok(vec![Type { varying: x.varying.with(&self.axis), ..x.clone() }])
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn inline(&self) -> Result<Inline<'_>> {
        Ok(Inline::Operands)
    }

    fn uses_axis(&self, name: &str) -> bool {
        *self.axis == *name
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        match axis.is_named(&self.axis) {
            true => Ok(operands.to_vec()),
            false => bind_spread(cx, op.clone(), axis, operands),
        }
    }
}

impl Cx {
    /// The innermost axis with this name.
    pub fn named_axis(&self, name: &str) -> Result<&Axis> {
        self.named_axes().find(|axis| axis.is_named(name)).map_or_else(|| unbound(name), Ok)
    }

    /// `x`, varying along these axes too.
    #[inline]
    pub fn vary(&self, x: &Array, axes: Varying) -> Result<Array> {
        let mut lacking = axes.beyond(x.ty().varying).into_iter();
        lacking.try_fold(x.clone(), |x, axis| self.apply(Pvary { axis }, &[&x]))
    }

    /// The transpose of [`vary`](Self::vary): `x`, varying along exactly these axes.
    #[inline]
    pub(crate) fn sum_to_varying(&self, x: Array, axes: Varying) -> Result<Array> {
        if x.ty().varying == axes {
            return Ok(x);
        }
        let sum = |x, axis| self.apply(Psum { axis, invariant: true }, &[&x]);
        self.vary(&x.ty().varying.beyond(axes).into_iter().try_fold(x, sum)?, axes)
    }
}
