"""Elementwise roots, exponentials, logarithms and trigonometry."""

import math
from collections.abc import Callable

from ferrax._core import Array, Ufunc, bind, promote
from ferrax._src.base.strictness import check_ranks
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import inexact, log_of_sum, pick, refuse_complex, strong
from ferrax._src.numpy.arithmetic import on_parts
from ferrax._src.numpy.ufuncs import alias, binary, builtin, unary
from ferrax._src.transforms.fused import fused

__all__ = [
    "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "deg2rad", "degrees", "exp",
    "exp2", "expm1", "hypot", "log", "log1p", "log2", "log10", "logaddexp", "logaddexp2", "rad2deg",
    "radians", "sin", "sinc", "sinh", "sqrt", "tan", "tanh",
]  # fmt: skip


def _function(name: str, doc: str) -> Callable[[ArrayLike], Array]:
    return unary(name, Ufunc(name.replace("arc", "a"), "inexact"), doc)


sqrt = _function("sqrt", "The square root. It is NaN for negative real numbers.")
cbrt = _function("cbrt", "The real cube root.")
exp = _function("exp", "e to the power of each element.")
expm1 = _function("expm1", "`exp(x) - 1`, accurate near zero.")
log = _function("log", "The natural logarithm.")
log1p = _function("log1p", "`log(1 + x)`, accurate near zero.")
sin = _function("sin", "The sine of angles in radians.")
cos = _function("cos", "The cosine of angles in radians.")
tan = _function("tan", "The tangent of angles in radians.")
sinh = _function("sinh", "The hyperbolic sine.")
cosh = _function("cosh", "The hyperbolic cosine.")
tanh = _function("tanh", "The hyperbolic tangent.")
arcsin = _function("arcsin", "The inverse sine, from -pi/2 to pi/2.")
arccos = _function("arccos", "The inverse cosine, from 0 to pi.")
arctan = _function("arctan", "The inverse tangent, from -pi/2 to pi/2.")
arcsinh = _function("arcsinh", "The inverse hyperbolic sine.")
arccosh = _function("arccosh", "The inverse hyperbolic cosine.")
arctanh = _function("arctanh", "The inverse hyperbolic tangent.")
arctan2 = binary(
    "arctan2", Ufunc("atan2", "inexact"), "The angle of the point `(x2, x1)`, from -pi to pi."
)
asin = alias("asin", arcsin)
acos = alias("acos", arccos)
atan = alias("atan", arctan)
asinh = alias("asinh", arcsinh)
acosh = alias("acosh", arccosh)
atanh = alias("atanh", arctanh)
atan2 = alias("atan2", arctan2)


def exp2(x: ArrayLike, /) -> Array:
    """2 to the power of each element."""
    return bind("pow", *promote("exp2", 2, inexact(x, "exp2")))


@fused()
def log2(x: ArrayLike, /) -> Array:
    """The logarithm to base 2."""
    return on_parts(lambda part: part / math.log(2), strong(log(inexact(x, "log2"))))


@fused()
def log10(x: ArrayLike, /) -> Array:
    """The logarithm to base 10."""
    return on_parts(lambda part: part / math.log(10), strong(log(inexact(x, "log10"))))


def deg2rad(x: ArrayLike, /) -> Array:
    """Degrees as radians."""
    return inexact(x, "deg2rad") * (math.pi / 180)


def rad2deg(x: ArrayLike, /) -> Array:
    """Radians as degrees."""
    return inexact(x, "rad2deg") * (180 / math.pi)


radians = alias("radians", deg2rad)
degrees = alias("degrees", rad2deg)


logaddexp = builtin(
    "logaddexp",
    log_of_sum("logaddexp", 1),
    "`log(exp(x1) + exp(x2))`, without overflow.",
    -math.inf,
)
logaddexp2 = builtin(
    "logaddexp2",
    log_of_sum("logaddexp2", math.log(2)),
    "`log2(2 ** x1 + 2 ** x2)`, without overflow.",
    -math.inf,
)


@fused()
def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`sqrt(x1 ** 2 + x2 ** 2)`, without overflow, and with a finite derivative at the origin."""
    check_ranks("hypot", x1, x2)
    x1, x2 = promote("hypot", x1, x2, to="inexact")
    refuse_complex("hypot", x1, error=ValueError)
    x1, x2 = abs(x1), abs(x2)
    # At a tie `max` and `min` would both be the mean, which has the wrong second derivative.
    long, short = pick(x1 < x2, x2, x1), pick(x1 < x2, x1, x2)
    ratio = short / pick(long == 0, 1, long)
    length = pick(x1 + x2 == 0, (x1 + x2) / 2, long * sqrt(1 + ratio**2))
    return pick((x1 == math.inf) | (x2 == math.inf), math.inf, length)


@fused()
def sinc(x: ArrayLike, /) -> Array:
    """`sin(pi * x) / (pi * x)`, with the right value and derivatives at zero."""
    turned = inexact(x, "sinc") * math.pi
    # Near zero, the terms of the quotient's derivatives cancel.
    is_near = abs(turned) < 0.5
    near, far = pick(is_near, turned, 0), pick(is_near, 1, turned)
    series: ArrayLike = 1
    for k in range(8, 0, -1):
        series = 1 - near * near * series * (1 / (2 * k * (2 * k + 1)))
    return pick(is_near, series, sin(far) / far)
