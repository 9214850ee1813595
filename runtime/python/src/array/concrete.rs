//! Getting a Python number out of an array, and saying why not when it is traced.

use ferrax_runtime::ir::{Array, Dim, Kinds, Number, Value, bail, ensure, joined};
use pyo3::prelude::*;

use crate::context::{current, user_site};
use crate::error::{Outcome, raise};

/// What the value is wanted for.
#[derive(Clone, Copy)]
pub enum Need<'a> {
    Bool,
    Index,
    /// A conversion that rounds, and so loses no derivative.
    Scalar(&'a str),
    /// A conversion that would silently cut a derivative.
    Exact(&'a str),
    Other(&'a str),
}

pub fn value(py: Python<'_>, array: &Array, need: Need<'_>) -> Outcome<Value> {
    let known = if matches!(need, Need::Exact(_)) { array } else { array.primal() };
    if !matches!(known, Array::Symbol(_)) {
        return Ok(known.clone().into_value()?);
    }
    current(py).check_visible(array)?;
    let class = match need {
        Need::Bool => "TracerBoolConversionError",
        Need::Index => "TracerIntegerConversionError",
        _ => "ConcretizationTypeError",
    };
    Err(raise(class, explain(py, array, need)).into())
}

pub fn number(py: Python<'_>, array: &Array, need: Need<'_>) -> Outcome<Number> {
    let ty = array.ty();
    match need {
        Need::Bool => ensure!(
            ty.shape.elements() == Dim::ONE,
            Value,
            "The truth value of an array with {} is ambiguous: got {ty}.\nFix: use a.any() or a.all().",
            if ty.shape.contains(&Dim::ZERO) { "no elements" } else { "more than one element" }
        ),
        Need::Other(what) => ensure!(
            ty.shape.elements() == Dim::ONE,
            Value,
            "{what} needs an array of one element, but got {ty}."
        ),
        _ => ensure!(
            ty.rank() == 0,
            Type,
            "only scalar arrays can be converted to Python scalars, but got {ty}."
        ),
    }
    ensure!(ty.dtype.is(Kinds::NUMBER_OR_BOOL), Type, "an array {ty} is not a number.");
    match ferrax_runtime::to_host(value(py, array, need)?)?.item() {
        Some(number) => Ok(number),
        None => bail!(Runtime, "the array {ty} is not in the host's memory."),
    }
}

/// The user's line, the cause and the fix.
pub fn explain(py: Python<'_>, array: &Array, need: Need<'_>) -> String {
    let (what, instead) = match need {
        Need::Bool => {
            ("`if`, `while`, `and`, `or` or bool()", "use jnp.where, lax.cond or lax.while_loop")
        }
        Need::Index => (
            "a Python index, size or range",
            "index an array rather than a list, or use lax.fori_loop",
        ),
        Need::Scalar(what) | Need::Exact(what) | Need::Other(what) => {
            (what, "keep it an array and use ferrax.numpy")
        }
    };
    let start = format!("{}{what} needs a value, but this array {}", user_site(py), array.ty());
    let Array::Symbol(symbol) = array.primal() else {
        return format!(
            "{start} is being differentiated, and a plain value would lose its derivative.\nFix: {instead}."
        );
    };
    let label = symbol.label();
    let (transformation, function) = (&label.transformation, label.function());
    if symbol.is_batched() {
        return format!(
            "{start} differs between the examples that {transformation} maps `{function}` over.\nFix: {instead}."
        );
    }
    let mut names: Vec<_> =
        symbol.sources().into_iter().map(|position| label.input(position)).collect();
    names.dedup();
    names.truncate(5);
    let Some(first) = names.first() else {
        return format!(
            "{start} is computed by an array operation, which does not run while {transformation} traces `{function}`.\n\
             Fix: compute it with plain Python or NumPy, or {instead}."
        );
    };
    let argument = first.split(['[', '.']).next().unwrap_or_default();
    let or_static = if transformation == "jit" {
        format!(", or add \"{argument}\" to static_argnames")
    } else {
        String::new()
    };
    let (names, verb) = (
        joined(names.iter().map(|name| format!("`{name}`")), " and "),
        if names.len() == 1 { "is" } else { "are" },
    );
    format!(
        "{start} depends on {names}, which {verb} unknown while {transformation} traces `{function}`.\nFix: {instead}{or_static}."
    )
}
