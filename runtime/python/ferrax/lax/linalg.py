"""Matrix factorizations and triangular solves, on stacks of matrices."""

from ferrax._src import naming as _naming
from ferrax._src.linalg.lax import (
    EighImplementation,
    EigImplementation,
    SvdAlgorithm,
    cholesky,
    cholesky_update,
    eig,
    eigh,
    hessenberg,
    householder_product,
    lu,
    lu_pivots_to_permutation,
    ormqr,
    qr,
    schur,
    svd,
    symmetric_product,
    triangular_solve,
    tridiagonal,
    tridiagonal_solve,
)
from ferrax._src.linalg.polar import qdwh
from ferrax._src.linalg.primitives import cholesky_p, eigh_p, lu_p, qr_p, svd_p, triangular_solve_p

__all__ = [
    "EigImplementation",
    "EighImplementation",
    "SvdAlgorithm",
    "cholesky",
    "cholesky_p",
    "cholesky_update",
    "eig",
    "eigh",
    "eigh_p",
    "hessenberg",
    "householder_product",
    "lu",
    "lu_p",
    "lu_pivots_to_permutation",
    "ormqr",
    "qdwh",
    "qr",
    "qr_p",
    "schur",
    "svd",
    "svd_p",
    "symmetric_product",
    "triangular_solve",
    "triangular_solve_p",
    "tridiagonal",
    "tridiagonal_solve",
]

_naming.publish(__name__)
