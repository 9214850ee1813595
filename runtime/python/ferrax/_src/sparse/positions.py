"""Reading and writing dense arrays at lists of positions.

A list lies along the last axis of an index array. The axes before it are a batch, in which a size
of 1 broadcasts.
"""

import functools
from collections.abc import Sequence

from ferrax._core import Array, bind, bind_many
from ferrax._src.base.shapes import broadcast, broadcast_shapes, convert, iota, reshape
from ferrax._src.base.types import Shape
from ferrax._src.lax.basics import like
from ferrax._src.lax.common import BOOL, INT32, combine_for, filled, join, part, resized


def listing(shape: Sequence[int]) -> Array:
    """The number of each member of a list."""
    return iota(INT32, shape, len(shape) - 1)


def batch_coordinates(batch: Shape) -> list[Array]:
    ones = (1,) * (len(batch) + 1)
    return [iota(INT32, resized(ones, axis, size), axis) for axis, size in enumerate(batch)]


def all_of(conditions: Sequence[Array], shape: Shape) -> Array:
    """True throughout `shape` if there are no conditions."""
    return functools.reduce(Array.__and__, conditions) if conditions else filled(shape, True, BOOL)


def masked(keep: Array, x: Array, fill: int = 0) -> Array:
    """`keep` has the leading axes of `x`."""
    keep = reshape(keep, keep.shape + (1,) * (x.ndim - keep.ndim))
    return bind("select", keep, x, like(x, fill))


def total(x: Array, axes: Sequence[int]) -> Array:
    return bind("reduce", x, combine=combine_for("add", x.dtype), axes=[*axes]) if axes else x


def running_count(x: Array) -> Array:
    return bind("cumulative", convert(x, INT32), combine="add", axis=x.ndim - 1, reverse=False)


def read_at(x: Array, coordinates: Sequence[Array], positions: Shape) -> Array:
    """Index the leading axes of `x`. Coordinates that are out of range are clamped."""
    count = len(coordinates)
    rest = x.shape[count:]
    if 0 in x.shape:
        return filled(positions + rest, 0, x.dtype)
    if count:
        x = bind("gather", x, *coordinates, axes=[*range(count)], window=[1] * count)
        x = reshape(x, x.shape[: len(positions)] + rest)
    return broadcast(x, positions + rest)


def write_at(
    x: Array, coordinates: Sequence[Array], updates: Array, combine: str | None = "add"
) -> Array:
    """Update along the leading axes of `x`. Coordinates that are out of range are dropped."""
    count = len(coordinates)
    if 0 in x.shape or 0 in updates.shape:
        return x
    positions, rest = broadcast_shapes(*(c.shape for c in coordinates)), x.shape[count:]
    updates = reshape(broadcast(updates, positions + rest), positions + (1,) * count + rest)
    combine = combine and combine_for(combine, x.dtype)
    return bind(
        "scatter", x, updates, *coordinates, axes=[*range(count)], combine=combine, unique=False
    )


def take(x: Array, chosen: Array) -> Array:
    """The members of the list `x` that have these numbers. They may be arrays."""
    batch = x.shape[: chosen.ndim - 1]
    positions = broadcast_shapes((*batch, 1), chosen.shape)
    return read_at(x, [*batch_coordinates(batch), chosen], positions)


def put(x: Array, slots: Array, length: int, fill: int | None = None) -> Array:
    """A list of `length` in which each member of `x` is added to its slot. With `fill`, which the
    other slots then hold, it replaces instead."""
    batch = broadcast_shapes(x.shape[: slots.ndim - 1], slots.shape[:-1])
    start = filled((*batch, length, *x.shape[slots.ndim :]), fill or 0, x.dtype)
    start = convert(start, x.dtype, x.weak_type)
    return write_at(start, [*batch_coordinates(batch), slots], x, "add" if fill is None else None)


def owners(ends: Array, length: int) -> Array:
    """The run that each of `length` members is in, from where the runs end. Those that come after
    the last run get the number of runs."""
    return running_count(put(filled(ends.shape, 1, INT32), ends, length))


def sort_order(keys: Sequence[Array], shape: Shape) -> list[Array]:
    """The keys in lexical order, and then the numbers that their members had."""
    if not keys:
        return [listing(shape)]
    lists = [broadcast(key, shape) for key in keys]
    return bind_many("sort", *lists, listing(shape), axis=len(shape) - 1, keys=len(keys))


def ranks(keys: Sequence[Array], shape: Shape) -> Array:
    """For each member, how many distinct keys are less than its own."""
    last, length = len(shape) - 1, shape[-1]
    if length < 2 or not keys:
        return filled(shape, 0, INT32)
    *ordered, order = sort_order(keys, shape)
    same = [part(key, last, 1, length) == part(key, last, 0, length - 1) for key in ordered]
    is_new = join([filled((*shape[:-1], 1), False, BOOL), ~all_of(same, shape)], last)
    return put(running_count(is_new), order, length, fill=0)
