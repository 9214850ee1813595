"""Functions along an axis: softmax and its relatives, standardization, and one-hot codes."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

import ferrax.numpy as jnp
from ferrax import _dtypes
from ferrax._autodiff import stop_gradient
from ferrax._core import Array, bind, operand, promote
from ferrax._fused import fused
from ferrax._lax.basics import insert_axis
from ferrax._lax.collectives import axis_index, axis_size
from ferrax._numpy.common import INT32, along, inexact, pick, positions, static_int
from ferrax._shapes import convert, to_axis
from ferrax._types import ArrayLike, Axes, DType, DTypeLike


def _masked(where: ArrayLike | None, x: ArrayLike, fill: float) -> Any:
    return x if where is None else jnp.where(where, x, fill)


def _shifted(function: str, x: ArrayLike, axis: Axes, where: ArrayLike | None) -> Array:
    """With a greatest element of 0, so that exponentials cannot overflow."""
    logits: Array = _masked(where, inexact(x, function), -math.inf)
    peak: Array = stop_gradient(jnp.max(logits, axis, keepdims=True, initial=-math.inf))
    # A row with everything left out must not give NaN to the derivative.
    return logits - (peak if where is None else pick(peak == -math.inf, 0, peak))


@fused("axis")
def softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`. Elements outside `where` get 0.

    >>> fx.nn.softmax(jnp.array([0.0, 0.0, -jnp.inf]))
    Array([0.5, 0.5, 0. ], dtype=float32)
    """
    weights = jnp.exp(_shifted("softmax", x, axis, where))
    result: Array = _masked(where, weights / jnp.sum(weights, axis, keepdims=True), 0)
    return result


@fused("axis")
def log_softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """`log(softmax(x))`, without underflow. Elements outside `where` get minus infinity."""
    logits = _shifted("log_softmax", x, axis, where)
    total = jnp.log(jnp.sum(jnp.exp(logits), axis, keepdims=True))
    result: Array = _masked(where, logits - total, -math.inf)
    return result


@fused("axis", "keepdims", "return_sign")
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """`log(sum(b * exp(a)))` without overflow. A negative sum gives NaN, or with `return_sign` the
    logarithm of its magnitude, and its sign."""
    x, *weights = promote("logsumexp", a, *([] if b is None else [b]), to="inexact")
    x = _masked(where, pick(weights[0] != 0, x, -math.inf) if weights else x, -math.inf)
    peak = stop_gradient(jnp.max(x.real, axis, keepdims=True, initial=-math.inf))
    peak = pick(jnp.isfinite(peak), peak, 0)
    terms = jnp.exp(x - convert(peak, x.dtype, x.weak_type))
    terms = _masked(where, terms * weights[0], 0) if weights else terms
    total = jnp.sum(terms, axis, keepdims=keepdims)
    log = jnp.log(abs(total) if return_sign else total)
    result = log + convert(peak.reshape(total.shape), log.dtype, peak.weak_type)
    return (result, jnp.sign(total)) if return_sign else result


@fused("axis", "keepdims")
def logmeanexp(
    x: ArrayLike, axis: Axes = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """`log(mean(exp(x)))`, without overflow."""
    total: Array = logsumexp(x, axis, keepdims=keepdims, where=where)
    count = jnp.sum(jnp.ones_like(x, INT32), axis, keepdims=keepdims, where=where)
    return total - jnp.log(convert(count, total.dtype))


@fused("axis", "algorithm")
def standardize(
    x: ArrayLike,
    axis: Axes = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """`(x - mean) / sqrt(variance + epsilon)`, by default with the statistics over `axis`. The
    algorithm "stable" stays accurate when the mean is far larger than the deviation."""
    if algorithm not in ("fast", "stable"):
        raise ValueError(f'algorithm must be "fast" or "stable", but got {algorithm!r}.')

    def average(values: Array) -> Array:
        return jnp.mean(values, axis, keepdims=True, where=where)

    x = operand(x, "standardize")
    mean = average(x) if mean is None else operand(mean, "standardize")
    if variance is None and algorithm == "stable":
        variance = average((x - mean) ** 2)
    elif variance is None:
        variance = jnp.maximum(average(x**2) - mean**2, 0)
    return (x - mean) * bind("rsqrt", jnp.add(variance, epsilon))


@fused("count", "dtype", "axis")
def _one_hot(x: Array, count: int, dtype: DType, axis: int) -> Array:
    axis = to_axis(axis, x.ndim + 1)
    # Narrow labels are widened, or classes beyond their range would wrap around and match.
    x = convert(x, INT32) if x.dtype.kind in "biu" and x.dtype.itemsize < 4 else x
    classes = along(positions(count, x.dtype), axis, x.ndim + 1)
    return convert(insert_axis(x, axis) == classes, dtype)


def one_hot(x: Any, num_classes: int, *, dtype: DTypeLike = None, axis: Hashable = -1) -> Array:
    """A new `axis` of zeros, with a one at each label. A label out of range gives only zeros.

    >>> fx.nn.one_hot(jnp.array([2, 5]), 3)
    Array([[0., 0., 1.],
           [0., 0., 0.]], dtype=float32)
    """
    count = static_int(num_classes, "num_classes of one_hot")
    labels, dtype = jnp.asarray(x), _dtypes.requested(dtype, "one_hot")
    if isinstance(axis, int | np.integer):
        return _one_hot(labels, count, dtype, int(axis))
    if axis_size(axis) != count:
        raise ValueError(f"one_hot has {count} classes, but the axis {axis!r} has another size.")
    return convert(labels == axis_index(axis), dtype)
