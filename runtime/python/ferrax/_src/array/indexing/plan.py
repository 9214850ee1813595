"""Turning a NumPy index into the positions and windows of one gather or scatter."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrax import _core
from ferrax._core import Array, NamedSize, Symbol, bind
from ferrax._src.array.conversion import to_array
from ferrax._src.array.indexing import bounds
from ferrax._src.array.narrowing import INT32_MAX, counting_dtype
from ferrax._src.base.errors import NonConcreteBooleanIndexError
from ferrax._src.base.shapes import (
    broadcast,
    broadcast_shapes,
    convert,
    exceeds,
    iota,
    reshape,
    slice_along,
    to_size,
)
from ferrax._src.base.sites import here
from ferrax._src.base.types import Shape


class Range(NamedTuple):
    """A slice, resolved against its axis."""

    start: Any
    """An array, if it comes from a `ds`."""
    size: int
    step: int


@dataclasses.dataclass(frozen=True, eq=False)
class Slice:
    """What `ds` returns."""

    start: Any
    size: int
    stride: int


def ds(start: Any, size: Any = None, stride: int | None = None) -> Any:
    """An index for `size` elements from `start`, which may be traced, `stride` apart.

    A start that leaves too little room is moved back, as in `lax.dynamic_slice`. `ds(n)` is the
    first `n` elements, and `ds(None)` is all.

    >>> fx.jit(lambda x, i: x[ds(i, 2)])(jnp.arange(5), 1)
    Array([1, 2], dtype=int32)
    """
    if start is None:
        return slice(None)
    start, size = (0, start) if size is None else (start, size)
    size, stride = to_size(size, "ds"), 1 if stride is None else operator.index(stride)
    if stride < 1:
        raise ValueError(f"{here()}ds needs a stride of at least 1, but got {stride}.")
    start = _to_index(start)
    if not (isinstance(start, int) or (isinstance(start, Array) and start.dtype.kind in "iu")):
        raise TypeError(f"{here()}ds needs an integer for its start, but got {start!r}.")
    if isinstance(start, Array) and start.ndim:
        raise TypeError(f"{here()}ds needs a scalar for its start, but got {start.aval}.")
    return Slice(start, size, stride)


def _resolve_moving(entry: Slice, shape: Shape, axis: int) -> Range:
    length, extent = shape[axis], (entry.size - 1) * entry.stride + 1
    if exceeds(extent, length):
        raise IndexError(
            f"{here()}ds of {entry.size} elements does not fit an axis of size {length}."
        )
    dtype = counting_dtype(length, "indexing")
    start = _normalized(entry.start, length, dtype, wrap=True)
    start = _clamped(_core.index_use(start, shape, axis, extent), length - extent)
    return Range(convert(start, dtype), entry.size, entry.stride)


def _static(bound: Any, entry: slice) -> Any:
    if bound is None or isinstance(bound, NamedSize):
        return bound
    if isinstance(bound, Symbol):
        raise IndexError(
            f"{bound._explain('a slice')}\nSlice entries must be static, since they decide the "
            "shape. For a traced start and a fixed size, use lax.dynamic_slice."
        )
    try:
        return operator.index(bound)
    except TypeError:
        raise IndexError(f"slice entries must be integers or None, but got {entry}.") from None


def _resolve(entry: slice, length: Any) -> Range:
    start, stop, step = (_static(bound, entry) for bound in (entry.start, entry.stop, entry.step))
    if not any(isinstance(x, NamedSize) for x in (start, stop, length)):
        positions = range(length)[start:stop:step]
        return Range(
            max(positions.start, 0), len(positions), positions.step if len(positions) > 1 else 1
        )
    if step == 0:
        raise ValueError("slice step cannot be zero")
    step = 1 if step is None else operator.index(step)
    # Whether the bounds fit is checked when the sizes are known. In a plain slice, that also
    # catches a bound such as `n - 2` that turns out to be negative.
    is_plain = step == 1 and not any(type(bound) is int and bound < 0 for bound in (start, stop))

    def from_front(bound: Any) -> Any:
        return bound + length if (exceeds(0, bound) if is_plain else bound < 0) else bound

    ends = (0, length) if step > 0 else (length - 1, -1)
    first, last = (
        end if bound is None else from_front(bound)
        for bound, end in zip((start, stop), ends, strict=True)
    )
    size = ((last - first if step > 0 else first - last) + abs(step) - 1) // abs(step)
    return Range(first, max(size, 0) if type(size) is int else size, step)


def _checked_positions(entry: Range, length: Any) -> Array | None:
    """A gather would move a range that does not fit, where a slice refuses it. So along a named
    size, positions are sliced from a list of all of them."""
    if isinstance(entry.start, Array):
        return None
    if entry == (0, length, 1) or all(type(size) is int for size in (*entry, length)):
        return None
    return slice_along(iota("int32", (length,), 0), 0, *entry)


def _to_index(entry: Any) -> Any:
    """None, an ellipsis, a slice, an integer, or an array of integers or bools."""
    if entry is None or entry is ... or isinstance(entry, slice | Slice | NamedSize):
        return entry
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
        return int(entry)
    if isinstance(entry, str):
        raise TypeError(f"arrays have no fields, so {entry!r} is not an index.")
    is_empty_list = isinstance(entry, list | tuple) and not entry
    array = to_array(entry, "int32" if is_empty_list else None, "indexing")
    if array.dtype.kind not in "biu":
        raise TypeError(f"{here()}Indexer must have integer or boolean type, but got {array.aval}.")
    return array


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Array) and entry.dtype.kind == "b"


def _mask_values(mask: Array) -> Any:
    if isinstance(mask, Symbol):
        raise NonConcreteBooleanIndexError(
            f"{mask._explain('a boolean index')}\nThe size of the result would depend on the mask; "
            "jnp.where(mask, x, 0) keeps it fixed."
        )
    return mask.numpy()


class Plan:
    """How an index reads an array.

    The array is viewed with the shape `shape`, in which each `None` and each scalar mask of the
    index has an axis of size 1. `entries` then holds a Range, an integer or an array for each axis.
    """

    def __init__(self, shape: Shape, index: Any) -> None:
        if isinstance(index, list):
            raise TypeError(
                f"{here()}a list is not an index.\nFix: use x[jnp.array(list)] to pick positions, "
                "or x[tuple(list)] for one entry on each axis."
            )
        given = [_to_index(entry) for entry in (index if isinstance(index, tuple) else (index,))]
        ellipses = sum(entry is ... for entry in given)
        used = sum(e.ndim if _is_mask(e) else e is not None and e is not ... for e in given)
        if ellipses > 1:
            raise IndexError("an index can have only one ellipsis.")
        if used > len(shape):
            raise IndexError(
                f"{here()}Too many indices: array is {len(shape)}-dimensional, but {used} were "
                "indexed."
            )
        self.shape: list[int] = []
        self.entries: list[Any] = []
        self.added: list[int] = []
        """The axes of `shape` that the array does not have."""
        self.moves = any(isinstance(entry, Slice) for entry in given)
        self._given: list[tuple[Any, Any, int]] = []
        remaining = list(shape)
        for entry in given if ellipses else [*given, ...]:
            if isinstance(entry, int | _core.Value) and not _is_mask(entry):
                self._given.append((entry, remaining[0], len(shape) - len(remaining)))
            self._add(entry, remaining, len(shape) - used)

        picked = [axis for axis, entry in enumerate(self.entries) if not isinstance(entry, Range)]
        arrays = [entry for entry in self.entries if isinstance(entry, Array)]
        try:
            self.block = broadcast_shapes(*(array.shape for array in arrays))
        except ValueError:
            shapes = " and ".join(str(array.shape) for array in arrays)
            raise ValueError(
                f"{here()}Incompatible shapes for broadcasting the index arrays: {shapes}."
            ) from None
        self.ranges = {axis: e for axis, e in enumerate(self.entries) if isinstance(e, Range)}
        self.is_unique = all(array.ndim == 0 for array in arrays)
        # As in NumPy, the block stays in place only if nothing stands between its entries.
        places = [
            i
            for i, e in enumerate(given)
            if not (e is None or e is ... or isinstance(e, slice | Slice))
        ]
        together = bool(places) and places[-1] - places[0] == len(places) - 1
        self._block_at = picked[0] if together else 0
        sizes = [entry.size for entry in self.ranges.values()]
        self.result_shape = (*sizes[: self._block_at], *self.block, *sizes[self._block_at :])

    def _add(self, entry: Any, remaining: list[int], skipped: int) -> None:
        if entry is None or (_is_mask(entry) and not entry.ndim):
            self.added.append(len(self.shape))
        if entry is ...:
            sizes = [remaining.pop(0) for _ in range(skipped)]
            entries: list[Any] = [Range(0, size, 1) for size in sizes]
        elif entry is None:
            sizes, entries = [1], [Range(0, 1, 1)]
        elif _is_mask(entry):
            sizes = [remaining.pop(0) for _ in range(entry.ndim)]
            if tuple(sizes) != entry.shape and entry.size:
                raise IndexError(
                    f"{here()}a boolean index of shape {entry.shape} does not match the axes "
                    f"{tuple(sizes)}."
                )
            found: Any = np.nonzero(np.atleast_1d(_mask_values(entry)))
            sizes, entries = sizes or [1], [to_array(axis, None, "indexing") for axis in found]
        elif isinstance(entry, Slice):
            sizes = [remaining.pop(0)]
            entries = [_resolve_moving(entry, (*self.shape, *sizes, *remaining), len(self.shape))]
        else:
            sizes = [remaining.pop(0)]
            entries = [_resolve(entry, sizes[0]) if isinstance(entry, slice) else entry]
        self.shape += sizes
        self.entries += entries

    def check_bounds(self, outcome: str, *, wrap: bool) -> None:
        """Give notice of concrete indices that are out of range."""
        for entry, size, axis in self._given:
            bounds.check(entry, size, axis, outcome, wrap=wrap)

    def refuse_static_outside(self, *, wrap: bool) -> None:
        """Raise for an integer that is out of range, as `jax_check_static_indices` asks."""
        for entry, size, axis in self._given:
            if type(entry) is type(size) is int and not -size * wrap <= entry < size:
                raise IndexError(
                    f"{here()}index {entry} is out of range for axis {axis} with size {size}, and "
                    'jax_check_static_indices is on.\nFix: to clamp, use .at[i].get(mode="clip").'
                )

    def leading_scalars(self) -> tuple[Any, ...] | None:
        """The entries of an index such as `[i, j]`, which takes all later axes whole."""
        count = len(self.entries) - len(self.ranges)
        if not self.is_unique or self.moves or self.added:
            return None
        is_whole = all(at >= count and x == (0, self.shape[at], 1) for at, x in self.ranges.items())
        return tuple(self.entries[:count]) if is_whole else None

    def places_block_like(self, other: "Plan") -> bool:
        """Whether the axes of the index arrays stand at the same place in both results."""
        return not self.block or self._block_at == other._block_at

    def coordinates(self) -> list[Array]:
        """For each axis of the array, where along it each element of the result lies."""
        shape, after = self.result_shape, len(self.ranges) - self._block_at
        found = []
        for axis, entry in enumerate(self.entries):
            if isinstance(entry, Range):
                along = list(self.ranges).index(axis)
                along += len(self.block) if along >= self._block_at else 0
                dtype = counting_dtype(self.shape[axis], "indexing")
                found.append(iota(dtype, shape, along) * entry.step + entry.start)
            else:
                index = _core.operand(entry, "indexing")
                found.append(broadcast(reshape(index, index.shape + (1,) * after), shape))
        return [x for axis, x in enumerate(found) if axis not in self.added]

    def _is_windowed(self, axis: int) -> bool:
        return axis in self.ranges and self.ranges[axis].step == 1

    def locate(self, *, wrap: bool, clip: bool, is_checked: bool = False) -> "Places":
        """A slice in steps of one is a window. Any other gets an axis among the positions.

        With `is_checked`, index checks see an index as it was before `clip`."""
        stepped = [axis for axis in self.ranges if not self._is_windowed(axis)]
        rank = len(self.block) + len(stepped)
        indices: dict[int, Array] = {}
        for axis, (entry, length) in enumerate(zip(self.entries, self.shape, strict=True)):
            if axis in stepped or isinstance(entry, Array):
                dtype = counting_dtype(length, "indexing")
            else:
                # A constant takes no arithmetic, which would be in 32 bits without x64.
                dtype = np.dtype("int64" if exceeds(length, INT32_MAX) else "int32")
            checked = _checked_positions(entry, length) if axis in self.ranges else None
            if axis in stepped:
                along = len(self.block) + stepped.index(axis)
                shape = [entry.size if position == along else 1 for position in range(rank)]
                if checked is None:
                    indices[axis] = iota(dtype, shape, along) * entry.step + entry.start
                else:
                    indices[axis] = reshape(checked, shape)
            elif checked is not None:
                first = bind("reduce", checked, combine="min", axes=[0])
                indices[axis] = reshape(first, (1,) * rank)
            elif axis in self.ranges:
                if entry.size != length or isinstance(entry.start, Array):
                    indices[axis] = reshape(
                        convert(_core.operand(entry.start, "indexing"), dtype), (1,) * rank
                    )
            else:
                index = _normalized(entry, length, dtype, wrap=wrap)
                is_inside = type(entry) is type(length) is int and -length * wrap <= entry < length
                if clip and not is_inside:
                    index = _core.index_use(index, self.shape, axis, 1) if is_checked else index
                    index = _clamped(index, length - 1)
                lead = (1,) * (len(self.block) - index.ndim)
                indices[axis] = reshape(index, (*lead, *index.shape, *(1,) * len(stepped)))
        window = [
            self.ranges[axis].size if self._is_windowed(axis) else 1
            for axis in range(len(self.shape))
        ]
        positions = (*self.block, *(self.ranges[axis].size for axis in stepped))
        # The gathered axes that hold the result's, in the result's order.
        stored = [*stepped, *(axis for axis in self.ranges if axis not in stepped)]
        sliced = [len(self.block) + stored.index(axis) for axis in self.ranges]
        order = [*sliced[: self._block_at], *range(len(self.block)), *sliced[self._block_at :]]
        return Places(indices, window, positions, order)


class Places(NamedTuple):
    indices: dict[int, Array]
    """By axis."""
    window: list[int]
    positions: Shape
    order: Sequence[int]
    """Result axis `i` is axis `order[i]` of the windows, once those of size 1 are dropped."""


def _normalized(entry: Any, length: Any, dtype: Any, *, wrap: bool) -> Array:
    """An index in `dtype`, counted from the front. One out of range stays so."""
    if isinstance(entry, int):
        # An index check shows the number, so it is cut only as far as arithmetic on it needs.
        limit = max(length, INT32_MAX // 2) if type(length) is int else INT32_MAX
        entry = min(max(entry, -limit - 1), limit)
        if type(length) is int:
            entry += length if wrap and entry < 0 else 0
            return convert(_core.operand(entry, "indexing"), dtype)
    index = _core.operand(entry, "indexing")
    is_signed = index.dtype.kind == "i"
    if not is_signed and index.dtype.itemsize >= dtype.itemsize:
        index = bind("min", *_core.promote("indexing", index, length))
    index = convert(index, index.dtype if index.dtype == "int64" else dtype)
    return bind("select", index < 0, index + length, index) if wrap and is_signed else index


def _clamped(index: Array, last: Any) -> Array:
    index = bind("min", *_core.promote("indexing", index, last))
    return bind("max", *_core.promote("indexing", index, 0))
