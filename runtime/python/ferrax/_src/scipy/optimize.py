"""Minimizing smooth functions by BFGS, with full or limited memory."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ferrax._core import Array, bind
from ferrax._src.base import pytrees
from ferrax._src.base.meshes import get_abstract_mesh
from ferrax._src.base.types import ArrayLike
from ferrax._src.base.varying import varied_like
from ferrax._src.lax.common import epsilon, inexact, strong
from ferrax._src.linalg.norms import vector_norm
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.autodiff import value_and_grad
from ferrax._src.transforms.control_flow import scan, while_loop
from ferrax._src.transforms.inspection import eval_shape

Objective = Callable[[Array], tuple[Array, Array]]

_SUFFICIENT_DECREASE, _CURVATURE = 1e-4, 0.9
_CONVERGED, _OUT_OF_STEPS, _SEARCH_FAILED = 0, 1, 3
# JAX's name for the method.
_LIMITED = "l-bfgs-experimental-do-not-rely-on-this"


class OptimizeResults(NamedTuple):
    """What `minimize` found. `status` is 0 for success, 1 if it ran out of steps, and 3 if a line
    search failed. For L-BFGS, 2 and 3 are too many values and gradients, 4 is too small a decrease,
    and 5 a failed search. `nfev`, `njev` and `nit` count values, gradients and steps."""

    x: Array
    success: Array
    status: Array
    fun: Array
    jac: Array
    hess_inv: Any
    nfev: Array
    njev: Array
    nit: Array


class _Point(NamedTuple):
    """The function at some distance along a line."""

    distance: Array
    value: Array
    slope: Array
    gradient: Array


def _either(condition: Array, first: Any, second: Any) -> Any:
    return pytrees.tree_map(lambda x, y: jnp.where(condition, x, y), first, second)


def _between(low: _Point, high: _Point) -> Array:
    """The minimum of the cubic through two points, kept away from both."""
    width = high.distance - low.distance
    bend = low.slope + high.slope - 3 * (high.value - low.value) / width
    root = jnp.sign(width) * jnp.sqrt(bend * bend - low.slope * high.slope)
    share = 1 - (high.slope + root - bend) / (high.slope - low.slope + 2 * root)
    return low.distance + width * jnp.where(jnp.isfinite(share), jnp.clip(share, 0.05, 0.9), 0.3)


def _search(
    objective: Objective, x: Array, direction: Array, start: _Point, guess: Array, limit: int
) -> tuple[_Point, Array, Array]:
    """A point that meets the strong Wolfe conditions, whether it does, and the evaluations used."""
    # Near a minimum, rounding hides the decrease, and only the slope can be trusted.
    noise = 4 * epsilon(start.value) * abs(start.value)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        low, high, distance, _, count = carry
        value, gradient = objective(x + distance * direction)
        point = _Point(distance, value, gradient @ direction, gradient)
        bound = jnp.minimum(start.value + _SUFFICIENT_DECREASE * distance * start.slope, low.value)
        is_lower = value <= bound + noise
        has_passed = point.slope * jnp.sign(high.distance - low.distance) >= 0
        low, high = _either(is_lower, (point, _either(has_passed, low, high)), (low, point))
        distance = jnp.where(jnp.isinf(high.distance), 2 * distance, _between(low, high))
        is_found = is_lower & (abs(point.slope) <= -_CURVATURE * start.slope)
        return low, high, distance, is_found, count + 1

    def goes_on(carry: tuple[Any, ...]) -> Any:
        # Narrowing a bracket has an allowance of its own.
        return ~carry[3] & (carry[4] < jnp.where(jnp.isinf(carry[1].distance), limit, limit + 30))

    beyond = start._replace(distance=start.distance + math.inf)
    best, _, _, is_found, count = while_loop(goes_on, step, (start, beyond, guess, False, 0))
    return best, is_found, count


def _first(objective: Objective, x0: Array, hess_inv: Array | None) -> OptimizeResults:
    (value, gradient), zero = objective(x0), jnp.asarray(0)
    return OptimizeResults(x0, zero, zero, value, gradient, hess_inv, zero + 1, zero + 1, zero)


def _moved(
    objective: Objective, state: OptimizeResults, direction: Array, guess: Array, limit: int
) -> tuple[OptimizeResults, Array, Array]:
    """The state after a line search, the step that it took, and whether it succeeded."""
    start = _Point(jnp.zeros_like(guess), state.fun, state.jac @ direction, state.jac)
    best, is_found, count = _search(objective, state.x, direction, start, guess, limit)
    step = best.distance * direction
    moved = state._replace(x=state.x + step, fun=best.value, jac=best.gradient, nit=state.nit + 1)
    return moved._replace(nfev=state.nfev + count, njev=state.njev + count), step, is_found


def _bfgs(
    objective: Objective,
    x0: Array,
    maxiter: int | None = None,
    norm: float = math.inf,
    gtol: float = 1e-5,
    line_search_maxiter: int = 10,
) -> OptimizeResults:
    limit = 200 * x0.size if maxiter is None else maxiter

    def judged(state: OptimizeResults, is_found: Array | bool) -> OptimizeResults:
        success = vector_norm(state.jac, ord=norm) < gtol
        status = jnp.where(success, _CONVERGED, jnp.where(is_found, _OUT_OF_STEPS, _SEARCH_FAILED))
        return state._replace(success=success, status=status)

    def step(carry: tuple[OptimizeResults, Array]) -> tuple[OptimizeResults, Array]:
        state, last_decrease = carry
        direction = -state.hess_inv @ state.jac
        guess = -2.02 * last_decrease / (state.jac @ direction)
        guess = jnp.where((guess > 0) & (guess < 1), guess, 1).astype(x0.dtype)
        moved, s, is_found = _moved(objective, state, direction, guess, line_search_maxiter)
        y = moved.jac - state.jac
        curvature = s @ y
        # A far smaller inverse than the identity would be lost when the update subtracts from that.
        scale = jnp.minimum(curvature / (y @ y) / math.sqrt(epsilon(y)), 1)
        inverse = state.hess_inv * jnp.where((state.nit == 0) & (scale > 0), scale, 1)
        image = inverse @ y
        half = jnp.outer(s, ((1 + y @ image / curvature) * s / 2 - image) / curvature)
        moved = moved._replace(hess_inv=inverse + jnp.where(curvature > 0, half + half.T, 0))
        return judged(moved, is_found), state.fun - moved.fun

    first = _first(objective, x0, jnp.eye(x0.size, dtype=x0.dtype))
    result: OptimizeResults = while_loop(
        lambda carry: (carry[0].status == _OUT_OF_STEPS) & (carry[0].nit < limit),
        step,
        (judged(first, True), vector_norm(first.jac) / 2),
    )[0]
    return result


History = tuple[Array, Array, Array]
"""The latest steps, the changes of the gradient, and 1 over their products, which is 0 in a row
that is not yet used."""


def _descent(gradient: Array, history: History, scale: Array) -> Array:
    """Minus the inverse Hessian times the gradient, by Nocedal's two loops."""

    def remove(q: Array, row: History) -> tuple[Array, Array]:
        s, y, weight = row
        share = weight * (s @ q)
        return q - share * y, share

    def restore(r: Array, row: tuple[Array, ...]) -> tuple[Array, None]:
        s, y, weight, share = row
        return r + (share - weight * (y @ r)) * s, None

    q, shares = scan(remove, -gradient, history, reverse=True)
    direction: Array = scan(restore, scale * q, (*history, shares))[0]
    return direction


def _limited_bfgs(
    objective: Objective,
    x0: Array,
    maxiter: float | None = None,
    norm: float = math.inf,
    maxcor: int = 10,
    ftol: float = 2.220446049250313e-09,
    gtol: float = 1e-5,
    maxfun: float | None = None,
    maxgrad: float | None = None,
    maxls: int = 20,
) -> OptimizeResults:
    if maxcor < 1:
        raise ValueError(f"minimize needs a `maxcor` of 1 or more, but got {maxcor}.")
    if maxiter is None and maxfun is None and maxgrad is None:
        maxiter = 200 * x0.size

    def judged(state: OptimizeResults, decrease: ArrayLike, is_found: ArrayLike) -> OptimizeResults:
        """While it goes on, the status is negative."""
        success = vector_norm(state.jac, ord=norm) < gtol
        status = jnp.where(jnp.less(decrease, ftol), 4, -1)
        limits = (3, state.njev, maxgrad), (2, state.nfev, maxfun), (1, state.nit, maxiter)
        for code, count, most in limits:
            status = status if most is None else jnp.where(count >= most, code, status)
        status = jnp.where(success, _CONVERGED, jnp.where(is_found, status, 5))
        return state._replace(success=success, status=status)

    def step(carry: tuple[OptimizeResults, History, Array]) -> tuple[Any, ...]:
        state, history, scale = carry
        direction = _descent(state.jac, history, scale)
        moved, s, is_found = _moved(objective, state, direction, jnp.ones_like(scale), maxls)
        y = moved.jac - state.jac
        rows = zip(history, (s, y, 1 / (s @ y)), strict=True)
        longer = tuple(jnp.concatenate([old[1:], new[None]]) for old, new in rows)
        history, scale = _either(s @ y > 0, (longer, s @ y / (y @ y)), (history, scale))
        return judged(moved, state.fun - moved.fun, is_found), history, scale

    first, empty = _first(objective, x0, None), jnp.zeros((maxcor, x0.size), x0.dtype)
    unused = empty, empty, jnp.zeros(maxcor, x0.dtype)
    start = judged(first, math.inf, True), unused, 1 / jnp.maximum(vector_norm(first.jac), 1)
    result: OptimizeResults = while_loop(lambda carry: carry[0].status < 0, step, start)[0]
    return result


def minimize(
    fun: Callable[..., Array],
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Minimize `fun(x, *args)` over vectors `x`, from `x0`, by the `method` "BFGS" or "L-BFGS".

    `options` may set `maxiter`, and the `gtol` (by default `tol`, or 1e-5) that the `norm` of the
    gradient must fall below. BFGS also has `line_search_maxiter`. L-BFGS has that as `maxls`, the
    `maxcor` steps that it remembers, the least decrease `ftol`, `maxfun` and `maxgrad`.
    It works under `jit` and `vmap`, not `grad`.

    >>> minimize(lambda x: ((x - 3) ** 2).sum(), jnp.zeros(2), method="BFGS").x.round(3)
    Array([3., 3.], dtype=float32)
    """
    if method.lower() not in ("bfgs", "l-bfgs", _LIMITED):
        raise ValueError(f"minimize supports only method='BFGS' and 'L-BFGS', not {method!r}.")
    if not isinstance(args, tuple):
        raise TypeError(f"minimize needs a tuple for `args`, not {type(args).__name__}.")
    start = strong(inexact(x0, "minimize"))
    if start.ndim != 1:
        raise ValueError(f"minimize needs a vector for x0, but got the shape {start.shape}.")
    # A complex vector is searched for as its real parts, and then its imaginary parts.
    size, is_complex = start.size, start.dtype.kind == "c"
    real = jnp.concatenate([start.real, start.imag]) if is_complex else start

    def restored(x: Array) -> Array:
        return bind("complex", x[:size], x[size:]) if is_complex else x

    objective = value_and_grad(lambda x: jnp.astype(fun(restored(x), *args), real.dtype))
    if get_abstract_mesh().manual_axes:
        # Where each device has its own objective, it needs its own gradient.
        real = varied_like(real, eval_shape(objective, real)[0])
    settings: dict[str, Any] = {} if tol is None else {"gtol": tol}
    solve = _bfgs if method.lower() == "bfgs" else _limited_bfgs
    known = list(inspect.signature(solve).parameters)[2:]
    if unknown := [name for name in options or () if name not in known]:
        raise TypeError(f"minimize by {method} has the options {known}, but got {unknown}.")
    found = solve(objective, real, **settings | dict(options or {}))
    return found._replace(x=restored(found.x), jac=jnp.conj(restored(found.jac)))
