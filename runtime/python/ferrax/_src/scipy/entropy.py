"""The entropy of the Poisson distribution."""

import math

from ferrax._core import Array
from ferrax._src.lax.log_gamma import HALF_LOG_TAU, times_log
from ferrax._src.lax.special import in_double, polynomial
from ferrax._src.numpy import api as jnp


def _asymptotic_terms(count: int) -> list[float]:
    """Those of `mu ** -k`: `(k - 1)!` times the size of Gregory's coefficient `k + 1`, negated."""
    gregory: list[float] = []
    for n in range(1, count + 2):
        gregory.append(1 / (n + 1) - sum(g / (n + 1 - k) for k, g in enumerate(gregory, 1)))
    return [HALF_LOG_TAU + 0.5, *(-g * math.factorial(k) for k, g in enumerate(gregory[1:]))]


def poisson_entropy(mu: Array) -> Array:
    """`mu - mu log(mu)` plus the mean of `log(k!)`, or for a large `mu` an asymptotic series."""
    cut, near_count, far_count = (32, 96, 24) if mu.dtype.itemsize == 8 else (13, 44, 10)

    def formula(mu: Array) -> Array:
        low, high = jnp.where(mu < cut, mu, 1), jnp.where(mu < cut, cut, mu)
        terms = [math.lgamma(k + 1) / math.factorial(k) for k in range(near_count)]
        near = low - times_log(low, low) + jnp.exp(-low) * polynomial(terms, low)
        far = jnp.log(high) / 2 + polynomial(_asymptotic_terms(far_count), 1 / high)
        return jnp.where(mu < cut, near, far)

    return in_double(formula)(mu)
