"""Arrays described without their elements."""

import math
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, NamedSize, ShapedArray
from ferrax._src import hooks
from ferrax._src.array.conversion import to_array
from ferrax._src.array.narrowing import narrowed
from ferrax._src.array.placement import to_sharding, typed_sharding
from ferrax._src.base import dtypes
from ferrax._src.base.config import enable_x64
from ferrax._src.base.partition_spec import PartitionSpec
from ferrax._src.base.shapes import convert, to_shape, to_size
from ferrax._src.base.sharding import without_layout
from ferrax._src.base.types import DType, DTypeLike, Shape
from ferrax._src.naming import stored


@stored
class Text(str):
    """A report, which a notebook shows as it is, without quotes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


_FIELDS = ("dtype", "is_ref", "shape", "sharding", "weak_type")


class ShapeDtypeStruct:
    """A shape and a dtype, which stand for an array where no elements are needed."""

    __slots__ = (*_FIELDS, "_model")
    # The type that it was made from, only if that varies between devices.
    _model: ShapedArray

    def __init__(
        self,
        shape: Any,
        dtype: DTypeLike,
        *,
        sharding: Any = None,
        weak_type: bool = False,
        is_ref: bool = False,
    ) -> None:
        if dtype is None:
            raise ValueError("ShapeDtypeStruct needs a dtype.")
        self.shape: Shape = to_shape(shape, "ShapeDtypeStruct")
        self.dtype: DType = dtypes.to_dtype(dtype)
        is_spec = isinstance(sharding, PartitionSpec)
        self.sharding = to_sharding(sharding) if is_spec else without_layout(sharding)
        self.weak_type = weak_type
        self.is_ref = is_ref

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def format(self) -> Any:
        """The sharding, as a `Format` that leaves the layout open."""
        return hooks.layout.Format(None, self.sharding)

    @classmethod
    def like(cls, x: Any) -> "ShapeDtypeStruct":
        """The struct that stands for `x`."""
        ty = abstract_type(x)
        if isinstance(x, _core.Symbol):
            sharding = typed_sharding(ty)
        else:
            sharding = getattr(x, "sharding", None) if getattr(x, "committed", True) else None
        return cls._of(ty, sharding)

    @classmethod
    def _of(cls, ty: ShapedArray, sharding: Any) -> "ShapeDtypeStruct":
        struct = cls(ty.shape, ty.dtype, sharding=sharding, weak_type=ty.weak_type)
        if ty._varying:
            struct._model = ty
        return struct

    @property
    def _varying(self) -> list[str]:
        return self._model._varying if hasattr(self, "_model") else []

    def update(self, **changes: Any) -> "ShapeDtypeStruct":
        """A copy with some of the constructor's arguments replaced."""
        fields: dict[str, Any] = {name: getattr(self, name, False) for name in _FIELDS}
        struct = ShapeDtypeStruct(**fields | changes)
        if self._varying:
            struct._model = self._model
        return struct

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def _key(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.weak_type, _is_ref(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtypeStruct) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        weak = ", weak_type=True" if self.weak_type else ""
        ref = ", is_ref=True" if _is_ref(self) else ""
        sharding = "" if self.sharding is None else f", sharding={self.sharding}"
        dtype = dtypes.name_of(self.dtype)
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={dtype}{sharding}{weak}{ref})"


def _is_ref(x: Any) -> bool:
    """A struct from an old pickle does not say."""
    return getattr(x, "is_ref", False) is True


class Spec:
    """The arrays that an argument may be: a dtype, and a shape whose sizes may be names.

    Sizes with one name must be equal. A leading None (or -1) is the batch size, which all Specs
    share; any other None is a size of its own.

    >>> Spec((None, 3))
    Spec((None, 3), 'float32')
    """

    __slots__ = ("dtype", "name", "shape")

    def __init__(self, shape: Any, dtype: DTypeLike = "float32", name: str | None = None) -> None:
        sizes = shape if isinstance(shape, tuple | list) else [shape]
        known = [s if s is None or isinstance(s, str) else to_size(s, "Spec") for s in sizes]
        self.shape: tuple[int | str | None, ...] = tuple(None if s == -1 else s for s in known)
        self.dtype: DType = dtypes.to_dtype(dtype)
        self.name = name
        if not isinstance(name, str | None):
            raise TypeError(f"a Spec's name must be a string, but got {name!r}.")
        for size in self.shape:
            if isinstance(size, str) and not size.isidentifier():
                raise ValueError(f"a size's name must be an identifier, but got {size!r}.")
        self._type("x")

    def _type(self, owner: str) -> ShapedArray:
        """Sizes of its own are named after `owner`, in a way that no given name can be."""

        def named(axis: int, size: int | str | None) -> Any:
            if size is None:
                return NamedSize(f"{owner}.shape[{axis}]" if axis else "batch")
            return NamedSize(size) if isinstance(size, str) else size

        shape = [named(axis, size) for axis, size in enumerate(self.shape)]
        return ShapedArray(shape, dtypes.canonicalize_dtype(self.dtype))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        name = "" if self.name is None else f", {self.name!r}"
        return f"Spec({self.shape}, {dtypes.name_of(self.dtype)!r}{name})"


def _check_range(array: Array, dtype: DType) -> None:
    """Integers would wrap around in a narrower dtype."""
    if not isinstance(array, _core.Value) or not array.size or np.can_cast(array.dtype, dtype):
        return
    values, limits = array.numpy(), np.iinfo(dtype)
    for extreme in (int(values.min()), int(values.max())):
        if not limits.min <= extreme <= limits.max:
            raise OverflowError(
                f"{extreme} is out of bounds for {dtype}.\n"
                "Fix: declare a wider dtype. One of 64 bits needs x64 to be enabled."
            )


def in_dtype(x: Any, dtype: DType, function: str) -> Array:
    """Host data and weak arrays in `dtype`, if that is of their kind or a wider one. Anything else
    keeps its own dtype, for the caller to refuse."""
    if isinstance(x, Array) and not x.weak_type:
        return x
    if type(x) is np.ndarray and (x.dtype == dtype or x.dtype.kind == dtype.kind == "f"):
        array = to_array(x, None, function)
    else:
        with enable_x64():  # Integers keep their values, to be checked or to become floats.
            array = to_array(x, None, function)
    if array.dtype == dtype:
        return convert(array, dtype)
    is_number = dtypes.key not in (dtype, array.dtype)
    fits = (
        is_number and _core.result_type("Spec", [(dtype, False), (array.dtype, True)])[0] == dtype
    )
    if fits and dtype.kind in "iu":
        _check_range(array, dtype)
    elif fits and dtype == "float32" and array.dtype == "float64" and not isinstance(x, Array):
        narrowed(array.numpy(), dtype)
    return to_array(x, dtype, function) if fits else array


def conform(x: Any, spec: Spec) -> Array:
    """`x` in the dtype of `spec`. Host data converts; an array must have that dtype already."""
    dtype = dtypes.canonicalize_dtype(spec.dtype)
    array = in_dtype(x, dtype, "a function with an input signature")
    if array.dtype != dtype:
        raise TypeError(f"expected an argument that fits {spec}, but got {array.aval}.")
    return array


def _has_sharding(x: ShapedArray | ShapeDtypeStruct) -> bool:
    return bool(x._placement) if isinstance(x, ShapedArray) else x.sharding is not None


def abstract_type(x: Any) -> ShapedArray:
    """The type of an array, or of anything that has a shape and a dtype."""
    if isinstance(x, Spec):
        return x._type(x.name or f"spec_{id(x):x}")
    if isinstance(x, _core.RefBase):
        return x.aval
    if isinstance(x, ShapedArray) and (x.is_ref or x._varying):
        return x
    if isinstance(x, Array | np.generic) or not (hasattr(x, "shape") and hasattr(x, "dtype")):
        return _core.operand(x, "typeof").aval
    weak = bool(getattr(x, "weak_type", False))
    ty = ShapedArray(tuple(x.shape), dtypes.canonicalize_dtype(x.dtype), weak)
    if isinstance(x, ShapeDtypeStruct) and x._varying:
        ty = x._model.update(ty.shape, ty.dtype, weak)
    if isinstance(x, ShapedArray | ShapeDtypeStruct) and _has_sharding(x):
        ty = ty.update(sharding=x.sharding)
    return ty._as_ref(False) if _is_ref(x) else ty


def typeof(x: Any) -> ShapedArray:
    """The shape, dtype and weakness that `x` has as an array.

    >>> typeof(1.0)
    ShapedArray(float32[], weak_type=True)
    """
    return abstract_type(x)


def valid_jaxtype(x: Any) -> bool:
    """Whether transformations take `x` as an array."""
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind in "biufc" or x.dtype == dtypes.float0 or dtypes.is_ml_float(x.dtype)
    return isinstance(x, (Array, _core.RefBase, ShapeDtypeStruct, *dtypes.PYTHON_SCALARS))
