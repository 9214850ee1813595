"""Arrays made of one part for each device."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array
from ferrax._src.array import placement
from ferrax._src.array.conversion import to_array
from ferrax._src.array.transfer import device_put
from ferrax._src.base import dtypes, pytrees
from ferrax._src.base.devices import place
from ferrax._src.base.shapes import to_shape
from ferrax._src.base.sharding import Index, Sharding, without_layout
from ferrax._src.base.types import DTypeLike, PyTree, Shape


def _part(data: Any, dtype: DTypeLike, shape: Shape, sharding: Sharding) -> Array:
    part = to_array(data, dtype, "make_array")
    if part.shape != (expected := sharding.shard_shape(shape)):
        raise ValueError(
            f"each shard of an array of shape {shape} under {sharding} has the shape {expected}, "
            f"but got one of shape {part.shape}."
        )
    return placement.constrain(part, None)


def _joined(parts: Mapping[Shape, Array], sharding: Sharding, ndim: int) -> Array:
    """`parts` are by their position along each axis."""
    if len(kinds := {part.dtype for part in parts.values()}) > 1:
        raise ValueError(f"all shards need one dtype, but got {sorted(map(str, kinds))}.")
    counts = sharding._counts(ndim)

    def block(position: Shape) -> Array:
        if (axis := len(position)) == ndim:
            return parts[position]
        rows = [block((*position, at)) for at in range(counts[axis])]
        return _core.bind("concatenate", *rows, axis=axis) if len(rows) > 1 else rows[0]

    return place(block(()), sharding)


def make_array_from_callback(
    shape: Sequence[int],
    sharding: Sharding,
    data_callback: Callable[[Index], Any],
    dtype: DTypeLike = None,
) -> Array:
    """An array of which `data_callback(index)` gives each part. It is called once for each."""
    shape, sharding = to_shape(shape, "make_array"), placement.to_sharding(sharding)
    indices = sharding.devices_indices_map(shape).values()
    distinct = dict(zip(sharding._positions(len(shape)), indices, strict=True))
    parts = {at: _part(data_callback(ix), dtype, shape, sharding) for at, ix in distinct.items()}
    return _joined(parts, sharding, len(shape))


def _are_same(a: Array, b: Array) -> bool:
    def bits(x: Any) -> bytes:
        return (x._as_bits() if x.dtype is dtypes.key else x).tobytes()  # type: ignore[no-any-return]

    return a.dtype == b.dtype and bits(a) == bits(b)


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Sharding, arrays: Sequence[Array], *, dtype: DTypeLike = None
) -> Array:
    """An array made of one part on each device. Devices that hold the same part must agree."""
    shape, sharding = to_shape(shape, "make_array"), placement.to_sharding(sharding)
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"arrays must be a list or a tuple, but got {type(arrays).__name__}.")
    for array in arrays:
        if not isinstance(array, _core.Value):
            raise ValueError(f"each shard must be a concrete array, but got {array!r}.")
        if dtype is not None and array.dtype != dtype:
            raise ValueError(f"dtype is {dtype}, but a shard has the dtype {array.dtype}.")
    holders = sharding._device_assignment
    found = [array.device for array in arrays]
    if len(arrays) != len(holders) or (len(holders) > 1 and {*found} != {*holders}):
        raise ValueError(
            f"the sharding needs one array on each of {', '.join(map(str, holders))}, but got "
            f"{len(arrays)} on {', '.join(map(str, found)) or 'none'}.\n"
            "Fix: put each part on its device with device_put."
        )
    held = dict(zip(found if len(holders) > 1 else holders, arrays, strict=True))
    terms: dict[Shape, dict[Shape, Array]] = {}
    keys = zip(holders, sharding._positions(len(shape)), placement.summands(sharding), strict=True)
    for holder, position, term in keys:
        part = _part(held[holder], None, shape, sharding)
        first = terms.setdefault(position, {}).setdefault(term, part)
        if first is not part and not _are_same(first, part):
            raise ValueError(
                f"the array on {holder} differs from another that {sharding} takes for a copy of "
                "it.\nFix: give arrays that differ an axis of their own, and divide that."
            )
    parts = {at: functools.reduce(operator.add, each.values()) for at, each in terms.items()}
    return _joined(parts, sharding, len(shape))


def make_array_from_process_local_data(
    sharding: PyTree, local_data: PyTree, global_shape: PyTree = None
) -> PyTree:
    """Arrays made of each process's part, which here is the whole."""

    def is_shape(x: Any) -> bool:
        return x is None or (isinstance(x, tuple) and all(isinstance(n, int) for n in x))

    shapes = pytrees.spread_prefix(global_shape, local_data, is_shape)
    for data, shape in zip(pytrees.leaves(local_data), shapes, strict=True):
        if shape is not None and shape != np.shape(data):
            raise ValueError(
                f"the one process holds all the data, so global_shape must be {np.shape(data)}, "
                f"but got {shape}."
            )
    return device_put(local_data, pytrees.tree_map(without_layout, sharding))
