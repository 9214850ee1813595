"""Dtypes: NumPy's, with ml_dtypes's floats, float0 and random keys, and JAX's rules for them."""

from typing import Any, Literal, cast, overload

import numpy as np

from ferrax import _core
from ferrax._src.base.config import enable_x64, x64_enabled
from ferrax._src.base.narrow_dtypes import ML_FLOATS
from ferrax._src.base.sites import warn_unless_library
from ferrax._src.base.types import DType, DTypeLike
from ferrax._src.naming import stored


class extended(np.generic):  # type: ignore[misc, unused-ignore]
    """The scalar class of dtypes that NumPy does not have."""


class prng_key(extended):
    """The scalar class of random keys."""


@stored
class KeyDType:
    """The dtype of random keys."""

    name = "key<fry>"
    type = prng_key
    kind = "K"
    itemsize = 8

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "key"


key = cast(DType, KeyDType())
float0: DType = np.dtype([("float0", np.void, 0)])

_NUMPY_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"
_BY_NAME: dict[str, DType] = {
    **{name: np.dtype(name) for name in [*_NUMPY_NAMES.split(), "complex64", "complex128"]},
    "float0": float0,
    "key<fry>": key,
}
_NAMES = {dtype: name for name, dtype in _BY_NAME.items()}
_NARROWED: dict[DType, DType] = {
    np.dtype(wide): np.dtype(narrow)
    for wide, narrow in [("i8", "i4"), ("u8", "u4"), ("f8", "f4"), ("c16", "c8")]
}
_WEAK_DEFAULTS = {"i": "int64", "u": "uint64", "f": "float64", "c": "complex128"}
WIDENED = {narrow: wide for wide, narrow in _NARROWED.items()}
_CATEGORIES: dict[str | tuple[str, ...], type] = {
    ("bfloat", "float"): np.floating,
    "int": np.signedinteger,
    "uint": np.unsignedinteger,
}
PYTHON_SCALARS = (bool, int, float, complex)


def _ml_dtypes() -> Any:
    """The library that teaches NumPy narrow dtypes. It is slow to import, so it waits for a use."""
    import ml_dtypes

    for name in ML_FLOATS:
        dtype = np.dtype(getattr(ml_dtypes, name))
        _BY_NAME[name], _NAMES[dtype] = dtype, name
    return ml_dtypes


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_ml_float(dtype: DType) -> bool:
    """Whether it is bfloat16 or an 8-bit float of arrays. NumPy's files and buffers name none."""
    return dtype.type.__name__ in ML_FLOATS


def is_float8(dtype: DType) -> bool:
    return dtype.itemsize == 1 and is_ml_float(dtype)


def lacks_infinity(dtype: DType) -> bool:
    """Whether it is the float in which infinity, like anything else too large, becomes NaN."""
    return dtype.type.__name__ == "float8_e4m3fn"


def _is_ml(dtype: DType) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


def _category(scalar: type) -> type:
    """The class by which NumPy would sort a scalar type of ml_dtypes, or else the type itself."""
    if scalar.__module__ != "ml_dtypes":
        return scalar
    return next(
        (x for start, x in _CATEGORIES.items() if scalar.__name__.startswith(start)), scalar
    )


def _numpy_dtype(spec: DTypeLike) -> DType:
    if isinstance(spec, str) and spec in ML_FLOATS:
        spec = getattr(_ml_dtypes(), spec)
    dtype: DType = np.dtype(spec)
    if dtype not in _NAMES and is_ml_float(dtype):
        _ml_dtypes()
    return dtype


def from_name(name: str) -> DType:
    return _BY_NAME[name] if name in _BY_NAME else _numpy_dtype(name)


def finfo(dtype: DTypeLike) -> Any:
    """The limits of a floating or complex dtype, or of an array's: `eps`, `max`, `tiny`, ..."""
    own = described(_spec_of(dtype))
    return (_ml_dtypes() if _is_ml(own) else np).finfo(own)


def iinfo(int_type: DTypeLike) -> Any:
    """The limits of an integer dtype, or of an array's: `min`, `max` and `bits`."""
    own = described(_spec_of(int_type))
    return (_ml_dtypes() if _is_ml(own) else np).iinfo(own)


def name_of(dtype: DTypeLike) -> str:
    return _NAMES[to_dtype(dtype)]


def to_dtype(spec: DTypeLike) -> DType:
    """The dtype that `spec` names, at its full width and in native byte order."""
    if isinstance(spec, KeyDType):
        return key
    dtype = _numpy_dtype(spec)
    if dtype not in _NAMES and not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    if dtype not in _NAMES:
        raise TypeError(
            "arrays hold bools, 8 to 64-bit integers, float8_e4m3fn, float8_e5m2, 16 to 64-bit "
            f"floats and complex numbers, not the dtype {dtype}."
        )
    return _BY_NAME[_NAMES[dtype]]


def canonicalize_dtype(dtype: DTypeLike, allow_extended_dtype: bool = False) -> DType:
    """The dtype that arrays get for `dtype`: 64-bit types narrow unless x64 is enabled. That of
    keys is always allowed."""
    own = to_dtype(dtype)
    return own if x64_enabled() else _NARROWED.get(own, own)


def is_narrowed(dtype: DTypeLike) -> bool:
    """Whether arrays get a narrower dtype than `dtype`."""
    return not x64_enabled() and to_dtype(dtype) in _NARROWED


def requested(spec: DTypeLike, function: str, default: DTypeLike = float) -> DType:
    """The dtype for a `dtype=` argument, with a warning if it had to be narrowed."""
    if spec is None:
        return canonicalize_dtype(default)
    own = to_dtype(spec)
    dtype = own if x64_enabled() else _NARROWED.get(own, own)
    if dtype is not own and not any(spec is scalar for scalar in PYTHON_SCALARS):
        warn_unless_library(
            f"Explicitly requested dtype {own} in {function} becomes {dtype}, because "
            '64-bit types are off.\nFix: call config.update("jax_enable_x64", True).'
        )
    return dtype


def kind(dtype: DType) -> str:
    """One of b, u, i, f and c as in NumPy, K for keys, or V for float0."""
    return "f" if is_ml_float(dtype) else dtype.kind


def is_inexact(dtype: DType) -> bool:
    return kind(dtype) in "fc"


def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> bool:
    """Whether `arg1` is `arg2` or a kind of it, as in NumPy but knowing ml_dtypes and keys."""
    a, b = (
        x if isinstance(x, type) and issubclass(x, np.generic) else _scalar(x) for x in (arg1, arg2)
    )
    return issubclass(a, b) or issubclass(_category(a), b)


def described(spec: DTypeLike) -> DType:
    """The dtype that a question is about. It may be one of ml_dtypes that no array can have."""
    dtype = key if isinstance(spec, KeyDType) else _numpy_dtype(spec)
    return dtype if dtype in _NAMES or _is_ml(dtype) else to_dtype(dtype)


def _spec_of(x: Any) -> Any:
    """Of an array, a scalar or a dtype."""
    if isinstance(x, int | _core.NamedSize) or type(x) in PYTHON_SCALARS:
        return type(x) if type(x) in PYTHON_SCALARS else int
    return x.dtype if hasattr(x, "dtype") and not isinstance(x, type) else x


def _scalar(spec: DTypeLike) -> Any:
    return spec.type if isinstance(spec, KeyDType) else _numpy_dtype(spec).type


def dtype_and_weakness(x: Any) -> tuple[DType, bool]:
    """Of an array, a scalar or a dtype."""
    if isinstance(x, _core.Array | _core.ShapedArray):
        return x.dtype, x.weak_type
    for scalar in PYTHON_SCALARS:
        if x is scalar or type(x) is scalar:
            return to_dtype(scalar), scalar is not bool
    spec = _spec_of(x)
    return to_dtype(spec), spec is int or bool(getattr(x, "weak_type", False))


@overload
def result_type(*arguments: Any, return_weak_type_flag: Literal[False] = False) -> DType: ...
@overload
def result_type(*arguments: Any, return_weak_type_flag: Literal[True]) -> tuple[DType, bool]: ...
def result_type(*arguments: Any, return_weak_type_flag: bool = False) -> DType | tuple[DType, bool]:
    """The dtype that these arrays, scalars and dtypes promote to, and if asked its weakness."""
    pairs = [dtype_and_weakness(x) for x in arguments]
    if not x64_enabled():
        pairs = [(_NARROWED.get(dtype, dtype), weak) for dtype, weak in pairs]
    dtype, weak = _core.result_type("result_type", pairs)
    # A weak array is like a Python number, whatever its own width.
    dtype = canonicalize_dtype(_WEAK_DEFAULTS.get(kind(dtype), dtype)) if weak else dtype
    return (dtype, weak) if return_weak_type_flag else dtype


def promote_types(a: DTypeLike, b: DTypeLike) -> DType:
    """The dtype that holds both. Python's `int`, `float` and `complex` count as weak.

    >>> promote_types("int32", "float16")
    dtype('float16')
    """
    pairs = [dtype_and_weakness(a), dtype_and_weakness(b)]
    with enable_x64(x64_enabled() or any(dtype in _NARROWED for dtype, _ in pairs)):
        return _core.result_type("promote_types", pairs)[0]


def scalar_type_of(x: Any) -> type:
    """The Python type, `bool`, `int`, `float` or `complex`, of the elements of `x`."""
    dtype = dtype_and_weakness(x)[0]
    classes = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
    if kind(dtype) not in classes:
        raise TypeError(f"no Python number stands for an element of {dtype}.")
    return classes[kind(dtype)]


def itemsize_bits(dtype: DTypeLike) -> int:
    """The number of bits that one element takes."""
    if dtype is None:
        raise ValueError("itemsize_bits needs a dtype, but got None.")
    if not _is_ml(own := described(dtype)):
        return 8 * own.itemsize
    return int((iinfo if issubdtype(own, np.integer) else finfo)(own).bits)
