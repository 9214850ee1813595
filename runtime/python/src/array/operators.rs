//! Functions that promote their arguments and bind one elementwise primitive.

use ferrax_runtime::ir::primitives::{self, Pointwise};
use ferrax_runtime::ir::registry;
use ferrax_runtime::ir::{self, Cx, DType, Kinds, Op, bail};
use ferrax_runtime::state::{self, Resolved};
use ferrax_runtime::{Argument, Promotion, promote_arguments};
use pyo3::basic::CompareOp;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PySet, PyString, PyTuple};
use smallvec::{SmallVec, smallvec};

use super::import::not_an_array;
use super::strictness::{self, Promoted};
use super::{Wrapped, argument, wrap_all};
use crate::context::current;
use crate::error::Outcome;
use crate::hooks::hook;
use crate::types::NumpyDType;

#[pyclass(frozen, module = "ferrax._core")]
pub struct Ufunc {
    primitive: &'static Pointwise,
    /// Takes the primitive's place when the arguments are bools.
    on_bools: Option<&'static Pointwise>,
    promotion: Promotion,
}

const fn common(primitive: &'static Pointwise) -> Ufunc {
    Ufunc { primitive, on_bools: None, promotion: Promotion::Common }
}

pub static ADD: Ufunc = Ufunc { on_bools: Some(&primitives::OR), ..common(&primitives::ADD) };
pub static MULTIPLY: Ufunc = Ufunc { on_bools: Some(&primitives::AND), ..common(&primitives::MUL) };
pub static SUBTRACT: Ufunc = common(&primitives::SUB);
pub static DIVIDE: Ufunc = Ufunc { promotion: Promotion::Inexact, ..common(&primitives::DIV) };

pub fn comparison(op: CompareOp) -> Ufunc {
    common(match op {
        CompareOp::Lt => &primitives::LT,
        CompareOp::Le => &primitives::LE,
        CompareOp::Eq => &primitives::EQ,
        CompareOp::Ne => &primitives::NE,
        CompareOp::Gt => &primitives::GT,
        CompareOp::Ge => &primitives::GE,
    })
}

impl Ufunc {
    #[inline]
    fn apply(
        &self,
        py: Python<'_>,
        arguments: SmallVec<[Argument; 2]>,
        promoted: Promoted<'_, '_>,
        state: &Resolved,
    ) -> Outcome<Wrapped> {
        let cx = current(py);
        if strictness::is_on(state) {
            strictness::check_arguments(py, self.primitive.name, &arguments, promoted, state)?;
            strictness::check_ranks(py, self.primitive.name, &arguments, promoted, state)?;
        }
        let mask = self.mask_among(&arguments);
        let arrays = promote_arguments(&cx, self.primitive.name, arguments, self.promotion, state)?;
        if let Some((mask, other)) = mask
            && arrays[other].dtype().is(Kinds::INEXACT)
            && mask.shape().broadcast(arrays[other].shape()).is_some_and(|all| all == *mask.shape())
        {
            return Ok(Wrapped(cx.masked(&mask, &arrays[other])?));
        }
        if arrays[0].dtype() == DType::Float0
            && let Some(verdict) = self.compare_empty(&cx, &arrays)
        {
            return Ok(Wrapped(verdict?));
        }
        let primitive =
            self.on_bools.filter(|_| arrays[0].dtype() == DType::Bool).unwrap_or(self.primitive);
        let result = cx.apply(primitive, &arrays.iter().collect::<SmallVec<[_; 2]>>())?;
        if !result.ty().placement().is_none() {
            strictness::check_shardings(py, self.primitive.name, &arrays, &result, promoted)?;
        }
        Ok(Wrapped(result))
    }

    /// The array of bools in a product, and the position of the other factor. Where such a mask has
    /// the product's shape XLA selects, and programs rely on that to drop infinities and NaNs.
    #[inline]
    fn mask_among(&self, arguments: &[Argument]) -> Option<(ir::Array, usize)> {
        if !std::ptr::eq(self.primitive, &primitives::MUL) {
            return None;
        }
        match arguments {
            [Argument::Array(x), _] if x.dtype() == DType::Bool => Some((x.clone(), 1)),
            [_, Argument::Array(y)] if y.dtype() == DType::Bool => Some((y.clone(), 0)),
            _ => None,
        }
    }

    /// Elements of `float0` hold nothing, so they are all equal.
    #[cold]
    fn compare_empty(&self, cx: &Cx, arrays: &[ir::Array]) -> Option<ir::Result<ir::Array>> {
        let is = |primitive| std::ptr::eq(self.primitive, primitive);
        let ([x, y], true) = (arrays, is(&primitives::EQ) || is(&primitives::NE)) else {
            return None;
        };
        let verdict = ir::Literal::new(i64::from(is(&primitives::EQ)), DType::Bool, false);
        Some(cx.broadcast(&ir::Array::Literal(verdict), &x.shape().broadcast(y.shape())?))
    }

    /// As a Python operator, which defers to an operand of a class that it does not know.
    #[inline]
    pub fn operate<'py>(
        &self,
        left: &Bound<'py, PyAny>,
        right: &Bound<'py, PyAny>,
    ) -> Outcome<Bound<'py, PyAny>> {
        let (py, state) = (left.py(), state::resolved()?);
        if let (Some(x), Some(y)) = (argument(left, state.x64())?, argument(right, state.x64())?) {
            return Ok(self
                .apply(py, smallvec![x, y], Promoted::ByOperator, &state)?
                .into_pyobject(py)?);
        }
        if right.is_instance_of::<PyString>() {
            // Left to Python, comparing codes with one of their labels would give False.
            hook!(py, "check_comparison")?.call1((left, right))?;
        }
        // Left to Python, `[1] * x` would repeat the list and `x == [1]` would be False.
        let is_container = |x: &&Bound<'py, PyAny>| {
            x.is_exact_instance_of::<PyList>()
                || x.is_exact_instance_of::<PyTuple>()
                || x.is_exact_instance_of::<PyDict>()
                || x.is_exact_instance_of::<PySet>()
        };
        match [left, right].into_iter().find(is_container) {
            Some(container) => not_an_array(self.primitive.name, container),
            None => Ok(py.NotImplemented().into_bound(py)),
        }
    }
}

fn pointwise(name: &str) -> ir::Result<&'static Pointwise> {
    let found = match registry::build(name, &[])? {
        Op::Static(primitive) => (primitive as &dyn std::any::Any).downcast_ref(),
        Op::Shared(_) => None,
    };
    found.ok_or_else(|| ir::Error::Value(format!("`{name}` is not an elementwise primitive.")))
}

fn promotion_named(name: &str) -> ir::Result<Promotion> {
    Ok(match name {
        "common" => Promotion::Common,
        "numeric" => Promotion::Numeric,
        "inexact" => Promotion::Inexact,
        _ => bail!(Value, "there is no promotion called `{name}`."),
    })
}

fn arguments(
    function: &str,
    objects: &Bound<'_, PyTuple>,
    x64: bool,
) -> Outcome<SmallVec<[Argument; 2]>> {
    objects
        .iter()
        .map(|object| argument(&object, x64)?.map_or_else(|| not_an_array(function, &object), Ok))
        .collect()
}

#[pymethods]
impl Ufunc {
    #[new]
    #[pyo3(signature = (primitive, promotion = "common", on_bools = None))]
    fn new(primitive: &str, promotion: &str, on_bools: Option<&str>) -> Outcome<Self> {
        Ok(Self {
            primitive: pointwise(primitive)?,
            on_bools: on_bools.map(pointwise).transpose()?,
            promotion: promotion_named(promotion)?,
        })
    }

    #[pyo3(signature = (*operands))]
    fn __call__(&self, operands: &Bound<'_, PyTuple>) -> Outcome<Wrapped> {
        let state = state::resolved()?;
        let arguments = arguments(self.primitive.name, operands, state.x64())?;
        self.apply(operands.py(), arguments, Promoted::Objects(operands), &state)
    }
}

/// The operands of `function`, all converted to the dtype and weakness of its result.
#[pyfunction]
#[pyo3(signature = (function, *operands, to = "common"))]
pub fn promote(function: &str, operands: &Bound<'_, PyTuple>, to: &str) -> Outcome<Vec<Wrapped>> {
    let (cx, state) = (current(operands.py()), state::resolved()?);
    let arguments = arguments(function, operands, state.x64())?;
    if strictness::is_on(&state) {
        let promoted = Promoted::Objects(operands);
        strictness::check_arguments(operands.py(), function, &arguments, promoted, &state)?;
    }
    let arrays = promote_arguments(&cx, function, arguments, promotion_named(to)?, &state)?;
    let weak = arrays.iter().all(|array| array.ty().weak && array.dtype().is(Kinds::NUMBER));
    let settled = arrays.iter().map(|array| match array {
        ir::Array::Value(value) => Ok(value.clone().with_weak(weak).into()),
        ir::Array::Literal(literal) => {
            Ok(ir::Array::Literal(ir::Literal::new(literal.number(), array.dtype(), weak)))
        }
        _ => cx.convert(array, array.dtype(), weak),
    });
    Ok(wrap_all(settled.collect::<ir::Result<Vec<_>>>()?))
}

/// The dtype and weakness that pairs of a dtype and a weakness promote to.
#[pyfunction]
#[pyo3(signature = (function, dtypes, to = "common"))]
pub fn result_type(
    py: Python<'_>,
    function: &str,
    dtypes: Vec<(NumpyDType, bool)>,
    to: &str,
) -> Outcome<(NumpyDType, bool)> {
    let dtypes: Vec<_> = dtypes.into_iter().map(|(dtype, weak)| (dtype.0, weak)).collect();
    let state = state::resolved()?;
    strictness::check_dtypes(py, function, &dtypes, Promoted::Dtypes, &state)?;
    let (dtype, weak) =
        ferrax_runtime::result_type(function, &dtypes, promotion_named(to)?, &state)?;
    Ok((NumpyDType(dtype), weak))
}
