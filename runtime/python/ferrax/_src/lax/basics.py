"""Small helpers over primitives, and checks of operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrax._core import Array, bind, operand
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import convert, reshape
from ferrax._src.base.types import DType
from ferrax._src.lax.common import BOOL

INT64: DType = np.dtype("int64")
UINT32: DType = np.dtype("uint32")


def cast(x: Any, dtype: DType, weak: bool = False) -> Array:
    """An array or a number as `dtype`, which must be canonical."""
    if type(x) is int and not -(2**31) <= x < 2**31:
        x = np.asarray(x).astype(dtype)
    return convert(operand(x, "convert_element_type"), dtype, weak)


def like(x: Array, number: Any) -> Array:
    """A scalar of the dtype of `x`. It is weak, so it leaves the weakness of a result alone."""
    return cast(number, x.dtype, x.dtype is not BOOL)


def clip(x: Array, least: Any, greatest: Any) -> Array:
    return bind("min", bind("max", x, like(x, least)), like(x, greatest))


def insert_axis(x: Array, axis: int) -> Array:
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def remove_axes(x: Array, axes: Sequence[int]) -> Array:
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes `order`."""
    return sorted(range(len(order)), key=order.__getitem__)


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def signed(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def check_same_dtype(function: str, *arrays: Array) -> None:
    if any(x.dtype != arrays[0].dtype for x in arrays):
        listed = ", ".join(str(x.dtype) for x in arrays)
        raise TypeError(
            f"lax.{function} requires arguments to have the same dtypes, got {listed}.\n"
            "Fix: convert them with .astype(), or use ferrax.numpy, which promotes."
        )


def check_kind(function: str, x: Array, kinds: str, wanted: str) -> None:
    if dtypes.kind(x.dtype) not in kinds:
        raise TypeError(f"{function} needs {wanted}, but got {x.aval}.")


def checked_axes(function: str, axes: Sequence[int], ndim: int) -> tuple[int, ...]:
    """Distinct axes that count from the front."""
    result = tuple(int(axis) for axis in axes)
    if len(set(result)) != len(result) or not all(0 <= axis < ndim for axis in result):
        raise TypeError(f"{function} needs distinct axes from 0 to {ndim - 1}, but got {result}.")
    return result
