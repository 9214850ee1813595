//! Writing windows into an array at computed positions.

use super::create::index_dtype;
use super::gather::{index_shape, per_example_indices, windows_shape};
use super::{AND, EQ, GE, Gather, Iota, LE, check_kind, check_same_dtype, only, shifted};
use crate::op::not_linear;
use crate::primitive;
use crate::transform::{Axis, Batched, Dual, Operand};
use crate::{
    Array, Combine, Cx, DType, Dim, Form, Op, Primitive, Result, Shape, Tangent, Target, Type,
    bail, ensure,
};

primitive! {
    /// Operands: an array, updates shaped like the result of a [`Gather`], and its index arrays.
    /// A window that is out of range is dropped.
    Scatter("scatter") {
        axes: Vec<usize>,
        /// `None` replaces, and the last update of an element wins.
        combine: Option<Combine>,
        /// A promise that no element is updated twice, which makes derivatives cheaper.
        unique: bool,
    }
}

/// One scatter's positions, for rules that read and write other arrays at the same places.
struct Places<'a> {
    cx: &'a Cx,
    scatter: &'a Scatter,
    array: &'a Shape,
    updates: &'a Shape,
    indices: Vec<Array>,
}

impl Places<'_> {
    fn positions(&self) -> &[Dim] {
        &self.updates[..self.updates.len() - self.array.len()]
    }

    fn window(&self) -> Vec<Dim> {
        self.scatter
            .axes
            .iter()
            .map(|axis| self.updates[self.positions().len() + axis].clone())
            .collect()
    }

    fn is_unique(&self) -> bool {
        self.scatter.unique || self.positions().iter().all(|size| *size == Dim::ONE)
    }

    fn read(&self, array: &Array) -> Result<Array> {
        self.cx.indexed(
            Gather { axes: self.scatter.axes.clone(), window: self.window() },
            &[array],
            &self.indices,
        )
    }

    fn write(&self, combine: Option<Combine>, array: &Array, updates: &Array) -> Result<Array> {
        let scatter =
            Scatter { axes: self.scatter.axes.clone(), combine, unique: self.scatter.unique };
        self.cx.indexed(
            scatter,
            &[array, &self.cx.broadcast(updates, self.updates)?],
            &self.indices,
        )
    }

    /// Which updates are not dropped.
    fn in_range(&self) -> Result<Array> {
        let cx = self.cx;
        let mut inside = Array::literal(1, DType::Bool);
        for ((axis, size), index) in self.scatter.axes.iter().zip(self.window()).zip(&self.indices)
        {
            let last = cx.size(&(&self.array[*axis] - &size), index.dtype())?;
            let fits = cx.apply(
                &AND,
                &[
                    &cx.apply(&GE, &[index, &index.scalar_like(0)])?,
                    &cx.apply(&LE, &[index, &last])?,
                ],
            )?;
            inside = cx.apply(&AND, &[&inside, &fits])?;
        }
        cx.reshape(&inside, [self.positions(), &vec![Dim::ONE; self.array.len()]].concat())
    }

    /// Which updates of a replacing scatter reach the result.
    fn winners(&self) -> Result<Array> {
        let (cx, count) = (self.cx, self.updates.elements());
        let dtype = index_dtype(&count);
        let numbers = cx.reshape(
            &cx.apply(Iota { dtype, shape: vec![count].into(), axis: 0 }, &[])?,
            self.updates.clone(),
        )?;
        let written =
            self.write(None, &cx.broadcast(&Array::literal(-1, dtype), self.array)?, &numbers)?;
        cx.apply(&EQ, &[&self.read(&written)?, &numbers])
    }
}

impl Primitive for Scatter {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [array, updates, indices @ ..] = operands else {
            bail!(Type, "scatter needs an array and updates.")
        };
        check_same_dtype(Self::NAME, &operands[..2])?;
        if let Some(combine) = self.combine {
            check_kind(Self::NAME, array, combine.accepts())?;
        }
        let positions = index_shape(Self::NAME, array, &self.axes, indices)?;
        let window: Vec<_> = self
            .axes
            .iter()
            .filter_map(|axis| updates.shape.get(positions.len() + axis).cloned())
            .collect();
        let expected = windows_shape(Self::NAME, array, &self.axes, &window, &positions)?;
        ensure!(
            expected == updates.shape,
            Type,
            "scatter into {array} needs updates of shape {expected}, but got {updates}."
        );
        Ok(vec![(*array).clone()])
    }

    fn form(&self) -> Form<'_> {
        Form::Scatter { axes: &self.axes, combine: self.combine }
    }

    fn decomposes(&self, _: &Target, operands: &[&Type]) -> bool {
        self.rounds_often(operands)
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        Ok(vec![self.widened(cx, operands)?])
    }

    fn tangent(&self, cx: &Cx, _: &Op, operands: &[Dual], result: &Array) -> Result<Tangent> {
        let (array, updates) = (&operands[0], &operands[1]);
        let indices = operands[2..].iter().map(|index| index.primal.clone()).collect();
        let places = Places {
            cx,
            scatter: self,
            array: result.shape(),
            updates: updates.primal.shape(),
            indices,
        };
        let add = Some(Combine::Add);
        match self.combine {
            None | Some(Combine::Add) => places
                .write(self.combine, &array.dense_tangent(cx)?, &updates.dense_tangent(cx)?)
                .map(Some),
            Some(Combine::Mul) => {
                let scaled = array
                    .tangent
                    .as_ref()
                    .map(|t| places.write(self.combine, t, &updates.primal))
                    .transpose()?;
                let Some(tangent) = &updates.tangent else { return Ok(scaled) };
                ensure!(
                    places.is_unique(),
                    Unsupported,
                    "the derivative of .at[].multiply() by its factors needs indices that do not repeat.\n\
                     Fix: pass unique_indices=True if they do not."
                );
                let spread = places.write(add, &cx.zeros(result.ty())?, tangent)?;
                cx.add_tangents(scaled, Some(cx.mul(&spread, &array.primal)?))
            }
            // Values that tie share the derivative equally.
            Some(Combine::Max | Combine::Min) => {
                let kept = cx.apply(&EQ, &[&array.primal, result])?;
                let won = cx.apply(&EQ, &[&updates.primal, &places.read(result)?])?;
                let total = |x: &Array, y: &Array| {
                    places.write(add, &cx.masked(&kept, x)?, &cx.masked(&won, y)?)
                };
                let one = result.scalar_like(1);
                cx.div(
                    &total(&array.dense_tangent(cx)?, &updates.dense_tangent(cx)?)?,
                    &total(&one, &one)?,
                )
                .map(Some)
            }
        }
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let (cotangent, updates) = (only(cotangents), &operands[1]);
        let indices = Operand::all_known(&operands[2..]);
        let places = Places {
            cx,
            scatter: self,
            array: cotangent.shape(),
            updates: &updates.ty().shape,
            indices,
        };
        let to_array = match (self.combine, updates.known()) {
            _ if places.indices.len() != self.axes.len() => return not_linear(Self::NAME),
            (None, _) => places.write(None, cotangent, &cotangent.scalar_like(0))?,
            (Some(Combine::Add), _) => cotangent.clone(),
            (Some(Combine::Mul), Some(factors)) => {
                places.write(self.combine, cotangent, factors)?
            }
            _ => return not_linear(Self::NAME),
        };
        let to_updates = || {
            let reached = if self.combine.is_some() || places.is_unique() {
                places.in_range()?
            } else {
                places.winners()?
            };
            cx.masked(&reached, &places.read(cotangent)?)
        };
        Ok(vec![Some(to_array), updates.is_linear().then(to_updates).transpose()?])
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let array = operands[0].spread(cx, axis)?;
        let (axes, updates, indices) =
            batched_update(cx, axis, &self.axes, &operands[1], &operands[2..])?;
        let result = cx.indexed(Self { axes, ..*self }, &[&array, &updates], &indices)?;
        Ok(vec![Batched::mapped(result)])
    }
}

/// The axes, updates and indices by which each example scatters into its own part of an array.
pub(crate) fn batched_update(
    cx: &Cx,
    axis: &Axis,
    axes: &[usize],
    updates: &Batched,
    indices: &[Batched],
) -> Result<(Vec<usize>, Array, Vec<Array>)> {
    let (updates, rank) = (updates.spread(cx, axis)?, indices[0].rank());
    Ok(if indices.iter().any(|index| index.mapped) {
        (
            [vec![0], shifted(axes)].concat(),
            cx.expand(&updates, rank + 1)?,
            per_example_indices(cx, axis, indices)?,
        )
    } else {
        (
            shifted(axes),
            cx.move_axis(&updates, 0, rank)?,
            indices.iter().map(|index| index.array.clone()).collect(),
        )
    })
}
