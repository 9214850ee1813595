"""Counts that do not fit their dtype."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrax._core import Array, Symbol, Value
from ferrax._src.base.config import enable_x64
from ferrax._src.base.shapes import convert
from ferrax._src.base.types import DType
from ferrax._src.lax.common import FLOAT32, pick
from ferrax._src.numpy import reductions

Counts = tuple[Array, Array]
"""Samples, and the largest finite one before it was converted."""


def to_counts(samples: Array, dtype: DType) -> Counts:
    with enable_x64(True):
        largest = reductions.max(pick(samples < math.inf, samples, 0), initial=0)
        return convert(samples, dtype), convert(largest, FLOAT32)


def checked(function: str, counts: Counts, mean: Callable[[], Any]) -> Array:
    """Refuses counts that their dtype cannot hold. While they are traced, only `mean` can tell."""
    samples, largest = counts
    if samples.dtype.kind not in "iu":
        return samples
    most = int(np.iinfo(samples.dtype).max)
    if (size := float(largest) if isinstance(largest, Value) else mean()) > most:
        raise OverflowError(
            f"{function} gives counts of {size:.3g}, and {samples.dtype} ends at {most}.\n"
            "Fix: ask for a wider dtype. For int64, enable x64."
        )
    return samples


def known(parameter: Any) -> NDArray[Any]:
    """The positive, finite values of a parameter, or none if it is traced."""
    values = np.asarray(() if isinstance(parameter, Symbol) else parameter, np.float64)
    return values[(values > 0) & (values < math.inf)]
