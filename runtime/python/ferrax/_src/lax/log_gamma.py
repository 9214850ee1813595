"""Sums of the logarithms of gamma functions and powers, whose large terms cancel on paper.

The masses follow Loader, "Fast and Accurate Computation of Binomial Probabilities". Each sum
has its slopes written out, since differentiating both of its branches takes several times as long.
"""

import math

import numpy as np

from ferrax._core import Array, bind
from ferrax._src.lax.common import pick, with_slopes
from ferrax._src.lax.special import floor, lgamma, log, log1p, polynomial, psi

HALF_LOG_TAU = 0.5 * math.log(math.tau)
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
# From here up, that series has double precision.
_LARGE = 10


def _over(x: Array, y: Array) -> Array:
    """`x / y`, as the slope of a function that is constant where `x` is zero."""
    return x / pick((x == 0) & (y == 0), 1, y)


times_log = with_slopes(
    lambda x, y: pick((x == 0) & (y == y), 0, x * log(y)), lambda _, x, y: (log(y), _over(x, y))
)
times_log1p = with_slopes(
    lambda x, y: pick((x == 0) & (y == y), 0, x * log1p(y)),
    lambda _, x, y: (log1p(y), _over(x, 1 + y)),
)


def _stirling_terms(x: Array) -> tuple[float, ...]:
    return _STIRLING[:3] if x.dtype == np.float32 else _STIRLING


def stirling_error(x: Array) -> Array:
    """What Stirling's formula misses of `loggamma(x)`, for a large `x`."""
    inverse = 1 / x
    return polynomial(_stirling_terms(x), inverse * inverse) * inverse


def _psi_beyond_log(x: Array) -> Array:
    """`digamma(x) - log(x)`, for a large `x`."""
    inverse = 1 / x
    terms = [-(2 * k + 1) * term for k, term in enumerate(_stirling_terms(x))]
    return (polynomial(terms, inverse * inverse) * inverse - 0.5) * inverse


def _psi_rise(z: Array, m: Array) -> Array:
    """`digamma(z + m) - digamma(z)`."""
    is_far = (z >= _LARGE) & (z + m >= _LARGE)
    start, steps = pick(is_far, z, _LARGE), pick(is_far, m, 0)
    far = log1p(steps / start) + (_psi_beyond_log(start + steps) - _psi_beyond_log(start))
    return pick(is_far, far, psi(z + m) - psi(z))


def log_rising(z: Array, m: Array) -> Array:
    """`lgamma(z + m) - lgamma(z)`."""
    is_far = (z >= _LARGE) & (z + m >= _LARGE)
    start, steps, near = pick(is_far, z, _LARGE), pick(is_far, m, 0), pick(is_far, 1, z)
    far = (start - 0.5) * log1p(steps / start) - steps + steps * log(start + steps)
    far += stirling_error(start + steps) - stirling_error(start)
    far = pick(z == math.inf, times_log(m, pick(z == math.inf, z, 1)), far)
    return pick(is_far, far, lgamma(near + pick(is_far, 0, m)) - lgamma(near))


def poles_cancel(a: Array, b: Array) -> Array:
    """Whether the beta function is finite although `gamma(a + b)` has a pole."""
    return (a == floor(a)) & (b == floor(b)) & (a + b <= 0) & ((a > 0) | (b > 0))


def _sine(x: Array) -> Array:
    """`abs(sin(pi * x))`, which is exactly zero at integers."""
    return abs(bind("sin", math.pi * (x - bind("rint", x))))


def _unreflected_log_beta(a: Array, b: Array) -> Array:
    small, large = pick(a < b, a, b), pick(a < b, b, a)
    total = lgamma(small) - log_rising(large, small)
    is_pole = (small <= 0) & (small == floor(small))
    return pick(is_pole, math.inf, pick(small == math.inf, -math.inf, total))


def _log_beta(a: Array, b: Array) -> Array:
    small, large = pick(a < b, a, b), pick(a < b, b, a)
    # By reflection, B(s, l) = B(l, 1 - s - l) sin(pi (s + l)) / sin(pi s).
    is_mirrored = (small <= 0) & (small + large < 1)
    has_factor = is_mirrored & ~poles_cancel(a, b)
    own = pick(has_factor, small - bind("rint", small), 0.5)
    shift = pick(has_factor, large - bind("rint", large), 0)
    factor = log(_sine(own + shift) / _sine(own))
    small, large = pick(is_mirrored, large, small), pick(is_mirrored, 1 - small - large, large)
    total = _unreflected_log_beta(small, large)
    return pick(abs(total) == math.inf, total, total + factor)


def _log_beta_slopes(_: Array, a: Array, b: Array) -> tuple[Array, Array]:
    return -_psi_rise(a, b), -_psi_rise(b, a)


log_beta = with_slopes(_log_beta, _log_beta_slopes)
log_positive_beta = with_slopes(_unreflected_log_beta, _log_beta_slopes)


def log_choose(k: Array, rest: Array) -> Array:
    """The logarithm of the ways to choose `k` things and leave `rest`."""
    return -log1p(k + rest) - log_positive_beta(k + 1, rest + 1)


def is_close(count: Array, mean: Array) -> Array:
    """Whether `deviance` holds. Elsewhere the plain formulas cancel little."""
    return (count < 2 * mean) & (mean < 2 * count)


def deviance_parts(count: Array, mean: Array) -> tuple[Array, Array]:
    """`gap` and `weight`, for which the deviance is `gap**2 * weight`. Both are smooth."""
    half_sum = 0.5 * count + 0.5 * mean
    gap = 0.5 * (count - mean) / half_sum
    terms = [1 / (2 * j + 3) for j in range(16 if gap.dtype.itemsize == 8 else 7)]
    # Two chains of half the length keep a short array from waiting on one.
    square = gap * gap
    even, odd = (polynomial(terms[first::2], square * square) for first in (0, 1))
    return gap, 2 * (half_sum + count * gap * (even + square * odd))


def deviance(count: Array, mean: Array) -> Array:
    """`count * log(count / mean) + mean - count`, for numbers that are close."""
    gap, weight = deviance_parts(count, mean)
    return gap * gap * weight


def _log_peak(k: Array) -> Array:
    """The logarithm of the Poisson mass at its own mean, if that is large."""
    return -HALF_LOG_TAU - 0.5 * log(k) - stirling_error(k)


def _near_mean(k: Array, mean: Array) -> tuple[Array, Array]:
    """Where the Poisson mass is near a large mean, and its logarithm there."""
    is_central, count = (k >= _LARGE) & is_close(k, mean), pick(k >= _LARGE, k, _LARGE)
    return is_central, _log_peak(count) - deviance(count, pick(is_central, mean, count))


def _log_poisson(k: Array, mean: Array) -> Array:
    """`log(mean**k * exp(-mean) / gamma(k + 1))`."""
    plain = pick(mean == math.inf, -math.inf, times_log(k, mean) - mean - lgamma(k + 1))
    return pick(*_near_mean(k, mean), plain)


def _log_gamma_density(a: Array, x: Array) -> Array:
    plain = pick(x == math.inf, -math.inf, times_log(a - 1, x) - x - lgamma(a))
    return pick(*_near_mean(a - 1, x), plain)


def _poisson_slopes(k: Array, above: Array, mean: Array) -> tuple[Array, Array]:
    """`above` is `k + 1`, which may have digits that `k` has lost."""
    is_central = (above >= _LARGE) & is_close(above, mean)
    start = pick(is_central, above, _LARGE)
    central = log1p(pick(is_central, mean - above, 0) / start) - _psi_beyond_log(start)
    in_mean = pick(is_close(k, mean), (k - mean) / pick(mean == 0, 1, mean), _over(k, mean) - 1)
    return pick(is_central, central, log(mean) - psi(above)), in_mean


log_poisson = with_slopes(_log_poisson, lambda _, k, mean: _poisson_slopes(k, k + 1, mean))
log_gamma_density = with_slopes(_log_gamma_density, lambda _, a, x: _poisson_slopes(a - 1, a, x))


def _near_peak(k: Array, rest: Array, p: Array) -> tuple[Array, Array]:
    """Where the binomial mass is near a high peak, and its logarithm there."""
    n, is_large = k + rest, (k >= _LARGE) & (rest >= _LARGE)
    is_central = is_large & is_close(k, n * p) & is_close(rest, n * (1 - p))
    ups, downs = pick(is_large, k, _LARGE), pick(is_large, rest, _LARGE)
    central = _log_peak(ups) + _log_peak(downs) - _log_peak(ups + downs)
    central -= deviance(ups, pick(is_central, n * p, ups))
    return is_central, central - deviance(downs, pick(is_central, n * (1 - p), downs))


def _log_binomial(k: Array, rest: Array, p: Array) -> Array:
    """The log-probability of `k` successes and `rest` failures, which need not be whole."""
    plain = times_log(k, p) + times_log1p(rest, -p) + log_choose(k, rest)
    return pick(*_near_peak(k, rest, p), plain)


def _log_beta_density(a: Array, b: Array, x: Array) -> Array:
    is_central, central = _near_peak(a - 1, b - 1, x)
    plain = times_log(a - 1, x) + times_log1p(b - 1, -x) - log_positive_beta(a, b)
    return pick(is_central, central + log(pick(a + b > 1, a + b - 1, 1)), plain)


def _trial_slopes(k: Array, rest: Array, p: Array, rises: tuple[Array, Array]) -> list[Array]:
    return [log(p) + rises[0], log1p(-p) + rises[1], _over(k, p) - _over(rest, 1 - p)]


log_binomial = with_slopes(
    _log_binomial,
    lambda _, k, rest, p: _trial_slopes(
        k, rest, p, (_psi_rise(k + 1, rest), _psi_rise(rest + 1, k))
    ),
)
log_beta_density = with_slopes(
    _log_beta_density,
    lambda _, a, b, x: _trial_slopes(a - 1, b - 1, x, (_psi_rise(a, b), _psi_rise(b, a))),
)
