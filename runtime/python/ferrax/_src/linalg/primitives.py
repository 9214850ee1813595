"""The factorizations as primitives, which take JAX's operands and parameters."""

from functools import partial
from typing import Any

from ferrax._core import Array
from ferrax._src.linalg import lax
from ferrax._src.transforms.primitives.builtin import FirstOrder

__all__ = [
    "cholesky_p",
    "cholesky_update_p",
    "eig_p",
    "eigh_p",
    "hessenberg_p",
    "householder_product_p",
    "lu_p",
    "lu_pivots_to_permutation_p",
    "ormqr_p",
    "qr_p",
    "schur_p",
    "svd_p",
    "symmetric_product_p",
    "triangular_solve_p",
    "tridiagonal_p",
    "tridiagonal_solve_p",
]


def _eigh(x: Any, *, algorithm: Any = None, **params: Any) -> tuple[Array, Array]:
    return lax.eigh(x, symmetrize_input=False, implementation=algorithm, **params)


def _svd(x: Any, *, compute_uv: bool, **params: Any) -> list[Array]:
    """The values come first."""
    results = lax.svd(x, compute_uv=compute_uv, **params)
    return [results[1], results[0], results[2]] if compute_uv else [results]


cholesky_p = FirstOrder("cholesky", partial(lax.cholesky, symmetrize_input=False))
cholesky_update_p = FirstOrder("cholesky_update", lax.cholesky_update)
eig_p = FirstOrder("eig", lax.eig, True)
eigh_p = FirstOrder("eigh", _eigh, True)
hessenberg_p = FirstOrder("hessenberg", lax.hessenberg, True)
householder_product_p = FirstOrder("householder_product", lax.householder_product)
lu_p = FirstOrder("lu", lax.lu, True)
lu_pivots_to_permutation_p = FirstOrder("lu_pivots_to_permutation", lax.lu_pivots_to_permutation)
ormqr_p = FirstOrder("ormqr", lax.ormqr)
qr_p = FirstOrder("qr", lax.qr, True)
schur_p = FirstOrder("schur", lax.schur, True)
svd_p = FirstOrder("svd", _svd, True)
symmetric_product_p = FirstOrder("symmetric_product", lax.symmetric_product)
triangular_solve_p = FirstOrder("triangular_solve", lax.triangular_solve)
tridiagonal_p = FirstOrder("tridiagonal", lax.tridiagonal, True)
tridiagonal_solve_p = FirstOrder("tridiagonal_solve", lax.tridiagonal_solve)
