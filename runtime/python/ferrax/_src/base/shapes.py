"""Checking shapes and axes, and the small array helpers that every namespace uses."""

import operator
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrax._core import Array, NamedSize, ShapedArray, Symbol, bind, operand
from ferrax._src.base.dtypes import float0, key
from ferrax._src.base.errors import InconclusiveDimensionOperation
from ferrax._src.base.types import Axes, DType, Shape, ShapeSpec
from ferrax._src.base.varying import varied_like


def to_size(size: Any, function: str) -> int:
    """An integer or a named size. A traced one is a TypeError that says what it depends on."""
    if isinstance(size, NamedSize):
        return size  # type: ignore[return-value]
    if isinstance(size, Symbol) and isinstance(size._primal, Symbol):
        raise TypeError(size._explain(f"the shape given to {function}"))
    try:
        return operator.index(size)
    except TypeError:
        got = reprlib.repr(size)
        raise TypeError(f"{function} needs integers for sizes, but got {got}.") from None


def is_listed(value: Any) -> bool:
    """Whether an argument that may be one value or several is several."""
    return bool(getattr(value, "ndim", hasattr(value, "__iter__") or hasattr(value, "__len__")))


def to_shape(shape: Any, function: str) -> Shape:
    """From one size or any iterable of them."""
    if is_listed(shape):
        return tuple(size if type(size) is int else to_size(size, function) for size in shape)
    return (to_size(shape, function),)


def exceeds(size: int, limit: int) -> bool:
    """Whether `size > limit` for certain. A check that named sizes leave open is made again, by
    the operations themselves, when the sizes are known."""
    try:
        return size > limit
    except InconclusiveDimensionOperation:
        return False


def is_equal(size: int, other: int) -> bool:
    """For a result that depends on the answer: named sizes that leave it open are refused. In this
    package, `==` only asks whether two sizes are always equal."""
    return not size - other


def to_axis(axis: Any, ndim: int) -> int:
    """Counted from the front."""
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis {axis} is out of bounds for array of dimension {ndim}")
    return int(axis % ndim)


def to_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    """From one axis, several, or None for all. Their order is kept."""
    if axes is None:
        return tuple(range(ndim))
    listed: Any = axes if is_listed(axes) else [axes]
    result = tuple(to_axis(axis, ndim) for axis in listed)
    if len(set(result)) != len(result):
        raise ValueError(f"duplicate value in 'axis': {axes}")
    return result


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """The shape that arrays of these shapes broadcast to."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                listed = [tuple(shape) for shape in shapes]
                raise ValueError(f"Incompatible shapes for broadcasting: shapes={listed}")
    return tuple(result)


def reshape(x: Array, shape: Sequence[int]) -> Array:
    return x if x.shape == tuple(shape) else bind("reshape", x, shape=shape)


def broadcast(x: Array, shape: Sequence[int]) -> Array:
    return x if x.shape == tuple(shape) else bind("broadcast", x, shape=shape)


def permute(x: Array, order: Sequence[int]) -> Array:
    order = tuple(order)
    return x if order == tuple(range(x.ndim)) else bind("transpose", x, permutation=order)


def move_axis(x: Array, source: int, target: int) -> Array:
    """Both axes count from the front."""
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(target, source)
    return permute(x, order)


def slice_along(x: Array, axis: int, start: int, size: int, step: int = 1) -> Array:
    """`size` elements from `start`, all of which must exist. Sizes may be named."""
    starts, steps, shape = [0] * x.ndim, [1] * x.ndim, list(x.shape)
    starts[axis], steps[axis], shape[axis] = start, step, size
    return bind("slice", x, starts=starts, steps=steps, shape=shape)


def insert_axes(x: Array, axes: ShapeSpec) -> Array:
    """With axes of size 1 at these positions of the result."""
    sizes = list(x.shape)
    for position in sorted(to_axes(axes, x.ndim + int(np.size(axes)))):
        sizes.insert(position, 1)
    return reshape(x, sizes)


def squeeze_axes(x: Array, given: ShapeSpec) -> Array:
    axes = to_axes(given, x.ndim)
    if any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"squeeze needs axes of size 1, but got {given} of the shape {x.shape}.")
    return reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


def reverse(x: Array, given: Axes) -> Array:
    axes = [axis for axis in to_axes(given, x.ndim) if x.shape[axis] != 0]
    starts = [n - 1 if axis in axes else 0 for axis, n in enumerate(x.shape)]
    steps = [-1 if axis in axes else 1 for axis in range(x.ndim)]
    return bind("slice", x, starts=starts, steps=steps, shape=x.shape) if axes else x


def tiled(x: Array, counts: Sequence[int]) -> Array:
    """The whole array, repeated. There is a count for each axis."""
    pairs = list(zip(counts, x.shape, strict=True))
    spaced = reshape(x, [n for size in x.shape for n in (1, size)])
    repeated = broadcast(spaced, [n for pair in pairs for n in pair])
    return reshape(repeated, [count * size for count, size in pairs])


def convert(x: Array, dtype: DType, weak: bool = False) -> Array:
    """`dtype` must be canonical."""
    if x.dtype is dtype and x.weak_type == weak:
        return x
    return bind("convert", x, dtype=dtype, weak=weak)


def iota(dtype: Any, shape: Sequence[int], axis: int) -> Array:
    return bind("iota", dtype=dtype, shape=shape, axis=axis)


def zeros_of(ty: ShapedArray) -> Array:
    """Zeros of any dtype, keys and float0 included."""
    if ty.dtype is float0:
        return broadcast(operand(np.zeros((), float0), "zeros"), ty.shape)
    zero = operand(False, "zeros")
    if ty.dtype is key:
        word = convert(zero, np.dtype("uint32"))
        zero = bind("make_key", word, word)
    else:
        zero = convert(zero, ty.dtype, ty.weak_type)
    zeros = broadcast(zero, ty.shape)
    return varied_like(zeros, ty) if ty._varying else zeros
