//! The optimization barrier, which changes no value and exists only for the compiler.

use crate::transform::{
    Axis, Batched, Dual, Operand, Recorder, batch, inverted, jvp, merged, owned, picked,
};
use crate::{Array, Cx, Form, Op, Primitive, Result, Tangent, Type, primitive};

primitive! {
    /// See [`Form::Barrier`].
    Barrier("barrier") {}
}

impl Primitive for Barrier {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(operands.iter().map(|&ty| ty.clone()).collect())
    }

    fn infers_varying(&self) -> bool {
        true
    }

    fn form(&self) -> Form<'_> {
        Form::Barrier
    }

    fn jvp(&self, cx: &Cx, _: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let varying = jvp::varying(operands);
        Ok(jvp::pair_up(cx.barrier(&jvp::interleave(cx, operands, &varying)?)?, &varying))
    }

    fn split(&self, recorder: &Recorder, _: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        let (unknown, operands) = (recorder.unknown(operands), owned(operands));
        let known = recorder.cx().barrier(&picked(&operands, &inverted(&unknown)))?;
        Ok(merged(&unknown, picked(&operands, &unknown), known))
    }

    fn transpose(
        &self,
        _: &Cx,
        _: &Op,
        _: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        Ok(cotangents.to_vec())
    }

    fn batch(&self, cx: &Cx, _: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let arrays: Vec<_> = operands.iter().map(|operand| operand.array.clone()).collect();
        Ok(batch::flagged(cx.barrier(&arrays)?, &batch::mapped_flags(operands)))
    }
}

impl Cx {
    pub fn barrier(&self, arrays: &[Array]) -> Result<Vec<Array>> {
        if arrays.is_empty() { Ok(Vec::new()) } else { self.bind_all(Barrier {}, arrays) }
    }
}
