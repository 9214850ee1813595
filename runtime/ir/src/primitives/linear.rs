//! A linear map with a transpose of the user's own.

use std::sync::Arc;

use super::Provenance;
use super::call::{Call, check_inputs};
use crate::op::Inline;
use crate::param::Code;
use crate::primitive;
use crate::transform::{Axis, Batched, Dual, Operand, batch, placed, present, vmap};
use crate::{Array, Combine, Cx, Form, Label, Op, Primitive, Program, Result, Tangent, Type, bail};

/// A reverse derivative: from residuals and the results' cotangents to the operands'.
pub trait Pullback: Send + Sync {
    fn apply(&self, cx: &Cx, residuals: Vec<Array>, cotangents: &[Tangent])
    -> Result<Vec<Tangent>>;

    fn provenance(&self) -> Result<Provenance> {
        Ok(Provenance::default())
    }
}

primitive! {
    /// Operands: `residuals` arrays, then tangents.
    CustomLinear("custom_linear") {
        pullback: Code<dyn Pullback>,
        residuals: usize,
        results: Vec<Type>,
        /// The map itself. Without it, the operation can only be transposed.
        forward: Option<Arc<Program>>,
    }
}

impl CustomLinear {
    pub(crate) fn cannot_run(op: &Op) -> bool {
        op.downcast::<Self>().is_some_and(|linear| linear.forward.is_none())
    }
}

fn forward_mode<T>() -> Result<T> {
    bail!(
        Type,
        "forward-mode autodiff cannot be applied to a custom_vjp function.\nFix: use reverse mode, or define the rule with custom_jvp."
    )
}

impl Primitive for CustomLinear {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        if let Some(forward) = &self.forward {
            check_inputs(Self::NAME, forward, operands)?;
            return Ok(forward.output_types());
        }
        Ok(self.results.clone())
    }

    fn infers_varying(&self) -> bool {
        true
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn inline(&self) -> Result<Inline<'_>> {
        self.forward.as_deref().map_or_else(forward_mode, |body| Ok(Inline::Body(body)))
    }

    fn programs(&self) -> Vec<&Program> {
        self.forward.as_deref().into_iter().collect()
    }

    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        self.forward.clone().map_or_else(forward_mode, |body| Call::new(body).jvp(cx, op, operands))
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let pulled = self.pullback.get().apply(
            cx,
            Operand::all_known(&operands[..self.residuals]),
            cotangents,
        )?;
        Ok([vec![None; self.residuals], pulled].concat())
    }

    fn batch(&self, cx: &Cx, _: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let pullback = BatchedPullback {
            pullback: self.pullback.get().clone(),
            axis: axis.clone(),
            mapped: batch::mapped_flags(operands),
        };
        let all = vec![true; self.results.len()];
        let derive = |body| batch::derive(cx, axis, body, &pullback.mapped, &all);
        let forward = self.forward.as_deref().map(derive).transpose()?;
        let batched = Self {
            forward: forward.map(|derived| derived.closed.program.clone()),
            pullback: Code::new(Arc::new(pullback) as Arc<dyn Pullback>),
            residuals: self.residuals,
            results: self.results.iter().map(|ty| ty.stacked(&axis.size)).collect(),
        };
        let arrays: Vec<_> = operands.iter().map(|operand| &operand.array).collect();
        Ok(cx.bind(&batched.into(), &arrays)?.into_iter().map(Batched::mapped).collect())
    }
}

struct BatchedPullback {
    pullback: Arc<dyn Pullback>,
    axis: Axis,
    /// For the residuals, then the tangents.
    mapped: Vec<bool>,
}

impl Pullback for BatchedPullback {
    fn provenance(&self) -> Result<Provenance> {
        Ok(self.pullback.provenance()?.varied((&self.axis, &self.mapped)))
    }

    fn apply(
        &self,
        cx: &Cx,
        residuals: Vec<Array>,
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let count = residuals.len();
        let given = present(cotangents);
        let mut arguments = batch::flagged(residuals, &self.mapped);
        arguments.extend(cotangents.iter().flatten().cloned().map(Batched::mapped));
        let mut nonzero = Vec::new();
        let pulled = vmap(cx, Label::internal(), &self.axis, arguments, |cx, mut residuals| {
            let cotangents = placed(&given, residuals.split_off(count));
            let pulled = self.pullback.apply(cx, residuals, &cotangents)?;
            nonzero = present(&pulled);
            Ok(pulled.into_iter().flatten().collect())
        })?;
        // An operand that all examples share gets the sum of their cotangents.
        let gather = |(cotangent, &mapped): (Option<Batched>, &bool)| {
            let summed = if mapped { vec![] } else { vec![0] };
            cotangent
                .map(|cotangent| {
                    cx.reduce(&cotangent.spread(cx, &self.axis)?, summed, Combine::Add)
                })
                .transpose()
        };
        placed(&nonzero, pulled).into_iter().zip(&self.mapped[count..]).map(gather).collect()
    }
}
