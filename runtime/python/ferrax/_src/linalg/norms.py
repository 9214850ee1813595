"""Norms, ranks and condition numbers."""

import math
from typing import Any

from ferrax._core import Array
from ferrax._src.base.shapes import to_axes
from ferrax._src.base.types import ArrayLike, Axes
from ferrax._src.lax.common import epsilon, inexact, narrow, widen
from ferrax._src.linalg.common import matrices
from ferrax._src.linalg.decompositions import svd, svdvals
from ferrax._src.linalg.solving import inv
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused

Order = int | float | str | None


def _euclidean(x: Array, axes: Any, keepdims: bool) -> Array:
    squares = (widen(x) * jnp.conj(widen(x))).real
    return narrow(jnp.sqrt(jnp.sum(squares, axes, keepdims=keepdims)), x)


@fused("axis", "keepdims", "ord")
def vector_norm(
    x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: Order = 2
) -> Array:
    """`sum(abs(x) ** ord) ** (1 / ord)` along any axes. Order 0 counts the nonzero elements."""
    array = inexact(x, "vector_norm")
    if isinstance(ord, str):
        raise ValueError(f"the order of a vector norm is a number, such as jnp.inf, not {ord!r}.")
    if ord is None or ord == 2:
        return _euclidean(array, axis, keepdims)
    sizes = abs(array)
    if ord == math.inf:
        return jnp.max(sizes, axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return jnp.min(sizes, axis, keepdims=keepdims)
    if ord == 0:
        return jnp.sum(sizes != 0, axis, sizes.dtype, keepdims=keepdims)
    if ord == 1:
        return jnp.sum(sizes, axis, keepdims=keepdims)
    total = jnp.sum(widen(sizes) ** float(ord), axis, keepdims=keepdims)
    return narrow(total ** (1 / float(ord)), sizes)


@fused("keepdims", "ord")
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Array:
    """A norm of each matrix: "fro", "nuc", or the one that the vector norm 1, 2 or inf induces.

    The negative of an order gives the least stretch in place of the greatest.
    """
    a = matrices(x, "matrix_norm")
    if ord in (None, "f", "fro"):
        return _euclidean(a, (-2, -1), keepdims)
    if ord in ("nuc", 2, -2):
        sizes = svdvals(a)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = jnp.sum(abs(a), -2 if ord in (1, -1) else -1)
    else:
        raise ValueError(f"a matrix norm has the order 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}.")
    if ord == "nuc":
        result = jnp.sum(sizes, -1)
    else:
        result = jnp.max(sizes, -1, initial=0) if ord in (1, 2, math.inf) else jnp.min(sizes, -1)
    return result[..., None, None] if keepdims else result


@fused("ord", "axis", "keepdims")
def norm(x: ArrayLike, ord: Order = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """A vector norm along one axis, or a matrix norm along two. By default, the length of `x`.

    Its gradient at zero is NaN, as that of `sqrt` is infinite.

    >>> norm(jnp.array([3.0, 4.0]))
    Array(5., dtype=float32)
    """
    array = inexact(x, "norm")
    if axis is None and ord is None:
        return _euclidean(array, None, keepdims)
    axes = to_axes(axis, array.ndim)
    if len(axes) == 1:
        return vector_norm(array, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"norm works along one axis or two, but got the axes {axes}.")
    result = matrix_norm(jnp.moveaxis(array, axes, (-2, -1)), ord=ord)
    return jnp.expand_dims(result, axes) if keepdims else result


@fused("hermitian")
def matrix_rank(
    M: ArrayLike,
    rtol: ArrayLike | None = None,
    *,
    hermitian: bool = False,
    tol: ArrayLike | None = None,
) -> Array:
    """How many singular values exceed a bound, which by default is their rounding error.

    As in JAX, `rtol` and `tol` both give the bound itself, not a fraction of the largest value.
    """
    if rtol is not None and tol is not None:
        raise ValueError("matrix_rank takes rtol or tol, but not both.")
    a = inexact(M, "matrix_rank")
    if a.ndim < 2:
        return jnp.any(a != 0).astype("int32")
    s = svd(a, compute_uv=False, hermitian=hermitian)
    given = tol if rtol is None else rtol
    bound = jnp.max(s, -1, initial=0) * max(a.shape[-2:]) * epsilon(s) if given is None else given
    return jnp.sum(s > jnp.expand_dims(bound, -1), -1)


@fused("p")
def cond(x: ArrayLike, p: Order = None) -> Array:
    """The condition number: the norm `p` of each matrix times that of its inverse."""
    a = matrices(x, "cond", square=p not in (None, 2, -2))
    if 0 in a.shape[-2:]:
        raise ValueError(f"cond needs matrices that are not empty, but got {a.shape}.")
    if p in (None, 2, -2):
        s = svdvals(a)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = matrix_norm(a, ord=p) * matrix_norm(inv(a), ord=p)
    return jnp.where(jnp.isnan(ratio) & ~jnp.any(jnp.isnan(a), (-2, -1)), math.inf, ratio)
