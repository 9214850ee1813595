//! Choosing between two arrays, element by element.

use super::{batch_elementwise, common_shape};
use crate::op::not_linear;
use crate::primitive;
use crate::primitives::{all_weak, check_kind, check_same_dtype, exactly, only};
use crate::scalar::{Element, Elementwise, Scalars};
use crate::transform::{Axis, Batched, Dual, Operand};
use crate::{Array, Cx, Form, Kinds, Op, Primitive, Result, Tangent, Type};

primitive! {
    /// Operands: a condition, the values where it holds, and the values elsewhere.
    Select("select") {}
}

impl Primitive for Select {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [condition, x, _] = exactly(Self::NAME, operands)?;
        check_kind("the condition of select", condition, Kinds::BOOL)?;
        check_same_dtype(Self::NAME, &operands[1..])?;
        check_kind(Self::NAME, x, Kinds::STORED)?;
        Ok(vec![Type {
            weak: all_weak(&operands[1..]),
            ..Type::new(x.dtype, common_shape(Self::NAME, operands)?)
        }])
    }

    fn form(&self) -> Form<'_> {
        Form::Elementwise(self)
    }

    fn tangent(&self, cx: &Cx, _: &Op, operands: &[Dual], result: &Array) -> Result<Tangent> {
        let zero = result.scalar_like(0);
        let tangent = |side: usize| operands[side].tangent.as_ref().unwrap_or(&zero);
        cx.select(&operands[0].primal, tangent(1), tangent(2)).map(Some)
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let Some(condition) = operands[0].known() else { return not_linear(Self::NAME) };
        let (cotangent, zero) = (only(cotangents), &only(cotangents).scalar_like(0));
        let pull = |side: usize, x, y| {
            operands[side].is_linear().then(|| cx.select(condition, x, y)).transpose()
        };
        Ok(vec![None, pull(1, cotangent, zero)?, pull(2, zero, cotangent)?])
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        batch_elementwise(cx, op, operands)
    }
}

impl Elementwise for Select {
    fn lower(&self, code: &mut dyn Scalars, operands: &[Element]) -> Vec<Element> {
        use Element::{One, Pair};
        vec![match *operands {
            [One(condition), One(x), One(y)] => One(code.select(condition, x, y)),
            [One(condition), Pair(a, b), Pair(c, d)] => {
                Pair(code.select(condition, a, c), code.select(condition, b, d))
            }
            _ => unreachable!("select has a bool and two operands of one dtype"),
        }]
    }
}

impl Cx {
    pub fn select(&self, condition: &Array, if_true: &Array, if_false: &Array) -> Result<Array> {
        self.apply(Select {}, &[condition, if_true, if_false])
    }

    /// `x` where `mask` holds, and zero elsewhere.
    pub fn masked(&self, mask: &Array, x: &Array) -> Result<Array> {
        self.select(mask, x, &x.scalar_like(0))
    }
}
