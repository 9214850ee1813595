"""Polar decompositions: a unitary factor times a positive semidefinite one."""

import math
from typing import Any

from ferrax._core import Array
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import epsilon
from ferrax._src.linalg import factors
from ferrax._src.linalg.common import adjoint, eye, hermitian_part, matrices
from ferrax._src.linalg.lax import cholesky
from ferrax._src.linalg.norms import matrix_norm
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.autodiff import stop_gradient
from ferrax._src.transforms.control_flow import while_loop
from ferrax._src.transforms.custom_rules import custom_jvp
from ferrax._src.transforms.fused import fused


@custom_jvp
def unitary_factor(a: Array) -> Array:
    """Its derivative, unlike those of the singular vectors, is finite where values are equal."""
    u, _, vh = factors.svd(a, False)
    return u @ vh


@unitary_factor.defjvp
def _unitary_factor_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (a,), (da,) = primals, tangents
    if a.shape[-2] < a.shape[-1]:
        result, tangent = _unitary_factor_jvp((a.mT,), (da.mT,))
        return result.mT, tangent.mT
    u, s, vh = factors.svd(a, False)
    moved = da @ adjoint(vh)
    inner = adjoint(u) @ moved
    turn = u @ ((inner - adjoint(inner)) / (s[..., None] + s[..., None, :]))
    if a.shape[-2] > a.shape[-1]:
        turn = turn + (moved - u @ inner) / s[..., None, :]
    return u @ vh, turn @ vh


def _weights(least: float) -> tuple[float, float, float]:
    """Those of `x (a + b x²) / (1 + c x²)` that take the range from `least` to 1 nearest to 1."""
    square = least * least
    d = (4 * (1 - square) / square**2) ** (1 / 3)
    root = math.sqrt(1 + d)
    a = root + math.sqrt(2 - d + 2 * (2 - square) / (square * root))
    b = (a - 1) ** 2 / 4
    return a, b, a + b - 1


def _halley_step(x: Array, a: float, b: float, c: float) -> Array:
    rows, one = len(x), eye(x, x.shape[1])
    # Cholesky is cheaper than QR, but the condition number of its matrix is up to 1 + c.
    if c > 100:
        q, _ = factors.qr(jnp.concatenate([math.sqrt(c) * x, one]), False, False)
        quotient = q[:rows] @ adjoint(q[rows:]) / math.sqrt(c)
    else:
        root = cholesky(one + c * (adjoint(x) @ x), symmetrize_input=False)
        half = factors.solve_triangle(root, adjoint(x), True)
        quotient = factors.solve_triangle(root, jnp.conj(half), True, True).T
    return b / c * x + (a - b / c) * quotient


@fused("is_hermitian", "max_iterations", "eps")
def qdwh(
    x: ArrayLike,
    *,
    is_hermitian: bool = False,
    max_iterations: int | None = None,
    eps: float | None = None,
    dynamic_shape: tuple[int, int] | None = None,
) -> tuple[Array, Array, Array, Array]:
    """`u` and `h` of the polar decomposition `x == u @ h`, the steps taken, and whether they
    converged. The method is Nakatsukasa, Bai and Gygi's dynamically weighted Halley iteration.

    `x` is one tall or square matrix, of which only the corner `dynamic_shape` is read.
    """
    matrix = matrices(x, "qdwh")
    if matrix.ndim != 2 or matrix.shape[0] < matrix.shape[1]:
        raise ValueError(f"qdwh needs one tall or square matrix, but got {matrix.shape}.")
    if eps is not None and not 1e-30 < eps < 0.1:
        raise ValueError(f"qdwh needs `eps` between 1e-30 and 0.1, but got {eps}.")
    if dynamic_shape is not None:
        i, j = jnp.indices(matrix.shape, sparse=True)
        matrix = jnp.where((i < dynamic_shape[0]) & (j < dynamic_shape[1]), matrix, 0)
    least = epsilon(matrix) if eps is None else eps
    limit, slack = 10 if max_iterations is None else max_iterations, 5 * least
    # This is at least the largest singular value.
    size = jnp.sqrt(matrix_norm(matrix, ord=1)) * jnp.sqrt(matrix_norm(matrix, ord=math.inf))
    u, steps = matrix / stop_gradient(jnp.where(size == 0, 1, size)), 0

    def advance(old: Array, *weights: float) -> tuple[Array, Array]:
        new = _halley_step(old, *weights)
        # Each step cubes the error, which was about the change that it made.
        return new, matrix_norm(stop_gradient(new - old)) <= slack ** (1 / 3)

    has_converged = jnp.asarray(False)
    while least < 1 - slack and steps < limit:
        a, b, c = _weights(least)
        (u, has_converged), steps = advance(u, a, b, c), steps + 1
        least *= (a + b * least**2) / (1 + c * least**2)

    def plain_step(state: Any) -> tuple[Array, ...]:
        return *advance(state[0], 3, 1, 3), state[2] + 1

    start = u, has_converged, jnp.asarray(steps)
    u, has_converged, count = while_loop(lambda s: ~s[1] & (s[2] < limit), plain_step, start)
    # A step of Newton and Schulz removes the rounding errors.
    u = 1.5 * u - 0.5 * (u @ (adjoint(u) @ u))
    return u, hermitian_part(adjoint(u) @ matrix), count, has_converged
