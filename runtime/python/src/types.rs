//! Dtypes and array types as Python sees them.

use std::hash::{Hash, Hasher};

use ferrax_runtime::ir::{DType, Shape, Type, bail};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::error::{Failure, Outcome};
use crate::hooks::hook;
use crate::placement::Numbered;
use crate::sizes::{Size, shape_tuple};

static DTYPES: [PyOnceLock<Py<PyAny>>; DType::ALL.len()] =
    [const { PyOnceLock::new() }; DType::ALL.len()];

/// Crosses the boundary as a NumPy dtype. From Python, its name will also do.
#[derive(Clone, Copy)]
pub struct NumpyDType(pub DType);

impl<'py> IntoPyObject<'py> for NumpyDType {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let load = || hook!(py, "dtype_from_name")?.call1((self.0.name(),)).map(Bound::unbind);
        Ok(DTYPES[self.0 as usize].get_or_try_init(py, load)?.bind(py).clone())
    }
}

impl NumpyDType {
    /// Recognises the dtype objects that have crossed before, which NumPy keeps unique.
    pub fn by_identity(object: &Bound<'_, PyAny>) -> Option<DType> {
        DType::ALL.into_iter().find(|dtype| {
            DTYPES[*dtype as usize].get(object.py()).is_some_and(|known| known.is(object))
        })
    }
}

impl<'py> FromPyObject<'_, 'py> for NumpyDType {
    type Error = Failure;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> Outcome<Self> {
        if let Some(dtype) = Self::by_identity(&object) {
            return Ok(Self(dtype));
        }
        let py = object.py();
        let name = match object.cast::<PyString>() {
            Ok(name) => name.to_string(),
            Err(_) => hook!(py, "dtype_name")?.call1((object,))?.extract()?,
        };
        let Some(dtype) = DType::from_name(&name) else {
            bail!(Type, "arrays cannot have the dtype {name}.")
        };
        Self(dtype).into_pyobject(py)?;
        Ok(Self(dtype))
    }
}

/// What is known of an array before any element is: its shape, its dtype and whether it is weak.
#[pyclass(frozen, eq, hash, from_py_object, name = "ShapedArray", module = "ferrax.core")]
#[derive(Clone, Eq)]
pub struct ArrayType(pub Type);

/// Types differ in the explicit axes that divide them, since a trace can depend on those.
impl PartialEq for ArrayType {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 && self.0.placement().typed() == other.0.placement().typed()
    }
}

impl Hash for ArrayType {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

pub fn wrap_types(types: impl IntoIterator<Item = Type>) -> Vec<ArrayType> {
    types.into_iter().map(ArrayType).collect()
}

pub fn unwrap_types(types: Vec<ArrayType>) -> Vec<Type> {
    types.into_iter().map(|ty| ty.0).collect()
}

#[pymethods]
impl ArrayType {
    /// Of the keywords that say where an array is, all but `sharding` are ignored.
    #[new]
    #[pyo3(signature = (shape, dtype, weak_type = false, **placement))]
    fn new(
        shape: Vec<Size>,
        dtype: NumpyDType,
        weak_type: bool,
        placement: Option<&Bound<'_, PyDict>>,
    ) -> Outcome<Self> {
        let scalar = Self(Type::new(dtype.0, Shape::default()));
        scalar.update(Some(shape), None, Some(weak_type), placement)
    }

    /// The same type, except for what is given.
    #[pyo3(signature = (shape = None, dtype = None, weak_type = None, **placement))]
    fn update(
        &self,
        shape: Option<Vec<Size>>,
        dtype: Option<NumpyDType>,
        weak_type: Option<bool>,
        placement: Option<&Bound<'_, PyDict>>,
    ) -> Outcome<Self> {
        let shape = shape.map(|shape| shape.into_iter().map(|size| size.0).collect::<Shape>());
        let mut ty = shape.map_or_else(|| self.0.clone(), |shape| self.0.with_shape(shape));
        ty.shape.check()?;
        ty.dtype = dtype.map_or(ty.dtype, |dtype| dtype.0);
        ty.weak = weak_type.unwrap_or(ty.weak);
        if let Some(sharding) = placement.map(|x| x.get_item("sharding")).transpose()?.flatten() {
            let arguments = (&sharding, shape_tuple(sharding.py(), &ty.shape)?);
            let number = hook!(sharding.py(), "placement_of_type")?.call1(arguments)?;
            ty.set_placement(number.extract::<Numbered>()?.0);
        }
        Ok(Self(ty))
    }

    fn strip_weak_type(&self) -> Self {
        Self(Type { weak: false, ..self.0.clone() })
    }

    /// The dtype and the shape, as in `float32[2,3]`.
    #[pyo3(signature = (short_dtypes = false))]
    fn str_short(&self, short_dtypes: bool) -> String {
        if short_dtypes { self.0.spelled(self.0.dtype.short_name()) } else { self.0.to_string() }
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        shape_tuple(py, &self.0.shape)
    }

    #[getter]
    fn dtype(&self) -> NumpyDType {
        NumpyDType(self.0.dtype)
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

    /// Whether this is the type of a ref.
    #[getter]
    fn is_ref(&self) -> bool {
        self.0.is_ref
    }

    /// For the type of a ref, that of its contents.
    #[getter]
    fn inner_aval(&self) -> Self {
        Self(self.0.contents())
    }

    /// For the type of a ref, what `new_ref` was told.
    #[getter]
    fn kind(&self) -> Option<&'static str> {
        self.0.no_grad.then_some("no_grad_no_remat")
    }

    /// The runtime's names of the mesh axes that it varies along.
    #[getter]
    fn _varying(&self) -> Vec<String> {
        self.0.varying.names().iter().map(ToString::to_string).collect()
    }

    /// What differs between the devices of a `shard_map`.
    #[getter]
    fn manual_axis_type<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        hook!(this.py(), "manual_axis_type")?.call1((this,))
    }

    #[getter]
    fn mat<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::manual_axis_type(this)
    }

    /// All that is known of where such an array is.
    #[getter]
    fn _placement(&self) -> usize {
        self.0.placement().number()
    }

    /// What a trace knows of that.
    #[getter]
    fn _typed_placement(&self) -> usize {
        self.0.placement().typed().number()
    }

    fn _as_ref(&self, no_grad: bool) -> Self {
        Self(self.0.as_ref_type(no_grad))
    }

    /// The type of this array's derivatives.
    fn to_tangent_aval(&self) -> Self {
        Self(self.0.tangent())
    }

    /// The type of this array's cotangents.
    fn to_ct_aval(&self) -> Self {
        self.to_tangent_aval()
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
        if self.0.is_ref {
            return self.0.to_string();
        }
        format!("ShapedArray({}{})", self.0, if self.0.weak { ", weak_type=True" } else { "" })
    }
}
