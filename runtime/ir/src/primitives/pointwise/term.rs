//! Arrays with operators, so that derivative rules read as formulas. Each operator binds a
//! primitive; the first error is kept, and comes out of [`Term::array`].

use std::cell::RefCell;
use std::ops::Neg;

use super::{ADD, Convert, DIV, EQ, MUL, NEG, Pointwise, SUB, Select, operator};
use crate::{Array, Cx, DType, Error, Kinds, Op, Result, Type};

pub struct Algebra {
    cx: Cx,
    arrays: RefCell<Vec<Array>>,
    error: RefCell<Option<Error>>,
}

impl Algebra {
    pub fn new(cx: &Cx) -> Self {
        Self { cx: cx.clone(), arrays: RefCell::default(), error: RefCell::default() }
    }

    pub fn term(&self, array: &Array) -> Term<'_> {
        let mut arrays = self.arrays.borrow_mut();
        arrays.push(array.clone());
        Term { algebra: self, index: arrays.len() - 1 }
    }
}

#[derive(Clone, Copy)]
pub struct Term<'a> {
    algebra: &'a Algebra,
    index: usize,
}

impl Term<'_> {
    /// After an error, this is some other array.
    pub fn get(self) -> Array {
        self.algebra.arrays.borrow()[self.index].clone()
    }

    pub fn array(self) -> Result<Array> {
        self.algebra.error.take().map_or_else(|| Ok(self.get()), Err)
    }

    /// Binds `op` on this term, then `others`.
    pub fn with(self, op: impl Into<Op>, others: &[Self]) -> Self {
        let operands: Vec<_> = [self].iter().chain(others).map(|term| term.get()).collect();
        self.then(|cx, _| Ok(cx.bind_all(op, &operands)?.swap_remove(0)))
    }

    /// The result of `step` on this array. After an error it is skipped, since shapes may be wrong.
    pub fn then(self, step: impl FnOnce(&Cx, &Array) -> Result<Array>) -> Self {
        if self.algebra.error.borrow().is_some() {
            return self;
        }
        match step(&self.algebra.cx, &self.get()) {
            Ok(result) => self.algebra.term(&result),
            Err(error) => {
                self.algebra.error.replace(Some(error));
                self
            }
        }
    }

    pub fn map(self, primitive: &'static Pointwise) -> Self {
        self.with(primitive, &[])
    }

    /// A constant of the same dtype.
    pub fn like(self, number: f64) -> Self {
        self.algebra.term(&self.get().scalar_like(number))
    }

    /// A long formula of this term, with 16-bit floats computed in `F32` and rounded once.
    pub fn widened(self, formula: impl FnOnce(Self) -> Self) -> Self {
        let Type { dtype, weak, .. } = *self.get().ty();
        if dtype == dtype.arithmetic() {
            return formula(self);
        }
        formula(self.with(Convert { dtype: DType::F32, weak }, &[]))
            .with(Convert { dtype, weak }, &[])
    }

    pub fn is_complex(self) -> bool {
        self.get().dtype().is(Kinds::COMPLEX)
    }

    pub fn equals(self, other: Self) -> Self {
        self.with(&EQ, &[other])
    }

    pub fn select(self, if_true: Self, if_false: Self) -> Self {
        self.with(Select {}, &[if_true, if_false])
    }

    /// With zeros replaced by ones, for where a formula has a removable singularity.
    pub fn nonzero(self) -> Self {
        self.equals(self.like(0.0)).select(self.like(1.0), self)
    }
}

operator!(Term, Add, add, |x, y| x.with(&ADD, &[y]));
operator!(Term, Sub, sub, |x, y| x.with(&SUB, &[y]));
operator!(Term, Mul, mul, |x, y| x.with(&MUL, &[y]));
operator!(Term, Div, div, |x, y| x.with(&DIV, &[y]));

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(&NEG)
    }
}
