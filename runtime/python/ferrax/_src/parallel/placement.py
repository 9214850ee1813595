"""Putting arrays where a sharding says, and the processes that share the work, which are one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.array.conversion import to_array
from ferrax._src.array.transfer import device_put
from ferrax._src.base import pytrees
from ferrax._src.base.devices import devices
from ferrax._src.base.sharding import Sharding
from ferrax._src.base.types import PyTree


def process_count(backend: str | None = None) -> int:
    """The number of processes that share the computation: ferrax runs in one."""
    return len(process_indices(backend))


def process_index(backend: str | None = None) -> int:
    """The number of this process, which is 0."""
    return devices(backend)[0].process_index


def process_indices(backend: str | None = None) -> list[int]:
    """The numbers of all processes."""
    return [process_index(backend)]


host_count, host_id, host_ids = process_count, process_index, process_indices


def reshard(xs: PyTree, out_shardings: PyTree) -> PyTree:
    """`xs` laid out by shardings, or by PartitionSpecs of the current mesh."""
    return device_put(xs, out_shardings)


def auto_axes(
    f: Callable[..., Any] | None = None, /, *, axes: Any = None, out_sharding: PyTree = None
) -> Callable[..., Any]:
    """`f`, with its results laid out by `out_sharding`, which a call may also give."""
    if f is None:
        return functools.partial(auto_axes, out_sharding=out_sharding)

    @functools.wraps(f, updated=())
    def laid_out(*args: Any, out_sharding: PyTree = out_sharding, **kwargs: Any) -> PyTree:
        return reshard(f(*args, **kwargs), out_sharding)

    return laid_out


def explicit_axes(
    f: Callable[..., Any] | None = None, /, *, axes: Any = None, in_sharding: PyTree = None
) -> Callable[..., Any]:
    """`f`, with its arguments laid out by `in_sharding`, which a call may also give."""
    if f is None:
        return functools.partial(explicit_axes, in_sharding=in_sharding)

    @functools.wraps(f, updated=())
    def laid_out(*args: Any, in_sharding: PyTree = in_sharding, **kwargs: Any) -> PyTree:
        return f(*reshard(args, in_sharding), **kwargs)

    return laid_out


def _whole(data: Any, sharding: Sharding, shape: Sequence[int] | None, dtype: Any = None) -> Array:
    array = to_array(data, dtype, "make_array")
    if shape is not None and tuple(shape) != array.shape:
        raise ValueError(f"the one shard must have the shape {tuple(shape)}, not {array.shape}.")
    return _core.operand(device_put(array, sharding), "make_array")


def make_array_from_callback(
    shape: Sequence[int],
    sharding: Sharding,
    data_callback: Callable[[tuple[slice, ...]], Any],
    dtype: Any = None,
) -> Array:
    """An array of which `data_callback(index)` gives each device's part."""
    (index,) = sharding.devices_indices_map(shape).values()
    return _whole(data_callback(index), sharding, shape, dtype)


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Sharding, arrays: Sequence[Array], *, dtype: Any = None
) -> Array:
    """An array made of one part for each device."""
    if len(arrays) != sharding.num_devices:
        raise ValueError(f"the sharding has 1 device, but got {len(arrays)} arrays.")
    return _whole(arrays[0], sharding, shape, dtype)


def make_array_from_process_local_data(
    sharding: Sharding, local_data: PyTree, global_shape: Sequence[int] | None = None
) -> PyTree:
    """Arrays made of each process's part, which here is the whole."""
    return pytrees.tree_map(lambda data: _whole(data, sharding, global_shape), local_data)


def visualize_array_sharding(arr: Array, **style: object) -> None:
    """Draw a box for each device's part of `arr`, which is one box. `style` is not used."""
    label = f"  {arr.device.platform.upper()} {arr.device.id}  "
    print(f"┌{'─' * len(label)}┐\n│{label}│\n└{'─' * len(label)}┘")
