//! Dtypes, sizes and array types as Python sees them.

use std::hash::{DefaultHasher, Hash, Hasher};

use ferrax_runtime::ir::{DType, Dim, Shape, Type, bail};
use pyo3::basic::CompareOp;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyInt, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};

use crate::error::{Failure, Outcome, raise};

static DTYPES: [PyOnceLock<Py<PyAny>>; DType::ALL.len()] =
    [const { PyOnceLock::new() }; DType::ALL.len()];

/// Crosses the boundary as a NumPy dtype. From Python, its name will also do.
#[derive(Clone, Copy)]
pub struct Element(pub DType);

impl<'py> IntoPyObject<'py> for Element {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let load = || {
            py.import("ferrax._dtypes")?
                .call_method1("from_name", (self.0.name(),))
                .map(Bound::unbind)
        };
        Ok(DTYPES[self.0 as usize].get_or_try_init(py, load)?.bind(py).clone())
    }
}

impl Element {
    /// Recognises the dtype objects that have crossed before, which NumPy keeps unique.
    pub fn by_identity(object: &Bound<'_, PyAny>) -> Option<DType> {
        DType::ALL.into_iter().find(|dtype| {
            DTYPES[*dtype as usize].get(object.py()).is_some_and(|known| known.is(object))
        })
    }
}

impl<'py> FromPyObject<'_, 'py> for Element {
    type Error = Failure;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> Outcome<Self> {
        if let Some(dtype) = Self::by_identity(&object) {
            return Ok(Self(dtype));
        }
        let py = object.py();
        let name = match object.cast::<PyString>() {
            Ok(name) => name.to_string(),
            Err(_) => py
                .import("ferrax._dtypes")?
                .call_method1(intern!(py, "name_of"), (object,))?
                .extract()?,
        };
        let Some(dtype) = DType::from_name(&name) else {
            bail!(Type, "arrays cannot have the dtype {name}.")
        };
        Self(dtype).into_pyobject(py)?;
        Ok(Self(dtype))
    }
}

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

pub fn to_shape(sizes: Vec<Size>) -> Shape {
    sizes.into_iter().map(|size| size.0).collect()
}

pub fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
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
        hash_of(&self.0)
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
        self.__richcmp__(Size(Dim::ZERO), CompareOp::Gt)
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

/// What is known of an array before any element is: its shape, its dtype and whether it is weak.
#[pyclass(frozen, eq, hash, from_py_object, name = "ShapedArray", module = "ferrax.core")]
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ArrayType(pub Type);

pub fn wrap_types(types: impl IntoIterator<Item = Type>) -> Vec<ArrayType> {
    types.into_iter().map(ArrayType).collect()
}

pub fn unwrap_types(types: Vec<ArrayType>) -> Vec<Type> {
    types.into_iter().map(|ty| ty.0).collect()
}

#[pymethods]
impl ArrayType {
    #[new]
    #[pyo3(signature = (shape, dtype, weak_type = false))]
    fn new(shape: Vec<Size>, dtype: Element, weak_type: bool) -> Outcome<Self> {
        let shape = to_shape(shape);
        shape.check()?;
        Ok(Self(Type { dtype: dtype.0, shape, weak: weak_type }))
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        shape_tuple(py, &self.0.shape)
    }

    #[getter]
    fn dtype(&self) -> Element {
        Element(self.0.dtype)
    }

    #[getter]
    fn weak_type(&self) -> bool {
        self.0.weak
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.0.rank()
    }

    #[getter]
    fn size(&self) -> Size {
        Size(self.0.shape.elements())
    }

    /// The type of this array's derivatives.
    fn to_tangent_aval(&self) -> Self {
        Self(self.0.tangent())
    }

    #[pyo3(name = "_matches")]
    fn matches(&self, other: &Self) -> bool {
        self.0.matches(&other.0)
    }

    fn __getnewargs__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyTuple>, &'static str, bool)> {
        Ok((self.shape(py)?, self.0.dtype.name(), self.0.weak))
    }

    fn __str__(&self) -> String {
        format!("{}{}", if self.0.weak { "~" } else { "" }, self.0)
    }

    fn __repr__(&self) -> String {
        format!("ShapedArray({}{})", self.0, if self.0.weak { ", weak_type=True" } else { "" })
    }
}
