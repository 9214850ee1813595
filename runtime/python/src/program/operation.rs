//! The operation of an equation, as a Python object that can be read and bound again.

use std::any::Any;

use ferrax_runtime::ir::primitives::{CustomCall, Defined};
use ferrax_runtime::ir::{self, Atom, Closed, Field, Op, Param};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::{Program, param, param_object};
use crate::array::{AnyOperand, Wrapped, unwrap_all, wrap_all};
use crate::context::current;
use crate::defined::PythonDefinition;
use crate::error::Outcome;

/// The number of a variable, or a literal.
#[derive(IntoPyObject)]
pub enum AtomObject {
    Var(usize),
    Literal(Wrapped),
}

pub fn atom_objects(atoms: &[Atom]) -> Vec<AtomObject> {
    let object = |atom: &Atom| match atom {
        Atom::Var(var) => AtomObject::Var(var.index()),
        Atom::Literal(literal) => AtomObject::Literal(Wrapped(ir::Array::Literal(literal.clone()))),
    };
    atoms.iter().map(object).collect()
}

/// A primitive with its parameters, and the place that it came from.
#[pyclass(frozen, module = "ferrax._core")]
pub struct Operation(pub Op, pub ir::Site);

/// As [`param_object`], but with bodies.
fn with_bodies(py: Python<'_>, param: Param) -> PyResult<Bound<'_, PyAny>> {
    let open = |program| Program(Closed { program, captured: Vec::new() });
    if let Some(body) = Field::from_param(&param) {
        return open(body).into_bound_py_any(py);
    }
    match Vec::from_param(&param) {
        Some(bodies) if !bodies.is_empty() => {
            bodies.into_iter().map(open).collect::<Vec<_>>().into_bound_py_any(py)
        }
        _ => param_object(py, param),
    }
}

#[pymethods]
impl Operation {
    #[getter]
    fn name(&self) -> &'static str {
        self.0.name()
    }

    /// All the parameters but those that hold code.
    #[getter]
    fn params<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let params = PyDict::new(py);
        for (name, param) in self.0.params() {
            if !matches!(param, Param::Code(_)) {
                params.set_item(name, with_bodies(py, param)?)?;
            }
        }
        Ok(params)
    }

    #[getter]
    fn has_effects(&self) -> bool {
        self.0.has_effects()
    }

    #[getter]
    fn holds_code(&self) -> bool {
        self.0.holds_code()
    }

    /// Whether it is a custom call whose rule is known to be a forward one.
    #[getter]
    fn has_forward_rule(&self) -> Outcome<bool> {
        let Some(call) = self.0.downcast::<CustomCall>() else { return Ok(false) };
        Ok(call.rule.get().provenance()?.is_forward)
    }

    /// The user's line, if it is known.
    #[getter]
    fn place(&self) -> Option<String> {
        self.1.0.as_ref().map(|(source, position)| source.locate(*position))
    }

    /// What was given to `bind_defined`, if that made this operation.
    #[getter]
    pub fn definition(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        let definition: &dyn Any = &**self.0.downcast::<Defined>()?.definition.get();
        Some(definition.downcast_ref::<PythonDefinition>()?.0.clone_ref(py))
    }

    /// Applies it, with these parameters changed. What a new body captured must lead the operands.
    #[pyo3(signature = (operands, /, **changes))]
    fn bind(
        &self,
        py: Python<'_>,
        operands: Vec<AnyOperand>,
        changes: Option<&Bound<'_, PyDict>>,
    ) -> Outcome<Vec<Wrapped>> {
        let mut op = self.0.clone();
        if let Some(changes) = changes {
            let mut params = op.params();
            for (name, old) in &mut params {
                let Some(new) = changes.get_item(*name)? else { continue };
                *old = match new.cast::<Program>() {
                    Ok(body) => body.get().0.program.to_param(),
                    Err(_) => param(&new)?,
                };
            }
            op = op.rebuild(&params)?;
        }
        Ok(wrap_all(current(py).bind_all(op, &unwrap_all(operands))?))
    }

    fn __repr__(&self) -> String {
        format!("<{}>", self.0.name())
    }
}
