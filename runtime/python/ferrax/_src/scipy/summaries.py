"""Statistics of samples."""

import math
from typing import NamedTuple

from ferrax._core import Array, bind, bind_many, operand
from ferrax._src.base.shapes import iota
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import (
    axis_or_flat,
    default_float,
    default_int,
    inexact,
    narrow,
    resized,
    widen,
)
from ferrax._src.linalg.common import choose
from ferrax._src.naming import stored
from ferrax._src.numpy import api as jnp
from ferrax._src.numpy.sorting import with_order
from ferrax._src.transforms.fused import fused


@stored
class ModeResult(NamedTuple):
    mode: Array
    count: Array  # type: ignore[assignment]


def _check_policy(function: str, policy: str, supported: tuple[str, ...]) -> None:
    choose(function, "nan_policy", policy, ("propagate", "omit", "raise"))
    if policy not in supported:
        raise NotImplementedError(f"{function} does not support nan_policy={policy!r}.")


def _runs(x: Array, axis: int) -> tuple[Array, Array, Array, Array]:
    """Sorted values, their places in `x`, and where each one's run of equals starts and ends."""
    places = iota(default_int(), x.shape, axis)
    values, order = with_order(x, axis)
    size = x.shape[axis]

    def differs(shift: int) -> Array:
        other = jnp.roll(values, shift, axis)
        return (values != other) & ~(jnp.isnan(values) & jnp.isnan(other))

    starts, ends = jnp.where(differs(1), places, 0), jnp.where(differs(-1), places + 1, size)
    first = bind("cumulative", starts, axis=axis, combine="max", reverse=False)
    return values, order, first, bind("cumulative", ends, axis=axis, combine="min", reverse=True)


@fused("axis", "nan_policy", "keepdims")
def mode(
    a: ArrayLike, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> ModeResult:
    """The commonest value along an axis, the least if several tie, and how often it occurs.

    Of no values, that is NaN and 0."""
    _check_policy("mode", nan_policy, ("propagate",))
    whole = jnp.atleast_1d(operand(a, "mode"))
    x, along = axis_or_flat(whole, axis)
    if x.shape[along] == 0:
        found = [jnp.full(resized(x.shape, along), y, default_float()) for y in (math.nan, 0)]
    else:
        values, _, first, end = _runs(x, along)
        best = jnp.argmax(end - first, along, keepdims=True)
        found = [jnp.take_along_axis(y, best, along).squeeze(along) for y in (values, end - first)]
    kept = tuple(range(whole.ndim)) if axis is None else along
    return ModeResult(*(jnp.expand_dims(y, kept) if keepdims else y for y in found))


@fused("method", "axis", "nan_policy")
def rankdata(
    a: ArrayLike, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> Array:
    """The rank of each element, from 1. Ties get their "average", "min" or "max" rank, one "dense"
    rank, or "ordinal" ranks in turn."""
    _check_policy("rankdata", nan_policy, ("propagate",))
    choose("rankdata", "method", method, ("average", "min", "max", "dense", "ordinal"))
    x, along = axis_or_flat(operand(a, "rankdata"), axis)
    _, order, first, end = _runs(x, along)
    places = iota(default_int(), x.shape, along)
    ranks = {
        "average": (first + 1 + end) / 2,
        "min": first + 1,
        "max": end,
        "dense": jnp.cumsum(first == places, along),
        "ordinal": places + 1,
    }[method]
    _, unsorted = bind_many("sort", order, ranks.astype(default_float()), axis=along, keys=1)
    return jnp.where(jnp.any(jnp.isnan(x), along, keepdims=True), math.nan, unsorted)


@fused("axis", "ddof", "nan_policy", "keepdims")
def sem(
    a: ArrayLike,
    axis: int | None = 0,
    ddof: int = 1,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    """The standard error of the mean. With `nan_policy="omit"`, NaN is left out."""
    _check_policy("sem", nan_policy, ("propagate", "omit"))
    x = inexact(a, "sem")
    counted = ~jnp.isnan(x) if nan_policy == "omit" else jnp.ones(x.shape, bool)
    spread = jnp.std(widen(x), axis, ddof=ddof, keepdims=keepdims, where=counted)
    return narrow(spread / jnp.sqrt(jnp.sum(counted, axis, spread.dtype, keepdims=keepdims)), x)
