"""Special functions that are not primitives: the gamma family and two Bessel functions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._config import enable_x64
from ferrax._control import while_loop
from ferrax._core import Array, bind, promote
from ferrax._fused import fused
from ferrax._numpy.common import pick, refuse_complex, widened, with_slopes
from ferrax._shapes import broadcast, broadcast_shapes, convert
from ferrax._sites import Subject
from ferrax._types import ArrayLike

Formula = Callable[..., Array]

EPSILON = 2.0**-53
MAX_TERMS = 100_000
"""A series that has not converged after this many terms gives NaN."""
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)

exp, log, log1p, lgamma, floor = (
    functools.partial(bind, name) for name in ("exp", "log", "log1p", "lgamma", "floor")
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
            return convert(result, operands[0].dtype)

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


def converge(step: Callable[..., tuple[Array, ...]], *start: Array) -> Array:
    """Repeat `step(n, total, error, *rest)`, from n = 1, until `error` is lost in `total`."""

    def is_open(state: Sequence[Array]) -> Array:
        return abs(state[1]) > EPSILON * abs(state[0])

    def goes_on(carry: tuple[Array, Sequence[Array]]) -> Array:
        axes = tuple(range(start[0].ndim))
        return bind("reduce", is_open(carry[1]), axes=axes, combine="max") & (carry[0] < MAX_TERMS)

    _, state = while_loop(goes_on, lambda c: (c[0] + 1, step(c[0], *c[1])), (1.0, start))
    return pick(is_open(state), math.nan, state[0])


def continued_fraction(first: Array, terms: Callable[[Array], tuple[Any, Any, Any]]) -> Array:
    """`1 / (first + a1 / (b1 + a2 / ...))`, where `terms(n)` gives `an`, `bn` and a bound on `an`.

    The bound is never zero, so the derivative converges even where the fraction itself ends.
    """

    def step(n: Array, total: Array, error: Array, term: Array, ratio: Array) -> tuple[Array, ...]:
        a, b, bound = terms(n)
        next_ratio = 1 / (b + a * ratio)
        term = -term * a * ratio * next_ratio
        return total + term, error * bound * abs(ratio * next_ratio), term, next_ratio

    return converge(step, 1 / first, abs(1 / first), 1 / first, 1 / first)


def at_least_one(x: Array) -> Array:
    return pick(abs(x) > 1, abs(x), 1)


def _digamma(x: Array) -> Array:
    steps, terms = (10, 8) if x.dtype.itemsize == 8 else (5, 4)
    reflected = x < 0.5
    near = pick(reflected, 1 - x, x)
    far = near + steps
    series = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI[:terms], 1))]
    total = log(far) - 0.5 / far - polynomial(series, 1 / (far * far))
    total = total - sum(1 / (near + k) for k in range(steps))
    angle = math.pi * pick(reflected, x - bind("rint", x), 0.25)
    total = pick(reflected, total - math.pi * bind("cos", angle) / bind("sin", angle), total)
    return pick(angle == 0, math.nan, total)


@fused()
def digamma(x: ArrayLike) -> Array:
    """The derivative of the logarithm of the gamma function. It is NaN at the poles.

    >>> round(float(digamma(1.0)), 4)
    -0.5772
    """
    return apply("digamma", _digamma, x)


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
    mirrored = power_sum(s, 1 - part) - power_sum(s, 1 - pick(below, q, part))
    total = power_sum(s, pick(below, part, q)) + pick(below, pick(is_even, mirrored, -mirrored), 0)
    total = pick(is_pole, pick(is_even, math.inf, math.nan), total)
    return pick(s == 1, math.inf, pick((s < 1) | (below & (s != floor(s))), math.nan, total))


@fused()
def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """The Hurwitz zeta function: the sum of `(q + k) ** -x` over k from 0."""
    return apply("zeta", _zeta, x, q)


@in_double
def _polygamma_values(m: Array, x: Array) -> Array:
    higher = pick(m % 2 == 0, -1, 1) * exp(lgamma(m + 1)) * _zeta(m + 1, x)
    return pick((m < 0) | (m != floor(m)), math.nan, pick(m == 0, _digamma(x), higher))


_polygamma: Formula = with_slopes(
    _polygamma_values, lambda _, m, x: (full(m, math.nan), _polygamma(m + 1, x))
)


@fused()
def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """The `m`th derivative of `digamma`, for a whole number `m`."""
    return apply("polygamma", _polygamma, m, x)


def _incomplete_gamma(a: Array, x: Array, *, upper: bool) -> Array:
    is_ordinary = (a > 0) & (x > 0) & (a < math.inf) & (x < math.inf)
    order, point = pick(is_ordinary, a, 1), pick(is_ordinary, x, 1)
    by_series = point < order + 1
    low, high = pick(by_series, point, 0), pick(by_series, 1e3 * (order + 1), point)

    def step(n: Array, total: Array, term: Array) -> tuple[Array, ...]:
        term = term * low / (order + n)
        return total + term, term

    series = converge(step, 1 / order, 1 / order)
    fraction = continued_fraction(
        high + 1 - order,
        lambda n: (n * (order - n), high + 1 - order + 2 * n, n * at_least_one(order - n)),
    )
    tail = exp(order * log(point) - point - lgamma(order)) * pick(by_series, series, fraction)
    is_whole = (a == 0) | (x == math.inf)
    is_defined = (a >= 0) & (x >= 0) & (a + x > 0)
    edge = pick(is_defined, pick(is_whole != upper, 1.0, 0.0), math.nan)
    return pick(is_ordinary, pick(by_series != upper, tail, 1 - tail), edge)


@in_double
def _gamma_density(a: Array, x: Array) -> Array:
    return exp((a - 1) * log(pick((a == 1) & (x == 0), 1, x)) - x - lgamma(a))


_lower_gamma = functools.partial(_incomplete_gamma, upper=False)
_upper_gamma = functools.partial(_incomplete_gamma, upper=True)
_igamma_grad_a = in_double(slope(_lower_gamma, 0))
_igamma = with_slopes(
    in_double(_lower_gamma), lambda _, a, x: (_igamma_grad_a(a, x), _gamma_density(a, x))
)
_igammac = with_slopes(
    in_double(_upper_gamma), lambda _, a, x: (-_igamma_grad_a(a, x), -_gamma_density(a, x))
)


@fused()
def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularized lower incomplete gamma function: the CDF of a gamma distribution."""
    return apply("igamma", _igamma, a, x)


@fused()
def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - igamma(a, x)`, accurate when it is small."""
    return apply("igammac", _igammac, a, x)


@fused()
def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `igamma` with respect to `a`."""
    return apply("igamma_grad_a", _igamma_grad_a, a, x)


@in_double
def _sample_slope(a: Array, x: Array) -> Array:
    return pick(x == 0, 0, -_igamma_grad_a(a, x) / _gamma_density(a, x))


@fused()
def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """How a sample `x` of a gamma distribution moves with its shape `a`, at a fixed quantile."""
    return apply("random_gamma_grad", _sample_slope, a, x)


def _incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    is_ordinary = (a > 0) & (b > 0) & (x > 0) & (x < 1) & (a + b < math.inf)
    # The fraction converges quickly only below the mean, so above it the two sides change places.
    swap = x * (a + b + 2) > a + 1
    p, q, y = (
        pick(is_ordinary, pick(swap, other, own), 0.5)
        for own, other in [(a, b), (b, a), (x, 1 - x)]
    )

    def terms(n: Array) -> tuple[Array, int, Array]:
        m = floor(n / 2)
        common = y / ((p + n - 1) * (p + n))
        odd = (p + m) * (p + q + m)
        is_odd = n > 2 * m
        bound = pick(is_odd, odd, m * at_least_one(q - m))
        return common * pick(is_odd, -odd, m * (q - m)), 1, common * bound

    front = exp(p * log(y) + q * log1p(-y) + lgamma(p + q) - lgamma(p + 1) - lgamma(q))
    tail = front * continued_fraction(full(x, 1), terms)
    at_zero, at_one = (a == 0) | (b == math.inf), (b == 0) | (a == math.inf)
    is_defined = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(at_zero & at_one)
    edge = pick(is_defined, pick((x == 1) | (at_zero & (x > 0)), 1.0, 0.0), math.nan)
    return pick(is_ordinary, pick(swap, 1 - tail, tail), edge)


@in_double
def _beta_density(a: Array, b: Array, x: Array) -> Array:
    powers = (a - 1) * log(x) + (b - 1) * log1p(-x)
    return exp(powers + lgamma(a + b) - lgamma(a) - lgamma(b))


_betainc = with_slopes(
    in_double(_incomplete_beta),
    lambda _, *operands: (
        in_double(slope(_incomplete_beta, 0))(*operands),
        in_double(slope(_incomplete_beta, 1))(*operands),
        _beta_density(*operands),
    ),
)


@fused()
def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularized incomplete beta function: the CDF of a beta distribution."""
    return apply("betainc", _betainc, a, b, x)


def _scaled_bessel(x: Array, *, order: int) -> Array:
    """The power series up to a point where the asymptotic one reaches full precision."""
    cut, terms, far_terms = (20, 36, 26) if x.dtype.itemsize == 8 else (10, 19, 10)
    size = abs(x)
    near = [
        (cut / 2) ** (2 * k) / (math.factorial(k) * math.factorial(k + order)) for k in range(terms)
    ]
    far = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, far_terms):
        far.append(far[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k * cut))
    inner = polynomial(near, x * x / cut**2) * exp(-size)
    outer = polynomial(far, cut / size) * bind("rsqrt", size)
    if order:
        inner, outer = inner * x / 2, outer * bind("sign", x)
    return pick(size <= cut, inner, outer)


def _i1e_slope(y: Array, x: Array) -> tuple[Array]:
    safe = pick(x == 0, 1, x)
    return (pick(x == 0, 0.5, _i0e(x) - y * (bind("sign", safe) + 1 / safe)),)


_i1e: Formula = with_slopes(functools.partial(_scaled_bessel, order=1), _i1e_slope)
_i0e: Formula = with_slopes(
    functools.partial(_scaled_bessel, order=0), lambda y, x: (_i1e(x) - bind("sign", x) * y,)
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


# These are smooth at zero, though their two factors are not.
_i0: Formula = with_slopes(lambda x: _i0e(x) * exp(abs(x)), lambda _, x: (_i1(x),))
_i1: Formula = with_slopes(lambda x: _i1e(x) * exp(abs(x)), _i1_slope)


@fused()
def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    return apply("i0", _i0, x)


@fused()
def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 1."""
    return apply("i1", _i1, x)
