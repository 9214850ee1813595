"""Distinct elements, and operations on arrays as sets.

The length of each result depends on the data, so under jit it must be given as `size`.
"""

import math
from typing import Any, NamedTuple

from ferrax._core import Array, operand, promote
from ferrax._src.base.shapes import broadcast, exceeds, move_axis, reshape
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import (
    BOOL,
    along,
    axis_or_flat,
    default_int,
    filled,
    flat,
    join,
    pick,
    positions,
    scalar,
)
from ferrax._src.naming import stored
from ferrax._src.numpy import reductions
from ferrax._src.numpy.joining import concatenate
from ferrax._src.numpy.searching import result_size, searchsorted, true_positions
from ferrax._src.numpy.sorting import lexsort, sort, with_order
from ferrax._src.transforms.fused import fused

__all__ = [
    "intersect1d", "isin", "setdiff1d", "setxor1d", "union1d", "unique", "unique_all",
    "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip

# Up to this many candidates, comparing with each is quicker than sorting them.
_FEW = 32


@stored
class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


@stored
class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


@stored
class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


@fused("equal_nan")
def _runs(x: Array, equal_nan: bool = True) -> tuple[Array, Array, Array]:
    """The slices of `x` in order, where they came from, and which start a run of equal ones."""
    count, width = x.shape[0], math.prod(x.shape[1:])
    # Complex numbers with one part NaN would be sorted by the other part, and so apart.
    x = pick(x != x, math.nan, x) if x.dtype.kind == "c" else x
    if x.ndim == 1:
        ordered, order = with_order(x)
    else:
        keys = reshape(x, (count, width)).T[::-1]
        order = lexsort(keys) if width else positions(count)
        ordered = x[order]
    before, after = ordered[:-1], ordered[1:]
    differs = before != after
    if equal_nan:
        differs &= (before == before) | (after == after)
    starts = reductions.any(differs, tuple(range(1, x.ndim)))
    return ordered, order, join([filled((int(count != 0),), True, BOOL), starts])


def _gathered(x: Array, found: Array, valid: Array, fill_value: Any = None) -> Array:
    """`x[found]`, padded where not `valid` with `fill_value`, or else the first one, or 0."""
    padding = scalar(0 if fill_value is None else fill_value, x.dtype)
    if x.shape[0] == 0:
        return broadcast(padding, (found.size, *x.shape[1:]))
    chosen, valid = x[found], along(valid, 0, x.ndim)
    padding = pick(valid[:1], chosen[:1], padding) if fill_value is None else padding
    return pick(valid, chosen, padding)


def _kept(x: Array, mask: Array, size: int | None, fill_value: Any, function: str) -> Array:
    return _gathered(x, *true_positions(mask, result_size(mask, size, function)), fill_value)


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    """The distinct elements in order, or the distinct slices along `axis`.

    On request also: where each first appears, which of them each input is, and their counts.
    Under jit, give their number as `size`; they are padded with `fill_value`, or the least.

    >>> unique(jnp.array([3, 1, 3]), return_counts=True)
    (Array([1, 3], dtype=int32), Array([1, 2], dtype=int32))
    """
    whole = operand(ar, "unique")
    x, dimension = axis_or_flat(whole, axis)
    length = x.shape[dimension]
    ordered, order, starts = _runs(move_axis(x, dimension, 0), equal_nan)
    count = result_size(starts, size, "unique")
    if length == 0 and count and fill_value is None:
        raise ValueError("unique of an empty array needs a `fill_value` to reach `size`.")
    found, valid = true_positions(starts, count)
    results = [move_axis(_gathered(ordered, found, valid, fill_value), 0, dimension)]
    if return_index:
        results.append(_gathered(order, found, valid))
    if return_inverse:
        ranks = reductions.cumsum(starts) - 1
        inverse = filled((length,), 0, default_int()).at[order].set(ranks, unique_indices=True)
        results.append(reshape(inverse, whole.shape) if axis is None else inverse)
    if return_counts:
        found, valid = true_positions(starts, count + 1)
        bounds = pick(valid, found, length)
        results.append(bounds[1:] - bounds[:-1])
    return tuple(results) if len(results) > 1 else results[0]


def unique_all(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueAllResult:
    """Everything that `unique` can return, by name. Each NaN is distinct."""
    options: Any = {"equal_nan": False, "size": size, "fill_value": fill_value}
    return UniqueAllResult(*unique(x, True, True, True, **options))


def unique_counts(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueCountsResult:
    """The distinct `values` and their `counts`. Each NaN is distinct."""
    options: Any = {"equal_nan": False, "size": size, "fill_value": fill_value}
    return UniqueCountsResult(*unique(x, return_counts=True, **options))


def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueInverseResult:
    """The distinct `values`, and the `inverse_indices` that rebuild `x`. Each NaN is distinct."""
    options: Any = {"equal_nan": False, "size": size, "fill_value": fill_value}
    return UniqueInverseResult(*unique(x, return_inverse=True, **options))


def unique_values(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """The distinct elements in order. Each NaN is distinct."""
    values: Array = unique(x, equal_nan=False, size=size, fill_value=fill_value)
    return values


@fused("assume_unique", "invert", "method")
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> Array:
    """Whether each element is among `test_elements`, or with `invert` whether it is not."""
    if method not in ("auto", "compare_all", "binary_search", "sort"):
        raise ValueError(f"isin has no method {method!r}.")
    x, candidates = promote("isin", element, test_elements)
    candidates = flat(candidates)
    if exceeds(_FEW + 1, candidates.size) or method == "compare_all":
        found = reductions.any(along(candidates, 0, x.ndim + 1) == x[None], 0)
    else:
        candidates = sort(candidates)
        found = candidates.at[searchsorted(candidates, x)].get(mode="clip") == x
    return ~found if invert else found


def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """The distinct elements of either array, in order. For `size`, see `unique`."""
    values: Array = unique(concatenate([ar1, ar2], None), size=size, fill_value=fill_value)
    return values


def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Any:
    """The distinct elements of both arrays, in order, and on request where each first appears
    in the two. For `size`, see `unique`."""
    a, b = map(flat, promote("intersect1d", ar1, ar2))
    ordered, order, starts = _runs(a)
    shared = starts & isin(ordered, b)
    found, valid = true_positions(shared, result_size(shared, size, "intersect1d"))
    values = _gathered(ordered, found, valid, fill_value)
    if not return_indices:
        return values
    other, other_order = with_order(b)
    in_other = _gathered(other_order, searchsorted(other, values), valid, b.size)
    return values, _gathered(order, found, valid, a.size), in_other


def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The distinct elements of `ar1` that are not in `ar2`: sorted, unless `assume_unique`.

    With `size` they are padded with `fill_value`, or zero."""
    x = flat(operand(ar1, "setdiff1d"))
    x, _, starts = (x, None, True) if assume_unique else _runs(x)
    fill_value = 0 if fill_value is None else fill_value
    return _kept(x, isin(x, ar2, invert=True) & starts, size, fill_value, "setdiff1d")


def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The distinct elements that are in exactly one of the arrays. For `size`, see `unique`."""
    ordered, _, starts = _runs(concatenate([ar1, ar2], None), not assume_unique)
    if assume_unique:
        # Whatever comes twice is then in both.
        shared = join([~starts[1:], filled((min(starts.size, 1),), False, BOOL)])
    else:
        shared = isin(ordered, ar1) & isin(ordered, ar2)
    return _kept(ordered, starts & ~shared, size, fill_value, "setxor1d")
