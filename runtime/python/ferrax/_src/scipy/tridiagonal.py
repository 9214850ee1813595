"""Eigenvalues of Hermitian tridiagonal matrices: a real diagonal `d`, and `e` above it.

A large matrix is not formed, unless many of its eigenvectors are wanted. Bisection finds each
value, and inverse iteration each vector, in time proportional to the number of rows.
"""

import math
from functools import partial
from typing import Any

from ferrax._core import Array, bind, bind_many, promote
from ferrax._src.base.config import enable_x64
from ferrax._src.base.shapes import convert
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import INT32, epsilon, strong
from ferrax._src.linalg import factors
from ferrax._src.linalg.common import adjoint, choose
from ferrax._src.linalg.lax import tridiagonal_solve
from ferrax._src.numpy import api as jnp
from ferrax._src.random import continuous, keys
from ferrax._src.transforms.control_flow import scan
from ferrax._src.transforms.custom_rules import custom_jvp
from ferrax._src.transforms.fused import fused

# Up to this many rows, the whole matrix is solved sooner.
_SMALL = 32
# Bisection tries at least about this many points at once, which hides the wait for each division.
_ABREAST = 32

Bands = tuple[Array, Array]


def _dense(d: Array, e: Array) -> Array:
    above = jnp.diag(e, 1)[: len(d), : len(d)]
    return jnp.diag(d) + above + adjoint(above)


def _times(d: Array, e: Array, columns: Array) -> Array:
    above = jnp.pad(e[:, None] * columns[1:], ((0, 1), (0, 0)))
    below = jnp.pad(jnp.conj(e)[:, None] * columns[:-1], ((1, 0), (0, 0)))
    return d[:, None] * columns + above + below


def _normalized(d: Array, e: Array) -> tuple[Array, Array, Array]:
    """With elements of at most 1, so eigenvalues of at most 3, and the divisor."""
    size = jnp.maximum(jnp.max(abs(d)), jnp.max(abs(e)))
    divisor = jnp.where(size == 0, 1, size)
    return d / divisor, e / divisor, jnp.where(size == math.inf, math.nan, size)


def _bisect(wanted: range, d: Array, e: Array) -> Array:
    """The eigenvalues at the places `wanted`, of a normalized matrix."""
    precision, places = jnp.finfo(d.dtype), jnp.arange(wanted.start, wanted.stop, dtype=INT32)
    # With no square zero, a pivot of zero gives infinity and never NaN.
    squares = jnp.maximum(jnp.pad(abs(e) ** 2, (1, 0)), precision.tiny)
    bits = max((_ABREAST // len(wanted)).bit_length() - 1, 1)
    marks = jnp.arange(1, 2**bits, dtype=d.dtype)[:, None]

    def narrow(low: Array, step: Array) -> tuple[Array, None]:
        points = low + step * marks

        def eliminate(state: Bands, row: Bands) -> tuple[Bands, None]:
            # As many eigenvalues lie below a point as pivots are negative, once it is subtracted.
            pivots = (row[0] - points) - row[1] / state[0]
            return (pivots, state[1] + jnp.signbit(pivots)), None

        start = jnp.full_like(points, math.inf), jnp.zeros_like(points, INT32)
        (_, below), _ = scan(eliminate, start, (d, squares))
        return jnp.max(jnp.where(below <= places, points, low), 0), None

    # The first interval is 8 wide, and the last a quarter of a rounding error.
    steps = [8 * 0.5**done for done in range(bits, precision.nmant + 5 + bits, bits)]
    found: Array = scan(narrow, jnp.full(len(wanted), -4, d.dtype), jnp.array(steps, d.dtype))[0]
    return found


@partial(custom_jvp, nondiff_argnums=(0,))
def _some_values(wanted: range, d: Array, e: Array) -> Array:
    d, e, size = _normalized(d, e)
    return _bisect(wanted, d, e) * size


@_some_values.defjvp
def _some_values_jvp(wanted: range, bands: Bands, tangents: Bands) -> tuple[Array, Array]:
    values, vectors = _pairs(wanted, *bands)
    return values, jnp.vecdot(vectors, _times(*tangents, vectors), axis=0).real


def _iterate_inverses(wanted: range, d: Array, e: Array) -> tuple[Array, Array]:
    """Values and vectors of a normalized matrix, or NaN if they do not converge."""
    rounding, shape = epsilon(d), (len(wanted), len(d))
    # Among equal values, an exact shift would favour one vector so much as to hide the rest.
    own = d - (_bisect(wanted, d, e)[:, None] + 4 * rounding)
    below, above = (jnp.broadcast_to(x, shape) for x in (jnp.pad(e, (1, 0)), jnp.pad(e, (0, 1))))
    solve = partial(tridiagonal_solve, jnp.conj(below), own, above, perturb_singular=True)

    def improve(columns: Array, _: None) -> tuple[Array, None]:
        return factors.qr(solve(columns.T[..., None])[..., 0].T, False, False)[0], None

    start = convert(continuous.normal(keys.key(0), shape[::-1], "float32"), e.dtype)
    basis, _ = scan(improve, start, length=3)
    # Vectors of close values are still mixed, which a small eigenproblem undoes.
    values, mixing = bind_many("eigh", adjoint(basis) @ _times(d, e, basis), vectors=True)
    vectors = basis @ mixing
    vectors = vectors * jnp.sign(jnp.vecdot(vectors, start, axis=0))
    residual = jnp.max(abs(_times(d, e, vectors) - vectors * values))
    failure = jnp.where(residual < 64 * len(d) * rounding, 0, math.nan)
    return values + failure, vectors + failure


@partial(custom_jvp, nondiff_argnums=(0,))
def _few_pairs(wanted: range, d: Array, e: Array) -> tuple[Array, Array]:
    # A fine grid's lowest eigenvalues are closer than single precision can tell apart.
    with enable_x64(True):
        *bands, size = _normalized(*(convert(x, jnp.promote_types(x.dtype, "f8")) for x in (d, e)))
        values, vectors = _iterate_inverses(wanted, *bands)
        return convert(values * size, d.dtype), convert(vectors, e.dtype)


@_few_pairs.defjvp
def _few_pairs_jvp(wanted: range, bands: Bands, tangents: Bands) -> tuple[Bands, Bands]:
    values, vectors = _few_pairs(wanted, *bands)
    moved = _times(*tangents, vectors)
    # A vector turns towards every other. Where only values are used, this is dead code under jit.
    others, basis = bind_many("eigh", _dense(*bands), vectors=True)
    is_same = jnp.eye(len(others), len(values), -wanted.start, bool)
    weights = jnp.where(is_same, 0, 1 / jnp.where(is_same, 1, values - others[:, None]))
    turned = basis @ (weights * (adjoint(basis) @ moved))
    return (values, vectors), (jnp.vecdot(vectors, moved, axis=0).real, turned)


def _pairs(wanted: range, d: Array, e: Array) -> tuple[Array, Array]:
    if len(d) > max(_SMALL, 8 * len(wanted)):
        found: tuple[Array, Array] = _few_pairs(wanted, d, e)
        return found
    values, vectors = bind_many("eigh", _dense(d, e), vectors=True)
    return values[wanted.start : wanted.stop], vectors[:, wanted.start : wanted.stop]


@fused("eigvals_only", "select", "select_range")
def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    tol: float | None = None,
    key: Array | None = None,
) -> Any:
    """`eigh` of the matrix with diagonal `d` and `e` above it.

    `select="i"` keeps the eigenvalues from one index to another. All meet any `tol`.
    """
    if select == "v":
        raise NotImplementedError("eigh_tridiagonal does not support select='v'.")
    choose("eigh_tridiagonal", "select", select, ("a", "i"))
    both = promote("eigh_tridiagonal", jnp.asarray(d), jnp.asarray(e), to="inexact")
    own, beside = strong(both[0].real), strong(both[1])
    if own.ndim != 1 or beside.shape != (max(len(own) - 1, 0),):
        raise ValueError(
            f"eigh_tridiagonal needs shapes (n,) and (n - 1,), not {own.shape} and {beside.shape}."
        )
    if own.dtype.itemsize < 4:
        raise TypeError(f"eigh_tridiagonal needs single or double precision, not {own.dtype}.")
    wanted = range(len(own))
    if select == "i":
        if select_range is None or not 0 <= select_range[0] <= select_range[1] < len(own):
            raise ValueError(
                "eigh_tridiagonal needs a first and a last index below "
                f"{len(own)} for select_range, but got {select_range}."
            )
        wanted = range(int(select_range[0]), int(select_range[1]) + 1)
    if not eigvals_only:
        return _pairs(wanted, own, beside)
    if len(own) > _SMALL:
        return _some_values(wanted, own, beside)
    return bind("eigh", _dense(own, beside), vectors=False)[wanted.start : wanted.stop]
