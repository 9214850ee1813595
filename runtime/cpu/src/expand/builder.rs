//! Arithmetic notation for appending to a kernel.

use std::cell::RefCell;
use std::ops;

use ferrax_compiler::kernel::{Inst, Kernel};
use ferrax_ir::DType;
use ferrax_ir::scalar::{BinaryOp, Comparison, Reg, UnaryOp};
use rustc_hash::FxHashMap;

use super::Expanded;

pub struct ExprBuilder {
    expanded: RefCell<Expanded>,
    constants: RefCell<FxHashMap<(DType, u64), Reg>>,
}

impl ExprBuilder {
    pub fn new(kernel: Kernel) -> Self {
        Self {
            expanded: RefCell::new(Expanded { kernel, guards: FxHashMap::default() }),
            constants: RefCell::default(),
        }
    }

    pub fn finish(self) -> Expanded {
        self.expanded.into_inner()
    }

    pub fn push(&self, inst: Inst, dtype: DType) -> Expr<'_> {
        let reg = self.expanded.borrow_mut().kernel.push(inst, dtype);
        Expr { builder: self, reg, dtype }
    }

    pub fn expr(&self, reg: Reg) -> Expr<'_> {
        Expr { builder: self, reg, dtype: self.expanded.borrow().kernel.dtype(reg) }
    }

    /// Bits beyond the register's width are dropped.
    pub fn constant(&self, dtype: DType, bits: u64) -> Expr<'_> {
        let bits = if dtype.bytes() == 8 { bits } else { bits as u32 as u64 };
        let reg = *self
            .constants
            .borrow_mut()
            .entry((dtype, bits))
            .or_insert_with(|| self.push(Inst::Const(bits), dtype).reg);
        Expr { builder: self, reg, dtype }
    }
}

#[derive(Clone, Copy)]
pub struct Expr<'a> {
    builder: &'a ExprBuilder,
    pub reg: Reg,
    pub dtype: DType,
}

/// An expression, or a literal that takes the type of the expression beside it.
pub trait ExprOperand<'a>: Copy {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> ExprOperand<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

impl<'a> ExprOperand<'a> for f64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other
            .builder
            .constant(other.dtype, other.by_width((self as f32).to_bits().into(), self.to_bits()))
    }
}

/// As bits.
impl<'a> ExprOperand<'a> for u64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.builder.constant(other.dtype, self)
    }
}

impl<'a> Expr<'a> {
    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.dtype.bytes() == 8 { double } else { single }
    }

    /// A constant of this expression's type.
    pub fn like(self, literal: impl ExprOperand<'a>) -> Self {
        literal.beside(self)
    }

    pub fn constant(self, dtype: DType, bits: u64) -> Self {
        self.builder.constant(dtype, bits)
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.builder.push(Inst::Unary(op, self.reg), self.dtype)
    }

    pub fn binary(self, op: BinaryOp, other: impl ExprOperand<'a>) -> Self {
        self.builder.push(Inst::Binary(op, self.reg, other.beside(self).reg), self.dtype)
    }

    pub fn compare(self, op: Comparison, other: impl ExprOperand<'a>) -> Self {
        self.builder.push(Inst::Compare(op, self.reg, other.beside(self).reg), DType::Bool)
    }

    pub fn fma(self, factor: impl ExprOperand<'a>, addend: impl ExprOperand<'a>) -> Self {
        self.builder
            .push(Inst::Fma(self.reg, factor.beside(self).reg, addend.beside(self).reg), self.dtype)
    }

    pub fn select(self, if_true: Self, if_false: Self) -> Self {
        self.builder.push(Inst::Select(self.reg, if_true.reg, if_false.reg), if_true.dtype)
    }

    /// This value, or `other` where the condition holds.
    pub fn unless(self, condition: Self, other: impl ExprOperand<'a>) -> Self {
        condition.select(other.beside(self), self)
    }

    /// As [`unless`](Self::unless), where `call` was made for this use alone and is worth skipping.
    pub fn unless_rare(self, condition: Self, call: Self) -> Self {
        self.builder.expanded.borrow_mut().guards.insert(call.reg, condition.reg);
        condition.select(call, self)
    }

    pub fn cast(self, to: DType) -> Self {
        if to == self.dtype {
            self.bitcast(to)
        } else {
            self.builder.push(Inst::Cast(self.reg), to)
        }
    }

    /// Always a new register, since this one may be a variable.
    pub fn bitcast(self, to: DType) -> Self {
        self.builder.push(Inst::Bitcast(self.reg), to)
    }

    pub fn bits(self) -> Self {
        self.bitcast(self.by_width(DType::U32, DType::U64))
    }

    pub fn float(self) -> Self {
        self.bitcast(self.by_width(DType::F32, DType::F64))
    }

    /// A float's sign bit, in place.
    pub fn sign(self) -> Self {
        self.bits() & self.by_width(1 << 31, 1 << 63)
    }

    /// Negates a float if `sign` has its top bit set.
    pub fn flip(self, sign: Self) -> Self {
        (self.bits() ^ sign).float()
    }

    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    pub fn sqrt(self) -> Self {
        self.unary(UnaryOp::Sqrt)
    }

    pub fn min(self, other: impl ExprOperand<'a>) -> Self {
        self.binary(BinaryOp::Min, other)
    }

    pub fn max(self, other: impl ExprOperand<'a>) -> Self {
        self.binary(BinaryOp::Max, other)
    }

    pub fn eq(self, other: impl ExprOperand<'a>) -> Self {
        self.compare(Comparison::Eq, other)
    }

    pub fn ne(self, other: impl ExprOperand<'a>) -> Self {
        self.compare(Comparison::Ne, other)
    }

    pub fn lt(self, other: impl ExprOperand<'a>) -> Self {
        self.compare(Comparison::Lt, other)
    }

    pub fn le(self, other: impl ExprOperand<'a>) -> Self {
        self.compare(Comparison::Le, other)
    }

    pub fn gt(self, other: impl ExprOperand<'a>) -> Self {
        other.beside(self).lt(self)
    }

    /// By Horner's rule, from coefficients with the lowest power first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&highest, lower) = coefficients.split_last().expect("a polynomial has a coefficient");
        lower.iter().rev().fold(self.like(highest), |sum, &coefficient| sum.fma(self, coefficient))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<'a, T: ExprOperand<'a>> ops::$name<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);
operators!(Shl shl ShiftLeft, Shr shr ShiftRightLogical);

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
