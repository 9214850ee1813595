//! Reading windows of an array at computed positions.

use super::{Scatter, check_axes, check_kind, only, shifted};
use crate::op::not_linear;
use crate::primitive;
use crate::transform::{Axis, Batched, Dual, Operand};
use crate::{
    Array, Combine, Cx, DType, Dim, Form, Kinds, Op, Primitive, Result, Shape, Tangent, Type, bail,
    ensure, joined,
};

primitive! {
    /// Operands: an array, then an index array for each of `axes`. A start that is out of range
    /// is clamped, but passes no derivative back, as in JAX's default mode.
    Gather("gather") { axes: Vec<usize>, window: Vec<Dim> }
}

/// The shape that index arrays broadcast to, after checking them.
pub(super) fn index_shape(
    name: &str,
    array: &Type,
    axes: &[usize],
    indices: &[&Type],
) -> Result<Shape> {
    check_kind(name, array, Kinds::STORED)?;
    check_axes(name, array, axes)?;
    ensure!(
        !axes.is_empty() && axes.len() == indices.len(),
        Type,
        "{name} needs one index array for each of the axes {axes:?}."
    );
    let valid =
        |ty: &&Type| matches!(ty.dtype, DType::I32 | DType::I64) && ty.rank() == indices[0].rank();
    let shape = indices.iter().try_fold(Shape::SCALAR, |shape, ty| shape.broadcast(&ty.shape));
    match shape.filter(|_| indices.iter().all(valid)) {
        Some(shape) => Ok(shape),
        None => bail!(
            Type,
            "{name} needs int32 or int64 indices of one rank that broadcast together, but got {}.",
            joined(indices, ", ")
        ),
    }
}

/// The shape of all windows: `positions`, then the array's shape with `axes` cut to `window`.
pub(super) fn windows_shape(
    name: &str,
    array: &Type,
    axes: &[usize],
    window: &[Dim],
    positions: &Shape,
) -> Result<Shape> {
    ensure!(
        window.len() == axes.len(),
        Type,
        "{name} needs one window size for each of the axes {axes:?}."
    );
    let cut = axes
        .iter()
        .zip(window)
        .fold(array.shape.clone(), |shape, (axis, size)| shape.replaced(*axis, size.clone()));
    let shape: Shape = positions.iter().chain(cut.iter()).cloned().collect();
    shape.check()?;
    let fits = axes.iter().zip(window).all(|(axis, size)| size.may_be_at_most(&array.shape[*axis]));
    ensure!(
        fits || shape.contains(&Dim::ZERO),
        Type,
        "{name} cannot fit a window {cut} inside {array}."
    );
    Ok(shape)
}

/// Index arrays with a leading axis for the examples, of size 1 where they are shared.
pub(super) fn batched_indices(cx: &Cx, indices: &[Batched]) -> Result<Vec<Array>> {
    indices
        .iter()
        .map(
            |index| if index.mapped { Ok(index.array.clone()) } else { cx.expand(&index.array, 0) },
        )
        .collect()
}

/// Index arrays by which each example reaches only its own part of a batched array.
pub(super) fn per_example_indices(cx: &Cx, axis: &Axis, indices: &[Batched]) -> Result<Vec<Array>> {
    Ok([vec![cx.positions(&axis.size, 0, indices[0].rank() + 1)?], batched_indices(cx, indices)?]
        .concat())
}

impl Primitive for Gather {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let Some((array, indices)) = operands.split_first() else {
            bail!(Type, "gather needs an array.")
        };
        let positions = index_shape(Self::NAME, array, &self.axes, indices)?;
        Ok(vec![array.with_shape(windows_shape(
            Self::NAME,
            array,
            &self.axes,
            &self.window,
            &positions,
        )?)])
    }

    fn form(&self) -> Form<'_> {
        Form::Gather { axes: &self.axes }
    }

    fn tangent(&self, cx: &Cx, op: &Op, operands: &[Dual], _: &Array) -> Result<Tangent> {
        let indices: Vec<_> = operands[1..].iter().map(|index| index.primal.clone()).collect();
        cx.indexed(op.clone(), &[&operands[0].dense_tangent(cx)?], &indices).map(Some)
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        if operands[1..].iter().any(Operand::is_linear) {
            return not_linear(Self::NAME);
        }
        let scatter =
            Scatter { axes: self.axes.clone(), combine: Some(Combine::Add), unique: false };
        let zeros = cx.zeros(operands[0].ty())?;
        Ok(vec![Some(cx.indexed(
            scatter,
            &[&zeros, only(cotangents)],
            &Operand::all_known(operands),
        )?)])
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let (array, indices) = (&operands[0].array, &operands[1..]);
        let rank = indices[0].rank();
        let result = if !operands[0].mapped {
            cx.indexed(op.clone(), &[array], &batched_indices(cx, indices)?)?
        } else if indices.iter().any(|index| index.mapped) {
            let gather = Self {
                axes: [vec![0], shifted(&self.axes)].concat(),
                window: [&[Dim::ONE], &self.window[..]].concat(),
            };
            let windows = cx.indexed(gather, &[array], &per_example_indices(cx, axis, indices)?)?;
            cx.reshape(&windows, windows.shape().without(&[rank + 1]))?
        } else {
            let indices: Vec<_> = indices.iter().map(|index| index.array.clone()).collect();
            let gather = Self { axes: shifted(&self.axes), window: self.window.clone() };
            cx.move_axis(&cx.indexed(gather, &[array], &indices)?, rank, 0)?
        };
        Ok(vec![Batched::mapped(result)])
    }
}

impl Cx {
    /// The elements of `x` at `indices` along `axis`. The other axes of the two correspond.
    pub fn take_along(&self, x: &Array, indices: &Array, axis: usize) -> Result<Array> {
        let (shape, rank) = (indices.shape(), x.rank());
        let place = |at| match at == axis {
            true => Ok(indices.clone()),
            false => self.positions(&shape[at], at, rank),
        };
        let places = (0..rank).map(place).collect::<Result<Vec<_>>>()?;
        let gather = Gather { axes: (0..rank).collect(), window: vec![Dim::ONE; rank] };
        self.reshape(&self.indexed(gather, &[x], &places)?, shape.clone())
    }

    /// Binds a gather or a scatter.
    pub fn indexed(
        &self,
        op: impl Into<Op>,
        arrays: &[&Array],
        indices: &[Array],
    ) -> Result<Array> {
        self.apply(op, &arrays.iter().copied().chain(indices).collect::<Vec<_>>())
    }
}
