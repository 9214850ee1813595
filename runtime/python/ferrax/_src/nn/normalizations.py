"""Functions along an axis: softmax and its relatives, standardization, and one-hot codes."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from ferrax._core import Array, bind, operand, promote
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import convert, to_axis
from ferrax._src.base.strictness import check_ranks
from ferrax._src.base.types import ArrayLike, Axes, DType, DTypeLike
from ferrax._src.lax.basics import insert_axis
from ferrax._src.lax.collectives import axis_index, axis_size
from ferrax._src.lax.common import (
    INT32,
    along,
    inexact,
    narrow,
    pick,
    positions,
    static_int,
    widen,
)
from ferrax._src.numpy import api as jnp
from ferrax._src.numpy.softmax import masked, shifted
from ferrax._src.numpy.softmax import softmax as softmax
from ferrax._src.transforms.autodiff import stop_gradient
from ferrax._src.transforms.fused import fused


@fused("axis")
def log_softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """`log(softmax(x))`, without underflow. Elements outside `where` get minus infinity."""
    x = inexact(x, "log_softmax")
    logits = shifted(x, axis, where)
    total = jnp.log(jnp.sum(jnp.exp(logits), axis, keepdims=True))
    return narrow(masked(where, logits - total, -math.inf), x)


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
    check_ranks("logsumexp", a, b)
    given = promote("logsumexp", a, *([] if b is None else [b]), to="inexact")
    x, *weights = map(widen, given)
    x = masked(where, x, -math.inf)
    counted = pick(weights[0] != 0, x, -math.inf) if weights else x
    highest = stop_gradient(jnp.max(counted.real, axis, keepdims=True, initial=-math.inf))
    peak = pick(jnp.isfinite(highest), highest, 0)
    x = x - convert(peak, x.dtype, x.weak_type)
    if weights:
        # A weight of zero has its exponential as a slope, which must stay finite to add nothing.
        ceiling = math.log(dtypes.finfo(x.dtype).max) - 1
        x = pick((weights[0] != 0) | (x.real < ceiling), x, ceiling)
    terms = masked(where, jnp.exp(x) * weights[0], 0) if weights else jnp.exp(x)
    total = jnp.sum(terms, axis, keepdims=keepdims)
    # An empty sum must not give NaN to the derivative of a larger one that it is part of.
    is_empty = (highest == -math.inf).reshape(total.shape)
    log = jnp.log(pick(is_empty, 1, abs(total) if return_sign else total))
    peak = pick(is_empty, -math.inf, peak.reshape(total.shape))
    result = narrow(log + convert(peak, log.dtype, peak.weak_type), given[0])
    return (result, narrow(jnp.sign(total), given[0])) if return_sign else result


@fused("axis", "keepdims")
def logmeanexp(
    x: ArrayLike, axis: Axes = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """`log(mean(exp(x)))`, without overflow."""
    x = inexact(x, "logmeanexp")
    total: Array = logsumexp(widen(x), axis, keepdims=keepdims, where=where)
    count = jnp.sum(jnp.ones_like(x, INT32), axis, keepdims=keepdims, where=where)
    return narrow(total - jnp.log(convert(count, total.dtype)), x)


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
    """`(x - mean) / sqrt(variance + epsilon)`, by default with the statistics over `axis`. About a
    given `mean`, the algorithm "fast" takes the variance to be the mean square less `mean**2`."""
    if algorithm not in ("fast", "stable"):
        raise ValueError(f'algorithm must be "fast" or "stable", but got {algorithm!r}.')

    def average(values: Array) -> Array:
        return jnp.mean(values, axis, keepdims=True, where=where)

    x, is_given = operand(x, "standardize"), mean is not None
    given = [y for y in (x, mean, variance, epsilon) if y is not None]
    result, x = promote("standardize", *given, to="inexact")[0], widen(x)
    mean = average(x) if mean is None else widen(operand(mean, "standardize"))
    if variance is None and (algorithm == "stable" or not is_given):
        variance = average((x - mean) ** 2)
    elif variance is None:
        variance = jnp.maximum(average(x**2) - mean**2, 0)
    return narrow((x - mean) * bind("rsqrt", jnp.add(variance, epsilon)), result)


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
    labels, dtype = jnp.asarray(x), dtypes.requested(dtype, "one_hot")
    if isinstance(axis, int | np.integer):
        return _one_hot(labels, count, dtype, int(axis))
    if axis_size(axis) != count:
        raise ValueError(f"one_hot has {count} classes, but the axis {axis!r} has another size.")
    return convert(labels == axis_index(axis), dtype)
