//! How numbers, dtypes, scalars and the parameters of operations are spelled in a file.

use ferrax_ir::{DType, Dim, Kinds, Literal, Number, Param, Result, Shape, Type, bail, ensure};
use serde_json::{Value as Json, json};

use crate::document::{tag, tagged};
use crate::policy;
use crate::size::check_sizes;

/// Every JSON reader keeps integers up to this exact.
const LARGEST: i64 = 1 << 53;

pub trait Attribute: Sized {
    fn write(&self) -> Json;
    fn read(json: &Json) -> Result<Self>;
}

pub fn misread<T>(expected: &str, json: &Json) -> Result<T> {
    bail!(Value, "expected {expected}, but got {:.80}.", json.to_string())
}

impl Attribute for DType {
    fn write(&self) -> Json {
        self.name().into()
    }

    fn read(json: &Json) -> Result<Self> {
        json.as_str().and_then(Self::from_name).map_or_else(|| misread("a dtype", json), Ok)
    }
}

pub fn read_type(dtype: &Json, shape: &Json) -> Result<Type> {
    Ok(Type::new(DType::read(dtype)?, Shape::read(shape)?))
}

impl Attribute for bool {
    fn write(&self) -> Json {
        json!(self)
    }

    fn read(json: &Json) -> Result<Self> {
        json.as_bool().map_or_else(|| misread("true or false", json), Ok)
    }
}

impl Attribute for String {
    fn write(&self) -> Json {
        json!(self)
    }

    fn read(json: &Json) -> Result<Self> {
        json.as_str().map_or_else(|| misread("a string", json), |text| Ok(text.into()))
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

/// `refer` writes the parameters that are not plain data. What could not be read again is an error.
pub fn write_param(param: &Param, refer: &mut impl FnMut(&Param) -> Result<Json>) -> Result<Json> {
    Ok(match param {
        Param::None => Json::Null,
        Param::Bool(flag) => flag.write(),
        Param::Dim(dim) => {
            let json = dim.write();
            Dim::read(&json)?;
            if json.is_number() { json } else { json!({tag::SIZE: json}) }
        }
        Param::Float(bits) => json!({tag::FLOAT: f64::from_bits(*bits).write()}),
        Param::Text(text) => json!(**text),
        Param::List(items) => {
            check_list(items)?;
            items.iter().map(|item| write_param(item, refer)).collect::<Result<_>>()?
        }
        Param::Program(_) | Param::Code(_) => refer(param)?,
    })
}

/// `resolve` gives what an item of one of the document's lists stands for, from its tag and position.
pub fn read_param(
    json: &Json,
    resolve: &mut impl FnMut(&str, usize) -> Result<Param>,
) -> Result<Param> {
    Ok(match json {
        Json::Null => Param::None,
        Json::Bool(flag) => Param::Bool(*flag),
        Json::Number(_) => Param::Dim(Dim::read(json)?),
        Json::String(text) => Param::Text(text.as_str().into()),
        Json::Array(items) => {
            let items = items.iter().map(|item| read_param(item, resolve));
            let items = items.collect::<Result<Vec<_>>>()?;
            check_list(&items)?;
            Param::List(items)
        }
        Json::Object(_) => match tagged(json) {
            Some((tag::SIZE, size)) => Param::Dim(Dim::read(size)?),
            Some((tag::FLOAT, number)) => Param::Float(f64::read(number)?.to_bits()),
            Some((tag::KEEP, kinds)) => {
                policy::keeping(Vec::<String>::read(kinds)?.into_iter().collect())
            }
            Some((kind @ (tag::FUNCTION | tag::RULE | tag::FOREST), position)) => {
                resolve(kind, usize::read(position)?)?
            }
            _ => return misread("the value of an attribute", json),
        },
    })
}

/// Any list may be a shape, whose sizes an operation multiplies.
fn check_list(items: &[Param]) -> Result<()> {
    check_sizes(items.iter().filter_map(|x| if let Param::Dim(dim) = x { Some(dim) } else { None }))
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
            for dtype in DType::ALL {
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

    #[test]
    fn parameters_keep_their_kinds() {
        let rows = Dim::named("rows");
        let param = Param::List(vec![
            Param::None,
            Param::Bool(true),
            Param::Dim(Dim::Fixed(-3)),
            Param::Dim(rows.clone()),
            Param::Text("rows".into()),
            Param::List(vec![Param::Dim(&rows + &Dim::ONE), Param::Float(2f64.to_bits())]),
        ]);
        let json = write_param(&param, &mut |_| unreachable!()).unwrap();
        assert_eq!(
            json.to_string(),
            r#"[null,true,-3,{"size":"rows"},"rows",[{"size":{"sum":["rows",1]}},{"float":"2.0"}]]"#
        );
        assert!(read_param(&json, &mut |_, _| unreachable!()).unwrap() == param);
    }
}
