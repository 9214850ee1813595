"""Sums, extremes, moments and running totals."""

import builtins
import inspect
import math
from typing import Any

import numpy as np

from ferrax._core import Array, bind, operand
from ferrax._src.array.narrowing import counting_dtype
from ferrax._src.base import dtypes
from ferrax._src.base.dtypes import requested
from ferrax._src.base.shapes import broadcast, broadcast_shapes, convert, exceeds, reshape, to_axes
from ferrax._src.base.types import ArrayLike, Axes, DTypeLike
from ferrax._src.lax.common import (
    BOOL,
    axis_or_flat,
    combine_along,
    combine_for,
    default_int,
    filled,
    identity,
    inexact_dtype,
    join,
    narrow,
    no_out,
    part,
    pick,
    real_dtype,
    resized,
    scalar,
    static,
    truth,
    widen,
    widened,
)
from ferrax._src.numpy.arithmetic import conj, real
from ferrax._src.numpy.ufuncs import alias
from ferrax._src.transforms.fused import fused

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "max", "mean", "min", "prod", "ptp", "std", "sum", "var",
]  # fmt: skip


def keep_axes(result: Array, x: Array, axes: tuple[int, ...], keepdims: bool = True) -> Array:
    """If asked, put back the axes that reducing `x` removed, at size 1."""
    if not keepdims:
        return result
    return reshape(result, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def _mask(where: ArrayLike, function: str) -> Array:
    mask = operand(where, function)
    if mask.dtype != BOOL:
        raise ValueError(f"{function} needs bools for `where`, but got {mask.dtype}.")
    return mask


def reduce(
    function: str,
    combine: str,
    x: Array,
    axis: Axes,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The reduction that all others go through. The result has the dtype of `x`, never weak."""
    axes = to_axes(static(axis, f"the `axis` of {function}"), x.ndim)
    if function.endswith(("max", "min")) and initial is None:
        if where is not None:
            raise ValueError(f"{function} has no identity, so `where` needs `initial` too.")
        if builtins.any(x.shape[axis] == 0 for axis in axes):
            raise ValueError(
                f"{function} of an empty axis has no value, and the shape is {x.shape}.\n"
                "Fix: pass `initial`."
            )
        for along in (axis for axis in axes if not exceeds(x.shape[axis], 0)):
            # A size such as `n - 1` may turn out to be 0, and then this slice is refused.
            x = join([part(x, along, 0, 1), part(x, along, 1, x.shape[along])], along)
    combine = combine_for(combine, x.dtype)
    if where is not None:
        x = pick(_mask(where, function), x, scalar(identity(combine, x.dtype), x.dtype))
    result = convert(combine_along(x, combine, axes) if axes else x, x.dtype)
    if initial is not None:
        start = scalar(initial, x.dtype)
        if start.ndim:
            raise ValueError(f"{function} needs a scalar for `initial`, but got {start.shape}.")
        result = bind(combine, start, result)
    return keep_axes(result, x, axes, keepdims)


def _check_count(a: ArrayLike, axis: Axes, dtype: DTypeLike, function: str) -> None:
    """A sum of bools is a count, which must not wrap around."""
    x = operand(a, function)
    if x.dtype == BOOL and (dtype is None or dtype is int):
        axes = to_axes(static(axis, f"the `axis` of {function}"), x.ndim or 1)
        counting_dtype(math.prod((x.shape or (1,))[axis] for axis in axes), function)


def for_totals(a: ArrayLike, dtype: DTypeLike, function: str, widen: bool = True) -> Array:
    """`a` in the dtype of its sum. Bools, and if `widen` small integers, get the default width."""
    x = operand(a, function)
    if dtype is not None:
        return convert(x, requested(dtype, function))
    if x.dtype.kind == "b" or (widen and x.dtype.kind in "iu"):
        size = builtins.max(x.dtype.itemsize, default_int().itemsize)
        return convert(x, np.dtype(f"{'u' if x.dtype.kind == 'u' else 'i'}{size}"))
    return x


@fused("axis", "dtype", "keepdims", "promote_integers")
def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """Add up the elements along `axis`, or all of them. Small integers are widened first.

    >>> sum(jnp.ones((2, 3)), axis=1)
    Array([3., 3.], dtype=float32)
    """
    no_out(out, "sum")
    _check_count(a, axis, dtype, "sum")
    x = for_totals(a, dtype, "sum", promote_integers)
    return reduce("sum", "add", x, axis, keepdims, initial, where)


@fused("axis", "dtype", "keepdims", "promote_integers")
def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """Multiply the elements along `axis`, or all of them. Small integers are widened first."""
    no_out(out, "prod")
    x = for_totals(a, dtype, "prod", promote_integers)
    return reduce("prod", "mul", x, axis, keepdims, initial, where)


@fused("axis", "keepdims")
def max(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The greatest element along `axis`, or NaN if there is one. Ties share the gradient."""
    no_out(out, "max")
    return reduce("max", "max", operand(a, "max"), axis, keepdims, initial, where)


@fused("axis", "keepdims")
def min(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The least element along `axis`, or NaN if there is one. Ties share the gradient."""
    no_out(out, "min")
    return reduce("min", "min", operand(a, "min"), axis, keepdims, initial, where)


amax = fused("axis", "keepdims")(alias("amax", inspect.unwrap(max)))
amin = fused("axis", "keepdims")(alias("amin", inspect.unwrap(min)))


@fused("axis", "keepdims")
def ptp(a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False) -> Array:
    """The range from peak to peak: the greatest element minus the least."""
    return max(a, axis, out, keepdims) - min(a, axis, out, keepdims)


@fused("axis", "keepdims")
def all(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Whether every element along `axis` is nonzero."""
    no_out(out, "all")
    return reduce("all", "min", truth(a, "all"), axis, keepdims, None, where)


@fused("axis", "keepdims")
def any(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Whether some element along `axis` is nonzero."""
    no_out(out, "any")
    return reduce("any", "max", truth(a, "any"), axis, keepdims, None, where)


@fused("axis", "keepdims")
def count_nonzero(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Array:
    """The number of elements along `axis` that are not zero."""
    return sum(truth(a, "count_nonzero"), axis, keepdims=keepdims)


def _count(x: Array, axis: Axes, keepdims: bool, where: ArrayLike | None) -> Array:
    """How many elements each result of a reduction covers, in the real dtype of `x`."""
    if where is None:
        count = math.prod(x.shape[axis] for axis in to_axes(axis, x.ndim))
        return scalar(count, real_dtype(x.dtype))
    mask = operand(where, "where")
    mask = broadcast(mask, broadcast_shapes(mask.shape, x.shape))
    return convert(sum(mask, axis, keepdims=keepdims), real_dtype(x.dtype))


def _mean(x: Array, axis: Axes, keepdims: bool, where: ArrayLike | None) -> Array:
    total = reduce("mean", "add", x, axis, keepdims, None, where)
    return total / convert(_count(x, axis, keepdims, where), x.dtype)


@fused("axis", "dtype", "keepdims")
def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """The average along `axis`, or of everything. 16-bit floats are summed as float32."""
    no_out(out, "mean")
    x = operand(a, "mean")
    dtype = requested(dtype, "mean", inexact_dtype(x.dtype))
    x = x if dtypes.is_inexact(dtype) else convert(x, dtype)
    return convert(_mean(convert(x, widened(inexact_dtype(dtype))), axis, keepdims, where), dtype)


@fused("axis", "dtype", "ddof", "keepdims")
def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: ArrayLike | None = None,
) -> Array:
    """The variance along `axis`: squared distances from the mean, summed, over `count - ddof`.

    `correction` is another name for `ddof`. Pass `mean`, with its axes kept, if it is known.
    """
    no_out(out, "var")
    if correction is not None and (isinstance(ddof, Array) or ddof != 0):
        raise ValueError("var and std take `ddof` or `correction`, but got both.")
    x = operand(a, "var")
    if x.dtype.kind == "c" and dtype is not None and np.dtype(dtype).kind != "c":
        raise ValueError(f"var cannot compute in {np.dtype(dtype)} on {x.dtype} values.")
    dtype = requested(dtype, "var", real_dtype(inexact_dtype(x.dtype)))
    x = convert(x, widened(inexact_dtype(x.dtype if x.dtype.kind == "c" else dtype)))
    centre = _mean(x, axis, True, where) if mean is None else scalar(mean, x.dtype)
    deviation = x - centre
    squares = real(deviation * conj(deviation))
    lost = scalar(ddof if correction is None else correction, squares.dtype)
    freedom = _count(x, axis, keepdims, where) - lost
    total = reduce("var", "add", squares, axis, keepdims, None, where)
    return convert(pick(freedom > 0, total / freedom, math.nan), dtype)


@fused("axis", "dtype", "ddof", "keepdims")
def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: ArrayLike | None = None,
) -> Array:
    """The standard deviation, which is the square root of `var`."""
    no_out(out, "std")
    if dtype is not None and not dtypes.is_inexact(dtypes.to_dtype(dtype)):
        raise ValueError(f"std needs a float or complex `dtype`, but got {np.dtype(dtype)}.")
    x = operand(a, "std")
    # The variance overflows half floats long before its root does.
    wide = widen(x) if dtype is None else x
    variance = var(
        wide, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction
    )
    return narrow(bind("sqrt", variance), x) if dtype is None else bind("sqrt", variance)


def _position(combine: str, a: ArrayLike, axis: int | None, out: None, keepdims: Any) -> Array:
    function = f"arg{combine}"
    no_out(out, function)
    a = operand(a, function)
    x, along = axis_or_flat(a, axis)
    if x.shape[along] == 0:
        raise ValueError(f"{function} of an empty axis has no value, and the shape is {a.shape}.")
    found = bind("arg_reduce", x, combine=combine, axis=along, dtype=default_int())
    return keep_axes(found, a, to_axes(axis, a.ndim), keepdims)


@fused("axis", "keepdims")
def argmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The first position of the greatest element along `axis`, or in the flattened array."""
    return _position("max", a, axis, out, keepdims)


@fused("axis", "keepdims")
def argmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The first position of the least element along `axis`, or in the flattened array."""
    return _position("min", a, axis, out, keepdims)


def running(combine: str, x: Array, axis: int | None) -> Array:
    x, axis = axis_or_flat(x, axis)
    combine = combine_for(combine, x.dtype)
    return convert(bind("cumulative", x, combine=combine, axis=axis, reverse=False), x.dtype)


@fused("axis", "dtype")
def cumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None
) -> Array:
    """Running sums along `axis`, or through the flattened array.

    >>> cumsum(jnp.array([1, 2, 3]))
    Array([1, 3, 6], dtype=int32)
    """
    no_out(out, "cumsum")
    _check_count(a, axis, dtype, "cumsum")
    return running("add", for_totals(a, dtype, "cumsum", widen=False), axis)


@fused("axis", "dtype")
def cumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None
) -> Array:
    """Running products along `axis`, or through the flattened array."""
    no_out(out, "cumprod")
    return running("mul", for_totals(a, dtype, "cumprod", widen=False), axis)


def _cumulative(function: str, combine: str, x: Array, axis: int | None, initial: bool) -> Array:
    if x.ndim == 0 or (axis is None and x.ndim > 1):
        raise ValueError(f"{function} needs a vector or an `axis`, but got the shape {x.shape}.")
    x, axis = axis_or_flat(x, axis)
    totals = running(combine, x, axis)
    start = filled(resized(x.shape, axis, 1), identity(combine, x.dtype), x.dtype)
    return join([start, totals], axis) if initial else totals


@fused("axis", "dtype", "include_initial")
def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Array:
    """Running sums as the Array API defines them, from a leading zero if `include_initial`."""
    name = "cumulative_sum"
    _check_count(x, axis, dtype, name)
    return _cumulative(name, "add", for_totals(x, dtype, name), axis, include_initial)


@fused("axis", "dtype", "include_initial")
def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Array:
    """Running products as the Array API defines them, from a leading one if `include_initial`."""
    name = "cumulative_prod"
    return _cumulative(name, "mul", for_totals(x, dtype, name, widen=False), axis, include_initial)
