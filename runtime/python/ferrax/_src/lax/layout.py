"""Making arrays, and rearranging their elements."""

import math
from collections.abc import Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array, ShapedArray, bind
from ferrax._src.array.conversion import asarray, to_cast
from ferrax._src.array.narrowing import check_integer
from ferrax._src.array.placement import laid_out, sharding_like, typed_sharding
from ferrax._src.base import dtypes, shapes
from ferrax._src.base.devices import place
from ferrax._src.base.shapes import permute, slice_along, to_axis, to_shape, zeros_of
from ferrax._src.base.types import ArrayLike, DTypeLike, Shape, ShapeSpec
from ferrax._src.base.varying import varied_like
from ferrax._src.lax.basics import cast, check_same_dtype, checked_axes, remove_axes
from ferrax._src.lax.common import join, real_dtype, stacked, with_rank
from ferrax._src.transforms.fused import fused


def full(
    shape: ShapeSpec, fill_value: ArrayLike, dtype: DTypeLike = None, *, sharding: Any = None
) -> Array:
    """An array whose every element is the scalar `fill_value`."""
    shape = to_shape(shape, "full")
    if dtype is dtypes.key:
        word = cast(fill_value, dtypes.to_dtype("uint32"))
        fill = bind("make_key", word, word)
    elif dtype is None:
        fill = _core.operand(fill_value, "full")
    else:
        target = dtypes.requested(dtype, "full")
        check_integer(fill_value, target, dtype)
        fill = cast(
            fill_value if type(fill_value) is int else to_cast(fill_value, dtype, "full"), target
        )
    if fill.ndim:
        raise TypeError(f"full needs a scalar to fill with, but got shape {fill.shape}.")
    return place(bind("broadcast", fill, shape=shape), sharding)


def full_like(
    x: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    shape: ShapeSpec | None = None,
    sharding: Any = None,
) -> Array:
    """As `full`, with the shape and dtype of `x` unless others are given."""
    own, weak = dtypes.dtype_and_weakness(x)
    sharding = sharding_like(x, shape) if sharding is None else sharding
    shape = getattr(x, "shape", ()) if shape is None else shape
    if dtype is None:
        check_integer(fill_value, dtypes.canonicalize_dtype(own))
    if dtype is None and weak:
        fill_value = cast(fill_value, dtypes.canonicalize_dtype(own), weak)
    elif dtype is None:
        dtype = dtypes.canonicalize_dtype(own)
    return varied_like(full(shape, fill_value, dtype, sharding=sharding), x)


def empty(shape: ShapeSpec, dtype: DTypeLike, *, out_sharding: Any = None) -> Array:
    """An array that is meant to be overwritten. It holds zeros."""
    return laid_out(
        zeros_of(ShapedArray(to_shape(shape, "empty"), dtypes.requested(dtype, "empty"))),
        out_sharding,
    )


def iota(dtype: DTypeLike, size: int) -> Array:
    """The numbers from 0 up to `size`, which is left out."""
    return broadcasted_iota(dtype, (size,), 0)


def broadcasted_iota(
    dtype: DTypeLike, shape: ShapeSpec, dimension: int, *, out_sharding: Any = None
) -> Array:
    """An array in which each element is its own position along `dimension`."""
    dtype, shape = dtypes.requested(dtype, "iota"), to_shape(shape, "iota")
    return laid_out(cast(shapes.iota(real_dtype(dtype), shape, dimension), dtype), out_sharding)


def shape_as_value(shape: Sequence[int]) -> Array:
    """The sizes in `shape` as an array of integers."""
    return asarray(list(shape), "int32")


def broadcast(operand: ArrayLike, sizes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """Repeat an array along new leading axes of these sizes."""
    x = _core.operand(operand, "broadcast")
    return laid_out(shapes.broadcast(x, (*to_shape(sizes, "broadcast"), *x.shape)), out_sharding)


def broadcast_in_dim(
    operand: ArrayLike,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
    *,
    out_sharding: Any = None,
) -> Array:
    """Repeat an array to fill `shape`, in which its axis `i` is `broadcast_dimensions[i]`.

    >>> lax.broadcast_in_dim(jnp.array([1, 2]), (2, 3), (0,))
    Array([[1, 1, 1],
           [2, 2, 2]], dtype=int32)
    """
    x, shape = _core.operand(operand, "broadcast_in_dim"), to_shape(shape, "broadcast_in_dim")
    axes = checked_axes("broadcast_in_dim", broadcast_dimensions, len(shape))
    sizes = dict(zip(axes, x.shape, strict=False))
    if len(axes) != x.ndim or any(size not in (1, shape[axis]) for axis, size in sizes.items()):
        raise TypeError(f"broadcast_in_dim cannot put {x.aval} on the axes {axes} of {shape}.")
    x = permute(x, sorted(range(x.ndim), key=axes.__getitem__))
    x = shapes.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))])
    return laid_out(shapes.broadcast(x, shape), out_sharding)


def broadcast_shapes(*given: Sequence[int]) -> Shape:
    """The shape that arrays of these shapes broadcast to."""
    checked = [to_shape(shape, "broadcast_shapes") for shape in given]
    if any(type(size) is int and size < 0 for shape in checked for size in shape):
        raise TypeError(f"broadcast_shapes needs sizes of 0 or more, but got {checked}.")
    return shapes.broadcast_shapes(*checked)


def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    """Broadcast `arr` to the shape of `like_arr`."""
    model = _core.operand(like_arr, "broadcast_like")
    result = shapes.broadcast(_core.operand(arr, "broadcast_like"), model.shape)
    return laid_out(result, typed_sharding(model.aval))


def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """Add leading axes of size 1 until there are `rank` axes."""
    return with_rank(_core.operand(x, "broadcast_to_rank"), rank)


def reshape(
    operand: ArrayLike,
    new_sizes: Sequence[int],
    dimensions: Sequence[int] | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The same elements in another shape, after transposing by `dimensions` if that is given."""
    x = _core.operand(operand, "reshape")
    x = x if dimensions is None else transpose(x, dimensions)
    return laid_out(shapes.reshape(x, to_shape(new_sizes, "reshape")), out_sharding)


def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """Reorder axes, so that axis `i` of the result is axis `permutation[i]`."""
    x = _core.operand(operand, "transpose")
    return permute(x, checked_axes("transpose", permutation, x.ndim))


def collapse(operand: Array, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge the axes from `start_dimension` up to `stop_dimension` into one."""
    x = _core.operand(operand, "collapse")
    start, stop, _ = slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise ValueError(f"collapse got the backward range of axes {start} to {stop}.")
    return shapes.reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Insert axes of size 1, at these positions of the result."""
    return shapes.insert_axes(_core.operand(array, "expand_dims"), tuple(dimensions))


def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Remove these axes, which must have size 1."""
    return shapes.squeeze_axes(_core.operand(array, "squeeze"), tuple(dimensions))


def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Reverse the order of elements along these axes."""
    x = _core.operand(operand, "rev")
    return shapes.reverse(x, checked_axes("rev", dimensions, x.ndim))


def _joinable(function: str, operands: Sequence[ArrayLike] | Array) -> list[Array]:
    arrays = [_core.operand(x, function) for x in operands]
    if not arrays:
        raise ValueError(f"{function} needs at least one array.")
    check_same_dtype(function, *arrays)
    return arrays


def concatenate(operands: Sequence[ArrayLike] | Array, dimension: int) -> Array:
    """Join arrays of one dtype along an axis that they all have."""
    arrays = _joinable("concatenate", operands)
    return join(arrays, *checked_axes("concatenate", [dimension], arrays[0].ndim))


def stack(operands: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Join arrays of one shape and dtype along a new axis."""
    return stacked(_core.promote("stack", *_joinable("stack", operands)), axis)


def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """Cut an axis into consecutive pieces of these sizes."""
    x, sizes = _core.operand(operand, "split"), to_shape(sizes, "split")
    axis = to_axis(axis, x.ndim)
    if sum(sizes) != x.shape[axis] or any(isinstance(size, int) and size < 0 for size in sizes):
        raise ValueError(f"split cannot cut an axis of size {x.shape[axis]} into {sizes}.")
    pieces, start = [], 0
    for size in sizes:
        pieces.append(slice_along(x, axis, start, size))
        start += size
    return pieces


def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along `axis`, without that axis."""
    x = _core.operand(x, "unstack")
    axis = to_axis(axis, x.ndim)
    return tuple(remove_axes(piece, [axis]) for piece in split(x, [1] * x.shape[axis], axis))


@fused("reps")
def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """Repeat the whole array `reps[i]` times along each axis `i`."""
    x = _core.operand(operand, "tile")
    if len(reps) != x.ndim:
        raise TypeError(f"tile needs a count for each axis of {x.aval}, but got {reps}.")
    return shapes.tiled(x, shapes.to_shape(reps, "tile"))


def dilated(size: int, dilation: int) -> int:
    """The length that `size` elements span when they are `dilation` apart."""
    return 0 if size == 0 else (size - 1) * dilation + 1


def pad(
    operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[tuple[int, int, int]]
) -> Array:
    """Put `padding_value` before, after and between elements, by a triple of such counts for each
    axis. A negative count at either end removes elements.

    >>> lax.pad(jnp.array([1, 2, 3]), 0, [(1, -1, 1)])
    Array([0, 1, 0, 2, 0], dtype=int32)
    """
    x, fill = _core.operand(operand, "pad"), _core.operand(padding_value, "pad")
    check_same_dtype("pad", x, fill)
    if fill.ndim:
        raise ValueError(f"pad needs a scalar for padding_value, but got {fill.aval}.")
    config = [to_shape(triple, "pad") for triple in padding_config]
    if len(config) != x.ndim or any(len(triple) != 3 or triple[2] < 0 for triple in config):
        raise ValueError(
            f"pad needs (low, high, interior >= 0) for each axis of {x.aval}: {config}"
        )
    starts, steps, shape = [], [], []
    for axis, (low, high, interior) in enumerate(config):
        size, step = x.shape[axis], interior + 1
        shape.append(low + dilated(size, step) + high)
        # The elements that fall off each end.
        before, after = (-(end // step) if shapes.exceeds(0, end) else 0 for end in (low, high))
        if before or after:
            if shapes.exceeds(0, shape[-1]):
                raise ValueError(f"pad by {config} would give {x.aval} a negative size.")
            kept = size - before - after
            x = slice_along(x, axis, *((0, 0) if shapes.exceeds(1, kept) else (before, kept)))
        starts.append(low + before * step)
        steps.append(step)
    if x.shape == tuple(shape):
        return x
    return bind("pad", x, fill, starts=starts, steps=steps, shape=shape)
