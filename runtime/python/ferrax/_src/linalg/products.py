"""The products of `numpy.linalg`, most of them stricter forms of those in `numpy`."""

from collections.abc import Sequence
from typing import Any

from ferrax._core import Array, operand
from ferrax._src.base.types import ArrayLike, DTypeLike
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of three elements, which lie along `axis`."""
    a, b = operand(x1, "cross"), operand(x2, "cross")
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError(f"cross needs size 3 along axis {axis}, but got {a.shape} and {b.shape}.")
    return jnp.cross(a, b, axis=axis)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """A diagonal of each matrix. A positive `offset` is above the main one."""
    return jnp.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Array:
    """The sum of a diagonal of each matrix."""
    return jnp.trace(x, offset, -2, -1, dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The matrix of all products of the elements of two vectors."""
    a, b = operand(x1, "outer"), operand(x2, "outer")
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer needs two vectors, but got {a.shape} and {b.shape}.")
    return a[:, None] * b


@fused("precision")
def multi_dot(arrays: Sequence[ArrayLike], *, precision: Any = None) -> Array:
    """The product of a chain of matrices, in the cheapest order. Its ends may be vectors."""
    chain = [operand(x, "multi_dot") for x in arrays]
    count = len(chain)
    if count < 2 or any(
        x.ndim not in ((2,) if 0 < i < count - 1 else (1, 2)) for i, x in enumerate(chain)
    ):
        raise ValueError(
            f"multi_dot needs two or more matrices, but got {[x.shape for x in chain]}."
        )
    sizes = [x.shape[0] if x.ndim == 2 or i else 1 for i, x in enumerate(chain)]
    sizes.append(chain[-1].shape[-1] if chain[-1].ndim == 2 else 1)
    # For each run of the chain, its least cost and where it is split.
    best = {(i, i + 1): (0, i) for i in range(count)}
    for length in range(2, count + 1):
        for i, j in enumerate(range(length, count + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Array:
        k = best[i, j][1]
        return chain[i] if k == i else jnp.matmul(product(i, k), product(k, j), precision=precision)

    return product(0, count)
