"""The error function and its relatives."""

import functools
import math

import numpy as np

import ferrax.numpy as jnp
from ferrax._core import Array, bind
from ferrax._fused import fused
from ferrax._numpy.common import inexact, with_slopes
from ferrax._scipy.elementary import HALF_LOG_TAU
from ferrax._special import Formula, apply, polynomial
from ferrax._types import ArrayLike

_ROOT_HALF, _ROOT_PI = math.sqrt(0.5), math.sqrt(math.pi)


def erf(x: ArrayLike) -> Array:
    """The error function."""
    return bind("erf", inexact(x, "erf"))


def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate when it is small."""
    return bind("erfc", inexact(x, "erfc"))


def erfinv(x: ArrayLike) -> Array:
    """The inverse of the error function."""
    return bind("erf_inv", inexact(x, "erfinv"))


def _erfcx(x: Array) -> Array:
    cut, terms = (8, 18) if x.dtype.itemsize == 8 else (4.5, 10)
    near, far = jnp.where(x < cut, x, 0), jnp.where(x < cut, cut, x)
    series = [math.prod(0.5 - j for j in range(1, k + 1)) / _ROOT_PI for k in range(terms)]
    return jnp.where(
        x < cut, jnp.exp(near * near) * erfc(near), polynomial(series, 1 / far / far) / far
    )


@fused()
def erfcx(x: ArrayLike) -> Array:
    """`exp(x**2) * erfc(x)`, which does not underflow."""
    return apply("erfcx", _erfcx, x)


@fused()
def ndtr(x: ArrayLike) -> Array:
    """The cumulative distribution function of the standard normal distribution."""
    return 0.5 * erfc(-_ROOT_HALF * inexact(x, "ndtr"))


def _log_ndtr_values(x: Array) -> Array:
    below = jnp.log(0.5 * _erfcx(-_ROOT_HALF * x)) - x * x / 2
    return jnp.where(x < 0, below, jnp.log1p(-ndtr(-x)))


def _hazard(x: Array) -> Array:
    """The density over the distribution function."""
    left, right = jnp.where(x < 0, x, 0), jnp.where(x < 0, 0, x)
    above = jnp.exp(-right * right / 2 - HALF_LOG_TAU) / ndtr(right)
    return jnp.where(x < 0, 1 / (_ROOT_HALF * _ROOT_PI * _erfcx(-_ROOT_HALF * left)), above)


_log_ndtr = with_slopes(_log_ndtr_values, lambda _, x: (_hazard(x),))


@fused("series_order")
def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """`log(ndtr(x))`, at full precision in both tails whatever `series_order` is."""
    return apply("log_ndtr", _log_ndtr, x)


def _ndtri_values(p: Array) -> Array:
    # In the tails, 2 p - 1 has lost the digits of p, so Newton's method takes over.
    log = jnp.log(jnp.minimum(p, 1 - p))
    x = -jnp.sqrt(-2 * log - jnp.log(-2 * math.tau * log))
    for _ in range(4 if p.dtype.itemsize == 8 else 2):
        scaled = _erfcx(-_ROOT_HALF * x)
        x = x - (jnp.log(0.5 * scaled) - x * x / 2 - log) * scaled * (_ROOT_HALF * _ROOT_PI)
    is_tail = (log < -4) & (log > -math.inf)
    return jnp.where(is_tail, jnp.where(p < 0.5, x, -x), erfinv(2 * p - 1) / _ROOT_HALF)


_ndtri = with_slopes(_ndtri_values, lambda x, _: (jnp.exp(x * x / 2 + HALF_LOG_TAU),))


@fused()
def ndtri(p: ArrayLike) -> Array:
    """The quantiles of the standard normal distribution: the inverse of `ndtr`.

    >>> round(float(ndtri(0.975)), 2)
    1.96
    """
    return apply("ndtri", _ndtri, p)


@functools.cache
def _weideman(terms: int) -> tuple[float, list[float]]:
    """The scale and coefficients of Weideman's rational approximation of `wofz`."""
    scale, points = math.sqrt(terms * _ROOT_HALF), 2 * terms
    angles = np.arange(1 - points, points) * (math.pi / points)
    t = scale * np.tan(angles / 2)
    samples = np.exp(-t * t) * (scale**2 + t * t)
    return scale, [float(samples @ np.cos(n * angles)) / (2 * points) for n in range(1, terms + 1)]


def _wofz_values(z: Array) -> Array:
    scale, coefficients = _weideman(40 if z.dtype.itemsize == 16 else 20)
    upper = jnp.where(z.imag < 0, -z, z)
    inverse = 1 / (scale - 1j * upper)
    w = (
        2 * polynomial(coefficients, (scale + 1j * upper) * inverse) * inverse + 1 / _ROOT_PI
    ) * inverse
    return jnp.where(z.imag < 0, 2 * jnp.exp(-z * z) - w, w)


_wofz: Formula = with_slopes(_wofz_values, lambda w, z: (2j / _ROOT_PI - 2 * z * w,))


@fused()
def wofz(z: ArrayLike) -> Array:
    """The Faddeeva function, `exp(-z**2) * erfc(-1j * z)`."""
    return _wofz(inexact(z, "wofz") + 0j)


@fused()
def dawsn(x: ArrayLike) -> Array:
    """Dawson's integral: `exp(-x**2)` times the integral of `exp(t**2)` from 0 to `x`."""
    return apply(
        "dawsn", lambda x: jnp.where(jnp.isinf(x), 0, _ROOT_PI / 2 * _wofz(x + 0j).imag), x
    )
