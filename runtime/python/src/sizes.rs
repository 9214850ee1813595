//! Sizes as Python sees them: an `int`, or an expression in names.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use ferrax_runtime::ir::{Dim, Factor, Shape, bail, ensure};
use pyo3::IntoPyObjectExt;
use pyo3::basic::CompareOp;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyTuple};
use rustc_hash::FxBuildHasher;

use crate::context::{is_caller_ours, user_site};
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
            named => NamedSize(named, SizeOrigin::Other).into_bound_py_any(py),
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
///
/// A comparison whose answer depends on the names is refused. Only to this package's own code does
/// `==` ask whether two sizes are always equal, as it does of shapes in the runtime. Where a result
/// depends on the answer, that code uses `shapes.is_equal`.
///
/// A variable of `export.symbolic_shape` is never computed with, so no wrong number can follow
/// from a guess. As in JAX, it differs from whatever it is not always equal to, and can be hashed.
#[pyclass(frozen, module = "ferrax._core")]
pub struct NamedSize(pub Dim, SizeOrigin);

/// A remainder is never part of a shape: `n % 2 == 0` asks about values, whoever writes it.
#[derive(PartialEq)]
enum SizeOrigin {
    Remainder,
    Other,
}

/// Code that walks a size recurses into its quotients. No size survives this many halvings.
const MAX_DEPTH: usize = 64;

fn depth(size: &Dim) -> usize {
    let of_factor = |factor: &Factor| match factor {
        Factor::Name(_) | Factor::Variable(..) => 0,
        Factor::Quotient(dividend, _) => 1 + depth(dividend),
    };
    size.terms().keys().flatten().map(of_factor).max().unwrap_or(0)
}

impl NamedSize {
    fn undecided(question: &str) -> PyErr {
        let site = Python::attach(user_site);
        let message = format!(
            "{site}cannot work out {question} for every value of the named sizes.\n\
             Fix: give that axis a fixed size, give equal sizes one name, or choose with jnp.where \
             on jnp.asarray(size)."
        );
        raise("InconclusiveDimensionOperation", message)
    }

    fn compare(&self, other: &Dim, op: CompareOp) -> PyResult<bool> {
        let is_less = |a: &Dim, b: &Dim| (a + &Dim::ONE).at_most(b);
        let (a, b) = (&self.0, other);
        // Each order that the two may stand in must give the same answer.
        let orders = [
            (Ordering::Less, !b.at_most(a)),
            (Ordering::Equal, !is_less(a, b) && !is_less(b, a)),
            (Ordering::Greater, !a.at_most(b)),
        ];
        let may_give =
            |answer| orders.iter().any(|&(order, may)| may && op.matches(order) == answer);
        match (may_give(true), may_give(false), op) {
            (true, true, CompareOp::Eq | CompareOp::Ne) => {
                Err(Self::undecided(&format!("whether `{a}` is `{b}`")))
            }
            (true, true, _) => Err(Self::undecided(&format!("which of `{a}` and `{b}` is larger"))),
            (holds, ..) => Ok(holds),
        }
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
                Some(result) if depth(&result) > MAX_DEPTH => bail!(
                    Recursion,
                    "{}a named size has been divided over {MAX_DEPTH} times.\n\
                     Fix: give that axis a fixed size.",
                    user_site(py)
                ),
                Some(result) => Ok(Size(result).into_pyobject(py)?),
                None => {
                    Err(Self::undecided(&format!("{method} of `{}` and `{dim}`", self.0)).into())
                }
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
        Self(Dim::named(name), SizeOrigin::Other)
    }

    #[staticmethod]
    fn variable(name: &str, least: u32) -> Self {
        Self(Dim::variable(name, least), SizeOrigin::Other)
    }

    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Bound<'py, PyAny>) -> Bound<'py, Self> {
        this
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }

    /// A set or a dict would answer `n in {1, 2}` from the hash alone, and so guess.
    fn __hash__(&self, py: Python<'_>) -> Outcome<u64> {
        ensure!(
            self.0.has_variable() || is_caller_ours(py)?,
            Type,
            "{}the size `{}` is known only by name, so it cannot be a key of a dict or a set.\n\
             Fix: give that axis a fixed size, or use str(size) as the key.",
            user_site(py),
            self.0
        );
        Ok(FxBuildHasher.hash_one(&self.0))
    }

    fn __richcmp__<'py>(
        &self,
        other: &Bound<'py, PyAny>,
        op: CompareOp,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = other.py();
        let other = if let Ok(float) = other.cast::<PyFloat>() {
            // Beside an integer, a fraction compares as the whole number on one side of it does.
            let whole = match op {
                CompareOp::Lt | CompareOp::Ge => float.value().ceil(),
                _ => float.value().floor(),
            };
            if whole != float.value() && matches!(op, CompareOp::Eq | CompareOp::Ne) {
                return matches!(op, CompareOp::Ne).into_bound_py_any(py);
            }
            Dim::Fixed(whole as i64)
        } else if let Ok(Size(size)) = other.extract() {
            size
        } else {
            return Ok(py.NotImplemented().into_bound(py));
        };
        let is_of_shapes = self.0.has_variable()
            || other.has_variable()
            || self.1 != SizeOrigin::Remainder && is_caller_ours(py)?;
        match op {
            CompareOp::Eq if is_of_shapes => self.0 == other,
            CompareOp::Ne if is_of_shapes => self.0 != other,
            _ => self.compare(&other, op)?,
        }
        .into_bound_py_any(py)
    }

    fn __bool__(&self) -> PyResult<bool> {
        Ok(self.0.has_variable() || self.compare(&Dim::ZERO, CompareOp::Ne)?)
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
        Ok(Self(size.get().0.clone(), SizeOrigin::Remainder).into_bound_py_any(other.py())?)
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
