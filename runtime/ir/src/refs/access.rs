//! Reading and writing a ref. These are effects, so they keep their order. They are never saved or
//! compiled, and so are not in the registry.

use super::Ref;
use crate::primitives::{Gather, Scatter, batched_update, check_kind, exactly};
use crate::transform::{Axis, Batched, Dual, Recorder, owned};
use crate::{
    Array, Combine, Cx, Dim, Error, Form, Op, Primitive, Result, Type, bail, ensure, primitive,
};

primitive! {
    @unlisted
    /// All the contents. That copies nothing, so a part is read by indexing the result.
    Get("get") {}
}

primitive! {
    @unlisted
    /// Operands: those of a [`Scatter`], with a ref for its array. With no `axes` there are no
    /// indices, and all the contents are replaced.
    Swap("swap") {
        axes: Vec<usize>,
        unique: bool,
        /// Whether the windows that were there before are its result.
        returns: bool,
    }
}

primitive! {
    @unlisted
    /// As a [`Swap`] without a result, but adds. With no `axes`, the updates may have axes of size 1,
    /// which are broadcast.
    AddUpdate("addupdate") { axes: Vec<usize>, unique: bool }
}

pub(super) fn is_access(op: &Op) -> bool {
    op.downcast::<Get>().is_some() || Update::of(op).is_some()
}

fn contents_type(name: &str, ty: &Type) -> Result<Type> {
    ensure!(ty.is_ref, Type, "{name} needs a ref, but got {ty}.");
    Ok(ty.contents())
}

impl Primitive for Get {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![contents_type(Self::NAME, exactly::<1>(Self::NAME, operands)?[0])?])
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn has_effects(&self) -> bool {
        true
    }

    fn batch(&self, cx: &Cx, _: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        Ok(vec![Batched::mapped(cx.read(&operands[0].array)?)])
    }
}

/// A [`Swap`] or an [`AddUpdate`].
pub(super) struct Update {
    axes: Vec<usize>,
    unique: bool,
    adds: bool,
    returns: bool,
}

impl From<&Swap> for Update {
    fn from(Swap { axes, unique, returns }: &Swap) -> Self {
        Self { axes: axes.clone(), unique: *unique, adds: false, returns: *returns }
    }
}

impl From<&AddUpdate> for Update {
    fn from(AddUpdate { axes, unique }: &AddUpdate) -> Self {
        Self { axes: axes.clone(), unique: *unique, adds: true, returns: false }
    }
}

impl Update {
    pub fn of(op: &Op) -> Option<Self> {
        op.downcast::<Swap>().map(Self::from).or_else(|| op.downcast::<AddUpdate>().map(Self::from))
    }

    fn along(&self, axes: Vec<usize>) -> Op {
        let Self { unique, returns, .. } = *self;
        if self.adds {
            AddUpdate { axes, unique }.into()
        } else {
            Swap { axes, unique, returns }.into()
        }
    }

    fn scatter(&self, axes: Vec<usize>) -> Scatter {
        Scatter { axes, combine: self.adds.then_some(Combine::Add), unique: self.unique }
    }

    /// Replacing all the contents only exchanges two arrays.
    pub fn needs_code(&self) -> bool {
        self.adds || !self.axes.is_empty()
    }

    fn infer(&self, name: &str, operands: &[&Type]) -> Result<Vec<Type>> {
        let [ref_, updates, indices @ ..] = operands else {
            bail!(Type, "{name} needs a ref and updates.")
        };
        let contents = contents_type(name, ref_)?;
        ensure!(!operands[1..].iter().any(|ty| ty.is_ref), Type, "a ref cannot hold a ref.");
        if self.adds {
            check_kind(name, &contents, Combine::Add.accepts())?;
        }
        if self.axes.is_empty() {
            let spreads = updates.shape.broadcast(&contents.shape).as_ref()
                == Some(&contents.shape)
                && updates.rank() == contents.rank();
            let fits = indices.is_empty()
                && updates.dtype == contents.dtype
                && if self.adds { spreads } else { updates.shape == contents.shape };
            ensure!(fits, Type, "{name} cannot put {updates} in {ref_}.");
        } else {
            self.scatter(self.axes.clone()).infer(&[&[&contents], &operands[1..]].concat())?;
        }
        Ok(self.returns.then(|| updates.with_weak(false)).into_iter().collect())
    }

    /// Does it to the contents of `cell`. A view's axes are put back in order on the updates, which
    /// are small, so that the contents stay where they are.
    pub fn apply(&self, cx: &Cx, cell: &Ref, operands: &[&Array]) -> Result<Vec<Array>> {
        let positions = operands[0].rank() - cell.ty().rank();
        let base_axis = |axis: usize| cell.permutation().map_or(axis, |order| order[axis]);
        let windows = (0..cell.ty().rank()).map(|axis| positions + base_axis(axis));
        let to_view: Vec<_> = (0..positions).chain(windows).collect();
        let updates = cx.permute(operands[0], inverse(&to_view))?;
        let mut pairs: Vec<_> =
            self.axes.iter().map(|&axis| base_axis(axis)).zip(owned(&operands[1..])).collect();
        pairs.sort_by_key(|(axis, _)| *axis);
        let (axes, indices): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();

        let contents = cell.base().get(cx)?;
        let old = || match axes.is_empty() {
            true => Ok(contents.clone()),
            false => {
                let window = axes.iter().map(|axis| updates.shape()[positions + axis].clone());
                let gather = Gather { axes: axes.clone(), window: window.collect() };
                cx.indexed(gather, &[&contents], &indices)
            }
        };
        let old = self.returns.then(|| cx.permute(&old()?, to_view)).transpose()?;
        let new = match (axes.is_empty(), self.adds) {
            (true, false) => updates,
            (true, true) => cx.add(&contents, &updates)?,
            _ => cx.indexed(self.scatter(axes), &[&contents, &updates], &indices)?,
        };
        cell.set(cx, &new)?;
        Ok(old.into_iter().collect())
    }

    /// Does it to one row of `ref_`. `operands` are the updates and the indices within that row.
    pub fn apply_to_row(
        &self,
        cx: &Cx,
        ref_: &Array,
        row: &Array,
        operands: &[Array],
    ) -> Result<Vec<Array>> {
        let updates = match self.axes.is_empty() {
            true => cx.broadcast(&operands[0], &ref_.shape().without(&[0]))?,
            false => operands[0].clone(),
        };
        let positions = updates.rank() + 1 - ref_.rank();
        let axes = std::iter::once(0).chain(self.axes.iter().map(|axis| axis + 1)).collect();
        let row = cx.reshape(row, vec![Dim::ONE; positions])?;
        let leading = [ref_.clone(), cx.expand(&updates, positions)?, row];
        let old = cx.bind_all(self.along(axes), &[&leading, &operands[1..]].concat())?;
        old.iter().map(|old| cx.reshape(old, updates.shape().clone())).collect()
    }

    fn batch(&self, cx: &Cx, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let [ref_, updates, indices @ ..] = operands else { unreachable!("checked by infer") };
        ensure!(
            ref_.mapped,
            Value,
            "{}the examples of a vmap would write different things to an unbatched array \
             reference: a ref made outside it, and not mapped.\n\
             Fix: give the ref an axis for the examples and map over it, or return the value.",
            cx.site()
        );
        let Some(rank) = indices.first().map(Batched::rank) else {
            let old =
                cx.bind(&self.along(Vec::new()), &[&ref_.array, &updates.spread(cx, axis)?])?;
            return Ok(old.into_iter().map(Batched::mapped).collect());
        };
        let (axes, new, places) = batched_update(cx, axis, &self.axes, updates, indices)?;
        let old =
            cx.bind_all(self.along(axes), &[vec![ref_.array.clone(), new], places].concat())?;
        let by_example = |old: &Array| match indices.iter().any(|index| index.mapped) {
            true => cx.reshape(old, old.shape().without(&[rank + 1])),
            false => cx.move_axis(old, rank, 0),
        };
        old.iter().map(|old| by_example(old).map(Batched::mapped)).collect()
    }
}

/// The permutation that undoes `order`.
pub(super) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse: Vec<_> = (0..order.len()).collect();
    inverse.sort_by_key(|&position| order[position]);
    inverse
}

/// A ref that can hold a tangent has been discharged before its update meets these rules.
fn outside_derivative(cx: &Cx) -> Error {
    Error::Value(format!(
        "{}a value that is being differentiated cannot be written to a ref made outside the \
         differentiated function.\n\
         Fix: make the ref inside the function, or write lax.stop_gradient(value).",
        cx.site()
    ))
}

macro_rules! updates {
    ($($ty:ty),*) => {$(
        impl Primitive for $ty {
            fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
                Update::from(self).infer(Self::NAME, operands)
            }

            fn form(&self) -> Form<'_> {
                Form::Transient
            }

            fn has_effects(&self) -> bool {
                true
            }

            fn jvp(&self, cx: &Cx, _: &Op, _: &[Dual]) -> Result<Vec<Dual>> {
                Err(outside_derivative(cx))
            }

            fn split(&self, recorder: &Recorder, _: &Op, _: &[&Array]) -> Result<Vec<Array>> {
                Err(outside_derivative(recorder.cx()))
            }

            fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, x: &[Batched]) -> Result<Vec<Batched>> {
                Update::from(self).batch(cx, axis, x)
            }
        }
    )*};
}

updates!(Swap, AddUpdate);
