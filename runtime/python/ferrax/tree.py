"""Functions over pytrees: nested tuples, lists, dicts and registered classes."""

from ferrax._src import naming as _naming
from ferrax._src.base import treedefs as _treedefs  # noqa: F401 (It completes PyTreeDef.)
from ferrax._src.base.pytree_nodes import static
from ferrax._src.base.pytrees import (
    broadcast,
    flatten,
    flatten_with_path,
    leaves,
    leaves_with_path,
    map_with_path,
    reduce,
    reduce_associative,
    structure,
    transpose,
    unflatten,
)
from ferrax._src.base.pytrees import tree_all as all
from ferrax._src.base.pytrees import tree_map as map

__all__ = [
    "all",
    "broadcast",
    "flatten",
    "flatten_with_path",
    "leaves",
    "leaves_with_path",
    "map",
    "map_with_path",
    "reduce",
    "reduce_associative",
    "static",
    "structure",
    "transpose",
    "unflatten",
]

_naming.publish(__name__)
