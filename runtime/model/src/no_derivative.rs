//! What a model holds in place of a derivative that could not be saved.

use std::sync::Arc;

use ferrax_ir::transform::{Axis, Batched, Operand, bind_spread};
use ferrax_ir::{Cx, Form, Inline, Op, Primitive, Result, Tangent, Type, bail, primitive};

primitive! {
    /// Operands: an array of the result's type, then the tangents that the result would depend on.
    /// It fails only if it is run or transposed, so derivatives that do not need it still work.
    NoDerivative("no_derivative") { message: Arc<str> }
}

impl NoDerivative {
    fn refuse<T>(&self) -> Result<T> {
        bail!(Unsupported, "{:.1000}", self.message)
    }
}

impl Primitive for NoDerivative {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        match operands {
            [like, ..] => Ok(vec![(*like).clone()]),
            [] => bail!(Type, "{} needs an operand.", Self::NAME),
        }
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn inline(&self) -> Result<Inline<'_>> {
        self.refuse()
    }

    fn transpose(&self, _: &Cx, _: &Op, _: &[Operand], _: &[Tangent]) -> Result<Vec<Tangent>> {
        self.refuse()
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        bind_spread(cx, op.clone(), axis, operands)
    }
}
