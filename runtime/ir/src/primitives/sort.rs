//! Sorting several arrays together.

use super::{check_axes, check_kind};
use crate::primitive;
use crate::transform::{Axis, Batched, Dual, batch::bind_spread};
use crate::{Array, Cx, Form, Kinds, Op, Primitive, Result, Type, ensure, joined};

primitive! {
    /// Stable and ascending, by the first `keys` operands in turn.
    Sort("sort") { axis: usize, keys: usize }
}

impl Primitive for Sort {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let (keys, count) = (self.keys, operands.len());
        ensure!(
            (1..=count).contains(&keys),
            Value,
            "sort of {count} arrays cannot use {keys} of them as keys."
        );
        let one_shape = operands.iter().all(|ty| ty.shape == operands[0].shape);
        ensure!(
            one_shape,
            Type,
            "sort needs arrays of one shape, but got {}.",
            joined(operands, " and ")
        );
        check_axes(Self::NAME, operands[0], &[self.axis])?;
        operands
            .iter()
            .map(|ty| check_kind(Self::NAME, ty, Kinds::STORED).map(|()| (*ty).clone()))
            .collect()
    }

    fn form(&self) -> Form<'_> {
        Form::Sort { axis: self.axis, keys: self.keys }
    }

    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let shape = operands[0].primal.shape();
        let mut arrays: Vec<_> = operands.iter().map(|operand| operand.primal.clone()).collect();
        arrays
            .push(cx.broadcast(&cx.positions(&shape[self.axis], self.axis, shape.len())?, shape)?);
        let mut sorted = cx.bind_all(op.clone(), &arrays)?;
        let order = sorted.swap_remove(operands.len());
        let reorder = |tangent: &Array| cx.take_along(tangent, &order, self.axis);
        let with_tangent = |(primal, operand): (Array, &Dual)| {
            Ok(Dual { primal, tangent: operand.tangent.as_ref().map(reorder).transpose()? })
        };
        sorted.into_iter().zip(operands).map(with_tangent).collect()
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        bind_spread(cx, Self { axis: self.axis + 1, keys: self.keys }, axis, operands)
    }
}
