//! Element types.

use std::fmt;

use crate::Float8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    /// One byte, always 0 or 1.
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    BF16,
    F16,
    F32,
    F64,
    C64,
    C128,
    /// A threefry key: two `U32` words.
    Key,
    /// The zero-byte tangent type of integers.
    Float0,
    F8E4M3FN,
    F8E5M2,
}

/// A set of dtype families.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    pub const BOOL: Self = Self(1);
    pub const UNSIGNED: Self = Self(2);
    pub const SIGNED: Self = Self(4);
    pub const FLOAT: Self = Self(8);
    pub const COMPLEX: Self = Self(16);
    pub(crate) const KEY: Self = Self(32);
    const FLOAT0: Self = Self(64);
    pub const INTEGER: Self = Self::UNSIGNED.or(Self::SIGNED);
    pub const BITS: Self = Self::INTEGER.or(Self::BOOL);
    pub const INEXACT: Self = Self::FLOAT.or(Self::COMPLEX);
    pub const REAL: Self = Self::INTEGER.or(Self::FLOAT);
    pub const NUMBER: Self = Self::INTEGER.or(Self::INEXACT);
    pub const NUMBER_OR_BOOL: Self = Self::NUMBER.or(Self::BOOL);
    pub(crate) const STORED: Self = Self::NUMBER_OR_BOOL.or(Self::KEY);

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = ["bool", "unsigned integer", "signed integer", "floating", "complex", "key"];
        let members = (0..names.len()).filter(|bit| self.0 >> bit & 1 == 1);
        f.write_str(&members.map(|bit| names[bit]).collect::<Vec<_>>().join(" or "))
    }
}

impl DType {
    pub const ALL: [Self; 19] = {
        use DType::*;
        [
            Bool, U8, U16, U32, U64, I8, I16, I32, I64, BF16, F16, F32, F64, C64, C128, Key,
            Float0, F8E4M3FN, F8E5M2,
        ]
    };

    /// NumPy's name, the short name used in Programs, the size in bytes and the family.
    const fn facts(self) -> (&'static str, &'static str, usize, Kinds) {
        match self {
            Self::Bool => ("bool", "bool", 1, Kinds::BOOL),
            Self::U8 => ("uint8", "u8", 1, Kinds::UNSIGNED),
            Self::U16 => ("uint16", "u16", 2, Kinds::UNSIGNED),
            Self::U32 => ("uint32", "u32", 4, Kinds::UNSIGNED),
            Self::U64 => ("uint64", "u64", 8, Kinds::UNSIGNED),
            Self::I8 => ("int8", "i8", 1, Kinds::SIGNED),
            Self::I16 => ("int16", "i16", 2, Kinds::SIGNED),
            Self::I32 => ("int32", "i32", 4, Kinds::SIGNED),
            Self::I64 => ("int64", "i64", 8, Kinds::SIGNED),
            Self::F8E4M3FN => ("float8_e4m3fn", "f8e4m3fn", 1, Kinds::FLOAT),
            Self::F8E5M2 => ("float8_e5m2", "f8e5m2", 1, Kinds::FLOAT),
            Self::BF16 => ("bfloat16", "bf16", 2, Kinds::FLOAT),
            Self::F16 => ("float16", "f16", 2, Kinds::FLOAT),
            Self::F32 => ("float32", "f32", 4, Kinds::FLOAT),
            Self::F64 => ("float64", "f64", 8, Kinds::FLOAT),
            Self::C64 => ("complex64", "c64", 8, Kinds::COMPLEX),
            Self::C128 => ("complex128", "c128", 16, Kinds::COMPLEX),
            Self::Key => ("key<fry>", "key<fry>", 8, Kinds::KEY),
            Self::Float0 => ("float0", "float0", 0, Kinds::FLOAT0),
        }
    }

    pub const fn name(self) -> &'static str {
        self.facts().0
    }

    pub const fn short_name(self) -> &'static str {
        self.facts().1
    }

    pub const fn bytes(self) -> usize {
        self.facts().2
    }

    pub const fn is(self, kinds: Kinds) -> bool {
        self.facts().3.0 & kinds.0 != 0
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name)
    }

    /// The scalar type that an element is stored as, and how many of them lie side by side.
    pub const fn parts(self) -> (Self, usize) {
        match self {
            Self::C64 => (Self::F32, 2),
            Self::C128 => (Self::F64, 2),
            Self::Key => (Self::U32, 2),
            Self::Float0 => (Self::U8, 0),
            other => (other, 1),
        }
    }

    /// The dtype itself, or its 32-bit relative when 64-bit types are off.
    pub const fn canonical(self, x64: bool) -> Self {
        match self {
            Self::U64 if !x64 => Self::U32,
            Self::I64 if !x64 => Self::I32,
            Self::F64 if !x64 => Self::F32,
            Self::C128 if !x64 => Self::C64,
            other => other,
        }
    }

    /// The dtype that arithmetic on this one is done in.
    pub const fn arithmetic(self) -> Self {
        if self.is(Kinds::FLOAT) && self.bytes() < 4 { Self::F32 } else { self }
    }

    /// The format of an 8-bit float.
    pub const fn float8(self) -> Option<Float8> {
        match self {
            Self::F8E4M3FN => Some(Float8::E4M3FN),
            Self::F8E5M2 => Some(Float8::E5M2),
            _ => None,
        }
    }

    /// Infinity, or the greatest number of a float that has none.
    pub fn float_extreme(self) -> f64 {
        self.float8().map_or(f64::INFINITY, |format| format.decode(format.extreme()))
    }

    pub const fn tangent(self) -> Self {
        if self.is(Kinds::INEXACT) { self } else { Self::Float0 }
    }

    /// The least and greatest value of an integer dtype.
    pub const fn integer_range(self) -> (i128, i128) {
        let bits = 8 * self.bytes();
        if self.is(Kinds::SIGNED) {
            (-(1 << (bits - 1)), (1 << (bits - 1)) - 1)
        } else {
            (0, (1 << bits) - 1)
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
