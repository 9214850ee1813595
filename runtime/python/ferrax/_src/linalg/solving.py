"""Linear systems, inverses and determinants."""

import math
from typing import Any, NamedTuple

from ferrax._core import Array, bind, bind_many, operand, promote
from ferrax._src.base.shapes import convert, reshape
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import epsilon
from ferrax._src.linalg.common import (
    adjoint,
    choose,
    eye,
    matrices,
)
from ferrax._src.linalg.decompositions import svd
from ferrax._src.linalg.factors import solve_by_lu
from ferrax._src.naming import stored
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused


@stored
class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


@fused()
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The `x` of `a @ x == b`, for a vector or a stack of matrices `b`.

    A singular `a` gives infinities or NaN, and no error.

    >>> solve(jnp.array([[2.0, 0.0], [1.0, 1.0]]), jnp.array([4.0, 5.0]))
    Array([2., 3.], dtype=float32)
    """
    left, right = promote("solve", a, b, to="inexact")
    left = matrices(left, "solve", square=True)
    if not right.ndim or right.shape[-min(right.ndim, 2)] != left.shape[-1]:
        raise ValueError(
            f"solve needs `b` of shape (n,) or (..., n, k), not {left.shape} and {right.shape}.\n"
            "Fix: for a stack of vectors, write solve(a, b[..., None])[..., 0]."
        )
    x = solve_by_lu(left, right[:, None] if right.ndim == 1 else right)
    return x[..., 0] if right.ndim == 1 else x


@fused()
def inv(a: ArrayLike) -> Array:
    """The inverse of square matrices. To multiply by it, `solve` is quicker and more accurate."""
    x = matrices(a, "inv", square=True)
    return solve_by_lu(x, eye(x, x.shape[-1]))


@fused("method")
def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its size, which cannot overflow."""
    choose("slogdet", "method", method, (None, "lu", "qr"))
    return SlogdetResult(*bind_many("slogdet", matrices(a, "slogdet", square=True)))


@fused()
def det(a: ArrayLike) -> Array:
    """The determinant of square matrices.

    >>> det(jnp.array([[1.0, 2.0], [3.0, 4.0]]))
    Array(-2., dtype=float32)
    """
    x = matrices(a, "det", square=True)

    def minor(row: int, i: int, j: int) -> Array:
        return x[..., row, i] * x[..., row + 1, j] - x[..., row, j] * x[..., row + 1, i]

    if x.shape[-1] == 2:
        return minor(0, 0, 1)
    if x.shape[-1] == 3:
        terms = [x[..., 0, i] * minor(1, (i + 1) % 3, (i + 2) % 3) for i in range(3)]
        return terms[0] + terms[1] + terms[2]
    return bind("det", x)


@fused("hermitian")
def pinv(
    a: ArrayLike,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rcond: ArrayLike | None = None,
) -> Array:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as zero."""
    if rtol is not None and rcond is not None:
        raise ValueError("pinv takes rtol or its other name rcond, but not both.")
    x, given = matrices(a, "pinv", square=hermitian), rcond if rtol is None else rtol
    cutoff = 10 * max(x.shape[-2:]) * epsilon(x) if given is None else given
    cutoff = convert(operand(cutoff, "pinv"), jnp.finfo(x.dtype).dtype)
    rank = max(x.ndim - 2, cutoff.ndim)
    x = reshape(x, (1,) * (rank + 2 - x.ndim) + x.shape)
    cutoff = reshape(cutoff, (1,) * (rank - cutoff.ndim) + cutoff.shape)
    return bind("pinv", x, cutoff, hermitian=bool(hermitian))


@fused()
def _lstsq(a: ArrayLike, b: ArrayLike, rcond: Any) -> tuple[Array, Array, Array, Array]:
    left, right = promote("lstsq", a, b, to="inexact")
    if left.ndim != 2 or right.ndim not in (1, 2):
        raise TypeError(
            f"lstsq needs a matrix and a vector or matrix, not {left.shape} and {right.shape}."
        )
    if len(left) != len(right):
        raise ValueError(
            f"lstsq needs equal numbers of rows, but got {left.shape} and {right.shape}."
        )
    columns = right[:, None] if right.ndim == 1 else right
    rcond = (
        epsilon(left) * max(left.shape)
        if rcond is None
        else jnp.where(rcond < 0, epsilon(left), rcond)
    )
    u, s, vh = svd(left, full_matrices=False)
    kept = (s > 0) & (s >= rcond * s[:1])
    weights = jnp.where(kept, 1 / jnp.where(kept, s, 1), 0)
    x = adjoint(vh) @ (weights[:, None] * (adjoint(u) @ columns))
    misfit = columns - left @ x
    residuals = jnp.sum((misfit * jnp.conj(misfit)).real, 0)
    return x[:, 0] if right.ndim == 1 else x, residuals, jnp.sum(kept), s


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The least-squares solution of `a @ x == b`, its squared residuals, the rank of `a`, and its
    singular values. With `numpy_resid`, the residuals are empty where NumPy's would be."""
    x, residuals, rank, s = _lstsq(a, b, rcond)
    if numpy_resid and (jnp.shape(a)[0] <= len(x) or rank < len(x)):
        residuals = residuals[:0]
    return x, residuals, rank, s


@fused("n")
def matrix_power(a: ArrayLike, n: int) -> Array:
    """Square matrices multiplied by themselves `n` times. A negative `n` uses the inverse."""
    x = operand(a, "matrix_power")
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise TypeError(f"matrix_power needs an array of shape (..., n, n), but got {x.shape}.")
    if not hasattr(n, "__index__"):
        raise TypeError(f"matrix_power needs an integer exponent, but got {n!r}.")
    if n == 0:
        return eye(x, x.shape[-1])
    result = x = inv(x) if n < 0 else x
    for bit in f"{abs(int(n)):b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


@fused("ind")
def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a` as a matrix whose rows are its first `ind` axes."""
    x = operand(a, "tensorinv")
    rows, columns = x.shape[:ind], x.shape[ind:]
    if ind <= 0 or math.prod(rows) != math.prod(columns):
        raise ValueError(f"tensorinv cannot split the shape {x.shape} into a square at ind={ind}.")
    return inv(x.reshape(math.prod(rows), math.prod(rows))).reshape(*columns, *rows)


@fused("axes")
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: tuple[int, ...] | None = None) -> Array:
    """The `x` of `tensordot(a, x, x.ndim) == b`, after `axes` of `a` are moved to its end."""
    left, right = operand(a, "tensorsolve"), operand(b, "tensorsolve")
    if axes is not None:
        left = jnp.moveaxis(left, axes, range(-len(axes), 0))
    shape = left.shape[right.ndim :]
    if left.shape[: right.ndim] != right.shape or math.prod(shape) != right.size:
        raise ValueError(
            f"tensorsolve cannot make a square system of {left.shape} and {right.shape}."
        )
    return solve(left.reshape(right.size, right.size), right.reshape(-1)).reshape(shape)
