//! Transposition of linear Programs: the backward pass.

use std::sync::Arc;

use super::{
    Closed, Derived, inverted, merged, picked, placed, present, record, replay, trace, widen,
};
use crate::primitives::CustomLinear;
use crate::stack::with_room;
use crate::{Array, Atom, Cx, Kinds, Label, Program, Result, Tangent, Type, Var};

/// An operand of an operation that is being transposed.
#[derive(Clone)]
pub enum Operand {
    Known(Array),
    Linear(Type),
}

impl Operand {
    pub fn ty(&self) -> &Type {
        match self {
            Self::Known(array) => array.ty(),
            Self::Linear(ty) => ty,
        }
    }

    pub fn known(&self) -> Option<&Array> {
        match self {
            Self::Known(array) => Some(array),
            Self::Linear(_) => None,
        }
    }

    pub fn is_linear(&self) -> bool {
        matches!(self, Self::Linear(_))
    }

    pub(crate) fn all_known(operands: &[Self]) -> Vec<Array> {
        operands.iter().filter_map(Self::known).cloned().collect()
    }

    pub(crate) fn linear_flags(operands: &[Self]) -> Vec<bool> {
        operands.iter().map(Self::is_linear).collect()
    }
}

/// Pulls cotangents of the outputs of `linear`, a result of [`record`], back to its own inputs.
pub fn backward(cx: &Cx, linear: &Closed, cotangents: Vec<Tangent>) -> Result<Vec<Tangent>> {
    let program = &linear.program;
    let (residuals, inputs) = program.inputs.split_at(linear.captured.len());
    let mut known = vec![None; program.types.len()];
    residuals
        .iter()
        .zip(&linear.captured)
        .for_each(|(var, array)| known[var.index()] = Some(array));
    let operand = |atom: &Atom| match atom {
        Atom::Literal(literal) => Operand::Known(Array::Literal(literal.clone())),
        Atom::Var(var) => match known[var.index()] {
            Some(array) => Operand::Known(array.clone()),
            None => Operand::Linear(program.type_of(atom).clone()),
        },
    };
    let accumulate =
        |cx: &Cx, sums: &mut [Tangent], atom: &Atom, cotangent: Tangent| -> Result<()> {
            let (Some(var), Some(cotangent)) = (atom.var(), cotangent) else { return Ok(()) };
            let ty = program.type_of(atom);
            if known[var.index()].is_none() && ty.dtype.is(Kinds::NUMBER) {
                let cotangent = cx.sum_to_shape(&cotangent, &ty.shape)?;
                let cotangent = cx.sum_to_varying(cotangent, ty.varying)?;
                sums[var.index()] = cx.add_tangents(sums[var.index()].take(), Some(cotangent))?;
            }
            Ok(())
        };

    let mut sums = vec![None; program.types.len()];
    for (atom, cotangent) in program.outputs.iter().zip(cotangents) {
        accumulate(cx, &mut sums, atom, cotangent)?;
    }
    // A user's rule runs, on zeros, even if a later one gave its results no cotangents. It may
    // hand out state as a gradient, as the scales of 8-bit layers are.
    let mut is_cut_off = vec![false; program.types.len()];
    for equation in program.equations.iter().rev() {
        crate::stop::tick()?;
        let cotangents: Vec<_> =
            equation.outputs.iter().map(|var| sums[var.index()].take()).collect();
        let operands: Vec<_> = equation.inputs.iter().map(operand).collect();
        let is_zero = cotangents.iter().all(Option::is_none);
        let is_skipped = is_zero && !equation.outputs.iter().any(|var| is_cut_off[var.index()]);
        if is_skipped || !operands.iter().any(Operand::is_linear) {
            continue;
        }
        let is_users = CustomLinear::cannot_run(&equation.op);
        if is_zero || is_users {
            let inputs = equation.inputs.iter().filter_map(Atom::var);
            inputs.for_each(|var| is_cut_off[var.index()] = true);
            if !is_users {
                continue;
            }
        }
        let mut site = equation.site.or(cx.site());
        site.1.backward = true;
        let cx = cx.at(site);
        let op = &equation.op;
        let pulled = with_room(op.depth(), || op.transpose(&cx, op, &operands, &cotangents))?;
        for (atom, cotangent) in equation.inputs.iter().zip(pulled) {
            accumulate(&cx, &mut sums, atom, cotangent)?;
        }
    }
    let placed = |var: &Var| {
        let sum = sums[var.index()].take();
        sum.map(|sum| cx.place_cotangent(sum, &program.types[var.index()])).transpose()
    };
    inputs.iter().map(placed).collect()
}

/// The transpose of a body that is linear in the flagged inputs. It takes the other inputs, then
/// the cotangents that are `given`, and returns those of the linear inputs that `flags` marks:
/// the ones that are not zero, or are `forced`, which may be shorter.
pub(crate) fn transpose_body(
    cx: &Cx,
    body: &Program,
    linear: &[bool],
    given: &[bool],
    forced: &[bool],
) -> Result<Arc<Derived>> {
    Derived::cached(body, ("transpose", linear, given, forced), || {
        let inputs = body.input_types();
        let (linear_types, known_types) =
            (picked(&inputs, linear), picked(&inputs, &inverted(linear)));
        let types = [known_types.clone(), picked(&body.output_types(), given)].concat();
        let mut flags = Vec::new();
        let closed = trace(cx, Label::internal(), &types, |cx, mut known| {
            let cotangents = placed(given, known.split_off(known_types.len()));
            let recorded = record(cx, Label::internal(), &linear_types, |recorder, unknown| {
                replay(recorder.cx(), body, merged(linear, unknown, known))
            })?;
            let pulled = backward(cx, &recorded, cotangents)?;
            flags = present(&pulled);
            widen(&mut flags, forced);
            let wanted = pulled.iter().zip(&linear_types).zip(&flags).filter(|(_, flag)| **flag);
            wanted.map(|((cotangent, ty), _)| cx.or_zeros(cotangent, ty)).collect()
        })?;
        Ok(Derived { closed, flags })
    })
}
