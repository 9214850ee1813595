"""Softmax, which `random` needs as well as `nn`."""

import math
from typing import Any

from ferrax._core import Array
from ferrax._src.base.types import ArrayLike, Axes
from ferrax._src.lax.common import inexact, narrow, pick, widen
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.autodiff import stop_gradient
from ferrax._src.transforms.fused import fused


def masked(where: ArrayLike | None, x: ArrayLike, fill: float) -> Any:
    return x if where is None else jnp.where(where, x, fill)


def shifted(x: Array, axis: Axes, where: ArrayLike | None) -> Array:
    """With a greatest element of 0, so that exponentials cannot overflow."""
    logits: Array = masked(where, widen(x), -math.inf)
    peak: Array = stop_gradient(jnp.max(logits, axis, keepdims=True, initial=-math.inf))
    # A row with everything left out must not give NaN to the derivative.
    return logits - (peak if where is None else pick(peak == -math.inf, 0, peak))


@fused("axis")
def softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`. Elements outside `where` get 0.

    >>> fx.nn.softmax(jnp.array([0.0, 0.0, -jnp.inf]))
    Array([0.5, 0.5, 0. ], dtype=float32)
    """
    x = inexact(x, "softmax")
    weights = jnp.exp(shifted(x, axis, where))
    return narrow(masked(where, weights / jnp.sum(weights, axis, keepdims=True), 0), x)
