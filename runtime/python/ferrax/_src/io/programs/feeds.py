"""Making arrays of what a Program is fed, and checking them by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, ShapedArray
from ferrax._src.array.abstract import in_dtype
from ferrax._src.base import dtypes
from ferrax._src.base.config import enable_x64
from ferrax._src.naming import stored

Feeds = list[tuple[str, ShapedArray]]


@stored
class FeedError(TypeError, ValueError):
    """A feed is missing or does not fit: jit's users expect a TypeError, Paddle's a ValueError."""


@stored
class FeedOverflowError(FeedError, OverflowError):
    """A feed holds a number that is too large for its dtype."""


def _to_feed(name: str, ty: ShapedArray, value: Any, program: _core.Program, at: int) -> Array:
    try:
        is_plain = isinstance(value, Array) or type(value) is np.ndarray
        if not is_plain and ty.ndim == 2 and (readers := _core.forests_of(program, at)):
            from ferrax._src.io.forests.feeds import conform
            from ferrax._src.io.forests.schema import to_table

            table = conform(to_table(value), readers)
            with enable_x64():
                return table.to_array(ty.dtype)
        if dtypes.canonicalize_dtype(ty.dtype) == ty.dtype:
            return in_dtype(value, ty.dtype, "an operation")
        # A Program keeps its 64-bit types wherever it runs.
        with enable_x64():
            return in_dtype(value, ty.dtype, "an operation")
    except (TypeError, ValueError, OverflowError) as error:
        kind = FeedOverflowError if isinstance(error, OverflowError) else FeedError
        raise kind(f"the feed `{name}` must be {ty}: {error}") from error


def to_feeds(
    feeds: Feeds, values: Sequence[Any], program: _core.Program, positions: Sequence[int]
) -> list[Array]:
    """Host data converts to each feed's dtype; an array must have that dtype already. The feeds
    are the arguments of `program` at `positions`."""
    given = zip(feeds, values, positions, strict=True)
    arrays = [_to_feed(name, ty, value, program, at) for (name, ty), value, at in given]
    try:
        _core.check_feeds(feeds, arrays)
    except TypeError as error:
        raise FeedError(str(error)) from None
    return arrays
