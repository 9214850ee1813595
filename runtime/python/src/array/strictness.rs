//! The options that forbid promoting dtypes or ranks, and the rule that explicit shardings agree.
//! They object only to the caller's operands.

use ferrax_runtime::Argument;
use ferrax_runtime::ir::placement::keeps_explicit_axes;
use ferrax_runtime::ir::{self, DType, bail, joined};
use ferrax_runtime::options::{DtypePromotion, Tolerance};
use ferrax_runtime::state::Resolved;
use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::Outcome;
use crate::hooks::hook;

/// What is known of where the operands came from.
#[derive(Clone, Copy)]
pub enum Promoted<'a, 'py> {
    ByOperator,
    Objects(&'a Bound<'py, PyTuple>),
    Dtypes,
}

impl Promoted<'_, '_> {
    fn is_callers(self, py: Python<'_>, function: &str) -> PyResult<bool> {
        // No function of the package passes its operands on with an operator.
        let (function, objects) = match self {
            Self::ByOperator => ("", None),
            Self::Objects(objects) => (function, Some(objects)),
            Self::Dtypes => (function, None),
        };
        hook!(py, "is_callers_promotion")?.call1((function, objects))?.is_truthy()
    }
}

#[inline]
pub fn is_on(state: &Resolved) -> bool {
    state.options.numpy_dtype_promotion == DtypePromotion::Strict
        || state.options.numpy_rank_promotion != Tolerance::Allow
}

pub fn check_dtypes(
    py: Python<'_>,
    function: &str,
    dtypes: &[(DType, bool)],
    promoted: Promoted<'_, '_>,
    state: &Resolved,
) -> Outcome<()> {
    if state.options.numpy_dtype_promotion != DtypePromotion::Strict {
        return Ok(());
    }
    let (dtype, _) = ir::promote(function, dtypes, state.x64())?;
    let is_kept = |&(own, weak): &(DType, bool)| weak || own.canonical(state.x64()) == dtype;
    if !dtypes.iter().all(is_kept) && promoted.is_callers(py, function)? {
        bail!(
            Value,
            "{function} would promote {}, which jax_numpy_dtype_promotion=\"strict\" forbids.\n\
             Fix: convert with .astype().",
            joined(dtypes.iter().map(|pair| pair.0), " and ")
        );
    }
    Ok(())
}

#[cold]
pub fn check_arguments(
    py: Python<'_>,
    function: &str,
    arguments: &[Argument],
    promoted: Promoted<'_, '_>,
    state: &Resolved,
) -> Outcome<()> {
    let dtypes: Vec<_> = arguments.iter().map(|argument| argument.dtype(state.x64())).collect();
    check_dtypes(py, function, &dtypes, promoted, state)
}

#[cold]
pub fn check_ranks(
    py: Python<'_>,
    function: &str,
    arguments: &[Argument],
    promoted: Promoted<'_, '_>,
    state: &Resolved,
) -> Outcome<()> {
    let shape = |argument: &Argument| match argument {
        Argument::Array(array) if array.rank() > 0 => Some(array.shape().clone()),
        _ => None,
    };
    let shapes: Vec<_> = arguments.iter().filter_map(shape).collect();
    if state.options.numpy_rank_promotion == Tolerance::Allow
        || shapes.iter().all(|shape| shape.len() == shapes[0].len())
        || !promoted.is_callers(py, function)?
    {
        return Ok(());
    }
    let message = format!(
        "{function} would promote the ranks of {}, which jax_numpy_rank_promotion asks about.\n\
         Fix: insert the axes yourself, as in x[None].",
        joined(&shapes, " and ")
    );
    if state.options.numpy_rank_promotion == Tolerance::Raise {
        bail!(Value, "{message}");
    }
    py.import("warnings")?.call_method1("warn", (message, py.get_type::<PyUserWarning>()))?;
    Ok(())
}

#[cold]
pub fn check_shardings(
    py: Python<'_>,
    function: &str,
    operands: &[ir::Array],
    result: &ir::Array,
    promoted: Promoted<'_, '_>,
) -> Outcome<()> {
    let agree = operands.iter().all(|operand| keeps_explicit_axes(operand.ty(), result.ty()));
    if !agree && promoted.is_callers(py, function)? {
        bail!(
            Type,
            "{function} got {}, whose shardings are incompatible.\n\
             Fix: reshard one to agree with the other, or compute under auto_axes.",
            joined(operands.iter().map(ir::Array::ty), " and ")
        );
    }
    Ok(())
}
