"""Moving pytrees between the host and devices."""

from types import ModuleType
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.array.conversion import to_array
from ferrax._src.array.placement import to_sharding
from ferrax._src.base import pytrees
from ferrax._src.base.config import made_on
from ferrax._src.base.devices import is_on_mesh
from ferrax._src.base.dtypes import key
from ferrax._src.base.partition_spec import PartitionSpec
from ferrax._src.base.sharding import without_layout
from ferrax._src.base.types import PyTree


def device_put(
    x: PyTree,
    device: Any = None,
    *,
    src: Any = None,
    donate: bool = False,
    may_alias: bool | None = None,
) -> PyTree:
    """Make each leaf of `x` an array on `device`, named as for `get_device`.

    `device` may also be a sharding or a `Format`, or a pytree of these that is a prefix of `x`.
    Arrays are immutable, so one that is already there is shared unless `may_alias` is False.
    """
    if may_alias and donate:
        raise ValueError("device_put cannot take both may_alias=True and donate=True.")

    def put(leaf: Any, device: Any) -> Array:
        if isinstance(leaf, str):
            raise TypeError(f"device_put cannot make an array of the string {leaf!r}.")
        device = without_layout(device)
        device = to_sharding(device) if isinstance(device, PartitionSpec) else device
        if _is_there(leaf, device) and (may_alias or (may_alias is None and is_on_mesh(device))):
            return leaf  # type: ignore[no-any-return]
        array = made_on(device, to_array, leaf, None, "device_put")
        if may_alias is False and isinstance(leaf, Array) and not donate:
            array = _core.bind("copy", array)
        return array

    leaves, tree = _core.flatten(x)
    return tree.unflatten(map(put, leaves, pytrees.spread_prefix(device, x, _is_one_device)))


def _is_there(x: Any, device: Any) -> bool:
    is_placed = isinstance(x, _core.Value) and not x.is_deleted() and x.committed
    return is_placed and device is not None and x.sharding == to_sharding(device)


def _is_one_device(spec: Any) -> bool:
    is_pair = type(spec) is tuple and len(spec) == 2 and isinstance(spec[0], str | ModuleType)
    return spec is None or (is_pair and isinstance(spec[1], int))


def device_get(x: PyTree) -> PyTree:
    """Make each array in `x` a NumPy array, as `np.asarray` does."""

    def get(leaf: Any) -> Any:
        return leaf.__array__() if isinstance(leaf, _core.Value) and leaf.dtype is not key else leaf

    return pytrees.tree_map(get, x)


def block_until_ready(x: PyTree) -> PyTree:
    """Return `x` once all its arrays are computed. On the CPU they always are."""
    for leaf in pytrees.leaves(x):
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return x


def copy_to_host_async(x: PyTree) -> PyTree:
    """Tell each leaf that has a method of this name that it will be fetched, and return `x`."""
    for leaf in pytrees.leaves(x):
        if hasattr(leaf, "copy_to_host_async"):
            leaf.copy_to_host_async()
    return x
