"""The factorizations of the runtime, each with its derivative."""

import functools
from collections.abc import Sequence
from typing import Any

from ferrax._core import Array, factorize
from ferrax._src.lax.common import diagonal_offsets
from ferrax._src.linalg.common import (
    adjoint,
    diagonal,
    divide_by_upper,
    embed,
    eye,
    solve_triangle,
    take_rows,
)
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.custom_rules import SymbolicZero, custom_jvp

Arrays = Sequence[Array]
with_option = functools.partial(custom_jvp, nondiff_argnums=(1,))


def _imaginary_diagonal(a: Array) -> Array:
    return jnp.where(diagonal_offsets(*a.shape[-2:]) == 0, (a - adjoint(a)) / 2, 0)


def _inverse_gaps(values: Array) -> Array:
    """`1 / (values[j] - values[i])`, with zeros on the diagonal."""
    same = diagonal_offsets(values.shape[-1], values.shape[-1]) == 0
    return jnp.where(same, 0, 1 / jnp.where(same, 1, values[..., None, :] - values[..., None]))


@custom_jvp
def cholesky(a: Array) -> Array:
    return factorize("cholesky", a)[0]


@cholesky.defjvp
def _(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    lower = cholesky(*primals)
    half = solve_triangle(jnp.conj(lower), tangents[0].mT, lower=True).mT
    whitened = solve_triangle(lower, half, lower=True)
    is_diagonal = diagonal_offsets(*lower.shape[-2:]) == 0
    return lower, lower @ jnp.where(is_diagonal, whitened / 2, jnp.tril(whitened))


@custom_jvp
def lu(a: Array) -> Arrays:
    """Both factors in one matrix, the row swaps, and the order of rows."""
    return tuple(factorize("lu", a))


@lu.defjvp
def _(primals: Arrays, tangents: Arrays) -> tuple[Arrays, Any]:
    packed, pivots, order = lu(*primals)
    m, n = packed.shape[-2:]
    k = min(m, n)
    # Both factors are completed to square matrices by a part of the identity.
    lower = embed(jnp.tril(packed[..., :k], -1), m, m) + eye(packed, m)
    upper = embed(jnp.triu(packed[..., :k, :]), n, n)
    upper = upper + eye(packed, n) * (jnp.arange(n) >= k)
    inner = solve_triangle(lower, take_rows(tangents[0], order), lower=True, unit=True)
    inner = divide_by_upper(inner, upper)
    change = lower @ jnp.tril(inner, -1) + jnp.triu(inner) @ upper
    return (packed, pivots, order), (change, SymbolicZero(pivots.aval), SymbolicZero(order.aval))


def orthogonal(packed: Array, taus: Array, columns: int) -> Array:
    """The first columns of the product of packed reflections."""
    return factorize("reflect", packed, taus, eye(packed, packed.shape[-2], columns))[0]


@functools.partial(custom_jvp, nondiff_argnums=(1, 2))
def qr(a: Array, full: bool, pivoting: bool) -> Arrays:
    packed, taus, *order = factorize("pivoted_qr" if pivoting else "qr", a)
    k = a.shape[-2] if full else min(a.shape[-2:])
    return orthogonal(packed, taus, k), jnp.triu(packed[..., :k, :]), *order


@qr.defjvp
def _(full: bool, pivoting: bool, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Any]:
    [a], [da] = primals, tangents
    q, r, *order = qr(a, full, pivoting)
    da = take_rows(da.mT, order[0]).mT if pivoting else da
    k = min(a.shape[-2:])
    thin, upper = q[..., :k], r[..., :k, :]
    spread = divide_by_upper(da[..., :k], upper[..., :k])
    inner = adjoint(thin) @ spread
    turn = jnp.tril(inner, -1) - adjoint(jnp.tril(inner, -1)) + _imaginary_diagonal(inner)
    dq, dr = thin @ (turn - inner) + spread, jnp.triu(adjoint(thin) @ da - turn @ upper)
    if q.shape[-1] > k:
        dq, dr = jnp.concatenate([dq, _completion_change(thin, dq)], -1), embed(dr, *r.shape[-2:])
    return (q, r, *order), (dq, dr, *(SymbolicZero(x.aval) for x in order))


def _completion_change(q: Array, dq: Array) -> Array:
    """A product of `k` reflections differs from the identity by a matrix of rank `k`, so the
    first `k` columns of that difference give the others, as `moved @ mix`."""
    k = q.shape[-1]
    moved = q - eye(q, *q.shape[-2:])
    packed, _, order = lu(adjoint(moved[..., :k, :]))
    mix = lu_solve(packed, order, adjoint(q[..., k:, :]))
    drift = adjoint(dq[..., k:, :]) - adjoint(dq[..., :k, :]) @ mix
    return dq @ mix + moved @ lu_solve(packed, order, drift)


@custom_jvp
def eigh(a: Array) -> Arrays:
    """The values, then the vectors, from the lower triangle."""
    return tuple(factorize("eigh", a))


@eigh.defjvp
def _(primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    values, vectors = eigh(*primals)
    inner = adjoint(vectors) @ tangents[0] @ vectors
    return (values, vectors), (diagonal(inner).real, vectors @ (_inverse_gaps(values) * inner))


@custom_jvp
def eigvalsh(a: Array) -> Array:
    return factorize("eigvalsh", a)[0]


@eigvalsh.defjvp
def _(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    values, vectors = eigh(*primals)
    return values, jnp.sum(jnp.conj(vectors) * (tangents[0] @ vectors), -2).real


@with_option
def svd(a: Array, full: bool) -> Arrays:
    values, u, vh = factorize("full_svd" if full else "svd", a)
    return u, values, vh


@svd.defjvp
def _(full: bool, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    [a], [da] = primals, tangents
    m, n = a.shape[-2:]
    if full and m != n:
        raise NotImplementedError(
            "the full singular vectors of a matrix that is not square have no derivative.\n"
            "Fix: pass full_matrices=False."
        )
    u, s, vh = svd(a, False)
    v, across, down = adjoint(vh), s[..., None, :], s[..., None]
    inner = adjoint(u) @ da @ v
    gaps = _inverse_gaps(s) / jnp.where(
        diagonal_offsets(min(m, n), min(m, n)) == 0, 1, across + down
    )
    reciprocal = jnp.where(across == 0, 0, 1 / jnp.where(across == 0, 1, across))
    du = u @ (
        gaps * (inner * across + adjoint(inner * across)) + _imaginary_diagonal(inner) * reciprocal
    )
    dv = v @ (gaps * (inner * down + adjoint(inner * down)))
    # The longer vectors can also leave the space that they span.
    if m > n:
        du = du + (da @ v - u @ inner) / across
    if n > m:
        dv = dv + (adjoint(da) @ u - v @ adjoint(inner)) / across
    return (u, s, vh), (du, diagonal(inner).real, adjoint(dv))


@custom_jvp
def svdvals(a: Array) -> Array:
    return factorize("svdvals", a)[0]


@svdvals.defjvp
def _(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    u, s, vh = svd(primals[0], False)
    return s, jnp.sum(jnp.conj(u) * (tangents[0] @ adjoint(vh)), -2).real


def lu_solve(packed: Array, order: Array, b: Array) -> Array:
    halfway = solve_triangle(packed, take_rows(b, order), lower=True, unit=True)
    return solve_triangle(packed, halfway, lower=False)


def _in_eigenbasis(vectors: Array, da: Array) -> Array:
    packed, _, order = lu(vectors)
    return lu_solve(packed, order, da.astype(vectors.dtype) @ vectors)


@with_option
def eig(a: Array, differentiable: bool) -> Arrays:
    """The values and the right vectors."""
    return tuple(factorize("eig", a))


@eig.defjvp
def _(differentiable: bool, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    if not differentiable:
        raise NotImplementedError(
            "derivatives of the eigenvectors of a general matrix depend on a choice of phase.\n"
            "Fix: use eigvals or eigh, or lax.linalg.eig with enable_eigvec_derivs=True."
        )
    values, vectors = eig(primals[0], True)
    inner = _in_eigenbasis(vectors, tangents[0])
    change = vectors @ (_inverse_gaps(values) * inner)
    # Each vector keeps its length, and its largest element stays real.
    is_largest = jnp.arange(values.shape[-1])[:, None] == jnp.argmax(abs(vectors), -2)[..., None, :]
    largest, moved = (jnp.sum(x * is_largest, -2, keepdims=True) for x in (vectors, change))
    growth = jnp.sum(jnp.conj(vectors) * change, -2, keepdims=True).real
    change = change - vectors * (growth + 1j * (moved.imag / largest.real))
    return (values, vectors), (diagonal(inner), change)


@custom_jvp
def eigvals(a: Array) -> Array:
    return factorize("eigvals", a)[0]


@eigvals.defjvp
def _(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    values, vectors = eig(primals[0], True)
    return values, diagonal(_in_eigenbasis(vectors, tangents[0]))


@with_option
def _underived(operands: Arrays, name: str) -> Arrays:
    return factorize(name, *operands)


@_underived.defjvp
def _(name: str, primals: Any, tangents: Any) -> Any:
    raise NotImplementedError(f"the factorization `{name}` has no derivative.")


def without_derivative(name: str, *operands: Array) -> list[Array]:
    return list(_underived(operands, name))
