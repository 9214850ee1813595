"""Making keys, and deriving keys from keys."""

from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array
from ferrax._src.array.narrowing import takes_seeds, to_seed
from ferrax._src.base import dtypes
from ferrax._src.base.types import ArrayLike, DType, DTypeLike, ShapeSpec
from ferrax._src.lax.basics import UINT32, cast, check_kind
from ferrax._src.random.arguments import sample_shape
from ferrax._src.random.stream import Key
from ferrax._src.transforms.fused import fused

_GENERATOR = "threefry2x32"
_OTHER_GENERATORS = ("rbg", "unsafe_rbg", "threefry4x32", "philox2x32", "philox4x32")


def _check_generator(impl: Any, dtype: DTypeLike = None) -> None:
    if impl is not None and dtype is not None:
        raise ValueError("impl and dtype both name the generator.\nFix: pass only one.")
    chosen = dtype if impl is None else impl
    if chosen is not None and chosen is not dtypes.key and chosen != _GENERATOR:
        unknown = ValueError if isinstance(chosen, str) or impl is None else TypeError
        error = NotImplementedError if chosen in _OTHER_GENERATORS else unknown
        raise error(f"the generator {chosen!r} is not supported.\nFix: use {_GENERATOR!r}.")


@fused("function")
def _from_seed(seed: ArrayLike, function: str) -> Array:
    seed = _core.operand(seed, function)
    check_kind(function, seed, "iu", "an integer for a seed")
    if seed.ndim:
        raise TypeError(
            f"{function} needs a scalar seed, not {seed.aval}.\nFix: use vmap for many."
        )
    words = Key(cast(seed >> 32 if seed.dtype.itemsize == 8 else 0, UINT32), cast(seed, UINT32))
    return words.typed() if function == "key" else words.data()


@takes_seeds
def key(seed: ArrayLike, *, impl: str | None = None, dtype: DTypeLike = None) -> Array:
    """A random key from an integer. The same key always gives the same samples, so use each
    once, and `split` it for more.

    >>> fx.random.key_data(fx.random.key(7))
    Array([0, 7], dtype=uint32)
    """
    _check_generator(impl, dtype)
    return _from_seed(to_seed(seed), "key")


@takes_seeds
def PRNGKey(seed: ArrayLike, *, impl: str | None = None) -> Array:
    """As `key`, in the legacy form of two uint32 words, which every sampler also accepts."""
    _check_generator(impl)
    return _from_seed(to_seed(seed), "PRNGKey")


@fused()
def key_data(keys: ArrayLike) -> Array:
    """The two uint32 words of each key, on a new last axis."""
    return Key.of(keys, "key_data").data()


@fused("impl", "dtype")
def wrap_key_data(
    key_bits_array: ArrayLike, *, impl: str | None = None, dtype: DTypeLike = None
) -> Array:
    """The keys whose `key_data` this is."""
    _check_generator(impl, dtype)
    return Key.of(key_bits_array, "wrap_key_data").typed()


def key_impl(keys: ArrayLike) -> str:
    """The name of the generator behind these keys."""
    Key.of(keys, "key_impl")
    return _GENERATOR


def key_dtype(impl_spec: Any = None) -> DType:
    """The dtype of keys."""
    _check_generator(impl_spec)
    return dtypes.key


def clone(key: ArrayLike) -> Array:
    """The same key, as a way to say that it is used twice on purpose."""
    return _core.operand(key, "clone")


@fused("num")
def split(key: ArrayLike, num: ShapeSpec = 2) -> Array:
    """`num` new keys, or an array of them of that shape, which are independent of each other."""
    return Key.single(key, "split").spawn(sample_shape("split", num)).in_form_of(key)


@fused()
def _fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    words, data = Key.single(key, "fold_in"), _core.operand(data, "fold_in")
    if data.ndim:
        raise TypeError(f"fold_in needs a scalar, not {data.aval}.\nFix: use vmap for many.")
    return words.encrypt(0, data).in_form_of(key)


@takes_seeds
def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key from a key and a 32-bit integer, such as the number of a step."""
    if type(data) is int and not 0 <= data < 2**31:
        data = np.uint32(data)
    return _fold_in(key, to_seed(data))
