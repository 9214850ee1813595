"""Special functions that are short formulas of logarithms and gamma functions."""

import math
import operator
from fractions import Fraction

from ferrax._core import Array, bind, operand, promote
from ferrax._src.base.types import ArrayLike, Axes
from ferrax._src.lax import special
from ferrax._src.lax.common import inexact, with_slopes
from ferrax._src.lax.log_gamma import (
    HALF_LOG_TAU,
    deviance,
    is_close,
    log_beta,
    log_choose,
    log_rising,
    poles_cancel,
    stirling_error,
    times_log,
    times_log1p,
)
from ferrax._src.lax.special import apply, in_double, lgamma, polynomial
from ferrax._src.nn import normalizations
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused


def expit(x: ArrayLike) -> Array:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return bind("logistic", inexact(x, "expit"))


def _logit_values(x: Array) -> Array:
    # Near a half, the odds themselves have lost the digits of their distance from 1.
    size = jnp.log1p(abs(2 * x - 1) / jnp.minimum(x, 1 - x))
    return jnp.where((x < 0) | (x > 1), math.nan, jnp.where(x < 0.5, -size, size))


_logit = with_slopes(_logit_values, lambda _, x: (1 / (x * (1 - x)),))


@fused()
def logit(x: ArrayLike) -> Array:
    """The log-odds, `log(x / (1 - x))`: the inverse of `expit`."""
    return apply("logit", _logit, x)


def softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`, by default over all of `x`."""
    return normalizations.softmax(x, axis)


def log_softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """`log(softmax(x))`, without underflow."""
    return normalizations.log_softmax(x, axis)


_xlogx = with_slopes(lambda x: times_log(x, x), lambda _, x: (jnp.log(x) + 1,))


@fused()
def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, which is 0 wherever `x` is, unless `y` is NaN."""
    return times_log(*promote("xlogy", x, y, to="inexact"))


@fused()
def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, which is 0 wherever `x` is, unless `y` is NaN."""
    return times_log1p(*promote("xlog1py", x, y, to="inexact"))


@fused()
def entr(x: ArrayLike) -> Array:
    """`-x * log(x)`: a term of an entropy. It is 0 at 0, and minus infinity below."""
    return apply("entr", lambda p: jnp.where(p < 0, -math.inf, -_xlogx(p)), x)


def _rel_entr(p: Array, q: Array) -> Array:
    inside = (p > 0) & (q > 0)
    a, b = jnp.where(inside, p, 1), jnp.where(inside, q, 1)
    near = jnp.log1p((a - b) / jnp.where(is_close(a, b), b, math.inf))
    # The quotient of the roots cannot overflow.
    log = jnp.where(is_close(a, b), near, 2 * jnp.log(jnp.sqrt(a) / jnp.sqrt(b)))
    edge = jnp.where((p == 0) & (q >= 0), 0, jnp.where((p == p) & (q == q), math.inf, math.nan))
    return jnp.where(inside, a * log, edge)


def _kl_div(p: Array, q: Array) -> Array:
    near = deviance(*(jnp.where(is_close(p, q), x, 1) for x in (p, q)))
    return jnp.where(is_close(p, q), near, _rel_entr(p, q) - p + q)


@fused()
def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """`p * log(p / q)`: a term of a relative entropy."""
    return apply("rel_entr", _rel_entr, p, q)


@fused()
def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """`rel_entr(p, q) - p + q`, which is never negative."""
    return apply("kl_div", _kl_div, p, q)


def _boxcox(log: Array, power: Array) -> Array:
    # Near a power of zero, the quotient's slope cancels. The series has it.
    is_near = (abs(power * log) < 0.1) | (power == 0)
    safe, exponent = jnp.where(is_near, 1, power), power * jnp.where(jnp.isinf(log), 0, log)
    terms = [1 / math.factorial(k) for k in range(1, 12 if log.dtype.itemsize == 8 else 7)]
    near = log * polynomial(terms, jnp.where(is_near, exponent, 0))
    return jnp.where(is_near, near, jnp.expm1(safe * log) / safe)


@fused()
def boxcox(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """The Box-Cox transform, `(x**lmbda - 1) / lmbda`, which is `log(x)` where `lmbda` is 0."""
    return apply("boxcox", lambda x, power: _boxcox(jnp.log(x), power), x, lmbda)


@fused()
def boxcox1p(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """`boxcox(1 + x, lmbda)`, accurate for small `x`."""
    return apply("boxcox1p", lambda x, power: _boxcox(jnp.log1p(x), power), x, lmbda)


def gammaln(x: ArrayLike) -> Array:
    """The logarithm of the size of the gamma function."""
    return lgamma(inexact(x, "gammaln"))


def _gammasgn(x: Array) -> Array:
    is_undefined = jnp.isnan(x) | ((x < 0) & (x == jnp.floor(x)))
    is_negative = ((x < 0) & (jnp.floor(x) % 2 != 0)) | (1 / x == -math.inf)
    return jnp.where(is_undefined, math.nan, jnp.where(is_negative, -1.0, 1.0)).astype(x.dtype)


@fused()
def gammasgn(x: ArrayLike) -> Array:
    """The sign of the gamma function. It is NaN at negative integers."""
    return apply("gammasgn", _gammasgn, x)


def _complex_loggamma(z: Array) -> Array:
    reflected = z.real < 0.5
    near = jnp.where(reflected, 1 - z, z)
    far = near + 10
    total = (far - 0.5) * jnp.log(far) - far + HALF_LOG_TAU + stirling_error(far)
    total = total - sum(jnp.log(near + k) for k in range(10))
    # The logarithm of 2 sin(pi z), on the branch that is continuous in the half plane of z.
    turn = jnp.where(z.imag < 0, -1j, 1j) * math.pi
    w = jnp.where(reflected, z, 0.5)
    log_sine = turn * (0.5 - w) + jnp.log(-jnp.expm1(2 * turn * (w - jnp.rint(w.real))))
    return jnp.where(reflected, math.log(math.tau) - log_sine - total, total)


@fused()
def loggamma(x: ArrayLike) -> Array:
    """The principal branch of the logarithm of the gamma function. Negative reals give NaN."""
    z = inexact(x, "loggamma")
    return _complex_loggamma(z) if z.dtype.kind == "c" else jnp.where(z < 0, math.nan, lgamma(z))


@fused()
def gamma(x: ArrayLike) -> Array:
    """The gamma function, which at a whole number `n` is the factorial of `n - 1`.

    >>> float(gamma(5.0))
    24.0
    """
    z = inexact(x, "gamma")
    if z.dtype.kind == "c":
        is_pole = (z.imag == 0) & (z.real <= 0) & (z.real == jnp.floor(z.real))
        return jnp.where(is_pole, complex(math.nan, math.nan), jnp.exp(_complex_loggamma(z)))
    return apply("gamma", in_double(lambda x: _gammasgn(x) * jnp.exp(lgamma(x))), z)


@fused("exact")
def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """`gamma(n + 1)` as a float, and 0 for a negative `n`."""
    if exact:
        raise NotImplementedError(
            "factorial does not support exact=True.\nFix: use math.factorial."
        )
    return apply("factorial", in_double(lambda n: jnp.where(n < 0, 0, jnp.exp(lgamma(n + 1)))), n)


@fused()
def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithm of the size of the beta function."""
    return apply("betaln", log_beta, a, b)


@fused()
def beta(a: ArrayLike, b: ArrayLike) -> Array:
    """The beta function, `gamma(a) * gamma(b) / gamma(a + b)`."""

    def formula(a: Array, b: Array) -> Array:
        sign = _gammasgn(a) * _gammasgn(b) * _gammasgn(a + b)
        # At the other poles the size is zero or infinite, and has no sign.
        sign = jnp.where(poles_cancel(a, b), 1 - 2 * (jnp.maximum(a, b) % 2), sign)
        return jnp.where(jnp.isnan(sign), 1, sign) * jnp.exp(log_beta(a, b))

    return apply("beta", in_double(formula), a, b)


@fused("repetition")
def comb(N: ArrayLike, k: ArrayLike, *, repetition: bool = False) -> Array:
    """The number of ways to choose `k` of `N` things, as a float."""

    def formula(n: Array, k: Array) -> Array:
        top = jnp.where((n == 0) & (k == 0), 0, n + k - 1) if repetition else n
        return jnp.where((k < 0) | (k > top) | (n < 0), 0, jnp.exp(log_choose(k, top - k)))

    return apply("comb", in_double(formula), N, k)


@fused()
def poch(z: ArrayLike, m: ArrayLike) -> Array:
    """The rising factorial, `gamma(z + m) / gamma(z)`."""

    def formula(z: Array, m: Array) -> Array:
        # Where both are poles, the quotient is that of their mirror images.
        is_pole = (z <= 0) & (z == jnp.floor(z))
        mirrored = is_pole & (z + m <= 0) & (m == jnp.floor(m))
        start = jnp.where(mirrored, 1 - z - m, jnp.where(is_pole, 1, z))
        sign = jnp.where(mirrored, 1 - 2 * (m % 2), _gammasgn(start + m) * _gammasgn(start))
        general = jnp.where(jnp.isnan(sign), 1, sign) * jnp.exp(log_rising(start, m))
        # At a pole of the divisor alone, this is the zero with its slope.
        pole, top = (jnp.where(is_pole & ~mirrored, x, 0.5) for x in (z, z + m))
        size = jnp.minimum(lgamma(top) + lgamma(1 - pole), 709)
        zero = (
            jnp.sin(math.pi * (pole - jnp.floor(pole))) / math.pi * (1 - 2 * (jnp.floor(pole) % 2))
        )
        return jnp.where(is_pole & ~mirrored, zero * _gammasgn(top) * jnp.exp(size), general)

    return apply("poch", in_double(formula), z, m)


@fused("d")
def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the multivariate gamma function of dimension `d`."""
    x, count = inexact(a, "multigammaln"), int(d)
    terms = lgamma(x[..., None] - jnp.arange(count, dtype=x.dtype) / 2)
    return jnp.sum(terms, -1) + count * (count - 1) / 4 * math.log(math.pi)


def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The `n`th derivative of `digamma`, for an integer `n`."""
    if operand(n, "polygamma").dtype.kind not in "iu":
        raise ValueError("polygamma needs an integer order `n`.")
    return special.polygamma(n, x)


def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """The Hurwitz zeta function: the sum of `(q + k) ** -x` over k from 0."""
    if q is None:
        raise NotImplementedError("zeta needs `q`.\nFix: for x above 1, Riemann's is zeta(x, 1).")
    return special.zeta(x, q)


def bernoulli(n: int) -> Array:
    """The Bernoulli numbers from the 0th to the `n`th."""
    if operator.index(n) < 0:
        raise ValueError(f"bernoulli needs an `n` of 0 or more, but got {n}.")
    numbers = [Fraction(1)]
    # Later ones overflow double precision.
    for m in range(1, min(n, 258) + 1):
        numbers.append(
            -sum(math.comb(m + 1, k) * b for k, b in enumerate(numbers)) / Fraction(m + 1)
        )
    later = [0.0 if m % 2 else math.inf if m % 4 else -math.inf for m in range(259, n + 1)]
    return jnp.asarray([*map(float, numbers), *later])
