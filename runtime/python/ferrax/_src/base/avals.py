"""Abstract values: what is known of an array while it is traced. It completes their classes."""

import abc
from collections.abc import Callable
from typing import Any

from ferrax._core import ShapedArray, Symbol, Value
from ferrax._src.base import dtypes


class AbstractValue(abc.ABC):  # noqa: B024
    """The base of the types of traced values. Every one here is a `ShapedArray`."""


AbstractValue.register(ShapedArray)


def mapped_aval(size: int, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """The type of one example, where `aval` has `size` of them along `axis`."""
    if axis is None:
        return aval
    shape = list(aval.shape)
    if shape.pop(axis) != size:
        raise ValueError(f"{aval} does not have {size} examples along axis {axis}.")
    return aval.update(shape)


def unmapped_aval(
    size: int, axis: int | None, aval: ShapedArray, explicit_mesh_axis: Any = None
) -> ShapedArray:
    """The type of `size` examples of the type `aval`, along `axis`."""
    return aval if axis is None else aval.update((*aval.shape[:axis], size, *aval.shape[axis:]))


def primal_dtype_to_tangent_dtype(primal_dtype: Any) -> Any:
    """The dtype itself if it is floating or complex, and else `float0`."""
    return primal_dtype if dtypes.is_inexact(dtypes.to_dtype(primal_dtype)) else dtypes.float0


def concrete_or_error(force: Callable[[Any], Any] | None, val: Any, context: str = "") -> Any:
    """`force(val)`, or a ConcretizationTypeError with this `context` if `val` has no value yet."""
    if isinstance(val, Symbol):
        val = val._concrete(f"this code ({context})" if context else "this code")
    return val if force is None else force(val)


def to_concrete_value(x: Symbol) -> Value | None:
    """Its value, if only derivatives are being taken of it."""
    return x._primal if isinstance(x._primal, Value) else None


def update_weak_type(aval: ShapedArray, weak_type: bool) -> ShapedArray:
    """This type, weak or not."""
    return aval.update(weak_type=weak_type)


Symbol.to_concrete_value = to_concrete_value  # type: ignore[assignment]
ShapedArray.update_weak_type = update_weak_type  # type: ignore[assignment]
ShapedArray.normalize = ShapedArray.strip_weak_type  # type: ignore[method-assign]
ShapedArray.at_least_vspace = ShapedArray.to_tangent_aval  # type: ignore[method-assign]
