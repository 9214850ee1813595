"""Quantiles, weighted averages and covariance."""

import math
from collections.abc import Callable
from typing import Any

from ferrax._core import Array, bind, bind_many, operand, promote
from ferrax._src.array.placement import laid_out
from ferrax._src.base.dtypes import is_inexact, requested
from ferrax._src.base.shapes import broadcast, convert, reshape, to_axes
from ferrax._src.base.types import ArrayLike, Axes, DTypeLike
from ferrax._src.lax.common import (
    INT32,
    OutSharding,
    describe,
    filled,
    inexact,
    join,
    named,
    narrow,
    pick,
    refuse_complex,
    scalar,
    widen,
    widened,
    with_rank,
)
from ferrax._src.numpy import arithmetic, reductions
from ferrax._src.numpy.logic import isnan
from ferrax._src.numpy.matrices import diagonal
from ferrax._src.numpy.selection import take_along_axis
from ferrax._src.numpy.shaping import broadcast_to, expand_dims, moveaxis, squeeze
from ferrax._src.numpy.sorting import sort
from ferrax._src.transforms.fused import fused

__all__ = [
    "average", "corrcoef", "cov", "median", "nanmedian", "nanpercentile", "nanquantile",
    "percentile", "quantile",
]  # fmt: skip

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf")


def _weights_for(x: Array, weights: Array, axis: Axes, function: str) -> Array:
    """Weights of the shape of `x`, from those or from ones that cover only `axis`."""
    if weights.shape == x.shape:
        return weights
    axes = to_axes(axis, x.ndim)
    if axis is None or weights.shape != tuple(x.shape[axis] for axis in axes):
        raise ValueError(
            f"{function} needs weights shaped like the array or like its `axis`, "
            f"but got {describe(x, weights)} with axis={axis}."
        )
    spread = moveaxis(with_rank(weights, x.ndim), tuple(range(-len(axes), 0)), axes)
    return broadcast_to(spread, x.shape)


def _rows(x: Array, axes: tuple[int, ...]) -> Array:
    """With `axes` merged into one last axis."""
    x = moveaxis(x, axes, tuple(range(-len(axes), 0)))
    kept = x.ndim - len(axes)
    return reshape(x, (*x.shape[:kept], math.prod(x.shape[kept:])))


def _by_rank(ordered: Array, count: Array, q: Array, method: str) -> Array:
    """The quantiles `q` of the first `count` elements of sorted rows."""

    def element(rank: Array) -> Array:
        index = convert(arithmetic.clip(rank, 0, arithmetic.maximum(count - 1, 0)), INT32)
        return take_along_axis(ordered, index, -1, "clip")

    if method == "inverted_cdf":
        return element(bind("ceil", q * count) - 1)
    rank = q * (count - 1)
    low, high = element(bind("floor", rank)), element(bind("ceil", rank))
    fraction = rank - bind("floor", rank)
    if method == "linear":
        return low * (1 - fraction) + high * fraction
    if method == "midpoint":
        return (low + high) * 0.5
    return {"lower": low, "higher": high, "nearest": pick(fraction <= 0.5, low, high)}[method]


def _by_weight(rows: Array, weights: Array, q: Array) -> Array:
    ordered, weights = bind_many("sort", rows, weights, axis=rows.ndim - 1, keys=1)
    running = reductions.cumsum(pick(isnan(ordered), 0, weights), -1)
    target = (q * running[..., -1:])[..., None]
    index = reductions.sum((running[..., None, :] < target) | (running[..., None, :] == 0), -1)
    is_valid = reductions.all(weights >= 0, -1, keepdims=True)
    return pick(is_valid, take_along_axis(ordered, index, -1, "clip"), math.nan)


@fused("function", "axis", "method", "keepdims")
def _quantile(
    function: str,
    a: Array,
    q: Array,
    axis: Axes,
    method: str,
    keepdims: bool,
    weights: Array | None,
) -> Array:
    x, q = inexact(a, function), inexact(q, function)
    refuse_complex(function, x, q, error=ValueError)
    if method not in _METHODS or q.ndim > 1:
        raise ValueError(
            f"{function} needs a scalar or a vector for `q` and a method among {_METHODS}, "
            f"but got the shape {q.shape} and {method!r}."
        )
    axes = to_axes(axis, x.ndim)
    rows = convert(_rows(x, axes), widened(x.dtype))
    levels = convert(with_rank(q, 1), widened(q.dtype))
    levels = levels / 100 if "percentile" in function else levels
    if rows.shape[-1] == 0:
        result = filled((*rows.shape[:-1], q.size), math.nan, x.dtype)
    elif weights is None:
        count = reductions.sum(~isnan(rows), -1, levels.dtype, keepdims=True)
        result = _by_rank(sort(rows), count, levels, method)
    elif method == "inverted_cdf":
        spread = _weights_for(x, inexact(weights, function), axis, function)
        result = _by_weight(rows, _rows(spread, axes), levels)
    else:
        raise NotImplementedError(f'{function} supports weights only with method="inverted_cdf".')
    if not function.startswith("nan"):
        result = pick(reductions.any(isnan(rows), -1, keepdims=True), math.nan, result)
    result = moveaxis(convert(result, x.dtype), -1, 0)
    result = expand_dims(result, [axis + 1 for axis in axes]) if keepdims else result
    return result if q.ndim else result[0]


def _check_unwritten(out: None, overwrite_input: bool, function: str) -> None:
    if out is not None or overwrite_input:
        raise ValueError(f"{function} supports neither `out` nor `overwrite_input`.")


def _quantile_function(name: str, doc: str) -> Callable[..., Array]:
    def function(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
        out_sharding: OutSharding = None,
    ) -> Array:
        _check_unwritten(out, overwrite_input, name)
        given = None if weights is None else operand(weights, name)
        result = _quantile(name, operand(a, name), operand(q, name), axis, method, keepdims, given)
        return laid_out(result, out_sharding)

    return named(function, name, doc)


def _median_function(name: str, doc: str) -> Callable[..., Array]:
    def function(
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Array:
        _check_unwritten(out, overwrite_input, name)
        return _quantile(
            name, operand(a, name), operand(0.5, name), axis, "midpoint", keepdims, None
        )

    return named(function, name, doc)


quantile = _quantile_function(
    "quantile",
    """The value below which the fraction `q` of the elements along `axis` lie.

    Between two elements, `method` chooses: "linear", "lower", "higher", "midpoint", "nearest", or
    "inverted_cdf", which alone takes `weights`. A vector `q` gives the result a first axis.
    """,
)
percentile = _quantile_function("percentile", "`quantile`, with `q` from 0 to 100.")
nanquantile = _quantile_function("nanquantile", "`quantile` of the elements that are not NaN.")
nanpercentile = _quantile_function(
    "nanpercentile", "`percentile` of the elements that are not NaN."
)
median = _median_function("median", "The middle element along `axis`, or the mean of the two.")
nanmedian = _median_function("nanmedian", "The median of the elements that are not NaN.")


@fused("axis", "returned", "keepdims")
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    """The weighted mean along `axis`, and if `returned` the sum of the weights too."""
    if weights is None:
        x = inexact(a, "average")
        result = reductions.mean(x, axis, keepdims=keepdims)
        total = scalar(math.prod(x.shape[axis] for axis in to_axes(axis, x.ndim)), result.dtype)
    else:
        x, weights = promote("average", a, weights, to="inexact")
        weights = _weights_for(x, weights, axis, "average")
        total = reductions.sum(widen(weights), axis, keepdims=keepdims)
        result = reductions.sum(widen(x) * widen(weights), axis, keepdims=keepdims) / total
        result, total = narrow(result, x), narrow(total, x)
    return (result, broadcast(total, result.shape)) if returned else result


def _variables(x: Array, rowvar: bool, is_first: bool) -> Array:
    """A row for each variable."""
    if x.ndim > 2:
        raise ValueError(f"cov needs at most two axes, but got the shape {x.shape}.")
    is_turned = not rowvar and x.ndim == 2 and (is_first or x.shape[0] != 1)
    return x.T if is_turned else with_rank(x, 2)


def _observation_weights(weights: ArrayLike, count: int, name: str) -> Array:
    vector = operand(weights, "cov")
    if vector.shape != (count,):
        raise RuntimeError(f"cov needs {count} `{name}`, but got the shape {vector.shape}.")
    if name == "fweights" and is_inexact(vector.dtype):
        raise TypeError(f"cov needs integers for `fweights`, but got {vector.dtype}.")
    return abs(vector)


@fused("rowvar", "bias", "dtype")
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: DTypeLike = None,
) -> Array:
    """The covariance matrix of the variables in the rows of `m` and `y`, or in their columns.

    `fweights` counts each observation, and `aweights` says how much it matters.
    """
    given = promote("cov", *([m] if y is None else [m, y]), to="inexact")
    x = join([_variables(table, rowvar, table is given[0]) for table in given])
    x = convert(x, requested(dtype, "cov", x.dtype))
    if not is_inexact(x.dtype):
        raise ValueError(f"cov needs a float or complex `dtype`, but got {x.dtype}.")
    count, result, x = x.shape[1], x.dtype, widen(x)
    frequency, importance = (
        filled((count,), 1, x.dtype)
        if w is None
        else convert(_observation_weights(w, count, name), x.dtype)
        for w, name in ((fweights, "fweights"), (aweights, "aweights"))
    )
    weights = frequency * importance
    centre, total = average(x, 1, weights, returned=True, keepdims=True)
    lost = scalar(int(not bias) if ddof is None else ddof, x.dtype)
    freedom = total - lost * reductions.sum(weights * importance) / total
    deviations = x - centre
    return convert(squeeze(deviations @ arithmetic.conj(deviations * weights).T / freedom), result)


@fused("rowvar", "dtype")
def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: DTypeLike = None
) -> Array:
    """Pearson's correlation between each pair of variables, which are given as for `cov`."""
    covariance = cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    spread = bind("sqrt", diagonal(covariance).real)
    correlation = covariance / spread[:, None] / spread[None, :]
    return arithmetic.on_parts(lambda part: arithmetic.clip(part, -1, 1), correlation)
