"""Comparisons, tests of values, choosing by a condition, and operations on bits."""

import math
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from ferrax._core import Array, Ufunc, bind, operand, promote
from ferrax._src.array.conversion import to_array
from ferrax._src.base.shapes import convert, is_equal, zeros_of
from ferrax._src.base.strictness import check_ranks
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import BOOL, check_broadcast, kind, no_out, refuse_complex, truth
from ferrax._src.lax.elementwise import is_finite
from ferrax._src.numpy import reductions
from ferrax._src.numpy.arithmetic import imag
from ferrax._src.numpy.ufuncs import alias, binary, builtin, unary
from ferrax._src.transforms.fused import fused

__all__ = [
    "allclose", "array_equal", "array_equiv", "bitwise_and", "bitwise_count", "bitwise_invert",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "equal", "greater", "greater_equal", "invert", "isclose", "iscomplex", "isfinite", "isinf",
    "isnan", "isneginf", "isposinf", "isreal", "left_shift", "less", "less_equal", "logical_and",
    "logical_not", "logical_or", "logical_xor", "not_equal", "right_shift", "where",
]  # fmt: skip

equal = binary("equal", Ufunc("eq"), "`x1 == x2`, for each element.")
not_equal = binary("not_equal", Ufunc("ne"), "`x1 != x2`, for each element.")
less = binary("less", Ufunc("lt"), "`x1 < x2`, for each element.")
less_equal = binary("less_equal", Ufunc("le"), "`x1 <= x2`, for each element.")
greater = binary("greater", Ufunc("gt"), "`x1 > x2`, for each element.")
greater_equal = binary("greater_equal", Ufunc("ge"), "`x1 >= x2`, for each element.")

bitwise_and = builtin("bitwise_and", Ufunc("and"), "`x1 & x2`, on integers or bools.", -1)
bitwise_or = builtin("bitwise_or", Ufunc("or"), "`x1 | x2`, on integers or bools.", 0)
bitwise_xor = builtin("bitwise_xor", Ufunc("xor"), "`x1 ^ x2`, on integers or bools.", 0)
invert = unary("invert", Ufunc("not"), "`~x`: every bit flipped.")
left_shift = binary(
    "left_shift", Ufunc("shift_left", "numeric"), "`x1 << x2`. Bits that pass the top are lost."
)
_shift_signed = Ufunc("shift_right_arithmetic")
_shift_unsigned = Ufunc("shift_right_logical")


def right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 >> x2`, which keeps the sign of signed integers."""
    x1, x2 = promote("right_shift", x1, x2, to="numeric")
    return (_shift_unsigned if x1.dtype.kind == "u" else _shift_signed)(x1, x2)


bitwise_not = alias("bitwise_not", invert)
bitwise_invert = alias("bitwise_invert", invert)
bitwise_left_shift = alias("bitwise_left_shift", left_shift)
bitwise_right_shift = alias("bitwise_right_shift", right_shift)


@fused()
def bitwise_count(x: ArrayLike, /) -> Array:
    """The number of ones in the binary form of each absolute value."""
    (x,) = promote("bitwise_count", x, to="numeric")
    return convert(bind("population_count", abs(x)), np.dtype("uint8"))


def _logical(name: str, doc: str, identity: bool) -> Any:
    apply, function = Ufunc(name), f"logical_{name}"

    def call(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        return apply(truth(x1, function), truth(x2, function))

    return builtin(function, call, doc, identity)


logical_and = _logical("and", "Whether both elements are nonzero.", True)
logical_or = _logical("or", "Whether either element is nonzero.", False)
logical_xor = _logical("xor", "Whether exactly one of the two elements is nonzero.", False)


def logical_not(x: ArrayLike, /) -> Array:
    """Whether each element is zero."""
    return bind("not", truth(x, "logical_not"))


def _in_either_part(test: Callable[[Array], Array], x: Array) -> Array:
    if kind(x) == "c":
        return test(bind("real", x)) | test(bind("imag", x))
    return test(x) if kind(x) == "f" else zeros_of(x.aval.update(dtype=BOOL, weak_type=False))


def isnan(x: ArrayLike, /) -> Array:
    """Whether each element is NaN."""
    x = operand(x, "isnan")
    return x != x


@fused()
def isinf(x: ArrayLike, /) -> Array:
    """Whether each element is infinite, of either sign."""
    return _in_either_part(lambda part: abs(part) == math.inf, operand(x, "isinf"))


@fused()
def isfinite(x: ArrayLike, /) -> Array:
    """Whether each element is neither infinite nor NaN."""
    return ~_in_either_part(lambda part: ~is_finite(part), operand(x, "isfinite"))


def _is_infinity(function: str, x: ArrayLike, out: None, infinity: float) -> Array:
    no_out(out, function)
    x = operand(x, function)
    refuse_complex(function, x, error=ValueError)
    return _in_either_part(lambda part: part == infinity, x)


def isposinf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is positive infinity."""
    return _is_infinity("isposinf", x, out, math.inf)


def isneginf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is negative infinity."""
    return _is_infinity("isneginf", x, out, -math.inf)


def iscomplex(x: ArrayLike) -> Array:
    """Whether each element has an imaginary part that is not zero."""
    return imag(x) != 0


def isreal(x: ArrayLike) -> Array:
    """Whether the imaginary part of each element is zero."""
    return imag(x) == 0


@overload
def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /) -> Array: ...
@overload
def where(
    condition: ArrayLike, /, *, size: int | None = None, fill_value: Any = None
) -> tuple[Array, ...]: ...
def where(
    condition: ArrayLike,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Array | tuple[Array, ...]:
    """`x` where `condition` holds and `y` elsewhere. Without them it is `nonzero(condition)`.

    Both sides are computed, so a NaN in the derivative of either reaches the gradient.

    >>> where(jnp.arange(3) > 0, 1, -1).tolist()
    [-1, 1, 1]
    """
    if x is None and y is None:
        from ferrax._src.numpy.searching import nonzero

        return nonzero(condition, size=size, fill_value=fill_value)
    if x is None or y is None:
        raise TypeError("where takes both x and y, or neither.")
    if size is not None or fill_value is not None:
        raise ValueError("where takes `size` and `fill_value` only without x and y.")
    operands = truth(condition, "where"), *promote("where", x, y)
    try:
        return bind("select", *operands)
    except TypeError:
        check_broadcast("where", *operands, error=ValueError)
        raise


@fused("equal_nan")
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. Infinities are close only to themselves."""
    if kind(operand(a, "isclose")) == "K":
        return equal(a, b)
    check_ranks("isclose", a, b)
    a, b = promote("isclose", a, b, to="inexact")
    gap = abs(a - b)
    relative, absolute = (convert(operand(x, "isclose"), gap.dtype) for x in (rtol, atol))
    close = (a == b) | (isfinite(b) & (gap <= absolute + relative * abs(b)))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@fused("equal_nan")
def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:
    """Whether `isclose` holds for every element."""
    return reductions.all(isclose(a, b, rtol, atol, equal_nan))


@fused("equal_nan")
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether two arrays have the same shape and the same elements."""
    a1, a2 = to_array(a1, None, "array_equal"), to_array(a2, None, "array_equal")
    if a1.ndim != a2.ndim or not all(map(is_equal, a1.shape, a2.shape)):
        return operand(False, "array_equal")
    same = equal(a1, a2)
    return reductions.all(same | (isnan(a1) & isnan(a2)) if equal_nan else same)


@fused()
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Whether two arrays broadcast together and then have the same elements."""
    a1, a2 = to_array(a1, None, "array_equiv"), to_array(a2, None, "array_equiv")
    pairs = zip(reversed(a1.shape), reversed(a2.shape), strict=False)
    if not all(
        1 in pair or is_equal(*pair) or is_equal(pair[0], 1) or is_equal(pair[1], 1)
        for pair in pairs
    ):
        return operand(False, "array_equiv")
    return reductions.all(a1 == a2)
