"""The error function and its relatives."""

import functools
import math

import numpy as np

from ferrax._core import Array, bind
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import inexact, with_slopes
from ferrax._src.lax.log_gamma import HALF_LOG_TAU
from ferrax._src.lax.special import Formula, apply, polynomial, real_erfcx
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused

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


@fused()
def erfcx(x: ArrayLike) -> Array:
    """`exp(x**2) * erfc(x)`, which does not underflow."""
    z = inexact(x, "erfcx")
    return _wofz(1j * z) if z.dtype.kind == "c" else apply("erfcx", real_erfcx, z)


@fused()
def ndtr(x: ArrayLike) -> Array:
    """The cumulative distribution function of the standard normal distribution."""
    return 0.5 * erfc(-_ROOT_HALF * inexact(jnp.asarray(x), "ndtr"))


def _log_ndtr_values(x: Array) -> Array:
    below = jnp.log(0.5 * real_erfcx(-_ROOT_HALF * x)) - x * x / 2
    return jnp.where(x < 0, below, jnp.log1p(-ndtr(-x)))


def _hazard(x: Array) -> Array:
    """The density over the distribution function."""
    left, right = jnp.where(x < 0, x, 0), jnp.where(x < 0, 0, x)
    above = jnp.exp(-right * right / 2 - HALF_LOG_TAU) / ndtr(right)
    return jnp.where(x < 0, 1 / (_ROOT_HALF * _ROOT_PI * real_erfcx(-_ROOT_HALF * left)), above)


_log_ndtr = with_slopes(_log_ndtr_values, lambda _, x: (_hazard(x),))


@fused("series_order")
def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """`log(ndtr(x))`, at full precision in both tails whatever `series_order` is."""
    return apply("log_ndtr", _log_ndtr, jnp.asarray(x))


# With r = sqrt(-2 log p), least-squares fits of (r + ndtri(p)) r in log r, about the first number.
_TAIL_SINGLE = 1.81, (
    2.78439831, 0.934317283, 0.0334097511, -0.00880259301, 0.00113900633, -0.000145611892,
    5.74208722e-05,
)  # fmt: skip
_TAIL_DOUBLE = 2.33, (
    3.2781184202640663, 0.9625225627715455, 0.021385064624791856, -0.006652405123927621,
    0.0010046320597151509, 4.1545666383918657e-07, 7.70161193945664e-07, -1.939951669637216e-05,
    6.830280788965971e-06, 7.666718473007836e-07, -1.3932448860457222e-06, 4.800874910990707e-07,
    -9.108551977805284e-09, -7.381453497126816e-08, 3.6186699880142617e-08,
    1.2226574616442372e-09, -6.368614644691198e-09, 5.068818882149174e-10, 4.972191876245435e-10,
)  # fmt: skip


def _ndtri_values(p: Array) -> Array:
    # In the tails, 2 p - 1 has lost the digits of p.
    log = jnp.log(jnp.minimum(p, 1 - p))
    middle, coefficients = _TAIL_DOUBLE if p.dtype.itemsize == 8 else _TAIL_SINGLE
    root = jnp.sqrt(-2 * log)
    x = polynomial(coefficients, jnp.log(root) - middle) / root - root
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
def _half_quadrature(count: int) -> list[tuple[float, float]]:
    """The `count` positive nodes of a Gauss-Legendre rule, squared, and their weights."""
    nodes, weights = np.polynomial.legendre.leggauss(2 * count)
    return list(zip((nodes[count:] ** 2).tolist(), weights[count:].tolist(), strict=True))


def _times(h: Array, a: Array) -> Array:
    """`h * a`, where zero outweighs infinity."""
    return jnp.where(jnp.isinf(h), jnp.where(a == 0, 0, h), h) * jnp.where(
        jnp.isinf(a) & (h == 0), 0, a
    )


def _owens_t_values(h: Array, a: Array) -> Array:
    # The integrand is lost beyond this many deviations.
    reach, count = (8.5, 22) if h.dtype.itemsize == 8 else (5.5, 9)
    is_wide, own, other = abs(a) > 1, abs(h), abs(_times(h, a))
    height = jnp.where(is_wide, other, own)
    width = jnp.minimum(jnp.where(is_wide, 1 / abs(a), abs(a)), reach / height)
    square, exponent = width * width, -0.5 * _times(height, width) ** 2
    terms = (w * jnp.exp(exponent * t) / (1 + square * t) for t, w in _half_quadrature(count))
    narrow = width / math.tau * jnp.exp(-0.5 * height * height) * sum(terms)
    # Owen's identity relates T(h, a) to T(a h, 1 / a).
    tail, far_tail = ndtr(-own), ndtr(-other)
    return jnp.sign(a) * jnp.where(
        is_wide, (tail + far_tail) / 2 - tail * far_tail - narrow, narrow
    )


def _owens_t_slopes(_: Array, h: Array, a: Array) -> tuple[Array, Array]:
    peak, product = jnp.exp(-0.5 * h * h), _times(h, a)
    in_a = peak * jnp.exp(-0.5 * product * product) / (math.tau * (1 + a * a))
    return -0.5 / math.sqrt(math.tau) * peak * erf(_ROOT_HALF * product), in_a


_owens_t = with_slopes(_owens_t_values, _owens_t_slopes)


@fused()
def owens_t(h: ArrayLike, a: ArrayLike) -> Array:
    """Owen's T: the chance that two standard normal samples have `x > h` and `0 < y < a * x`."""
    return apply("owens_t", _owens_t, h, a)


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
    peak = jnp.exp(-z * z)
    return jnp.where(z.imag < 0, peak + peak - w, w)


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
