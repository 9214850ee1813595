"""Linear algebra on matrices, or on stacks of them along leading axes.

A routine that fails gives NaN and raises no error, so that it can run under `jit` and `vmap`.
"""

from ferrax._src import naming as _naming
from ferrax._src.linalg.decompositions import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    svd,
    svdvals,
)
from ferrax._src.linalg.norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from ferrax._src.linalg.products import cross, diagonal, multi_dot, outer, trace
from ferrax._src.linalg.solving import (
    det,
    inv,
    lstsq,
    matrix_power,
    pinv,
    slogdet,
    solve,
    tensorinv,
    tensorsolve,
)
from ferrax._src.numpy.products import matmul, tensordot, vecdot
from ferrax._src.numpy.shaping import matrix_transpose

__all__ = [
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]

_naming.publish(__name__)
