"""Vector quantization."""

from ferrax._core import Array, promote
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import narrow, widen
from ferrax._src.linalg.norms import vector_norm
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused


@fused("check_finite")
def vq(obs: ArrayLike, code_book: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """For each row of `obs`, the index of the nearest row of `code_book`, and its distance.

    In vectors, each element counts as a row. `check_finite` is ignored.

    >>> vq(jnp.array([0.0, 4.0]), jnp.array([5.0, 0.5]))
    (Array([1, 0], dtype=int32), Array([0.5, 1. ], dtype=float32))
    """
    given, book = promote("vq", obs, code_book, to="inexact")
    is_matched = given.ndim == book.ndim in (1, 2) and given.shape[1:] == book.shape[1:]
    if not is_matched or book.shape[0] == 0:
        raise ValueError(
            "vq needs two vectors, or two matrices of one width, and at least one code, but got "
            f"the shapes {given.shape} and {book.shape}."
        )
    points, codes = (widen(x if x.ndim == 2 else x[:, None]) for x in (given, book))
    # Expanding the square into a matrix product would cancel for points far from the origin.
    gaps = points[:, None] - codes[None]
    nearest = jnp.argmin(jnp.sum((gaps * jnp.conj(gaps)).real, -1), 1)
    return nearest, narrow(vector_norm(points - codes[nearest], axis=1), given)
