//! Transformations and control flow, over flat lists of arrays. The package handles pytrees and
//! checks what users pass.

use std::sync::Arc;

use ferrax_runtime::Phase;
use ferrax_runtime::ir::primitives::{self, Cond, Scan, While};
use ferrax_runtime::ir::transform::{self, Axis, AxisKind, Batched, Dual};
use ferrax_runtime::ir::{self, Cx, Label, Subject};
use ferrax_runtime::ops::{self, Window};
use ferrax_runtime::probe::finder::as_a_whole;
use pyo3::prelude::*;

use crate::array::{AnyOperand, Wrapped, unwrap_all, wrap_all};
use crate::context::{current, within};
use crate::error::{Failure, Outcome};
use crate::program::Program;
use crate::sizes::Size;
use crate::stop;
use crate::types::{ArrayType, unwrap_types};

/// A `ferrax._src.base.sites.Subject`.
struct Names(Py<PyAny>);

impl Subject for Names {
    fn function(&self) -> String {
        stop::or_default(|py| self.0.getattr(py, "name")?.extract(py))
    }

    fn input(&self, position: usize) -> String {
        stop::or_default(|py| self.0.call_method1(py, "input", (position,))?.extract(py))
    }
}

/// Extracted from a `ferrax._src.base.sites.Subject`.
pub struct TraceLabel(pub Label);

impl<'py> FromPyObject<'_, 'py> for TraceLabel {
    type Error = Failure;

    fn extract(subject: Borrowed<'_, 'py, PyAny>) -> Outcome<Self> {
        let transformation = subject
            .getattr(pyo3::intern!(subject.py(), "transformation"))?
            .extract::<String>()?
            .into();
        Ok(Self(Label {
            transformation,
            subject: Some(Arc::new(Names(subject.to_owned().unbind()))),
        }))
    }
}

/// Calls a Python function from a list of arrays to a list of arrays.
pub fn call_flat(
    cx: &Cx,
    function: &Py<PyAny>,
    arrays: Vec<ir::Array>,
) -> ir::Result<Vec<ir::Array>> {
    within(cx, |py| Ok(unwrap_all(function.call1(py, (wrap_all(arrays),))?.extract(py)?)))
}

pub type Duals = (Vec<Wrapped>, Vec<Option<Wrapped>>);

pub fn zip_duals(primals: Vec<AnyOperand>, tangents: Vec<Option<AnyOperand>>) -> Vec<Dual> {
    primals
        .into_iter()
        .zip(tangents)
        .map(|(primal, tangent)| Dual { primal: primal.0, tangent: tangent.map(|t| t.0) })
        .collect()
}

pub fn unzip_duals(duals: impl IntoIterator<Item = Dual>) -> Duals {
    duals.into_iter().map(|dual| (Wrapped(dual.primal), dual.tangent.map(Wrapped))).unzip()
}

#[pyfunction]
pub fn trace(
    py: Python<'_>,
    subject: TraceLabel,
    function: Py<PyAny>,
    types: Vec<ArrayType>,
) -> Outcome<Program> {
    let run = || {
        ir::trace(&current(py), subject.0.clone(), &unwrap_types(types), |cx, x| {
            call_flat(cx, &function, x)
        })
    };
    let closed = Phase::Trace.time(run)?;
    // The package's own functions are traced without sites.
    let has_site = |equation: &ir::Equation| equation.site.0.is_some();
    if subject.0.transformation == "jit" && closed.program.equations.iter().any(has_site) {
        closed.program.set_name(subject.0.function());
    }
    Ok(Program(closed))
}

/// Traces only what depends on the inputs; the rest runs.
#[pyfunction]
pub fn record(
    py: Python<'_>,
    subject: TraceLabel,
    function: Py<PyAny>,
    types: Vec<ArrayType>,
) -> Outcome<Program> {
    Ok(Program(transform::record(&current(py), subject.0, &unwrap_types(types), |recorder, x| {
        call_flat(recorder.cx(), &function, x)
    })?))
}

#[pyfunction]
pub fn jvp(
    py: Python<'_>,
    subject: TraceLabel,
    function: Py<PyAny>,
    primals: Vec<AnyOperand>,
    tangents: Vec<Option<AnyOperand>>,
) -> Outcome<Duals> {
    let duals = zip_duals(primals, tangents);
    let run =
        || transform::jvp(&current(py), subject.0, duals, |cx, x| call_flat(cx, &function, x));
    Ok(unzip_duals(as_a_whole(run, |duals| {
        duals.iter().map(|x| &x.primal).chain(duals.iter().flat_map(|x| &x.tangent)).collect()
    })?))
}

/// `function` returns its results, and how many of the last are auxiliary.
#[pyfunction]
pub fn linearize(
    py: Python<'_>,
    subject: TraceLabel,
    function: Py<PyAny>,
    primals: Vec<AnyOperand>,
) -> Outcome<(Vec<Wrapped>, Program)> {
    let run = || {
        transform::linearize(&current(py), subject.0, unwrap_all(primals), |cx, x| {
            within(cx, |py| {
                let (results, auxiliary) = function.call1(py, (wrap_all(x),))?.extract(py)?;
                Ok((unwrap_all(results), auxiliary))
            })
        })
    };
    let (results, linear) = as_a_whole(run, |(results, _)| results.iter().collect())?;
    Ok((wrap_all(results), Program(linear)))
}

/// Mapped arrays have the examples on axis 0, on the way in and out.
#[pyfunction]
pub fn vmap(
    py: Python<'_>,
    subject: TraceLabel,
    function: Py<PyAny>,
    arguments: Vec<(AnyOperand, bool)>,
    size: Size,
    name: Option<String>,
) -> Outcome<Vec<(Wrapped, bool)>> {
    let axis = Axis { size: size.0, name: name.map(Arc::from), kind: AxisKind::Examples };
    let arguments =
        arguments.into_iter().map(|(array, mapped)| Batched { array: array.0, mapped }).collect();
    let run = || {
        transform::vmap(&current(py), subject.0, &axis, arguments, |cx, x| {
            call_flat(cx, &function, x)
        })
    };
    let results = as_a_whole(run, |results| results.iter().map(|x| &x.array).collect())?;
    Ok(results.into_iter().map(|result| (Wrapped(result.array), result.mapped)).collect())
}

/// Mapped arrays have a row for each device. `function` returns its results, and which to stack.
#[pyfunction]
pub fn shard_map(
    py: Python<'_>,
    subject: TraceLabel,
    function: Py<PyAny>,
    arguments: Vec<(AnyOperand, bool)>,
    size: usize,
    name: &str,
    checked: bool,
) -> Outcome<Vec<Wrapped>> {
    let kind = if checked { AxisKind::CheckedDevices } else { AxisKind::Devices };
    let axis = Axis { size: size.into(), name: Some(name.into()), kind };
    let arguments =
        arguments.into_iter().map(|(array, mapped)| Batched { array: array.0, mapped }).collect();
    Ok(wrap_all(primitives::shard_map(&current(py), subject.0, &axis, arguments, |cx, blocks| {
        within(cx, |py| {
            let (results, mapped) = function.call1(py, (wrap_all(blocks),))?.extract(py)?;
            Ok((unwrap_all(results), mapped))
        })
    })?))
}

/// For a value of an eager `shard_map`, an axis that it differs along, and what its devices have.
#[pyfunction]
pub fn blocks_of(array: AnyOperand) -> Option<(Option<String>, Wrapped)> {
    let ir::Array::Symbol(symbol) = array.0.primal() else { return None };
    let (axis, blocks) = symbol.blocks()?;
    Some((axis.name.as_deref().map(String::from), Wrapped(blocks)))
}

#[pyfunction]
pub fn scan(
    py: Python<'_>,
    body: &Program,
    carries: usize,
    length: Size,
    reverse: bool,
    operands: Vec<AnyOperand>,
) -> Outcome<Vec<Wrapped>> {
    Ok(wrap_all(Scan::bind(
        &current(py),
        &body.0,
        carries,
        length.0,
        reverse,
        unwrap_all(operands),
    )?))
}

#[pyfunction]
pub fn while_loop(
    py: Python<'_>,
    condition: &Program,
    body: &Program,
    carries: Vec<AnyOperand>,
) -> Outcome<Vec<Wrapped>> {
    Ok(wrap_all(While::bind(&current(py), &condition.0, &body.0, 0, unwrap_all(carries))?))
}

#[pyfunction]
pub fn cond(
    py: Python<'_>,
    index: AnyOperand,
    branches: Vec<Bound<'_, Program>>,
    operands: Vec<AnyOperand>,
) -> Outcome<Vec<Wrapped>> {
    let branches: Vec<_> = branches.iter().map(|branch| &branch.get().0).collect();
    Ok(wrap_all(Cond::bind(&current(py), &index.0, &branches, unwrap_all(operands))?))
}

/// `combine` takes the two lists joined. All arrays have `axis`, at one size.
#[pyfunction]
pub fn associative_scan(
    py: Python<'_>,
    combine: Py<PyAny>,
    arrays: Vec<AnyOperand>,
    axis: usize,
    reverse: bool,
) -> Outcome<Vec<Wrapped>> {
    let cx = current(py);
    let mut combine = |a, b| call_flat(&cx, &combine, [a, b].concat());
    Ok(wrap_all(primitives::associative_scan(
        &cx,
        &mut combine,
        unwrap_all(arrays),
        axis,
        reverse,
    )?))
}

/// Sizes, strides, padding, base dilation and window dilation, each for every axis.
type Windows = (Vec<Size>, Vec<usize>, Vec<(Size, Size)>, Vec<usize>, Vec<usize>);

/// `reduce_window` by a Python function, which takes the two lists joined. The arrays have one shape.
#[pyfunction]
pub fn slide(
    py: Python<'_>,
    combine: Py<PyAny>,
    arrays_and_fills: Vec<(AnyOperand, AnyOperand)>,
    windows: Windows,
) -> Outcome<Vec<Wrapped>> {
    let (cx, (sizes, strides, padding, base, dilation)) = (current(py), windows);
    let sizes: Vec<_> = sizes.into_iter().map(|size| size.0).collect();
    let padding: Vec<_> = padding.into_iter().map(|(low, high)| [low.0, high.0]).collect();
    let windows =
        Window::from_lists("reduce_window", &sizes, &strides, &padding, &base, &dilation)?;
    let (arrays, fills): (Vec<_>, Vec<_>) =
        arrays_and_fills.into_iter().map(|(x, fill)| (x.0, fill.0)).unzip();
    let mut combine = |a, b| call_flat(&cx, &combine, [a, b].concat());
    Ok(wrap_all(ops::slide(&cx, &mut combine, &arrays, &fills, &windows)?))
}
