"""Associated Legendre functions and spherical harmonics, with the phase of Condon and Shortley."""

import functools
import math

from ferrax._core import Array, bind, promote
from ferrax._src.base.shapes import broadcast_shapes
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import (
    describe,
    epsilon,
    refuse_complex,
    static_int,
    strong,
    widen,
    with_slopes,
)
from ferrax._src.lax.special import Formula, full, in_double, lgamma, slope
from ferrax._src.linalg.common import refuse
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.autodiff import stop_gradient
from ferrax._src.transforms.control_flow import scan, while_loop
from ferrax._src.transforms.fused import fused

_FIRST = 1 / math.sqrt(4 * math.pi)
# Without their factor of `sin ** m`, functions of high degree would overflow. They are divided by
# this as they pass it.
_HUGE = 2.0**300


def _next_degree(k: Array, m: Array, x: Array, before: Array, last: Array) -> Array:
    """The normalized function of degree `k` and order `min(k, m)`, over its power of the sine."""
    is_diagonal = k <= m
    scale = jnp.where(is_diagonal, 0, (2 * k + 1) / ((k - m) * (k + m)))
    rise = jnp.sqrt(scale * (2 * k - 1)) * x - jnp.where(is_diagonal, jnp.sqrt(1 + 0.5 / k), 0)
    return rise * last - jnp.sqrt(scale * (k - 1 - m) * (k - 1 + m) / (2 * k - 3)) * before


@in_double
def _polar_values(n: Array, signed: Array, theta: Array) -> Array:
    m, cosine, sine = abs(signed), jnp.cos(theta), jnp.sin(theta)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        k, before, last, divisions = carry
        value = jnp.where(k <= n, _next_degree(k, m, cosine, before, last), last)
        is_huge = abs(value) > _HUGE
        factor = jnp.where(is_huge, 1 / _HUGE, 1)
        return k + 1, last * factor, value * factor, jnp.where(is_huge, divisions + 1, divisions)

    zero = jnp.zeros(broadcast_shapes(n.shape, m.shape, theta.shape), theta.dtype)
    top = jnp.max(n, initial=0)
    start = jnp.ones((), theta.dtype), zero, zero + _FIRST, zero
    _, _, value, divisions = while_loop(lambda carry: carry[0] <= top, step, start)
    base = sine * jnp.exp2(math.log2(_HUGE) * divisions / jnp.maximum(m, 1))
    return jnp.where(m > n, 0, value * jnp.where(signed < 0, -base, base) ** m)


def _polar_slopes(_: Array, n: Array, m: Array, theta: Array) -> tuple[Array, Array, Array]:
    """By the ladder operators, which hold at the poles too."""
    above, below = (
        jnp.sqrt(jnp.maximum((n - step * m) * (n + step * m + 1), 0)) * _polar(n, m + step, theta)
        for step in (1, -1)
    )
    return full(n, 0), full(m, 0), (above - below) / 2


_polar: Formula = with_slopes(_polar_values, _polar_slopes)


@fused("diff_n", "n_max")
def sph_harm_y(
    n: ArrayLike,
    m: ArrayLike,
    theta: ArrayLike,
    phi: ArrayLike,
    diff_n: int | None = None,
    n_max: int | None = None,
) -> Array:
    """The spherical harmonic of degree `n` and order `m`, at colatitude `theta` and azimuth `phi`.

    It is 0 where `abs(m) > n`. All four are broadcast and may be traced, so `n_max` is not needed.

    >>> round(float(sph_harm_y(1, 0, 0.0, 0.0).real), 4)
    0.4886
    """
    refuse("sph_harm_y", diff_n=diff_n)
    angles = promote("sph_harm_y", jnp.asarray(theta), jnp.asarray(phi), to="inexact")
    refuse_complex("sph_harm_y", *angles)
    counts = jnp.asarray(n), jnp.asarray(m)
    if any(x.dtype.kind not in "iu" for x in counts):
        raise TypeError(f"sph_harm_y needs integers for `n` and `m`, but got {describe(*counts)}.")
    polar, azimuth = (strong(widen(x)) for x in angles)
    degree, order = (x.astype(polar.dtype) for x in counts)
    # Beyond a pole SciPy takes the size of the sine. A rounded pi is not beyond it.
    is_flipped = (jnp.sin(polar) < -epsilon(polar) * abs(polar)) & (order % 2 == 1)
    size = jnp.where(is_flipped, -1, 1).astype(polar.dtype) * _polar(degree, order, polar)
    # In single precision, a high order would magnify the rounding of the phase.
    cosine = in_double(lambda phi, m: jnp.cos(m * phi))(azimuth, order)
    sine = in_double(lambda phi, m: jnp.sin(m * phi))(azimuth, order)
    return bind("complex", size * cosine, size * sine)


def _table(z: Array, *, orders: int, degrees: int, is_normalized: bool) -> Array:
    m = jnp.arange(orders + 1, dtype=z.dtype)[:, None]
    n = jnp.arange(degrees + 1, dtype=z.dtype)
    # Powers of about the sine keep high degrees in range. The sine itself has no slope at a pole.
    square = (1 - z) * (1 + z)
    scale = stop_gradient(jnp.sqrt(jnp.maximum(abs(square), 1e-6)))

    def step(carry: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        value = _next_degree(k, m, z[None], *carry)
        return (carry[1], jnp.where(k <= m, scale[None] * value, value)), carry[1]

    zero = jnp.zeros((orders + 1, len(z)), z.dtype)
    _, rows = scan(step, (zero, zero + _FIRST), n + 1)
    m, n = m[:, None], n[None, :, None]
    table = jnp.moveaxis(rows, 0, 1) * (square / scale**2)[None, None] ** (m / 2)
    if not is_normalized:
        logs = lgamma(n + m + 1) - lgamma(jnp.maximum(n - m, 0) + 1) - jnp.log(2 * n + 1)
        root = jnp.exp(logs / 4)
        table = root * table * (root / _FIRST)
    return jnp.where(m > n, 0, table)


def _tabulator(function: str, m: int, n: int, z: Array, is_normalized: bool) -> Formula:
    if z.dtype.name not in ("float32", "float64"):
        raise TypeError(f"{function} needs float32 or float64, not {z.dtype}.")
    orders, degrees = (static_int(x, f"the order and degree of {function}") for x in (m, n))
    if z.ndim != 1 or min(orders, degrees) < 0:
        raise ValueError(
            f"{function} needs a vector, and `m` and `n` of 0 or more, but got the shape "
            f"{z.shape}, {m} and {n}."
        )
    return functools.partial(_table, orders=orders, degrees=degrees, is_normalized=is_normalized)


@fused("m", "n", "is_normalized")
def lpmn_values(m: int, n: int, z: Array, is_normalized: bool) -> Array:
    """The associated Legendre functions of a vector, indexed by order to `m`, degree to `n`, and
    point. Normalized ones are those of the spherical harmonics."""
    return in_double(_tabulator("lpmn_values", m, n, z, is_normalized))(z)


@fused("m", "n")
def lpmn(m: int, n: int, z: Array) -> tuple[Array, Array]:
    """`lpmn_values` without normalization, and their derivatives."""
    table = _tabulator("lpmn", m, n, z, False)
    return in_double(table)(z), in_double(slope(table, 0))(z)
