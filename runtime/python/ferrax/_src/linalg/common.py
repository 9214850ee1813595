"""Small operations on stacks of matrices."""

import math
from collections.abc import Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.base.shapes import broadcast, broadcast_shapes, iota, move_axis, reshape
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import INT32, inexact, strong
from ferrax._src.numpy import api as jnp


def matrices(a: ArrayLike, function: str, square: bool = False) -> Array:
    """`a` as a floating or complex stack of matrices."""
    x = strong(inexact(a, function))
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        wanted = "(..., n, n)" if square else "(..., m, n)"
        raise ValueError(f"{function} needs an array of shape {wanted}, but got {x.shape}.")
    return x


def refuse(function: str, **options: Any) -> None:
    """Raise for any of these keywords that is set."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"{function} does not support {name}={value!r}.")


def choose(function: str, name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{function} takes one of {listed} for `{name}`, but got {value!r}.")


def adjoint(a: Array) -> Array:
    return jnp.conj(a.mT)


def hermitian_part(a: Array) -> Array:
    return (a + adjoint(a)) / 2


def eye(like: Array, rows: int, columns: int | None = None) -> Array:
    """Identity matrices with the dtype and the batch axes of `like`."""
    one = jnp.eye(rows, columns, dtype=like.dtype)
    return broadcast(one, (*like.shape[:-2], *one.shape))


def diagonal(a: Array, k: int = 0) -> Array:
    return jnp.diagonal(a, k, -2, -1)


def embed(a: Array, rows: int, columns: int) -> Array:
    """At the top left of larger matrices of zeros."""
    shape = (*a.shape[:-2], rows, columns)
    return (
        a
        if a.shape == shape
        else jnp.zeros(shape, a.dtype).at[..., : a.shape[-2], : a.shape[-1]].set(a)
    )


def take_rows(a: Array, order: Array) -> Array:
    """Each matrix with its rows in an order of its own. Batch axes broadcast."""
    if order.ndim == 1:
        return a[..., order, :]
    batch = broadcast_shapes(a.shape[:-2], order.shape[:-1])
    where = [iota(INT32, (*batch, 1), axis) for axis in range(len(batch))]
    return broadcast(a, (*batch, *a.shape[-2:]))[(*where, order)]


def solve_triangle(
    a: Array, b: Array, lower: bool, transposed: bool = False, unit: bool = False
) -> Array:
    """The `x` of `a @ x == b`, or of `a.mT @ x == b`. Batch axes broadcast."""
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if batch and a.ndim == 2:
        # One system with many columns is quicker than many systems.
        moved = move_axis(b, b.ndim - 2, 0)
        columns = reshape(moved, (moved.shape[0], math.prod(moved.shape[1:])))
        x = solve_triangle(a, columns, lower, transposed, unit)
        return move_axis(reshape(x, moved.shape), 0, b.ndim - 2)
    a, b = (broadcast(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return _core.triangular_solve(a, b, bool(lower), transposed, bool(unit))


def divide_by_upper(b: Array, upper: Array) -> Array:
    """`b @ inv(upper)`."""
    return solve_triangle(upper, b.mT, lower=False, transposed=True).mT
