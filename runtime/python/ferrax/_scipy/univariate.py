"""The distributions of one number, each in its standard form."""

import math

import ferrax.numpy as jnp
from ferrax._core import Array
from ferrax._lax.special import bessel_i0e, betainc, igamma, igammac, lgamma
from ferrax._scipy.distribution import distribution
from ferrax._scipy.elementary import HALF_LOG_TAU, betaln, expit, log_choose, logit, xlog1py, xlogy
from ferrax._scipy.gaussian import log_ndtr, ndtr, ndtri

_LOG_2 = math.log(2)


def _unless(is_outside: Array, log: Array) -> Array:
    return jnp.where(is_outside, -math.inf, log)


def _log1mexp(x: Array) -> Array:
    """`log(1 - exp(x))`."""
    is_near = x > -_LOG_2
    near = jnp.log(-jnp.expm1(jnp.where(is_near, x, -1)))
    return jnp.where(is_near, near, jnp.log1p(-jnp.exp(jnp.where(is_near, -1, x))))


def _at_least(x: Array, bound: float) -> Array:
    return jnp.where(x < bound, bound, x)


norm = distribution(
    "norm",
    "the normal distribution with mean `loc` and standard deviation `scale`",
    "x loc scale",
    is_even=True,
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


def _truncnorm_logcdf(x: Array, a: Array, b: Array) -> Array:
    return jnp.where(
        a < b, _log_normal_mass(a, jnp.minimum(x, b)) - _log_normal_mass(a, b), math.nan
    )


truncnorm = distribution(
    "truncnorm",
    "the normal distribution cut off at `a` and `b` standard deviations from `loc`",
    "x a b loc scale",
    logpdf=lambda x, a, b: jnp.where(
        a < b,
        _unless((x < a) | (x > b), -0.5 * x * x - HALF_LOG_TAU - _log_normal_mass(a, b)),
        math.nan,
    ),
    cdf=lambda x, a, b: jnp.exp(_truncnorm_logcdf(x, a, b)),
    logcdf=_truncnorm_logcdf,
    sf=lambda x, a, b: jnp.exp(_truncnorm_logcdf(-x, -b, -a)),
    logsf=lambda x, a, b: _truncnorm_logcdf(-x, -b, -a),
)
gennorm = distribution(
    "gennorm",
    "the generalized normal distribution, whose density falls as `exp(-abs(x) ** beta)`",
    "x beta",
    logpdf=lambda x, beta: jnp.log(beta / 2) - lgamma(1 / beta) - abs(x) ** beta,
    cdf=lambda x, beta: 0.5 + 0.5 * jnp.sign(x) * igamma(1 / beta, abs(x) ** beta),
)
t = distribution(
    "t",
    "Student's t distribution with `df` degrees of freedom",
    "x df loc scale",
    is_even=True,
    logpdf=lambda x, df: (
        -betaln(df / 2, 0.5) - (jnp.log(df) + (df + 1) * jnp.log1p(x * x / df)) / 2
    ),
)
cauchy = distribution(
    "cauchy",
    "the Cauchy distribution",
    "x loc scale",
    logpdf=lambda x: -math.log(math.pi) - jnp.log1p(x * x),
    cdf=lambda x: jnp.arctan2(1, -x) / math.pi,
    sf=lambda x: jnp.arctan2(1, x) / math.pi,
    ppf=lambda q: jnp.tan(math.pi * (q - 0.5)),
    isf=lambda q: jnp.tan(math.pi * (0.5 - q)),
)
laplace = distribution(
    "laplace",
    "the Laplace distribution",
    "x loc scale",
    logpdf=lambda x: -abs(x) - _LOG_2,
    cdf=lambda x: jnp.where(x < 0, 0.5 * jnp.exp(-abs(x)), 1 - 0.5 * jnp.exp(-abs(x))),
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
gumbel_r = distribution(
    "gumbel_r",
    "the Gumbel distribution of maxima",
    "x loc scale",
    logpdf=lambda x: -x - jnp.exp(-x),
    cdf=lambda x: jnp.exp(-jnp.exp(-x)),
    logcdf=lambda x: -jnp.exp(-x),
    sf=lambda x: -jnp.expm1(-jnp.exp(-x)),
    logsf=lambda x: _log1mexp(-jnp.exp(-x)),
    ppf=lambda q: -jnp.log(-jnp.log(q)),
)
gumbel_l = distribution(
    "gumbel_l",
    "the Gumbel distribution of minima",
    "x loc scale",
    logpdf=lambda x: x - jnp.exp(x),
    cdf=lambda x: -jnp.expm1(-jnp.exp(x)),
    logcdf=lambda x: _log1mexp(-jnp.exp(x)),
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
    logpdf=lambda x, b: _unless(x < 1, jnp.log(b) - (b + 1) * jnp.log(_at_least(x, 1))),
    cdf=lambda x, b: 1 - _at_least(x, 1) ** -b,
    sf=lambda x, b: _at_least(x, 1) ** -b,
    logsf=lambda x, b: -b * jnp.log(_at_least(x, 1)),
    ppf=lambda q, b: (1 - q) ** (-1 / b),
)


def _gamma_logpdf(x: Array, a: Array) -> Array:
    return _unless(x < 0, xlogy(a - 1, jnp.where(x < 0, 1, x)) - x - lgamma(a))


gamma = distribution(
    "gamma",
    "the gamma distribution with shape `a`",
    "x a loc scale",
    logpdf=_gamma_logpdf,
    cdf=lambda x, a: igamma(a, _at_least(x, 0)),
    sf=lambda x, a: igammac(a, _at_least(x, 0)),
)
chi2 = distribution(
    "chi2",
    "the chi-squared distribution with `df` degrees of freedom",
    "x df loc scale",
    logpdf=lambda x, df: _gamma_logpdf(x / 2, df / 2) - _LOG_2,
    cdf=lambda x, df: igamma(df / 2, _at_least(x / 2, 0)),
    sf=lambda x, df: igammac(df / 2, _at_least(x / 2, 0)),
)


def _beta_logpdf(x: Array, a: Array, b: Array) -> Array:
    is_outside = (x < 0) | (x > 1)
    y = jnp.where(is_outside, 0.5, x)
    log = _unless(is_outside, xlogy(a - 1, y) + xlog1py(b - 1, -y) - betaln(a, b))
    return jnp.where((a > 0) & (b > 0), log, math.nan)


beta = distribution(
    "beta",
    "the beta distribution with shapes `a` and `b`",
    "x a b loc scale",
    ends_at_one=True,
    logpdf=_beta_logpdf,
    cdf=lambda x, a, b: betainc(a, b, jnp.clip(x, 0, 1)),
    sf=lambda x, a, b: betainc(b, a, 1 - jnp.clip(x, 0, 1)),
)
vonmises = distribution(
    "vonmises",
    "the von Mises distribution of angles, with concentration `kappa`",
    "x kappa",
    logpdf=lambda x, kappa: jnp.where(
        kappa < 0, math.nan, kappa * (jnp.cos(x) - 1) - jnp.log(math.tau * bessel_i0e(kappa))
    ),
)
wrapcauchy = distribution(
    "wrapcauchy",
    "the Cauchy distribution wrapped onto the angles from 0 to 2 pi",
    "x c",
    logpdf=lambda x, c: jnp.where(
        (c > 0) & (c < 1),
        _unless(
            (x < 0) | (x > math.tau),
            jnp.log((1 - c * c) / (math.tau * (1 + c * c - 2 * c * jnp.cos(x)))),
        ),
        math.nan,
    ),
)

bernoulli = distribution(
    "bernoulli",
    "a trial that gives 1 with probability `p`, and otherwise 0",
    "k p loc",
    logpmf=lambda k, p: _unless((k < 0) | (k > 1), xlogy(k, p) + xlog1py(1 - k, -p)),
    cdf=lambda k, p: jnp.where(
        (p >= 0) & (p <= 1) & (k == k), jnp.where(k < 1, jnp.where(k < 0, 0, 1 - p), 1), math.nan
    ),
    ppf=lambda q, p: jnp.where(
        (p >= 0) & (p <= 1) & (q >= 0) & (q <= 1), (q > 1 - p).astype(q.dtype), math.nan
    ),
)
binom = distribution(
    "binom",
    "the number of successes in `n` trials of probability `p`",
    "k n p loc",
    logpmf=lambda k, n, p: _unless(
        (k < 0) | (k > n), log_choose(n, k) + xlogy(k, p) + xlog1py(n - k, -p)
    ),
)


def _betabinom_logpmf(k: Array, n: Array, a: Array, b: Array) -> Array:
    k = jnp.floor(k)
    log = _unless((k < 0) | (k > n), log_choose(n, k) + betaln(k + a, n - k + b) - betaln(a, b))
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
    logpmf=lambda k, p: _unless(k <= 0, xlog1py(k - 1, -p) + jnp.log(p)),
)
nbinom = distribution(
    "nbinom",
    "the number of failures before the `n`th success in trials of probability `p`",
    "k n p loc",
    logpmf=lambda k, n, p: _unless(k < 0, log_choose(k + n - 1, k) + xlogy(n, p) + xlog1py(k, -p)),
)
poisson = distribution(
    "poisson",
    "the Poisson distribution with mean `mu`",
    "k mu loc",
    logpmf=lambda k, mu: _unless((k < 0) | (k != jnp.floor(k)), xlogy(k, mu) - lgamma(k + 1) - mu),
    cdf=lambda k, mu: jnp.where(k < 0, 0, igammac(jnp.floor(_at_least(k, 0)) + 1, mu)),
)
