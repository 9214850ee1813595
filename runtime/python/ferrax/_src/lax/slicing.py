"""Reading and writing one box of an array, at a fixed position or at a computed one."""

import operator
from collections.abc import Sequence

import numpy as np

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.array.indexing import bounds
from ferrax._src.array.narrowing import counting_dtype
from ferrax._src.base.shapes import convert, exceeds, slice_along, to_axis, to_shape, to_size
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.basics import (
    INT64,
    check_kind,
    check_same_dtype,
    clip,
    insert_axis,
    like,
    remove_axes,
)
from ferrax._src.lax.common import INT32, pick
from ferrax._src.transforms.fused import fused

Starts = Sequence[ArrayLike] | Array | np.ndarray


def slice(
    operand: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """`operand[start:limit:stride]` on every axis. The bounds must lie within the array."""
    x = _core.operand(operand, "slice")
    starts, limits = to_shape(start_indices, "slice"), to_shape(limit_indices, "slice")
    steps = (1,) * x.ndim if strides is None else to_shape(strides, "slice")
    spans = list(zip(starts, limits, steps, x.shape, strict=False))
    if not len(starts) == len(limits) == len(steps) == x.ndim or any(
        step < 1 or exceeds(0, start) or exceeds(start, limit) or exceeds(limit, size)
        for start, limit, step, size in spans
    ):
        raise TypeError(f"slice cannot take {starts} to {limits} by {steps} from {x.aval}.")
    shape = [b - a if step == 1 else (b - a + step - 1) // step for a, b, step, _ in spans]
    return bind("slice", x, starts=starts, steps=steps, shape=shape)


def slice_in_dim(
    operand: ArrayLike,
    start_index: int | None,
    limit_index: int | None,
    stride: int = 1,
    axis: int = 0,
) -> Array:
    """`operand[start_index:limit_index:stride]` along one axis."""
    x = _core.operand(operand, "slice_in_dim")
    axis = to_axis(axis, x.ndim)
    starts, limits, steps = [0] * x.ndim, list(x.shape), [1] * x.ndim
    for ends, given in ((starts, start_index), (limits, limit_index)):
        if given is not None:
            bound = to_size(given, "slice_in_dim")
            ends[axis] = bound + x.shape[axis] if isinstance(bound, int) and bound < 0 else bound
    steps[axis] = stride
    return slice(x, starts, limits, steps)


def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The slice at one fixed position along an axis."""
    x = _core.operand(operand, "index_in_dim")
    axis, index = to_axis(axis, x.ndim), operator.index(index)
    if exceeds(max(index + 1, -index), x.shape[axis]):
        raise IndexError(f"index {index} is out of bounds for axis {axis} of {x.aval}.")
    result = slice_along(x, axis, index + x.shape[axis] if index < 0 else index, 1)
    return result if keepdims else remove_axes(result, [axis])


def to_index(function: str, index: ArrayLike) -> Array:
    """As a dtype that gather and scatter take. A huge unsigned index stays huge."""
    index = _core.operand(index, function)
    check_kind(function, index, "iu", "integers for indices")
    dtype = INT64 if index.dtype.itemsize == 8 else INT32
    if index.dtype.kind == "u" and index.dtype.itemsize >= 4:
        index = bind("min", index, like(index, np.iinfo(dtype).max))
    return convert(index, dtype)


def widen_index(function: str, index: Array, size: int) -> Array:
    """The result of `to_index`, in a dtype that also holds the size of its axis."""
    dtype = counting_dtype(size, function)
    return index if dtype == INT32 else convert(index, dtype)


def _corner(
    function: str,
    x: Array,
    starts: Starts,
    sizes: Sequence[int],
    allow_negative: bool | Sequence[bool],
) -> dict[int, Array]:
    """Where a box begins along each axis that it does not fill, once it is moved into `x`."""
    if not isinstance(starts, tuple | list):
        starts = _core.operand(starts, function)
        if starts.ndim != 1:
            raise ValueError(f"{function} needs a vector of starts, but got {starts.aval}.")
    if len(starts) != x.ndim:
        raise ValueError(f"{function} needs a start for each axis of {x.aval}, got {len(starts)}.")
    given = [_core.operand(start, function) for start in starts]
    if len({start.dtype for start in given if not start.weak_type}) > 1:
        listed = ", ".join(str(start.dtype) for start in given)
        raise TypeError(f"{function} needs starts of one dtype, but got {listed}.")
    if len(sizes) != x.ndim or not all(
        size == whole or not isinstance(whole, int) or 0 <= size < whole
        for size, whole in zip(sizes, x.shape, strict=True)
    ):
        raise TypeError(f"{function} cannot fit a slice of shape {tuple(sizes)} in {x.aval}.")
    wraps = [allow_negative] * x.ndim if isinstance(allow_negative, bool) else allow_negative
    corner = {}
    for axis, (index, wrap) in enumerate(zip(given, wraps, strict=True)):
        start, whole = to_index(function, index), x.shape[axis]
        if start.ndim:
            raise TypeError(f"{function} needs scalars for starts, but got {start.aval}.")
        start = widen_index(function, start, whole)
        start = pick(start < 0, start + like(start, whole), start) if wrap else start
        start = _core.index_use(start, x.shape, axis, sizes[axis])
        if sizes[axis] != whole:
            corner[axis] = clip(start, 0, whole - sizes[axis])
    return corner


@bounds.checked(bounds.box)
@fused("slice_sizes", "allow_negative_indices")
def dynamic_slice(
    operand: ArrayLike,
    start_indices: Starts,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """A box of fixed sizes from a computed position. A box that would stick out is moved inside.

    >>> lax.dynamic_slice(jnp.arange(5), (4,), (2,))
    Array([3, 4], dtype=int32)
    """
    x, sizes = _core.operand(operand, "dynamic_slice"), to_shape(slice_sizes, "dynamic_slice")
    corner = _corner("dynamic_slice", x, start_indices, sizes, allow_negative_indices)
    if not corner:
        return x
    window = [sizes[axis] for axis in corner]
    return bind("gather", x, *corner.values(), axes=list(corner), window=window)


@bounds.checked(bounds.box_update)
@fused("allow_negative_indices")
def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: Starts,
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """`operand` with `update` written at a computed position, moved inside if need be."""
    name = "dynamic_update_slice"
    x, box = _core.operand(operand, name), _core.operand(update, name)
    check_same_dtype(name, x, box)
    corner = _corner(name, x, start_indices, box.shape, allow_negative_indices)
    if not corner:
        return convert(box, x.dtype, x.weak_type)
    return bind("scatter", x, box, *corner.values(), axes=list(corner), combine=None, unique=True)


@bounds.checked(bounds.slab)
@fused("slice_size", "axis", "allow_negative_indices")
def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_slice` along one axis."""
    x = _core.operand(operand, "dynamic_slice_in_dim")
    axis = to_axis(axis, x.ndim)
    starts = [start_index if other == axis else 0 for other in range(x.ndim)]
    sizes = (*x.shape[:axis], slice_size, *x.shape[axis + 1 :])
    return dynamic_slice(x, starts, sizes, allow_negative_indices=allow_negative_indices)


@bounds.checked(bounds.row)
@fused("axis", "keepdims", "allow_negative_indices")
def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """The slice at one computed position along an axis."""
    x = dynamic_slice_in_dim(operand, index, 1, axis, allow_negative_indices=allow_negative_indices)
    return x if keepdims else remove_axes(x, [to_axis(axis, x.ndim)])


@bounds.checked(bounds.slab_update)
@fused("axis", "allow_negative_indices")
def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_update_slice` along one axis."""
    x = _core.operand(operand, "dynamic_update_slice_in_dim")
    starts = [start_index if other == to_axis(axis, x.ndim) else 0 for other in range(x.ndim)]
    return dynamic_update_slice(x, update, starts, allow_negative_indices=allow_negative_indices)


@bounds.checked(bounds.row_update)
@fused("axis", "allow_negative_indices")
def dynamic_update_index_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """Replace the slice at one computed position along an axis. `update` may lack that axis."""
    x, box = (_core.operand(value, "dynamic_update_index_in_dim") for value in (operand, update))
    box = insert_axis(box, to_axis(axis, x.ndim)) if box.ndim == x.ndim - 1 else box
    return dynamic_update_slice_in_dim(
        x, box, index, axis, allow_negative_indices=allow_negative_indices
    )
