"""Operations that advise a compiler or place work, and leave values alone."""

import functools
from collections.abc import Callable
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.array.placement import advise, map_shardings
from ferrax._src.base.devices import default_backend
from ferrax._src.base.types import ArrayLike, PyTree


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
    """The same values, laid out by shardings, or by PartitionSpecs of the current mesh.

    `shardings` may be a prefix of `x`. While tracing, an axis that does not divide stays whole.
    """
    return map_shardings(advise, x, shardings, "with_sharding_constraint")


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
