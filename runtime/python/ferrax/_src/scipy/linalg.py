"""The factorizations and solvers of `scipy.linalg`."""

from typing import Any

from ferrax._core import Array, bind_many, promote
from ferrax._src.base.shapes import is_equal
from ferrax._src.base.types import ArrayLike
from ferrax._src.linalg import decompositions, factors, lax, solving
from ferrax._src.linalg.common import adjoint, choose, eye, matrices, one_batch, refuse, take_rows
from ferrax._src.linalg.factors import solve_triangle
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused

_TRANSPOSES = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


def _system(function: str, a: ArrayLike, b: ArrayLike) -> tuple[Array, Array, Any]:
    """The matrices, the right-hand sides as columns, and the index that restores their shape."""
    left, right = promote(function, jnp.asarray(a), jnp.asarray(b), to="inexact")
    left = matrices(left, function, square=True)
    is_vector = right.ndim == 1 or (
        right.ndim == left.ndim - 1 and is_equal(right.shape[-1], left.shape[-1])
    )
    columns = right[..., None] if is_vector else right
    if columns.ndim < 2 or columns.shape[-2] != left.shape[-1]:
        raise ValueError(
            f"{function} cannot solve a system of shapes {left.shape} and {right.shape}."
        )
    return left, columns, (..., 0) if is_vector else ...


@fused("lower", "overwrite_a", "check_finite")
def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper Cholesky factor, from the upper triangle of `a`; or the lower, from the lower."""
    x = matrices(jnp.asarray(a), "cholesky", square=True)
    factor = lax.cholesky(x if lower else adjoint(x), symmetrize_input=False)
    return factor if lower else adjoint(factor)


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """A Cholesky factor and which triangle it is, ready for `cho_solve`."""
    return cholesky(a, lower), lower


@fused("lower")
def _cho_solve(c: ArrayLike, b: ArrayLike, lower: bool) -> Array:
    factor, x, index = _system("cho_solve", c, b)
    for transposed in (not lower, lower):
        x = solve_triangle(jnp.conj(factor) if transposed else factor, x, lower, transposed)
    return x[index]


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The `x` of `a @ x == b`, given `cho_factor(a)`."""
    return _cho_solve(c_and_lower[0], b, bool(c_and_lower[1]))


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinant of square matrices."""
    return solving.det(a)


def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The inverse of square matrices."""
    return solving.inv(a)


@fused(
    "lower",
    "eigvals_only",
    "overwrite_a",
    "overwrite_b",
    "turbo",
    "eigvals",
    "type",
    "check_finite",
)
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """The ascending eigenvalues and the eigenvectors of the Hermitian part of `a`.

    With a positive definite `b`, they solve `a @ v == w * b @ v`.
    """
    refuse("eigh", eigvals=eigvals, type=None if type == 1 else type)
    x = matrices(jnp.asarray(a), "eigh", square=True)
    if b is not None:
        x, metric = promote("eigh", x, b)
        root = lax.cholesky(metric)
        x = solve_triangle(root, adjoint(solve_triangle(root, x, lower=True)), lower=True)
    if eigvals_only:
        return decompositions.eigvalsh(x)
    values, vectors = decompositions.eigh(x)
    return values, vectors if b is None else solve_triangle(jnp.conj(root), vectors, True, True)


@fused("calc_q", "overwrite_a", "check_finite")
def hessenberg(
    a: ArrayLike, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The Hessenberg form `h`, and with `calc_q` the unitary `q` of `a == q @ h @ q.conj().T`."""
    packed, taus = lax.hessenberg(a)
    if not calc_q:
        return jnp.triu(packed, -1)
    q = eye(packed, packed.shape[-1])
    if taus.shape[-1]:
        q = q.at[..., 1:, 1:].set(lax.householder_product(packed[..., 1:, :-1], taus))
    return jnp.triu(packed, -1), q


@fused("permute_l", "overwrite_a", "check_finite")
def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """A permutation and two triangles with `p @ l @ u == a`. `permute_l` gives `p @ l` and `u`."""
    packed, _, order = lax.lu(jnp.asarray(a))
    m, k = packed.shape[-2], min(packed.shape[-2:])
    permutation = (jnp.arange(m)[:, None] == order[..., None, :]).astype(packed.real.dtype)
    lower, upper = jnp.tril(packed[..., :k], -1) + eye(packed, m, k), jnp.triu(packed[..., :k, :])
    if permute_l:
        return take_rows(lower, jnp.argsort(order)), upper
    return permutation, lower, upper


def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Array]:
    """Both LU factors in one matrix, and the row swaps, ready for `lu_solve`."""
    packed, pivots, _ = lax.lu(jnp.asarray(a))
    return packed, pivots


@fused("trans", "overwrite_b", "check_finite")
def lu_solve(
    lu_and_piv: tuple[Array, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The `x` of `a @ x == b`, given `lu_factor(a)`. `trans` 1 transposes, 2 also conjugates."""
    choose("lu_solve", "trans", trans, (0, 1, 2))
    packed, x, index = _system("lu_solve", lu_and_piv[0], b)
    order = lax.lu_pivots_to_permutation(lu_and_piv[1], packed.shape[-1])
    if not trans:
        x = solve_triangle(packed, take_rows(x, order), lower=True, unit=True)
        return solve_triangle(packed, x, lower=False)[index]
    packed = jnp.conj(packed) if trans == 2 else packed
    x = solve_triangle(packed, solve_triangle(packed, x, False, True), True, True, unit=True)
    return take_rows(x, jnp.argsort(order))[index]


def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """`q`, `r` and, with `pivoting`, the order of columns. "economic" is thin; "r" has no `q`."""
    choose("qr", "mode", mode, ("full", "economic", "r"))
    return lax.qr(jnp.asarray(a), pivoting=pivoting, full_matrices=mode != "economic")[
        mode == "r" :
    ]


@fused("mode", "pivoting", "conjugate", "overwrite_a", "overwrite_c")
def qr_multiply(
    a: ArrayLike,
    c: ArrayLike,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> tuple[Array, ...]:
    """`qr(a, mode="economic")` with `c @ q` in place of `q`, or `q @ c` for the "left" mode.

    `q` is never formed. With `conjugate`, its complex conjugate is used.
    """
    choose("qr_multiply", "mode", mode, ("right", "left"))
    x, other = promote("qr_multiply", jnp.asarray(a), jnp.asarray(c), to="inexact")
    x, is_left = matrices(x, "qr_multiply"), mode == "left"
    columns = other[..., None] if other.ndim < 2 else other if is_left else other.mT
    rows, count = x.shape[-2], min(x.shape[-2:])
    if not other.ndim or columns.shape[-2] != (count if is_left else rows):
        raise ValueError(
            f"qr_multiply cannot multiply by a `q` of shape {(rows, count)} in the mode {mode!r}, "
            f"as `c` has the shape {other.shape}."
        )
    x, columns = one_batch(x, columns)
    packed, taus, *order = bind_many("geqrf", x, pivoting=bool(pivoting))
    columns = jnp.pad(columns, [*[(0, 0)] * (x.ndim - 2), (0, rows - columns.shape[-2]), (0, 0)])
    # The reflections give q and its adjoint. Conjugating on both sides gives the other two.
    flip = jnp.conj if bool(conjugate) == is_left else jnp.asarray
    product = flip(lax.ormqr(packed, taus, flip(columns), transpose=not is_left))
    product = product if is_left else product[..., :count, :]
    product = product[..., 0] if other.ndim == 1 else product if is_left else product.mT
    return product, jnp.triu(packed[..., :count, :]), *order


@fused("lower", "overwrite_a", "overwrite_b", "debug", "check_finite", "assume_a")
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """The `x` of `a @ x == b`. If `assume_a` is "pos" (positive definite), one triangle is read."""
    choose("solve", "assume_a", assume_a, ("gen", "sym", "her", "pos"))
    if assume_a != "pos":
        return solving.solve(a, b)
    left, columns, index = _system("solve", a, b)
    return factors.solve_by_cholesky(left, columns, lower)[index]


@fused("trans", "lower", "unit_diagonal", "overwrite_b", "debug", "check_finite")
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    """The `x` of `a @ x == b`, from one triangle. `trans` "T" transposes, "C" also conjugates."""
    choose("solve_triangular", "trans", trans, [*_TRANSPOSES])
    left, columns, index = _system("solve_triangular", a, b)
    left = jnp.conj(left) if _TRANSPOSES[trans] == 2 else left
    return solve_triangle(left, columns, lower, _TRANSPOSES[trans] > 0, unit_diagonal)[index]


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """`u`, the descending singular values and `vh`, or without `compute_uv` only the values."""
    return lax.svd(jnp.asarray(a), full_matrices=full_matrices, compute_uv=compute_uv)
