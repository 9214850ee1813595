"""The incomplete gamma and beta functions."""

import functools
import math

import numpy as np

from ferrax._core import Array, bind
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import pick, with_slopes
from ferrax._src.lax.log_gamma import (
    deviance_parts,
    log_beta_density,
    log_binomial,
    log_gamma_density,
    log_poisson,
)
from ferrax._src.lax.special import (
    EPSILON,
    Formula,
    apply,
    at_least_one,
    continued_fraction,
    converge,
    digamma,
    exp,
    floor,
    full,
    in_double,
    log,
    log1p,
    pick_rarely,
    polynomial,
    slope,
)
from ferrax._src.transforms.fused import fused

# Near the mean a series takes about 8 sqrt(a) terms. From this order up, Temme's expansion has
# double precision instead, within this share of the mean. Beyond it the tails underflow.
_LARGE_ORDER, _BULK = 1e5, 0.13
# His c0, c1 and c2, as power series in eta.
_TEMME = (
    (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515, -571 / 261273600),
    (-1 / 540, -1 / 288, 1 / 378, -77 / 77760, 1 / 4860),
    (25 / 6048, -139 / 51840),
)
# Below these, the lower functions are so near 1 that the upper need series of their own.
_TINY_ORDER, _TINY_SHAPE = 1e-3, 1e-5
# Riemann's zeta function from 2 to 5.
_ZETA = (math.pi**2 / 6, 1.2020569031595942, math.pi**4 / 90, 1.03692775514337)


def _large_order(a: Array, x: Array, *, upper: bool) -> Array:
    """Temme, "The asymptotic expansion of the incomplete gamma functions"."""
    gap, weight = deviance_parts(a, x)
    distance = -gap * bind("sqrt", weight)
    eta = distance * bind("sqrt", 2 / a)
    first, second, third = (polynomial(terms, eta) for terms in _TEMME)
    correction = exp(-distance * distance) * (first + (second + third / a) / a)
    sign = 1 if upper else -1
    return bind("erfc", sign * distance) / 2 + sign * correction * bind("rsqrt", math.tau * a)


def _upper_at_tiny_order(a: Array, x: Array) -> Array:
    """For `x` up to about 1. It is 1 - x**a / a! (1 + a sum((-x)**n / (n! (a + n))))."""
    terms = [0, -np.euler_gamma, *(z * (-1) ** k / k for k, z in enumerate(_ZETA, 2))]
    lead, total = a * log(x) - polynomial(terms, a), full(x, 0)
    for n in range(18, 0, -1):
        total = (total + 1 / (a + n)) * x * (-1 / n)
    return -bind("expm1", lead) - exp(lead) * a * total


def _incomplete_gamma(a: Array, x: Array, *, upper: bool, epsilon: float) -> Array:
    is_ordinary = (a > 0) & (x > 0) & (a < math.inf) & (x < math.inf)
    is_bulk = is_ordinary & (a >= _LARGE_ORDER) & (abs(x - a) < _BULK * a)
    order, point = pick(is_ordinary & ~is_bulk, a, 1), pick(is_ordinary & ~is_bulk, x, 1)
    by_series = point < order + 1
    low = pick(by_series, point, 0)
    high_order, high = pick(by_series, 1, order), pick(by_series, 1e3, point)

    def step(n: Array, total: Array, term: Array) -> tuple[Array, ...]:
        term = term * low / (order + n)
        return total + term, term

    series = converge(step, full(a, 1), full(a, 1))
    fraction = continued_fraction(
        high + 1 - high_order,
        lambda n: (
            n * (high_order - n),
            high + 1 - high_order + 2 * n,
            n * at_least_one(high_order - n),
        ),
        epsilon,
    )
    tail = exp(log_poisson(order, point)) * pick(by_series, series, order * fraction)
    value = pick(by_series != upper, tail, 1 - tail)
    if upper:
        is_tiny = by_series & (order < _TINY_ORDER)
        value = pick_rarely(is_tiny, lambda: _upper_at_tiny_order(order, point), value)
    value = pick_rarely(is_bulk, lambda: _large_order(a, x, upper=upper), value)
    is_whole = (a == 0) | (x == math.inf)
    is_defined = (a >= 0) & (x >= 0) & (a + x > 0) & ((a < math.inf) | (x < math.inf))
    edge = pick(is_defined, pick(is_whole != upper, 1.0, 0.0), math.nan)
    return pick(is_ordinary, value, edge)


def _gamma_share(a: Array, x: Array, *, upper: bool, is_slope: bool = False) -> Array:
    """The fraction's terms grow with the square of the digits, so it finds only those needed."""
    epsilon = EPSILON if a.dtype.itemsize == 8 else 2.0**-30
    values = functools.partial(_incomplete_gamma, upper=upper, epsilon=epsilon)
    return in_double(slope(values, 0) if is_slope else values)(a, x)


_gamma_density = in_double(lambda a, x: exp(log_gamma_density(a, x)))
_igamma_grad_a = functools.partial(_gamma_share, upper=False, is_slope=True)
_igamma = with_slopes(
    functools.partial(_gamma_share, upper=False),
    lambda _, a, x: (_igamma_grad_a(a, x), _gamma_density(a, x)),
)
_igammac = with_slopes(
    functools.partial(_gamma_share, upper=True),
    lambda _, a, x: (-_igamma_grad_a(a, x), -_gamma_density(a, x)),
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
    return apply(
        "igamma_grad_a", lambda a, x: pick((a > 0) & (x >= 0), _igamma_grad_a(a, x), math.nan), a, x
    )


@in_double
def _sample_slope(a: Array, x: Array) -> Array:
    return pick(x == 0, 0, -_igamma_grad_a(a, x) / _gamma_density(a, x))


@fused()
def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """How a sample `x` of a gamma distribution moves with its shape `a`, at a fixed quantile."""
    return apply("random_gamma_grad", _sample_slope, a, x)


def _upper_at_tiny_shape(a: Array, b: Array, x: Array) -> Array:
    """1 - x**a / (a B(a, b)) (1 + a sum((1 - b)_n x**n / (n! (a + n)))), for `x` up to 1 / b."""
    # Each difference of two `lgamma` is a short step along its slope.
    lead = a * (log(x) + digamma(b + 1 + a / 2) - digamma(1 + a / 2)) - log1p(a / b)

    def step(n: Array, total: Array, bound: Array, term: Array) -> tuple[Array, ...]:
        term = term * (n - b) * x / n
        return total + a * term / (a + n), bound * at_least_one(n - b) * x / n, term

    return exp(lead) * -converge(step, -bind("expm1", -lead), a, full(x, 1))


def _incomplete_beta(a: Array, b: Array, x: Array, *, upper: bool) -> Array:
    is_ordinary = (a > 0) & (b > 0) & (x > 0) & (x < 1) & (a + b < math.inf)
    left, right, point = (pick(is_ordinary, own, 0.5) for own in (a, b, x))
    # The fraction converges quickly only below the mean, so above it the two sides change places.
    swap = point * (left + right + 2) > left + 1
    p, q, y = pick(swap, right, left), pick(swap, left, right), pick(swap, 1 - point, point)

    def terms(n: Array) -> tuple[Array, int, Array]:
        m = floor(n / 2)
        common = y / ((p + (n - 1)) * (p + n))
        odd = (p + m) * (p + q + m)
        is_odd = n > 2 * m
        bound = pick(is_odd, odd, m * at_least_one(q - m))
        return common * pick(is_odd, -odd, m * (q - m)), 1, common * bound

    front = exp(log_binomial(left, right, point)) * (q / (p + q))
    tail = front * continued_fraction(full(x, 1), terms)
    is_tiny = (swap != upper) & (p < _TINY_SHAPE)
    value = pick_rarely(
        is_tiny,
        lambda: _upper_at_tiny_shape(p, q, pick(is_tiny, y, 0.5 / (1 + q))),
        pick(swap != upper, 1 - tail, tail),
    )
    at_zero, at_one = (a == 0) | (b == math.inf), (b == 0) | (a == math.inf)
    is_defined = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(at_zero & at_one)
    is_whole = (x == 1) | (at_zero & (x > 0))
    edge = pick(is_defined, pick(is_whole != upper, 1.0, 0.0), math.nan)
    return pick(is_ordinary, value, edge)


def _with_beta_slopes(*, upper: bool) -> Formula:
    values = functools.partial(_incomplete_beta, upper=upper)
    density = in_double(lambda a, b, x: (-1 if upper else 1) * exp(log_beta_density(a, b, x)))
    slopes = in_double(slope(values, 0)), in_double(slope(values, 1)), density
    return with_slopes(in_double(values), lambda _, *operands: [f(*operands) for f in slopes])


_betainc, _betaincc = _with_beta_slopes(upper=False), _with_beta_slopes(upper=True)


@fused()
def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularized incomplete beta function: the CDF of a beta distribution."""
    return apply("betainc", _betainc, a, b, x)


def betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """`1 - betainc(a, b, x)`, accurate when it is small."""
    return apply("betaincc", _betaincc, a, b, x)
