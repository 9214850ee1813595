"""Minimizing smooth functions by BFGS."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ferrax._core import Array
from ferrax._src.base import pytrees
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import epsilon, inexact, strong
from ferrax._src.linalg.norms import vector_norm
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.autodiff import value_and_grad
from ferrax._src.transforms.control_flow import while_loop

Objective = Callable[[Array], tuple[Array, Array]]

_SUFFICIENT_DECREASE, _CURVATURE = 1e-4, 0.9
_CONVERGED, _OUT_OF_STEPS, _SEARCH_FAILED = 0, 1, 3


class OptimizeResults(NamedTuple):
    """What `minimize` found. `status` is 0 for success, 1 if it ran out of steps, and 3 if a line
    search failed. `nfev`, `njev` and `nit` count values, gradients and steps."""

    x: Array
    success: Array
    status: Array
    fun: Array
    jac: Array
    hess_inv: Array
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
        start = _Point(jnp.zeros((), x0.dtype), state.fun, state.jac @ direction, state.jac)
        guess = -2.02 * last_decrease / start.slope
        guess = jnp.where((guess > 0) & (guess < 1), guess, 1).astype(x0.dtype)
        best, is_found, count = _search(
            objective, state.x, direction, start, guess, line_search_maxiter
        )
        s, y = best.distance * direction, best.gradient - state.jac
        curvature = s @ y
        # A far smaller inverse than the identity would be lost when the update subtracts from that.
        scale = jnp.minimum(curvature / (y @ y) / math.sqrt(epsilon(y)), 1)
        inverse = state.hess_inv * jnp.where((state.nit == 0) & (scale > 0), scale, 1)
        image = inverse @ y
        half = jnp.outer(s, ((1 + y @ image / curvature) * s / 2 - image) / curvature)
        moved = state._replace(
            x=state.x + s,
            fun=best.value,
            jac=best.gradient,
            hess_inv=inverse + jnp.where(curvature > 0, half + half.T, 0),
            nfev=state.nfev + count,
            njev=state.njev + count,
            nit=state.nit + 1,
        )
        return judged(moved, is_found), state.fun - best.value

    value, gradient = objective(x0)
    zero, identity = jnp.asarray(0), jnp.eye(x0.size, dtype=x0.dtype)
    first = OptimizeResults(x0, zero, zero, value, gradient, identity, zero + 1, zero + 1, zero)
    result: OptimizeResults = while_loop(
        lambda carry: (carry[0].status == _OUT_OF_STEPS) & (carry[0].nit < limit),
        step,
        (judged(first, True), vector_norm(gradient) / 2),
    )[0]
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
    """Minimize `fun(x, *args)` over vectors `x`, from `x0`. The only `method` is "BFGS".

    `options` may set `maxiter`, `line_search_maxiter`, and the `gtol` (by default `tol`, or 1e-5)
    that the `norm` of the gradient must fall below. It works under `jit` and `vmap`, not `grad`.

    >>> minimize(lambda x: ((x - 3) ** 2).sum(), jnp.zeros(2), method="BFGS").x.round(3)
    Array([3., 3.], dtype=float32)
    """
    if method.lower() != "bfgs":
        raise ValueError(f"minimize supports only method='BFGS', not {method!r}.")
    if not isinstance(args, tuple):
        raise TypeError(f"minimize needs a tuple for `args`, not {type(args).__name__}.")
    start = strong(inexact(x0, "minimize"))
    if start.ndim != 1:
        raise ValueError(f"minimize needs a vector for x0, but got the shape {start.shape}.")
    objective = value_and_grad(lambda x: jnp.astype(fun(x, *args), start.dtype))
    settings: dict[str, Any] = {} if tol is None else {"gtol": tol}
    return _bfgs(objective, start, **settings | dict(options or {}))
