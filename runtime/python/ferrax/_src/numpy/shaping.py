"""Changing the shape of an array, and the order and direction of its axes."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ferrax._core import Array, bind, operand
from ferrax._src.array.conversion import to_array
from ferrax._src.array.placement import laid_out
from ferrax._src.base import shapes
from ferrax._src.base.errors import InconclusiveDimensionOperation
from ferrax._src.base.shapes import broadcast, move_axis, permute, to_axes, to_axis, to_shape
from ferrax._src.base.sites import here
from ferrax._src.base.types import ArrayLike, Axes, Shape, ShapeSpec
from ferrax._src.lax.common import OutSharding, static_int, with_rank

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes",
    "broadcast_to", "expand_dims", "flip", "fliplr", "flipud", "matrix_transpose", "moveaxis",
    "ndim", "permute_dims", "ravel", "reshape", "rollaxis", "rot90", "shape", "size", "squeeze",
    "swapaxes", "transpose",
]  # fmt: skip

_NUMPY = np.ndarray, np.generic


def shape(a: Any) -> Shape:
    """The size of each axis. As in NumPy, None and other plain objects have no axes."""
    if isinstance(a, list | tuple):
        return to_array(a, None, "shape").shape
    try:
        return tuple(a.shape if hasattr(a, "shape") else operand(a, "shape").shape)
    except TypeError:
        return tuple(np.shape(a))


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: Axes = None) -> int:
    """The number of elements along `axis`, or in all."""
    sizes = shape(a)
    return math.prod(sizes[axis] for axis in to_axes(axis, len(sizes)))


def _fitted(x: Array, shape: ShapeSpec) -> Shape:
    """`shape` with its -1 worked out."""
    sizes = asked = to_shape(shape, "reshape")
    if -1 in sizes:
        gap = sizes.index(-1)
        known = math.prod(sizes[:gap] + sizes[gap + 1 :])
        if known != 0 and -1 not in sizes[gap + 1 :]:
            sizes = (*sizes[:gap], x.size // known, *sizes[gap + 1 :])
    if math.prod(sizes) != x.size or any(type(n) is int and n < 0 for n in sizes):
        raise TypeError(
            f"cannot reshape array of shape {x.shape} (size {x.size}) into shape {asked}"
        )
    return sizes


def reshape(
    a: ArrayLike,
    shape: ShapeSpec,
    order: str = "C",
    *,
    copy: bool | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """The same elements in a new shape. One size may be -1, and is then worked out.

    As in JAX, a NumPy array stays one, so its values are still known while a function is traced.

    >>> reshape(jnp.arange(6), (2, -1)).shape
    (2, 3)
    """
    if out_sharding is not None:
        return laid_out(reshape(operand(a, "reshape"), shape, order, copy=copy), out_sharding)
    if isinstance(a, _NUMPY) and not copy:
        return cast(Array, a.reshape(to_shape(shape, "reshape"), order=cast(Any, order)))
    x = operand(a, "reshape")
    sizes = _fitted(x, shape)
    if order == "C":
        return shapes.reshape(bind("copy", x) if copy else x, sizes)
    if order == "F":
        return transpose(reshape(transpose(x), sizes[::-1], copy=copy))
    error = NotImplementedError if order in ("A", "K") else ValueError
    raise error(f'the order must be "C" or "F", but got {order!r}.')


def ravel(a: ArrayLike, order: str = "C", *, out_sharding: OutSharding = None) -> Array:
    """All elements in one axis, row by row, or column by column for the order "F"."""
    x = operand(a, "ravel")
    return reshape(x, (x.size,), order, out_sharding=out_sharding)


def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """Reverse the axes, or put them in the order `axes`."""
    x = operand(a, "transpose")
    if axes is None:
        return permute(x, range(x.ndim - 1, -1, -1))
    order = [to_axis(axis, x.ndim) for axis in axes]
    if sorted(order) != list(range(x.ndim)):
        raise TypeError(f"transpose needs each axis of {x.shape} once, but got {tuple(axes)}.")
    return permute(x, order)


def permute_dims(a: ArrayLike, /, axes: Sequence[int]) -> Array:
    """Put the axes in the order `axes`."""
    return transpose(a, axes)


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Exchange two axes."""
    x = operand(a, "swapaxes")
    order = list(range(x.ndim))
    first, second = to_axis(axis1, x.ndim), to_axis(axis2, x.ndim)
    order[first], order[second] = second, first
    return permute(x, order)


def matrix_transpose(x: ArrayLike, /) -> Array:
    """Exchange the last two axes."""
    x = operand(x, "matrix_transpose")
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose needs at least two axes, but got the shape {x.shape}.")
    return swapaxes(x, -1, -2)


def moveaxis(a: ArrayLike, source: ShapeSpec, destination: ShapeSpec) -> Array:
    """Move one axis or several to new positions. The others keep their order."""
    x = operand(a, "moveaxis")
    sources, targets = to_axes(source, x.ndim), to_axes(destination, x.ndim)
    if len(sources) != len(targets):
        raise ValueError(f"moveaxis cannot pair the axes {source} with {destination}.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return permute(x, order)


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """Move `axis` to just before the axis that is now at `start`."""
    x = operand(a, "rollaxis")
    axis = to_axis(axis, x.ndim)
    start = start if start == x.ndim else to_axis(start, x.ndim)
    return move_axis(x, axis, start - (start > axis))


def expand_dims(a: ArrayLike, axis: ShapeSpec) -> Array:
    """Insert axes of size 1, at the positions that they will have in the result."""
    return shapes.insert_axes(operand(a, "expand_dims"), axis)


def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    """Remove `axis`, which must have size 1, or all axes of that size."""
    x = operand(a, "squeeze")
    if axis is None:
        try:
            return shapes.reshape(x, [n for n in x.shape if not shapes.is_equal(n, 1)])
        except InconclusiveDimensionOperation:
            raise InconclusiveDimensionOperation(
                f"{here()}squeeze cannot tell which axes of {x.aval} have size 1.\n"
                "Fix: say which to remove, as in squeeze(x, axis=-1)."
            ) from None
    return shapes.squeeze_axes(x, axis)


def _one_or_list(arrays: list[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else arrays


def atleast_1d(*arys: ArrayLike) -> Any:
    """Each array with scalars made vectors. Several come back as a list."""
    return _one_or_list([with_rank(operand(x, "atleast_1d"), 1) for x in arys])


def atleast_2d(*arys: ArrayLike) -> Any:
    """Each array with scalars and vectors made rows. Several come back as a list."""
    return _one_or_list([with_rank(operand(x, "atleast_2d"), 2) for x in arys])


def atleast_3d(*arys: ArrayLike) -> Any:
    """Each array with at least three axes: `(n,)` becomes `(1, n, 1)`, `(m, n)` `(m, n, 1)`."""
    matrices = [with_rank(operand(x, "atleast_3d"), 2) for x in arys]
    return _one_or_list([x[..., None] if x.ndim == 2 else x for x in matrices])


def broadcast_shapes(*given: ShapeSpec) -> Shape:
    """The shape that arrays of these shapes broadcast to."""
    return shapes.broadcast_shapes(*(to_shape(shape, "broadcast_shapes") for shape in given))


def broadcast_to(array: ArrayLike, shape: ShapeSpec, *, out_sharding: OutSharding = None) -> Array:
    """Repeat an array along new leading axes and axes of size 1, without copying it."""
    if out_sharding is not None:
        return laid_out(broadcast_to(array, shape), out_sharding)
    x, sizes = operand(array, "broadcast_to"), to_shape(shape, "broadcast_to")
    pairs = zip(x.shape[::-1], sizes[::-1], strict=False)
    if x.ndim > len(sizes) or any(own not in (1, wanted) for own, wanted in pairs):
        raise ValueError(
            f"Incompatible shapes for broadcasting: {x.shape} and requested shape {sizes}"
        )
    return broadcast(x, sizes)


def broadcast_arrays(*args: ArrayLike) -> list[Array]:
    """The arrays, all broadcast to one shape."""
    arrays = [operand(x, "broadcast_arrays") for x in args]
    common = shapes.broadcast_shapes(*(x.shape for x in arrays))
    return [broadcast(x, common) for x in arrays]


def flip(m: ArrayLike, axis: Axes = None) -> Array:
    """Reverse the order of the elements along `axis`, or along every axis."""
    return shapes.reverse(operand(m, "flip"), axis)


def fliplr(m: ArrayLike) -> Array:
    """Reverse the columns, which is axis 1."""
    return flip(m, 1)


def flipud(m: ArrayLike) -> Array:
    """Reverse the rows, which is axis 0."""
    return flip(m, 0)


def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """Turn by `k` right angles, from the first of `axes` towards the second."""
    x = operand(m, "rot90")
    first, second = to_axes(axes, x.ndim)
    for _ in range(static_int(k, "the `k` of rot90") % 4):
        x = swapaxes(flip(x, second), first, second)
    return x
