//! Primitives whose rules are written in Python.

use std::sync::Arc;

use ferrax_runtime::ir::primitives::{self, Definition};
use ferrax_runtime::ir::transform::{Axis, Batched, Dual, Operand};
use ferrax_runtime::ir::{self, Array, Closed, Cx, Tangent, Type};
use pyo3::prelude::*;

use crate::array::{AnyOperand, Wrapped, unwrap_all, wrap_all};
use crate::context::{current, within};
use crate::error::Outcome;
use crate::program::Program;
use crate::sizes::Size;
use crate::transform::{unzip_duals, zip_duals};
use crate::types::{ArrayType, unwrap_types, wrap_types};

/// A `ferrax._src.transforms.primitives.definition.Definition`, which checks what the rules return.
pub struct PythonDefinition(pub Py<PyAny>);

/// An array, or the type of one that the operation is linear in.
#[derive(IntoPyObject)]
enum TransposedOperand {
    Known(Wrapped),
    Linear(ArrayType),
}

#[derive(FromPyObject)]
enum Lowered<'py> {
    Body(Bound<'py, Program>),
    Flaw(String),
}

impl Definition for PythonDefinition {
    fn evaluate(&self, cx: &Cx, operands: Vec<Array>) -> ir::Result<Vec<Array>> {
        within(cx, |py| {
            Ok(unwrap_all(self.0.call_method1(py, "evaluate", (wrap_all(operands),))?.extract(py)?))
        })
    }

    fn stage(&self, cx: &Cx, operands: &[Type]) -> ir::Result<(Vec<Type>, Result<Closed, String>)> {
        within(cx, |py| {
            let types = wrap_types(operands.iter().cloned());
            let (results, lowered) = self.0.bind(py).call_method1("stage", (types,))?.extract()?;
            let body = match lowered {
                Lowered::Body(program) => Ok(program.get().0.clone()),
                Lowered::Flaw(flaw) => Err(flaw),
            };
            Ok((unwrap_types(results), body))
        })
    }

    fn jvp(&self, cx: &Cx, operands: &[Dual]) -> ir::Result<Vec<Dual>> {
        within(cx, |py| {
            let duals = unzip_duals(operands.iter().cloned());
            let (primals, tangents) = self.0.call_method1(py, "jvp", duals)?.extract(py)?;
            Ok(zip_duals(primals, tangents))
        })
    }

    fn transpose(
        &self,
        cx: &Cx,
        operands: &[Operand],
        results: &[Type],
        cotangents: &[Tangent],
    ) -> ir::Result<Vec<Tangent>> {
        let operand = |operand: &Operand| match operand.clone() {
            Operand::Known(array) => TransposedOperand::Known(Wrapped(array)),
            Operand::Linear(ty) => TransposedOperand::Linear(ArrayType(ty)),
        };
        within(cx, |py| {
            let operands: Vec<_> = operands.iter().map(operand).collect();
            let cotangents: Vec<_> = cotangents.iter().map(|x| x.clone().map(Wrapped)).collect();
            let arguments = (operands, wrap_types(results.iter().cloned()), cotangents);
            let pulled: Vec<Option<AnyOperand>> =
                self.0.call_method1(py, "transpose", arguments)?.extract(py)?;
            Ok(pulled.into_iter().map(|cotangent| cotangent.map(|array| array.0)).collect())
        })
    }

    fn batch(&self, cx: &Cx, axis: &Axis, operands: &[Batched]) -> ir::Result<Vec<Batched>> {
        within(cx, |py| {
            let operands: Vec<_> =
                operands.iter().map(|x| (Wrapped(x.array.clone()), x.mapped)).collect();
            let arguments = (Size(axis.size.clone()), axis.name.as_deref(), operands);
            let results: Vec<(AnyOperand, bool)> =
                self.0.call_method1(py, "batch", arguments)?.extract(py)?;
            Ok(results.into_iter().map(|(x, mapped)| Batched { array: x.0, mapped }).collect())
        })
    }
}

/// Applies the primitive `name`, whose rules are the methods of `definition`.
#[pyfunction]
pub fn bind_defined(
    py: Python<'_>,
    name: &str,
    definition: Py<PyAny>,
    operands: Vec<AnyOperand>,
) -> Outcome<Vec<Wrapped>> {
    let definition: Arc<dyn Definition> = Arc::new(PythonDefinition(definition));
    let operands = unwrap_all(operands);
    Ok(wrap_all(primitives::bind_defined(&current(py), &name.into(), &definition, operands)?))
}
