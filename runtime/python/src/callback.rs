//! Python functions that the runtime calls: derivative rules and callbacks.

use std::sync::Arc;

use ferrax_runtime::EAGER;
use ferrax_runtime::ir::primitives::{
    self, Callback, Code, CustomLinear, HostFunction, Provenance, Pullback, Rule,
};
use ferrax_runtime::ir::transform::{Dual, Policy};
use ferrax_runtime::ir::{self, Array, Cx, KeyBytes, Tangent, Type, Value, bail};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::{AnyOperand, Wrapped, unwrap_all, wrap_all};
use crate::context::{current, within};
use crate::error::Outcome;
use crate::program::{Operation, Program, param_object};
use crate::transform::{TraceLabel, call_flat, unzip_duals, zip_duals};
use crate::types::{ArrayType, unwrap_types, wrap_types};

struct PythonFunction(Py<PyAny>);

impl PythonFunction {
    /// A `DescribedRule` says more of itself than that it is this object.
    fn describe(&self) -> ir::Result<Provenance> {
        within(&EAGER, |py| {
            let (name, parts, fills_zeros, is_forward) =
                match self.0.bind(py).getattr_opt("provenance")? {
                    Some(ask) => ask.call0()?.extract()?,
                    None => (None, None::<String>, false, false),
                };
            let identity = Some(KeyBytes::of(parts.ok_or(self.0.as_ptr())));
            Ok(Provenance { name, identity, fills_zeros, is_forward, constants: Vec::new() })
        })
    }
}

impl Rule for PythonFunction {
    fn provenance(&self) -> ir::Result<Provenance> {
        self.describe()
    }

    fn apply(&self, cx: &Cx, operands: &[Dual]) -> ir::Result<Vec<Dual>> {
        within(cx, |py| {
            let (primals, tangents) =
                self.0.call1(py, unzip_duals(operands.iter().cloned()))?.extract(py)?;
            Ok(zip_duals(primals, tangents))
        })
    }
}

impl Pullback for PythonFunction {
    fn provenance(&self) -> ir::Result<Provenance> {
        self.describe()
    }

    fn apply(
        &self,
        cx: &Cx,
        residuals: Vec<Array>,
        cotangents: &[Tangent],
    ) -> ir::Result<Vec<Tangent>> {
        within(cx, |py| {
            let cotangents: Vec<_> =
                cotangents.iter().map(|cotangent| cotangent.clone().map(Wrapped)).collect();
            let pulled: Vec<Option<AnyOperand>> =
                self.0.call1(py, (wrap_all(residuals), cotangents))?.extract(py)?;
            Ok(pulled.into_iter().map(|cotangent| cotangent.map(|array| array.0)).collect())
        })
    }
}

impl Policy for PythonFunction {
    fn keeps(&self, op: &ir::Op, operands: &[&Type]) -> ir::Result<bool> {
        within(&EAGER, |py| {
            let params = PyDict::new(py);
            for (name, param) in op.params() {
                params.set_item(name, param_object(py, param)?)?;
            }
            if let Some(definition) = Operation(op.clone(), ir::Site::NONE).definition(py) {
                params.set_item("definition", definition)?;
            }
            let types = wrap_types(operands.iter().map(|&ty| ty.clone()));
            Ok(self.0.call1(py, (op.name(), types, params))?.is_truthy(py)?)
        })
    }
}

/// A checkpoint's policy that asks `keeps(name, operand_types, params)`.
pub fn policy(keeps: Py<PyAny>) -> Code<dyn Policy> {
    Code::new(Arc::new(PythonFunction(keeps)))
}

/// Code that calls `function(operands, result_types)`.
pub fn host_function(function: Py<PyAny>) -> Code<dyn HostFunction> {
    Code::new(Arc::new(PythonFunction(function)))
}

impl HostFunction for PythonFunction {
    fn call(&self, operands: Vec<Value>, results: &[Type]) -> ir::Result<Vec<Value>> {
        let arguments =
            (wrap_all(operands.into_iter().map(Array::Value)), wrap_types(results.iter().cloned()));
        let results =
            within(&EAGER, |py| Ok(unwrap_all(self.0.call1(py, arguments)?.extract(py)?)))?;
        results.into_iter().map(Array::into_value).collect()
    }
}

/// Calls `function`, except that derivatives use `rule(primals, tangents)`.
#[pyfunction]
pub fn custom_call(
    py: Python<'_>,
    subject: TraceLabel,
    function: Py<PyAny>,
    rule: Py<PyAny>,
    operands: Vec<AnyOperand>,
) -> Outcome<Vec<Wrapped>> {
    let function = |cx: &Cx, arrays| call_flat(cx, &function, arrays);
    Ok(wrap_all(primitives::custom_call(
        &current(py),
        &subject.0,
        &function,
        Arc::new(PythonFunction(rule)),
        unwrap_all(operands),
    )?))
}

/// A linear map of `tangents` whose transpose is `pullback(residuals, cotangents)`. It can also run
/// if given `forward`, which captures nothing and takes the residuals, then the tangents.
#[pyfunction]
#[pyo3(signature = (pullback, residuals, tangents, results, forward = None))]
pub fn custom_linear(
    py: Python<'_>,
    pullback: Py<PyAny>,
    residuals: Vec<AnyOperand>,
    tangents: Vec<AnyOperand>,
    results: Vec<ArrayType>,
    forward: Option<&Program>,
) -> Outcome<Vec<Wrapped>> {
    let pullback: Arc<dyn Pullback> = Arc::new(PythonFunction(pullback));
    let op = CustomLinear {
        pullback: Code::new(pullback),
        residuals: residuals.len(),
        results: unwrap_types(results),
        forward: forward.map(|forward| forward.0.program.clone()),
    };
    Ok(wrap_all(current(py).bind_all(op, &[unwrap_all(residuals), unwrap_all(tangents)].concat())?))
}

/// Calls `function(operands, result_types)` when the operands have values.
#[pyfunction]
pub fn callback(
    py: Python<'_>,
    function: Py<PyAny>,
    operands: Vec<AnyOperand>,
    results: Vec<ArrayType>,
    effects: bool,
    batching: &str,
) -> Outcome<Vec<Wrapped>> {
    let Some(batching) = ir::Field::from_param(&ir::Param::Text(batching.into())) else {
        bail!(Value, "there is no vmap_method called `{batching}`.")
    };
    let op = Callback {
        function: host_function(function),
        results: unwrap_types(results),
        effects,
        batching,
    };
    Ok(wrap_all(current(py).bind_all(op, &unwrap_all(operands))?))
}
