"""Kummer's confluent hypergeometric function."""

import functools
import math
from collections.abc import Callable, Sequence

from ferrax._core import Array
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import with_slopes
from ferrax._src.lax.log_gamma import log_rising
from ferrax._src.lax.special import (
    EPSILON,
    MAX_TERMS,
    Formula,
    apply,
    at_least_one,
    converge,
    full,
    in_double,
    pick_rarely,
    slope,
)
from ferrax._src.numpy import api as jnp
from ferrax._src.scipy.elementary import gammasgn
from ferrax._src.transforms.control_flow import while_loop
from ferrax._src.transforms.fused import fused

State = tuple[Array, Array, Array]

# A sum whose terms are this many times as large has only half of its digits left.
_MOST_CANCELLATION = 1e8
# Below this, even half of the factor `exp(x)` underflows.
_FAR = -1400


def power_series(
    uppers: Sequence[Array], b: Array, x: Array, first: Array, most: float = _MOST_CANCELLATION
) -> Array:
    """A hypergeometric series times `first`, or NaN if a term is `most` times the sum."""

    def step(
        k: Array, total: Array, _: Array, bound: Array, term: Array, largest: Array
    ) -> tuple[Array, ...]:
        ratio = x / (k * (b + (k - 1)))
        term, bound = term * ratio, bound * abs(ratio)
        for a in uppers:
            term, bound = term * (a + (k - 1)), bound * at_least_one(a + (k - 1))
        total, largest = total + term, jnp.maximum(largest, abs(term))
        # Terms grow again where a negative `b + k` passes zero.
        error = jnp.where((b + k < 1) & (bound > 0), abs(total), bound)
        is_lost = (error <= EPSILON * abs(total)) & (largest > most * abs(total))
        # A polynomial's exact zero is no loss.
        return jnp.where(is_lost & (total != 0), math.nan, total), error, bound, term, largest

    return converge(step, *[first] * 5)


def advance(step: Callable[..., State], start: State, end: Array) -> Array:
    """Repeat `step(position, value, other)` on each element until its position is `end`."""

    def move(carry: tuple[Array, State]) -> tuple[Array, State]:
        count, old = carry
        a, b, c = (jnp.where(old[0] < end, *pair) for pair in zip(step(*old), old, strict=True))
        return count + 1, (a, b, c)

    _, (position, value, _) = while_loop(
        lambda carry: jnp.any(carry[1][0] < end) & (carry[0] < MAX_TERMS), move, (0, start)
    )
    return jnp.where(position < end, math.nan, value)


def _polynomial(degree: Array, b: Array, x: Array, first: Array) -> Array:
    """By the recurrence of Laguerre's polynomials, on the differences between them."""

    def step(n: Array, value: Array, change: Array) -> State:
        change = (n * change - x * value) / (b + n)
        return n + 1, value + change, change

    return advance(step, (full(x, 0), first, full(x, 0)), degree)


def _integrated(a: Array, b: Array, start: Array, end: Array, first: Array) -> Array:
    """Follows `x w'' + (b - x) w' = a w` from `start`, by Taylor series that hardly cancel."""

    def step(x: Array, value: Array, rate: Array) -> State:
        reach = jnp.minimum(x / (4 + b / 2), 2 * jnp.sqrt(x / (x + abs(a))))
        h = jnp.minimum(reach, end - x)
        # Each term is its coefficient times h ** (n - 1).
        term, following = rate, h * (a * value - (b - x) * rate) / (2 * x)
        total, rate = term + following, term + 2 * following
        for n in range(1, 28):
            change = (a + n) * h * term / (n + 1) - (n + b - x) * following
            term, following = following, h * change / (x * (n + 2))
            total, rate = total + following, rate + (n + 2) * following
        return jnp.where(reach < end - x, x + h, end), value + h * total, rate

    rate = a / b * power_series([a + 1], b + 1, start, first)
    return advance(step, (start, power_series([a], b, start, first), rate), end)


def _far_below(a: Array, b: Array, y: Array) -> Array:
    """The asymptotic series at `-y`, or NaN if it does not settle."""
    total = largest = term = full(y, 1)
    for n in range(30):
        term = term * (a + n) * (a - b + 1 + n) / ((n + 1) * y)
        total, largest = total + term, jnp.maximum(largest, abs(term))
    size = jnp.exp(log_rising(b - a, a) - a * jnp.log(y))
    is_settled = (abs(term) < 1e-12 * abs(total)) & (largest < _MOST_CANCELLATION * abs(total))
    return jnp.where(is_settled, gammasgn(b) * gammasgn(b - a) * size * total, math.nan)


def _kummer(a: Array, b: Array, x: Array, *, moves_degree: bool = False) -> Array:
    """`moves_degree` is for slopes in `a` and `b`, which a polynomial's recurrence lacks."""
    is_whole = (a <= 0) & (a == jnp.floor(a))
    # Kummer's transformation avoids an alternating sum, unless that sum is a polynomial.
    flip = (x < 0) & ~is_whole
    is_far = flip & (x < _FAR)
    p, y = jnp.where(flip, b - a, a), jnp.where(is_far, 0, jnp.where(flip, -x, x))
    # Splitting the factor keeps both the first term and the sum in range for longer.
    half = jnp.exp(jnp.where(flip, -y / 2, 0))
    # Below zero, `p` makes the terms alternate. Up to `safe`, they shrink from the start.
    safe = (b + 1) / (abs(p) + 1)
    oscillates = (p < -1) & (b > 0) & (abs(y) > safe) & (abs(y) < math.inf)
    is_polynomial = oscillates & (p == jnp.floor(p)) & (not moves_degree)
    is_followed = oscillates & (y > 0) & ~is_polynomial
    degree = jnp.where(is_polynomial, -p, 0)
    start, end = jnp.where(is_followed, safe, 0), jnp.where(is_followed, y, 0)
    total = power_series([p], b, jnp.where(is_polynomial | is_followed, 0, y), half)
    total = pick_rarely(is_polynomial, lambda: _polynomial(degree, b, y, half), total)
    total = pick_rarely(is_followed, lambda: _integrated(p, b, start, end, half), total)
    value = pick_rarely(is_far, lambda: _far_below(a, b, -x), half * total)
    return jnp.where((b <= 0) & (b == jnp.floor(b)), math.inf, value)


_moving = functools.partial(_kummer, moves_degree=True)
_hyp1f1: Formula = with_slopes(
    in_double(_kummer),
    lambda _, a, b, x: (
        in_double(slope(_moving, 0))(a, b, x),
        in_double(slope(_moving, 1))(a, b, x),
        a / b * _hyp1f1(a + 1, b + 1, x),
    ),
)


@fused()
def hyp1f1(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """Kummer's confluent hypergeometric function.

    It is NaN where its sums would lose their digits. That takes a negative `b`, or large
    parameters with `x` below -1400.
    """
    return apply("hyp1f1", _hyp1f1, a, b, x)
