//! Factorizations, triangular solves and Fourier transforms.

use ferrax_linalg::{Factorization, Fourier, Signal, TriangularSolve};
use ferrax_runtime::Runtime;
use ferrax_runtime::ir::{Kinds, bail};
use pyo3::prelude::*;

use crate::array::{Operand, Wrapped, unwrap_all, wrap_all};
use crate::context::current;
use crate::error::Outcome;

#[pyfunction]
#[pyo3(signature = (name, *operands))]
pub fn factorize(py: Python<'_>, name: &str, operands: Vec<Operand>) -> Outcome<Vec<Wrapped>> {
    let Some(kind) = Factorization::from_name(name) else {
        bail!(Value, "there is no factorization called `{name}`.")
    };
    Ok(wrap_all(kind.bind(&current(py), &Runtime, &unwrap_all(operands))?))
}

#[pyfunction]
pub fn triangular_solve(
    py: Python<'_>,
    a: Operand,
    b: Operand,
    lower: bool,
    transposed: bool,
    unit_diagonal: bool,
) -> Outcome<Wrapped> {
    let solve = TriangularSolve { host: &Runtime, lower, transposed, unit_diagonal };
    Ok(Wrapped(solve.bind(&current(py), &a.0, &b.0)?))
}

/// Along the last axis. A real `x` gives half a spectrum, and `to_real` takes one.
#[pyfunction]
pub fn fourier(
    py: Python<'_>,
    x: Operand,
    length: usize,
    inverse: bool,
    to_real: bool,
    scale: f64,
) -> Outcome<Wrapped> {
    let (signal, weight) = match (to_real, x.0.dtype().is(Kinds::COMPLEX)) {
        (true, _) => (Signal::ToReal, 2.0),
        (false, true) => (Signal::Complex, 1.0),
        (false, false) => (Signal::FromReal, 1.0),
    };
    let transform = Fourier { host: &Runtime, signal, inverse, length, scale, weight };
    Ok(Wrapped(transform.bind(&current(py), &x.0)?))
}
