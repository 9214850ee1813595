"""Random vectors and matrices, which need a factorization."""

import operator
from typing import Any

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.types import ArrayLike, DTypeLike, ShapeSpec
from ferrax._src.lax.basics import insert_axis
from ferrax._src.lax.common import pick
from ferrax._src.numpy import api as jnp
from ferrax._src.random.arguments import prepare, sample_shape
from ferrax._src.transforms.fused import fused


def _square_root(cov: Array, method: str) -> Array:
    """A matrix `m` with `m @ m.T == cov`."""
    from ferrax._src.linalg import decompositions

    if method == "cholesky":
        return decompositions.cholesky(cov)
    if method == "eigh":
        variances, axes = decompositions.eigh(cov)
        # Rounding leaves the zeros of a singular matrix on either side.
        noise = 4 * cov.shape[-1] * float(finfo(cov.dtype).eps) * variances[..., -1:]
        variances = pick((variances < 0) & (variances > -noise), 0, variances)
    elif method == "svd":
        axes, variances, _ = decompositions.svd(cov)
    else:
        raise ValueError(f'method must be "cholesky", "eigh" or "svd", but got {method!r}.')
    return bind("mul", axes, insert_axis(bind("sqrt", variances), cov.ndim - 2))


@fused("shape", "dtype", "method", "out_sharding")
def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    method: str = "cholesky",
    *,
    out_sharding: Any = None,
) -> Array:
    """Normal vectors with this mean and covariance; their axis follows `shape`. A singular
    covariance gives NaN unless `method` is "svd"."""
    name = "multivariate_normal"
    mean, cov = _core.promote(name, mean, cov, to="inexact")
    words, _, dtype, _ = prepare(name, key, (), mean.dtype if dtype is None else dtype)
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ValueError(f"{name} needs (..., n) and (..., n, n): {mean.shape} and {cov.shape}.")
    shape = sample_shape(name, shape, mean.shape[:-1], cov.shape[:-2])
    noise = words.normal(shape + mean.shape[-1:], dtype)
    offsets = jnp.einsum("...ij,...j->...i", _square_root(cov, method), noise)
    return bind("add", *_core.promote(name, mean, offsets))


@fused("n", "shape", "dtype", "m", "out_sharding")
def orthogonal(
    key: ArrayLike,
    n: int,
    shape: ShapeSpec = (),
    dtype: DTypeLike = None,
    m: int | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Matrices of `n` by `m` (or by `n`) with orthonormal rows or columns, all equally likely."""
    from ferrax._src.linalg import decompositions

    words, shape, dtype, _ = prepare("orthogonal", key, shape, dtype, kinds="fc")
    rows, columns = operator.index(n), operator.index(n if m is None else m)
    q, r = decompositions.qr(words.normal((*shape, max(rows, columns), min(rows, columns)), dtype))
    # The signs that a QR factorization happens to choose would bias the distribution.
    q = bind("mul", q, insert_axis(bind("sign", jnp.diagonal(r, 0, -2, -1)), len(shape)))
    return q.mT if rows < columns else q
