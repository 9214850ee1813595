"""Special functions that are summed, term by term, until they converge."""

import math

import numpy as np

from ferrax._core import Array
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import with_slopes
from ferrax._src.lax.special import (
    Formula,
    apply,
    continued_fraction,
    converge,
    digamma,
    full,
    in_double,
    polynomial,
)
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused


@in_double
def _expn_values(n: Array, x: Array) -> Array:
    is_ordinary = (n > 0) & (x > 0) & (x < math.inf)
    order = jnp.where(is_ordinary, n, 1)
    low = jnp.where(is_ordinary & (x <= 1), x, 1)
    high = jnp.where(is_ordinary & (x > 1), x, 1e3)
    at_pole = digamma(order) - jnp.log(low)

    def weight(k: Array | int) -> Array:
        return jnp.where(order == k + 1, at_pole, 1 / (order - 1 - k))

    def step(k: Array, total: Array, _: Array, power: Array) -> tuple[Array, ...]:
        power = -power * low / k
        return total + power * weight(k), power * (1 + abs(at_pole)), power

    series = converge(step, weight(0), full(x, 1), full(x, 1))
    fraction = continued_fraction(
        high + order, lambda k: (-k * (order + k - 1), high + order + 2 * k, k * (order + k - 1))
    )
    edge = jnp.where(x == 0, 1 / jnp.maximum(n - 1, 0), jnp.exp(-x) / x)
    edge = jnp.where((n >= 0) & (x >= 0), edge, math.nan)
    return jnp.where(is_ordinary, jnp.where(x <= 1, series, fraction * jnp.exp(-high)), edge)


def _expn_slopes(_: Array, n: Array, x: Array) -> tuple[Array, Array]:
    return full(n, 0), jnp.where(
        n > 0, -_expn(jnp.maximum(n - 1, 0), x), -jnp.exp(-x) * (1 + x) / x**2
    )


_expn: Formula = with_slopes(_expn_values, _expn_slopes)


@fused()
def expn(n: ArrayLike, x: ArrayLike) -> Array:
    """The integral of `exp(-x * t) / t**n` over t from 1, for a whole number `n`."""
    return apply("expn", lambda n, x: _expn(jnp.trunc(n), x), n, x)


_exp1 = with_slopes(lambda x: _expn_values(full(x, 1), x), lambda _, x: (-jnp.exp(-x) / x,))


@fused()
def exp1(x: ArrayLike) -> Array:
    """The exponential integral `expn(1, x)`."""
    return apply("exp1", _exp1, x)


@in_double
def _expi_values(x: Array) -> Array:
    near = jnp.where((x > 0) & (x < 40), x, 1)

    def step(k: Array, total: Array, term: Array) -> tuple[Array, ...]:
        term = term * near * k / (k + 1) ** 2
        return total + term, term

    series = np.euler_gamma + jnp.log(near) + converge(step, near, near)
    far = jnp.exp(x) / x * polynomial([float(math.factorial(k)) for k in range(38)], 1 / x)
    above = jnp.where(x < 40, series, jnp.where(x == math.inf, x, far))
    return jnp.where(x > 0, above, -_exp1(-x))


_expi = with_slopes(_expi_values, lambda _, x: (jnp.exp(x) / x,))


@fused()
def expi(x: ArrayLike) -> Array:
    """The exponential integral Ei: the integral of `exp(t) / t` up to `x`."""
    return apply("expi", _expi, x)


@fused()
def spence(x: ArrayLike) -> Array:
    """Spence's function: the dilogarithm of `1 - x`. It is NaN for a negative `x`."""

    def values(x: Array) -> Array:
        # Two identities bring the argument of the power series to 1/2 or less.
        y = jnp.where(x > 1, 1 / x, x)
        series = polynomial([0, *(k**-2 for k in range(1, 48))], jnp.minimum(y, 1 - y))
        cross = jnp.where(y == 0, 0, jnp.log(y) * jnp.log1p(-y))
        inner = jnp.where(y < 0.5, math.pi**2 / 6 - cross - series, series)
        return jnp.where(x > 1, -inner - jnp.log(x) ** 2 / 2, inner)

    def slopes(_: Array, x: Array) -> tuple[Array]:
        safe = jnp.where(x == 1, 2, x)
        return (jnp.where(x == 1, (x - 3) / 2, jnp.log(safe) / (1 - safe)),)

    return apply("spence", with_slopes(values, slopes), x)
