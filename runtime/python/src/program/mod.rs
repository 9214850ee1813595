//! A traced Program as a Python object, and binding primitives by name.

mod operation;

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrax_runtime::Compiled;
use ferrax_runtime::ir::primitives::{Call, Checkpoint};
use ferrax_runtime::ir::transform::{backward, picked};
use ferrax_runtime::ir::{
    self, Atom, Closed, Literal, Param, Type, ensure, inline_calls, registry, specialize,
};
use ferrax_runtime::ops::{DotDimensions, DotGeneral};
use ferrax_runtime::probe::finder::as_a_whole;
use ferrax_runtime::state;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

pub use self::operation::Operation;
use self::operation::{AtomObject, atom_objects};
use crate::array::{AnyOperand, Wrapped, asarray, unwrap_all, wrap_all};
use crate::callback::policy;
use crate::context::current;
use crate::error::Outcome;
use crate::sizes::Size;
use crate::types::{ArrayType, NumpyDType, wrap_types};

/// A Program with the arrays that its function captured.
#[pyclass(frozen, module = "ferrax._core")]
pub struct Program(pub Closed);

type ListedEquation = (Operation, Vec<AtomObject>, Vec<usize>);

#[pymethods]
impl Program {
    #[getter]
    fn in_types(&self) -> Vec<ArrayType> {
        wrap_types(self.0.program.input_types().split_off(self.0.captured.len()))
    }

    #[getter]
    fn out_types(&self) -> Vec<ArrayType> {
        wrap_types(self.0.program.output_types())
    }

    #[getter]
    fn captured(&self) -> Vec<Wrapped> {
        wrap_all(self.0.captured.iter().cloned())
    }

    /// For each array that it captured, its position among `arrays` if it is there.
    fn captured_among(&self, arrays: Vec<AnyOperand>) -> Vec<Option<usize>> {
        let key = |array: &ir::Array| match array {
            ir::Array::Value(x) => Some(ir::KeyBytes::of((0, x.address(), x.ty(), x.layout()))),
            other => other.identity().map(|identity| ir::KeyBytes::of((1, identity))),
        };
        let positions: rustc_hash::FxHashMap<_, _> =
            arrays.iter().enumerate().filter_map(|(at, x)| Some((key(&x.0)?, at))).collect();
        self.0.captured.iter().map(|array| positions.get(&key(array)?).copied()).collect()
    }

    /// The names of the primitives in it, those inside bodies included.
    fn primitives(&self) -> Vec<&'static str> {
        let (mut names, mut pending) = (Vec::new(), vec![&*self.0.program]);
        while let Some(program) = pending.pop() {
            names.extend(program.equations.iter().map(|equation| equation.op.name()));
            pending.extend(program.equations.iter().flat_map(|equation| equation.op.programs()));
        }
        names
    }

    /// Which of them are numbers that its function wrote. See `holding_arrays`.
    #[getter]
    fn numbers(&self) -> Vec<bool> {
        let is_number = |array: &ir::Array| match array {
            ir::Array::Value(value) => array.rank() == 0 && !value.is_held,
            other => matches!(other, ir::Array::Literal(_)),
        };
        self.0.captured.iter().map(is_number).collect()
    }

    /// The name of the user's function, if `jit` traced this from one.
    #[getter]
    fn name(&self) -> Option<&str> {
        self.0.program.name()
    }

    #[getter]
    fn has_effects(&self) -> bool {
        self.0.program.has_effects()
    }

    /// The types of all variables, the inputs, the equations and the outputs. An equation is an
    /// operation, its operands and its results.
    fn listing(&self) -> (Vec<ArrayType>, Vec<usize>, Vec<ListedEquation>, Vec<AtomObject>) {
        let program = &self.0.program;
        let numbers = |vars: &[ir::Var]| vars.iter().map(|var| var.index()).collect();
        let equations = program.equations.iter().map(|equation| {
            let operation = Operation(equation.op.clone(), equation.site.clone());
            (operation, atom_objects(&equation.inputs), numbers(&equation.outputs))
        });
        (
            wrap_types(program.types.iter().cloned()),
            numbers(&program.inputs),
            equations.collect(),
            atom_objects(&program.outputs),
        )
    }

    /// A copy that captures just these arrays, each in the place of the input at its position.
    fn fixing(&self, arrays: Vec<Option<AnyOperand>>) -> Outcome<Self> {
        let mut program = ir::Program::clone(&self.0.program);
        let is_fixed = |at: &usize| arrays.get(*at).is_some_and(Option::is_some);
        let (fixed, free): (Vec<_>, Vec<_>) = (0..program.inputs.len()).partition(is_fixed);
        program.inputs = fixed.iter().chain(&free).map(|at| program.inputs[*at]).collect();
        let open = Self(Closed { program: Arc::new(program), captured: Vec::new() });
        open.capturing(arrays.into_iter().flatten().collect())
    }

    /// Only what the chosen `outputs` and the effects need, and which of its own inputs that leaves.
    /// Those that are `kept` stay in any case.
    fn pruned(&self, outputs: Vec<bool>, kept: Vec<bool>) -> (Self, Vec<bool>) {
        let (program, first) = (self.0.program.pruned(&outputs), self.0.captured.len());
        let mut used = program.used_inputs();
        used[first..].iter_mut().zip(kept).for_each(|(used, kept)| *used |= kept);
        let captured = picked(&self.0.captured, &used);
        let program = Arc::new(program.with_inputs(&used));
        (Self(Closed { program, captured }), used.split_off(first))
    }

    /// The same Program, with other arrays for its leading inputs.
    fn capturing(&self, captured: Vec<AnyOperand>) -> Outcome<Self> {
        let (captured, inputs) = (unwrap_all(captured), self.0.program.input_types());
        let fits = captured.len() <= inputs.len()
            && captured.iter().zip(&inputs).all(|(array, ty)| array.ty().matches(ty));
        ensure!(
            fits,
            Type,
            "a Program with inputs ({}) cannot capture ({}).",
            ir::joined(&inputs, ", "),
            ir::joined(captured.iter().map(ir::Array::ty), ", ")
        );
        Ok(Self(Closed { program: self.0.program.clone(), captured }))
    }

    /// The same, with the refs that it captured fixed at what they hold now. It must write none.
    fn with_refs_read(&self, py: Python<'_>) -> Outcome<Self> {
        Ok(Self(self.0.with_refs_read(&current(py))?))
    }

    /// Whether it stays valid after the transformations that are at work have ended.
    #[getter]
    fn is_concrete(&self) -> bool {
        self.0.is_concrete()
    }

    /// Runs it as one operation, with named sizes taken from the arguments. A `checkpoint` is its
    /// policy and `prevent_cse`.
    #[pyo3(signature = (arguments, checkpoint = None))]
    fn call(
        &self,
        py: Python<'_>,
        arguments: Vec<AnyOperand>,
        checkpoint: Option<(Option<Py<PyAny>>, bool)>,
    ) -> Outcome<Vec<Wrapped>> {
        let operands = self.0.operands(unwrap_all(arguments));
        let types: Vec<&Type> = operands.iter().map(ir::Array::ty).collect();
        let body = specialize(&self.0.program, &types)?;
        let op: ir::Op = match checkpoint {
            Some((keeps, prevent_cse)) => {
                Checkpoint { body, policy: keeps.map(policy), prevent_cse }.into()
            }
            None => Call { body }.into(),
        };
        Ok(wrap_all(current(py).bind_all(op, &operands)?))
    }

    /// For a linear Program: the cotangents of its inputs, with `None` for zero.
    fn transpose(
        &self,
        py: Python<'_>,
        cotangents: Vec<Option<AnyOperand>>,
    ) -> Outcome<Vec<Option<Wrapped>>> {
        let cotangents: Vec<_> =
            cotangents.into_iter().map(|cotangent| cotangent.map(|array| array.0)).collect();
        self.0.program.check_varying(&cotangents)?;
        let pull = || backward(&current(py), &self.0, cotangents);
        Ok(as_a_whole(pull, |pulled| pulled.iter().flatten().collect())?
            .into_iter()
            .map(|cotangent| cotangent.map(Wrapped))
            .collect())
    }

    /// The fused plan and its kernels.
    fn plan(&self) -> Outcome<String> {
        Ok(Compiled::of(&*self.0.program.without_refs()?)?.describe()?)
    }

    /// The same and the generated code, without counting as a compile.
    fn preview(&self) -> Outcome<BTreeMap<&'static str, String>> {
        let (described, code) = Compiled::of(&*self.0.program.without_refs()?)?.preview()?;
        Ok([("plan", described.plan), ("kernels", described.kernels), ("code", code)].into())
    }

    /// Captured scalars are written in place, as they were in the source.
    fn __str__(&self) -> Outcome<String> {
        let mut program = inline_calls(&self.0.program)?;
        let mut scalars = vec![None; program.types.len()];
        for (var, array) in program.inputs.iter().zip(&self.0.captured) {
            scalars[var.index()] = match array {
                ir::Array::Value(value) if array.rank() == 0 => {
                    value.item().map(|number| Literal::new(number, array.dtype(), array.ty().weak))
                }
                ir::Array::Literal(literal) => Some(literal.clone()),
                _ => None,
            };
        }
        program.inputs.retain(|var| scalars[var.index()].is_none());
        for atom in program
            .equations
            .iter_mut()
            .flat_map(|equation| &mut equation.inputs)
            .chain(&mut program.outputs)
        {
            if let Some(literal) = atom.var().and_then(|var| scalars[var.index()].clone()) {
                *atom = Atom::Literal(literal);
            }
        }
        Ok(program.to_string())
    }
}

fn param(object: &Bound<'_, PyAny>) -> Outcome<Param> {
    Ok(if object.is_none() {
        Param::None
    } else if let Ok(flag) = object.cast_exact::<PyBool>() {
        Param::Bool(flag.is_true())
    } else if let Ok(text) = object.cast::<PyString>() {
        Param::Text(text.to_string_lossy().into())
    } else if object.is_instance_of::<PyTuple>() || object.is_instance_of::<PyList>() {
        let item = |item: Bound<'_, PyAny>| match item.is_instance_of::<PyTuple>() || item.is_none()
        {
            true => param(&item),
            false => Ok(Param::Dim(item.extract::<Size>()?.0)),
        };
        Param::List(object.try_iter()?.map(|x| item(x?)).collect::<Outcome<_>>()?)
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Param::Float(number.value().to_bits())
    } else if !object.is_instance_of::<PyInt>()
        && object.hasattr(pyo3::intern!(object.py(), "kind"))?
    {
        Param::Text(Arc::from(object.extract::<NumpyDType>()?.0.name()))
    } else {
        Param::Dim(object.extract::<Size>()?.0)
    })
}

/// Undoes [`param`]. Bodies and code become `None`.
pub fn param_object(py: Python<'_>, param: Param) -> PyResult<Bound<'_, PyAny>> {
    match param {
        Param::Bool(flag) => flag.into_bound_py_any(py),
        Param::Dim(dim) => Size(dim).into_bound_py_any(py),
        Param::Float(bits) => f64::from_bits(bits).into_bound_py_any(py),
        Param::Text(text) => (*text).into_bound_py_any(py),
        Param::List(items) => {
            let items = items.into_iter().map(|item| param_object(py, item));
            Ok(PyTuple::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_any())
        }
        Param::None | Param::Program(_) | Param::Code(_) => Ok(py.None().into_bound(py)),
    }
}

/// Applies the primitive `name`, and returns its results.
#[pyfunction]
#[pyo3(signature = (name, /, *operands, **params))]
pub fn bind_many(
    name: &str,
    operands: &Bound<'_, PyTuple>,
    params: Option<&Bound<'_, PyDict>>,
) -> Outcome<Vec<Wrapped>> {
    let entries = params
        .into_iter()
        .flatten()
        .map(|(key, value)| Ok((key.cast_into::<PyString>()?, param(&value)?)));
    let entries = entries.collect::<Outcome<Vec<_>>>()?;
    let params = entries
        .iter()
        .map(|(key, value)| Ok((key.to_str()?, value.clone())))
        .collect::<PyResult<Vec<_>>>()?;
    let arrays = operands
        .iter()
        .map(|operand| Ok(asarray(&operand, name)?.0))
        .collect::<Outcome<Vec<_>>>()?;
    Ok(wrap_all(current(operands.py()).bind_all(registry::build(name, &params)?, &arrays)?))
}

/// Applies a primitive that has one result.
#[pyfunction]
#[pyo3(signature = (name, /, *operands, **params))]
pub fn bind(
    name: &str,
    operands: &Bound<'_, PyTuple>,
    params: Option<&Bound<'_, PyDict>>,
) -> Outcome<Wrapped> {
    Ok(bind_many(name, operands, params)?.swap_remove(0))
}

/// `a @ b` for two matrices of one dtype, which is too common to spend time on parameters.
#[pyfunction]
pub fn matrix_product(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>) -> Outcome<Wrapped> {
    let (cx, left, right) = (current(a.py()), asarray(a, "matmul")?.0, asarray(b, "matmul")?.0);
    let is_explicit = |x: &ir::Array| !x.ty().placement().typed().is_none();
    ir::ensure!(!is_explicit(&left) || !is_explicit(&right), Type, "shardings have to be checked.");
    // No Program and no transformation will see this product, so it can be lowered at once.
    if cx.is_eager() && matches!((&left, &right), (ir::Array::Value(_), ir::Array::Value(_))) {
        return Ok(Wrapped(cx.matmul(&left, &right)?));
    }
    let precision = state::resolved()?.options.default_matmul_precision.of_products();
    let op = DotGeneral::new(DotDimensions::of_matrices(2), precision);
    Ok(Wrapped(cx.apply(op, &[&left, &right])?))
}

#[pyfunction]
pub fn primitive_names() -> Vec<&'static str> {
    registry::names()
}
