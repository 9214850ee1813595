//! Host numbers, and scalars that are part of a Program's text.

use std::fmt;

use half::{bf16, f16};

use crate::{DType, Float8, Kinds, Shape, Type};

/// A number of no particular width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Bool(bool),
    Int(i128),
    Float(f64),
    Complex(f64, f64),
}

impl Number {
    pub fn real(self) -> f64 {
        match self {
            Self::Bool(flag) => f64::from(flag),
            Self::Int(value) => value as f64,
            Self::Float(real) | Self::Complex(real, _) => real,
        }
    }

    pub fn imaginary(self) -> f64 {
        if let Self::Complex(_, imaginary) = self { imaginary } else { 0.0 }
    }

    pub fn is_nonzero(self) -> bool {
        self.real() != 0.0 || self.imaginary() != 0.0
    }

    /// The little-endian bits of this number as a `dtype`. Integers wrap; floats saturate.
    pub fn to_bits(self, dtype: DType) -> u128 {
        let single = |value: f64| u128::from((value as f32).to_bits());
        let double = |value: f64| u128::from(value.to_bits());
        match (dtype, self) {
            (DType::Float0, _) => 0,
            (DType::Bool, _) => self.is_nonzero().into(),
            (DType::F8E4M3FN, _) => Float8::E4M3FN.encode(self.real()).into(),
            (DType::F8E5M2, _) => Float8::E5M2.encode(self.real()).into(),
            (DType::F16, _) => f16::from_f64(self.real()).to_bits().into(),
            (DType::BF16, _) => bf16::from_f32(self.real() as f32).to_bits().into(),
            (DType::F32, Self::Int(value)) => (value as f32).to_bits().into(),
            (DType::F32, _) => single(self.real()),
            (DType::F64, _) => double(self.real()),
            (DType::C64, _) => single(self.real()) | single(self.imaginary()) << 32,
            (DType::C128, _) => double(self.real()) | double(self.imaginary()) << 64,
            (_, Self::Int(value)) => value as u128 & (u128::MAX >> (128 - 8 * dtype.bytes())),
            _ => {
                let (least, greatest) = dtype.integer_range();
                Self::Int((self.real() as i128).clamp(least, greatest)).to_bits(dtype)
            }
        }
    }

    pub fn from_bits(bits: u128, dtype: DType) -> Self {
        let single = |bits: u128| f64::from(f32::from_bits(bits as u32));
        let double = |bits: u128| f64::from_bits(bits as u64);
        match dtype {
            DType::Bool => Self::Bool(bits != 0),
            DType::F8E4M3FN => Self::Float(Float8::E4M3FN.decode(bits as u8)),
            DType::F8E5M2 => Self::Float(Float8::E5M2.decode(bits as u8)),
            DType::F16 => Self::Float(f16::from_bits(bits as u16).to_f64()),
            DType::BF16 => Self::Float(bf16::from_bits(bits as u16).to_f64()),
            DType::F32 => Self::Float(single(bits)),
            DType::F64 => Self::Float(double(bits)),
            DType::C64 => Self::Complex(single(bits), single(bits >> 32)),
            DType::C128 => Self::Complex(double(bits), double(bits >> 64)),
            _ if dtype.is(Kinds::SIGNED) => {
                let unused = 128 - 8 * dtype.bytes();
                Self::Int((bits as i128) << unused >> unused)
            }
            _ => Self::Int(bits as i128),
        }
    }
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

impl From<i64> for Number {
    fn from(value: i64) -> Self {
        Self::Int(value.into())
    }
}

/// A constant that code is specialised to. Users' floats are never literals: they are captured as
/// scalar values, so that editing one compiles nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Literal {
    ty: Type,
    words: [u64; 2],
}

impl Literal {
    pub fn new(number: impl Into<Number>, dtype: DType, weak: bool) -> Self {
        let bits = number.into().to_bits(dtype);
        Self {
            ty: Type { weak, ..Type::new(dtype, Shape::SCALAR) },
            words: [bits as u64, (bits >> 64) as u64],
        }
    }

    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// The element's bytes, read as a little-endian integer.
    pub fn bits(&self) -> u128 {
        u128::from(self.words[0]) | u128::from(self.words[1]) << 64
    }

    pub fn number(&self) -> Number {
        Number::from_bits(self.bits(), self.ty.dtype)
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number() {
            Number::Bool(flag) => f.write_str(if flag { "True" } else { "False" }),
            Number::Int(value) => write!(f, "{value}"),
            Number::Float(value) if self.ty.dtype == DType::F64 => write!(f, "{value:?}"),
            Number::Float(value) => write!(f, "{:?}", value as f32),
            Number::Complex(real, imaginary) => write!(f, "({real:?}{imaginary:+?}j)"),
        }
    }
}
