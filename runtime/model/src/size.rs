//! Sizes and shapes in a file: numbers, names, and sums, products and quotients of sizes.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrax_ir::{Dim, Factor, MAX_RANK, Result, Shape, Type, bail, ensure};
use serde_json::{Value as Json, json};

use crate::attribute::{Attribute, misread};

/// The most terms and factors in one size, and terms in the product of a shape's sizes. Without a
/// limit, a short file could describe a polynomial that takes for ever to multiply out.
const MOST_PARTS: usize = 64;

fn parts(dim: &Dim) -> usize {
    let inside = |factor: &Factor| match factor {
        Factor::Name(_) | Factor::Variable(..) => 1,
        Factor::Quotient(dividend, _) => 1 + parts(dividend),
    };
    dim.terms().keys().map(|factors| 1 + factors.iter().map(inside).sum::<usize>()).sum()
}

fn checked(dim: Dim) -> Result<Dim> {
    ensure!(parts(&dim) <= MOST_PARTS, Value, "a size has over {MOST_PARTS} terms and factors.");
    // Arithmetic on sizes saturates, so a coefficient this large may no longer be exact.
    dim.terms().values().try_for_each(|times| i64::read(&json!(times)).map(drop))?;
    Ok(dim)
}

pub fn check_shape(shape: &Shape) -> Result<()> {
    shape.check()?;
    check_sizes(shape.iter())
}

/// For sizes that may be multiplied together.
pub fn check_sizes<'a>(sizes: impl Iterator<Item = &'a Dim>) -> Result<()> {
    let mut terms = 1usize;
    for (count, dim) in sizes.filter(|dim| matches!(dim, Dim::Named(_))).enumerate() {
        ensure!(count < MAX_RANK, Value, "a list has over {MAX_RANK} named sizes.");
        terms = terms.saturating_mul(checked(dim.clone())?.terms().len());
    }
    ensure!(
        terms <= MOST_PARTS,
        Value,
        "the sizes of a shape multiply to over {MOST_PARTS} terms."
    );
    Ok(())
}

/// The names that arrays of these types give values to: those that are whole axes.
pub fn given_names(types: &[Type]) -> BTreeSet<Arc<str>> {
    types.iter().flat_map(|ty| ty.shape.iter().filter_map(Dim::name)).cloned().collect()
}

impl Attribute for Dim {
    fn write(&self) -> Json {
        fn all(key: &str, mut items: Vec<Json>) -> Json {
            if items.len() == 1 { items.swap_remove(0) } else { json!({ key: items }) }
        }
        if let Self::Fixed(size) = self {
            return json!(size);
        }
        let factor = |factor: &Factor| match factor {
            Factor::Name(name) | Factor::Variable(name, _) => json!(**name),
            Factor::Quotient(dividend, divisor) => json!({"floordiv": [dividend.write(), divisor]}),
        };
        let term = |(factors, times): (Vec<Factor>, i64)| {
            let times = (times != 1 || factors.is_empty()).then(|| json!(times));
            all("product", times.into_iter().chain(factors.iter().map(factor)).collect())
        };
        all("sum", self.terms().into_iter().rev().map(term).collect())
    }

    fn read(json: &Json) -> Result<Self> {
        let (key, items) = match json {
            Json::Number(_) => return i64::read(json).map(Self::Fixed),
            Json::String(name) => return Ok(Self::named(name)),
            Json::Object(entries) if entries.len() == 1 => match entries.iter().next() {
                Some((key, Json::Array(items))) => (key.as_str(), &items[..]),
                _ => return misread("a size", json),
            },
            _ => return misread("a size", json),
        };
        let fold = |start, combine: fn(&Self, &Self) -> Self| {
            items.iter().try_fold(start, |all, item| checked(combine(&all, &Self::read(item)?)))
        };
        match (key, items) {
            ("sum", _) => fold(Self::ZERO, |a, b| a + b),
            ("product", _) => fold(Self::ONE, |a, b| a * b),
            ("floordiv", [dividend, divisor]) => {
                let divisor @ 1.. = i64::read(divisor)? else {
                    bail!(Value, "a size can be divided only by a positive number.")
                };
                let quotient = Self::read(dividend)?.floor_divide(&Self::Fixed(divisor));
                checked(quotient.expect("a positive divisor"))
            }
            _ => misread("a size", json),
        }
    }
}

impl Attribute for Shape {
    fn write(&self) -> Json {
        self.to_vec().write()
    }

    fn read(json: &Json) -> Result<Self> {
        let shape = Self::from(Vec::<Dim>::read(json)?);
        check_shape(&shape)?;
        Ok(shape)
    }
}
