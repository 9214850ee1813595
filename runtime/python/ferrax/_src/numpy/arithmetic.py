"""Elementwise arithmetic, division, powers, rounding and the parts of complex numbers."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrax._core import Array, Ufunc, Value, bind, operand, promote
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.shapes import convert, zeros_of
from ferrax._src.base.strictness import check_ranks
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import (
    check_broadcast,
    inexact,
    kind,
    named,
    no_out,
    pick,
    power_of_integers,
    refuse_complex,
    static_int,
    widened,
)
from ferrax._src.numpy.ufuncs import alias, binary, builtin
from ferrax._src.transforms.fused import fused

__all__ = [
    "abs", "absolute", "add", "angle", "around", "ceil", "clip", "conj", "conjugate", "divide",
    "divmod", "fabs", "float_power", "floor", "floor_divide", "fmod", "imag", "maximum", "minimum",
    "mod", "multiply", "negative", "positive", "pow", "power", "real", "reciprocal", "remainder",
    "rint", "round", "sign", "square", "subtract", "true_divide", "trunc",
]  # fmt: skip

add = builtin("add", Ufunc("add", on_bools="or"), "`x1 + x2`. On bools it is `or`.", 0)
subtract = builtin("subtract", Ufunc("sub"), "`x1 - x2`.", None)
multiply = builtin("multiply", Ufunc("mul", on_bools="and"), "`x1 * x2`. On bools it is `and`.", 1)
negative = builtin("negative", Ufunc("neg"), "`-x`.", None, nin=1)
maximum = builtin("maximum", Ufunc("max"), "The greater of each pair, or NaN if either is.", None)
minimum = builtin("minimum", Ufunc("min"), "The lesser of each pair, or NaN if either is.", None)
divide = binary("divide", Ufunc("div", "inexact"), "`x1 / x2`, never an integer.")
true_divide = alias("true_divide", divide)
_pow = Ufunc("pow", "numeric")


def positive(x: ArrayLike, /) -> Array:
    """`+x`, which is `x` as an array."""
    return operand(x, "positive")


def absolute(x: ArrayLike, /) -> Array:
    """The distance of each element from zero. At zero its derivative is 1."""
    x = operand(x, "absolute")
    return x if x.dtype.kind in "bu" else bind("abs", x)


abs = alias("abs", absolute)


def fabs(x: ArrayLike, /) -> Array:
    """The absolute value of real numbers, as floats."""
    x = inexact(x, "fabs")
    refuse_complex("fabs", x)
    return bind("abs", x)


def sign(x: ArrayLike, /) -> Array:
    """-1, 0 or 1 by the sign of each element, and `x / abs(x)` for complex numbers."""
    return bind("sign", operand(x, "sign"))


def square(x: ArrayLike, /) -> Array:
    """`x * x`."""
    return bind("integer_pow", *promote("square", x, to="numeric"), exponent=2)


def reciprocal(x: ArrayLike, /) -> Array:
    """`1 / x`."""
    return bind("integer_pow", inexact(x, "reciprocal"), exponent=-1)


# One rounding gives these, so they are what the general method would give.
_EXACT_POWERS = (-1.0, 2.0)


@fused()
def _half_power(x: Array) -> Array:
    """Unlike a square root, it is positive at minus zero and at minus infinity."""
    return bind("sqrt", pick(x == -math.inf, math.inf, x + 0))


def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2`. An integer exponent that is not traced becomes a few multiplications."""
    is_scalar = isinstance(x2, Value | np.ndarray | np.generic) and not x2.ndim
    if type(x2) is int or (is_scalar and x2.dtype.kind in "iu"):  # type: ignore[union-attr]
        exponent = operator.index(x2)  # type: ignore[arg-type]
        return bind("integer_pow", *promote("power", x1, to="numeric"), exponent=exponent)
    if type(x2) is float and isinstance(x1, Array) and kind(x1) == "f":
        if x2 == 0.5:
            return _half_power(x1)
        if x2 in _EXACT_POWERS:
            return bind("integer_pow", x1, exponent=int(x2))
    if isinstance(x1, Array) and isinstance(x2, Array) and kind(x1) in "fc" and kind(x2) in "iu":
        return power_of_integers(x1, x2)
    return _pow(x1, x2)


pow = alias("pow", power)


def float_power(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x ** y`, with integers first made floats."""
    return _pow(*promote("float_power", x, y, to="inexact"))


def _real_pair(function: str, x1: ArrayLike, x2: ArrayLike) -> list[Array]:
    check_ranks(function, x1, x2)
    pair = promote(function, x1, x2, to="numeric")
    refuse_complex(function, *pair)
    check_broadcast(function, *pair)
    return pair


def _overshoots(rest: Array, divisor: Array) -> Array:
    """Whether truncating division, which left `rest`, rounded up instead of down."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


@fused()
def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder of division towards zero, which has the sign of `x1`."""
    x1, x2 = _real_pair("fmod", x1, x2)
    return bind("rem", x1, x2 if kind(x2) == "f" else pick(x2 == 0, 1, x2))


@fused()
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 % x2`, which has the sign of `x2`. An integer modulo zero is zero."""
    x1, x2 = _real_pair("remainder", x1, x2)
    rest = fmod(x1, x2)
    return pick(_overshoots(rest, x2), rest + x2, rest)


@fused()
def mod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Another name for `remainder`."""
    return remainder(x1, x2)


@fused()
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 // x2`, the quotient rounded down."""
    x1, x2 = _real_pair("floor_divide", x1, x2)
    if kind(x1) == "u":
        return bind("div", x1, x2)
    rest = bind("rem", x1, x2)
    if kind(x1) == "i":
        quotient = bind("div", x1, x2)
        return pick((rest != 0) & (sign(x1) != sign(x2)), quotient - 1, quotient)
    quotient = pick(x2 == 0, x1, x1 - rest) / x2
    return bind("rint", pick(_overshoots(rest, x2), quotient - 1, quotient))


@fused()
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """`x1 // x2` and `x1 % x2`."""
    return floor_divide(x1, x2), remainder(x1, x2)


def _rounding(name: str, doc: str) -> Callable[[ArrayLike], Array]:
    def function(x: ArrayLike) -> Array:
        x = operand(x, name)
        return x if x.dtype.kind in "biu" else bind(name, x)

    return named(function, name, doc)


floor = _rounding("floor", "Round down. Integers keep their dtype.")
ceil = _rounding("ceil", "Round up. Integers keep their dtype.")
trunc = _rounding("trunc", "Round towards zero. Integers keep their dtype.")


def on_parts(function: Callable[[Array], Array], x: Array) -> Array:
    """Apply a function of real numbers to `x`, or to both of its parts."""
    if x.dtype.kind != "c":
        return function(x)
    return bind("complex", function(bind("real", x)), function(bind("imag", x)))


def rint(x: ArrayLike, /) -> Array:
    """Round to the nearest whole float, and to the even one at a tie."""
    x = operand(x, "rint")
    if x.dtype.kind in "biu":
        return convert(x, operand(0.0, "rint").dtype)
    return on_parts(lambda part: bind("rint", part), x)


@fused("decimals")
def _round(x: Array, decimals: int) -> Array:
    def scaled(part: Array) -> Array:
        factor = 10.0**decimals
        rounded = bind("rint", convert(part, widened(part.dtype)) * factor) / factor
        return convert(rounded, part.dtype, part.weak_type)

    return on_parts(scaled, x)


def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Round to `decimals` places, and to the even digit at a tie.

    >>> round(jnp.array([0.5, 1.5, 2.26]))
    Array([0., 2., 2.], dtype=float32)
    """
    no_out(out, "round")
    a, decimals = operand(a, "round"), static_int(decimals, "the `decimals` of round")
    if a.dtype.kind == "b":
        raise ValueError("round needs numbers, but got bool.")
    if a.dtype.kind not in "iu":
        if decimals > math.log10(finfo(a.dtype).max):
            return a
        return _round(a, decimals) if decimals else rint(a)
    if decimals < 0:
        raise NotImplementedError("round does not support negative `decimals` on integers.")
    return a


around = alias("around", round)


@fused()
def clip(arr: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """Limit each element to lie between `min` and `max`, either of which may be None.

    >>> clip(jnp.arange(4), 1, 2)
    Array([1, 1, 2, 2], dtype=int32)
    """
    result: Any = operand(arr, "clip")
    given = [operand(x, "clip") for x in (min, max) if x is not None]
    refuse_complex("clip", result, *given, error=ValueError)
    result = result if min is None else maximum(min, result)
    return result if max is None else minimum(max, result)  # type: ignore[no-any-return]


def real(val: ArrayLike, /) -> Array:
    """The real part."""
    x = operand(val, "real")
    return bind("real", x) if x.dtype.kind == "c" else x


def imag(val: ArrayLike, /) -> Array:
    """The imaginary part, which is zero for real numbers."""
    x = operand(val, "imag")
    return bind("imag", x) if x.dtype.kind == "c" else zeros_of(x.aval)


def conjugate(x: ArrayLike, /) -> Array:
    """The complex conjugate."""
    x = operand(x, "conjugate")
    return bind("conj", x) if x.dtype.kind == "c" else x


conj = alias("conj", conjugate)


@fused("deg")
def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The direction of each complex number from the positive real axis, in radians or degrees."""
    z = inexact(z, "angle")
    radians = bind("atan2", imag(z), real(z))
    return radians * (180 / math.pi) if deg else radians
