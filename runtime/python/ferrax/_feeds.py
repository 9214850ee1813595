"""Making arrays of what a Program is fed, and checking them by name."""

from collections.abc import Sequence
from typing import Any

from ferrax import _core, _dtypes
from ferrax._abstract import in_dtype
from ferrax._config import enable_x64
from ferrax._core import Array, ShapedArray

Feeds = list[tuple[str, ShapedArray]]


class FeedError(TypeError, ValueError):
    """A feed is missing or does not fit: jit's users expect a TypeError, Paddle's a ValueError."""


def _to_feed(name: str, ty: ShapedArray, value: Any) -> Array:
    try:
        if _dtypes.canonicalize_dtype(ty.dtype) == ty.dtype:
            return in_dtype(value, ty.dtype, "a Program")
        # A Program keeps its 64-bit types wherever it runs.
        with enable_x64():
            return in_dtype(value, ty.dtype, "a Program")
    except (TypeError, ValueError, OverflowError) as error:
        raise FeedError(f"the feed `{name}` must be {ty}: {error}") from error


def to_feeds(feeds: Feeds, values: Sequence[Any]) -> list[Array]:
    """Host data converts to each feed's dtype; an array must have that dtype already."""
    arrays = [_to_feed(name, ty, value) for (name, ty), value in zip(feeds, values, strict=True)]
    try:
        _core.check_feeds(feeds, arrays)
    except TypeError as error:
        raise FeedError(str(error)) from None
    return arrays
