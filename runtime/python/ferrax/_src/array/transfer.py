"""Moving pytrees between the host and devices."""

from types import ModuleType
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.array.conversion import to_array
from ferrax._src.base import pytrees
from ferrax._src.base.config import made_on
from ferrax._src.base.dtypes import key
from ferrax._src.base.meshes import current_mesh
from ferrax._src.base.partition_spec import PartitionSpec
from ferrax._src.base.sharding import NamedSharding, without_layout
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

    def put(leaf: Any, device: Any) -> Array:
        if isinstance(leaf, str):
            raise TypeError(f"device_put cannot make an array of the string {leaf!r}.")
        device = without_layout(device)
        if isinstance(device, PartitionSpec):
            device = NamedSharding(current_mesh(), device)
        array = made_on(device, to_array, leaf, None, "device_put")
        if may_alias is False and isinstance(leaf, Array) and not donate:
            array = _core.bind("copy", array)
        if len(getattr(device, "spec", ())) > array.ndim:
            raise ValueError(f"{device.spec} has more axes than the array, which is {array.aval}.")
        return array

    leaves, tree = _core.flatten(x)
    return tree.unflatten(map(put, leaves, pytrees.spread_prefix(device, x, _is_one_device)))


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
