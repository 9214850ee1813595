"""Joining arrays, splitting them, and tiling them."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ferrax._core import Array, check_stack, operand, promote
from ferrax._src.base.dtypes import requested
from ferrax._src.base.shapes import (
    broadcast,
    broadcast_shapes,
    convert,
    move_axis,
    reshape,
    tiled,
    to_axis,
    to_shape,
)
from ferrax._src.base.types import ArrayLike, DTypeLike, ShapeSpec
from ferrax._src.lax.common import (
    flat,
    join,
    no_out,
    part,
    resized,
    stacked,
    static,
    static_int,
    with_rank,
)
from ferrax._src.numpy.shaping import atleast_3d, transpose

__all__ = [
    "append", "array_split", "block", "column_stack", "concat", "concatenate", "dsplit", "dstack",
    "hsplit", "hstack", "meshgrid", "split", "stack", "tile", "unstack", "vsplit", "vstack",
]  # fmt: skip

Arrays = Sequence[ArrayLike] | Array | np.ndarray
Sections = int | Sequence[int] | ArrayLike


def _members(arrays: Iterable[Any], dtype: DTypeLike, function: str) -> list[Array]:
    """The arrays to join, in one dtype."""
    if not (listed := list(arrays)):
        raise ValueError(f"{function} needs at least one array.")
    if dtype is None:
        return promote(function, *listed)
    return [convert(operand(x, function), requested(dtype, function)) for x in listed]


def _concatenate(arrays: list[Array], axis: int, function: str) -> Array:
    first = arrays[0]
    if first.ndim == 0:
        raise ValueError(f"{function} cannot join arrays that have no axes.\nFix: use stack.")
    axis = to_axis(axis, first.ndim)
    others = resized(first.shape, axis)
    for x in arrays:
        if x.ndim != first.ndim or resized(x.shape, axis) != others:
            raise TypeError(
                f"{function} along axis {axis} needs the other sizes to agree, "
                f"but got the shapes {first.shape} and {x.shape}."
            )
    return join(arrays, axis)


def concatenate(arrays: Arrays, axis: int | None = 0, dtype: DTypeLike = None) -> Array:
    """Join arrays along an axis that they have, or flattened if `axis` is None.

    >>> concatenate([jnp.zeros(2), jnp.ones(1)])
    Array([0., 0., 1.], dtype=float32)
    """
    if isinstance(arrays, Array | np.ndarray) and arrays.ndim > 1 and len(arrays):
        (whole,) = _members([arrays], dtype, "concatenate")
        if axis is None:
            return flat(whole)
        axis = to_axis(axis, whole.ndim - 1)
        count, *sizes = whole.shape
        return reshape(move_axis(whole, 0, axis), resized(sizes, axis, count * sizes[axis]))
    members = _members(arrays, dtype, "concatenate")
    if axis is None:
        return join([flat(x) for x in members])
    return _concatenate(members, axis, "concatenate")


def concat(arrays: Sequence[ArrayLike], /, *, axis: int | None = 0) -> Array:
    """The Array API's name for `concatenate`."""
    return concatenate(arrays, axis)


def stack(arrays: Arrays, axis: int = 0, out: None = None, dtype: DTypeLike = None) -> Array:
    """Join arrays of one shape along a new axis.

    >>> stack([jnp.zeros(3), jnp.ones(3)], axis=1).shape
    (3, 2)
    """
    no_out(out, "stack")
    if isinstance(arrays, Array | np.ndarray) and len(arrays):
        (whole,) = _members([arrays], dtype, "stack")
        return move_axis(whole, 0, to_axis(axis, whole.ndim))
    return stacked(_members(arrays, dtype, "stack"), axis)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along `axis`, which they no longer have."""
    x = operand(x, "unstack")
    return tuple(move_axis(x, to_axis(axis, x.ndim), 0))


def vstack(tup: Arrays, dtype: DTypeLike = None) -> Array:
    """Join arrays top to bottom. Vectors count as rows."""
    return _concatenate([with_rank(x, 2) for x in _members(tup, dtype, "vstack")], 0, "vstack")


def hstack(tup: Arrays, dtype: DTypeLike = None) -> Array:
    """Join arrays side by side: along axis 1, or end to end if they are vectors."""
    members = [with_rank(x, 1) for x in _members(tup, dtype, "hstack")]
    return _concatenate(members, int(members[0].ndim > 1), "hstack")


def dstack(tup: Arrays, dtype: DTypeLike = None) -> Array:
    """Join arrays in depth, along axis 2, after `atleast_3d`."""
    return _concatenate([atleast_3d(x) for x in _members(tup, dtype, "dstack")], 2, "dstack")


def column_stack(tup: Arrays) -> Array:
    """Join arrays side by side. Vectors count as columns."""
    members = _members(tup, None, "column_stack")
    columns = [transpose(with_rank(x, 2)) if x.ndim < 2 else x for x in members]
    return _concatenate(columns, 1, "column_stack")


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` followed by `values` along `axis`, or both flattened."""
    return concatenate([arr, values], axis)


def _block(item: Any) -> tuple[Array, int]:
    """The assembled array, and how deep its lists were."""
    if isinstance(item, tuple):
        raise ValueError("block arranges nested lists, but got a tuple.")
    if not isinstance(item, list):
        return operand(item, "block"), 0
    if not item:
        raise ValueError("block cannot arrange an empty list.")
    check_stack()
    arrays, depths = zip(*map(_block, item), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(f"block needs lists that are nested equally, but got the depths {depths}.")
    depth = depths[0] + 1
    rank = max(depth, *(x.ndim for x in arrays))
    members = [with_rank(x, rank) for x in promote("block", *arrays)]
    return _concatenate(members, -depth, "block"), depth


def block(arrays: Any) -> Array:
    """Assemble nested lists of blocks: the innermost lists run along the last axis."""
    return _block(arrays)[0]


def _split(function: str, ary: ArrayLike, sections: Any, axis: int) -> list[Array]:
    x = operand(ary, function)
    axis = to_axis(axis, x.ndim)
    length, use = x.shape[axis], f"the sections of {function}"
    sections = static(sections, use)
    if isinstance(sections, list | tuple | range) or np.ndim(sections):
        bounds = [0, *(static_int(cut, use) for cut in sections), length]
        if type(length) is int:
            bounds = [cut + length if cut < 0 else cut for cut in bounds]
            if bounds != sorted(bounds):
                raise ValueError(
                    f"{function} needs ascending cuts within {length}, but got {sections}."
                )
    else:
        count = int(sections)
        if count <= 0:
            raise ValueError(f"{function} needs at least one section, but got {count}.")
        size, extra = length // count, length % count
        if extra != 0 and function != "array_split":
            raise ValueError(
                f"{function} cannot cut {length} elements into {count} equal sections.\n"
                "Fix: use array_split."
            )
        bounds = [section * size + min(section, extra) for section in range(count + 1)]
    return [part(x, axis, start, stop) for start, stop in itertools.pairwise(bounds)]


def split(ary: ArrayLike, indices_or_sections: Sections, axis: int = 0) -> list[Array]:
    """Cut into a number of equal sections, or before each of a list of positions.

    >>> [piece.tolist() for piece in split(jnp.arange(5), [2])]
    [[0, 1], [2, 3, 4]]
    """
    return _split("split", ary, indices_or_sections, axis)


def array_split(ary: ArrayLike, indices_or_sections: Sections, axis: int = 0) -> list[Array]:
    """Like `split`, but the first sections may be longer by one than the rest."""
    return _split("array_split", ary, indices_or_sections, axis)


def vsplit(ary: ArrayLike, indices_or_sections: Sections) -> list[Array]:
    """`split` along axis 0."""
    return _split("vsplit", ary, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Sections) -> list[Array]:
    """`split` along axis 1, or along the only axis of a vector."""
    x = operand(ary, "hsplit")
    return _split("hsplit", x, indices_or_sections, int(x.ndim != 1))


def dsplit(ary: ArrayLike, indices_or_sections: Sections) -> list[Array]:
    """`split` along axis 2."""
    return _split("dsplit", ary, indices_or_sections, 2)


def tile(A: ArrayLike, reps: ShapeSpec) -> Array:
    """Repeat the whole array `reps` times along each axis.

    >>> tile(jnp.array([1, 2]), 2)
    Array([1, 2, 1, 2], dtype=int32)
    """
    counts = to_shape(reps, "tile")
    x = with_rank(operand(A, "tile"), len(counts))
    return tiled(x, (1,) * (x.ndim - len(counts)) + counts)


def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> list[Array]:
    """The coordinates of every point of the grid that some vectors span.

    With `indexing="xy"` the first vector runs along the columns; with "ij", along the rows.
    """
    vectors = [operand(x, "meshgrid") for x in xi]
    if not copy or indexing not in ("xy", "ij"):
        raise ValueError('meshgrid needs copy=True, and "xy" or "ij" for `indexing`.')
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(f"meshgrid needs vectors, but got {[x.shape for x in vectors]}.")
    axes = list(range(len(vectors)))
    axes[:2] = axes[:2][::-1] if indexing == "xy" else axes[:2]
    ones = (1,) * len(vectors)
    grids = [reshape(x, resized(ones, axis, x.size)) for x, axis in zip(vectors, axes, strict=True)]
    shape = broadcast_shapes(*(x.shape for x in grids))
    return grids if sparse else [broadcast(x, shape) for x in grids]
