"""Operations on each element. Unlike those of `ferrax.numpy`, they promote no dtypes or ranks."""

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

from ferrax._core import Array, bind, operand
from ferrax._src.base import dtypes
from ferrax._src.base.types import ArrayLike, DTypeLike
from ferrax._src.lax.basics import cast, check_kind, check_same_dtype, like
from ferrax._src.lax.common import BOOL, named, pick, power_of_integers, with_slopes
from ferrax._src.lax.options import AccuracyMode, RoundingMethod, Tolerance, check_accuracy
from ferrax._src.transforms.fused import fused

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_not", "bitwise_or", "bitwise_xor", "cbrt", "ceil", "clamp", "clz", "complex", "conj",
    "cos", "cosh", "div", "eq", "erf", "erf_inv", "erfc", "exp", "exp2", "expm1", "floor", "ge",
    "gt", "imag", "integer_pow", "is_finite", "le", "lgamma", "log", "log1p", "logistic", "lt",
    "max", "min", "mul", "ne", "neg", "population_count", "pow", "real", "reciprocal", "rem",
    "round", "rsqrt", "select", "select_n", "shift_left", "shift_right_arithmetic",
    "shift_right_logical", "sign", "sin", "sinh", "sqrt", "square", "sub", "tan", "tanh",
]  # fmt: skip

Accuracy = AccuracyMode | Tolerance | None


class Unary(Protocol):
    def __call__(self, x: ArrayLike) -> Array: ...


class Approximated(Protocol):
    def __call__(self, x: ArrayLike, *, accuracy: Accuracy = None) -> Array: ...


class Binary(Protocol):
    def __call__(self, x: ArrayLike, y: ArrayLike) -> Array: ...


def _unary(name: str, doc: str, primitive: str = "") -> Unary:
    def function(x: ArrayLike) -> Array:
        return bind(primitive or name, x)

    return named(function, name, doc, "ferrax.lax")


def _approximated(
    name: str, doc: str, slope: Callable[[Array], Array] | None = None
) -> Approximated:
    """`slope` works from the operand. The usual one works from the result, which is quicker, but
    cancels where the function levels off."""
    careful = slope and with_slopes(functools.partial(bind, name), lambda _, x: [slope(x)])

    def function(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
        check_accuracy(name, accuracy)
        if careful and accuracy is AccuracyMode.HIGHEST:
            return careful(operand(x, name))
        return bind(name, x)

    return named(function, name, doc, "ferrax.lax")


def _logistic_slope(x: Array) -> Array:
    return bind("logistic", x) * bind("logistic", -x)


def pair(function: str, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    """Two operands of one dtype, and of one rank unless either is a scalar."""
    a, b = operand(x, function), operand(y, function)
    if a.dtype is not b.dtype:
        check_same_dtype(function, a, b)
    if a.ndim != b.ndim and a.ndim and b.ndim:
        raise TypeError(
            f"lax.{function} needs arrays of one rank, but got shapes {a.shape} and {b.shape}.\n"
            "Fix: insert axes, as in x[None], or use ferrax.numpy, which broadcasts."
        )
    return a, b


def _binary(name: str, doc: str, primitive: str = "") -> Binary:
    def function(x: ArrayLike, y: ArrayLike) -> Array:
        return bind(primitive or name, *pair(name, x, y))

    return named(function, name, doc, "ferrax.lax")


def _ordering(name: str, doc: str) -> Binary:
    def function(x: ArrayLike, y: ArrayLike) -> Array:
        a, b = pair(name, x, y)
        if a.dtype.kind == "c":
            raise TypeError(
                f"lax.{name} needs real numbers, but got {a.dtype}.\n"
                "Fix: use ferrax.numpy, which orders them by their real parts first."
            )
        return bind(name, a, b)

    return named(function, name, doc, "ferrax.lax")


abs = _unary("abs", "The magnitude of each element, which for a complex number is real.")
acos = _unary("acos", "The inverse cosine, in radians.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
asin = _unary("asin", "The inverse sine, in radians.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
atan = _unary("atan", "The inverse tangent, in radians.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")
bitwise_not = _unary("bitwise_not", "Flip every bit of an integer or a bool.", "not")
ceil = _unary("ceil", "Round floats up to whole numbers.")
clz = _unary("clz", "Count the zero bits that come before an integer's highest one bit.")
cosh = _unary("cosh", "The hyperbolic cosine.")
erf = _unary("erf", "The error function.")
erf_inv = _unary("erf_inv", "The inverse of the error function.")
erfc = _unary("erfc", "`1 - erf(x)`, accurate where it is tiny.")
floor = _unary("floor", "Round floats down to whole numbers.")
imag = _unary("imag", "The imaginary part of complex numbers.")
lgamma = _unary("lgamma", "The logarithm of the magnitude of the gamma function.")
neg = _unary("neg", "`-x`.")
population_count = _unary("population_count", "Count the one bits of each integer.")
real = _unary("real", "The real part of complex numbers.")
sign = _unary("sign", "-1, 0 or 1 for a real number, and `x / abs(x)` for a complex one.")
sinh = _unary("sinh", "The hyperbolic sine.")

cbrt = _approximated("cbrt", "The real cube root.")
cos = _approximated("cos", "The cosine of angles in radians.")
exp = _approximated("exp", "`e ** x`.")
expm1 = _approximated("expm1", "`exp(x) - 1`, accurate near zero.", exp)
log = _approximated("log", "The natural logarithm.")
log1p = _approximated("log1p", "`log(1 + x)`, accurate near zero.")
logistic = _approximated("logistic", "The sigmoid `1 / (1 + exp(-x))`.", _logistic_slope)
rsqrt = _approximated("rsqrt", "`1 / sqrt(x)`.")
sin = _approximated("sin", "The sine of angles in radians.")
sqrt = _approximated("sqrt", "The square root.")
tan = _approximated("tan", "The tangent of angles in radians.")
tanh = _approximated("tanh", "The hyperbolic tangent.", lambda x: 4 * _logistic_slope(2 * x))

add = _binary("add", "`x + y`.")
bitwise_and = _binary("bitwise_and", "`x & y`, on integers or bools.", "and")
bitwise_or = _binary("bitwise_or", "`x | y`, on integers or bools.", "or")
bitwise_xor = _binary("bitwise_xor", "`x ^ y`, on integers or bools.", "xor")
complex = _binary("complex", "The complex numbers `x + 1j * y`, from two arrays of floats.")
div = _binary("div", "`x / y`. Integers stay integers, and round towards zero.")
eq = _binary("eq", "`x == y`.")
ge = _ordering("ge", "`x >= y`.")
gt = _ordering("gt", "`x > y`.")
le = _ordering("le", "`x <= y`.")
lt = _ordering("lt", "`x < y`.")
max = _binary("max", "The greater of each pair, or NaN if either is.")
min = _binary("min", "The lesser of each pair, or NaN if either is.")
ne = _binary("ne", "`x != y`.")
rem = _binary("rem", "The remainder of `x / y`, with the sign of `x`.")
shift_left = _binary("shift_left", "Move the bits of `x` up by `y` places.")
shift_right_arithmetic = _binary(
    "shift_right_arithmetic", "Move the bits of `x` down by `y` places, repeating the highest."
)
shift_right_logical = _binary(
    "shift_right_logical", "Move the bits of `x` down by `y` places, filling with zeros."
)
sub = _binary("sub", "`x - y`.")


@fused()
def _complex_atan2(x: Array, y: Array) -> Array:
    return bind("log", (y + 1j * x) / bind("sqrt", x * x + y * y)) * -1j


def atan2(x: ArrayLike, y: ArrayLike) -> Array:
    """The angle of the point whose height is `x` and whose abscissa is `y`."""
    a, b = pair("atan2", x, y)
    return _complex_atan2(a, b) if a.dtype.kind == "c" else bind("atan2", a, b)


def mul(x: ArrayLike, y: ArrayLike, *, out_dtype: DTypeLike = None) -> Array:
    """`x * y`, computed in `out_dtype` if that is given."""
    if out_dtype is None:
        return bind("mul", *pair("mul", x, y))
    dtype = dtypes.requested(out_dtype, "mul")
    return mul(cast(x, dtype), cast(y, dtype))


def pow(x: ArrayLike, y: ArrayLike) -> Array:
    """`x ** y` for floats or complex numbers. `y` has the dtype of `x`, or is an integer."""
    base, exponent = operand(x, "pow"), operand(y, "pow")
    check_kind("lax.pow", base, "fc", "a float or complex base")
    if dtypes.kind(exponent.dtype) in "iu":
        return power_of_integers(base, exponent)
    return bind("pow", *pair("pow", base, exponent))


def integer_pow(x: ArrayLike, y: int) -> Array:
    """`x ** y` for a fixed integer `y`, by repeated multiplication."""
    return bind("integer_pow", x, exponent=y)


def square(x: ArrayLike) -> Array:
    """`x * x`."""
    return integer_pow(x, 2)


def reciprocal(x: ArrayLike) -> Array:
    """`1 / x`."""
    return integer_pow(x, -1)


def exp2(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`2 ** x`."""
    check_accuracy("exp2", accuracy)
    x = operand(x, "exp2")
    check_kind("exp2", x, "fc", "floats or complex numbers")
    return bind("pow", like(x, 2), x)


def conj(x: ArrayLike) -> Array:
    """The complex conjugate. Real floats become complex."""
    x = operand(x, "conj")
    return bind("conj", x) if x.dtype.kind == "c" else bind("complex", x, like(x, 0))


@fused()
def is_finite(x: ArrayLike) -> Array:
    """Whether each float is neither infinite nor NaN."""
    x = operand(x, "is_finite")
    check_kind("is_finite", x, "f", "floats")
    return x == x if dtypes.lacks_infinity(x.dtype) else bind("abs", x) < math.inf


@fused("rounding_method")
def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """Round floats to the nearest whole number. By default halves go away from zero.

    >>> lax.round(jnp.array([0.5, 1.5, -2.5]))
    Array([ 1.,  2., -3.], dtype=float32)
    """
    x = operand(x, "round")
    if RoundingMethod(rounding_method) is RoundingMethod.TO_NEAREST_EVEN:
        return bind("rint", x)
    whole = bind("trunc", x)
    return pick(bind("abs", x - whole) >= 0.5, whole + bind("sign", x), whole)


def _check_scalar_or_like(function: str, name: str, x: Array, model: Array) -> None:
    if x.ndim and x.shape != model.shape:
        raise TypeError(
            f"{function} needs `{name}` to be a scalar or of shape {model.shape}, not {x.shape}."
        )


@fused()
def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x` moved into the range from `min` to `max`. At a bound itself the slope is zero."""
    low, x, high = (operand(value, "clamp") for value in (min, x, max))
    check_same_dtype("clamp", low, x, high)
    _check_scalar_or_like("clamp", "min", low, x)
    _check_scalar_or_like("clamp", "max", high, x)
    value = bind("stop_gradient", bind("min", bind("max", x, low), high))
    value = pick((low > x) & (low < high), low, pick(high < x, high, value))
    return pick((x > low) & (x < high), x, value)


def _cases(function: str, which: Array, cases: tuple[Any, ...]) -> list[Array]:
    arrays = [operand(case, function) for case in cases]
    check_same_dtype(function, *arrays)
    if any(case.shape != arrays[0].shape for case in arrays):
        shapes = [case.shape for case in arrays]
        raise TypeError(f"{function} needs cases of one shape, but got {shapes}.")
    _check_scalar_or_like(function, "which", which, arrays[0])
    return arrays


def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """`on_true` where `pred` holds, and `on_false` elsewhere. Both have one shape and dtype."""
    pred = operand(pred, "select")
    check_kind("select", pred, "biu", "a predicate of bools")
    cases = _cases("select", pred, (on_true, on_false))
    return bind("select", pred if pred.dtype is BOOL else pred > 0, *cases)


@fused()
def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """For each element, the case that `which` numbers. False counts as 0, and True as 1.

    >>> lax.select_n(jnp.array([2, 0]), jnp.zeros(2), jnp.ones(2), jnp.full(2, 5.0))
    Array([5., 0.], dtype=float32)
    """
    if not cases:
        raise ValueError("select_n needs at least one case.")
    which = operand(which, "select_n")
    check_kind("select_n", which, "biu" if len(cases) <= 2 else "iu", "integers to choose by")
    result, *others = _cases("select_n", which, cases)
    for number, case in enumerate(others):
        result = bind("select", which > number, case, result)
    return result
