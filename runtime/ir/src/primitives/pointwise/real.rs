//! Registers with operators, so that scalar code reads as a formula.

use std::cell::RefCell;
use std::ops::{BitAnd, BitOr, Neg};

use super::{Complex, Item, operator};
use crate::scalar::{BinaryOp, Comparison, Element, Reg, Scalars, UnaryOp};
use crate::{DType, Kinds, Number};

pub(super) struct Builder<'a>(pub RefCell<&'a mut dyn Scalars>);

/// Hides the builder's own lifetime from the registers that point to it.
pub(super) trait Emit {
    fn emit(&self, step: &mut dyn FnMut(&mut dyn Scalars) -> Reg) -> Reg;
    fn dtype(&self, reg: Reg) -> DType;
}

impl Emit for Builder<'_> {
    fn emit(&self, step: &mut dyn FnMut(&mut dyn Scalars) -> Reg) -> Reg {
        step(*self.0.borrow_mut())
    }

    fn dtype(&self, reg: Reg) -> DType {
        self.0.borrow().dtype(reg)
    }
}

impl Builder<'_> {
    pub fn real(&self, reg: Reg) -> Real<'_> {
        Real { code: self, reg }
    }

    pub fn item(&self, element: Element) -> Item<'_> {
        match element {
            Element::One(reg) => Item::Real(self.real(reg)),
            Element::Pair(re, im) => Item::Pair(Complex { re: self.real(re), im: self.real(im) }),
        }
    }
}

/// A register that holds a bool, an integer or a float.
#[derive(Clone, Copy)]
pub(super) struct Real<'a> {
    code: &'a dyn Emit,
    pub reg: Reg,
}

impl<'a> Real<'a> {
    fn emit(self, mut step: impl FnMut(&mut dyn Scalars) -> Reg) -> Self {
        Self { reg: self.code.emit(&mut step), ..self }
    }

    pub fn dtype(self) -> DType {
        self.code.dtype(self.reg)
    }

    pub fn is(self, kinds: Kinds) -> bool {
        self.dtype().is(kinds)
    }

    /// A constant of the same type.
    pub fn like(self, number: impl Into<Number>) -> Self {
        let dtype = self.dtype();
        let bits = number.into().to_bits(dtype) as u64;
        self.emit(|code| code.constant(dtype, bits))
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.emit(|code| code.unary(op, self.reg))
    }

    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        self.emit(|code| code.binary(op, self.reg, other.reg))
    }

    pub fn compare(self, op: Comparison, other: Self) -> Self {
        self.emit(|code| code.compare(op, self.reg, other.reg))
    }

    pub fn select(self, if_true: Self, if_false: Self) -> Self {
        self.emit(|code| code.select(self.reg, if_true.reg, if_false.reg))
    }

    pub fn cast(self, to: DType) -> Self {
        if self.dtype() == to { self } else { self.emit(|code| code.cast(self.reg, to)) }
    }

    pub fn bitcast(self, to: DType) -> Self {
        if self.dtype() == to { self } else { self.emit(|code| code.bitcast(self.reg, to)) }
    }

    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    pub fn sqrt(self) -> Self {
        self.unary(UnaryOp::Sqrt)
    }

    /// `self * factor + term`, rounded once.
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        self.emit(|code| code.fma(self.reg, factor.reg, term.reg))
    }

    pub fn less(self, other: Self) -> Self {
        self.compare(Comparison::Lt, other)
    }

    pub fn equals(self, number: f64) -> Self {
        self.compare(Comparison::Eq, self.like(number))
    }

    pub fn is_below(self, number: f64) -> Self {
        self.less(self.like(number))
    }

    pub fn is_above(self, number: f64) -> Self {
        self.like(number).less(self)
    }

    /// This magnitude with the sign bit of `sign`.
    pub fn with_sign_of(self, sign: Self) -> Self {
        let bits = sign.bitcast(if self.dtype() == DType::F64 { DType::I64 } else { DType::I32 });
        bits.less(bits.like(0)).select(-self.abs(), self.abs())
    }

    pub fn item(self) -> Item<'a> {
        Item::Real(self)
    }
}

operator!(Real, Add, add, |x, y| x.binary(BinaryOp::Add, y));
operator!(Real, Sub, sub, |x, y| x.binary(BinaryOp::Sub, y));
operator!(Real, Mul, mul, |x, y| x.binary(BinaryOp::Mul, y));
operator!(Real, Div, div, |x, y| x.binary(BinaryOp::Div, y));

impl Neg for Real<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl BitAnd for Real<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.binary(BinaryOp::And, other)
    }
}

impl BitOr for Real<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.binary(BinaryOp::Or, other)
    }
}
