"""The decompositions of `numpy.linalg`."""

from typing import Any, NamedTuple

from ferrax._core import Array, bind, bind_many
from ferrax._src.base.types import ArrayLike
from ferrax._src.linalg import factors, lax
from ferrax._src.linalg.common import adjoint, choose, matrices, refuse, take_rows
from ferrax._src.naming import stored
from ferrax._src.numpy import api as jnp
from ferrax._src.numpy.sorting import with_order
from ferrax._src.transforms.fused import fused


@stored
class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


@stored
class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


@stored
class QRResult(NamedTuple):
    Q: Array
    R: Array


@stored
class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@fused("upper", "symmetrize_input")
def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The triangular `L` with `L @ L.mT.conj() == a`. It is NaN unless `a` is positive definite.

    >>> cholesky(jnp.array([[4.0, 2.0], [2.0, 10.0]]))
    Array([[2., 0.],
           [1., 3.]], dtype=float32)
    """
    lower = lax.cholesky(a, symmetrize_input=symmetrize_input)
    return adjoint(lower) if upper else lower


@fused()
def eig(a: ArrayLike) -> EigResult:
    """The complex eigenvalues of square matrices, and their right eigenvectors as columns."""
    return EigResult(*factors.eig(matrices(a, "eig", square=True), left=False, right=True))


@fused()
def eigvals(a: ArrayLike) -> Array:
    """The complex eigenvalues of square matrices. Unlike `eig`, it has derivatives."""
    return factors.eig(matrices(a, "eigvals", square=True), left=False, right=False)[0]


@fused("UPLO", "symmetrize_input")
def eigh(a: ArrayLike, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The ascending eigenvalues of Hermitian matrices, and their eigenvectors as columns.

    Without `symmetrize_input`, only the triangle that `UPLO` names is read.
    """
    choose("eigh", "UPLO", UPLO, (None, "L", "U"))
    x = lax.hermitian_input(a, "eigh", UPLO != "U", symmetrize_input)
    return EighResult(*bind_many("eigh", x, vectors=True))


@fused("UPLO", "symmetrize_input")
def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The ascending eigenvalues of Hermitian matrices.

    >>> eigvalsh(jnp.array([[2.0, 1.0], [1.0, 2.0]]))
    Array([1., 3.], dtype=float32)
    """
    choose("eigvalsh", "UPLO", UPLO, (None, "L", "U"))
    x = lax.hermitian_input(a, "eigvalsh", UPLO != "U", symmetrize_input)
    return bind("eigh", x, vectors=False)


@fused("mode")
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Orthonormal `Q` and upper triangular `R`, with `Q @ R == a`.

    The mode "complete" makes `Q` square, "r" gives only `R`, and "raw" gives packed reflections.
    """
    choose("qr", "mode", mode, ("reduced", "complete", "r", "raw", "full"))
    x = matrices(a, "qr")
    if mode == "raw":
        packed, taus = bind_many("geqrf", x, pivoting=False)
        return QRResult(packed.mT, taus)
    q, r = factors.qr(x, mode == "complete", False)
    return r if mode == "r" else QRResult(q, r)


def _by_descending_size(values: Array) -> tuple[Array, Array]:
    sizes, order = with_order(abs(values), values.ndim - 1)
    return sizes[..., ::-1], order[..., ::-1]


@fused("full_matrices", "compute_uv", "hermitian", "subset_by_index")
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """`U`, the descending singular values `S`, and `Vh`; or without `compute_uv`, only `S`.

    With `full_matrices=False`, `(U * S) @ Vh == a` for a matrix of any shape.
    """
    if not hermitian:
        found = lax.svd(
            a, full_matrices=full_matrices, compute_uv=compute_uv, subset_by_index=subset_by_index
        )
        return SVDResult(*found) if compute_uv else found
    refuse("svd of a Hermitian matrix", subset_by_index=subset_by_index)
    if not compute_uv:
        return _by_descending_size(eigvalsh(a))[0]
    values, vectors = eigh(a)
    sizes, order = _by_descending_size(values)
    rows = take_rows(vectors.mT, order)
    signs = jnp.where(take_rows(values[..., None], order) < 0, -1, 1)
    return SVDResult(rows.mT, sizes, jnp.conj(rows * signs))


@fused()
def svdvals(x: ArrayLike, /) -> Array:
    """The singular values, from the largest."""
    return factors.svdvals(matrices(x, "svdvals"))
