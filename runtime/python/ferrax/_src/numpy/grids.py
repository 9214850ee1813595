"""Grids of coordinates, geometric ranges, and the objects that build arrays from slices."""

from collections.abc import Sequence
from typing import Any

from numpy import index_exp as _index_exp
from numpy import s_ as _s

from ferrax._core import Array, bind, operand, promote
from ferrax._src.array.conversion import to_array
from ferrax._src.base.dtypes import requested, result_type
from ferrax._src.base.shapes import broadcast, convert, to_shape
from ferrax._src.base.types import ArrayLike, DTypeLike
from ferrax._src.lax.common import (
    along,
    default_int,
    inexact_dtype,
    positions,
    static,
    with_rank,
)
from ferrax._src.naming import stored
from ferrax._src.numpy.creation import arange, linspace
from ferrax._src.numpy.joining import concatenate, meshgrid, stack
from ferrax._src.numpy.shaping import expand_dims, moveaxis
from ferrax._src.numpy.transcendental import log10

__all__ = [
    "c_", "geomspace", "index_exp", "indices", "ix_", "logspace", "mgrid", "ogrid", "r_", "s_",
]  # fmt: skip

s_ = _s
index_exp = _index_exp


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    """`base` to the power of each point of `linspace(start, stop, num)`."""
    start, stop = operand(start, "logspace"), operand(stop, "logspace")
    dtype = requested(dtype, "logspace", inexact_dtype(result_type(start, stop)))
    exponents = linspace(start, stop, num, endpoint, dtype=inexact_dtype(dtype), axis=axis)
    return convert(operand(base, "logspace") ** exponents, dtype)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    """`num` points from `start` to `stop`, each a fixed multiple of the one before."""
    start, stop = promote("geomspace", start, stop, to="inexact")
    dtype = requested(dtype, "geomspace", start.dtype)
    start, stop = (convert(x, inexact_dtype(dtype)) for x in (start, stop))
    sign = bind("sign", start)
    points = sign * logspace(log10(start / sign), log10(stop / sign), num, endpoint)
    return convert(moveaxis(points, 0, axis), dtype)


def indices(dimensions: Sequence[int], dtype: DTypeLike = None, sparse: bool = False) -> Any:
    """Each element's index along each axis: stacked, or if `sparse` left to broadcast."""
    shape, dtype = to_shape(dimensions, "indices"), requested(dtype, "indices", int)
    lines = [along(positions(size, dtype), axis, len(shape)) for axis, size in enumerate(shape)]
    if sparse:
        return tuple(lines)
    return stack([broadcast(line, shape) for line in lines]) if shape else positions(0, dtype)


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """Vectors of indices, each along its own axis, so that together they pick a sub-block."""
    vectors = [operand(x, "ix_") for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(f"ix_ needs vectors, but got the shapes {[x.shape for x in vectors]}.")
    if any(x.dtype.kind == "b" for x in vectors):
        raise NotImplementedError("ix_ does not support masks.\nFix: use jnp.flatnonzero(mask).")
    vectors = [x if x.size else convert(x, default_int()) for x in vectors]
    return tuple(along(x, axis, len(vectors)) for axis, x in enumerate(vectors))


def _range(piece: slice) -> Array:
    start, stop, step = (static(x, "a grid's slice") for x in (piece.start, piece.stop, piece.step))
    if isinstance(step, complex):
        points: Array = linspace(start or 0, stop, int(abs(step)))
        return points
    return arange(start or 0, stop, step or 1)


@stored
class Grid:
    """`mgrid[a:b:step, ...]` stacks the coordinates of a grid, and `ogrid` lets them broadcast.

    An imaginary step such as `5j` asks for that many points, with `b` included.

    >>> jnp.mgrid[0:1:3j]
    Array([0. , 0.5, 1. ], dtype=float32)
    """

    def __init__(self, *, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _range(key)
        if not key:
            return [] if self._sparse else arange(0)
        grids = meshgrid(*promote("a grid", *map(_range, key)), sparse=self._sparse, indexing="ij")
        return grids if self._sparse else stack(grids)


mgrid = Grid(sparse=False)
ogrid = Grid(sparse=True)


@stored
class Concatenator:
    """`r_[...]` joins arrays, numbers and slices end to end, and `c_[...]` joins them as columns.

    A leading string "axis,rank,position" chooses the axis to join along, the least rank, and where
    the axes of smaller pieces go. "r" or "c" makes a vector result a row or a column.

    >>> jnp.r_[0:3, 9]
    Array([0, 1, 2, 9], dtype=int32)
    """

    def __init__(self, axis: int, rank: int, position: int) -> None:
        self._defaults = (axis, rank, position)

    def __getitem__(self, key: Any) -> Array:
        pieces = list(key) if isinstance(key, tuple) else [key]
        directive = pieces.pop(0) if pieces and isinstance(pieces[0], str) else ""
        given = [] if directive in ("", "r", "c") else [int(n) for n in directive.split(",")]
        axis, rank, position = (*given, *self._defaults[len(given) :])
        arrays = []
        for piece in pieces:
            if isinstance(piece, str):
                raise ValueError(f"a string such as {piece!r} must come first.")
            x = _range(piece) if isinstance(piece, slice) else to_array(piece, None, "r_ or c_")
            if x.ndim < rank:
                before = position % (rank - x.ndim + 1)
                x = with_rank(x, x.ndim + before)
                x = expand_dims(x, tuple(range(x.ndim, rank)))
            arrays.append(x)
        result = concatenate(arrays, axis)
        is_matrix = directive in ("r", "c") and result.ndim == 1
        return expand_dims(result, int(directive == "c")) if is_matrix else result


r_ = Concatenator(axis=0, rank=1, position=-1)
c_ = Concatenator(axis=-1, rank=2, position=0)
