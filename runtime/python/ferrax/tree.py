"""Functions over pytrees: nested tuples, lists, dicts and registered classes."""

from ferrax._tree import (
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
from ferrax._tree import tree_all as all
from ferrax._tree import tree_map as map
from ferrax._tree_nodes import static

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
