//! The classes `Array`, `Value` and `Symbol`. `_core.pyi` declares all their members, and the
//! package adds those that are not here.

mod bounds;
mod concrete;
mod display;
mod dlpack;
mod export;
mod gpu;
mod held;
mod import;
mod index;
mod operators;
mod strictness;

pub use bounds::index_outside;
pub use display::{Digest, card, digest};
pub use dlpack::{from_dlpack, to_dlpack};
pub use gpu::{Loan, from_cuda_memory};
pub use held::holding_arrays;
pub use import::{
    AnyOperand, BufferView, argument, asarray, from_buffer, size_array, try_operand, unwrap_all,
};
pub use operators::{Ufunc, promote, result_type};

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferrax_runtime::cpu::memory_limit;
use ferrax_runtime::ir::{self, Number, Type, bail};
use pyo3::basic::CompareOp;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyTuple};
use pyo3::{IntoPyObjectExt, ffi};

use self::concrete::Need;
use crate::error::{Failure, Outcome};
use crate::hooks::hook;
use crate::sizes::{Size, shape_tuple};
use crate::stop::Handover;
use crate::types::{ArrayType, NumpyDType};

/// An immutable array: either a concrete `Value` or a traced `Symbol`.
#[pyclass(frozen, subclass, sequence, weakref, module = "ferrax")]
pub struct Array {
    state: Mutex<Result<ir::Array, Deleted>>,
    born: u64,
}

/// What is left once an array is deleted or donated.
struct Deleted {
    ty: Type,
    _handover: Option<Arc<Handover>>,
}

/// What an array takes apart from its elements, which is all that a view or a scalar takes.
const OBJECT_BYTES: usize = size_of::<Array>() + 128;
/// Views and imports run no code, so they are refused here, past what one run's results take.
const UNCHECKED_BYTES: usize = 4 << 20;

impl Drop for Array {
    fn drop(&mut self) {
        memory_limit::refund(OBJECT_BYTES);
    }
}

/// An array whose elements are in a device's memory.
#[pyclass(frozen, subclass, extends = Array, module = "ferrax")]
pub struct Value;

/// An array that jit, grad or vmap is tracing.
#[pyclass(frozen, subclass, extends = Array, module = "ferrax")]
pub struct Symbol;

/// Becomes a `Value`, a `Symbol` or a `Ref` in Python.
pub struct Wrapped(pub ir::Array);

pub fn wrap_all(arrays: impl IntoIterator<Item = ir::Array>) -> Vec<Wrapped> {
    arrays.into_iter().map(Wrapped).collect()
}

impl<'py> IntoPyObject<'py> for Wrapped {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    #[inline]
    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        // The package gives arrays most of their methods, and loads lazily.
        static HAS_METHODS: AtomicBool = AtomicBool::new(false);
        if !HAS_METHODS.load(Ordering::Relaxed) {
            hook!(py, "numpy")?;
            HAS_METHODS.store(true, Ordering::Relaxed);
        }
        if self.0.is_ref() {
            return crate::refs::wrap(py, self.0);
        }
        memory_limit::settle(UNCHECKED_BYTES).map_err(Failure::from)?;
        memory_limit::charge(OBJECT_BYTES);
        let is_symbol = matches!(self.0, ir::Array::Symbol(_));
        let base =
            PyClassInitializer::from(Array { state: Mutex::new(Ok(self.0)), born: held::now() });
        Ok(if is_symbol {
            Bound::new(py, base.add_subclass(Symbol))?.into_any()
        } else {
            Bound::new(py, base.add_subclass(Value))?.into_any()
        })
    }
}

impl Array {
    #[inline]
    fn state(&self) -> MutexGuard<'_, Result<ir::Array, Deleted>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_type<T>(&self, read: impl FnOnce(&Type) -> T) -> T {
        read(self.state().as_ref().map_or_else(|deleted| &deleted.ty, ir::Array::ty))
    }

    pub fn ty(&self) -> Type {
        self.with_type(Type::clone)
    }

    #[inline]
    pub fn array(&self) -> ir::Result<ir::Array> {
        match &*self.state() {
            Ok(array) => held::marked(array, self.born, std::ptr::from_ref(self).addr()),
            Err(Deleted { ty, .. }) => bail!(
                Runtime,
                "Array has been deleted with shape={ty}: it was donated to a jitted function, or .delete() was called.\n\
                 Fix: use that function's result, or pass it a copy."
            ),
        }
    }

    /// Lets go of the elements.
    fn release(&self) {
        let deleted = Err(Deleted { ty: self.ty(), _handover: None });
        let previous = std::mem::replace(&mut *self.state(), deleted);
        drop(previous);
    }

    /// Gives the elements away, if it has any. `handover` then lasts as long as this object does.
    pub fn donate(&self, handover: &Arc<Handover>) -> Option<ir::Value> {
        let mut state = self.state();
        let ty = state.as_ref().ok()?.ty().clone();
        let deleted = Err(Deleted { ty, _handover: Some(handover.clone()) });
        let previous = std::mem::replace(&mut *state, deleted);
        drop(state);
        previous.ok()?.into_value().ok()
    }

    /// Takes back what it donated.
    pub fn restore(&self, value: ir::Value) {
        *self.state() = Ok(value.into());
    }
}

#[pymethods]
impl Array {
    /// Makes NumPy leave mixed arithmetic to this class.
    #[classattr]
    fn __array_priority__() -> f64 {
        100.0
    }

    /// The size of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        shape_tuple(py, &self.ty().shape)
    }

    /// The type of the elements.
    #[getter]
    fn dtype(&self) -> NumpyDType {
        NumpyDType(self.with_type(|ty| ty.dtype))
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.with_type(Type::rank)
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> Size {
        Size(self.with_type(|ty| ty.shape.elements()))
    }

    /// Whether the dtype came from a Python scalar, and so yields to others in arithmetic.
    #[getter]
    fn weak_type(&self) -> bool {
        self.with_type(|ty| ty.weak)
    }

    /// The shape, dtype and weakness together.
    #[getter]
    fn aval(&self) -> ArrayType {
        ArrayType(self.ty())
    }

    /// Returns this array once it is computed. On a GPU, it waits for all queued work.
    fn block_until_ready(this: Bound<'_, Self>) -> Outcome<Bound<'_, Self>> {
        let may_wait = ferrax_runtime::uses_gpus() || this.get().state().is_err();
        if may_wait && let ir::Array::Value(value) = this.get().array()? {
            ferrax_runtime::synchronize(value.device())?;
        }
        Ok(this)
    }

    /// The concrete array behind any derivatives in progress. Without one, raises the error for `use`.
    fn _concrete(&self, py: Python<'_>, r#use: &str) -> Outcome<Wrapped> {
        Ok(Wrapped(concrete::value(py, &self.array()?, Need::Other(r#use))?.into()))
    }

    /// The one element, as a Python number.
    fn _item<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        Ok(match concrete::number(py, &self.array()?, Need::Other(".item()"))? {
            Number::Bool(flag) => flag.into_bound_py_any(py)?,
            Number::Int(value) => value.into_bound_py_any(py)?,
            Number::Float(value) => value.into_bound_py_any(py)?,
            Number::Complex(real, imaginary) => {
                PyComplex::from_doubles(py, real, imaginary).into_any()
            }
        })
    }

    fn __len__(&self) -> Outcome<usize> {
        match self.ty().shape.first() {
            Some(ir::Dim::Fixed(size)) => Ok(*size as usize),
            Some(size) => bail!(
                Type,
                "len() and iteration need a fixed size, but got `{size}`.\n\
                 Fix: use x.shape[0], and vmap or scan."
            ),
            None => bail!(Type, "len() of unsized object: a scalar has no axes."),
        }
    }

    fn __bool__(&self, py: Python<'_>) -> Outcome<bool> {
        Ok(concrete::number(py, &self.array()?, Need::Bool)?.is_nonzero())
    }

    fn __index__(&self, py: Python<'_>) -> Outcome<i128> {
        match concrete::number(py, &self.array()?, Need::Index)? {
            Number::Int(value) => Ok(value),
            _ => bail!(
                Type,
                "only integer scalar arrays can be used as an index, but got {}.",
                self.ty()
            ),
        }
    }

    fn __int__<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        concrete::number(py, &self.array()?, Need::Scalar("int()"))?;
        Ok(py.get_type::<pyo3::types::PyInt>().call1((self._item(py)?,))?)
    }

    fn __float__(&self, py: Python<'_>) -> Outcome<f64> {
        match concrete::number(py, &self.array()?, Need::Exact("float()"))? {
            Number::Complex(..) => bail!(
                Type,
                "float() cannot take the complex array {}.\nFix: use .real or abs().",
                self.ty()
            ),
            number => Ok(number.real()),
        }
    }

    fn __complex__<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyComplex>> {
        let number = concrete::number(py, &self.array()?, Need::Exact("complex()"))?;
        Ok(PyComplex::from_doubles(py, number.real(), number.imaginary()))
    }

    fn __getitem__<'py>(
        this: &Bound<'py, Self>,
        index: &Bound<'py, PyAny>,
    ) -> Outcome<Bound<'py, PyAny>> {
        index::get(this, index)
    }

    fn __richcmp__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
        op: CompareOp,
    ) -> Outcome<Bound<'py, PyAny>> {
        operators::comparison(op).operate(this, other)
    }

    fn __add__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> Outcome<Bound<'py, PyAny>> {
        operators::ADD.operate(this, other)
    }

    fn __radd__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> Outcome<Bound<'py, PyAny>> {
        operators::ADD.operate(other, this)
    }

    fn __sub__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> Outcome<Bound<'py, PyAny>> {
        operators::SUBTRACT.operate(this, other)
    }

    fn __rsub__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> Outcome<Bound<'py, PyAny>> {
        operators::SUBTRACT.operate(other, this)
    }

    fn __mul__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> Outcome<Bound<'py, PyAny>> {
        operators::MULTIPLY.operate(this, other)
    }

    fn __rmul__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> Outcome<Bound<'py, PyAny>> {
        operators::MULTIPLY.operate(other, this)
    }

    fn __truediv__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> Outcome<Bound<'py, PyAny>> {
        operators::DIVIDE.operate(this, other)
    }

    fn __rtruediv__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> Outcome<Bound<'py, PyAny>> {
        operators::DIVIDE.operate(other, this)
    }

    fn __neg__(&self, py: Python<'_>) -> Outcome<Wrapped> {
        Ok(Wrapped(crate::context::current(py).apply(&ir::primitives::NEG, &[&self.array()?])?))
    }
}

#[pymethods]
impl Value {
    /// A new object for the same elements. Subclasses start from this.
    #[new]
    fn new(value: &Bound<'_, Self>) -> Outcome<PyClassInitializer<Self>> {
        let state = Mutex::new(Ok(value.as_super().get().array()?));
        memory_limit::charge(OBJECT_BYTES);
        Ok(PyClassInitializer::from(Array { state, born: held::now() }).add_subclass(Self))
    }

    /// Whether this array was placed on its device by request.
    #[getter]
    fn committed(this: &Bound<'_, Self>) -> Outcome<bool> {
        Ok(stored(this)?.committed)
    }

    /// Frees the elements now. Any later use raises RuntimeError.
    fn delete(this: &Bound<'_, Self>) {
        this.as_super().get().release();
    }

    /// Whether this array was deleted or donated.
    fn is_deleted(this: &Bound<'_, Self>) -> bool {
        this.as_super().get().state().is_err()
    }

    /// Gives a deleted array the contents of another. Pickle makes an object before its state.
    fn _revive(this: &Bound<'_, Self>, contents: &Bound<'_, Self>) -> Outcome<()> {
        let contents = contents.as_super().get().array()?;
        let mut state = this.as_super().get().state();
        ir::ensure!(state.is_err(), Type, "arrays are immutable.");
        *state = Ok(contents);
        Ok(())
    }

    /// The address of the first element.
    fn unsafe_buffer_pointer(this: &Bound<'_, Self>) -> Outcome<usize> {
        Ok(stored(this)?.address() as usize)
    }

    /// This array, or a copy of it if it is on a GPU.
    fn _on_host<'py>(this: Bound<'py, Self>) -> Outcome<Bound<'py, PyAny>> {
        let moved = ferrax_runtime::uses_gpus().then(|| ferrax_runtime::to_host(stored(&this)?));
        Ok(match moved.transpose()? {
            Some(value) => Wrapped(value.into()).into_pyobject(this.py())?,
            None => this.into_any(),
        })
    }

    /// The same memory as unsigned integers, for a dtype that the buffer protocol cannot name.
    fn _as_bits(this: &Bound<'_, Self>) -> Outcome<Wrapped> {
        let value = stored(this)?;
        if value.ty().dtype == ir::DType::Key {
            // Its two words lie along a new last axis.
            let shape =
                value.ty().shape.iter().cloned().chain([2usize.into()]).collect::<ir::Shape>();
            let strides: Vec<_> = value.strides().iter().map(|step| 2 * step).chain([1]).collect();
            return Ok(Wrapped(value.view(Type::new(ir::DType::U32, shape), 0, &strides)?.into()));
        }
        let dtype = match value.ty().dtype {
            ir::DType::BF16 => ir::DType::U16,
            own => own.float8().map_or(own, |_| ir::DType::U8),
        };
        Ok(Wrapped(
            value.view(Type::new(dtype, value.ty().shape.clone()), 0, &value.strides())?.into(),
        ))
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> Outcome<()> {
        // SAFETY: the interpreter passes a view to fill.
        unsafe { export::fill(stored(&this)?, this.into_any(), view, flags) }
    }

    unsafe fn __releasebuffer__(&self, view: *mut ffi::Py_buffer) {
        // SAFETY: the interpreter passes back a view that `fill` filled.
        unsafe { export::release(view) }
    }
}

#[pymethods]
impl Symbol {
    /// The name of the transformation that is tracing this array.
    #[getter]
    fn _transformation(this: &Bound<'_, Self>) -> Outcome<String> {
        Ok(match this.as_super().get().array()? {
            ir::Array::Symbol(symbol) => symbol.label().transformation.to_string(),
            _ => String::new(),
        })
    }

    /// The line that made it, or nothing if that is not known.
    #[getter]
    fn _site(this: &Bound<'_, Self>) -> Outcome<String> {
        let ir::Array::Symbol(x) = this.as_super().get().array()? else { return Ok(String::new()) };
        Ok(x.site().0.iter().map(|(source, position)| source.locate(*position)).collect())
    }

    /// The transformation that it belongs to, as a `core.Trace`.
    #[getter]
    fn _trace<'py>(this: &Bound<'py, Self>) -> Outcome<Bound<'py, PyAny>> {
        let frame = match this.as_super().get().array()? {
            ir::Array::Symbol(symbol) => symbol.frame_id(),
            _ => ir::FrameId::default(),
        };
        Ok(hook!(this.py(), "trace_class")?.call1((crate::context::Frame(frame),))?)
    }

    #[getter]
    fn _has_tangent(this: &Bound<'_, Self>) -> Outcome<bool> {
        Ok(matches!(this.as_super().get().array()?, ir::Array::Symbol(x) if x.has_tangent()))
    }

    #[getter]
    fn _is_repeated(this: &Bound<'_, Self>) -> Outcome<bool> {
        Ok(matches!(this.as_super().get().array()?, ir::Array::Symbol(x) if x.is_repeated()))
    }

    /// The array behind any derivatives in progress.
    #[getter]
    fn _primal(this: &Bound<'_, Self>) -> Outcome<Wrapped> {
        Ok(Wrapped(this.as_super().get().array()?.primal().clone()))
    }

    /// Why this array has no value, for an error about `use`.
    fn _explain(this: &Bound<'_, Self>, r#use: &str) -> Outcome<String> {
        Ok(concrete::explain(this.py(), &this.as_super().get().array()?, Need::Exact(r#use)))
    }
}

fn stored(value: &Bound<'_, Value>) -> ir::Result<ir::Value> {
    value.as_super().get().array()?.into_value()
}
