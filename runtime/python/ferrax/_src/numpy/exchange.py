"""Reading and writing arrays as bytes, text and files. NumPy does the encoding."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy import (
    array_repr,
    array_str,
    get_printoptions,
    printoptions,
    save,
    savez,
    set_printoptions,
)

from ferrax._core import Array
from ferrax._src.array.conversion import asarray
from ferrax._src.base import dtypes
from ferrax._src.base.types import DTypeLike

__all__ = [
    "array_repr", "array_str", "frombuffer", "fromfile", "fromiter", "fromstring",
    "get_printoptions", "load", "printoptions", "save", "savez", "set_printoptions",
]  # fmt: skip


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """The array in a `.npy` file. Anything else comes back as `numpy.load` gives it."""
    loaded = np.load(file, *args, **kwargs)
    if not isinstance(loaded, np.ndarray):
        return loaded
    # The format has no name for bfloat16, so `save` wrote it as pairs of bytes.
    loaded = loaded.view(dtypes.from_name("bfloat16")) if loaded.dtype == "V2" else loaded
    return asarray(loaded) if dtypes.kind(loaded.dtype) in "biufc" else loaded


def frombuffer(buffer: Any, dtype: DTypeLike = float, count: int = -1, offset: int = 0) -> Array:
    """A vector copied from raw bytes, of `count` elements after the first `offset` bytes."""
    return asarray(np.frombuffer(buffer, dtype, count, offset))


def fromstring(string: str, dtype: DTypeLike = float, count: int = -1, *, sep: str) -> Array:
    """A vector of the numbers in a text, which `sep` separates."""
    return asarray(np.fromstring(string, dtype, count, sep=sep))


def fromfile(
    file: Any, dtype: DTypeLike = float, count: int = -1, sep: str = "", offset: int = 0
) -> Array:
    """A vector of the raw bytes in a file, or with `sep` of the numbers in its text.

    Under jit the file is read only while tracing."""
    return asarray(np.fromfile(file, dtype, count, sep, offset))


def fromiter(iter: Iterable[Any], dtype: DTypeLike, count: int = -1) -> Array:
    """A vector of the numbers that an iterable gives. Under jit it is read only while tracing."""
    return asarray(np.fromiter(iter, dtype, count))
