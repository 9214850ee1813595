"""Counting elements in bins."""

import builtins
import math
from typing import Any

from ferrax._core import Array, operand, promote
from ferrax._src.array.conversion import to_array
from ferrax._src.array.narrowing import counting_dtype
from ferrax._src.array.placement import laid_out
from ferrax._src.base.shapes import convert, is_listed, reshape
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import (
    INT32,
    OutSharding,
    along,
    default_int,
    describe,
    filled,
    flat,
    inexact,
    pick,
    static,
    static_int,
    widen,
    widened,
)
from ferrax._src.numpy import arithmetic, reductions
from ferrax._src.numpy.creation import linspace
from ferrax._src.numpy.joining import stack
from ferrax._src.numpy.searching import searchsorted
from ferrax._src.transforms.fused import fused

__all__ = ["bincount", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


@fused("length")
def _tally(bins: Array, weights: Array | None, length: int) -> Array:
    """Bins past the end are dropped."""
    dtype = default_int() if weights is None else weights.dtype
    if weights is None:
        counting_dtype(bins.size, "bincount")
    return filled((length,), 0, dtype).at[bins].add(1 if weights is None else weights, mode="drop")


def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """How often each integer from 0 up occurs, or the sum of its `weights`.

    Under jit, give `length`; greater values are then dropped. Negative values count as 0.

    >>> bincount(jnp.array([0, 2, 2]))
    Array([1, 0, 2], dtype=int32)
    """
    x = operand(x, "bincount")
    x = convert(x, INT32) if x.dtype.kind == "b" else x
    if x.dtype.kind not in "iu":
        raise TypeError(f"bincount needs integers, but got {x.dtype}.")
    given = None if weights is None else operand(weights, "bincount")
    if x.ndim != 1 or (given is not None and given.shape != x.shape):
        arrays = describe(x) if given is None else describe(x, given)
        raise ValueError(f"bincount needs a vector, and weights of its shape, but got {arrays}.")
    if length is None:
        top = static(reductions.max(x, initial=0), "the size of bincount, given no `length=`")
        length = max(static_int(minlength, "bincount"), int(top) + 1 if x.size else 0)
    return laid_out(
        _tally(arithmetic.maximum(x, 0), given, static_int(length, "the `length` of bincount")),
        out_sharding,
    )


def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None
) -> Array:
    """The edges that `histogram` would use, which never depend on `weights`."""
    x = inexact(a, "histogram")
    if isinstance(bins, str):
        raise NotImplementedError(f"histogram does not support the rule {bins!r} for `bins`.")
    if is_listed(bins):
        return to_array(bins, x.dtype, "histogram")
    count = static_int(bins, "the number of bins")
    if range is None:
        range = (reductions.min(x), reductions.max(x)) if x.size else (0, 1)
    bounds = to_array(range, x.dtype, "histogram")
    if bounds.shape != (2,) or count < 1:
        raise ValueError(f"histogram needs a pair for `range` and a bin, but got {range}, {count}.")
    low, high = bounds
    margin = pick(low == high, 0.5, 0)
    edges: Array = linspace(low - margin, high + margin, count + 1, dtype=x.dtype)
    return edges


@fused("density")
def _counts(
    columns: list[Array], edges: list[Array], weights: Array | None, density: bool
) -> Array:
    shape = [len(bounds) - 1 for bounds in edges]
    cell, inside = filled((), 0, INT32), operand(True, "histogram")
    for x, bounds, size in zip(columns, edges, shape, strict=True):
        index = pick(x == bounds[-1], size, searchsorted(bounds, x, "right")) - 1
        cell, inside = cell * size + index, inside & (index >= 0) & (index < size)
    cells = math.prod(shape)
    weights = widen(weights) if density and weights is not None else weights
    counts = reshape(_tally(pick(inside, cell, cells), weights, cells + 1)[:cells], shape)
    if density:
        counts = convert(counts, widened(columns[0].dtype))
        counts = counts / reductions.sum(counts)
        for axis, bounds in enumerate(edges):
            counts = counts / along(bounds[1:] - bounds[:-1], axis, len(shape))
        return convert(counts, columns[0].dtype)
    return counts


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array]:
    """The count in each bin, as floats, and the edges. `bins` is their number or the edges.

    A bin includes its lower edge, and the last its upper edge too.

    >>> histogram(jnp.array([1, 2, 2, 5]), bins=2)[0]
    Array([3., 1.], dtype=float32)
    """
    x, *given = promote("histogram", *([a] if weights is None else [a, weights]), to="inexact")
    if given and given[0].shape != x.shape:
        raise ValueError(f"histogram needs a weight for each element: got {describe(x, *given)}.")
    edges = histogram_bin_edges(x, bins, range)
    counts = _counts([flat(x)], [edges], flat(given[0]) if given else None, bool(density))
    return convert(counts, x.dtype), edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, list[Array]]:
    """The histogram of points, one in each row, and the edges along each of their coordinates."""
    given = [sample] if weights is None else [sample, weights]
    points, *masses = promote("histogramdd", *given, to="inexact")
    if points.ndim != 2 or (masses and masses[0].shape != points.shape[:1]):
        raise ValueError(
            f"histogramdd needs a matrix and a weight per row: got {describe(points, *masses)}."
        )
    rank = points.shape[1]
    bins = bins if is_listed(bins) else [bins] * rank
    ranges = [None] * rank if range is None else range
    if len(bins) != rank or len(ranges) != rank:
        raise ValueError(f"histogramdd needs bins and a range for each of {rank} coordinates.")
    columns = [points[:, axis] for axis in builtins.range(rank)]
    edges = [histogram_bin_edges(*given) for given in zip(columns, bins, ranges, strict=True)]
    return _counts(columns, edges, masses[0] if masses else None, bool(density)), edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array, Array]:
    """The histogram of the points `(x, y)`, with `x` along the rows, and the two sets of edges."""
    if is_listed(bins) and len(bins) != 2:
        bins = [bins, bins]
    counts, edges = histogramdd(stack([x, y], 1), bins, range, weights, density)
    return counts, edges[0], edges[1]
