"""Binds the factorizations and solvers. Their rules are in Rust, with the operations."""

import math
from typing import Any

from ferrax._core import Array, bind, bind_many
from ferrax._src.base.shapes import broadcast, broadcast_shapes, move_axis, reshape
from ferrax._src.linalg.common import adjoint


def qr(a: Array, full: bool, pivoting: bool) -> list[Array]:
    """`q`, `r` and, with `pivoting`, the order of columns."""
    return bind_many("qr", a, pivoting=bool(pivoting), full_matrices=bool(full))


def svd(a: Array, full: bool) -> tuple[Array, Array, Array]:
    # A square matrix has one answer, and operations that are spelled alike are computed once.
    full = bool(full) and a.shape[-2] != a.shape[-1]
    values, u, vh = bind_many("svd", a, vectors=True, full_matrices=full)
    return u, values, vh


def svdvals(a: Array) -> Array:
    return bind("svd", a, vectors=False, full_matrices=False)


def eig(a: Array, left: bool, right: bool, derivatives: bool = False) -> list[Array]:
    """The values, then the left and the right vectors if they are asked for."""
    return bind_many(
        "eig",
        a,
        left_vectors=bool(left),
        right_vectors=bool(right),
        vector_derivatives=bool(derivatives),
    )


def _bind_solver(name: str, a: Array, b: Array, *factors: Array, **options: Any) -> Array:
    """The batch axes of `b` broadcast with those of `a` and its `factors`."""
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if batch and a.ndim == 2:
        # One system with many columns is quicker than many systems.
        moved = move_axis(b, b.ndim - 2, 0)
        columns = reshape(moved, (moved.shape[0], math.prod(moved.shape[1:])))
        x = bind(name, a, columns, *factors, **options)
        return move_axis(reshape(x, moved.shape), 0, b.ndim - 2)
    a, *parts = (broadcast(x, (*batch, *x.shape[a.ndim - 2 :])) for x in (a, *factors))
    return bind(name, a, broadcast(b, (*batch, *b.shape[-2:])), *parts, **options)


def solve_triangle(
    a: Array, b: Array, lower: bool, transposed: bool = False, unit: bool = False
) -> Array:
    """The `x` of `a @ x == b`, or of `a.mT @ x == b`."""
    return _bind_solver(
        "triangular_solve", a, b, lower=bool(lower), transposed=transposed, unit_diagonal=bool(unit)
    )


def solve_by_lu(a: Array, b: Array) -> Array:
    packed, _, order = bind_many("lu", bind("stop_gradient", a))
    return _bind_solver("linear_solve", a, b, packed, order, factors="lu", transposed=False)


def solve_by_cholesky(a: Array, b: Array, lower: bool) -> Array:
    """Only the lower triangle of `a` is factorized, or else the upper."""
    root = bind("cholesky", bind("stop_gradient", a if lower else adjoint(a)))
    return _bind_solver("linear_solve", a, b, root, factors="cholesky", transposed=False)
