"""Gauss's hypergeometric function (DLMF 15).

Transformations bring the argument between 0 and 1, and the power series is summed. Near 1, two
series in the distance from 1 are. Where terms cancel, as those two do if `c - a - b` is whole, the
differential equation is followed instead.
"""

import functools
import math

from ferrax._core import Array
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import with_slopes
from ferrax._src.lax.log_gamma import log_rising
from ferrax._src.lax.special import EPSILON, Formula, apply, in_double, lgamma, pick_rarely, slope
from ferrax._src.numpy import api as jnp
from ferrax._src.scipy.elementary import gammasgn
from ferrax._src.scipy.hypergeometric import State, advance, power_series
from ferrax._src.transforms.autodiff import stop_gradient
from ferrax._src.transforms.control_flow import fori_loop
from ferrax._src.transforms.fused import fused

# Up to this argument the series takes a few hundred terms. So it does up to 1, if `c - a - b` is at
# least `_QUICK_DECAY`.
_NEAR_ONE, _QUICK_DECAY = 0.9, 30
# A sum whose terms are this many times as large is less accurate than the differential equation.
_TOLERABLE_CANCELLATION = 1e3
_MOST_ERROR = 1e-9
# Where all else fails, a series is worth the thousands of terms that it takes up to here.
_LAST_SUMMED = 0.99


def _degree(a: Array) -> Array:
    """That of the polynomial which the parameter `a` makes, or infinity."""
    return jnp.where((a <= 0) & (a == jnp.floor(a)), -a, math.inf)


def _with_error(linear: Formula, like: Array) -> tuple[Array, Array]:
    """`linear(1)`, and an estimate of its error from a run whose numbers round differently."""
    first, second = linear(jnp.stack([jnp.ones_like(like), jnp.full_like(like, 0.7)]))
    return first, abs(first - second / 0.7)


def _polynomial(degree: Array, b: Array, c: Array, x: Array) -> Array:
    """By the recurrence in the degree (DLMF 15.5.11). That can be unstable if `c` is negative, and
    then Horner's rule may do better."""

    def recur(n: Array, value: Array, change: Array) -> State:
        change = (n * (1 - x) * change - b * x * value) / (c + n)
        return n + 1, value + change, change

    def nest(n: Array, value: Array, one: Array) -> State:
        k = degree - 1 - n
        return n + 1, one - value * (n + 1) * (b + k) * x / ((c + k) * (k + 1)), one

    value, error = _with_error(lambda one: advance(recur, (0 * one, one, 0 * one), degree), x)
    other, other_error = _with_error(lambda one: advance(nest, (0 * one, one, one), degree), x)
    is_nested = ~(error <= 1e-12 * abs(value)) & ~(error < other_error)
    value, error = jnp.where(is_nested, other, value), jnp.where(is_nested, other_error, error)
    # At a root only the absolute error can be small.
    return jnp.where((c < 0) & (error > _MOST_ERROR * abs(value) + 1e-14), math.nan, value)


def _integrated(a: Array, b: Array, c: Array, end: Array) -> Array:
    """The function at `1 - end`, by Taylor series that hardly cancel. They are in `w = 1 - x`,
    which keeps its digits, and the slope is carried times `w`, which keeps it in range."""

    def step(position: Array, value: Array, rate: Array) -> State:
        w, x = -position, 1 + position
        drift = (a + b + 1) * x - c
        reach = jnp.minimum(jnp.minimum(w, x) / 4, 2 * w * x / abs(drift))
        reach = jnp.minimum(reach, 2 * jnp.sqrt(w * x / ((abs(a) + 1) * (abs(b) + 1))))
        # Where the steps fall changes nothing, and its slopes can be infinite.
        target = jnp.maximum(w - stop_gradient(reach), end)
        h = target - w
        share = h / w

        def add_terms(block: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            term, following, total, moment = carry
            for n in (6 * block.astype(w.dtype) + i for i in range(6)):
                change = (a + n) * (b + n) * h / (n + 1) * term - ((x - w) * n + drift) * following
                term, following = following, share / x * change / (n + 2)
                total, moment = total + following, moment + (n + 2) * following
            return term, following, total, moment

        first = share * rate
        *_, total, moment = fori_loop(0, 6, add_terms, (value, first, first, first))
        return -target, value + total, moment * target / h

    # The series is safe while its terms shrink from the start. But with a negative `c`, errors can
    # outgrow the solution, so it takes over later.
    safe = jnp.minimum((c + 1) / ((abs(a) + 1) * (abs(b) + 1)), 0.5)
    start = jnp.maximum(1 - jnp.where(c > 0, stop_gradient(safe), 0.5), end)

    def follow(one: Array) -> Array:
        value = power_series((a, b), c, 1 - start, one)
        rate = -start * a * b / c * power_series((a + 1, b + 1), c + 1, 1 - start, one)
        return advance(step, (-start * jnp.ones_like(one), value, rate), -end)

    value, error = _with_error(follow, end)
    return jnp.where((c < 0) & (error > _MOST_ERROR * abs(value)), math.nan, value)


def _connected(a: Array, b: Array, c: Array, w: Array) -> Array:
    """The function at `1 - w` (DLMF 15.8.4), or NaN if that cancels."""

    def part(p: Array, q: Array, gap: Array, log: Array | int) -> Array:
        sign = gammasgn(c) * gammasgn(gap) * gammasgn(c - p) * gammasgn(c - q)
        # A part that vanishes at a pole would have no slope.
        sign = jnp.where(jnp.minimum(_degree(c - p), _degree(c - q)) < math.inf, math.nan, sign)
        size = jnp.exp(log + lgamma(c) + lgamma(gap) - lgamma(c - p) - lgamma(c - q))
        return power_series((p, q), 1 - gap, w, sign * size, _TOLERABLE_CANCELLATION)

    gap = c - a - b
    first, second = part(a, b, gap, 0), part(c - a, c - b, -gap, gap * jnp.log(w))
    # Near a whole `gap`, its own rounding is magnified too.
    loss = abs(first) / abs(gap - jnp.rint(gap))
    return jnp.where(loss < _TOLERABLE_CANCELLATION * abs(first + second), first + second, math.nan)


def _either_series(a: Array, b: Array, c: Array, x: Array) -> Array:
    """The power series or else that of Euler's transformation, with as much cancellation as
    `_MOST_ERROR` allows."""
    most = _MOST_ERROR / EPSILON / 10
    own, other = (power_series(up, c, x, jnp.ones_like(x), most) for up in ((a, b), (c - a, c - b)))
    # The power can underflow before the product does.
    root = (1 - x) ** ((c - a - b) / 2)
    return jnp.where(jnp.isfinite(own), own, root * other * root)


def _at_one(a: Array, b: Array, c: Array) -> Array:
    """Gauss's sum, or an infinity with the sign that the function has on its way there."""
    gap = c - a - b
    size = jnp.exp(log_rising(c - a, a) - log_rising(gap, a))
    finite = gammasgn(c - a) * gammasgn(c - b) * size
    return gammasgn(c) * jnp.where(gap > 0, finite, gammasgn(a) * gammasgn(b) * math.inf)


def _swing(a: Array, b: Array, c: Array) -> Array:
    """Roughly how far the terms of the series grow while they alternate."""
    count: Array = jnp.maximum(-jnp.minimum(a, b), 0)
    size: Array = abs(jnp.maximum(a, b)) + 1
    return count * size / (abs(c) + 1)


def _unending(a: Array, b: Array, c: Array, x: Array) -> Array:
    """The function for `x` up to 1, where it is no polynomial."""
    # Pfaff's transformation takes a negative `x` to `y`, which is `1 - w`.
    is_negative = x < 0
    w = jnp.where(is_negative, 1 / (1 - x), 1 - x)
    y = jnp.where(is_negative, jnp.where(w == 0, 1, -x * w), x)
    own, other = (a, jnp.where(is_negative, c - b, b)), (c - a, jnp.where(is_negative, b, c - b))
    gap = jnp.where(is_negative, b - a, c - a - b)
    # Euler's keeps the function bounded near 1, and elsewhere can keep the terms from alternating.
    is_calmer = _swing(*own, c) > jnp.maximum(_swing(*other, c), 2)
    is_euler = jnp.where(y > _NEAR_ONE, gap < 0, is_calmer)
    p, q = (jnp.where(is_euler, *pair) for pair in zip(other, own, strict=True))
    power = jnp.where(is_negative, jnp.where(is_euler, b, a), jnp.where(is_euler, gap, 0))

    is_summed = (y <= _NEAR_ONE) | ((abs(gap) >= _QUICK_DECAY) & (w > 0))
    one = jnp.ones_like(x)
    total = power_series((p, q), c, jnp.where(is_summed, y, 0), one, _TOLERABLE_CANCELLATION)
    total = jnp.where(is_summed, total, math.nan)
    is_connected = ~jnp.isfinite(total) & (w > 0) & (w < 0.5)
    distance = jnp.where(is_connected, w, 0)
    total = pick_rarely(is_connected, lambda: _connected(p, q, c, distance), total)
    is_followed = ~jnp.isfinite(total) & (w > 0)
    end = jnp.where(is_followed, w, 1)
    total = pick_rarely(is_followed, lambda: _integrated(p, q, c, end), total)
    is_left = jnp.isnan(total) & (y < _LAST_SUMMED)
    total = pick_rarely(is_left, lambda: _either_series(p, q, c, jnp.where(is_left, y, 0)), total)
    # The power can overflow before the product does.
    root = w ** (power / 2)
    return root * pick_rarely(w == 0, lambda: _at_one(p, q, c), total) * root


def _gauss(a: Array, b: Array, c: Array, x: Array, *, moving: str = "") -> Array:
    """A slope is wanted in the parameter `moving`, which therefore cannot make a polynomial."""
    pole = _degree(c)
    # With Euler's transformation, any of four numbers can end the series. The first one counts.
    degree, partner, power = jnp.full_like(x, math.inf), b, jnp.zeros_like(x)
    gap = c - a - b
    has_euler = (pole == math.inf) & ((x <= 1) | (gap == jnp.floor(gap)))
    for names, ending, rest in [
        ("a", a, b),
        ("b", b, a),
        ("ac", c - a, c - b),
        ("bc", c - b, c - a),
    ]:
        if moving not in list(names):
            is_first = (_degree(ending) < degree) & (has_euler if "c" in names else -ending <= pole)
            degree, partner = (
                jnp.where(is_first, -ending, degree),
                jnp.where(is_first, rest, partner),
            )
            power = jnp.where(is_first, gap, power) if "c" in names else power
    is_known = jnp.isfinite(a + b + c) & ~jnp.isnan(x)
    is_polynomial = is_known & (degree < math.inf)
    is_ordinary = is_known & ~is_polynomial & (pole == math.inf) & (x <= 1)
    p, q, r = (jnp.where(is_ordinary, y, 1) for y in (a, b, c))
    value = _unending(p, q, r, jnp.where(is_ordinary, x, 0))
    value = jnp.where(is_ordinary, value, jnp.where(is_known, math.inf, math.nan))
    steps = jnp.where(is_polynomial, degree, 0)
    value = pick_rarely(
        is_polynomial, lambda: (1 - x) ** power * _polynomial(steps, partner, c, x), value
    )
    return jnp.where(is_known & (x == 0), 1, value)


def _slopes(_: Array, a: Array, b: Array, c: Array, x: Array) -> list[Array]:
    parameters = [
        in_double(slope(functools.partial(_gauss, moving=name), position))(a, b, c, x)
        for position, name in enumerate("abc")
    ]
    # A constant has no slope, even where the next function is infinite.
    following = _hyp2f1(a + 1, b + 1, c + 1, x)
    return [*parameters, a * b / c * jnp.where((a * b == 0) & jnp.isinf(following), 0, following)]


_hyp2f1: Formula = with_slopes(in_double(_gauss), _slopes)


@fused()
def hyp2f1(a: ArrayLike, b: ArrayLike, c: ArrayLike, x: ArrayLike) -> Array:
    """Gauss's hypergeometric function. Unless it is rational, it is infinite for `x` above 1.

    It is NaN where its sums would lose their digits, which takes a negative `c`.

    >>> round(float(hyp2f1(1.0, 1.0, 2.0, -1.0)), 4)
    0.6931
    """
    return apply("hyp2f1", _hyp2f1, a, b, c, x)
