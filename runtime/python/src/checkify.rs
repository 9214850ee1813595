//! `checkify` and `check`. Python writes the messages.

use std::sync::Arc;

use ferrax_runtime::ir::checkify::{self as checking, Cause, Check, Checks, Failure};
use ferrax_runtime::ir::primitives::Code;
use ferrax_runtime::ir::{Shape, bail};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::array::{AnyOperand, Wrapped, unwrap_all, wrap_all};
use crate::callback::host_function;
use crate::context::{current, user_site};
use crate::error::Outcome;
use crate::program::Program;
use crate::sizes::Size;

/// A kind, what more there is to say of it, the user's line, and the slots of the payload.
type Description<'py> = (&'static str, Bound<'py, PyAny>, Option<String>, Vec<usize>);

/// All that may go wrong in some code. The code of an error counts these from 1.
#[pyclass(frozen, module = "ferrax._core")]
pub struct Failures(Arc<[Failure]>);

#[pymethods]
impl Failures {
    /// That of one `check` at the user's line, whose `message` shows `count` arrays.
    #[new]
    fn new(py: Python<'_>, message: Py<PyAny>, count: usize) -> Self {
        let (cause, slots) = (Cause::User(Arc::new(message)), (0..count).collect());
        Self([Failure { cause, site: user_site(py), slots }].into())
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn describe<'py>(&self, py: Python<'py>, code: usize) -> Outcome<Description<'py>> {
        let Some(Failure { cause, site, slots }) = self.0.get(code.wrapping_sub(1)) else {
            bail!(Value, "this Error has no failure numbered {code}: its arrays have been changed.")
        };
        let (kind, detail) = match cause {
            Cause::User(message) => {
                ("user", message.downcast_ref::<Py<PyAny>>().into_bound_py_any(py)?)
            }
            Cause::Nan(primitive) => ("nan", (**primitive).into_bound_py_any(py)?),
            Cause::Division => ("division", py.None().into_bound(py)),
            Cause::Index { shape, axis } => {
                let sizes: Vec<_> = shape.iter().cloned().map(Size).collect();
                ("index", (sizes, *axis).into_bound_py_any(py)?)
            }
        };
        let place = site.0.as_ref().map(|(source, position)| source.locate(*position));
        Ok((kind, detail, place, slots.clone()))
    }

    /// Fails if the code in `arrays` is not 0, by calling `report(arrays, [])`.
    fn check(
        &self,
        py: Python<'_>,
        arrays: Vec<AnyOperand>,
        report: Py<PyAny>,
        debug: bool,
    ) -> Outcome<()> {
        let (failures, report) = (Code::new(self.0.clone()), host_function(report));
        Ok(Check::bind(&current(py), failures, report, debug, unwrap_all(arrays))?)
    }
}

/// Runs a Program that takes no arguments. Returns its results, what might have failed, and the code
/// and the payload of what did.
#[pyfunction]
pub fn checkify(
    py: Python<'_>,
    program: &Program,
    user: bool,
    nan: bool,
    division: bool,
    index: bool,
) -> Outcome<(Vec<Wrapped>, Failures, Vec<Wrapped>)> {
    let (closed, checks) = (&program.0, Checks { user, nan, division, index });
    let (results, outcome) =
        checking::checkify(&current(py), &closed.program, closed.captured.clone(), checks)?;
    let arrays = wrap_all(outcome.arrays());
    Ok((wrap_all(results), Failures(outcome.failures.into()), arrays))
}

/// `index`, marked for index checks as the start of a `window` along `axis` of this `shape`.
#[pyfunction]
pub fn index_use(
    py: Python<'_>,
    index: AnyOperand,
    shape: Vec<Size>,
    axis: usize,
    window: Size,
) -> Outcome<Wrapped> {
    let shape: Shape = shape.into_iter().map(|size| size.0).collect();
    Ok(Wrapped(current(py).index_use(index.0, shape, axis, window.0)?))
}
