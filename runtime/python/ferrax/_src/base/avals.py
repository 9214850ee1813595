"""Abstract values: what is known of an array while it is traced."""

import abc
from typing import Any

from ferrax._core import ShapedArray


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
