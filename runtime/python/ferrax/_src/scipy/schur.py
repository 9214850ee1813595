"""The Schur form, and the equations that it makes triangular."""

import math
from collections.abc import Callable
from typing import Any

from ferrax._core import Array, promote
from ferrax._src.base.shapes import convert
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import epsilon
from ferrax._src.lax.slicing import dynamic_slice_in_dim, dynamic_update_slice_in_dim
from ferrax._src.lax.solves import custom_linear_solve
from ferrax._src.linalg import lax
from ferrax._src.linalg.common import adjoint, choose, diagonal, eye, matrices, one_batch
from ferrax._src.linalg.factors import solve_triangle
from ferrax._src.linalg.norms import matrix_norm
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.autodiff import stop_gradient
from ferrax._src.transforms.control_flow import scan
from ferrax._src.transforms.custom_rules import custom_jvp
from ferrax._src.transforms.fused import fused


def _complex(x: Array) -> Array:
    return convert(x, (x + 0j).dtype)


@fused("output")
def schur(a: ArrayLike, output: str = "real") -> list[Array]:
    """The Schur form `t` and the unitary `z` of `a == z @ t @ z.conj().T`."""
    choose("schur", "output", output, ("real", "complex"))
    x = matrices(a, "schur", square=True)
    return lax.schur(_complex(x) if output == "complex" else x)


def _block_rotation(block: Array) -> tuple[Array, Array]:
    """The unit eigenvector of 2 by 2 matrices whose value is further from the last element, or in
    a tie has the greater imaginary part. It is (1, 0) for a matrix that is triangular already."""
    block = block / jnp.max(abs(block), (-2, -1), keepdims=True)
    a, b, c, d = (block[..., i, j, None] for i in (0, 1) for j in (0, 1))
    half = (a - d) / 2
    root = jnp.sqrt(half * half + b * c)
    agreement = (jnp.conj(half) * root).real
    lead = half + jnp.where(jnp.where(agreement == 0, root.imag, agreement) < 0, -root, root)
    length = jnp.hypot(abs(lead), abs(c))
    is_due = abs(c) > epsilon(c) * (abs(a) + abs(d))
    return jnp.where(is_due, lead / length, 1), jnp.where(is_due, c / length, 0)


@fused("check_finite")
def rsf2csf(T: ArrayLike, Z: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """The complex Schur form and its vectors, from the real ones."""
    both = promote("rsf2csf", jnp.asarray(T), jnp.asarray(Z), to="inexact")
    form, vectors = one_batch(*(_complex(matrices(x, "rsf2csf", square=True)) for x in both))
    if form.shape != vectors.shape:
        raise ValueError(f"rsf2csf needs equal sizes, but got {form.shape} and {vectors.shape}.")
    places = jnp.arange(form.shape[-1])
    if len(places) < 2:
        return form, vectors

    def split(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], None]:
        t, z = state
        block = dynamic_slice_in_dim(dynamic_slice_in_dim(t, k, 2, -2), k, 2, -1)
        cos, sin = _block_rotation(block)
        # As in SciPy, the rotation's sine is not conjugated. It is real in a real form.
        t = _rotate(t, k, -2, [[jnp.conj(cos), sin], [-sin, cos]], places >= k)
        columns = [[cos, jnp.conj(sin)], [-jnp.conj(sin), jnp.conj(cos)]]
        t = _rotate(t, k, -1, columns, places <= k + 1)
        return (t.at[..., k + 1, k].set(0), _rotate(z, k, -1, columns, True)), None

    result: tuple[Array, Array] = scan(split, (form, vectors), places[:-1], reverse=True)[0]
    return result


def _rotate(x: Array, k: Array, axis: int, weights: list[list[Array]], reach: Any) -> Array:
    """Mixes the rows or columns `k` and `k + 1`, where `reach` holds along them."""
    pair = jnp.moveaxis(dynamic_slice_in_dim(x, k, 2, axis), axis, 0)
    mixed = jnp.where(reach, jnp.stack([a * pair[0] + b * pair[1] for a, b in weights]), pair)
    return dynamic_update_slice_in_dim(x, jnp.moveaxis(mixed, 0, axis), k, axis)


def _triangular_form(a: Array) -> tuple[Array, Array]:
    """Through the real form if it can, which is quicker and keeps real eigenvalues real."""
    form, vectors = lax.schur(a)
    return (form, vectors) if a.dtype.kind == "c" else rsf2csf(form, vectors)


def _by_columns(start: Array, column: Callable[[Array, Array], Array]) -> Array:
    """Replaces each column `j` in turn by `column(matrix, j)`."""
    if not start.size:
        return start

    def fill(x: Array, j: Array) -> tuple[Array, None]:
        return x.at[..., j].set(column(x, j)), None

    filled: Array = scan(fill, start, jnp.arange(start.shape[-1]))[0]
    return filled


def _substitute(upper: Array, pivots: Array, side: Array) -> Array:
    """Solves a triangular system for a vector, with `pivots` in place of its diagonal."""
    system = jnp.where(jnp.eye(upper.shape[-1], dtype=bool), pivots[..., None], upper)
    return solve_triangle(system, side[..., None], False)[..., 0]


def _sylvester(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """The solution, and the sizes of the sums of an eigenvalue of `a` and one of `b`."""
    left, right = (_triangular_form(stop_gradient(x)) for x in (a, b))

    def solve(left: tuple[Array, Array], right: tuple[Array, Array], c: Array) -> Array:
        (r, u), (s, v) = left, right
        target = adjoint(u) @ c @ v

        def column(y: Array, j: Array) -> Array:
            side = target[..., j] - jnp.matvec(y, s[..., j])
            return _substitute(r, diagonal(r) + s[..., j, j, None], side)

        x = u @ _by_columns(jnp.zeros_like(target), column) @ adjoint(v)
        return x if c.dtype.kind == "c" else x.real

    x = custom_linear_solve(
        lambda x: a @ x + x @ b,
        one_batch(a, b, c)[2],
        lambda _, c: solve(left, right, c),
        lambda _, c: solve(right, left, c.mT).mT,
    )
    return x, abs(diagonal(left[0])[..., None] + diagonal(right[0])[..., None, :])


@fused("method")
def solve_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "schur", tol: float = 1e-8
) -> Array:
    """The `X` of `A @ X + X @ B == C`. It is NaN if `A` and `-B` have eigenvalues within `tol`."""
    choose("solve_sylvester", "method", method, ("schur", "eigen"))
    a, b, c = promote("solve_sylvester", *map(jnp.asarray, (A, B, C)), to="inexact")
    a, b = (matrices(x, "solve_sylvester", square=True) for x in (a, b))
    if c.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise ValueError(f"solve_sylvester cannot take shapes {a.shape}, {b.shape} and {c.shape}.")
    x, gaps = _sylvester(a, b, matrices(c, "solve_sylvester"))
    return jnp.where(jnp.any(gaps < tol, (-2, -1), keepdims=True), math.nan, x)


@custom_jvp
def _principal_root(a: Array) -> Array:
    form, vectors = _triangular_form(a)
    # A zero of either sign counts as above the cut, so equal eigenvalues get equal roots.
    values, places = diagonal(form), jnp.arange(form.shape[-1])
    roots = jnp.sqrt(jnp.where(values.imag == 0, values.real, values))

    def column(above: Array, j: Array) -> Array:
        # Above the diagonal, column j of root @ root == form is a triangular system.
        pivots, side = roots + roots[..., j, None], jnp.where(places < j, form[..., j], 0)
        return _substitute(above, jnp.where((pivots != 0) | (side != 0), pivots, 1), side)

    root = _by_columns(jnp.zeros_like(form), column) + eye(form, len(places)) * roots[..., None]
    return vectors @ root @ adjoint(vectors)


@_principal_root.defjvp
def _principal_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = _principal_root(*primals)
    return root, _sylvester(root, root, convert(tangents[0], root.dtype))[0]


@fused("blocksize")
def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square root of a matrix, which is always complex."""
    root: Array = _principal_root(matrices(jnp.asarray(A), "sqrtm", square=True))
    return root


@fused()
def _commuting(form: Array, vectors: Array, values: Array) -> tuple[Array, Array]:
    """The function that has `values` at the eigenvalues, by Parlett's recurrence, and its error."""
    own, places, one = diagonal(form), jnp.arange(len(form)), eye(form, len(form))
    size = jnp.max(abs(form), initial=0)
    size = jnp.where(size == 0, 1, size)

    def column(f: Array, j: Array) -> Array:
        # Column j of form @ f == f @ form. It leaves an element between equal eigenvalues free.
        above, gaps = jnp.where(places < j, form[:, j], 0), own - own[j]
        side = jnp.matvec(f, above) - f[:, j, j, None] * above
        return _substitute(form, jnp.where(gaps == 0, size, gaps), side) + f[..., j]

    # A polynomial goes the same way, and shows whether close eigenvalues have spoilt the result.
    known = (form / size + one) @ (form / size + 2 * one)
    f, found = _by_columns(one * jnp.stack([values, diagonal(known)])[:, None], column)
    rounding, gaps = epsilon(form), abs(own[:, None] - own)
    # What is missed between equal eigenvalues goes by the function's slope, which may be far
    # steeper than the polynomial's. So only rounding errors may be missed.
    noise = 16 * rounding * math.sqrt(len(form))
    is_spoilt = jnp.any(~(abs(found - known) <= jnp.where(gaps <= rounding * size, noise, 1e-3)))
    # The form of a normal matrix is diagonal but for rounding, and needs no recurrence.
    is_normal = jnp.all(abs(jnp.triu(form, 1)) <= noise * size)
    f = jnp.where(is_spoilt, jnp.where(is_normal, one * values, math.nan), f)
    result = vectors @ f @ adjoint(vectors)

    # SciPy's estimate counts the first eigenvalue among the gaps.
    least = jnp.min(gaps + abs(one * own[:1]), initial=math.inf)
    growth = matrix_norm(jnp.triu(form, 1), ord=1) / jnp.where(least == 0, rounding, least)
    error = jnp.clip(rounding * growth, rounding, 1)
    return result, jnp.where(jnp.all(jnp.isfinite(result)), error, math.inf)


def funm(A: ArrayLike, func: Callable[[Array], Array], disp: bool = True) -> Any:
    """An elementwise function of complex numbers, extended to a matrix through its eigenvalues.

    It is NaN where that is not enough, as for most defective matrices. With `disp=False`, an
    estimate of the relative error comes second.
    """
    a = matrices(jnp.asarray(A), "funm", square=True)
    if a.ndim != 2:
        raise ValueError(f"funm needs one matrix, but got {a.shape}.\nFix: use vmap for a stack.")
    form, vectors = _triangular_form(a)
    values = jnp.asarray(func(diagonal(form)), form.dtype)
    if values.shape != a.shape[:1]:
        raise ValueError(
            f"funm needs an elementwise function, but `func` took {a.shape[:1]} to {values.shape}."
        )
    result, error = _commuting(form, vectors, values)
    return result if disp else (result, error)
