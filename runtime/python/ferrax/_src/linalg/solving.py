"""Linear systems, inverses and determinants."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ferrax._core import Array, operand, promote
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import epsilon
from ferrax._src.linalg import factors
from ferrax._src.linalg.common import (
    adjoint,
    choose,
    diagonal,
    eye,
    hermitian_part,
    matrices,
    solve_triangle,
    take_rows,
)
from ferrax._src.linalg.decompositions import svd
from ferrax._src.linalg.factors import Arrays
from ferrax._src.naming import stored
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.custom_rules import SymbolicZero, custom_jvp
from ferrax._src.transforms.fused import fused


@stored
class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def solve_factored(substitute: Callable[..., Array], a: Array, b: Array, parts: Arrays) -> Array:
    """The `x` of `a @ x == b`, which is `substitute(*parts, b)` for factors `parts` of `a`."""
    return substitute(*parts, b)


def _solve_factored_jvp(substitute: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The change of `a` says all that the change of its factors would, at far less cost.
    x = solve_factored(substitute, *primals)
    da, db, _ = tangents
    change = 0 if isinstance(db, SymbolicZero) else db
    change = change if isinstance(da, SymbolicZero) else change - da @ x
    return x, substitute(*primals[2], change)


solve_factored.defjvp(_solve_factored_jvp, symbolic_zeros=True)


def _solve(a: Array, b: Array) -> Array:
    packed, _, order = factors.lu(a)
    x: Array = solve_factored(factors.lu_solve, a, b, (packed, order))
    return x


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
    return _solve(left, right[:, None])[..., 0] if right.ndim == 1 else _solve(left, right)


@fused()
def inv(a: ArrayLike) -> Array:
    """The inverse of square matrices. To multiply by it, `solve` is quicker and more accurate."""
    x = matrices(a, "inv", square=True)
    return _solve(x, eye(x, x.shape[-1]))


def _sign_and_log(pivots: Array, swaps: Array) -> tuple[Array, Array]:
    flips = jnp.where(swaps != jnp.arange(swaps.shape[-1]), -1, 1)
    is_singular = jnp.any(pivots == 0, -1)
    # A quotient, because the sign of a complex number has a derivative that `sign` does not give.
    signs = pivots / abs(pivots) if pivots.dtype.kind == "c" else jnp.sign(pivots)
    sign = jnp.where(is_singular, 0, jnp.prod(signs * flips, -1))
    return sign, jnp.where(is_singular, -math.inf, jnp.sum(jnp.log(abs(pivots)), -1))


@custom_jvp
def _slogdet(a: Array) -> tuple[Array, Array]:
    packed, swaps, _ = factors.lu(a)
    return _sign_and_log(diagonal(packed), swaps)


@_slogdet.defjvp
def _(primals: Arrays, tangents: Arrays) -> tuple[Arrays, Any]:
    sign, log = _slogdet(*primals)
    change = jnp.sum(inv(*primals).mT * tangents[0], (-2, -1))
    turn = 1j * sign * change.imag if sign.dtype.kind == "c" else SymbolicZero(sign.aval)
    return (sign, log), (turn, change.real)


@fused("method")
def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its size, which cannot overflow."""
    choose("slogdet", "method", method, (None, "lu", "qr"))
    return SlogdetResult(*_slogdet(matrices(a, "slogdet", square=True)))


def _adjugate_at_zeros(inverse: Array, is_zero: Array) -> Array:
    """The adjugate of an upper triangle with zero pivots, divided by its other pivots.

    `inverse` is that of the triangle with ones for those zeros. An element of an inverse sums over
    paths down the diagonal, and only the paths through every zero are left in the adjugate.
    """
    rank = jnp.cumsum(is_zero, -1) * is_zero
    down, across = rank[..., None], rank[..., None, :]
    links = jnp.where((down > 0) & (across == down + 1), inverse, 1)
    is_last = down == jnp.max(down, -2, keepdims=True, initial=1)
    to_first = jnp.sum(jnp.where(across == 1, inverse, 0), -1, keepdims=True)
    from_last = jnp.sum(jnp.where(is_last, inverse, 0), -2, keepdims=True)
    return jnp.prod(links, (-2, -1), keepdims=True) * to_first * from_last


@custom_jvp
def _det(a: Array) -> Array:
    sign, log = _slogdet(a)
    result: Array = sign * jnp.exp(log)
    return result


@_det.defjvp
def _(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    [a], [da] = primals, tangents
    packed, swaps, order = factors.lu(a)
    identity, is_zero = eye(a, a.shape[-1]), diagonal(packed) == 0
    packed = packed + identity * is_zero[..., None]
    sign, log = _sign_and_log(diagonal(packed), swaps)
    inverse = solve_triangle(packed, identity, lower=False)
    is_singular = jnp.any(is_zero, -1)[..., None, None]
    adjugate = jnp.where(is_singular, _adjugate_at_zeros(inverse, is_zero), inverse)
    cofactors = solve_triangle(packed, adjugate.mT, lower=True, transposed=True, unit=True)
    scale = (sign * jnp.exp(log))[..., None, None]
    # A cofactor of zero stays so when the product of the pivots overflows.
    cofactors = cofactors * jnp.where(jnp.isinf(scale) & (cofactors == 0), 0, scale)
    return _det(a), jnp.sum(cofactors * take_rows(da, order), (-2, -1))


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
    result: Array = _det(x)
    return result


@factors.with_option
def _pinv(operands: Arrays, hermitian: bool) -> Array:
    a, rtol = operands
    u, s, vh = svd(a, full_matrices=False, hermitian=hermitian)
    kept = jnp.where(s > rtol[..., None] * s[..., :1], s, math.inf)
    return adjoint(vh) @ (adjoint(u) / kept[..., None])


@_pinv.defjvp
def _(
    hermitian: bool, primals: Sequence[Arrays], tangents: Sequence[Arrays]
) -> tuple[Array, Array]:
    # The formula of Golub and Pereyra, which holds while the rank stays the same.
    a, da, p = primals[0][0], tangents[0][0], _pinv(primals[0], hermitian)
    if hermitian:
        a, da = hermitian_part(a), hermitian_part(da)
    if a.shape[-2] < a.shape[-1]:
        return p, adjoint(_pinv_change(adjoint(a), adjoint(da), adjoint(p)))
    return p, _pinv_change(a, da, p)


def _pinv_change(a: Array, da: Array, p: Array) -> Array:
    """For a tall `a`, ordered so that no product is larger than `a`."""
    left, right = p @ adjoint(p) @ adjoint(da), adjoint(p @ da) @ p
    return left - left @ a @ p + right - p @ a @ right - p @ da @ p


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
    x, given = matrices(a, "pinv"), rcond if rtol is None else rtol
    cutoff = 10 * max(x.shape[-2:]) * epsilon(x) if given is None else given
    result: Array = _pinv((x, operand(cutoff, "pinv")), hermitian)
    return result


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
