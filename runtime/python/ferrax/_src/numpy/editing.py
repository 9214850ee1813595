"""Repeating, rolling, inserting and deleting elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrax._core import Array, NamedSize, bind, operand
from ferrax._src.array.conversion import to_array
from ferrax._src.array.narrowing import counting_dtype
from ferrax._src.array.placement import laid_out
from ferrax._src.base.shapes import (
    broadcast,
    convert,
    is_listed,
    move_axis,
    reshape,
    to_axes,
    to_axis,
    to_shape,
)
from ferrax._src.base.types import ArrayLike, Axes, ShapeSpec
from ferrax._src.lax.common import (
    BOOL,
    INT32,
    OutSharding,
    axis_or_flat,
    filled,
    flat,
    index_along,
    is_traced,
    join,
    part,
    pick,
    positions,
    resized,
    static,
    static_int,
    with_rank,
)
from ferrax._src.numpy import reductions
from ferrax._src.numpy.joining import tile
from ferrax._src.numpy.searching import flatnonzero
from ferrax._src.numpy.sorting import argsort
from ferrax._src.transforms.fused import fused

__all__ = ["delete", "insert", "repeat", "resize", "roll", "trim_zeros"]


@fused("axis", "count")
def _repeat_evenly(x: Array, axis: int, count: int) -> Array:
    size = x.shape[axis]
    spaced = reshape(x, resized(x.shape, axis, size, 1))
    repeated = broadcast(spaced, resized(x.shape, axis, size, count))
    return reshape(repeated, resized(x.shape, axis, size * count))


@fused("axis", "total")
def _repeat_unevenly(x: Array, counts: Array, axis: int, total: int) -> Array:
    if x.shape[axis] == 0:
        return filled(resized(x.shape, axis, total), 0, x.dtype)
    dtype = counting_dtype(total, "repeat")
    counts = broadcast(convert(counts, dtype), (x.shape[axis],))
    firsts = reductions.cumsum(counts) - counts
    marks = filled((total + 1,), 0, dtype).at[firsts].add(1, mode="clip")[:total]
    return index_along(x, axis, reductions.cumsum(marks) - 1)


def repeat(
    a: ArrayLike,
    repeats: ArrayLike,
    axis: int | None = None,
    *,
    total_repeat_length: int | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Repeat each slice along `axis`, all equally often or each by its own count.

    Traced counts need `total_repeat_length`, to which the result is cut, or padded with the last.

    >>> repeat(jnp.array([7, 8]), jnp.array([1, 2]))
    Array([7, 8, 8], dtype=int32)
    """
    x, axis = axis_or_flat(with_rank(operand(a, "repeat"), 1), axis)
    if isinstance(repeats, NamedSize):
        return laid_out(_repeat_evenly(x, axis, repeats), out_sharding)
    counts = operand(repeats, "repeat")
    if counts.dtype.kind not in "iub":
        raise TypeError(f"repeat needs integers for counts, but got {counts.dtype}.")
    if counts.shape not in ((), (1,), (x.shape[axis],)):
        raise ValueError(
            f"repeat needs 1 or {x.shape[axis]} counts, but got the shape {counts.shape}."
        )
    if total_repeat_length is None:
        known = np.asarray(static(repeats, "the size of repeat, given no `total_repeat_length=`"))
        if (known < 0).any():
            raise ValueError("repeat needs counts that are not negative.")
        if known.size == 1:
            return laid_out(_repeat_evenly(x, axis, int(known.item())), out_sharding)
        total_repeat_length = int(known.sum())
    return laid_out(
        _repeat_unevenly(x, counts, axis, static_int(total_repeat_length, "repeat")), out_sharding
    )


def _roll_along(x: Array, shift: Any, axis: int) -> Array:
    size = x.shape[axis]
    if size == 0:
        return x
    if isinstance(shift, Array) or isinstance(size, NamedSize):
        places, dtype = operand(shift, "roll"), counting_dtype(size, "roll")
        # Narrowing a shift before it is reduced would change it.
        places = places if places.dtype.itemsize >= dtype.itemsize else convert(places, dtype)
        start = size - convert(places % size, dtype)
        return bind("gather", join([x, x], axis), start, axes=[axis], window=[size])
    cut = size - shift % size
    return join([part(x, axis, cut, size), part(x, axis, 0, cut)], axis)


_roll_by_constant = fused("shift", "axis")(_roll_along)


def roll(a: ArrayLike, shift: ArrayLike | Sequence[int], axis: Axes = None) -> Array:
    """Move elements `shift` places along `axis`, with those that fall off the end coming round.

    >>> roll(jnp.arange(4), 1)
    Array([3, 0, 1, 2], dtype=int32)
    """
    x = operand(a, "roll")
    if axis is None:
        return reshape(roll(flat(x), shift, 0), x.shape)
    shift = operand(shift, "roll") if hasattr(shift, "__jax_array__") else shift
    shifts, axes = _listed(shift), _listed(axis)
    count = max(len(shifts), len(axes)) if shifts and axes else 0
    if {len(shifts), len(axes)} - {1, count}:
        raise ValueError(f"roll cannot pair {len(shifts)} shifts with {len(axes)} axes.")
    for turn in range(count):
        places, along = shifts[turn % len(shifts)], to_axis(axes[turn % len(axes)], x.ndim)
        if is_traced(places):
            x = _roll_along(x, places, along)
        else:
            x = _roll_by_constant(x, int(static(places, "roll")), along)
    return x


def _listed(value: Any) -> list[Any]:
    return list(value) if is_listed(value) else [value]


def resize(a: ArrayLike, new_shape: ShapeSpec) -> Array:
    """Fill a new shape with the elements of `a`, starting again whenever they run out."""
    x, shape = flat(operand(a, "resize")), to_shape(new_shape, "resize")
    if any(size < 0 for size in shape):
        raise ValueError(f"resize needs sizes that are not negative, but got {shape}.")
    if x.size == 0:
        return filled(shape, 0, x.dtype)
    size = math.prod(shape)
    return reshape(tile(x, -(-size // x.size))[:size], shape)


@fused("axis", "start", "stop")
def _spliced(x: Array, axis: int, start: int, stop: int, *new: Array) -> Array:
    """`x` with `new`, or nothing, in the place of a run of slices."""
    return join([part(x, axis, 0, start), *new, part(x, axis, stop, x.shape[axis])], axis)


def delete(
    arr: ArrayLike,
    obj: ArrayLike | slice,
    axis: int | None = None,
    *,
    assume_unique_indices: bool = False,
) -> Array:
    """`arr` without the slices that an index, a slice, indices or a mask name along `axis`.

    Traced indices need `assume_unique_indices=True`, which fixes the size of the result.
    """
    x, axis = axis_or_flat(operand(arr, "delete"), axis)
    length = x.shape[axis]
    if type(obj) is type(length) is int and -length <= obj < length:
        return _spliced(x, axis, obj % length, obj % length + 1)
    index = positions(length)[obj] if isinstance(obj, slice) else operand(obj, "delete")
    is_mask = index.dtype == BOOL
    if is_mask and index.shape != (length,):
        raise ValueError(f"delete needs a mask of {length}, but got the shape {index.shape}.")
    if index.dtype.kind not in "biu":
        raise ValueError(f"delete needs integers or a mask, but got {index.dtype}.")
    count = index.size
    is_distinct = assume_unique_indices or isinstance(obj, slice) or count == 1
    if is_mask:
        count = int(static(index, "the size of delete").sum())
    elif not (is_distinct and is_traced(index)):
        known = np.asarray(static(index, "the size of delete"), "int64")
        if np.any((known < -length) | (known >= length)):
            error = IndexError if index.ndim else ValueError
            raise error(f"delete got an index that is out of bounds for the size {length}.")
        count = np.unique(known % max(length, 1)).size
    kept = ~index if is_mask else filled((length,), True, BOOL).at[index].set(False)
    return index_along(x, axis, flatnonzero(kept, size=length - count))


def insert(
    arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None
) -> Array:
    """`arr` with `values` put in before the positions `obj` along `axis`."""
    x, axis = axis_or_flat(operand(arr, "insert"), axis)
    length = x.shape[axis]
    index = positions(length)[obj] if isinstance(obj, slice) else to_array(obj, None, "insert")
    if index.ndim > 1 or (index.size and index.dtype.kind not in "iu"):
        raise ValueError(f"insert needs a slice, an integer or a vector of them: got {index.aval}.")
    new = with_rank(convert(operand(values, "insert"), x.dtype), x.ndim)
    new = new if index.ndim else move_axis(new, 0, axis)
    if type(obj) is type(length) is int and -length <= obj <= length:
        place = obj + length if obj < 0 else obj
        new = broadcast(new, resized(x.shape, axis, new.shape[axis]))
        return _spliced(x, axis, place, place, new)
    index = convert(flat(index), INT32)
    index = pick(index < 0, index + length, index).clip(0, length)
    index = broadcast(index, (new.shape[axis],)) if index.size == 1 else index
    new = broadcast(new, resized(x.shape, axis, index.size))
    # A stable sort puts each new slice before the old one whose position it names.
    return index_along(join([new, x], axis), axis, argsort(join([index, positions(length, INT32)])))


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axes = None) -> Array:
    """Cut slices that are all zero from the front ("f") and back ("b"). It cannot be traced."""
    x, trim = operand(filt, "trim_zeros"), trim.lower()
    key = [slice(None)] * x.ndim
    for along in to_axes(axis, x.ndim):
        others = tuple(other for other in range(x.ndim) if other != along)
        used = np.flatnonzero(static(reductions.any(x, others), "the size of trim_zeros"))
        start, stop = (int(used[0]), int(used[-1]) + 1) if used.size else (0, 0)
        key[along] = slice(start * ("f" in trim), stop if "b" in trim or not stop else None)
    return x[tuple(key)]
