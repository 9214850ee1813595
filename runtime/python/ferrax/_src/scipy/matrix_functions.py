"""Functions of whole matrices."""

import math
from typing import Any

from ferrax._core import Array, promote
from ferrax._src.base.types import ArrayLike
from ferrax._src.linalg.common import adjoint, choose, eye, hermitian_part, matrices
from ferrax._src.linalg.factors import solve_triangle
from ferrax._src.linalg.norms import matrix_norm
from ferrax._src.linalg.polar import unitary_factor
from ferrax._src.linalg.solving import solve
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.autodiff import jvp, stop_gradient
from ferrax._src.transforms.control_flow import cond, scan
from ferrax._src.transforms.fused import fused


@fused("upper_triangular", "max_squarings")
def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The matrix exponential. It is NaN if `A` needs more squarings than are allowed."""
    a = matrices(A, "expm", square=True)
    # Higham's degrees of Padé approximation, and the norms up to which they are exact to rounding.
    degree, reach = (13, 5.37) if a.real.dtype.itemsize == 8 else (7, 3.92)
    size = stop_gradient(matrix_norm(a, ord=1, keepdims=True))
    squarings = jnp.maximum(jnp.ceil(jnp.log2(size / reach)), 0)
    a = a * 0.5**squarings
    square, power = a @ a, eye(a, a.shape[-1])
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    even, odd = weights[0] * power, weights[1] * power
    for k in range(2, degree, 2):
        power = square if k == 2 else power @ square
        even, odd = even + weights[k] * power, odd + weights[k + 1] * power
    odd = a @ odd
    start = (
        solve_triangle(even - odd, even + odd, False)
        if upper_triangular
        else solve(even - odd, even + odd)
    )

    def step(x: Array, count: Array) -> tuple[Array, None]:
        is_due = count < squarings
        return cond(jnp.any(is_due), lambda: jnp.where(is_due, x @ x, x), lambda: x), None

    result, _ = scan(step, start, jnp.arange(max_squarings + 1))
    return jnp.where(squarings > max_squarings + 1, math.nan, result)


@fused("method", "compute_expm")
def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True
) -> Any:
    """`expm(A)` and its derivative in the direction `E`, or only that."""
    a, e = promote("expm_frechet", jnp.asarray(A), jnp.asarray(E), to="inexact")
    if a.shape != e.shape:
        raise ValueError(f"expm_frechet needs matrices of one shape, not {a.shape} and {e.shape}.")
    both = jvp(expm, (a,), (e,))
    return both if compute_expm else both[1]


@fused("side", "method")
def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[Array, Array]:
    """Unitary `u` and positive semidefinite `p`, with `u @ p == a`, or `p @ u` for the "left" side.

    Either method uses a singular value decomposition, which meets any `eps`.
    """
    choose("polar", "side", side, ("right", "left"))
    choose("polar", "method", method, ("qdwh", "svd"))
    x = matrices(jnp.asarray(a), "polar")
    u = unitary_factor(x)
    return u, hermitian_part(adjoint(u) @ x if side == "right" else x @ adjoint(u))
