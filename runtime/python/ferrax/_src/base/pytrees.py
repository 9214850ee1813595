"""Functions over pytrees: nested tuples, lists, dicts and registered classes."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import PyTreeDef
from ferrax._src.base.pytree_nodes import KEY_MAKERS, REGISTRY, keyed_children
from ferrax._src.base.types import PyTree

IsLeaf = Callable[..., bool] | None
KeyPath = tuple[Any, ...]
_MISSING: Any = object()


def flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves of `tree` from left to right, and its structure. Dict keys are sorted.

    >>> flatten({"b": 1, "a": (2, None)})
    ([2, 1], PyTreeDef({'a': (*, None), 'b': *}))
    """
    return _core.flatten(tree, is_leaf)


def unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> PyTree:
    """The tree with this structure and these leaves."""
    return treedef.unflatten(leaves)


def leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of `tree` from left to right."""
    return _core.flatten(tree, is_leaf)[0]


def structure(tree: PyTree, is_leaf: IsLeaf = None) -> PyTreeDef:
    """The structure of `tree`, without its leaves."""
    return _core.flatten(tree, is_leaf)[1]


def tree_map(f: Callable[..., Any], tree: PyTree, *rest: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Apply `f` to each leaf of `tree`, and to what the other trees hold at the same place.

    >>> tree_map(lambda x, y: x + y, {"a": 1, "b": [2]}, {"a": 10, "b": [20]})
    {'a': 11, 'b': [22]}
    """
    first, treedef = _core.flatten(tree, is_leaf)
    if not rest:
        return treedef.unflatten([f(leaf) for leaf in first])
    columns = zip(first, *map(treedef.flatten_up_to, rest), strict=True)
    return treedef.unflatten([f(*column) for column in columns])


def flatten_with_path(
    tree: PyTree, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath, Any]], PyTreeDef]:
    """Like `flatten`, with each leaf given as a pair of its path and itself."""
    return PyTreeDef._with_paths(tree, is_leaf, bool(is_leaf_takes_path), KEY_MAKERS)


def leaves_with_path(
    tree: PyTree, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> list[tuple[KeyPath, Any]]:
    """Each leaf of `tree`, as a pair of its path and itself."""
    return flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def map_with_path(
    f: Callable[..., Any],
    tree: PyTree,
    *rest: PyTree,
    is_leaf: IsLeaf = None,
    is_leaf_takes_path: bool = False,
) -> PyTree:
    """Like `map`, with the path of each leaf as the first argument of `f`."""
    pairs, treedef = flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    if not rest:
        return treedef.unflatten([f(path, leaf) for path, leaf in pairs])
    columns = zip(pairs, *map(treedef.flatten_up_to, rest), strict=True)
    return treedef.unflatten([f(*pair, *others) for pair, *others in columns])


def bare_key(key: Any) -> Any:
    """The position, key or name in an entry of a path, or else its text."""
    return next((getattr(key, a) for a in ("idx", "key", "name") if hasattr(key, a)), str(key))


def keystr(keys: KeyPath, *, simple: bool = False, separator: str = "") -> str:
    """A path as text, such as `['layers'][0].bias`. With `simple`, only the bare keys."""
    return separator.join(str(bare_key(key) if simple else key) for key in keys)


def reduce(
    function: Callable[[Any, Any], Any],
    tree: PyTree,
    initializer: Any = _MISSING,
    is_leaf: IsLeaf = None,
) -> Any:
    """Fold `function` over the leaves from left to right."""
    start = () if initializer is _MISSING else (initializer,)
    return functools.reduce(function, leaves(tree, is_leaf), *start)


def reduce_associative(
    operation: Callable[[Any, Any], Any],
    tree: PyTree,
    *,
    identity: Any = _MISSING,
    is_leaf: IsLeaf = None,
) -> Any:
    """Combine the leaves by halves, which makes a shallower computation than `reduce`."""

    def combine(items: list[Any]) -> Any:
        middle = len(items) // 2
        return operation(combine(items[:middle]), combine(items[middle:])) if middle else items[0]

    if items := leaves(tree, is_leaf):
        return combine(items)
    if identity is _MISSING:
        raise TypeError("reduce_associative needs an identity for a tree with no leaves.")
    return identity


def tree_all(tree: PyTree, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return all(leaves(tree, is_leaf))


def transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: PyTree
) -> PyTree:
    """Turn an outer tree of inner trees inside out. With None, the inner structure is inferred."""
    flat, treedef = _core.flatten(pytree_to_transpose)
    if inner_treedef is None:
        inner_treedef = structure(outer_treedef.flatten_up_to(pytree_to_transpose)[0])
    width = inner_treedef.num_leaves
    if len(flat) != outer_treedef.num_leaves * width:
        raise TypeError(f"expected {outer_treedef.compose(inner_treedef)}, but got {treedef}.")
    return inner_treedef.unflatten(outer_treedef.unflatten(flat[i::width]) for i in range(width))


def spread_prefix(prefix: PyTree, tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    """For each leaf of `tree`, the leaf of `prefix` that lies above it."""
    values, treedef = _core.flatten(prefix, is_leaf)
    pairs = zip(values, treedef.flatten_up_to(tree), strict=True)
    return [value for value, subtree in pairs for _ in leaves(subtree)]


def broadcast(prefix_tree: PyTree, full_tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """A tree shaped like `full_tree`, holding the leaves of its prefix `prefix_tree`."""
    return structure(full_tree).unflatten(spread_prefix(prefix_tree, full_tree, is_leaf))


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple of trees with these structures."""
    parts = [treedef._nodes() for treedef in treedefs]
    root = structure((0,) * len(parts))._nodes()[0]
    return PyTreeDef([root, *(node for part in parts for node in part)])


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structures of the root's children."""
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether the structure is a single node, as a leaf and an empty container are."""
    return treedef.num_nodes == 1


def all_leaves(iterable: Iterable[Any], is_leaf: IsLeaf = None) -> bool:
    """Whether no item is a container."""
    return all((is_leaf and is_leaf(item)) or keyed_children(item) is None for item in iterable)


def is_tree_node(typ: type) -> bool:
    """Whether instances of `typ` are containers."""
    is_named_tuple = issubclass(typ, tuple) and hasattr(typ, "_fields")
    return typ in (tuple, list, dict, type(None)) or typ in REGISTRY or is_named_tuple


def one_level(node: Any) -> PyTreeDef:
    """The structure of `node` with its children as leaves."""
    visits = iter([False])
    return structure(node, lambda _: next(visits, True))


def flatten_one_level_with_keys(tree: PyTree) -> tuple[list[tuple[Any, Any]], Any]:
    """The root's children, each paired with its key, and its auxiliary data."""
    if (children := keyed_children(tree)) is None:
        raise ValueError(f"a {type(tree).__name__} is a leaf, and has no children.")
    kind, aux_data = one_level(tree).node_data() or (None, None)
    return children, tuple(aux_data or ()) if kind is dict else aux_data


def flatten_one_level(tree: PyTree) -> tuple[list[Any], Any]:
    """The root's children and its auxiliary data."""
    children, aux_data = flatten_one_level_with_keys(tree)
    return [child for _, child in children], aux_data


def leaf_names(names: Sequence[str], treedefs: Sequence[PyTreeDef]) -> list[str]:
    """For messages: the path of each leaf of several named trees."""
    result = []
    for name, treedef in zip(names, treedefs, strict=True):
        count = treedef.num_leaves
        try:
            paths = [keystr(path) for path, _ in leaves_with_path(treedef.unflatten([0] * count))]
        except Exception:  # A custom node may accept only real arrays.
            paths = []
        if len(paths) != count:
            paths = [f"[<leaf {position}>]" for position in range(count)]
        result += [name + path for path in paths]
    return result
