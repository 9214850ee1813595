"""Functions of whole matrices."""

import math
from typing import Any

from ferrax._core import Array, promote
from ferrax._src.base.types import ArrayLike
from ferrax._src.linalg.common import (
    adjoint,
    choose,
    diagonal,
    eye,
    hermitian_part,
    matrices,
    refuse,
)
from ferrax._src.linalg.decompositions import svd
from ferrax._src.linalg.factors import solve_triangle
from ferrax._src.linalg.norms import matrix_norm
from ferrax._src.linalg.solving import solve
from ferrax._src.numpy import api as jnp
from ferrax._src.scipy.linalg import schur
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


@fused("side", "method", "eps", "max_iterations")
def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[Array, Array]:
    """Unitary `u` and positive semidefinite `p`, with `u @ p == a`, or `p @ u` for the "left" side.

    Either method uses a singular value decomposition.
    """
    choose("polar", "side", side, ("right", "left"))
    choose("polar", "method", method, ("qdwh", "svd"))
    refuse("polar", eps=eps, max_iterations=max_iterations)
    x = matrices(jnp.asarray(a), "polar")
    left, _, right = svd(x, full_matrices=False)
    u = left @ right
    return u, hermitian_part(adjoint(u) @ x if side == "right" else x @ adjoint(u))


@fused("blocksize")
def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square root of a matrix, which is always complex."""
    form, vectors = schur(A, "complex")
    roots, places = jnp.sqrt(diagonal(form)), jnp.arange(form.shape[-1])

    def fill(root: Array, j: Array) -> tuple[Array, None]:
        # Above the diagonal, column j of root @ root == form is a triangular system.
        pivots = roots + roots[..., j, None]
        is_used = (places < j) & ((pivots != 0) | (form[..., j] != 0))
        system = root + eye(form, len(places)) * jnp.where(is_used, pivots, 1)[..., None]
        column = solve_triangle(system, jnp.where(places < j, form[..., j], 0)[..., None], False)
        return root.at[..., j].set(column[..., 0]), None

    above, _ = scan(fill, jnp.zeros_like(form), places)
    root: Array = above + eye(form, len(places)) * roots[..., None]
    return vectors @ root @ adjoint(vectors)


@fused("method")
def solve_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "schur", tol: float = 1e-8
) -> Array:
    """The `X` of `A @ X + X @ B == C`. It is NaN if `A` and `-B` have eigenvalues within `tol`."""
    choose("solve_sylvester", "method", method, ("schur", "eigen"))
    a, b, c = promote("solve_sylvester", *map(jnp.asarray, (A, B, C)), to="inexact")
    (r, u), (s, v) = schur(a, "complex"), schur(b, "complex")
    if c.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise ValueError(f"solve_sylvester cannot take shapes {a.shape}, {b.shape} and {c.shape}.")
    target = adjoint(u) @ c @ v

    def fill(y: Array, j: Array) -> tuple[Array, None]:
        system = r + s[..., j, j, None, None] * eye(r, r.shape[-1])
        column = solve_triangle(system, target[..., j, None] - y @ s[..., j, None], False)
        return y.at[..., j].set(column[..., 0]), None

    y, _ = scan(fill, jnp.zeros_like(target), jnp.arange(s.shape[-1]))
    x = u @ y @ adjoint(v)
    gaps = abs(diagonal(r)[..., None] + diagonal(s)[..., None, :])
    return jnp.where(
        jnp.any(gaps < tol, (-2, -1), keepdims=True), math.nan, x if c.dtype.kind == "c" else x.real
    )
