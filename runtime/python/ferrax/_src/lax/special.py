"""Special functions that are not primitives: polygamma, zeta and two Bessel functions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, bind, promote
from ferrax._src.base.config import enable_x64
from ferrax._src.base.shapes import broadcast, broadcast_shapes, convert
from ferrax._src.base.sites import Subject
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import pick, refuse_complex, widened, with_slopes
from ferrax._src.transforms.control_flow import cond, while_loop
from ferrax._src.transforms.fused import fused

Formula = Callable[..., Array]

EPSILON = 2.0**-53
MAX_TERMS = 100_000
"""A series that has not converged after this many terms gives NaN."""
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)

exp, log, log1p, lgamma, psi, floor = (
    functools.partial(bind, name) for name in ("exp", "log", "log1p", "lgamma", "digamma", "floor")
)


def apply(name: str, formula: Formula, *operands: Any) -> Array:
    """`formula` of real operands that have one shape and dtype, of at least single precision."""
    arrays = promote(name, *operands, to="inexact")
    refuse_complex(name, *arrays)
    shape, dtype = broadcast_shapes(*(x.shape for x in arrays)), arrays[0].dtype
    result = formula(*(broadcast(convert(x, widened(dtype)), shape) for x in arrays))
    return convert(result, dtype, all(x.weak_type for x in arrays))


def in_double(formula: Formula) -> Formula:
    """For long sums, and differences of large logarithms, which single precision would spoil."""

    def run(*operands: Array) -> Array:
        with enable_x64(True):
            result = formula(*(convert(x, np.dtype("float64")) for x in operands))
            return convert(result, operands[0].dtype, all(x.weak_type for x in operands))

    return run


def slope(formula: Formula, position: int) -> Formula:
    """The partial derivative of an elementwise formula, in forward mode, which allows loops."""

    def run(*operands: Array) -> Array:
        tangents = [full(x, 1) if i == position else None for i, x in enumerate(operands)]
        _, [tangent] = _core.jvp(
            Subject("jvp", formula), lambda xs: [formula(*xs)], operands, tangents
        )
        return full(operands[0], 0) if tangent is None else tangent

    return run


def full(like: Array, value: float) -> Array:
    return broadcast(convert(_core.operand(value, "a constant"), like.dtype), like.shape)


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """The constant term comes first."""
    start = full(x, coefficients[-1])
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients[:-1]), start)


def real_erfcx(x: Array) -> Array:
    """`exp(x**2) * erfc(x)`, a formula for `apply`."""
    cut, terms = (8, 18) if x.dtype.itemsize == 8 else (4.5, 10)
    near, far = pick(x < cut, x, 0), pick(x < cut, cut, x)
    series = [
        math.prod(0.5 - j for j in range(1, k + 1)) / math.sqrt(math.pi) for k in range(terms)
    ]
    return pick(
        x < cut, exp(near * near) * bind("erfc", near), polynomial(series, 1 / far / far) / far
    )


def pick_rarely(mask: Array, compute: Callable[[], Array], usual: Array) -> Array:
    """`pick(mask, compute(), usual)`, which costs nothing unless an element needs it."""
    is_needed = bind("reduce", mask, axes=tuple(range(mask.ndim)), combine="max")
    result: Array = cond(is_needed, lambda: pick(mask, compute(), usual), lambda: usual)
    return result


def converge(
    step: Callable[..., tuple[Array, ...]], *start: Array, epsilon: float = EPSILON
) -> Array:
    """Repeat `step(n, total, error, *rest)`, from n = 1, until `error` is lost in `total`."""

    def is_open(state: Sequence[Array]) -> Array:
        return abs(state[1]) > epsilon * abs(state[0])

    def goes_on(carry: tuple[Array, Sequence[Array]]) -> Array:
        axes = tuple(range(start[0].ndim))
        return bind("reduce", is_open(carry[1]), axes=axes, combine="max") & (carry[0] < MAX_TERMS)

    _, state = while_loop(goes_on, lambda c: (c[0] + 1, step(c[0], *c[1])), (1.0, start))
    return pick(is_open(state), math.nan, state[0])


def continued_fraction(
    first: Array, terms: Callable[[Array], tuple[Any, Any, Any]], epsilon: float = EPSILON
) -> Array:
    """`1 / (first + a1 / (b1 + a2 / ...))`, where `terms(n)` gives `an`, `bn` and a bound on `an`.

    The bound is never zero, so the derivative converges even where the fraction itself ends.
    """

    def step(n: Array, total: Array, error: Array, term: Array, ratio: Array) -> tuple[Array, ...]:
        a, b, bound = terms(n)
        next_ratio = 1 / (b + a * ratio)
        term = -term * a * ratio * next_ratio
        return total + term, error * bound * abs(ratio * next_ratio), term, next_ratio

    return converge(step, 1 / first, abs(1 / first), 1 / first, 1 / first, epsilon=epsilon)


def at_least_one(x: Array) -> Array:
    return pick(abs(x) > 1, abs(x), 1)


@fused()
def digamma(x: ArrayLike) -> Array:
    """The derivative of the logarithm of the gamma function. It is NaN at negative integers.

    >>> round(float(digamma(1.0)), 4)
    -0.5772
    """
    return apply("digamma", psi, x)


def power_sum(s: Array, q: Array) -> Array:
    """The Hurwitz zeta function for a positive `q`, by the formula of Euler and Maclaurin."""
    steps, terms = (12, 8) if s.dtype.itemsize == 8 else (6, 4)
    far = q + steps
    tail = full(s, 0)
    for k in range(terms, 0, -1):
        rising = (s + (2 * k - 1)) * (s + 2 * k) / (far * far)
        tail = _BERNOULLI[k - 1] / math.factorial(2 * k) + rising * tail
    last = far**-s
    rest = far ** (1 - s) / (s - 1) + last * (0.5 + pick(last == 0, 0, s / far * tail))
    return sum(((q + k) ** -s for k in reversed(range(steps))), rest)


def _zeta(s: Array, q: Array) -> Array:
    # With q below zero, the terms of negative base are a difference of two more such sums.
    below, is_even = q <= 0, s % 2 == 0
    is_pole = below & (q == floor(q))
    part = pick(below & ~is_pole, q - floor(q), 0.5)
    direct = power_sum(s, pick(below, part, q))

    def with_negative_bases() -> Array:
        mirrored = power_sum(s, 1 - part) - power_sum(s, 1 - pick(below, q, part))
        return direct + pick(is_even, mirrored, -mirrored)

    total = pick_rarely(below, with_negative_bases, direct)
    total = pick(is_pole, pick(is_even | (q == 0), math.inf, math.nan), total)
    return pick(s == 1, math.inf, pick((s < 1) | ((q < 0) & (s != floor(s))), math.nan, total))


@fused()
def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """The Hurwitz zeta function: the sum of `(q + k) ** -x` over k from 0."""
    return apply("zeta", _zeta, x, q)


@in_double
def _polygamma_values(m: Array, x: Array) -> Array:
    higher = pick(m % 2 == 0, -1, 1) * exp(lgamma(m + 1)) * _zeta(m + 1, x)
    return pick((m < 0) | (m != floor(m)), math.nan, pick(m == 0, psi(x), higher))


_polygamma: Formula = with_slopes(
    _polygamma_values, lambda _, m, x: (full(m, math.nan), _polygamma(m + 1, x))
)


@fused()
def _any_polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    return apply("polygamma", _polygamma, m, x)


@fused("order")
def _low_polygamma(m: ArrayLike, x: ArrayLike, order: int) -> Array:
    """`m` is `order` again, for its type."""
    return apply("polygamma", lambda _, x: slope(psi, 0)(x) if order else psi(x), m, x)


def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """The `m`th derivative of `digamma`, for a whole number `m`."""
    if isinstance(m, int | float) and m in (0, 1):
        return _low_polygamma(m, x, int(m))
    return _any_polygamma(m, x)


def _far_bessel(x: Array, *, order: int) -> Array:
    """The asymptotic series, which has full precision from 10 up, or in double from 20."""
    cut, terms = (20, 26) if x.dtype.itemsize == 8 else (10, 10)
    far = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, terms):
        far.append(far[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k * cut))
    outer = polynomial(far, cut / abs(x)) * bind("rsqrt", abs(x))
    return outer * bind("sign", x) if order else outer


def _scaled_bessel(x: Array, *, order: int) -> Array:
    """The power series, up to where the asymptotic one takes over."""
    cut, terms = (20, 36) if x.dtype.itemsize == 8 else (10, 19)
    near = [
        (cut / 2) ** (2 * k) / (math.factorial(k) * math.factorial(k + order)) for k in range(terms)
    ]
    inner = polynomial(near, x * x / cut**2) * exp(-abs(x))
    return pick(abs(x) <= cut, inner * x / 2 if order else inner, _far_bessel(x, order=order))


def _bessel_slope(x: Array, near: Array, order: int) -> tuple[Array]:
    """Far out, the recurrence that gives `near` is a small difference of two large terms."""
    is_far = abs(x) > 20
    far = slope(functools.partial(_far_bessel, order=order), 0)(pick(is_far, x, 20))
    return (pick(is_far, far, near),)


def _i1e_slope(y: Array, x: Array) -> tuple[Array]:
    safe = pick(x == 0, 1, x)
    return _bessel_slope(x, pick(x == 0, 0.5, _i0e(x) - y * (bind("sign", safe) + 1 / safe)), 1)


_i1e: Formula = with_slopes(functools.partial(_scaled_bessel, order=1), _i1e_slope)
_i0e: Formula = with_slopes(
    functools.partial(_scaled_bessel, order=0),
    lambda y, x: _bessel_slope(x, _i1e(x) - bind("sign", x) * y, 0),
)


@fused()
def bessel_i0e(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0, times `exp(-abs(x))`."""
    return apply("bessel_i0e", _i0e, x)


@fused()
def bessel_i1e(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 1, times `exp(-abs(x))`."""
    return apply("bessel_i1e", _i1e, x)


def _i1_slope(y: Array, x: Array) -> tuple[Array]:
    return (_i0(x) - pick(x == 0, 0.5, y / pick(x == 0, 1, x)),)


def _unscaled(scaled: Array, x: Array) -> Array:
    """In two steps, since the exponential overflows before the product does."""
    root = exp(abs(x) / 2)
    return scaled * root * root


# These are smooth at zero, though their two factors are not.
_i0: Formula = with_slopes(lambda x: _unscaled(_i0e(x), x), lambda _, x: (_i1(x),))
_i1: Formula = with_slopes(lambda x: _unscaled(_i1e(x), x), _i1_slope)


@fused()
def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    return apply("i0", _i0, x)


@fused()
def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 1."""
    return apply("i1", _i1, x)
