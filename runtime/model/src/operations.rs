//! The operations of the format, and the primitives that they stand for today.
//!
//! The strings here are the format, and never change. When a primitive does, this file stops
//! compiling or a test fails, and its row becomes the code that translates.

use std::sync::Arc;

use ferrax_ir::primitives::*;
use ferrax_ir::registry;
use ferrax_ir::{Op, Program, Result, Type, bail, ensure};
use serde_json::{Map, Value as Json};

use crate::attribute::{Attributes, attributes};

/// Operations with no attributes, whose primitives have the same names.
const PLAIN: &str = "abs acos acosh add and asin asinh atan atan2 atanh cbrt ceil clz complex conj \
    copy cos cosh div eq erf erf_inv erfc exp expm1 floor ge gt imag key_words le lgamma log log1p \
    logistic lt make_key max min mul ne neg not or population_count pow real rem rint rsqrt \
    select shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt stop_gradient \
    sub tan tanh threefry trunc xor";

fn plain(name: &str) -> Option<&'static str> {
    PLAIN.split(' ').find(|known| *known == name)
}

/// Each row is a name, a primitive, and the attribute for each of its fields. After a semicolon
/// come the fields that are not attributes, with what they are on loading.
macro_rules! operations {
    ($bodies:ident; $($name:literal => $ty:ident {
        $($field:ident: $key:literal),* $(; $($other:ident = $value:expr),*)?
    })*) => {
        /// The name and attributes of `op`, if the format has it.
        pub fn describe(op: &Op) -> Option<(&'static str, Map<String, Json>)> {
            $(if let Some($ty { $($field,)* $($($other: _),*)? }) = op.downcast() {
                return Some(($name, attributes!($($key: *$field),*)));
            })*
            Some((plain(op.name()).filter(|_| op.params().is_empty())?, Map::new()))
        }

        /// `bodies` are as many as [`body_inputs`] allows.
        pub fn build(name: &str, entries: &Map<String, Json>, $bodies: &[Arc<Program>]) -> Result<Op> {
            let mut attributes = Attributes::new(entries);
            let op = match name {
                $($name => $ty { $($field: attributes.get($key)?,)* $($($other: $value),*)? }.into(),)*
                _ if plain(name).is_some() => registry::build(name, &[])?,
                _ => bail!(Value, "there is no such operation in this version of the format."),
            };
            attributes.finish()?;
            Ok(op)
        }

        #[cfg(test)]
        const WITH_ATTRIBUTES: &[&str] = &[$($ty::NAME),*];
    };
}

operations! {
    bodies;
    "arg_reduce" => ArgReduce { combine: "combine", axis: "axis", dtype: "dtype" }
    "bitcast" => Bitcast { dtype: "dtype" }
    "broadcast" => Broadcast { shape: "shape" }
    "concatenate" => Concatenate { axis: "axis" }
    "convert" => Convert { dtype: "dtype"; weak = false }
    "cumulative" => Cumulative { combine: "combine", axis: "axis", reverse: "reverse" }
    "matmul" => Matmul { ; precision = None, preferred_element_type = None }
    "gather" => Gather { axes: "axes", window: "window" }
    "integer_pow" => IntegerPow { exponent: "exponent" }
    "iota" => Iota { dtype: "dtype", shape: "shape", axis: "axis" }
    "pad" => Pad { starts: "starts", steps: "steps", shape: "shape" }
    "reduce" => Reduce { combine: "combine", axes: "axes" }
    "reshape" => Reshape { shape: "shape" }
    "scan" => Scan {
        constants: "constants", carries: "carries", length: "length", reverse: "reverse";
        body = bodies[0].clone()
    }
    "scatter" => Scatter { axes: "axes", combine: "combine", unique: "unique" }
    "size" => DimSize { size: "size", dtype: "dtype" }
    "slice" => Slice { starts: "starts", steps: "steps", shape: "shape" }
    "sort" => Sort { axis: "axis", keys: "keys" }
    "switch" => Cond { ; branches = bodies.to_vec() }
    "transpose" => Transpose { permutation: "permutation" }
    "while" => While { constants: "constants"; condition = bodies[0].clone(), body = bodies[1].clone() }
}

/// The types that the `count` bodies of an operation take, given those of its operands.
pub fn body_inputs(
    name: &str,
    entries: &Map<String, Json>,
    count: usize,
    mut operands: Vec<Type>,
) -> Result<Vec<Type>> {
    let wanted = match name {
        "scan" => 1,
        "while" => 2,
        "switch" => count.max(1),
        _ => 0,
    };
    ensure!(count == wanted, Value, "it needs {wanted} bodies, but has {count}.");
    if name == "switch" {
        operands.drain(..operands.len().min(1));
    } else if name == "scan" {
        let mut attributes = Attributes::new(entries);
        let whole = attributes.get::<usize>("constants")? + attributes.get::<usize>("carries")?;
        for ty in operands.iter_mut().skip(whole) {
            *ty = ty.with_shape(ty.shape.without(&[0]));
        }
    }
    Ok(operands)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Inlined before saving, handled in `opaque.rs`, or removed by the vmap that they belong to.
    const OTHERS: &str = "checkpoint checkpoint_name barrier call custom_call custom_linear callback psum all_gather axis_index";

    #[test]
    fn every_primitive_is_accounted_for() {
        let known: BTreeSet<_> = PLAIN
            .split(' ')
            .chain(OTHERS.split(' '))
            .chain(WITH_ATTRIBUTES.iter().copied())
            .collect();
        assert_eq!(
            registry::names().into_iter().collect::<BTreeSet<_>>(),
            known,
            "a new or renamed primitive must be translated to and from the format"
        );
        for name in PLAIN.split(' ') {
            let op = build(name, &Map::new(), &[]).unwrap();
            assert_eq!(describe(&op), Some((name, Map::new())));
        }
    }

    #[test]
    fn every_operation_is_documented() {
        let page = include_str!("../../../docs/model-format.md");
        let renamed = |name| match name {
            "dim_size" => "size",
            "cond" => "switch",
            other => other,
        };
        for name in PLAIN.split(' ').chain(WITH_ATTRIBUTES.iter().copied().map(renamed)) {
            assert!(page.contains(&format!("`{name}`")), "{name} is not documented");
        }
    }
}
