"""Polynomials, as vectors of coefficients with the highest power first."""

import math

from ferrax._core import Array, promote
from ferrax._src.base.shapes import broadcast, broadcast_shapes, convert
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import (
    epsilon,
    filled,
    inexact,
    join,
    narrow,
    positions,
    static_int,
    widen,
)
from ferrax._src.numpy.editing import trim_zeros
from ferrax._src.numpy.signals import convolve
from ferrax._src.transforms.control_flow import scan
from ferrax._src.transforms.fused import fused

__all__ = ["polyadd", "polyder", "polydiv", "polyint", "polymul", "polysub", "polyval"]


@fused("unroll")
def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int = 16) -> Array:
    """The value at each `x`, by Horner's rule. Over `unroll` coefficients become a loop.

    >>> polyval(jnp.array([1, 0, -1]), 3)
    Array(8, dtype=int32)
    """
    p, x = promote("polyval", p, x, to="numeric")
    p, point = widen(p), widen(x)
    total = filled(broadcast_shapes(p.shape[1:], x.shape), 0, point.dtype)
    if len(p) > unroll:
        return narrow(scan(lambda total, c: (total * point + c, None), total, p)[0], x)
    for coefficient in p:
        total = total * point + coefficient
    return narrow(total, x)


@fused()
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The sum of two polynomials."""
    short, long = sorted(promote("polyadd", a1, a2), key=len)
    return long.at[len(long) - len(short) :].add(short)


@fused()
def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The difference of two polynomials."""
    a1, a2 = promote("polysub", a1, a2)
    return polyadd(a1, -a2)


def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> Array:
    """The product of two polynomials. Trimming leading zeros cannot be traced."""
    pair = promote("polymul", a1, a2, to="inexact")
    pair = [trim_zeros(p, "f") if trim_leading_zeros else p for p in pair]
    a, b = (p if p.size else filled((1,), 0, p.dtype) for p in pair)
    return convolve(a, b)


@fused()
def _long_division(u: Array, v: Array) -> tuple[Array, Array]:
    quotient = []
    for place in range(len(u) - len(v) + 1):
        quotient.append(u[place : place + 1] / v[0])
        u = u.at[place : place + len(v)].add(-quotient[-1] * v)
    return join(quotient or [filled((1,), 0, u.dtype)]), u


def polydiv(u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """The quotient, and the remainder at the length of `u` unless its zeros are trimmed."""
    quotient, rest = _long_division(*promote("polydiv", u, v, to="inexact"))
    if trim_leading_zeros:
        is_noise = abs(rest) < math.sqrt(epsilon(rest))
        rest = rest[len(rest) - len(trim_zeros(~is_noise, "f")) :]
    return quotient, rest


def to_order(m: int, function: str) -> int:
    if (m := static_int(m, f"the order of {function}")) < 0:
        raise ValueError(f"{function} needs an order that is not negative, but got {m}.")
    return m


def _powers(p: Array) -> Array:
    """From the number of coefficients down to 1."""
    return convert(len(p) - positions(len(p)), p.dtype)


@fused("m")
def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The `m`-th derivative."""
    p = inexact(p, "polyder")
    for _ in range(to_order(m, "polyder")):
        p = p[:-1] * _powers(p[:-1])
    return p


@fused("m")
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """The `m`-th antiderivative, with one constant of integration `k` or one for each step."""
    m = to_order(m, "polyint")
    p, constants = promote("polyint", p, 0 if k is None else k, to="inexact")
    if constants.shape not in ((), (1,), (m,)):
        raise ValueError(f"polyint needs 1 or {m} constants, but got the shape {constants.shape}.")
    for constant in broadcast(constants, (m,)):
        p = join([p / _powers(p), constant[None]])
    return p
