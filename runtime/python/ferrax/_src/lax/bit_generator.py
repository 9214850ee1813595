"""XLA's own generators of random numbers, which take no keys of `random`."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, ShapedArray, bind, bind_many
from ferrax._src.array.placement import laid_out
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import convert, reshape, to_shape
from ferrax._src.base.types import ArrayLike, DType, DTypeLike, Shape
from ferrax._src.lax.basics import UINT32, check_kind, like
from ferrax._src.lax.bits import bitcast_convert_type, nextafter
from ferrax._src.lax.common import flat, part, positions, resized, stacked, widened
from ferrax._src.transforms.callbacks import io_callback
from ferrax._src.transforms.fused import fused


class RandomAlgorithm(enum.IntEnum):
    """The generator for `rng_bit_generator`. The default is Threefry, and Philox is refused."""

    RNG_DEFAULT = 0
    RNG_THREE_FRY = 1
    RNG_PHILOX = 2

    def __str__(self) -> str:
        return self.name


def _advanced(low: Array, high: Array, steps: Array) -> tuple[Array, Array]:
    """Adds to a 64-bit counter."""
    moved = low + steps
    return moved, high + convert(moved < low, UINT32)


@fused("shape", "dtype")
def _generate(state: Array, shape: Shape, dtype: DType) -> tuple[Array, Array]:
    first, second, low, high = flat(bitcast_convert_type(state, UINT32))
    # A count gives two words. Narrow elements share it in pairs along an axis: as in XLA, the
    # first of even size, or else the longest.
    sizes, is_wide = shape or (1,), dtype.itemsize == 8
    even = [axis for axis, size in enumerate(sizes) if size % 2 == 0]
    axis = even[0] if even else sizes.index(max(sizes))
    counted = sizes if is_wide else resized(sizes, axis, (sizes[axis] + 1) // 2)
    if (count := math.prod(counted)) >= 2**32:
        raise OverflowError(f"rng_bit_generator cannot fill the shape {shape} in one call.")
    counters = _advanced(low, high, reshape(positions(count, UINT32), counted))
    words = bind_many("threefry", first, second, *counters)
    if is_wide:
        bits = bitcast_convert_type(stacked(words, -1), dtype)
    else:
        pairs = reshape(stacked(words, axis + 1), resized(sizes, axis, 2 * counted[axis]))
        bits = convert(part(pairs, axis, 0, sizes[axis]), dtype)
    new = stacked([first, second, *_advanced(low, high, like(low, count))], 0)
    new = new if state.dtype == UINT32 else bitcast_convert_type(reshape(new, (2, 2)), state.dtype)
    return new, reshape(bits, shape)


def rng_bit_generator(
    key: ArrayLike,
    shape: Sequence[int],
    dtype: DTypeLike = "uint32",
    algorithm: RandomAlgorithm = RandomAlgorithm.RNG_DEFAULT,
    *,
    out_sharding: Any = None,
) -> tuple[Array, Array]:
    """The next state, and unsigned integers of random bits. The state `key` is four `uint32` or
    two `uint64`. For most purposes `random.bits` is simpler."""
    name = "rng_bit_generator"
    if RandomAlgorithm(algorithm) is RandomAlgorithm.RNG_PHILOX:
        raise NotImplementedError(f"{name} does not support RNG_PHILOX.\nFix: use RNG_THREE_FRY.")
    state, target = _core.operand(key, name), dtypes.requested(dtype, name)
    if (state.dtype.name, state.shape) not in (("uint32", (4,)), ("uint64", (2,))):
        raise TypeError(f"{name} needs a key of uint32[4] or uint64[2], but got {state.aval}.")
    if target.kind != "u":
        raise TypeError(f"{name} gives unsigned integers, not {target}.")
    state, bits = _generate(state, to_shape(shape, name), target)
    return state, laid_out(bits, out_sharding)


def _draw(shape: Shape, dtype: DType, low: Array, high: Array) -> np.ndarray:
    """Integers between the bounds, or floats from 0 up to 1."""
    generator = np.random.default_rng()
    if dtype.kind == "f":
        return generator.random(shape, dtype)
    return generator.integers(int(low), max(int(high), int(low) + 1), shape, dtype)


def rng_uniform(a: ArrayLike, b: ArrayLike, shape: Sequence[int]) -> Array:
    """Uniform numbers from the scalar `a` up to but excluding `b`. They differ in every call, under
    `jit` too, and there is no seed. `random.uniform` is repeatable."""
    name = "rng_uniform"
    low, high, shape = _core.operand(a, name), _core.operand(b, name), to_shape(shape, name)
    if low.dtype != high.dtype or low.ndim or high.ndim:
        raise ValueError(f"{name} needs scalars of one dtype, but got {low.aval} and {high.aval}.")
    check_kind(name, low, "iuf", "integers or floats")
    dtype, bounds = widened(low.dtype), [bind("stop_gradient", x) for x in (low, high)]
    drawn = io_callback(functools.partial(_draw, shape, dtype), ShapedArray(shape, dtype), *bounds)
    if dtype.kind == "f":
        drawn = convert(convert(low, dtype) * (1 - drawn) + convert(high, dtype) * drawn, low.dtype)
        # Rounding may reach either side of the range.
        drawn = bind("max", bind("min", drawn, nextafter(high, low)), low)
    return convert(drawn, low.dtype, low.weak_type and high.weak_type)
