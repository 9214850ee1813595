"""Small operations on stacks of matrices."""

from collections.abc import Sequence
from typing import Any

from ferrax._core import Array
from ferrax._src.base.shapes import broadcast, broadcast_shapes, iota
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


def one_batch(*stacks: Array) -> list[Array]:
    """With their batch axes broadcast together."""
    batch = broadcast_shapes(*(a.shape[:-2] for a in stacks))
    return [broadcast(a, (*batch, *a.shape[-2:])) for a in stacks]


def take_rows(a: Array, order: Array) -> Array:
    """Each matrix with its rows in an order of its own. Batch axes broadcast."""
    if order.ndim == 1:
        return a[..., order, :]
    batch = broadcast_shapes(a.shape[:-2], order.shape[:-1])
    where = [iota(INT32, (*batch, 1), axis) for axis in range(len(batch))]
    return broadcast(a, (*batch, *a.shape[-2:]))[(*where, order)]
