"""Iterative solvers of linear systems that are given as functions."""

import functools
from collections.abc import Callable
from typing import Any

from ferrax._core import Array, operand
from ferrax._src.base import pytrees
from ferrax._src.base.shapes import convert
from ferrax._src.base.types import ArrayLike, PyTree
from ferrax._src.lax.common import epsilon, inexact, strong
from ferrax._src.lax.solves import custom_linear_solve
from ferrax._src.linalg.common import choose
from ferrax._src.linalg.factors import solve_triangle
from ferrax._src.linalg.norms import norm
from ferrax._src.numpy import api as jnp
from ferrax._src.numpy.flatten_util import ravel_pytree
from ferrax._src.transforms.control_flow import while_loop

Operator = ArrayLike | Callable[[PyTree], PyTree]
Map = Callable[[Array], Array]
Method = Callable[[Map, Map, Array, Array, Array, Any], Array]
"""Takes the operator, the preconditioner, `b`, a guess, the residual to reach, and a step limit."""


def _as_function(operator: Any, name: str) -> Callable[[PyTree], PyTree]:
    if callable(operator):
        return operator  # type: ignore[no-any-return]
    if not hasattr(operator, "__matmul__"):
        raise TypeError(f"`{name}` must be a function or a matrix, not {type(operator).__name__}.")
    shape = getattr(operator, "shape", (0, 0))
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"`{name}` must be a square matrix, but has the shape {shape}.")
    return lambda x: operator @ x


def _solve(
    method: Method,
    A: Operator,
    b: PyTree,
    x0: PyTree,
    tol: float,
    atol: float,
    maxiter: int | None,
    M: Operator | None,
) -> PyTree:
    """Runs a method on flat vectors, with derivatives that are further solves."""
    given = pytrees.tree_map(lambda x: inexact(x, "a right-hand side"), b)
    b = pytrees.tree_map(strong, given)
    guess = pytrees.tree_map(jnp.zeros_like, b) if x0 is None else x0
    shapes = [
        (pytrees.structure(t), [operand(x, "x0").shape for x in pytrees.leaves(t)])
        for t in (guess, b)
    ]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"x0 and b must have one structure and shape, not {shapes[0]} and {shapes[1]}."
        )
    precondition = (lambda x: x) if M is None else _as_function(M, "M")

    def run(apply: Callable[[PyTree], PyTree], rhs: PyTree) -> PyTree:
        target, unravel = ravel_pytree(rhs)

        def flat(function: Callable[[PyTree], PyTree]) -> Map:
            return lambda x: ravel_pytree(function(unravel(x)))[0]

        start = ravel_pytree(guess)[0].astype(target.dtype)
        goal = jnp.maximum(tol * norm(target), atol)
        limit = 10 * target.size if maxiter is None else maxiter
        return unravel(method(flat(apply), flat(precondition), target, start, goal, limit))

    is_symmetric = method is _cg and all(x.dtype.kind == "f" for x in pytrees.leaves(b))
    found = custom_linear_solve(_as_function(A, "A"), b, run, run, symmetric=is_symmetric)
    return pytrees.tree_map(lambda x, like: convert(x, x.dtype, like.weak_type), found, given)


def _iterate(
    step: Callable[..., tuple[Array, ...]], goal: Array, limit: Any, *state: Array
) -> Array:
    """Steps a state that starts with the solution and its residual, until that is small."""
    _, (x, *_) = while_loop(
        lambda carry: (carry[0] < limit) & (norm(carry[1][1]) > goal),
        lambda carry: (carry[0] + 1, step(*carry[1])),
        (0, state),
    )
    return x  # type: ignore[no-any-return]


def _cg(A: Map, M: Map, b: Array, x: Array, goal: Array, limit: Any) -> Array:
    def step(x: Array, r: Array, direction: Array, energy: Array) -> tuple[Array, ...]:
        image = A(direction)
        length = energy / jnp.vdot(direction, image).real
        r = r - length * image
        z = M(r)
        next_energy = jnp.vdot(r, z).real
        return x + length * direction, r, z + next_energy / energy * direction, next_energy

    r = b - A(x)
    z = M(r)
    return _iterate(step, goal, limit, x, r, z, jnp.vdot(r, z).real)


def _bicgstab(A: Map, M: Map, b: Array, x: Array, goal: Array, limit: Any) -> Array:
    shadow = b - A(x)

    def step(x: Array, r: Array, p: Array, rho: Array) -> tuple[Array, ...]:
        first = M(p)
        v = A(first)
        alpha = rho / jnp.vdot(shadow, v)
        s = r - alpha * v
        second = M(s)
        t = A(second)
        omega = jnp.where(norm(s) <= goal, 0, jnp.vdot(t, s) / jnp.vdot(t, t))
        r = s - omega * t
        next_rho = jnp.vdot(shadow, r)
        p = r + next_rho / rho * alpha / omega * (p - omega * v)
        # After a breakdown no further step can be taken, so the best solution so far stands.
        r = jnp.where((omega == 0) | (next_rho == 0), 0, r)
        return x + alpha * first + omega * second, r, p, next_rho

    return _iterate(step, goal, limit, x, shadow, shadow, jnp.vdot(shadow, shadow))


def _gmres(restart: int, A: Map, M: Map, b: Array, x: Array, goal: Array, limit: Any) -> Array:
    count = min(restart, b.size)
    places = jnp.arange(count + 1)

    def extend(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        """One Arnoldi step. `turns` takes the Hessenberg matrix to a triangle, held by columns."""
        k, basis, triangle, turns, _ = carry
        w = M(A(basis[k]))
        size, column = norm(w), jnp.zeros(count + 1, b.dtype)
        for _ in range(2):
            overlaps = jnp.conj(basis @ jnp.conj(w))
            w, column = w - overlaps @ basis, column + overlaps
        rest = norm(w)
        is_closed = rest <= epsilon(b) * size
        rest = jnp.where(is_closed, 0, rest)
        column = turns @ column
        radius = jnp.hypot(abs(column[k]), rest)
        cos, sin = column[k] / radius, rest / radius
        upper, lower = turns[k], turns[k + 1]
        turns = (
            turns.at[k]
            .set(jnp.conj(cos) * upper + sin * lower)
            .at[k + 1]
            .set(cos * lower - sin * upper)
        )
        basis = basis.at[k + 1].set(jnp.where(is_closed, 0, w / rest))
        triangle = triangle.at[k].set(column.at[k].set(radius))
        return k + 1, basis, triangle, turns, is_closed

    def cycle(x: Array, r: Array) -> tuple[Array, ...]:
        size, identity = norm(r), jnp.eye(count + 1, dtype=b.dtype)
        basis = jnp.zeros((count + 1, b.size), b.dtype).at[0].set(r / size)
        k, basis, triangle, turns, _ = while_loop(
            lambda carry: (carry[0] < count) & ~carry[4],
            extend,
            (0, basis, identity, identity, False),
        )
        reached = jnp.where(places < k, size * turns[:, 0], 0)
        x = x + solve_triangle(triangle, reached[:, None], True, True)[:, 0] @ basis
        return x, M(b - A(x))

    return _iterate(cycle, goal, limit, x, M(b - A(x)))


def cg(
    A: Operator,
    b: PyTree,
    x0: PyTree = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Operator | None = None,
) -> tuple[PyTree, None]:
    """Solve `A(x) == b` by conjugate gradients, for a Hermitian, positive definite `A`.

    It stops at a residual of `max(tol * norm(b), atol)`, or silently after `maxiter` steps. `M`
    approximates the inverse of `A`. The result is `(x, None)`.
    """
    return _solve(_cg, A, b, x0, tol, atol, maxiter, M), None


def bicgstab(
    A: Operator,
    b: PyTree,
    x0: PyTree = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Operator | None = None,
) -> tuple[PyTree, None]:
    """Like `cg`, for any square `A`, by the stabilized method of biconjugate gradients."""
    return _solve(_bicgstab, A, b, x0, tol, atol, maxiter, M), None


def gmres(
    A: Operator,
    b: PyTree,
    x0: PyTree = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: Operator | None = None,
    solve_method: str = "batched",
) -> tuple[PyTree, Array]:
    """Like `cg`, for any square `A`, by up to `maxiter` cycles of `restart` GMRES steps.

    The result is `x`, and -1 if it holds NaN or else 0. Every `solve_method` runs whole cycles.
    """
    choose("gmres", "solve_method", solve_method, ("batched", "incremental"))
    x = _solve(functools.partial(_gmres, restart), A, b, x0, tol, atol, maxiter, M)
    return x, jnp.where(jnp.any(jnp.isnan(ravel_pytree(x)[0])), -1, 0)
