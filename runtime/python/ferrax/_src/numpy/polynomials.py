"""Polynomials, as vectors of coefficients with the highest power first."""

import math
from typing import Any

from ferrax._core import Array, bind, operand, promote
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import broadcast, broadcast_shapes, convert
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import (
    describe,
    epsilon,
    filled,
    inexact,
    join,
    lenient,
    narrow,
    pick,
    positions,
    static_int,
    widen,
    with_rank,
)
from ferrax._src.numpy import reductions
from ferrax._src.numpy.creation import eye
from ferrax._src.numpy.editing import roll, trim_zeros
from ferrax._src.numpy.matrices import vander
from ferrax._src.numpy.signals import convolve
from ferrax._src.transforms.control_flow import scan
from ferrax._src.transforms.fused import fused

__all__ = [
    "poly", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub", "polyval",
    "roots",
]  # fmt: skip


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


def _order(m: int, function: str) -> int:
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
    for _ in range(_order(m, "polyder")):
        p = p[:-1] * _powers(p[:-1])
    return p


@fused("m")
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """The `m`-th antiderivative, with one constant of integration `k` or one for each step."""
    m = _order(m, "polyint")
    p, constants = promote("polyint", p, 0 if k is None else k, to="inexact")
    if constants.shape not in ((), (1,), (m,)):
        raise ValueError(f"polyint needs 1 or {m} constants, but got the shape {constants.shape}.")
    for constant in broadcast(constants, (m,)):
        p = join([p / _powers(p), constant[None]])
    return p


def poly(seq_of_zeros: ArrayLike) -> Array:
    """The monic polynomial with these roots, or the characteristic one of a square matrix."""
    zeros = with_rank(inexact(seq_of_zeros, "poly"), 1)
    if zeros.ndim == 2 and zeros.shape[0] == zeros.shape[1] != 0:
        from ferrax.numpy.linalg import eigvals

        zeros = eigvals(zeros)
    if zeros.ndim != 1:
        raise ValueError(
            f"poly needs a vector or a square matrix, but got the shape {zeros.shape}."
        )
    if zeros.size == 0:
        return filled((), 1, zeros.dtype)
    powers = positions(len(zeros) + 1)

    def times_factor(p: Array, zero: Array) -> tuple[Array, None]:
        return p - zero * pick(powers > 0, roll(p, 1), 0), None

    return operand(scan(times_factor, convert(powers == 0, zeros.dtype), zeros)[0], "poly")


@lenient
def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Array:
    """The complex roots. Under jit pass `strip_zeros=False`: each leading zero then gives a NaN."""
    from ferrax.numpy.linalg import eigvals

    p = with_rank(inexact(p, "roots"), 1)
    if p.ndim != 1:
        raise ValueError(f"roots needs a vector, but got the shape {p.shape}.")
    p = trim_zeros(p, "f") if strip_zeros else p
    degree = len(p) - 1
    if degree < 1:
        return filled((0,), 0, dtypes.result_type(p.dtype, 1j))
    # Moving the leading zeros to the end adds as many roots at zero, which are then marked.
    leading = pick(reductions.any(p), reductions.argmax(p != 0), len(p))
    p = pick(leading > degree, 1, roll(p, -leading))
    found = eigvals(eye(degree, k=-1, dtype=p.dtype).at[0].set(-p[1:] / p[0]))
    if strip_zeros:
        return found
    found = found[(found == 0).argsort()]
    return pick(positions(degree) < degree - leading, found, complex(math.nan, math.nan))


@fused("deg", "rcond", "full", "cov")
@lenient
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of degree `deg` nearest to the points, by least squares with weights `w`.

    `full` adds the residuals, rank, singular values and `rcond`. `cov` adds the coefficients'
    covariance, scaled by the residuals unless it is "unscaled".
    """
    from ferrax.numpy import linalg

    x, y, weights = promote("polyfit", x, y, 1 if w is None else w, to="inexact")
    terms = _order(deg, "polyfit") + 1
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(
            f"polyfit needs a vector, and a value or row for each: got {describe(x, y)}."
        )
    if w is not None and weights.shape != x.shape:
        raise TypeError(f"polyfit needs a weight for each point, but got {describe(x, weights)}.")
    cutoff = len(x) * epsilon(x) if rcond is None else rcond
    design = vander(x, terms) * weights[..., None]
    scale = bind("sqrt", reductions.sum(design * design, 0))
    design = design / scale
    scaled, residuals, rank, singular = linalg.lstsq(design, (y.T * weights).T, cutoff)
    coefficients = (scaled.T / scale).T
    if full:
        return coefficients, residuals, rank, singular, operand(cutoff, "polyfit")
    if not cov:
        return coefficients
    covariance = linalg.inv(design.T @ design) / (scale[:, None] * scale)
    if cov == "unscaled":
        return coefficients, covariance if y.ndim == 1 else covariance[..., None]
    if len(x) <= terms:
        raise ValueError("polyfit needs more points than coefficients to scale the covariance.")
    variance = residuals / (len(x) - terms)
    covariance = covariance[..., None] * variance
    return coefficients, covariance[..., 0] if y.ndim == 1 else covariance
