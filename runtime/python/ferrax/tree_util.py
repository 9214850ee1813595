"""Pytrees: the functions of `ferrax.tree` under their long names, key paths, and registration."""

from ferrax._core import PyTreeDef
from ferrax._src import naming as _naming
from ferrax._src.base.pytree_nodes import (
    DictKey,
    FlattenedIndexKey,
    GetAttrKey,
    KeyEntry,
    Partial,
    SequenceKey,
    register_dataclass,
    register_pytree_node,
    register_pytree_node_class,
    register_pytree_with_keys,
    register_pytree_with_keys_class,
    register_static,
)
from ferrax._src.base.pytrees import (
    KeyPath,
    all_leaves,
    flatten_one_level,
    flatten_one_level_with_keys,
    is_tree_node,
    keystr,
    tree_all,
    tree_map,
    treedef_children,
    treedef_is_leaf,
    treedef_tuple,
)
from ferrax._src.base.pytrees import broadcast as tree_broadcast
from ferrax._src.base.pytrees import flatten as tree_flatten
from ferrax._src.base.pytrees import flatten_with_path as tree_flatten_with_path
from ferrax._src.base.pytrees import leaves as tree_leaves
from ferrax._src.base.pytrees import leaves_with_path as tree_leaves_with_path
from ferrax._src.base.pytrees import map_with_path as tree_map_with_path
from ferrax._src.base.pytrees import reduce as tree_reduce
from ferrax._src.base.pytrees import reduce_associative as tree_reduce_associative
from ferrax._src.base.pytrees import structure as tree_structure
from ferrax._src.base.pytrees import transpose as tree_transpose
from ferrax._src.base.pytrees import unflatten as tree_unflatten
from ferrax._src.base.treedefs import default_registry

__all__ = [
    "DictKey",
    "FlattenedIndexKey",
    "GetAttrKey",
    "KeyEntry",
    "KeyPath",
    "Partial",
    "PyTreeDef",
    "SequenceKey",
    "all_leaves",
    "default_registry",
    "flatten_one_level",
    "flatten_one_level_with_keys",
    "is_tree_node",
    "keystr",
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "register_pytree_with_keys",
    "register_pytree_with_keys_class",
    "register_static",
    "tree_all",
    "tree_broadcast",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map",
    "tree_map_with_path",
    "tree_reduce",
    "tree_reduce_associative",
    "tree_structure",
    "tree_transpose",
    "tree_unflatten",
    "treedef_children",
    "treedef_is_leaf",
    "treedef_tuple",
]

_naming.publish(__name__)
