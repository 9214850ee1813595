"""Reducing the rows of an array that share a segment number."""

from collections.abc import Callable
from typing import Any

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.array.placement import laid_out
from ferrax._src.base.shapes import broadcast, iota
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.basics import insert_axis
from ferrax._src.lax.common import combine_for, filled, identity, named, static_int
from ferrax._src.lax.gathering import Mode, ScatterDimensionNumbers, scatter_by
from ferrax._src.lax.layout import stack
from ferrax._src.lax.slicing import to_index
from ferrax._src.transforms.fused import fused


@fused("combine", "count", "unique", "mode")
def _segments(combine: str, data: Array, ids: Array, count: int, unique: bool, mode: Mode) -> Array:
    row = data.shape[1:]
    start = filled((count, *row), identity(combine, data.dtype), data.dtype)
    window = tuple(range(ids.ndim, ids.ndim + len(row)))
    numbers = ScatterDimensionNumbers(window, (0,), (0,))
    updates = broadcast(data, ids.shape + row)
    return scatter_by(combine, start, insert_axis(ids, ids.ndim), updates, numbers, unique, mode)


def _reducer(name: str, combine: str, summary: str) -> Callable[..., Array]:
    def function(
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: Mode = None,
        out_sharding: Any = None,
    ) -> Array:
        data, ids = _core.operand(data, name), _core.operand(segment_ids, name)
        count: Any = num_segments
        if count is None:
            if ids.size == 0:
                raise ValueError(
                    f"{name} cannot count the segments of no ids.\nFix: give num_segments."
                )
            count = bind("reduce", ids, combine="max", axes=tuple(range(ids.ndim))) + 1
        count = static_int(count, f"the number of segments, as {name} got no static num_segments")
        if isinstance(count, int) and count < 0:
            raise ValueError(f"{name} needs num_segments of 0 or more, but got {count}.")
        if bucket_size is None:
            return laid_out(
                _segments(combine, data, ids, count, unique_indices, mode), out_sharding
            )
        return laid_out(_in_buckets(combine, data, ids, count, bucket_size, mode), out_sharding)

    doc = f"""{summary}

    Row `i` of `data` belongs to `segment_ids[i]`; numbers out of range are dropped. Under `jit`,
    give `num_segments`. With `bucket_size`, that many rows are reduced first, to round less.
    """
    return named(function, name, doc, "ferrax.ops")


@fused("combine", "count", "size", "mode")
def _in_buckets(combine: str, data: Array, ids: Array, count: int, size: int, mode: Mode) -> Array:
    if size < 1 or ids.ndim != 1:
        raise ValueError("bucket_size must be positive, and needs a vector of segment_ids.")
    ids = to_index("segment_ids", ids)
    shape = (-(-ids.size // size), count, *data.shape[1:])
    places = stack([iota(ids.dtype, ids.shape, 0) // size, ids], 1)
    numbers = ScatterDimensionNumbers(tuple(range(1, data.ndim)), (0, 1), (0, 1))
    start = filled(shape, identity(combine, data.dtype), data.dtype)
    buckets = scatter_by(combine, start, places, data, numbers, False, mode)
    return bind("reduce", buckets, combine=combine_for(combine, data.dtype), axes=[0])


segment_sum = _reducer("segment_sum", "add", "The sum of each segment, or 0 for an empty one.")
segment_prod = _reducer("segment_prod", "mul", "The product of each segment, or 1 if it is empty.")
segment_max = _reducer("segment_max", "max", "Each segment's maximum, or the dtype's least value.")
segment_min = _reducer("segment_min", "min", "Each segment's minimum, or the dtype's greatest.")
