"""The factorizations as primitives, which take JAX's operands and parameters."""

from functools import partial
from typing import Any

from ferrax._core import Array
from ferrax._src.linalg import lax
from ferrax._src.transforms.primitives.builtin import FirstOrder

__all__ = ["cholesky_p", "eigh_p", "lu_p", "qr_p", "svd_p", "triangular_solve_p"]


def _eigh(x: Any, *, algorithm: Any = None, **params: Any) -> tuple[Array, Array]:
    return lax.eigh(x, symmetrize_input=False, implementation=algorithm, **params)


def _svd(x: Any, *, compute_uv: bool, **params: Any) -> list[Array]:
    """The values come first."""
    results = lax.svd(x, compute_uv=compute_uv, **params)
    return [results[1], results[0], results[2]] if compute_uv else [results]


cholesky_p = FirstOrder("cholesky", partial(lax.cholesky, symmetrize_input=False))
eigh_p = FirstOrder("eigh", _eigh, True)
lu_p = FirstOrder("lu", lax.lu, True)
qr_p = FirstOrder("qr", lax.qr, True)
svd_p = FirstOrder("svd", _svd, True)
triangular_solve_p = FirstOrder("triangular_solve", lax.triangular_solve)
