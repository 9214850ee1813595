"""Moving pytrees between the host and devices."""

from typing import Any

from ferrax import _core, _tree
from ferrax._conversion import to_array
from ferrax._core import Array
from ferrax._devices import place
from ferrax._types import PyTree


def device_put(
    x: PyTree, device: Any = None, *, donate: bool = False, may_alias: bool | None = None
) -> PyTree:
    """Make each leaf of `x` an array on `device`, named as for `get_device`.

    Arrays are immutable, so one that is already there is shared unless `may_alias` is False.
    """

    def put(leaf: Any) -> Array:
        if isinstance(leaf, str):
            raise TypeError(f"device_put cannot make an array of the string {leaf!r}.")
        array = to_array(leaf, None, "device_put")
        if may_alias is False and isinstance(leaf, Array) and not donate:
            array = _core.bind("copy", array)
        return place(array, device)

    return _tree.tree_map(put, x)


def device_get(x: PyTree) -> PyTree:
    """Make each array in `x` a NumPy array, read-only and without a copy on the CPU."""

    def get(leaf: Any) -> Any:
        return leaf.numpy() if isinstance(leaf, _core.Value) and leaf.dtype.kind != "K" else leaf

    return _tree.tree_map(get, x)


def block_until_ready(x: PyTree) -> PyTree:
    """Return `x` once all its arrays are computed. On the CPU they always are."""
    for leaf in _tree.leaves(x):
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return x
