"""Reading arrays between their elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ferrax._core import Array, operand
from ferrax._src.base.types import ArrayLike
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused


def _inside(index: Array, size: int, mode: str) -> Array:
    """The element that stands in for one that may lie beyond an edge."""
    if mode == "wrap":
        return index % size
    if mode in ("constant", "nearest") or size == 1:
        return jnp.clip(index, 0, size - 1)
    repeats_edge = mode == "reflect"
    period = 2 * (size - 1 + repeats_edge)
    folded: Array = jnp.minimum(index % period, period - repeats_edge - index % period)
    return folded


def _rounded(x: Array) -> Array:
    """Halves go away from zero."""
    whole = jnp.trunc(x)
    return whole + jnp.trunc(2 * (x - whole))


def _neighbours(coordinate: Array, order: int) -> list[tuple[Array, Any]]:
    """Indices and their weights."""
    if order == 0:
        return [(_rounded(coordinate).astype("int32"), 1)]
    below = jnp.floor(coordinate)
    index, share = below.astype("int32"), coordinate - below
    return [(index, 1 - share), (index + 1, share)]


@fused("order", "mode")
def map_coordinates(
    input: ArrayLike,
    coordinates: Sequence[ArrayLike],
    order: int,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
) -> Array:
    """Read `input` at fractional places: the nearest element for `order` 0, or linearly for 1.

    Beyond the edges it is `cval`, or goes on by the mode "nearest", "wrap", "mirror" or "reflect".
    """
    x = operand(input, "map_coordinates")
    if order not in (0, 1) or mode not in ("constant", "nearest", "wrap", "mirror", "reflect"):
        raise NotImplementedError(f"map_coordinates does not support {order=} with {mode=}.")
    if len(coordinates) != x.ndim:
        raise ValueError(f"map_coordinates got {len(coordinates)} coordinates for {x.ndim} axes.")
    total: Any = 0
    for corner in itertools.product(*(_neighbours(jnp.asarray(c), order) for c in coordinates)):
        places = [_inside(i, size, mode) for (i, _), size in zip(corner, x.shape, strict=True)]
        value = x[tuple(places)]
        if mode == "constant":
            for (index, _), place in zip(corner, places, strict=True):
                value = jnp.where(index == place, value, jnp.astype(cval, x.dtype))
        total = total + value * math.prod(weight for _, weight in corner)
    return jnp.astype(_rounded(total) if x.dtype.kind in "iu" else total, x.dtype)
