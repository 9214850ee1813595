//! Constant folding: scalar instructions whose result is known without running them. Float arithmetic
//! is left to the backend, which alone knows how it rounds and flushes.
//!
//! ```text
//! 2 + 3  =>  5          x * 1  =>  x          select(true, x, y)  =>  x
//! ```

use ferrax_ir::scalar::{BinaryOp, Comparison, UnaryOp};
use ferrax_ir::{Combine, DType, Number};
use smallvec::{SmallVec, smallvec};

use crate::float8;
use crate::kernel::Inst;

/// Code under construction, which folds and merges what it is given.
pub trait Folder: Sized {
    /// What names a scalar.
    type Id: Copy + Ord;

    fn type_of(&self, x: Self::Id) -> DType;
    /// The value of `x`, if it is a constant.
    fn bits(&self, x: Self::Id) -> Option<u64>;
    /// Adds an instruction that has no effect, or finds its equal.
    fn intern(&mut self, inst: Inst<Self::Id>, dtype: DType) -> Self::Id;

    fn number(&self, x: Self::Id) -> Option<Number> {
        self.bits(x).map(|bits| Number::from_bits(bits.into(), self.type_of(x)))
    }

    fn integer(&self, x: Self::Id) -> Option<i128> {
        match self.number(x)? {
            Number::Bool(flag) => Some(flag.into()),
            Number::Int(value) => Some(value),
            _ => None,
        }
    }

    fn literal(&mut self, number: Number, dtype: DType) -> Self::Id {
        self.intern(Inst::Const(number.to_bits(dtype) as u64), dtype)
    }

    fn int(&mut self, value: i64, dtype: DType) -> Self::Id {
        self.literal(value.into(), dtype)
    }

    fn pure(&mut self, mut inst: Inst<Self::Id>, dtype: DType) -> Self::Id {
        use BinaryOp::{Add, And, Max, Min, Mul, Or, Xor};
        if let Inst::Cast(x) = inst
            && let Some(result) = float8::cast(self, x, dtype)
        {
            return result;
        }
        // Constants go last, and `a * b` merges with `b * a`.
        if let Inst::Binary(Add | Mul | Min | Max | And | Or | Xor, x, y) = &mut inst
            && (self.bits(*x).is_some(), *x) > (self.bits(*y).is_some(), *y)
        {
            std::mem::swap(x, y);
        }
        match evaluate(self, &inst, dtype) {
            Some(number) => self.literal(number, dtype),
            None => unchanged(self, &inst, dtype).unwrap_or_else(|| self.intern(inst, dtype)),
        }
    }

    fn apply(&mut self, op: BinaryOp, x: Self::Id, y: Self::Id) -> Self::Id {
        self.pure(Inst::Binary(op, x, y), self.type_of(x))
    }

    fn convert(&mut self, x: Self::Id, to: DType) -> Self::Id {
        self.pure(Inst::Cast(x), to)
    }

    fn combine(&mut self, combine: Combine, x: Self::Id, y: Self::Id) -> Self::Id {
        let dtype = self.type_of(x);
        let op = match combine {
            Combine::Max | Combine::Add if dtype == DType::Bool => BinaryOp::Or,
            Combine::Min | Combine::Mul if dtype == DType::Bool => BinaryOp::And,
            Combine::Add => BinaryOp::Add,
            Combine::Mul => BinaryOp::Mul,
            Combine::Max => BinaryOp::Max,
            Combine::Min => BinaryOp::Min,
        };
        let (x, y) = (self.convert(x, dtype.arithmetic()), self.convert(y, dtype.arithmetic()));
        let result = self.apply(op, x, y);
        self.convert(result, dtype)
    }

    /// Of two real numbers, or two complex ones in parts.
    fn product(&mut self, x: &[Self::Id], y: &[Self::Id]) -> SmallVec<[Self::Id; 2]> {
        let (&[a, b], &[c, d]) = (x, y) else {
            return smallvec![self.combine(Combine::Mul, x[0], y[0])];
        };
        let [ac, bd, ad, bc] =
            [(a, c), (b, d), (a, d), (b, c)].map(|(x, y)| self.apply(BinaryOp::Mul, x, y));
        smallvec![self.apply(BinaryOp::Sub, ac, bd), self.apply(BinaryOp::Add, ad, bc)]
    }

    fn identity(&mut self, combine: Combine, dtype: DType) -> Self::Id {
        self.literal(combine.identity(dtype), dtype)
    }
}

fn evaluate<C: Folder>(code: &C, inst: &Inst<C::Id>, dtype: DType) -> Option<Number> {
    Some(match *inst {
        Inst::Unary(UnaryOp::Not, x) if dtype == DType::Bool => Number::Bool(code.integer(x)? == 0),
        Inst::Unary(UnaryOp::Neg, x) => Number::Int(-code.integer(x)?),
        Inst::Binary(op, x, y) => {
            let (x, y) = (code.integer(x)?, code.integer(y)?);
            Number::Int(match op {
                BinaryOp::Add => x + y,
                BinaryOp::Sub => x - y,
                BinaryOp::Mul => x.wrapping_mul(y),
                BinaryOp::Div if y > 0 => x / y,
                BinaryOp::Rem if y > 0 => x % y,
                BinaryOp::Min => x.min(y),
                BinaryOp::Max => x.max(y),
                BinaryOp::And => x & y,
                BinaryOp::Or => x | y,
                BinaryOp::Xor => x ^ y,
                _ => return None,
            })
        }
        Inst::Compare(op, x, y) => {
            let (x, y) = (code.integer(x)?, code.integer(y)?);
            Number::Bool(match op {
                Comparison::Eq => x == y,
                Comparison::Ne => x != y,
                Comparison::Lt => x < y,
                Comparison::Le => x <= y,
            })
        }
        Inst::Cast(x) if dtype.arithmetic() == dtype => Number::Int(code.integer(x)?),
        _ => return None,
    })
}

/// The operand that an instruction gives back as it is.
fn unchanged<C: Folder>(code: &C, inst: &Inst<C::Id>, dtype: DType) -> Option<C::Id> {
    use BinaryOp::{Add, And, Div, Mul, Or, Sub, Xor};
    match *inst {
        Inst::Cast(x) | Inst::Bitcast(x) if code.type_of(x) == dtype => Some(x),
        Inst::Select(_, x, y) if x == y => Some(x),
        Inst::Select(condition, x, y) => Some(if code.bits(condition)? != 0 { x } else { y }),
        Inst::Binary(Add | Sub | Or | Xor, x, y) if code.integer(y) == Some(0) => Some(x),
        Inst::Binary(Mul | Div, x, y) if code.number(y)?.real() == 1.0 => Some(x),
        Inst::Binary(And, x, y) if dtype == DType::Bool && code.bits(y) == Some(1) => Some(x),
        _ => None,
    }
}
