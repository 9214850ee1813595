"""Sorting, and finding the greatest few."""

from collections.abc import Sequence
from typing import Any, overload

from ferrax import _core
from ferrax._core import Array, bind_many
from ferrax._src.base.shapes import to_axis
from ferrax._src.base.types import ArrayLike
from ferrax._src.transforms.fused import fused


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


@fused("k", "axis", "largest")
def _extremes(operand: ArrayLike, k: int, axis: int, largest: bool) -> list[Array]:
    x = _core.operand(operand, "top_k")
    if not x.ndim:
        raise TypeError("top_k needs an array with at least one axis.")
    return bind_many("top_k", x, k=k, axis=to_axis(axis, x.ndim), largest=largest)


def top_k(operand: ArrayLike, k: int, *, axis: int = -1) -> list[Array]:
    """The `k` greatest elements along an axis, greatest first, and their positions. Of equal
    elements the earlier comes first.

    >>> lax.top_k(jnp.array([1, 9, 4, 9]), 3)
    [Array([9, 9, 4], dtype=int32), Array([1, 3, 2], dtype=int32)]
    """
    return _extremes(operand, k, axis, True)


def approx_max_k(
    operand: Array,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Array]:
    """As `top_k`. The result is exact, which meets every `recall_target`. Without
    `aggregate_to_topk` a result may hold more than `k` candidates, but here never does."""
    return _extremes(operand, k, reduction_dimension, True)


def approx_min_k(
    operand: Array,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Array]:
    """The `k` least elements and their positions. The result is exact."""
    return _extremes(operand, k, reduction_dimension, False)
