"""Functions that skip or replace NaN."""

import math
from typing import Any

from ferrax._core import Array, operand, promote
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.strictness import check_ranks
from ferrax._src.base.types import ArrayLike, Axes, DTypeLike
from ferrax._src.lax.common import kind, limits, pick, refuse_complex, scalar
from ferrax._src.numpy import arithmetic, reductions
from ferrax._src.numpy.logic import isnan
from ferrax._src.transforms.fused import fused

__all__ = [
    "fmax", "fmin", "heaviside", "nan_to_num", "nanargmax", "nanargmin", "nancumprod", "nancumsum",
    "nanmax", "nanmean", "nanmin", "nanprod", "nanstd", "nansum", "nanvar",
]  # fmt: skip


def _replaced(a: ArrayLike, value: float, function: str) -> Array:
    x = operand(a, function)
    if kind(x) not in "fc":
        return x
    least, greatest = limits(x.dtype)
    return pick(isnan(x), min(max(value, least), greatest), x)


def _counted(a: ArrayLike, where: ArrayLike | None) -> Array:
    return ~isnan(a) if where is None else ~isnan(a) & where


@fused("copy")
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """Replace NaN with `nan`, and then infinities with the given or the largest finite numbers.

    So an infinite `nan` is replaced in turn, as in JAX. NumPy leaves it.
    """

    def finite(part: Array) -> Array:
        largest = float(finfo(part.dtype).max)
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        part = pick(isnan(part), scalar(nan, part.dtype), part)
        part = pick(part == math.inf, scalar(high, part.dtype), part)
        return pick(part == -math.inf, scalar(low, part.dtype), part)

    x = operand(x, "nan_to_num")
    return arithmetic.on_parts(finite, x) if kind(x) in "fc" else x


@fused()
def fmax(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greater of each pair, or the one that is not NaN."""
    check_ranks("fmax", x1, x2)
    x1, x2 = promote("fmax", x1, x2)
    return pick((x1 > x2) | isnan(x2), x1, x2)


@fused()
def fmin(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The lesser of each pair, or the one that is not NaN."""
    check_ranks("fmin", x1, x2)
    x1, x2 = promote("fmin", x1, x2)
    return pick((x1 < x2) | isnan(x2), x1, x2)


@fused()
def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    x1, x2 = promote("heaviside", x1, x2, to="inexact")
    refuse_complex("heaviside", x1)
    return pick(x1 < 0, 0, pick(x1 > 0, 1, pick(isnan(x1), x1, x2)))


@fused("axis", "dtype", "keepdims")
def nansum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """`sum`, with NaN counted as 0."""
    return reductions.sum(_replaced(a, 0, "nansum"), axis, dtype, out, keepdims, initial, where)


@fused("axis", "dtype", "keepdims")
def nanprod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """`prod`, with NaN counted as 1."""
    return reductions.prod(_replaced(a, 1, "nanprod"), axis, dtype, out, keepdims, initial, where)


def _unless_all_nan(result: Array, a: ArrayLike, axis: Axes, keepdims: Any, marker: float) -> Array:
    if kind(operand(a, "a reduction")) not in "fc":
        return result
    return pick(reductions.all(isnan(a), axis, keepdims=keepdims), marker, result)


@fused("axis", "keepdims")
def nanmax(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The greatest element that is not NaN, or NaN if there is none."""
    result = reductions.max(_replaced(a, -math.inf, "nanmax"), axis, out, keepdims, initial, where)
    return _unless_all_nan(result, a, axis, keepdims, math.nan) if initial is None else result


@fused("axis", "keepdims")
def nanmin(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The least element that is not NaN, or NaN if there is none."""
    result = reductions.min(_replaced(a, math.inf, "nanmin"), axis, out, keepdims, initial, where)
    return _unless_all_nan(result, a, axis, keepdims, math.nan) if initial is None else result


@fused("axis", "keepdims")
def nanargmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The position of the greatest element that is not NaN, or -1 if there is none."""
    result = reductions.argmax(_replaced(a, -math.inf, "nanargmax"), axis, out, keepdims)
    return _unless_all_nan(result, a, axis, keepdims, -1)


@fused("axis", "keepdims")
def nanargmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The position of the least element that is not NaN, or -1 if there is none."""
    result = reductions.argmin(_replaced(a, math.inf, "nanargmin"), axis, out, keepdims)
    return _unless_all_nan(result, a, axis, keepdims, -1)


@fused("axis", "dtype")
def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None
) -> Array:
    """`cumsum`, with NaN counted as 0."""
    return reductions.cumsum(_replaced(a, 0, "nancumsum"), axis, dtype, out)


@fused("axis", "dtype")
def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None
) -> Array:
    """`cumprod`, with NaN counted as 1."""
    return reductions.cumprod(_replaced(a, 1, "nancumprod"), axis, dtype, out)


@fused("axis", "dtype", "keepdims")
def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """The mean of the elements that are not NaN."""
    return reductions.mean(a, axis, dtype, out, keepdims, where=_counted(a, where))


@fused("axis", "dtype", "keepdims")
def nanvar(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Array:
    """The variance of the elements that are not NaN."""
    # Masking alone would leave NaN in the gradient.
    x, counted = _replaced(a, 0, "nanvar"), _counted(a, where)
    return reductions.var(x, axis, dtype, out, ddof, keepdims, where=counted, mean=mean)


@fused("axis", "dtype", "keepdims")
def nanstd(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Array:
    """The standard deviation of the elements that are not NaN."""
    x, counted = _replaced(a, 0, "nanstd"), _counted(a, where)
    return reductions.std(x, axis, dtype, out, ddof, keepdims, where=counted, mean=mean)
