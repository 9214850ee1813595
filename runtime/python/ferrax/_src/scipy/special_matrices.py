"""Matrices with a pattern."""

import math
import operator

from ferrax._core import Array, operand, promote
from ferrax._src.base.types import ArrayLike, DTypeLike
from ferrax._src.lax.common import diagonal_offsets, inexact
from ferrax._src.lax.special import in_double
from ferrax._src.linalg.common import choose
from ferrax._src.numpy import api as jnp
from ferrax._src.numpy.fft import fft
from ferrax._src.scipy.elementary import comb
from ferrax._src.transforms.fused import fused


@fused()
def block_diag(*arrs: ArrayLike) -> Array:
    """The matrices along the diagonal of a larger one of zeros. A vector is one row."""
    blocks = [jnp.atleast_2d(x) for x in promote("block_diag", *arrs or [jnp.zeros((1, 0))])]
    if any(x.ndim > 2 for x in blocks):
        raise ValueError(f"block_diag needs matrices, but got shapes {[x.shape for x in blocks]}.")
    rows, before, width = [], 0, sum(x.shape[1] for x in blocks)
    for x in blocks:
        rows.append(jnp.pad(x, ((0, 0), (before, width - before - x.shape[1]))))
        before += x.shape[1]
    return jnp.concatenate(rows)


def _order(function: str, n: int, least: int) -> int:
    if (size := operator.index(n)) < least:
        raise ValueError(f"{function} needs `n` to be at least {least}, but got {n}.")
    return size


def _joined(first: Array, second: Array) -> Array:
    batch = jnp.broadcast_shapes(first.shape[:-1], second.shape[:-1])
    return jnp.concatenate(
        [jnp.broadcast_to(x, (*batch, x.shape[-1])) for x in (first, second)], -1
    )


@fused()
def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """Constant along each diagonal, with first column `c` and first row `r`, or else `conj(c)`."""
    column = jnp.atleast_1d(operand(c, "toeplitz"))
    row = jnp.conj(column) if r is None else jnp.atleast_1d(operand(r, "toeplitz"))
    m, n = column.shape[-1], row.shape[-1]
    return _joined(column[..., ::-1], row[..., 1:])[..., diagonal_offsets(m, n) + m - 1]


@fused()
def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """Constant along each antidiagonal, with first column `c` and last row `r`, or else zeros."""
    column = jnp.atleast_1d(operand(c, "hankel"))
    row = jnp.zeros_like(column) if r is None else jnp.atleast_1d(operand(r, "hankel"))
    places = jnp.arange(column.shape[-1])[:, None] + jnp.arange(row.shape[-1])
    return _joined(column, row[..., 1:])[..., places]


@fused()
def circulant(c: ArrayLike) -> Array:
    """Each column is the one before, rolled down by one. The first is `c`."""
    column = jnp.atleast_1d(operand(c, "circulant"))
    n = column.shape[-1]
    matrix: Array = column[..., -diagonal_offsets(n, n) % max(n, 1)]
    return matrix


@fused()
def companion(a: ArrayLike) -> Array:
    """A matrix whose eigenvalues are the roots of the polynomial `a`, highest power first."""
    x = inexact(a, "companion")
    if not x.ndim or x.shape[-1] < 2:
        raise ValueError(f"companion needs at least two coefficients, but got the shape {x.shape}.")
    n = x.shape[-1] - 1
    top = (-x[..., 1:] / x[..., :1])[..., None, :]
    return jnp.where(jnp.arange(n)[:, None] == 0, top, diagonal_offsets(n, n) == -1)


@fused()
def fiedler_companion(a: ArrayLike) -> Array:
    """A matrix of five diagonals whose eigenvalues are the roots of the polynomial `a`."""
    x = jnp.atleast_1d(inexact(a, "fiedler_companion"))
    if not x.shape[-1]:
        raise ValueError(f"fiedler_companion needs a coefficient, but got the shape {x.shape}.")
    n = x.shape[-1] - 1
    i, j, terms = jnp.arange(n)[:, None], jnp.arange(n), -x[..., 1:] / x[..., :1]
    # An even row has its own term before the diagonal, then the next term and a 1 after it.
    even = jnp.where(j == i + 1, terms[..., None, :], j == i + 2)
    even = jnp.where(j == jnp.maximum(i - 1, 0), terms[..., None], even)
    return jnp.where(i % 2 == 0, even, j == jnp.maximum(i - 2, 0))


@fused()
def leslie(f: ArrayLike, s: ArrayLike) -> Array:
    """A population's step: the birth rates `f` on top, and the survival rates `s` below the
    diagonal."""
    births, survivals = map(jnp.atleast_1d, promote("leslie", f, s))
    n = births.shape[-1]
    if n < 2 or survivals.shape[-1] != n - 1:
        raise ValueError(
            "leslie needs shapes (..., n) and (..., n - 1) with n at least 2, "
            f"but got {births.shape} and {survivals.shape}."
        )
    below = jnp.where(jnp.eye(n - 1, n, dtype=bool), survivals[..., None], False)
    return _joined(births[..., None], below.mT).mT


@fused("n", "mode")
def convolution_matrix(a: ArrayLike, n: int, mode: str = "full") -> Array:
    """The matrix that takes a vector `v` of `n` elements to `convolve(a, v, mode)`."""
    choose("convolution_matrix", "mode", mode, ("full", "same", "valid"))
    x, n = operand(a, "convolution_matrix"), _order("convolution_matrix", n, 1)
    if not x.ndim or not x.shape[-1]:
        raise ValueError(f"convolution_matrix needs a filter's elements, but got {x.shape}.")
    m = x.shape[-1]
    dropped = ("full", "same", "valid").index(mode) * (min(m, n) - 1)
    places = dropped // 2 - diagonal_offsets(m + n - 1 - dropped, n)
    return jnp.where((places >= 0) & (places < m), x[..., jnp.clip(places, 0, m - 1)], False)


@fused()
def fiedler(a: ArrayLike) -> Array:
    """The distance between each two elements of `a`."""
    x = jnp.atleast_1d(operand(a, "fiedler"))
    matrix: Array = abs(x[..., None] - x[..., None, :])
    return matrix


@fused("n", "dtype")
def hadamard(n: int, dtype: DTypeLike = int) -> Array:
    """Sylvester's matrix of orthogonal rows of 1 and -1. `n` is a power of two."""
    if n < 1 or n & (n - 1):
        raise ValueError(f"hadamard needs a power of two, but got {n}.")
    shared = jnp.bitwise_count(jnp.arange(n)[:, None] & jnp.arange(n))
    return jnp.where(shared % 2 == 0, 1, -1).astype(dtype)


@fused("n")
def hilbert(n: int) -> Array:
    """The famously ill-conditioned matrix of `1 / (i + j + 1)`."""
    return 1 / (jnp.arange(n)[:, None] + jnp.arange(n) + 1)


@fused("n")
def invhilbert(n: int) -> Array:
    """The inverse of `hilbert(n)`. Its elements are integers, rounded to the default float."""

    def formula(k: Array) -> Array:
        factors = jnp.rint(comb(n + k, n)) * jnp.rint(comb(n, k)) * (n - k) * (1 - 2 * (k % 2))
        return factors[:, None] / (k[:, None] + k + 1) * factors

    return jnp.rint(in_double(formula)(jnp.arange(_order("invhilbert", n, 0), dtype=float)))


@fused("n", "full")
def helmert(n: int, full: bool = False) -> Array:
    """Orthonormal rows that set each element against those before. `full` adds a constant first."""
    j = jnp.arange(_order("helmert", n, 1), dtype=float)
    i = j[0 if full else 1 :, None]
    contrasts = jnp.where(j == i, -i, j < i) / jnp.sqrt(i * (i + 1))
    return jnp.where(i == 0, n**-0.5, contrasts)


@fused("n", "kind")
def invpascal(n: int, kind: str | None = None) -> Array:
    """The inverse of `pascal(n, kind)`."""
    choose("invpascal", "kind", kind, (None, "symmetric", "lower", "upper"))
    k = jnp.arange(_order("invpascal", n, 0), dtype=float)
    lower = jnp.rint(comb(k[:, None], k)) * (1 - 2 * ((k[:, None] + k) % 2))
    if kind in ("lower", "upper"):
        return lower if kind == "lower" else lower.T
    return jnp.matmul(lower.T, lower, precision="highest")


@fused("n", "kind")
def pascal(n: int, kind: str | None = None) -> Array:
    """Binomial coefficients, as a "symmetric" matrix or a "lower" or "upper" triangle."""
    choose("pascal", "kind", kind, (None, "symmetric", "lower", "upper"))
    i, j = jnp.arange(n)[:, None], jnp.arange(n)
    total, chosen = {"lower": (i, j), "upper": (j, i)}.get(kind or "", (i + j, j))
    return jnp.rint(comb(total, chosen)).astype("float32")


@fused("n", "scale", "dtype")
def dft(n: int, scale: str | None = None, *, dtype: DTypeLike = None) -> Array:
    """The matrix of the Fourier transform, divided by nothing, by "n" or by "sqrtn"."""
    divisors = {None: 1, "n": n, "sqrtn": math.sqrt(n)}
    choose("dft", "scale", scale, [*divisors])
    if dtype is not None and not jnp.issubdtype(dtype, jnp.complexfloating):
        raise ValueError(f"dft needs a complex dtype, but got {jnp.dtype(dtype)}.")
    return fft(jnp.eye(n, dtype=dtype or complex)) / divisors[scale]
