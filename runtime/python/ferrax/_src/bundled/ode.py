"""Ordinary differential equations, by Dormand and Prince's method with adaptive steps."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ferrax._core import Array
from ferrax._src.base import dtypes, pytrees
from ferrax._src.base.types import PyTree
from ferrax._src.numpy import api as jnp
from ferrax._src.numpy.flatten_util import ravel_pytree
from ferrax._src.transforms.autodiff import vjp
from ferrax._src.transforms.closure import hoist
from ferrax._src.transforms.control_flow import scan, while_loop
from ferrax._src.transforms.custom_rules import custom_vjp
from ferrax._src.transforms.staging import flatten_arrays
from ferrax._src.transforms.vmap import vmap

_Field = Callable[..., Any]

# Each stage's time and weights, from Dormand and Prince (1980). The last stage is the result.
_STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1.0, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1.0, (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
# From Shampine (1986): the error estimate, and the solution in the middle of a step.
_ERROR = (71 / 86400, 0, -142 / 50085, 71 / 2880, -5751 / 169600, 44 / 1575, -1 / 60)
_MIDDLE = (
    6025192743 / 60171106304,
    0,
    51252292925 / 130801643196,
    -2691868925 / 90256659456,
    187940372067 / 3189068634112,
    -1776094331 / 39487288512,
    11237099 / 470086768,
)


class _Limits(NamedTuple):
    rtol: float
    atol: float
    steps: float
    longest: float


class _Step(NamedTuple):
    """The last accepted step, with what is needed to interpolate within it."""

    start: Any
    end: Any
    y_start: Any
    y_middle: Any
    y: Any
    slope_start: Any
    slope: Any

    def at(self, t: Array) -> Any:
        """The quartic through the three values and the two slopes."""
        length = self.end - self.start
        s = ((t - self.start) / jnp.where(length == 0, 1, length)).astype(self.y.dtype)
        first, last = (length.astype(s.dtype) * k for k in (self.slope_start, self.slope))
        rise = self.y - self.y_start
        bulge = 16 * (self.y_middle - self.y_start) - 8 * rise - 2 * (first - last)
        bend = (1 - s) * (first - rise) + s * (rise - last) + s * (1 - s) * bulge
        return self.y_start + s * (rise + (1 - s) * bend)


def _length(x: Array) -> Any:
    return jnp.sqrt(jnp.sum(abs(x) ** 2))


def _first_size(field: _Field, t: Array, y: Array, slope: Array, limits: _Limits) -> Any:
    """The guess of Hairer, Nørsett and Wanner, section II.4."""
    scale = limits.atol + limits.rtol * abs(y)
    size, speed = _length(y / scale), _length(slope / scale)
    probe = jnp.where(jnp.minimum(size, speed) < 1e-5, 1e-6, 0.01 * size / speed).astype(t.dtype)
    change = _length((field(y + probe.astype(y.dtype) * slope, t + probe) - slope) / scale) / probe
    fastest = jnp.maximum(speed, change)
    guess = jnp.where(fastest <= 1e-15, jnp.maximum(1e-6, probe / 1000), (0.01 / fastest) ** 0.2)
    return jnp.minimum(jnp.minimum(100 * probe, guess), limits.longest).astype(t.dtype)


def _attempt(field: _Field, last: _Step, size: Array, limits: _Limits) -> tuple[_Step, Array]:
    """Try a step of `size`. Return the step that is now the last, and the size to try next."""
    slopes = [last.slope]

    def advance(weights: Sequence[float]) -> Any:
        terms = [weight * slope for weight, slope in zip(weights, slopes, strict=True) if weight]
        return size.astype(last.y.dtype) * sum(terms[1:], terms[0])

    for fraction, weights in _STAGES:
        y = last.y + advance(weights)
        slopes.append(field(y, last.end + fraction * size))
    allowed = limits.atol + limits.rtol * jnp.maximum(abs(last.y), abs(y))
    error = _length(advance(_ERROR) / allowed) / y.size**0.5
    new = _Step(
        last.end, last.end + size, last.y, last.y + advance(_MIDDLE), y, last.slope, slopes[-1]
    )
    growth = jnp.clip(0.9 * error**-0.2, jnp.where(error < 1, 1.0, 0.2), 10.0)
    kept = pytrees.tree_map(functools.partial(jnp.where, error <= 1), new, last)
    return kept, jnp.minimum(size * growth.astype(size.dtype), limits.longest)


def _integrate(field: _Field, limits: _Limits, start: Array, times: Array) -> Array:
    def reach(state: tuple[_Step, Array], target: Array) -> Any:
        def is_short(loop: Any) -> Any:
            count, (last, size) = loop
            return (last.end < target) & (count < limits.steps) & (size > 0)

        def go_on(loop: Any) -> Any:
            count, (last, size) = loop
            return count + 1, _attempt(field, last, size, limits)

        _, state = while_loop(is_short, go_on, (0, state))
        last, size = state
        # A solver that gave up, or was sent backwards, must not pass for one that stood still.
        is_missed = ((last.end < target) & ~(size > 0)) | (target < last.start)
        return state, jnp.where(is_missed, math.nan, last.at(target))

    t, slope = times[0], field(start, times[0])
    first = _Step(t, t, start, start, start, slope, slope)
    _, later = scan(reach, (first, _first_size(field, t, start, slope, limits)), times[1:])
    return jnp.concatenate([start[None], later])


@functools.partial(custom_vjp, nondiff_argnums=(0, 1))
def _solve(func: _Field, limits: _Limits, y0: Array, times: Array, args: list[Array]) -> Any:
    return _integrate(lambda y, t: func(y, t, args), limits, y0, times)


def _forward(func: _Field, limits: _Limits, y0: Array, times: Array, args: list[Array]) -> Any:
    ys = _solve(func, limits, y0, times, args)
    return ys, (ys, times, args)


def _backward(func: _Field, limits: _Limits, saved: Any, ys_bar: Array) -> Any:
    """The adjoint method: solve for the cotangents backwards in time, beside the solution."""
    ys, times, args = saved
    floats = [i for i, arg in enumerate(args) if dtypes.is_inexact(arg.dtype)]

    def adjoint(state: Any, minus_t: Array, args: list[Array]) -> Any:
        def field(y: Array, t: Array, values: dict[int, Array]) -> Any:
            return func(y, t, [values.get(i, arg) for i, arg in enumerate(args)])

        slope, pullback = vjp(field, state[0], -minus_t, {i: args[i] for i in floats})
        return -slope, *pullback(state[1])

    def retreat(cotangents: Any, interval: Any) -> Any:
        (y_bar, start_bar, args_bar), (y, own_bar, t, earlier) = cotangents, interval
        t_bar = jnp.sum(func(y, t, args) * own_bar).real.astype(t.dtype)
        state = (y, y_bar + own_bar, start_bar - t_bar, args_bar)
        path = _odeint(adjoint, limits, state, -jnp.stack([t, earlier]), (args,))
        return pytrees.tree_map(lambda x: x[1], path[1:]), t_bar

    zeros = pytrees.tree_map(jnp.zeros_like, (ys[0], times[0], {i: args[i] for i in floats}))
    intervals = (ys[1:], ys_bar[1:], times[1:], times[:-1])
    (y_bar, start_bar, args_bar), times_bar = scan(retreat, zeros, intervals, reverse=True)
    times_bar = jnp.concatenate([start_bar[None], times_bar])
    return y_bar + ys_bar[0], times_bar, [args_bar.get(i) for i in range(len(args))]


_solve.defvjp(_forward, _backward)


def _odeint(func: _Field, limits: _Limits, y0: PyTree, times: Array, args: Any) -> PyTree:
    start, unravel = ravel_pytree(y0)
    if not dtypes.is_inexact(start.dtype):
        raise TypeError(f"odeint needs a floating y0, but got {start.dtype}.")

    def field(y: Array, t: Array) -> Array:
        return ravel_pytree(func(unravel(y), t, *args))[0].astype(y.dtype)

    # Whatever is traced, in `args` or in the closure, becomes an argument of the custom rule. So
    # do the contents of refs, which may have changed by the backward pass.
    closed, values = hoist(field, (start, times[0]), lambda _: True, reads_refs_now=True)
    return vmap(unravel)(_solve(lambda y, t, xs: closed(y, t, *xs), limits, start, times, values))


def odeint(
    func: _Field,
    y0: PyTree,
    t: Any,
    *args: PyTree,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> PyTree:
    """The solution of `dy/dt = func(y, t, *args)` at each of the increasing times `t`, from `y0`
    at the first. It has reverse-mode derivatives by `y0`, `t`, `args` and closed-over values.

    `mxstep` limits the steps between two times, and `hmax` their length.

    >>> odeint(lambda y, t: -y, 1.0, jnp.array([0.0, 1.0])).round(3)
    Array([1.   , 0.368], dtype=float32)
    """
    times = jnp.asarray(t)
    if times.ndim != 1 or dtypes.kind(times.dtype) != "f":
        raise TypeError(f"odeint needs a vector of floating times, but got {times.aval}.")
    arrays, tree = flatten_arrays(args, "args")
    return _odeint(func, _Limits(rtol, atol, mxstep, hmax), y0, times, tree.unflatten(arrays))
