"""Operations that advise a compiler or place work, which on one device leave values alone."""

import functools
from collections.abc import Callable
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.base import pytrees
from ferrax._src.base.devices import default_backend
from ferrax._src.base.types import ArrayLike, PyTree
from ferrax._src.lax.options import check_unsharded


def stage(x: ArrayLike, /) -> Array:
    """`x` as an array."""
    return _core.operand(x, "stage")


def optimization_barrier(operand: PyTree, /) -> PyTree:
    """The same values. The compiler neither fuses nor shares work across this."""
    leaves, tree = _core.flatten(operand)
    arrays = [_core.operand(x, "optimization_barrier") for x in leaves]
    if any(isinstance(x, _core.Symbol) for x in arrays):
        arrays = _core.bind_many("barrier", *arrays)
    return tree.unflatten(arrays)


def with_sharding_constraint(x: PyTree, shardings: PyTree) -> PyTree:
    """The same values. Every sharding must be over one device."""
    for sharding in pytrees.leaves(shardings):
        check_unsharded("with_sharding_constraint", sharding)
    return pytrees.tree_map(lambda leaf: _core.operand(leaf, "with_sharding_constraint"), x)


def composite(decomposition: Callable[..., Any], name: str, version: int = 0) -> Callable[..., Any]:
    """A function that calls `decomposition`. No backend replaces operations by their `name`."""
    return functools.wraps(decomposition)(functools.partial(decomposition))


def platform_dependent(
    *args: Any, default: Callable[..., Any] | None = None, **per_platform: Callable[..., Any]
) -> Any:
    """Call the function given for this platform, as in `cpu=f`, or else `default`, on `args`."""
    platform = default_backend()
    function = per_platform.get("cuda" if platform == "gpu" else platform, default)
    if function is None:
        raise NotImplementedError(f"platform_dependent has no function for {platform}.")
    return function(*args)
