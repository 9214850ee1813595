//! Refs as Python sees them. The package's `Ref` adds indexing to the class here.

use std::rc::Rc;

use ferrax_runtime::ir::refs::{self, AddUpdate, RefOptions, Shadow, Swap};
use ferrax_runtime::ir::{self, Op};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::array::{AnyOperand, Wrapped, unwrap_all, wrap_all};
use crate::context::{current, nested};
use crate::error::{Failure, Outcome};
use crate::hooks::hook;
use crate::types::ArrayType;

/// A ref, or a symbol for one.
#[pyclass(frozen, subclass, weakref, module = "ferrax._core")]
pub struct RefBase(pub ir::Array);

/// `ref_` as an instance of the package's class.
#[cold]
pub fn wrap(py: Python<'_>, ref_: ir::Array) -> PyResult<Bound<'_, PyAny>> {
    static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    CLASS
        .get_or_try_init(py, || hook!(py, "ref_class").map(Bound::unbind))?
        .bind(py)
        .call1((RefBase(ref_),))
}

#[pymethods]
impl RefBase {
    /// Another object for the same ref.
    #[new]
    fn new(other: &Self) -> Self {
        Self(other.0.clone())
    }

    /// The type of the ref.
    #[getter]
    fn aval(&self) -> ArrayType {
        ArrayType(self.0.ty().clone())
    }

    /// The same for refs that are known to share their contents.
    #[getter]
    fn _address(&self) -> Option<usize> {
        refs::address(&self.0)
    }

    /// Whether it was made outside every transformation.
    #[getter]
    fn _is_lasting(&self) -> bool {
        self.0.is_lasting()
    }

    /// For a ref that the caller made: whether anything has been written to it.
    #[getter]
    fn _is_written(&self) -> bool {
        refs::is_written(&self.0)
    }

    /// What it holds, if that is in memory. Nothing is traced.
    fn _held_arrays(&self) -> Vec<Wrapped> {
        let ir::Array::Ref(cell) = &self.0 else { return Vec::new() };
        wrap_all(cell.contents().ok().filter(|contents| matches!(contents, ir::Array::Value(_))))
    }

    fn _get(&self, py: Python<'_>) -> Outcome<Wrapped> {
        Ok(Wrapped(current(py).read(&self.0)?))
    }

    /// `operands` are the updates, then an index for each of `axes`.
    fn _swap(
        &self,
        py: Python<'_>,
        operands: Vec<AnyOperand>,
        axes: Vec<usize>,
        unique: bool,
        returns: bool,
    ) -> Outcome<Vec<Wrapped>> {
        self.bind(py, Swap { axes, unique, returns }.into(), operands)
    }

    fn _add(
        &self,
        py: Python<'_>,
        operands: Vec<AnyOperand>,
        axes: Vec<usize>,
        unique: bool,
    ) -> Outcome<()> {
        self.bind(py, AddUpdate { axes, unique }.into(), operands).map(drop)
    }

    /// The same contents, seen with their axes in this order.
    fn _permuted(&self, py: Python<'_>, order: Vec<usize>) -> Outcome<Wrapped> {
        Ok(Wrapped(current(py).permute(&self.0, order)?))
    }

    fn _freeze(&self, py: Python<'_>) -> Outcome<Wrapped> {
        Ok(Wrapped(current(py).freeze(&self.0)?))
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0.identity() == other.0.identity()
    }

    fn __hash__(&self) -> usize {
        self.0.identity().unwrap_or(0)
    }
}

impl RefBase {
    fn bind(&self, py: Python<'_>, op: Op, operands: Vec<AnyOperand>) -> Outcome<Vec<Wrapped>> {
        let operands = [vec![self.0.clone()], unwrap_all(operands)].concat();
        Ok(wrap_all(current(py).bind_all(op, &operands)?))
    }
}

/// Backward rules that keep the new ref get its `origin`, if it has one.
#[pyfunction]
#[pyo3(signature = (contents, no_grad, origin = None))]
pub fn new_ref(
    py: Python<'_>,
    contents: AnyOperand,
    no_grad: bool,
    origin: Option<&RefBase>,
) -> Outcome<Wrapped> {
    let options = RefOptions { origin: origin.map(|ref_| &ref_.0), no_grad, is_final: false };
    Ok(Wrapped(current(py).new_ref(&contents.0, options)?))
}

/// Gives each ref its new contents. No signal handler runs between two of them.
#[pyfunction]
pub fn write_refs(py: Python<'_>, pairs: Vec<(AnyOperand, AnyOperand)>) -> Outcome<()> {
    let cx = current(py);
    Ok(pairs.iter().try_for_each(|(ref_, contents)| cx.write(&ref_.0, &contents.0))?)
}

/// An object with the methods `read(ref)` and `write(ref, contents)`.
struct PythonShadow(Py<PyAny>);

impl Shadow for PythonShadow {
    fn read(&self, ref_: &refs::Ref) -> ir::Result<ir::Array> {
        let arguments = (Wrapped(ir::Array::Ref(ref_.clone())),);
        let read = |py: Python<'_>| -> Result<AnyOperand, Failure> {
            self.0.call_method1(py, intern!(py, "read"), arguments)?.extract(py)
        };
        Ok(nested(|| Python::attach(read))?.0)
    }

    fn write(&self, ref_: &refs::Ref, contents: &ir::Array) -> ir::Result<bool> {
        let arguments = (Wrapped(ir::Array::Ref(ref_.clone())), Wrapped(contents.clone()));
        let write = |py: Python<'_>| -> Outcome<bool> {
            Ok(self.0.call_method1(py, intern!(py, "write"), arguments)?.is_truthy(py)?)
        };
        Ok(nested(|| Python::attach(write))?)
    }
}

/// Sends this thread's reads and writes of lasting refs to `shadow`, or with `None` to the refs.
#[pyfunction]
pub fn set_ref_shadow(shadow: Option<Py<PyAny>>) {
    refs::set_shadow(shadow.map(|shadow| Rc::new(PythonShadow(shadow)) as Rc<dyn Shadow>));
}
