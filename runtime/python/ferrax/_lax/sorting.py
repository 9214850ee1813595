"""Sorting, and finding the greatest few."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from ferrax import _core, _dtypes
from ferrax._control import scan
from ferrax._core import Array, bind, bind_many
from ferrax._fused import fused
from ferrax._lax.basics import cast, check_kind, insert_axis, like, signed
from ferrax._numpy.common import INT32, pick
from ferrax._shapes import broadcast, convert, iota, move_axis, reshape, slice_along, to_axis
from ferrax._types import ArrayLike

# Finding one element takes two passes, so that up to this many are found quicker than by sorting.
_MOST_BY_PASSES = 32


@overload
def sort(
    operand: Array, dimension: int = -1, is_stable: bool = True, num_keys: int = 1
) -> Array: ...
@overload
def sort(
    operand: Sequence[Array], dimension: int = -1, is_stable: bool = True, num_keys: int = 1
) -> tuple[Array, ...]: ...
def sort(operand: Any, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Any:
    """Sort along an axis, ascending, stably and with NaN last. Several arrays are reordered
    together, by the first `num_keys` of them in turn.

    >>> lax.sort((jnp.array([3, 1, 2]), jnp.arange(3)))
    (Array([1, 2, 3], dtype=int32), Array([1, 2, 0], dtype=int32))
    """
    if not isinstance(operand, Sequence):
        return sort([operand], dimension, is_stable, num_keys)[0]
    if not operand:
        raise TypeError("sort needs at least one array.")
    axis = to_axis(dimension, _core.operand(operand[0], "sort").ndim)
    return tuple(bind_many("sort", *operand, axis=axis, keys=num_keys))


def sort_key_val(
    keys: Array, values: Array, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    """Sort `keys` along an axis, and reorder `values` with them."""
    keys, values = sort((keys, values), dimension, is_stable)
    return keys, values


def _ranks(x: Array) -> Array:
    """Integers in the order of `x`, where -0 is below +0 and NaN is beyond infinity."""
    if _dtypes.kind(x.dtype) != "f":
        return convert(x, INT32) if x.dtype.itemsize < 4 else x
    bits = bind("bitcast", x, dtype=signed(x.dtype))
    return pick(bits < 0, bits ^ like(bits, np.iinfo(bits.dtype).max), bits)


def _greatest_by_passes(ranks: Array, k: int, axis: int) -> Array:
    positions, limits = iota(INT32, ranks.shape, axis), np.iinfo(ranks.dtype)

    def along(combine: str, x: Array) -> Array:
        return bind("reduce", x, combine=combine, axes=[axis])

    def find_next(last: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        rank, position = (insert_axis(x, axis) for x in last)
        remains = (ranks < rank) | ((ranks == rank) & (positions > position))
        best = along("max", pick(remains, ranks, like(ranks, limits.min)))
        is_best = remains & (ranks == insert_axis(best, axis))
        found = along("min", pick(is_best, positions, ranks.shape[axis]))
        return (best, found), found

    rows = ranks.shape[:axis] + ranks.shape[axis + 1 :]
    start = broadcast(cast(limits.max, ranks.dtype), rows), broadcast(cast(-1, INT32), rows)
    return move_axis(scan(find_next, start, length=k)[1], 0, axis)


def take_along(x: Array, indices: Array, axis: int) -> Array:
    """The elements at `indices` along `axis`. Other axes of the two arrays correspond."""
    axes = range(x.ndim)
    places = [indices if other == axis else iota(INT32, indices.shape, other) for other in axes]
    return reshape(bind("gather", x, *places, axes=list(axes), window=[1] * x.ndim), indices.shape)


@fused("k", "axis", "least")
def _extremes(operand: ArrayLike, k: int, axis: int, least: bool) -> list[Array]:
    x = _core.operand(operand, "top_k")
    check_kind("top_k", x, "biuf", "real numbers")
    if not x.ndim:
        raise TypeError("top_k needs an array with at least one axis.")
    axis = to_axis(axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"top_k cannot take k={k} elements from axis {axis} of {x.aval}.")
    ranks = ~_ranks(x) if least else _ranks(x)
    if 0 < k <= min(_MOST_BY_PASSES, x.shape[axis] // 4):
        indices = _greatest_by_passes(convert(ranks, ranks.dtype), k, axis)
    else:
        _, order = sort_key_val(~ranks, iota(INT32, x.shape, axis), axis)
        indices = slice_along(order, axis, 0, k)
    return [take_along(x, indices, axis), indices]


def top_k(operand: ArrayLike, k: int, *, axis: int = -1) -> list[Array]:
    """The `k` greatest elements along an axis, greatest first, and their positions. Of equal
    elements the earlier comes first.

    >>> lax.top_k(jnp.array([1, 9, 4, 9]), 3)
    [Array([9, 9, 4], dtype=int32), Array([1, 3, 2], dtype=int32)]
    """
    return _extremes(operand, k, axis, False)


def approx_max_k(
    operand: Array,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Array]:
    """As `top_k`. The result is exact, which meets every `recall_target`."""
    _check_aggregated("approx_max_k", aggregate_to_topk)
    return _extremes(operand, k, reduction_dimension, False)


def approx_min_k(
    operand: Array,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Array]:
    """The `k` least elements and their positions. The result is exact."""
    _check_aggregated("approx_min_k", aggregate_to_topk)
    return _extremes(operand, k, reduction_dimension, True)


def _check_aggregated(function: str, aggregate_to_topk: bool) -> None:
    if not aggregate_to_topk:
        raise NotImplementedError(f"{function} does not support aggregate_to_topk=False.")
