//! Sizes as Python sees them: an `int`, or an expression in names.

use std::hash::BuildHasher;

use ferrax_runtime::ir::{Dim, Shape, bail};
use pyo3::IntoPyObjectExt;
use pyo3::basic::CompareOp;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyTuple};
use rustc_hash::FxBuildHasher;

use crate::error::{Outcome, raise};

/// Crosses the boundary as an `int`, or as a [`NamedSize`].
pub struct Size(pub Dim);

impl<'py> IntoPyObject<'py> for Size {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self.0 {
            Dim::Fixed(size) => size.into_bound_py_any(py),
            named => NamedSize(named, Origin::Other).into_bound_py_any(py),
        }
    }
}

impl<'py> FromPyObject<'_, 'py> for Size {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match object.cast::<NamedSize>() {
            Ok(named) => Ok(Self(named.get().0.clone())),
            Err(_) => Ok(Self(Dim::Fixed(object.extract()?))),
        }
    }
}

pub fn shape_tuple<'py>(py: Python<'py>, shape: &Shape) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, shape.iter().cloned().map(Size))
}

/// A size that is known only by name, or an expression in such sizes. Each name is at least 1.
#[pyclass(frozen, module = "ferrax._core")]
pub struct NamedSize(pub Dim, Origin);

/// Sizes are equal only if they are spelled alike, which suits shapes. Of a remainder, though,
/// `n % 2 == 0` asks about values, and "no" would choose the wrong branch half of the time.
#[derive(PartialEq)]
enum Origin {
    Remainder,
    Other,
}

impl NamedSize {
    fn undecided(&self, question: String) -> PyErr {
        raise(
            "InconclusiveDimensionOperation",
            format!(
                "cannot work out {question} for every value of the named sizes.\nFix: give that axis a fixed size."
            ),
        )
    }

    /// With an integer or a size the result is a size. With anything else, this acts as an array.
    fn arithmetic<'py>(
        &self,
        other: &Bound<'py, PyAny>,
        method: &str,
        exact: impl Fn(&Dim, &Dim) -> Option<Dim>,
    ) -> Outcome<Bound<'py, PyAny>> {
        let py = other.py();
        let is_array = other.is_instance_of::<crate::array::Array>();
        match other.extract::<Size>().ok().filter(|_| !is_array) {
            Some(Size(dim)) => match exact(&self.0, &dim) {
                Some(result) => Ok(Size(result).into_pyobject(py)?),
                None => Err(self.undecided(format!("{method} of `{}` and `{dim}`", self.0)).into()),
            },
            None => Ok(self.as_array(py)?.call_method1(method, (other,))?),
        }
    }

    fn as_array<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        Ok(crate::array::Wrapped(crate::array::size_array(py, &self.0)?).into_pyobject(py)?)
    }
}

fn remainder(dividend: &Dim, divisor: &Dim) -> Option<Dim> {
    dividend.floor_divide(divisor).map(|whole| dividend - &(&whole * divisor))
}

#[pymethods]
impl NamedSize {
    #[new]
    fn new(name: &str) -> Self {
        Self(Dim::named(name), Origin::Other)
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }

    fn __hash__(&self) -> u64 {
        FxBuildHasher.hash_one(&self.0)
    }

    fn __richcmp__(&self, other: Size, op: CompareOp) -> PyResult<bool> {
        let (a, b) = (&self.0, &other.0);
        let (low, high, gap) = match op {
            CompareOp::Eq | CompareOp::Ne if self.1 == Origin::Remainder && b.fixed().is_some() => {
                return Err(self.undecided(format!("whether `{a}` is {b}")));
            }
            CompareOp::Eq => return Ok(a == b),
            CompareOp::Ne => return Ok(a != b),
            CompareOp::Le => (a, b, 0),
            CompareOp::Lt => (a, b, 1),
            CompareOp::Ge => (b, a, 0),
            CompareOp::Gt => (b, a, 1),
        };
        let low = low + &Dim::Fixed(gap);
        match (low.at_most(high), (high + &Dim::ONE).at_most(&low)) {
            (false, false) => Err(self.undecided(format!("which of `{a}` and `{b}` is larger"))),
            (holds, _) => Ok(holds),
        }
    }

    fn __bool__(&self) -> PyResult<bool> {
        let is = |op| self.__richcmp__(Size(Dim::ZERO), op);
        Ok(is(CompareOp::Gt)? || is(CompareOp::Lt)?)
    }

    fn __neg__(&self) -> Size {
        Size(&Dim::ZERO - &self.0)
    }

    fn __add__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        self.arithmetic(other, "__add__", |a, b| Some(a + b))
    }

    fn __radd__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        self.__add__(other)
    }

    fn __sub__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        self.arithmetic(other, "__sub__", |a, b| Some(a - b))
    }

    fn __rsub__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        self.arithmetic(other, "__rsub__", |a, b| Some(b - a))
    }

    fn __mul__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        self.arithmetic(other, "__mul__", |a, b| Some(a * b))
    }

    fn __rmul__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        self.__mul__(other)
    }

    fn __floordiv__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        self.arithmetic(other, "__floordiv__", Dim::floor_divide)
    }

    fn __mod__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        let result = self.arithmetic(other, "__mod__", remainder)?;
        let Ok(size) = result.cast::<Self>() else { return Ok(result) };
        Ok(Self(size.get().0.clone(), Origin::Remainder).into_bound_py_any(other.py())?)
    }

    fn __rfloordiv__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        self.arithmetic(other, "__rfloordiv__", |a, b| b.floor_divide(a))
    }

    fn __rmod__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        self.arithmetic(other, "__rmod__", |a, b| remainder(b, a))
    }

    fn __divmod__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyTuple>> {
        Ok(PyTuple::new(other.py(), [self.__floordiv__(other)?, self.__mod__(other)?])?)
    }

    fn __float__(&self) -> Outcome<f64> {
        bail!(
            Type,
            "the size `{}` is known only by name, so it is no Python number.\n\
             Fix: use it in shapes, with operators, or with ferrax.numpy, as in jnp.sqrt(size).",
            self.0
        )
    }

    fn __int__(&self) -> Outcome<i64> {
        self.__float__().map(|_| 0)
    }

    fn __pow__<'py>(
        &self,
        other: &Bound<'py, PyAny>,
        _modulus: &Bound<'py, PyAny>,
    ) -> Outcome<Bound<'py, PyAny>> {
        let py = other.py();
        match other.cast_exact::<PyInt>().ok().and_then(|power| power.extract::<u8>().ok()) {
            Some(power @ ..=8) => {
                Ok(Size((0..power).fold(Dim::ONE, |all, _| &all * &self.0)).into_pyobject(py)?)
            }
            _ => Ok(self.as_array(py)?.pow(other, py.None())?),
        }
    }

    fn __truediv__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        Ok(self.as_array(other.py())?.div(other)?)
    }

    fn __rtruediv__<'py>(&self, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        Ok(other.div(self.as_array(other.py())?)?)
    }
}
