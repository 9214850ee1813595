"""The representation of numbers: signs, exponents, bytes, bits and divisors."""

import math

import numpy as np

from ferrax._core import Array, bind, operand, promote
from ferrax._src.base import dtypes
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.shapes import convert, reshape
from ferrax._src.base.strictness import check_ranks
from ferrax._src.base.types import ArrayLike, DType, DTypeLike
from ferrax._src.lax import bits as lax_bits
from ferrax._src.lax.basics import signed
from ferrax._src.lax.common import (
    BOOL,
    INT32,
    axis_or_flat,
    filled,
    inexact,
    join,
    kind,
    limits,
    no_out,
    pick,
    positions,
    real_dtype,
    refuse_complex,
    widened,
)
from ferrax._src.numpy import arithmetic, reductions
from ferrax._src.numpy.joining import stack
from ferrax._src.numpy.logic import isfinite
from ferrax._src.numpy.shaping import broadcast_arrays, moveaxis
from ferrax._src.transforms.control_flow import while_loop
from ferrax._src.transforms.fused import fused

__all__ = [
    "copysign", "frexp", "gcd", "lcm", "ldexp", "modf", "nextafter", "packbits", "signbit",
    "spacing", "unpackbits",
]  # fmt: skip

_BYTE: DType = np.dtype("uint8")


@fused()
def signbit(x: ArrayLike, /) -> Array:
    """Whether the sign bit is set, as it is for negative numbers and for -0.0."""
    x = operand(x, "signbit")
    refuse_complex("signbit", x, error=ValueError)
    return (bind("bitcast", x, dtype=signed(x.dtype)) if kind(x) == "f" else x) < 0


@fused()
def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The magnitude of `x1` with the sign of `x2`."""
    check_ranks("copysign", x1, x2)
    x1, x2 = promote("copysign", x1, x2, to="inexact")
    refuse_complex("copysign", x1)
    return pick(signbit(x2), -abs(x1), abs(x1))


@fused()
def nextafter(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The float that comes next after `x` in the direction of `y`."""
    check_ranks("nextafter", x, y)
    return lax_bits.nextafter(*broadcast_arrays(*promote("nextafter", x, y, to="inexact")))


@fused()
def spacing(x: ArrayLike, /) -> Array:
    """The step from each float to the next one further from zero."""
    x = inexact(x, "spacing")
    refuse_complex("spacing", x, error=ValueError)
    if x.dtype == np.float16:
        return nextafter(x, math.inf) - x  # As in NumPy, this one is always upwards.
    far = limits(x.dtype)[1]
    step = pick(abs(x) == far, math.nan, nextafter(x, copysign(far, x)) - x)
    # The subtraction flushes a subnormal step to zero.
    return pick(step == 0, nextafter(copysign(0, x), copysign(1, x)), step)


def _power_of_two(exponent: Array, dtype: DType) -> Array:
    """Exact, for the exponents of normal numbers."""
    info = finfo(dtype)
    biased = convert(exponent + (info.maxexp - 1), signed(dtype))
    return bind("bitcast", biased << info.nmant, dtype=dtype)


@fused()
def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * 2 ** x2` for integers `x2`, exactly."""
    x, exponent = inexact(x1, "ldexp"), operand(x2, "ldexp")
    if kind(x) == "c" or kind(exponent) in "fc":
        raise ValueError(
            f"ldexp needs real numbers and integers, but got {x.dtype}, {exponent.dtype}."
        )
    working = widened(x.dtype)
    reach = 3 * -finfo(working).minexp
    exponent = exponent if exponent.dtype.itemsize >= 4 else convert(exponent, INT32)
    exponent = convert(arithmetic.clip(exponent, -reach * (kind(exponent) == "i"), reach), INT32)
    # Three factors, because the whole power may overflow where the product does not.
    result = convert(x, working)
    for offset in range(3):
        result = result * _power_of_two((exponent + offset) // 3, working)
    return convert(result, x.dtype)


@fused()
def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """A fraction of magnitude from 0.5 up to 1, and the power of two that scales it to `x`."""
    x = inexact(x, "frexp")
    refuse_complex("frexp", x)
    wide = convert(x, widened(x.dtype))
    info = finfo(wide.dtype)
    biased = convert(bind("bitcast", abs(wide), dtype=signed(wide.dtype)) >> info.nmant, INT32)
    exponent = pick(isfinite(wide) & (wide != 0), biased - (info.maxexp - 2), 0)
    return ldexp(x, -exponent), exponent


@fused()
def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """The fractional part and the whole part, both with the sign of `x`."""
    no_out(out, "modf")
    x = inexact(x, "modf")
    whole = bind("trunc", x)
    return x - whole, whole


@fused()
def gcd(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greatest common divisor of each pair of integers."""
    pair = broadcast_arrays(*promote("gcd", x1, x2))
    if kind(pair[0]) not in "iu":
        raise ValueError(f"gcd and lcm need integers, but got {pair[0].dtype}.")

    def step(pair: list[Array]) -> list[Array]:
        a, b = pair
        return [pick(b == 0, a, b), arithmetic.fmod(a, b)]

    return arithmetic.absolute(while_loop(lambda pair: reductions.any(pair[1]), step, pair)[0])


@fused()
def lcm(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The least common multiple of each pair of integers."""
    check_ranks("lcm", x1, x2)
    x1, x2 = promote("lcm", x1, x2)
    divisor = gcd(x1, x2)
    return pick(divisor == 0, 0, abs(x1) * (abs(x2) // divisor))


def _shifts(bitorder: str) -> Array:
    if bitorder not in ("big", "little"):
        raise ValueError(f'the bit order must be "big" or "little", but got {bitorder!r}.')
    return positions(8, _BYTE)[:: 1 if bitorder == "little" else -1]


@fused("axis", "bitorder")
def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    """Pack eight elements along `axis` into each byte, with a 1 for those that are not zero."""
    x, axis = axis_or_flat(operand(a, "packbits"), axis)
    if kind(x) not in "biu":
        raise TypeError(f"packbits needs integers or bools, but got {x.dtype}.")
    flags = moveaxis(convert(x != 0, _BYTE), axis, -1)
    *batch, size = flags.shape
    flags = join([flags, filled((*batch, -size % 8), 0, _BYTE)], len(batch))
    octets = reshape(flags, (*batch, -(-size // 8), 8)) << _shifts(bitorder)
    return moveaxis(reductions.sum(octets, -1, _BYTE), -1, axis)


@fused("axis", "count", "bitorder")
def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    """Spread each byte into eight along `axis`, cut or padded to `count`."""
    x, axis = axis_or_flat(operand(a, "unpackbits"), axis)
    if x.dtype != _BYTE:
        raise TypeError(f"unpackbits needs uint8, but got {x.dtype}.")
    x = moveaxis(x, axis, -1)
    *batch, size = x.shape
    flags = reshape((x[..., None] >> _shifts(bitorder)) & 1, (*batch, 8 * size))
    padding = filled((*batch, max((count or 0) - 8 * size, 0)), 0, _BYTE)
    return moveaxis(join([flags, padding], len(batch))[..., :count], -1, axis)


@fused("dtype", "type")
def view(x: Array, dtype: DTypeLike = None, type: None = None) -> Array:
    """The same bytes read as `dtype`. The last axis grows or shrinks to fit."""
    if type is not None:
        raise NotImplementedError("view does not support `type`.")
    target = dtypes.requested(dtype, "view", x.dtype)
    if target == x.dtype:
        return x
    if x.ndim == 0 and x.dtype.itemsize == target.itemsize:
        return view(x[None], target)[0]
    if x.ndim == 0 or x.shape[-1] * x.dtype.itemsize % target.itemsize:
        raise ValueError(f"view cannot divide the last axis of {x.aval} into {target} elements.")
    *batch, size = x.shape
    if kind(x) == "c":
        return view(reshape(stack([x.real, x.imag], -1), (*batch, 2 * size)), target)
    if target.kind == "c":
        parts = view(x, real_dtype(target))
        return bind("complex", parts[..., ::2], parts[..., 1::2])
    if BOOL in (x.dtype, target):
        return view(convert(x, _BYTE), target) if x.dtype == BOOL else view(x, _BYTE) != 0
    size = size * x.dtype.itemsize // target.itemsize
    if target.itemsize > x.dtype.itemsize:
        x = reshape(x, (*batch, size, target.itemsize // x.dtype.itemsize))
    return reshape(lax_bits.bitcast_convert_type(x, target), (*batch, size))


@fused()
def byteswap(x: Array) -> Array:
    """Each number with its bytes in the opposite order."""

    def swapped(part: Array) -> Array:
        return view(view(part[..., None], _BYTE)[..., ::-1], part.dtype)[..., 0]

    return arithmetic.on_parts(swapped, x)
