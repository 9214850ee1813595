//! The operations that set and read a placement. Both give back their operand. Neither is in the
//! registry, since a placement's number means nothing to another process.

use super::rules::Draft;
use super::{Placement, Sharding, uses_placements};
use crate::normalize::Inliner;
use crate::param::Code;
use crate::primitives::{exactly, only, shifted};
use crate::splice::rewritten;
use crate::transform::{Axis, Batched, Dual, Operand};
use crate::{
    Array, Cx, Field, Form, Inline, Op, Param, Primitive, Program, Result, Tangent, Type, primitive,
};

/// Its spec, to read in a printed Program, and then its number: `P(x,None)#3`.
impl Field for Placement {
    fn to_param(&self) -> Param {
        let spec = self.sharding().map_or_else(|| "None".into(), Sharding::spell_spec);
        Param::Text(format!("{spec}#{}", self.number()).into())
    }

    fn from_param(param: &Param) -> Option<Self> {
        let Param::Text(text) = param else { return None };
        Self::numbered(text.rsplit('#').next()?.parse().ok()?)
    }
}

primitive! {
    @unlisted
    /// Its operand, placed as `to` says. If that names no devices, it stays on its own.
    Constrain("constrain") {
        to: Placement,
        /// The axes that stay divided along automatic mesh axes.
        open: Vec<usize> = Vec::new(),
        /// How many leading axes vmap has added, which `to` does not count. They stay as they are.
        mapped: usize = 0,
        /// Whether the spec is then spelled as an operation's result would have it.
        is_hint: bool = false,
    }
}

impl Constrain {
    pub fn to(to: Placement) -> Self {
        Self { to, open: Vec::new(), mapped: 0, is_hint: false }
    }

    pub(super) fn applied_to(&self, operand: &Type) -> Result<Placement> {
        let Some(to) = self.to.sharding() else {
            let kept = operand.placement().sharding().map(|own| Sharding {
                spec: own.spec.iter().take(self.mapped).cloned().collect(),
                ..own.replicated()
            });
            return kept.filter(Sharding::is_divided).map_or(Ok(self.to), Placement::new);
        };
        let mut wanted = to.clone();
        if let Some(own) = operand.placement().sharding()
            && to.devices.is_empty()
            && own.devices.len() == to.mesh.size()
        {
            wanted.devices = own.devices.clone();
        }
        if self.open.is_empty() && self.mapped == 0 && !self.is_hint {
            return Placement::new(wanted);
        }
        wanted.spec.splice(..0, vec![Default::default(); self.mapped]);
        let mut draft = Draft::new(wanted, &operand.shape);
        if let Some(own) = draft.source(operand) {
            for axis in (0..self.mapped).chain(self.open.iter().copied()) {
                let stays =
                    |along: &&usize| axis < self.mapped || !to.mesh.axes[**along].is_explicit;
                own.along(axis).iter().filter(stays).all(|along| draft.divide(axis, *along));
            }
        }
        draft.finish(&[operand])
    }
}

impl Cx {
    /// A cotangent, placed like the array of type `primal` that it belongs to.
    pub fn place_cotangent(&self, cotangent: Array, primal: &Type) -> Result<Array> {
        if primal.placement().is_none() {
            return Ok(cotangent);
        }
        let to = primal.placement().transposed()?;
        if to == cotangent.ty().placement() {
            return Ok(cotangent);
        }
        // A trace knows nothing of the automatic axes.
        let open = if to == to.typed() { (0..primal.rank()).collect() } else { Vec::new() };
        self.apply(Constrain { open, ..Constrain::to(to) }, &[&cotangent])
    }
}

impl Primitive for Constrain {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![exactly::<1>(Self::NAME, operands)?[0].clone()])
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn inline(&self) -> Result<Inline<'_>> {
        Ok(Inline::Operands)
    }

    /// The cotangent moves back to where the operand was. Where a trace does not know that, a
    /// constraint on automatic axes holds for the cotangent too.
    fn transpose(
        &self,
        cx: &Cx,
        op: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let (cotangent, operand) = (only(cotangents), operands[0].ty());
        let (own, to) = (operand.placement(), self.to.sharding().map(Sharding::replicated));
        let back = match to.filter(|to| !to.mesh.axes.is_empty()) {
            Some(to) if own.is_none() && !to.mesh.has_explicit_axis() => op.clone(),
            _ if !own.is_none() => {
                return Ok(vec![Some(cx.place_cotangent(cotangent.clone(), operand)?)]);
            }
            Some(to) => Self::to(Placement::new(to)?).into(),
            None => Self::to(Placement::NONE).into(),
        };
        Ok(vec![Some(cx.apply(back, &[cotangent])?)])
    }

    fn batch(&self, cx: &Cx, _: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let op = Self { open: shifted(&self.open), mapped: self.mapped + 1, ..*self };
        Ok(vec![Batched::mapped(cx.apply(op, &[&operands[0].array])?)])
    }
}

pub trait Inspector: Send + Sync {
    fn inspect(&self, placement: Placement) -> Result<()>;
}

primitive! {
    @unlisted
    /// Tells `inspector` its operand's placement, when a Program first runs with its inputs placed
    /// in some way.
    InspectPlacement("inspect_placement") { inspector: Code<dyn Inspector> }
}

impl Primitive for InspectPlacement {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![exactly::<1>(Self::NAME, operands)?[0].clone()])
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn inline(&self) -> Result<Inline<'_>> {
        Ok(Inline::Operands)
    }

    fn tangent(&self, _: &Cx, _: &Op, operands: &[Dual], _: &Array) -> Result<Tangent> {
        Ok(operands[0].tangent.clone())
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        Ok(vec![Batched::mapped(cx.apply(op.clone(), &[&operands[0].array])?)])
    }
}

/// The Program without these operations.
pub fn without_placements(program: Program) -> Result<Program> {
    if uses_placements() { rewritten(&program, &mut Inliner(only_labels)) } else { Ok(program) }
}

/// Whether `op` is one of these two.
pub fn only_labels(op: &Op) -> bool {
    op.downcast::<Constrain>().is_some() || op.downcast::<InspectPlacement>().is_some()
}
