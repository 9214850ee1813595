"""From a key to further keys and to random bits, by Threefry, in both of JAX's stream modes.

Every result is a function of its own position alone, so that a sampler fuses into one kernel.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ferrax import _core
from ferrax._core import Array, bind, bind_many
from ferrax._src.base import dtypes
from ferrax._src.base.config import option
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.shapes import broadcast, convert, iota, reshape
from ferrax._src.base.sites import warn
from ferrax._src.base.types import DType, Shape
from ferrax._src.lax.basics import UINT32, cast, insert_axis, like, unsigned
from ferrax._src.lax.common import FLOAT32, join, pick, widened
from ferrax._src.lax.layout import unstack

UINT64: DType = np.dtype("uint64")


def _word(x: Any) -> Array:
    return cast(x, UINT32)


def _positions(shape: Shape, words_each: float = 1) -> Array:
    """Row-major positions, as uint32 unless there are too many."""
    size = math.prod(shape)
    is_long = isinstance(size, int) and size * words_each >= 2**32 - 1
    if is_long and not option("threefry_partitionable"):
        raise NotImplementedError("threefry_partitionable=False supports under 2**32 words a key.")
    return reshape(iota(UINT64 if is_long else UINT32, (size,), 0), shape)


def _multiply_add(x: Array, factor: Array, term: Array) -> Array:
    """`x * factor + term`, in the shape of `x`. JAX's samples are rounded once here, and so is a
    term of a matrix product. Narrower floats are rounded twice."""
    if x.dtype.itemsize <= 2:
        return x * factor + term

    def pair(first: Array, second: Array) -> Array:
        columns = (reshape(broadcast(y, x.shape), (*x.shape, 1)) for y in (first, second))
        return bind("concatenate", *columns, axis=x.ndim)

    row = reshape(pair(term, x), (*x.shape, 1, 2))
    column = reshape(pair(cast(1, x.dtype), factor), (*x.shape, 2, 1))
    return reshape(bind("matmul", row, column), x.shape)


def _object_to_legacy(function: str) -> None:
    if (mode := option("legacy_prng_key")) == "allow" or function == "wrap_key_data":
        return
    message = (
        f"{function} got a legacy uint32 key, and jax_legacy_prng_key is {mode!r}.\n"
        "Fix: make keys with random.key(seed), or convert this one with random.wrap_key_data."
    )
    if mode == "error":
        raise ValueError(message)
    warn(message)


class Key(NamedTuple):
    """The two words of a key, or of each key in an array."""

    high: Array
    low: Array

    @staticmethod
    def of(keys: Any, function: str) -> "Key":
        """From typed keys, or from legacy ones: uint32 with a last axis of 2."""
        if hasattr(keys, "dtype"):
            keys = _core.operand(keys, function)
            if keys.dtype is dtypes.key:
                return Key(*bind_many("key_words", keys))
            if keys.dtype is UINT32 and keys.shape[-1:] == (2,):
                _object_to_legacy(function)
                return Key(*unstack(keys, -1))
        raise TypeError(
            f"{function} needs a random key, but got {getattr(keys, 'aval', type(keys).__name__)}."
            "\nFix: make one from a seed with random.key(seed), and pass it first."
        )

    @staticmethod
    def single(key: Any, function: str) -> "Key":
        words = Key.of(key, function)
        if words.high.ndim:
            raise ValueError(
                f"{function} accepts a single key, but got keys of shape {words.high.shape}.\n"
                "Fix: pick one, or map over them with vmap."
            )
        return words

    def typed(self) -> Array:
        return bind("make_key", *self)

    def data(self) -> Array:
        axis = self.high.ndim
        return join([insert_axis(word, axis) for word in self], axis)

    def in_form_of(self, key: Any) -> Array:
        return self.typed() if key.dtype is dtypes.key else self.data()

    def encrypt(self, high: Any, low: Any) -> "Key":
        return Key(*bind_many("threefry", *self, _word(high), _word(low)))

    def _at(self, position: Array) -> "Key":
        return self.encrypt(
            position >> like(position, 32) if position.dtype is UINT64 else 0, position
        )

    def _old_word(self, position: Array, count: int) -> Array:
        """Of `count` words, the old stream pairs each in the first half with one in the second."""
        half = _word((count + 1) // 2)
        first = pick(position < half, position, position - half)
        pair = self.encrypt(first, pick(first + half < _word(count), first + half, 0))
        return pick(position < half, *pair)

    def _child(self, position: Array, count: int) -> "Key":
        if option("threefry_partitionable"):
            return self._at(position)
        return Key(*(self._old_word(2 * position + part, 2 * count) for part in (0, 1)))

    def split(self, count: int = 2) -> list["Key"]:
        return [self._child(_word(position), count) for position in range(count)]

    def spawn(self, shape: Shape) -> "Key":
        """An array of new keys."""
        return self._child(_positions(shape, 2), math.prod(shape))

    def bits(self, shape: Shape, dtype: DType = UINT32) -> Array:
        width, size = 8 * dtype.itemsize, math.prod(shape)
        position = _positions(shape, 1 if option("threefry_partitionable") else max(width / 32, 1))
        if option("threefry_partitionable"):
            high, low = self._at(position)
            if width < 64:
                return convert(high ^ low, dtype)
        elif width == 64:
            high, low = self.encrypt(position, position + _word(size))
        else:
            shift = {8: 2, 16: 1, 32: 0}[width]
            word = self._old_word(position >> shift, (size * width + 31) // 32)
            return convert(word >> ((position * width) & 31) if shift else word, dtype)
        return (convert(high, dtype) << 32) | convert(low, dtype)

    def uniform(self, shape: Shape, dtype: DType) -> Array:
        """In [0, 1): random bits become the mantissa of a number in [1, 2)."""
        mantissa, whole = finfo(dtype).nmant, unsigned(dtype)
        drawn = np.dtype("uint8") if mantissa < 8 else whole
        bits = convert(self.bits(shape, drawn), whole) >> (8 * drawn.itemsize - mantissa)
        one = int(np.ones((), dtype).view(whole))
        return bind("bitcast", bits | like(bits, one), dtype=dtype) - 1

    def spare(self, shape: Shape, dtype: DType) -> Array:
        """In (0, 1) as `float32`, from bits that `uniform` leaves unused in up to 32 bits."""
        is_own = dtype is FLOAT32 or option("threefry_partitionable")
        # No other use of a key has this counter.
        word = (self if is_own else self.encrypt(2**32 - 1, 0)).bits(shape)
        count = 9 if dtype is FLOAT32 else 22 - finfo(dtype).nmant
        bits = word & (2**count - 1) if dtype is FLOAT32 else word >> (32 - count)
        return (convert(bits, FLOAT32) + 0.5) * 2.0**-count

    def fine(self, shape: Shape, dtype: DType) -> Array:
        """`uniform`, except that half floats go on with more digits, as `float32`."""
        u = convert(self.uniform(shape, dtype), widened(dtype))
        return u if u.dtype is dtype else u + self.spare(shape, dtype) * float(finfo(dtype).eps)

    def positive(self, shape: Shape, dtype: DType) -> Array:
        """`fine` for a logarithm. Zero stands for a whole step, and becomes its middle."""
        u = self.fine(shape, dtype)
        return bind("max", u, like(u, float(finfo(u.dtype).epsneg)))

    def between(self, shape: Shape, dtype: DType, least: Any, limit: Any) -> Array:
        least, limit = cast(least, dtype), cast(limit, dtype)
        # The halves of bounds that are too far apart have a finite difference.
        unit = pick(limit - least == math.inf, cast(2, dtype), cast(1, dtype))
        low, high = least / unit, limit / unit
        return bind("max", least, _multiply_add(self.uniform(shape, dtype), high - low, low) * unit)

    def symmetric(self, shape: Shape, dtype: DType) -> Array:
        """In (-1, 1)."""
        return self.uniform(shape, dtype) * 2 + (float(finfo(dtype).epsneg) - 1)

    def normal(self, shape: Shape, dtype: DType) -> Array:
        if dtypes.is_float8(dtype):
            # Its own four or eight steps would not even have a mean of zero.
            return convert(self.normal(shape, FLOAT32), dtype)
        if dtype.kind != "c":
            return math.sqrt(2) * bind("erf_inv", self.symmetric(shape, dtype))
        part = np.finfo(dtype).dtype
        return bind("complex", *(key.normal(shape, part) / math.sqrt(2) for key in self.split()))

    def exponential(self, shape: Shape, dtype: DType) -> Array:
        return -bind("log1p", -self.uniform(shape, dtype))

    def signs(self, shape: Shape, dtype: DType) -> Array:
        """-1 or 1."""
        heads = self.uniform(shape, dtypes.canonicalize_dtype(float)) < 0.5
        return pick(heads, cast(1, dtype), cast(-1, dtype))
