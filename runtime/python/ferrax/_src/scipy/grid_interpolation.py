"""Interpolation between values on a rectangular grid, whose lines need not be evenly spaced."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ferrax._core import Array, promote
from ferrax._src.base.pytree_nodes import register_pytree_node_class
from ferrax._src.base.shapes import convert
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import inexact, is_traced, refuse_complex, static, widen
from ferrax._src.linalg.common import choose, refuse
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused

_NAME = "RegularGridInterpolator"
_METHODS = ("linear", "nearest")


def cell_of(knots: Array, x: Array) -> tuple[Array, Array]:
    """The interval of ascending `knots` that holds `x`, or else the nearest, and how far along it
    `x` is. At a knot, that is the interval before."""
    index = jnp.searchsorted(knots[1:-1], x)
    start, end = (y.at[index].get(mode="promise_in_bounds") for y in (knots[:-1], knots[1:]))
    return index, (x - start) / (end - start)


def _neighbours(line: Array, x: Array, method: str) -> list[tuple[Array, Any]]:
    """Indices along one axis, and their weights."""
    if len(line) == 1:
        return [(jnp.zeros(x.shape, "int32"), 1)]
    is_descending = line[0] > line[-1]
    index, share = cell_of(jnp.where(is_descending, line[::-1], line), x)
    pairs: list[tuple[Array, Any]] = [(index, 1 - share), (index + 1, share)]
    if method == "nearest":
        pairs = [(jnp.where(share > 0.5, index + 1, index), 1)]
    return [(jnp.where(is_descending, len(line) - 1 - i, i), weight) for i, weight in pairs]


@fused("method")
def _interpolate(
    grid: Sequence[Array], values: Array, fill: Array | None, xi: Any, method: str
) -> Array:
    if isinstance(xi, tuple):
        coordinates = jnp.broadcast_arrays(*xi)
    else:
        rows = xi.reshape(-1, len(grid)) if xi.ndim == 1 and len(xi) % len(grid) == 0 else xi
        coordinates = list(jnp.unstack(jnp.atleast_1d(rows), axis=-1))
    if len(coordinates) != len(grid):
        raise ValueError(f"the grid has {len(grid)} axes, but the points have {len(coordinates)}.")
    lines = [promote(_NAME, *pair, to="inexact") for pair in zip(grid, coordinates, strict=True)]
    refuse_complex(_NAME, *(x for _, x in lines))
    trailing = (..., *[None] * (values.ndim - len(grid)))
    total: Any = 0
    for corner in itertools.product(*(_neighbours(widen(y), widen(x), method) for y, x in lines)):
        value = values.at[tuple(i for i, _ in corner)].get(mode="promise_in_bounds")
        total = total + value * jnp.asarray(math.prod(weight for _, weight in corner))[trailing]
    for line, x in lines:
        if fill is not None:
            is_outside = (x < jnp.minimum(line[0], line[-1])) | (x > jnp.maximum(line[0], line[-1]))
            total = jnp.where(is_outside[trailing], fill, total)
    is_unknown = jnp.isnan(sum(jnp.where(x == x, 0, x) for _, x in lines))
    mixed = [x for _, x in lines] if method == "linear" else []
    return convert(
        jnp.where(is_unknown[trailing], math.nan, total), promote(_NAME, values, *mixed)[0].dtype
    )


def _check_line(axis: int, line: Array, size: int) -> None:
    if line.shape != (size,) or size == 0:
        raise ValueError(
            f"{_NAME} has {size} values along axis {axis}, but points of shape {line.shape}."
        )
    if not is_traced(line):
        knots = static(line, "a grid")
        if not (np.all(knots[:-1] < knots[1:]) or np.all(knots[:-1] > knots[1:])):
            raise ValueError(
                f"{_NAME} needs points that ascend or descend strictly as {line.dtype}, unlike "
                f"those of axis {axis}."
            )


@register_pytree_node_class
class RegularGridInterpolator:
    """A function that takes `values` on a grid, and is "linear" or "nearest" between them.

    `points` has a vector for each of the first axes of `values`, which ascends or descends. Outside
    the grid the function is `fill_value`, or is extrapolated if that is None.

    >>> RegularGridInterpolator([jnp.array([0, 1, 3])], jnp.array([0, 10, 20]))(jnp.array([2, 4]))
    Array([15., nan], dtype=float32)
    """

    # Weight files name the class, by a module that will stay.
    __module__ = "ferrax.scipy.interpolate"
    bounds_error = False

    def __init__(
        self,
        points: Sequence[ArrayLike],
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = False,
        fill_value: ArrayLike | None = math.nan,
    ) -> None:
        choose(_NAME, "method", method, _METHODS)
        refuse(_NAME, bounds_error=bounds_error)
        self.method, self.values = method, inexact(jnp.asarray(values), _NAME)
        self.grid = tuple(jnp.asarray(line) for line in points)
        self.fill_value = None if fill_value is None else jnp.asarray(fill_value)
        if not 0 < len(self.grid) <= self.values.ndim:
            raise ValueError(
                f"{_NAME} got points for {len(self.grid)} axes, and values of shape "
                f"{self.values.shape}."
            )
        if self.fill_value is not None and self.values.dtype.kind != "c":
            refuse_complex(f"the `fill_value` of {_NAME}", self.fill_value, error=ValueError)
        for axis, line in enumerate(self.grid):
            _check_line(axis, line, self.values.shape[axis])

    def __call__(self, xi: ArrayLike | tuple[ArrayLike, ...], method: str | None = None) -> Array:
        """The values at points whose coordinates lie along the last axis, or are a tuple."""
        method = self.method if method is None else method
        choose(_NAME, "method", method, _METHODS)
        given = xi[0] if isinstance(xi, tuple) and len(xi) == 1 else xi
        places = tuple(map(jnp.asarray, given)) if isinstance(given, tuple) else jnp.asarray(given)
        return _interpolate(self.grid, self.values, self.fill_value, places, method)

    def tree_flatten(self) -> tuple[tuple[Any, ...], str]:
        return (self.grid, self.values, self.fill_value), self.method

    @classmethod
    def tree_unflatten(cls, method: str, children: Any) -> Self:
        function = cls.__new__(cls)
        function.method, (function.grid, function.values, function.fill_value) = method, children
        return function
