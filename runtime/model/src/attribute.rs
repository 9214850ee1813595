//! How numbers, dtypes and scalars are spelled in a file.

use ferrax_ir::{Combine, DType, Kinds, Literal, Number, Result, bail, ensure};
use serde_json::{Map, Value as Json, json};

/// Every JSON reader keeps integers up to this exact.
const LARGEST: i64 = 1 << 53;

pub trait Attribute: Sized {
    fn write(&self) -> Json;
    fn read(json: &Json) -> Result<Self>;
}

pub fn misread<T>(expected: &str, json: &Json) -> Result<T> {
    bail!(Value, "expected {expected}, but got {:.80}.", json.to_string())
}

/// The entries of an object, each of which must be read.
pub struct Attributes<'a> {
    entries: &'a Map<String, Json>,
    read: Vec<&'static str>,
}

impl<'a> Attributes<'a> {
    pub fn new(entries: &'a Map<String, Json>) -> Self {
        Self { entries, read: Vec::new() }
    }

    pub fn get<T: Attribute>(&mut self, name: &'static str) -> Result<T> {
        let Some(json) = self.entries.get(name) else { bail!(Value, "`{name}` is missing.") };
        self.read.push(name);
        T::read(json).or_else(|why| bail!(Value, "`{name}`: {why}"))
    }

    /// An entry that nothing asked for might change the meaning, so it cannot be skipped.
    pub fn finish(self) -> Result<()> {
        let unknown = self.entries.keys().find(|key| !self.read.contains(&key.as_str()));
        unknown.map_or(Ok(()), |name| bail!(Value, "the attribute `{name}` is unknown."))
    }
}

/// Builds the attributes of a node from `"name": value` pairs.
macro_rules! attributes {
    ($($key:literal: $value:expr),* $(,)?) => {
        serde_json::Map::from_iter([
            $(($key.to_owned(), $crate::attribute::Attribute::write(&$value))),*
        ])
    };
}

/// Spells each variant of an enum as a string.
macro_rules! spelled {
    ($ty:ident, $what:literal { $($variant:ident: $name:literal),* $(,)? }) => {
        impl $crate::attribute::Attribute for $ty {
            fn write(&self) -> serde_json::Value {
                match self { $($ty::$variant => $name.into()),* }
            }

            fn read(json: &serde_json::Value) -> ferrax_ir::Result<Self> {
                match json.as_str() {
                    $(Some($name) => Ok($ty::$variant),)*
                    _ => $crate::attribute::misread($what, json),
                }
            }
        }
    };
}

pub(crate) use {attributes, spelled};

spelled!(Combine, "add, mul, max or min" { Add: "add", Mul: "mul", Max: "max", Min: "min" });

const DTYPES: [(DType, &str); 16] = [
    (DType::Bool, "bool"),
    (DType::U8, "uint8"),
    (DType::U16, "uint16"),
    (DType::U32, "uint32"),
    (DType::U64, "uint64"),
    (DType::I8, "int8"),
    (DType::I16, "int16"),
    (DType::I32, "int32"),
    (DType::I64, "int64"),
    (DType::BF16, "bfloat16"),
    (DType::F16, "float16"),
    (DType::F32, "float32"),
    (DType::F64, "float64"),
    (DType::C64, "complex64"),
    (DType::C128, "complex128"),
    (DType::Key, "threefry_key"),
];

impl Attribute for DType {
    fn write(&self) -> Json {
        DTYPES.iter().find(|entry| entry.0 == *self).map_or(self.name(), |entry| entry.1).into()
    }

    fn read(json: &Json) -> Result<Self> {
        let found = DTYPES.iter().find(|entry| json == entry.1);
        found.map_or_else(|| misread("a dtype that a model can hold", json), |entry| Ok(entry.0))
    }
}

impl Attribute for bool {
    fn write(&self) -> Json {
        json!(self)
    }

    fn read(json: &Json) -> Result<Self> {
        json.as_bool().map_or_else(|| misread("true or false", json), Ok)
    }
}

impl Attribute for i64 {
    fn write(&self) -> Json {
        json!(self)
    }

    fn read(json: &Json) -> Result<Self> {
        let number = json.as_i64().filter(|number| (-LARGEST..=LARGEST).contains(number));
        number.map_or_else(|| misread("an integer within 2**53 of zero", json), Ok)
    }
}

impl Attribute for usize {
    fn write(&self) -> Json {
        json!(self)
    }

    fn read(json: &Json) -> Result<Self> {
        i64::read(json)?.try_into().or_else(|_| misread("an integer that is not negative", json))
    }
}

/// A string, since JSON has no infinities, and its readers round as they please.
impl Attribute for f64 {
    fn write(&self) -> Json {
        let sign = if self.is_nan() && self.is_sign_negative() { "-" } else { "" };
        format!("{sign}{self:?}").into()
    }

    fn read(json: &Json) -> Result<Self> {
        let number = json.as_str().and_then(|text| text.parse().ok());
        number.map_or_else(|| misread("a number in a string", json), Ok)
    }
}

impl<T: Attribute> Attribute for Option<T> {
    fn write(&self) -> Json {
        self.as_ref().map_or(Json::Null, T::write)
    }

    fn read(json: &Json) -> Result<Self> {
        if json.is_null() { Ok(None) } else { T::read(json).map(Some) }
    }
}

impl<T: Attribute> Attribute for Vec<T> {
    fn write(&self) -> Json {
        self.iter().map(T::write).collect()
    }

    fn read(json: &Json) -> Result<Self> {
        let Json::Array(items) = json else { return misread("a list", json) };
        items.iter().map(T::read).collect()
    }
}

impl Attribute for Literal {
    fn write(&self) -> Json {
        let value = match self.number() {
            Number::Bool(flag) => flag.write(),
            Number::Int(number) => number.to_string().into(),
            Number::Float(number) => number.write(),
            Number::Complex(real, imaginary) => vec![real, imaginary].write(),
        };
        json!({"dtype": self.ty().dtype.write(), "value": value})
    }

    fn read(json: &Json) -> Result<Self> {
        let is_pair = json.as_object().is_some_and(|entries| entries.len() == 2);
        let (true, Some(dtype), Some(value)) = (is_pair, json.get("dtype"), json.get("value"))
        else {
            return misread("an id, a tensor or a scalar", json);
        };
        let dtype = DType::read(dtype)?;
        let number = if dtype == DType::Bool {
            Number::Bool(bool::read(value)?)
        } else if dtype.is(Kinds::FLOAT) {
            Number::Float(f64::read(value)?)
        } else if dtype.is(Kinds::COMPLEX) {
            let [real, imaginary] = Vec::read(value)?[..] else {
                return misread("two parts", value);
            };
            Number::Complex(real, imaginary)
        } else {
            let Some(number) = value.as_str().and_then(|text| text.parse().ok()) else {
                return misread("an integer in a string", value);
            };
            let (least, greatest) = dtype.integer_range();
            ensure!((least..=greatest).contains(&number), Value, "{number} does not fit {dtype}.");
            Number::Int(number)
        };
        Ok(Self::new(number, dtype, false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_keep_their_bits() {
        let floats = [0.1, -0.0, 1e-42, 5e-324, f64::MAX, f64::NEG_INFINITY, f64::NAN, -f64::NAN];
        let numbers = (floats.into_iter().flat_map(|x| [Number::Float(x), Number::Complex(x, -x)]))
            .chain([-1, 0, 1, 1 << 63].map(Number::Int));
        for number in numbers {
            for (dtype, _) in DTYPES {
                let literal = Literal::new(number, dtype, false);
                assert_eq!(
                    Literal::read(&literal.write()).unwrap(),
                    literal,
                    "{}",
                    literal.write()
                );
            }
        }
    }
}
