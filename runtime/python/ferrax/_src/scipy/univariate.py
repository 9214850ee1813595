"""The distributions of one number, each in its standard form."""

import functools
import math
import operator

from ferrax._core import Array
from ferrax._src.lax.incomplete import betainc, betaincc, igamma, igammac
from ferrax._src.lax.log_gamma import (
    HALF_LOG_TAU,
    log_beta_density,
    log_binomial,
    log_choose,
    log_gamma_density,
    log_poisson,
    log_positive_beta,
)
from ferrax._src.lax.special import bessel_i0e, in_double, lgamma
from ferrax._src.numpy import api as jnp
from ferrax._src.scipy.distribution import distribution
from ferrax._src.scipy.elementary import expit, logit, xlog1py, xlogy
from ferrax._src.scipy.entropy import poisson_entropy
from ferrax._src.scipy.gaussian import log_ndtr, ndtr, ndtri

_LOG_2 = math.log(2)


def _unless(is_outside: Array, log: Array) -> Array:
    return jnp.where(is_outside, -math.inf, log)


def _log1mexp(x: Array) -> Array:
    """`log(1 - exp(x))`."""
    is_near = x > -_LOG_2
    near = jnp.log(-jnp.expm1(jnp.where(is_near, x, -1)))
    return jnp.where(is_near, near, jnp.log1p(-jnp.exp(jnp.where(is_near, -1, x))))


def _are_positive(*shapes: Array) -> Array:
    return functools.reduce(operator.and_, (shape > 0 for shape in shapes))


def _is_share(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _at_least(x: Array, bound: float) -> Array:
    return jnp.where(x < bound, bound, x)


norm = distribution(
    "norm",
    "the normal distribution with mean `loc` and standard deviation `scale`",
    "x loc scale",
    is_even=True,
    has_wide_quantiles=True,
    logpdf=lambda x: -0.5 * x * x - HALF_LOG_TAU,
    cdf=ndtr,
    logcdf=log_ndtr,
    sf=lambda x: ndtr(-x),
    logsf=lambda x: log_ndtr(-x),
    ppf=ndtri,
    isf=lambda q: -ndtri(q),
)


def _log_normal_mass(a: Array, b: Array) -> Array:
    """The logarithm of the standard normal probability between two bounds."""
    # The left tail is the accurate one. Infinite bounds are kept out of the derivatives.
    low, high = jnp.where(a > 0, -b, a), jnp.where(a > 0, -a, b)
    log_high = jnp.where(high == math.inf, 0, log_ndtr(jnp.where(high == math.inf, 0, high)))
    is_open = (low == -math.inf) | (low >= high)
    gap = jnp.where(is_open, -1, log_ndtr(jnp.where(is_open, 0, low)) - log_high)
    return _unless(low >= high, log_high + jnp.where(is_open, 0, _log1mexp(gap)))


# Far in a tail, or between close bounds, the logarithms nearly cancel.
@in_double
def _truncnorm_logpdf(x: Array, a: Array, b: Array) -> Array:
    log = _unless((x < a) | (x > b), -0.5 * x * x - HALF_LOG_TAU - _log_normal_mass(a, b))
    return jnp.where(a < b, log, math.nan)


@in_double
def _truncnorm_logcdf(x: Array, a: Array, b: Array) -> Array:
    return jnp.where(
        a < b, _log_normal_mass(a, jnp.minimum(x, b)) - _log_normal_mass(a, b), math.nan
    )


def _truncnorm_log_share(x: Array, a: Array, b: Array) -> Array:
    """Near zero, the digits of `logcdf` come from the other tail."""
    own, other = _truncnorm_logcdf(x, a, b), _truncnorm_logcdf(-x, -b, -a)
    return jnp.where(own > -_LOG_2, jnp.log1p(-jnp.exp(jnp.where(own > -_LOG_2, other, -1))), own)


truncnorm = distribution(
    "truncnorm",
    "the normal distribution cut off at `a` and `b` standard deviations from `loc`",
    "x a b loc scale",
    logpdf=_truncnorm_logpdf,
    cdf=lambda x, a, b: jnp.exp(_truncnorm_logcdf(x, a, b)),
    logcdf=_truncnorm_log_share,
    sf=lambda x, a, b: jnp.exp(_truncnorm_logcdf(-x, -b, -a)),
    logsf=lambda x, a, b: _truncnorm_log_share(-x, -b, -a),
)


def _gennorm_cdf(x: Array, beta: Array) -> Array:
    # Where the power is lost beside 1, the density is flat. A large `beta` makes that wide.
    is_flat = abs(x) ** beta < 1e-17
    tail = igammac(1 / beta, jnp.where(is_flat, 1, abs(x)) ** beta) / 2
    flat = 0.5 + 0.5 * x * jnp.exp(-lgamma(1 + 1 / beta))
    return jnp.where(is_flat, flat, jnp.where(x < 0, tail, 1 - tail))


gennorm = distribution(
    "gennorm",
    "the generalized normal distribution, whose density falls as `exp(-abs(x) ** beta)`",
    "x beta",
    is_valid=_are_positive,
    logpdf=lambda x, beta: -_LOG_2 - lgamma(1 + 1 / beta) - abs(x) ** beta,
    cdf=_gennorm_cdf,
    sf=lambda x, beta: _gennorm_cdf(-x, beta),
)


def _log1p_square(x: Array) -> Array:
    """`log(1 + x**2)`, without overflow."""
    is_far = abs(x) > 1e18
    near = jnp.where(is_far, 0, x)
    return jnp.where(is_far, 2, 1) * jnp.log1p(jnp.where(is_far, abs(x), near * near))


def _t_logpdf(x: Array, df: Array) -> Array:
    is_normal = df == math.inf
    df = jnp.where(is_normal, 1, df)
    log = -log_positive_beta(df / 2, jnp.full_like(df, 0.5)) - jnp.log(df) / 2
    log -= (df + 1) / 2 * _log1p_square(x / jnp.sqrt(df))
    return jnp.where(is_normal, -0.5 * x * x - HALF_LOG_TAU, log)


t = distribution(
    "t",
    "Student's t distribution with `df` degrees of freedom",
    "x df loc scale",
    is_even=True,
    logpdf=_t_logpdf,
)


def _cauchy_ppf(q: Array) -> Array:
    """The angle is measured from whichever of 0, 1/2 and 1 is nearest, so that it is exact."""
    is_tail = abs(q - 0.5) > 0.25
    tangent = jnp.tan(math.pi * jnp.where(is_tail, jnp.minimum(q, 1 - q), q - 0.5))
    return jnp.where(is_tail, jnp.sign(q - 0.5) / jnp.where(is_tail, tangent, 1), tangent)


cauchy = distribution(
    "cauchy",
    "the Cauchy distribution",
    "x loc scale",
    logpdf=lambda x: -math.log(math.pi) - _log1p_square(x),
    cdf=lambda x: jnp.arctan2(1, -x) / math.pi,
    sf=lambda x: jnp.arctan2(1, x) / math.pi,
    ppf=_cauchy_ppf,
    isf=lambda q: -_cauchy_ppf(q),
)
laplace = distribution(
    "laplace",
    "the Laplace distribution",
    "x loc scale",
    logpdf=lambda x: -abs(x) - _LOG_2,
    cdf=lambda x: jnp.where(x < 0, 0.5 * jnp.exp(-abs(x)), 1 - 0.5 * jnp.exp(-abs(x))),
    logcdf=lambda x: jnp.where(x < 0, x - _LOG_2, jnp.log1p(-0.5 * jnp.exp(-abs(x)))),
)
logistic = distribution(
    "logistic",
    "the logistic distribution",
    "x loc scale",
    logpdf=lambda x: -2 * jnp.logaddexp(x / 2, -x / 2),
    cdf=expit,
    logcdf=lambda x: -jnp.logaddexp(0, -x),
    sf=lambda x: expit(-x),
    logsf=lambda x: -jnp.logaddexp(0, x),
    ppf=logit,
    isf=lambda q: -logit(q),
)


def _gumbel_log_tail(x: Array) -> Array:
    """`log(1 - exp(-exp(x)))`, which is `x` itself long before the exponential underflows."""
    return jnp.where(x < -40, x, _log1mexp(-jnp.exp(_at_least(x, -40))))


gumbel_r = distribution(
    "gumbel_r",
    "the Gumbel distribution of maxima",
    "x loc scale",
    logpdf=lambda x: _unless(x == -math.inf, -x - jnp.exp(-x)),
    cdf=lambda x: jnp.exp(-jnp.exp(-x)),
    logcdf=lambda x: -jnp.exp(-x),
    sf=lambda x: -jnp.expm1(-jnp.exp(-x)),
    logsf=lambda x: _gumbel_log_tail(-x),
    ppf=lambda q: -jnp.log(-jnp.log(q)),
)
gumbel_l = distribution(
    "gumbel_l",
    "the Gumbel distribution of minima",
    "x loc scale",
    logpdf=lambda x: _unless(x == math.inf, x - jnp.exp(x)),
    cdf=lambda x: -jnp.expm1(-jnp.exp(x)),
    logcdf=_gumbel_log_tail,
    sf=lambda x: jnp.exp(-jnp.exp(x)),
    logsf=lambda x: -jnp.exp(x),
    ppf=lambda q: jnp.log(-jnp.log1p(-q)),
)
uniform = distribution(
    "uniform",
    "the uniform distribution from `loc` to `loc + scale`",
    "x loc scale",
    ends_at_one=True,
    logpdf=lambda x: _unless((x < 0) | (x > 1), jnp.zeros_like(x)),
    cdf=lambda x: jnp.where(x > 1, 1, _at_least(x, 0)),
    ppf=lambda q: q,
)
expon = distribution(
    "expon",
    "the exponential distribution whose mean is `scale` above `loc`",
    "x loc scale",
    logpdf=lambda x: _unless(x < 0, -x),
    cdf=lambda x: -jnp.expm1(-_at_least(x, 0)),
    logcdf=lambda x: _log1mexp(-_at_least(x, 0)),
    sf=lambda x: jnp.exp(-_at_least(x, 0)),
    logsf=lambda x: -_at_least(x, 0),
    ppf=lambda q: -jnp.log1p(-q),
)
pareto = distribution(
    "pareto",
    "the Pareto distribution with exponent `b`",
    "x b loc scale",
    is_valid=_are_positive,
    logpdf=lambda x, b: _unless(x < 1, jnp.log(b) - (b + 1) * jnp.log(_at_least(x, 1))),
    cdf=lambda x, b: -jnp.expm1(-b * jnp.log(_at_least(x, 1))),
    logcdf=lambda x, b: _log1mexp(-b * jnp.log(_at_least(x, 1))),
    sf=lambda x, b: _at_least(x, 1) ** -b,
    logsf=lambda x, b: -b * jnp.log(_at_least(x, 1)),
    ppf=lambda q, b: jnp.exp(-jnp.log1p(-q) / b),
)


def _gamma_logpdf(x: Array, a: Array) -> Array:
    return _unless(x < 0, log_gamma_density(a, jnp.where(x < 0, 1, x)))


gamma = distribution(
    "gamma",
    "the gamma distribution with shape `a`",
    "x a loc scale",
    is_valid=_are_positive,
    logpdf=_gamma_logpdf,
    cdf=lambda x, a: igamma(a, _at_least(x, 0)),
    sf=lambda x, a: igammac(a, _at_least(x, 0)),
)
chi2 = distribution(
    "chi2",
    "the chi-squared distribution with `df` degrees of freedom",
    "x df loc scale",
    is_valid=_are_positive,
    logpdf=lambda x, df: _gamma_logpdf(x / 2, df / 2) - _LOG_2,
    cdf=lambda x, df: igamma(df / 2, _at_least(x / 2, 0)),
    sf=lambda x, df: igammac(df / 2, _at_least(x / 2, 0)),
)


def _beta_logpdf(x: Array, a: Array, b: Array) -> Array:
    is_outside = (x < 0) | (x > 1)
    y = jnp.where(is_outside, 0.5, x)
    return _unless(is_outside, log_beta_density(a, b, y))


beta = distribution(
    "beta",
    "the beta distribution with shapes `a` and `b`",
    "x a b loc scale",
    ends_at_one=True,
    is_valid=_are_positive,
    logpdf=_beta_logpdf,
    cdf=lambda x, a, b: betainc(a, b, jnp.clip(x, 0, 1)),
    sf=lambda x, a, b: betaincc(a, b, jnp.clip(x, 0, 1)),
)


def _vonmises_logpdf(x: Array, kappa: Array) -> Array:
    # At zero the scaled Bessel function has a corner, and the slope that counts is the right one.
    log = jnp.log(math.tau * bessel_i0e(kappa)) - jnp.where(kappa == 0, kappa, 0)
    return jnp.where(kappa < 0, math.nan, -2 * kappa * jnp.sin(x / 2) ** 2 - log)


vonmises = distribution(
    "vonmises",
    "the von Mises distribution of angles, with concentration `kappa`",
    "x kappa",
    logpdf=_vonmises_logpdf,
)
wrapcauchy = distribution(
    "wrapcauchy",
    "the Cauchy distribution wrapped onto the angles from 0 to 2 pi",
    "x c",
    logpdf=lambda x, c: jnp.where(
        (c > 0) & (c < 1),
        _unless(
            (x < 0) | (x > math.tau),
            jnp.log((1 - c) * (1 + c) / (math.tau * ((1 - c) ** 2 + 4 * c * jnp.sin(x / 2) ** 2))),
        ),
        math.nan,
    ),
)

bernoulli = distribution(
    "bernoulli",
    "a trial that gives 1 with probability `p`, and otherwise 0",
    "k p loc",
    is_valid=_is_share,
    logpmf=lambda k, p: _unless((k < 0) | (k > 1), xlogy(k, p) + xlog1py(1 - k, -p)),
    cdf=lambda k, p: jnp.where(k == k, jnp.where(k < 1, jnp.where(k < 0, 0, 1 - p), 1), math.nan),
    logcdf=lambda k, p: _unless(k < 0, jnp.log1p(-jnp.where(k < 1, p, jnp.where(k == k, 0, k)))),
    ppf=lambda q, p: jnp.where(_is_share(q), (q > 1 - p).astype(q.dtype), math.nan),
)
binom = distribution(
    "binom",
    "the number of successes in `n` trials of probability `p`",
    "k n p loc",
    is_valid=lambda n, p: (n >= 0) & _is_share(p),
    logpmf=lambda k, n, p: _unless(
        (k < 0) | (k > n), log_binomial(_at_least(k, 0), _at_least(n - k, 0), p)
    ),
)


@in_double
def _betabinom_logpmf(k: Array, n: Array, a: Array, b: Array) -> Array:
    k = jnp.floor(k)
    ups, downs = _at_least(k, 0), _at_least(n - k, 0)
    log = log_choose(ups, downs) + log_positive_beta(ups + a, downs + b) - log_positive_beta(a, b)
    log = _unless((k < 0) | (k > n), log)
    return jnp.where((n >= 0) & (a > 0) & (b > 0), log, math.nan)


betabinom = distribution(
    "betabinom",
    "the number of successes in `n` trials whose probability has a beta distribution",
    "k n a b loc",
    logpmf=_betabinom_logpmf,
)
geom = distribution(
    "geom",
    "the number of trials of probability `p` up to the first success",
    "k p loc",
    is_valid=_is_share,
    logpmf=lambda k, p: _unless(k <= 0, xlog1py(k - 1, -p) + jnp.log(p)),
)
nbinom = distribution(
    "nbinom",
    "the number of failures before the `n`th success in trials of probability `p`",
    "k n p loc",
    is_valid=lambda n, p: (n > 0) & _is_share(p),
    logpmf=lambda k, n, p: _unless(
        k < 0, log_binomial(n, _at_least(k, 0), p) - jnp.log1p(_at_least(k, 0) / n)
    ),
)
poisson = distribution(
    "poisson",
    "the Poisson distribution with mean `mu`",
    "k mu loc",
    is_valid=lambda mu: mu >= 0,
    entropy=poisson_entropy,
    logpmf=lambda k, mu: _unless((k < 0) | (k != jnp.floor(k)), log_poisson(_at_least(k, 0), mu)),
    cdf=in_double(lambda k, mu: jnp.where(k < 0, 0, igammac(jnp.floor(_at_least(k, 0)) + 1, mu))),
    sf=in_double(lambda k, mu: jnp.where(k < 0, 1, igamma(jnp.floor(_at_least(k, 0)) + 1, mu))),
)
