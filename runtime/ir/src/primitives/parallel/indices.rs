//! Takes `axis_index` out of bodies. It is no communication, so a device that is given its index as
//! an operand can run the code by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::collective::AxisIndex;
use crate::primitives::{Call, Cond, Scan, While};
use crate::stack::with_room;
use crate::{Array, Closed, Cx, Label, Literal, Op, Program, Result, trace};

/// Each axis by its name, with the device's position along it.
pub(super) type Indices = BTreeMap<Arc<str>, Array>;

pub(super) fn is_index(op: &Op) -> bool {
    op.downcast::<AxisIndex>().is_some()
}

/// The axes whose index `op` asks for.
pub(super) fn indexed_axes(op: &Op) -> BTreeSet<Arc<str>> {
    let inner = op.programs().into_iter().flat_map(|body| &body.equations).map(|x| &x.op);
    let inner = inner.filter(|op| op.contains(is_index));
    let own = op.downcast::<AxisIndex>().map(|index| index.axis.clone());
    with_room(op.depth(), || inner.flat_map(indexed_axes).chain(own).collect())
}

/// Binds `op`, with bodies that capture `indices`.
pub(super) fn bind_given(cx: &Cx, op: &Op, x: Vec<Array>, indices: &Indices) -> Result<Vec<Array>> {
    if !op.contains(is_index) {
        return cx.bind_all(op.clone(), &x);
    }
    let closed = |body: &Program, constants: &[Array]| -> Result<Closed> {
        trace(cx, Label::internal(), &body.input_types()[constants.len()..], |cx, own| {
            replay_given(cx, body, [constants, &own].concat(), indices)
        })
    };
    if let Some(AxisIndex { axis, .. }) = op.downcast() {
        Ok(vec![indices[axis].clone()])
    } else if let Some(Call { body }) = op.downcast() {
        replay_given(cx, body, x, indices)
    } else if let Some(Cond { branches }) = op.downcast() {
        let branches = branches.iter().map(|body| closed(body, &[])).collect::<Result<Vec<_>>>()?;
        Cond::bind(cx, &x[0], &Vec::from_iter(&branches), x[1..].to_vec())
    } else if let Some(While { condition, body, constants }) = op.downcast() {
        While::bind(cx, &closed(condition, &[])?, &closed(body, &[])?, *constants, x)
    } else if let Some(Scan { body, constants, carries, length, reverse }) = op.downcast() {
        let (constants, rest) = x.split_at(*constants);
        Scan::bind(cx, &closed(body, constants)?, *carries, length.clone(), *reverse, rest.to_vec())
    } else {
        cx.bind_all(op.clone(), &x)
    }
}

fn replay_given(cx: &Cx, body: &Program, x: Vec<Array>, indices: &Indices) -> Result<Vec<Array>> {
    let constant = |literal: &Literal| Ok(Array::Literal(literal.clone()));
    body.with_room(|| {
        body.interpret(x, constant, |equation, operands| {
            bind_given(&cx.at(equation.site.or(cx.site())), &equation.op, operands, indices)
        })
    })
}
