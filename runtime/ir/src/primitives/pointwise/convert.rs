//! Changes of dtype, and the operation that only hides its operand from derivatives.

use std::cell::RefCell;

use super::{Builder, Complex, Item, batch_elementwise};
use crate::op::Inline;
use crate::primitive;
use crate::primitives::{check_kind, exactly, only};
use crate::scalar::{Element, Elementwise, Scalars};
use crate::transform::{Axis, Batched, Dual, Operand};
use crate::{Array, Cx, DType, Form, Kinds, Op, Primitive, Result, Tangent, Type, ensure};

primitive! {
    /// A complex number becomes a real one by losing its imaginary part.
    Convert("convert") { dtype: DType, weak: bool = false }
}

impl Primitive for Convert {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        let numeric = x.dtype.is(Kinds::NUMBER_OR_BOOL) && self.dtype.is(Kinds::NUMBER_OR_BOOL);
        ensure!(numeric, Type, "cannot convert {x} to {}.", self.dtype);
        Ok(vec![Type { weak: self.weak, ..Type::new(self.dtype, x.shape.clone()) }])
    }

    fn form(&self) -> Form<'_> {
        Form::Elementwise(self)
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let ty = operands[0].ty();
        Ok(vec![Some(cx.convert(only(cotangents), ty.dtype, ty.weak)?)])
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        batch_elementwise(cx, op, operands)
    }
}

impl Elementwise for Convert {
    fn lower(&self, code: &mut dyn Scalars, operands: &[Element]) -> Vec<Element> {
        let builder = Builder(RefCell::new(code));
        let (part, parts) = self.dtype.parts();
        let result = match (builder.item(operands[0]), parts) {
            (Item::Real(x), 1) => x.cast(part).item(),
            (Item::Real(x), _) => Complex { re: x.cast(part), im: x.cast(part).like(0) }.item(),
            (Item::Pair(z), 1) if part == DType::Bool => (z.re.cast(part) | z.im.cast(part)).item(),
            (Item::Pair(z), 1) => z.re.cast(part).item(),
            (Item::Pair(z), _) => Complex { re: z.re.cast(part), im: z.im.cast(part) }.item(),
        };
        vec![result.element()]
    }
}

primitive! {
    /// Reads the bits of an integer or a float as another of the same width.
    Bitcast("bitcast") { dtype: DType }
}

impl Primitive for Bitcast {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        check_kind(Self::NAME, x, Kinds::REAL)?;
        let fits = self.dtype.is(Kinds::REAL) && self.dtype.bytes() == x.dtype.bytes();
        ensure!(fits, Type, "cannot read the bits of {x} as {}.", self.dtype);
        Ok(vec![Type::new(self.dtype, x.shape.clone())])
    }

    fn form(&self) -> Form<'_> {
        Form::Elementwise(self)
    }

    fn tangent(&self, _: &Cx, _: &Op, _: &[Dual], _: &Array) -> Result<Tangent> {
        Ok(None)
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        batch_elementwise(cx, op, operands)
    }
}

impl Elementwise for Bitcast {
    fn lower(&self, code: &mut dyn Scalars, operands: &[Element]) -> Vec<Element> {
        let Element::One(x) = operands[0] else { unreachable!("bitcast takes no pairs") };
        vec![Element::One(if code.dtype(x) == self.dtype {
            x
        } else {
            code.bitcast(x, self.dtype)
        })]
    }
}

primitive! {
    StopGradient("stop_gradient") {}
}

impl Primitive for StopGradient {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![exactly::<1>(Self::NAME, operands)?[0].clone()])
    }

    fn form(&self) -> Form<'_> {
        Form::Transient
    }

    fn inline(&self) -> Result<Inline<'_>> {
        Ok(Inline::Operands)
    }

    fn tangent(&self, _: &Cx, _: &Op, _: &[Dual], _: &Array) -> Result<Tangent> {
        Ok(None)
    }

    /// As a function it is the identity. A mapped `cond` among tangents applies it to them.
    fn transpose(
        &self,
        _: &Cx,
        _: &Op,
        _: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        Ok(cotangents.to_vec())
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        batch_elementwise(cx, op, operands)
    }
}

impl Cx {
    pub fn convert(&self, x: &Array, dtype: DType, weak: bool) -> Result<Array> {
        if (x.dtype(), x.ty().weak) == (dtype, weak) {
            return Ok(x.clone());
        }
        self.apply(Convert { dtype, weak }, &[x])
    }
}
