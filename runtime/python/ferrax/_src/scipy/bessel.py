"""Bessel functions of the first kind and whole order."""

import math
from collections.abc import Callable

from ferrax._core import Array
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import (
    inexact,
    narrow,
    refuse_complex,
    static_int,
    strong,
    widen,
    with_slopes,
)
from ferrax._src.lax.special import in_double, polynomial
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.control_flow import scan
from ferrax._src.transforms.fused import fused

Pair = tuple[Array, Array]


def _hankel(x: Array, order: int, count: int) -> Array:
    """The asymptotic series of order 0 or 1, to `count` terms (DLMF 10.17.3)."""
    terms = [1 / math.sqrt(math.pi)]
    for k in range(1, count):
        terms.append(terms[-1] * (4 * order - (2 * k - 1) ** 2) / (8 * k))
    inverse = 1 / x
    p, q = (polynomial(terms[first::2], -inverse * inverse) for first in (0, 1))
    # Subtracting pi / 4 from a large `x` would round it.
    plus, minus = jnp.sin(x) + jnp.cos(x), jnp.sin(x) - jnp.cos(x)
    wave = p * minus + q * inverse * plus if order else p * plus - q * inverse * minus
    return jnp.where(x == math.inf, 0, wave * jnp.sqrt(inverse))


def _downwards(x: Array, k: Array | int, ratio: Array | float, total: Array | float) -> Pair:
    """`J[k] / J[k - 1]`, and the sum of the even orders from `k` up over `J[k - 1]`, from those of
    `k + 1`. Ratios cannot overflow as the terms of Miller's recurrence do."""
    divisor = 2 * k - x * ratio
    # At a root of `J[k - 1]`, this ratio and the next make up for each other.
    next_ratio = x / jnp.where(divisor == 0, 1e-30, divisor)
    return next_ratio, next_ratio * (total + (1 - k % 2))


def _orders(z: Array, top: int, is_double: bool) -> Array:
    """The orders up to `top` of `z[0]`. Where they all oscillate, the recurrence goes upwards."""
    cut, count, margin = (25, 20, 12.5) if is_double else (12, 10, 8)
    cut = max(cut, top)
    x, is_far = z[0], abs(z[0]) > cut
    ratio = total = jnp.zeros_like(x)
    # Beyond the argument, the orders over which the functions die away go as its cube root.
    for k in range(cut + int(margin * cut ** (1 / 3)) + 2, top, -1):
        ratio, total = _downwards(x, k, ratio, total)

    def down(carry: Pair, k: Array) -> tuple[Pair, Array]:
        carry = _downwards(x, k, *carry)
        return carry, carry[0]

    def up(carry: Pair, step: Pair) -> tuple[Pair, Array]:
        (before, last), (k, ratio) = carry, step
        value = jnp.where(is_far, 2 * (k - 1) / x * last - before, ratio * last)
        return (last, value), value

    orders = jnp.arange(1, top + 1, dtype=x.dtype)
    (_, total), ratios = scan(down, (ratio, total), orders, reverse=True)
    first = jnp.where(is_far, _hankel(abs(x), 0, count), 1 / (1 + 2 * total))
    _, rest = scan(up, (-jnp.sign(x) * _hankel(abs(x), 1, count), first), (orders, ratios))
    return jnp.concatenate([first[None], rest])


def _table(top: int) -> Callable[[Array], Array]:
    def values(z: Array) -> Array:
        return in_double(lambda wide: _orders(wide, top, z.dtype.itemsize == 8))(z)

    def slopes(_: Array, z: Array) -> tuple[Array]:
        more = _table(top + 1)(z)
        return ((jnp.concatenate([-more[1:2], more[:-2]]) - more[1:]) / 2,)

    return with_slopes(values, slopes)


@fused("v", "n_iter")
def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions J of the orders from 0 to `v`, along a new first axis.

    They have full precision for every real `z`, whatever `n_iter` is.

    >>> bessel_jn(1.0, v=2).round(4)
    Array([0.7652, 0.4401, 0.1149], dtype=float32)
    """
    x, top = inexact(jnp.asarray(z), "bessel_jn"), static_int(v, "the order `v` of bessel_jn")
    refuse_complex("bessel_jn", x, error=ValueError)
    if top < 0:
        raise ValueError(f"bessel_jn needs an order `v` of 0 or more, but got {top}.")
    return narrow(_table(top)(strong(widen(x))[None]), x)
