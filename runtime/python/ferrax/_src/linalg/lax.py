"""The functions of `lax.linalg`."""

import enum
from typing import Any

from ferrax._core import Array, bind, bind_many, operand, promote
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import INT32, epsilon
from ferrax._src.linalg import factors
from ferrax._src.linalg.common import adjoint, diagonal, eye, hermitian_part, matrices, refuse
from ferrax._src.linalg.factors import solve_triangle
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.autodiff import stop_gradient
from ferrax._src.transforms.control_flow import scan
from ferrax._src.transforms.fused import fused


class EigImplementation(enum.Enum):
    """Libraries that JAX can choose between. Here, all give the same routine."""

    CUSOLVER = "cusolver"
    MAGMA = "magma"
    LAPACK = "lapack"


class EighImplementation(enum.Enum):
    """Methods that JAX can choose between. Here, all give the same routine."""

    QR = "qr"
    JACOBI = "jacobi"
    QDWH = "qdwh"


class SvdAlgorithm(enum.Enum):
    """Methods that JAX can choose between. Here, all give the same routine."""

    DEFAULT = "default"
    QR = "QR"
    JACOBI = "Jacobi"
    POLAR = "polar"
    DIVIDE_AND_CONQUER = "divide_and_conquer"


def _subset(bounds: tuple[int, int] | None, count: int) -> slice:
    if bounds is not None and not 0 <= bounds[0] < bounds[1] <= count:
        raise ValueError(f"subset_by_index must be a range within 0 to {count}, but got {bounds}.")
    return slice(*bounds or (None,))


@fused("symmetrize_input")
def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower `L` with `L @ L.mT.conj() == x`, or NaN unless `x` is positive definite."""
    a = matrices(x, "cholesky", square=True)
    return bind("cholesky", hermitian_part(a) if symmetrize_input else a)


@fused()
def cholesky_update(r_matrix: ArrayLike, w_vector: ArrayLike) -> Array:
    """From the upper Cholesky factor of `a`, that of `a + outer(w, w)`, in quadratic time."""
    r, w = promote("cholesky_update", r_matrix, w_vector, to="inexact")
    if w.ndim != 1 or r.shape != w.shape * 2:
        raise ValueError(
            f"cholesky_update needs shapes (n, n) and (n,), not {r.shape} and {w.shape}."
        )

    def rotate(rest: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        k, row = step
        # The factor of a singular matrix can leave nothing to rotate.
        own = jnp.where((row[k] == 0) & (rest[k] == 0), 1, row[k])
        radius = jnp.hypot(own, rest[k])
        cos, sin = own / radius, rest[k] / radius
        return jnp.where(jnp.arange(w.size) > k, cos * rest - sin * row, 0), cos * row + sin * rest

    updated: Array = scan(rotate, w, (jnp.arange(w.size), r))[1]
    return updated


@fused(
    "compute_left_eigenvectors",
    "compute_right_eigenvectors",
    "enable_eigvec_derivs",
    "implementation",
    "use_magma",
)
def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: bool | None = None,
) -> list[Array]:
    """The complex eigenvalues, then the left and the right eigenvectors if they are asked for.

    The vectors have derivatives only with `enable_eigvec_derivs`.
    """
    a = matrices(x, "eig", square=True)
    return factors.eig(
        a, compute_left_eigenvectors, compute_right_eigenvectors, enable_eigvec_derivs
    )


def hermitian_input(x: ArrayLike, function: str, lower: bool, symmetrize: bool) -> Array:
    """The matrices whose lower triangles the runtime should read."""
    a = matrices(x, function, square=True)
    return hermitian_part(a) if symmetrize else a if lower else adjoint(a)


@fused("lower", "symmetrize_input", "sort_eigenvalues", "subset_by_index", "implementation")
def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Array, Array]:
    """The eigenvectors of Hermitian matrices, as columns, and then their ascending eigenvalues."""
    a = hermitian_input(x, "eigh", lower, symmetrize_input)
    values, vectors = bind_many("eigh", a, vectors=True)
    kept = _subset(subset_by_index, values.shape[-1])
    return vectors[..., kept], values[..., kept]


@fused()
def hessenberg(a: ArrayLike) -> list[Array]:
    """The upper Hessenberg form, with reflections packed below it, and the factors of those."""
    return bind_many("hessenberg", matrices(a, "hessenberg", square=True))


@fused()
def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """The orthonormal columns that the reflections packed below the diagonal of `a` multiply to."""
    packed = matrices(a, "householder_product")
    if packed.shape[-2] < packed.shape[-1]:
        raise ValueError(f"householder_product needs tall matrices, but got {packed.shape}.")
    return ormqr(packed, taus, eye(packed, *packed.shape[-2:]))


@fused("left", "transpose")
def ormqr(
    a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """`c` times the product of packed reflections, or its adjoint, without forming that."""
    packed, scales, x = promote("ormqr", a, taus, c, to="inexact")
    is_adjoint = bool(transpose) == bool(left)
    product = bind("ormqr", packed, scales, x if left else adjoint(x), adjoint=is_adjoint)
    return product if left else adjoint(product)


@fused()
def lu(x: ArrayLike) -> list[Array]:
    """Both LU factors in one matrix, the row swaps, and the order of rows that they give."""
    return bind_many("lu", matrices(x, "lu"))


@fused("permutation_size")
def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order of rows that the swaps of `lu` give."""
    swaps = operand(pivots, "lu_pivots_to_permutation")
    if not swaps.ndim or swaps.dtype.kind != "i" or swaps.shape[-1] > permutation_size:
        raise ValueError(f"{swaps.aval} cannot be the row swaps of {permutation_size} rows.")
    return bind("lu_pivots_to_permutation", swaps.astype(INT32), size=permutation_size)


@fused("pivoting", "full_matrices", "use_magma")
def qr(
    x: ArrayLike,
    *,
    pivoting: bool = False,
    full_matrices: bool = True,
    use_magma: bool | None = None,
) -> tuple[Array, ...]:
    """Orthonormal `q` and upper triangular `r`. With `pivoting`, also the order of the columns."""
    return tuple(factors.qr(matrices(x, "qr"), full_matrices, pivoting))


@fused("compute_schur_vectors", "sort_eig_vals", "select_callable")
def schur(
    x: ArrayLike,
    *,
    compute_schur_vectors: bool = True,
    sort_eig_vals: bool = False,
    select_callable: Any = None,
) -> list[Array]:
    """The Schur form and its vectors. A real form has a 2 by 2 block for each complex pair."""
    refuse("schur", sort_eig_vals=sort_eig_vals, select_callable=select_callable)
    results = bind_many("schur", matrices(x, "schur", square=True))
    return results if compute_schur_vectors else results[:1]


@fused("full_matrices", "compute_uv", "subset_by_index", "algorithm")
def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Any:
    """`u`, the descending singular values and `vh`, or without `compute_uv` only the values."""
    a = matrices(x, "svd")
    count = min(a.shape[-2:])
    kept = _subset(subset_by_index, count)
    if not compute_uv:
        return factors.svdvals(a)[..., kept]
    if subset_by_index is None or tuple(subset_by_index) == (0, count):
        return factors.svd(a, full_matrices)
    if full_matrices:
        raise ValueError(
            "svd cannot give full matrices for a subset.\nFix: pass full_matrices=False."
        )
    u, s, vh = factors.svd(a, False)
    return u[..., kept], s[..., kept], vh[..., kept, :]


@fused("symmetrize_output")
def symmetric_product(
    a_matrix: ArrayLike,
    c_matrix: ArrayLike,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    symmetrize_output: bool = False,
) -> Array:
    """`alpha * a @ a.mT + beta * c`. With `symmetrize_output`, the lower triangle is mirrored."""
    a = matrices(a_matrix, "symmetric_product")
    total = alpha * (a @ a.mT) + beta * operand(c_matrix, "symmetric_product")
    rows = jnp.arange(total.shape[-1])
    return jnp.where(rows[:, None] >= rows, total, total.mT) if symmetrize_output else total


@fused("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """The `x` of `x @ a == b`, or with `left_side` of `a @ x == b`. One triangle of `a` is read."""
    matrix, x = promote("triangular_solve", a, b, to="inexact")
    is_vector = x.ndim == matrix.ndim - 1
    x = x[..., None] if is_vector else x if left_side else x.mT
    if matrix.ndim < 2 or x.shape[:-1] != matrix.shape[:-1] or x.shape[-2] != matrix.shape[-1]:
        shapes = f"{jnp.shape(a)} and {jnp.shape(b)}"
        raise TypeError(f"triangular_solve needs square matrices that fit `b`, but got {shapes}.")
    matrix = jnp.conj(matrix) if conjugate_a else matrix
    x = solve_triangle(matrix, x, lower, bool(transpose_a) == bool(left_side), unit_diagonal)
    return x[..., 0] if is_vector else x if left_side else x.mT


@fused("lower")
def tridiagonal(a: ArrayLike, *, lower: bool = True) -> list[Array]:
    """Reduce Hermitian matrices: the packed reflections, both real diagonals, and the factors."""
    x = matrices(a, "tridiagonal", square=True)
    # The upper triangle is the lower one of the matrix read backwards.
    packed, taus = bind_many("tridiagonal", x if lower else x[..., ::-1, ::-1])
    if not lower:
        packed, taus = packed[..., ::-1, ::-1], taus[..., ::-1]
    return [packed, diagonal(packed).real, diagonal(packed.mT if lower else packed, 1).real, taus]


@fused("perturb_singular")
def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """Solve tridiagonal systems, with pivoting. `dl[..., 0]` and `du[..., -1]` are not read.

    `perturb_singular` raises tiny pivots to the size of a rounding error, so results are finite.
    """
    *bands, x = promote("tridiagonal_solve", dl, d, du, b, to="inexact")
    if x.ndim < 2 or any(band.shape != x.shape[:-1] for band in bands):
        shapes = [array.shape for array in (*bands, x)]
        raise TypeError(
            f"tridiagonal_solve needs three (..., n) and one (..., n, k), not {shapes}."
        )
    if not x.size:
        return x
    below, own, above = (jnp.moveaxis(band, -1, 0)[..., None] for band in bands)
    above, rhs, zero = above.at[-1].set(0), jnp.moveaxis(x, -2, 0), jnp.zeros_like(own[0])

    # A row is three neighbouring coefficients and its right-hand side.
    def eliminate(held: Any, row: Any) -> tuple[Any, Any]:
        swap = abs(row[0]) > abs(held[0])
        pivot = [jnp.where(swap, new, old) for old, new in zip(held, row, strict=True)]
        other = [jnp.where(swap, old, new) for old, new in zip(held, row, strict=True)]
        factor = other[0] / jnp.where(pivot[0] == 0, 1, pivot[0])
        first, second, side = (other[i] - factor * pivot[i] for i in (1, 2, 3))
        return (first, second, zero, side), pivot

    def substitute(known: Any, row: Any) -> tuple[Any, Array]:
        value = (row[3] - row[1] * known[0] - row[2] * known[1]) / row[0]
        return (value, known[0]), value

    later = below[1:], own[1:], above[1:], rhs[1:]
    held, rows = scan(eliminate, (own[0], above[0], zero, rhs[0]), later)
    *upper, side = (jnp.concatenate([xs, x[None]]) for xs, x in zip(rows, held, strict=True))
    if perturb_singular:
        size = stop_gradient(jnp.max(abs(jnp.stack(upper)), (0, 1)))
        least = epsilon(x) * jnp.where(size == 0, 1, size)
        signed = jnp.where(upper[0].real < 0, -least, least)
        upper[0] = jnp.where(abs(upper[0]) < least, signed, upper[0])
    _, found = scan(substitute, (jnp.zeros_like(rhs[0]),) * 2, (*upper, side), reverse=True)
    return jnp.moveaxis(found, 0, -2)
