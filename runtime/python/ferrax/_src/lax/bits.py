"""Changes of dtype, and operations on the bits of numbers."""

import numpy as np

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.array.conversion import to_cast
from ferrax._src.array.narrowing import check_integer
from ferrax._src.base import dtypes
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.shapes import convert, iota
from ferrax._src.base.sites import warn
from ferrax._src.base.types import ArrayLike, DType, DTypeLike
from ferrax._src.lax.basics import cast, check_kind, insert_axis, like, signed, unsigned
from ferrax._src.lax.common import narrow, pick, widen
from ferrax._src.lax.elementwise import pair
from ferrax._src.lax.solves import self_adjoint
from ferrax._src.transforms.fused import fused


def dtype(x: ArrayLike) -> DType:
    """The dtype that `x` has as an array."""
    return dtypes.canonicalize_dtype(dtypes.dtype_and_weakness(x)[0])


def convert_element_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """The same numbers in another dtype. Floats become integers by rounding towards zero."""
    target = dtypes.requested(new_dtype, "convert_element_type")
    if type(operand) is int:
        check_integer(operand, target, new_dtype)
        return cast(operand, target)
    x = to_cast(operand, new_dtype, "convert_element_type")
    if (x.dtype is dtypes.key) != (target is dtypes.key):
        raise ValueError(
            f"convert_element_type cannot convert {x.aval} to {target}.\n"
            "Fix: use random.key_data or random.wrap_key_data."
        )
    if x.dtype.kind == "c" and target.kind != "c":
        warn("converting to a real dtype drops imaginary parts.", np.exceptions.ComplexWarning)
    return convert(x, target)


def _read_as(x: Array, dtype: DType) -> Array:
    return bind("bitcast", x, dtype=dtype)


@fused("new_dtype")
def bitcast_convert_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """Read the bits of each element as another dtype. A narrower dtype adds a last axis for the
    pieces, lowest first, and a wider one consumes it.

    >>> lax.bitcast_convert_type(jnp.uint16(258), jnp.uint8)
    Array([2, 1], dtype=uint8)
    """
    x = _core.operand(operand, "bitcast_convert_type")
    target = dtypes.canonicalize_dtype(new_dtype)
    if x.dtype is target and target.kind in "bc":
        return bind("stop_gradient", convert(x, target))
    if dtypes.kind(target) not in "iuf":
        raise TypeError(f"bitcast_convert_type cannot read {x.dtype} as {target}.")
    if x.dtype.itemsize == target.itemsize:
        return _read_as(x, target)
    short, wide = sorted((unsigned(x.dtype), unsigned(target)), key=lambda dtype: dtype.itemsize)
    count, bits = wide.itemsize // short.itemsize, _read_as(x, unsigned(x.dtype))
    is_split = bits.dtype is wide
    if is_split:
        bits = insert_axis(bits, x.ndim)
    elif x.shape[-1:] != (count,):
        raise ValueError(f"reading {x.aval} as {target} needs a last axis of size {count}.")
    last = bits.ndim - 1
    shifts = iota(wide, (1,) * last + (count,), last) * (8 * short.itemsize)
    if is_split:
        return _read_as(convert(bits >> shifts, short), target)
    return _read_as(
        bind("reduce", convert(bits, wide) << shifts, combine="add", axes=[last]), target
    )


@fused()
def nextafter(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The float that comes next after `x1` in the direction of `x2`."""
    x, goal = pair("nextafter", x1, x2)
    check_kind("nextafter", x, "f", "floats")
    # Compared as integers, because arithmetic on floats takes subnormals for zeros.
    bits, goal_bits = _read_as(x, signed(x.dtype)), _read_as(goal, signed(x.dtype))
    magnitude = like(bits, np.iinfo(bits.dtype).max)
    size, goal_size = bits & magnitude, goal_bits & magnitude
    shrinks = (size > goal_size) | ((bits ^ goal_bits) < 0)
    stepped = pick(size == 0, (goal_bits ^ goal_size) | 1, pick(shrinks, bits - 1, bits + 1))
    arrived = (bits == goal_bits) | ((size | goal_size) == 0)
    result = _read_as(pick(arrived, goal_bits, stepped), x.dtype)
    result = pick((x != x) | (goal != goal), np.nan, result)
    return convert(result, x.dtype, x.weak_type and goal.weak_type)


@fused("exponent_bits", "mantissa_bits")
def reduce_precision(operand: ArrayLike, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round floats as a format with fewer bits would, keeping their dtype. What that format
    cannot hold becomes infinity or zero."""
    x = _core.operand(operand, "reduce_precision")
    check_kind("reduce_precision", x, "f", "floats")
    if exponent_bits < 1 or mantissa_bits < 0:
        raise ValueError("reduce_precision needs exponent_bits >= 1 and mantissa_bits >= 0.")
    return self_adjoint(lambda x: _round_bits(x, exponent_bits, mantissa_bits), x)


def _round_bits(x: Array, exponent_bits: int, mantissa_bits: int) -> Array:
    own = finfo(x.dtype)
    if x.dtype.itemsize == 1:
        # float8_e4m3fn has neither the usual bias nor an infinity.
        exponent_bits = exponent_bits if exponent_bits < own.nexp else 8
        return narrow(_round_bits(widen(x), exponent_bits, mantissa_bits), x)
    whole = _read_as(x, signed(x.dtype))
    size = whole & like(whole, np.iinfo(whole.dtype).max)
    sign = whole ^ size
    if (dropped := own.nmant - mantissa_bits) > 0:
        to_even = (size >> dropped) & 1
        size = (size + to_even + like(size, 2 ** (dropped - 1) - 1)) >> dropped << dropped
    if exponent_bits < own.nexp:
        exponent, reach = (size >> own.nmant) - (own.maxexp - 1), 2 ** (exponent_bits - 1) - 1
        infinity = like(size, (2**own.nexp - 1) << own.nmant)
        size = pick(exponent > reach, infinity, pick(exponent <= -reach, 0, size))
    return convert(pick(x != x, x, _read_as(size | sign, x.dtype)), x.dtype, x.weak_type)


@fused()
def mulhi(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The upper half of the full product of two integers."""
    a, b = pair("mulhi", x, y)
    check_kind("mulhi", a, "iu", "integers")
    half = 4 * a.dtype.itemsize
    mask = like(a, 2**half - 1)
    a_high, a_low, b_high, b_low = a >> half, a & mask, b >> half, b & mask
    middle = a_high * b_low + bind("shift_right_logical", a_low * b_low, like(a, half))
    other = a_low * b_high + (middle & mask)
    return a_high * b_high + (middle >> half) + (other >> half)
