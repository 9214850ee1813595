"""Making arrays: from data, filled with one value, and as ranges."""

import math
from typing import Any

import numpy as np

from ferrax._core import Array, NamedSize, ShapedArray, Value, bind, operand
from ferrax._src.array import conversion
from ferrax._src.array.conversion import from_dlpack, to_array, to_cast
from ferrax._src.array.narrowing import INT32_MAX, bound_for, check_integer
from ferrax._src.array.placement import laid_out, sharding_like
from ferrax._src.base import dtypes
from ferrax._src.base.config import made_on
from ferrax._src.base.devices import place
from ferrax._src.base.dtypes import requested
from ferrax._src.base.shapes import (
    broadcast,
    broadcast_shapes,
    convert,
    reshape,
    to_axis,
    to_shape,
    zeros_of,
)
from ferrax._src.base.sites import warn
from ferrax._src.base.types import ArrayLike, DeviceSpec, DType, DTypeLike, Shape, ShapeSpec
from ferrax._src.base.varying import varied_like
from ferrax._src.lax.common import (
    OutSharding,
    along,
    diagonal_offsets,
    inexact_dtype,
    join,
    pick,
    positions,
    real_dtype,
    scalar,
    static,
    static_int,
    to_diagonal,
    widened,
    with_rank,
)
from ferrax._src.transforms.fused import fused

__all__ = [
    "arange", "array", "asarray", "astype", "copy", "empty", "empty_like", "eye", "from_dlpack",
    "full", "full_like", "identity", "linspace", "ones", "ones_like", "zeros", "zeros_like",
]  # fmt: skip

asarray = conversion.asarray


def array(
    object: Any,
    dtype: DTypeLike = None,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    *,
    device: DeviceSpec = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Like `asarray`, but with memory of its own by default, and at least `ndmin` axes.

    >>> array([1, 2], ndmin=2)
    Array([[1, 2]], dtype=int32)
    """
    if out_sharding is not None:
        return laid_out(array(object, dtype, copy, order, ndmin, device=device), out_sharding)
    copies = bool(copy) and isinstance(object, Value) and object.dtype is not dtypes.float0
    return with_rank(asarray(object, dtype, order, copy=copies or None, device=device), ndmin)


def copy(a: ArrayLike, order: str | None = None) -> Array:
    """The same elements in new memory."""
    return array(operand(a, "copy"), order=order)


def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = False, device: DeviceSpec = None
) -> Array:
    """Convert to `dtype`. Floats are truncated to integers, and saturate where they do not fit."""
    x, dtype = to_cast(x, dtype, "astype"), requested(dtype, "astype")
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        warn(
            f"converting {x.dtype} to {dtype} drops imaginary parts.", np.exceptions.ComplexWarning
        )
    return place(convert(bind("copy", x) if copy else x, dtype), device)


def _sizes(shape: ShapeSpec, function: str) -> Shape:
    sizes = to_shape(shape, function)
    if any(type(size) is int and size < 0 for size in sizes):
        raise TypeError(f"{function} needs sizes that are not negative, but got {sizes}.")
    return sizes


def _spread(value: Array, shape: ShapeSpec, function: str, device: DeviceSpec) -> Array:
    sizes = _sizes(shape, function)
    if value.ndim and broadcast_shapes(value.shape, sizes) != sizes:
        raise ValueError(f"{function} cannot broadcast a value of shape {value.shape} to {sizes}.")
    return made_on(device, broadcast, value, sizes)


def _keys_of(number: int) -> Array:
    """The key both of whose words are `number`."""
    word = scalar(number, dtypes.to_dtype("uint32"), None)
    return bind("make_key", word, word)


def _one(dtype: DType, weak: bool = False) -> Array:
    return _keys_of(1) if dtype is dtypes.key else convert(operand(True, "ones"), dtype, weak)


def _fill(value: Any, dtype: DType, asked: DTypeLike, function: str) -> Array:
    if type(value) is int:
        return _keys_of(value) if dtype is dtypes.key else scalar(value, dtype, asked)
    if isinstance(value, np.ndarray | np.integer) and dtype.kind in "iu":
        value = to_cast(bound_for(value, dtype) if asked is None else value, asked, function)
    return to_array(value, dtype, function)


def full(
    shape: ShapeSpec,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    *,
    device: DeviceSpec = None,
    out_sharding: OutSharding = None,
) -> Array:
    """An array of `shape` that repeats `fill_value`, which may itself be an array.

    >>> full((2,), 7, "int8")
    Array([7, 7], dtype=int8)
    """
    if out_sharding is not None:
        return laid_out(full(shape, fill_value, dtype, device=device), out_sharding)
    if dtype is None:
        return _spread(operand(fill_value, "full"), shape, "full", device)
    value = _fill(fill_value, requested(dtype, "full"), dtype, "full")
    return _spread(value, shape, "full", device)


def zeros(
    shape: ShapeSpec,
    dtype: DTypeLike = None,
    *,
    device: DeviceSpec = None,
    out_sharding: OutSharding = None,
) -> Array:
    """An array of zeros, floats by default."""
    if out_sharding is not None:
        return laid_out(zeros(shape, dtype, device=device), out_sharding)
    return made_on(device, zeros_of, ShapedArray(_sizes(shape, "zeros"), requested(dtype, "zeros")))


def ones(
    shape: ShapeSpec,
    dtype: DTypeLike = None,
    *,
    device: DeviceSpec = None,
    out_sharding: OutSharding = None,
) -> Array:
    """An array of ones, floats by default."""
    if out_sharding is not None:
        return laid_out(ones(shape, dtype, device=device), out_sharding)
    return _spread(_one(requested(dtype, "ones")), shape, "ones", device)


def empty(
    shape: ShapeSpec,
    dtype: DTypeLike = None,
    *,
    device: DeviceSpec = None,
    out_sharding: OutSharding = None,
) -> Array:
    """An array whose values do not matter. They are zeros."""
    return zeros(shape, dtype, device=device, out_sharding=out_sharding)


def _like(a: Any, dtype: DTypeLike, shape: ShapeSpec | None, function: str) -> ShapedArray:
    """The type of a result. Anything with a shape and a dtype can be the model."""
    if not (hasattr(a, "shape") and isinstance(getattr(a, "dtype", None), np.dtype)):
        a = a if isinstance(a, Array) or hasattr(a, "weak_type") else operand(a, function)
    weak = dtype is None and getattr(a, "weak_type", False)
    sizes = a.shape if shape is None else _sizes(shape, function)
    return ShapedArray(sizes, requested(dtype, function, a.dtype), weak)


def _like_device(a: Any, shape: ShapeSpec | None, device: DeviceSpec) -> DeviceSpec:
    return sharding_like(a, shape) if device is None else device


def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    shape: ShapeSpec | None = None,
    *,
    device: DeviceSpec = None,
    out_sharding: OutSharding = None,
) -> Array:
    """`fill_value` repeated, with the shape and dtype of `a` unless others are given."""
    if out_sharding is not None:
        return laid_out(full_like(a, fill_value, dtype, shape, device=device), out_sharding)
    ty = _like(a, dtype, shape, "full_like")
    value = convert(_fill(fill_value, ty.dtype, dtype, "full_like"), ty.dtype, ty.weak_type)
    return varied_like(_spread(value, ty.shape, "full_like", _like_device(a, shape, device)), a)


def zeros_like(
    a: ArrayLike,
    dtype: DTypeLike = None,
    shape: ShapeSpec | None = None,
    *,
    device: DeviceSpec = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Zeros, with the shape and dtype of `a` unless others are given."""
    if out_sharding is not None:
        return laid_out(zeros_like(a, dtype, shape, device=device), out_sharding)
    ty = _like(a, dtype, shape, "zeros_like")
    return varied_like(made_on(_like_device(a, shape, device), zeros_of, ty), a)


def ones_like(
    a: ArrayLike,
    dtype: DTypeLike = None,
    shape: ShapeSpec | None = None,
    *,
    device: DeviceSpec = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Ones, with the shape and dtype of `a` unless others are given."""
    if out_sharding is not None:
        return laid_out(ones_like(a, dtype, shape, device=device), out_sharding)
    ty = _like(a, dtype, shape, "ones_like")
    one = _one(ty.dtype, ty.weak_type)
    return varied_like(made_on(_like_device(a, shape, device), broadcast, one, ty.shape), a)


def empty_like(
    prototype: ArrayLike,
    dtype: DTypeLike = None,
    shape: ShapeSpec | None = None,
    *,
    device: DeviceSpec = None,
) -> Array:
    """An array like `prototype` whose values do not matter. They are zeros."""
    return zeros_like(prototype, dtype, shape, device=device)


def arange(
    start: Any,
    stop: Any = None,
    step: Any = None,
    dtype: DTypeLike = None,
    *,
    device: DeviceSpec = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Numbers from `start` up to but without `stop`, like `range`. They cannot be traced.

    >>> arange(1, 7, 2)
    Array([1, 3, 5], dtype=int32)
    """
    if out_sharding is not None:
        return laid_out(arange(start, stop, step, dtype, device=device), out_sharding)
    given = [x for x in (start, stop, step) if x is not None]
    if any(getattr(x, "ndim", 0) or isinstance(x, list | tuple | complex) for x in given):
        raise ValueError(f"arange needs real scalars, but got {given}.")
    dtype = dtypes.result_type(*given) if dtype is None else requested(dtype, "arange")
    bounds = (0, start, step) if stop is None else (start, stop, step)
    known = [static(1 if x is None else x, "a bound of arange") for x in bounds]
    start, stop, step = (x.item() if isinstance(x, np.generic | np.ndarray) else x for x in known)
    if isinstance(start, NamedSize) or isinstance(stop, NamedSize):
        count = ((stop - start if step > 0 else start - stop) + abs(step) - 1) // abs(step)
        return convert(positions(count) * step + start, dtype)
    if step == 0:
        raise ZeroDivisionError("arange needs a step that is not zero.")
    if all(isinstance(x, int) for x in (start, stop, step)):
        count = -((start - stop) // step)
    else:
        count = math.ceil((stop - start) / step)
    if dtype.kind == "b":
        raise TypeError("arange needs a numeric dtype, but got bool.")
    for end in (start, start + (count - 1) * step) if count > 0 else ():
        check_integer(int(end), dtype)
    working = widened(dtype)
    result = convert(positions(max(count, 0), real_dtype(working)), working)
    if (start, step) != (0, 1):
        result = scalar(start, working) + result * scalar(step, working)
    return place(convert(result, dtype), device)


@fused("num", "endpoint", "dtype", "axis")
def _linspace(
    start: Array, stop: Array, num: int, endpoint: bool, dtype: DType, axis: int
) -> tuple[Array, Array]:
    working = inexact_dtype(dtype)
    shape = broadcast_shapes(start.shape, stop.shape)
    axis = to_axis(axis, len(shape) + 1)
    lifted = (*shape[:axis], 1, *shape[axis:])
    start, stop = convert(start, working), convert(stop, working)
    first, last = (reshape(broadcast(x, shape), lifted) for x in (start, stop))
    gaps = num - 1 if endpoint and num != 0 else num
    if isinstance(gaps, NamedSize):
        # There may turn out to be one point and no gap.
        index = along(positions(num, real_dtype(working)), axis, len(lifted))
        count = scalar(gaps, real_dtype(working))
        step = pick(count == 0, scalar(math.nan, working), (stop - start) / gaps)
        fraction = convert(pick(index == 0, index, index / count), working)
        points = first * (1 - fraction) + last * fraction
    elif gaps == 0:
        step = scalar(math.nan, working)
        points = broadcast(first, (*shape[:axis], num, *shape[axis:]))
    else:
        step = (stop - start) / gaps
        fraction = along(positions(gaps, real_dtype(working)) / gaps, axis, len(lifted))
        fraction = convert(fraction, working)
        points = first * (1 - fraction) + last * fraction
        points = join([points, last], axis) if endpoint else points
    return convert(bind("floor", points) if dtype.kind in "iu" else points, dtype), step


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: DeviceSpec = None,
) -> Any:
    """`num` evenly spaced points from `start` to `stop`, and their spacing if `retstep`.

    >>> linspace(0, 1, 3)
    Array([0. , 0.5, 1. ], dtype=float32)
    """
    num = static_int(num, "the `num` of linspace")
    if isinstance(num, int) and num < 0:
        raise ValueError(f"linspace needs a number of points that is not negative, but got {num}.")
    ends = [int(end) for end in (start, stop) if isinstance(end, float) and math.isfinite(end)]
    start, stop, asked = operand(start, "linspace"), operand(stop, "linspace"), dtype
    dtype = requested(asked, "linspace", inexact_dtype(dtypes.result_type(start, stop)))
    for end in ends:
        check_integer(end, dtype, asked)
    points, step = _linspace(start, stop, num, bool(endpoint), dtype, axis)
    return (place(points, device), step) if retstep else place(points, device)


@fused("shape", "dtype")
def _eye(shape: Shape, k: ArrayLike, dtype: DType) -> Array:
    offset = operand(k, "eye")
    if offset.ndim or offset.dtype.kind not in "iu":
        raise ValueError(f"eye needs one integer for k, but got {offset.aval}.")
    return convert(diagonal_offsets(*shape) == to_diagonal(offset, "eye"), dtype)


def eye(
    N: int,
    M: int | None = None,
    k: ArrayLike = 0,
    dtype: DTypeLike = None,
    *,
    device: DeviceSpec = None,
) -> Array:
    """An `N` by `M` matrix with ones on diagonal `k`, counted upwards, and zeros elsewhere."""
    shape = to_shape((N, N if M is None else M), "eye")
    if any(type(size) is int and size < 0 for size in shape):
        raise ValueError(f"eye needs sizes that are not negative, but got {shape}.")
    k = max(-INT32_MAX, min(k, INT32_MAX)) if type(k) is int else k  # No matrix reaches so far.
    return place(_eye(shape, k, requested(dtype, "eye")), device)


def identity(n: int, dtype: DTypeLike = None) -> Array:
    """The `n` by `n` identity matrix."""
    return eye(n, dtype=dtype)
