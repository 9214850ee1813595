"""A direct solver, and an iterative one for the largest eigenvalues."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrax._core import Array
from ferrax._src.array.abstract import ShapeDtypeStruct
from ferrax._src.base import dtypes
from ferrax._src.base.sites import here
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import epsilon
from ferrax._src.lax.solves import custom_linear_solve
from ferrax._src.linalg.decompositions import eigh, qr
from ferrax._src.linalg.norms import norm
from ferrax._src.numpy import api as jnp
from ferrax._src.sparse.base import is_sparse
from ferrax._src.sparse.formats import BCSR
from ferrax._src.transforms.callbacks import pure_callback
from ferrax._src.transforms.control_flow import while_loop
from ferrax._src.transforms.inspection import eval_shape

# In float32, a bound that grew with the matrix would pass any vector of a million elements.
_MOST_ROWS_COUNTED = 1000


def _solve_on_host(transposed: bool, data: Any, places: Any, b: Any) -> Any:
    from scipy.sparse import csc_array, linalg  # type: ignore[import-untyped]

    data, places, b = map(np.asarray, (data, places, b))
    # SuperLU checks no index, so padding must not reach it.
    inside = ((places >= 0) & (places < len(b))).all(1)
    rows, columns = places[inside].T[:: -1 if transposed else 1]
    matrix = csc_array((data[inside], (rows, columns)), shape=(len(b), len(b)))
    return linalg.spsolve(matrix, b).astype(b.dtype).reshape(b.shape) if b.size else b


def spsolve(
    data: ArrayLike,
    indices: ArrayLike,
    indptr: ArrayLike,
    b: ArrayLike,
    tol: float = 1e-6,
    reorder: int = 1,
) -> Array:
    """The `x` with `a @ x == b`, for the square CSR matrix `a` that has these buffers.

    SciPy's sparse LU does the work, on the host, so `tol` and `reorder` change nothing. A singular
    matrix gives NaN.
    """
    if importlib.util.find_spec("scipy") is None:
        raise ImportError("spsolve needs SciPy.\nFix: pip install scipy")
    right = jnp.asarray(b)
    if right.ndim not in (1, 2) or jnp.shape(indptr) != (len(right) + 1,):
        raise ValueError(
            f"{here()}spsolve needs a `b` with a row for each of the matrix's, but got "
            f"{right.aval} and an indptr of shape {jnp.shape(indptr)}."
        )
    a = BCSR((data, indices, indptr), shape=(len(right), len(right))).to_bcoo()
    if a.dtype != right.dtype or a.dtype.itemsize < 4 or not dtypes.is_inexact(a.dtype):
        raise ValueError(
            f"{here()}spsolve needs one float or complex dtype of 32 bits or more, but got "
            f"{a.dtype} and {right.dtype}."
        )

    def solve(transposed: bool, _: Any, b: Array) -> Any:
        on_host = functools.partial(_solve_on_host, transposed)
        result = ShapeDtypeStruct(b.shape, b.dtype)
        return pure_callback(on_host, result, a.data, a.indices, b, vmap_method="sequential")

    solvers = functools.partial(solve, False), functools.partial(solve, True)
    x: Array = custom_linear_solve(lambda x: a @ x, right, *solvers)
    return x


def lobpcg_standard(
    A: Any, X: ArrayLike, m: int = 100, tol: Array | float | None = None
) -> tuple[Array, Array, Array]:
    """The `k` largest eigenvalues of a Hermitian matrix, their vectors, and the iterations taken.

    `A` is a dense or sparse matrix, or a function that multiplies a matrix by it. `X` has `k`
    columns to start from, and over five times as many rows. It stops after `m` iterations, or when
    each residual is under `10 * n * tol * (|A v| + |value|)`. By default `tol` is the dtype's
    epsilon, and `n` counts as at most 1,000.

    >>> a = jnp.diag(jnp.arange(20.0))
    >>> lobpcg_standard(a, jnp.ones((20, 1)))[0].round(3)
    Array([19.], dtype=float32)
    """
    start = jnp.asarray(X)
    matrix = A if callable(A) or is_sparse(A) else jnp.asarray(A)
    multiply: Callable[[Array], Array] = matrix if callable(matrix) else matrix.__matmul__
    _check_problem(matrix, multiply, start)
    n, k = start.shape
    bound = 10 * (min(n, _MOST_ROWS_COUNTED) * epsilon(start) if tol is None else n * tol)

    def best_in(vectors: Array) -> tuple[Array, Array, Array, Array]:
        """Rayleigh-Ritz: values, vectors, their products with `A`, and the step that led to them.

        Householder's QR gives an orthonormal basis even of dependent vectors, as they become.
        """
        basis = qr(vectors)[0]
        images = multiply(basis)
        values, weights = eigh(basis.conj().T @ images)
        values, weights = values[::-1][:k], weights[:, ::-1][:, :k]
        return values, basis @ weights, images @ weights, basis[:, k:] @ weights[k:]

    def residuals(values: Array, vectors: Array, images: Array) -> Array:
        return images - vectors * values[None].astype(vectors.dtype)

    def goes_on(state: Any) -> Array:
        turn, (values, vectors, images, _) = state
        errors = norm(residuals(values, vectors, images), axis=0)
        is_done = (errors < bound * (norm(images, axis=0) + abs(values))).all()
        unfinished: Array = ~is_done & (turn < m)
        return unfinished

    def improved(state: Any) -> Any:
        turn, (values, vectors, images, step) = state
        return turn + 1, best_in(jnp.hstack([vectors, residuals(values, vectors, images), step]))

    turns, (values, vectors, _, _) = while_loop(goes_on, improved, (0, best_in(start)))
    return values, vectors, turns


def _check_problem(matrix: Any, multiply: Callable[[Array], Array], start: Array) -> None:
    if start.ndim != 2 or not 0 < 5 * start.shape[1] < start.shape[0]:
        raise ValueError(
            f"{here()}lobpcg_standard needs an X of at least one column, and over five times as "
            f"many rows, but got {start.aval}.\nFix: for a small matrix, use linalg.eigh."
        )
    product = eval_shape(multiply, start) if callable(matrix) else matrix
    shape = start.shape if callable(matrix) else (len(start), len(start))
    if (product.shape, product.dtype) != (shape, start.dtype):
        raise ValueError(
            f"{here()}lobpcg_standard needs a square A of the size and dtype of X, which is "
            f"{start.aval}, but got the shape {product.shape} and {product.dtype}."
        )
