"""Sorting, and finding the greatest few."""

import math
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from ferrax import _core
from ferrax._core import Array, bind, bind_many
from ferrax._src.array.narrowing import INT32_MAX
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import (
    broadcast,
    convert,
    exceeds,
    iota,
    move_axis,
    reshape,
    slice_along,
    to_axis,
)
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.basics import cast, check_kind, insert_axis, like, signed
from ferrax._src.lax.common import INT32, pick
from ferrax._src.lax.layout import pad
from ferrax._src.lax.reductions import reduce_max, reduce_min
from ferrax._src.transforms.control_flow import scan
from ferrax._src.transforms.fused import fused

# Finding one element takes two passes, so that up to this many are found quicker than by sorting.
_MOST_BY_PASSES = 32
_BLOCK = 32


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
    if dtypes.kind(x.dtype) != "f":
        return convert(x, INT32) if x.dtype.itemsize < 4 else x
    bits = bind("bitcast", x, dtype=signed(x.dtype))
    return pick(bits < 0, bits ^ like(bits, np.iinfo(bits.dtype).max), bits)


def _by_passes(ranks: Array, k: int) -> Array:
    positions, limits = iota(INT32, ranks.shape, 1), np.iinfo(ranks.dtype)

    def find_next(last: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        rank, position = (insert_axis(x, 1) for x in last)
        remains = (ranks < rank) | ((ranks == rank) & (positions > position))
        best = reduce_max(pick(remains, ranks, like(ranks, limits.min)), [1])
        is_best = remains & (ranks == insert_axis(best, 1))
        found = reduce_min(pick(is_best, positions, ranks.shape[1]), [1])
        return (best, found), found

    rows = ranks.shape[:1]
    start = broadcast(cast(limits.max, ranks.dtype), rows), broadcast(cast(-1, INT32), rows)
    return move_axis(scan(find_next, start, length=k)[1], 0, 1)


def _by_blocks(ranks: Array, k: int) -> Array:
    """The greatest `k` lie in the `k` blocks whose maxima are greatest."""
    rows, size = ranks.shape
    count = -(-size // _BLOCK)
    least = like(ranks, np.iinfo(ranks.dtype).min)
    blocks = pad(ranks, least, [(0, 0, 0), (0, count * _BLOCK - size, 0)])
    blocks = reshape(blocks, (rows, count, _BLOCK))
    # In their own order, so that ties still go to the earlier element.
    chosen = sort(_greatest(reduce_max(blocks, [2]), k))
    row = iota(INT32, chosen.shape, 0)
    candidates = bind("gather", blocks, row, chosen, axes=[0, 1], window=[1, 1])
    found = _greatest(reshape(candidates, (rows, k * _BLOCK)), k)
    return _take_along(chosen, found // _BLOCK, 1) * _BLOCK + found % _BLOCK


def _greatest(ranks: Array, k: int) -> Array:
    """The positions of the greatest `k` in each row of a matrix."""
    size = ranks.shape[1]
    if type(size) is type(k) is int and 0 < 2 * k * _BLOCK <= size:
        return _by_blocks(ranks, k)
    if type(size) is type(k) is int and 0 < k <= min(_MOST_BY_PASSES, size // 4):
        return _by_passes(ranks, k)
    _, order = sort_key_val(~ranks, iota(INT32, ranks.shape, 1))
    return slice_along(order, 1, 0, k)


def _take_along(x: Array, indices: Array, axis: int) -> Array:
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
    if exceeds(0, k) or exceeds(k, x.shape[axis]):
        raise ValueError(f"top_k cannot take k={k} elements from axis {axis} of {x.aval}.")
    ranks = move_axis(~_ranks(x) if least else _ranks(x), axis, x.ndim - 1)
    *rows, size = ranks.shape
    if exceeds(size - 1, INT32_MAX):
        raise OverflowError(
            f"top_k gives int32 positions, which an axis of size {size} does not fit.\n"
            "Fix: take the greatest of each part, and then of those."
        )
    found = _greatest(reshape(convert(ranks, ranks.dtype), (math.prod(rows), size)), k)
    indices = move_axis(reshape(found, (*rows, k)), x.ndim - 1, axis)
    return [_take_along(x, indices, axis), indices]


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
