"""Scalar types, constants, and questions about dtypes."""

import builtins
from math import e, inf, nan, pi
from typing import Any

import numpy as np
from numpy import (
    can_cast,
    character,
    complexfloating,
    dtype,
    euler_gamma,
    flexible,
    floating,
    generic,
    inexact,
    integer,
    iterable,
    newaxis,
    number,
    object_,
    signedinteger,
    unsignedinteger,
)
from numpy.exceptions import ComplexWarning

from ferrax._core import Array
from ferrax._src.array.conversion import to_array
from ferrax._src.base import dtypes
from ferrax._src.base.dtypes import finfo, iinfo, issubdtype, promote_types, result_type
from ferrax._src.base.types import DType, DTypeLike

__all__ = [
    "ComplexWarning", "bfloat16", "bool", "bool_", "can_cast", "cdouble", "character", "complex64",
    "complex128", "complex_", "complexfloating", "csingle", "double", "dtype", "e", "euler_gamma",
    "finfo", "flexible", "float8_e4m3fn", "float8_e5m2", "float16", "float32", "float64", "float_",
    "floating", "generic", "iinfo", "inexact", "inf", "int8", "int16", "int32", "int64", "int_",
    "integer", "iscomplexobj", "isdtype", "isrealobj", "isscalar", "issubdtype", "iterable", "nan",
    "ndarray", "newaxis", "number", "object_", "pi", "promote_types", "result_type",
    "signedinteger", "single", "uint", "uint8", "uint16", "uint32", "uint64", "unsignedinteger",
]  # fmt: skip

ndarray = Array


class ScalarType(type):
    """The class of `float32` and its kin, which stand for a dtype and make arrays when called."""

    @property
    def dtype(cls) -> DType:
        return dtypes.from_name(cls.__name__)

    __numpy_dtype__ = dtype

    def __call__(cls, x: Any) -> Array:
        return to_array(x, cls.dtype, cls.__name__)

    def __eq__(cls, other: object) -> builtins.bool:
        return cls is other or cls.dtype.type == other

    def __ne__(cls, other: object) -> builtins.bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, instance: object) -> builtins.bool:
        return isinstance(instance, cls.dtype.type)


def _scalar_type(name: str) -> ScalarType:
    doc = f"Stands for the dtype {name}. Calling it converts a value to an array."
    return ScalarType(name, (), {"__module__": "ferrax.numpy", "__doc__": doc})


bool = bool_ = _scalar_type("bool")
int8 = _scalar_type("int8")
int16 = _scalar_type("int16")
int32 = _scalar_type("int32")
int64 = int_ = _scalar_type("int64")
uint8 = _scalar_type("uint8")
uint16 = _scalar_type("uint16")
uint32 = _scalar_type("uint32")
uint64 = uint = _scalar_type("uint64")
float8_e4m3fn = _scalar_type("float8_e4m3fn")
float8_e5m2 = _scalar_type("float8_e5m2")
bfloat16 = _scalar_type("bfloat16")
float16 = _scalar_type("float16")
float32 = single = _scalar_type("float32")
float64 = double = float_ = _scalar_type("float64")
complex64 = csingle = _scalar_type("complex64")
complex128 = cdouble = complex_ = _scalar_type("complex128")

_NARROW_INTEGERS = ("int1", "int2", "int4", "uint1", "uint2", "uint4")


def refusal(name: str) -> str | None:
    """Why one of JAX's scalar types is absent."""
    if name.startswith(("float8_", "float6_", "float4_")) or name in _NARROW_INTEGERS:
        return f"ferrax does not support the dtype {name}.\nFix: use a wider one."
    return None


_KINDS = {
    "bool": np.bool_,
    "signed integer": signedinteger,
    "unsigned integer": unsignedinteger,
    "integral": integer,
    "real floating": floating,
    "complex floating": complexfloating,
    "numeric": number,
}


def isdtype(dtype: DTypeLike, kind: Any) -> builtins.bool:
    """Whether `dtype` is `kind`: a dtype, a name such as "real floating", or a tuple of these."""
    own = dtypes.described(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(own, option) for option in kind)
    if not isinstance(kind, str):
        return own == dtypes.described(kind)
    if kind not in _KINDS:
        raise ValueError(f"isdtype knows the kinds {list(_KINDS)}, but got {kind!r}.")
    return issubdtype(own, _KINDS[kind])


def isscalar(element: Any) -> builtins.bool:
    """Whether `element` is a Python or NumPy scalar, or an array with no axes."""
    if getattr(element, "__jax_array__", None) is not None:
        element = to_array(element, None, "isscalar")
    return element.ndim == 0 if isinstance(element, Array | np.ndarray) else np.isscalar(element)


def iscomplexobj(x: Any) -> builtins.bool:
    """Whether `x` has a complex dtype, whatever its values."""
    if isinstance(dtype := getattr(x, "dtype", None), np.dtype):
        return dtype.kind == "c"
    return x is not None and to_array(x, None, "iscomplexobj").dtype.kind == "c"


def isrealobj(x: Any) -> builtins.bool:
    """Whether the dtype of `x` is not complex."""
    return not iscomplexobj(x)
