"""The members of `PyTreeDef` that are written in Python, and `default_registry`."""

import enum
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ferrax._core import PyTreeDef
from ferrax._src.base import pytrees
from ferrax._src.base.pytree_nodes import REGISTRY, keyed_children, register_pytree_node

Node = tuple[int, int, Any]
"""A kind, a number of children, and data."""

# In the order of the extension's `PytreeKind`.
Kind = enum.IntEnum("Kind", "LEAF NONE TUPLE LIST DICT NAMED_TUPLE CUSTOM", start=0)
_PLAIN: dict[type, Kind] = {type(None): Kind.NONE, tuple: Kind.TUPLE, list: Kind.LIST}
# The kinds in JAX's protocol buffer.
_NUMBERS = {Kind.LEAF: 1, Kind.LIST: 2, Kind.NONE: 3, Kind.TUPLE: 4, Kind.DICT: 5}


class Registry:
    """The classes that are containers. There is one registry."""

    flatten = staticmethod(pytrees.flatten)
    flatten_with_path = staticmethod(pytrees.flatten_with_path)
    is_node = staticmethod(pytrees.is_tree_node)
    register_node = staticmethod(register_pytree_node)

    def flatten_one_level(self, tree: Any) -> tuple[list[Any], Any] | None:
        """The root's children and its auxiliary data, or None for a leaf."""
        return None if keyed_children(tree) is None else pytrees.flatten_one_level(tree)

    def flatten_one_level_with_keys(self, tree: Any) -> tuple[list[Any], Any] | None:
        """Likewise, with each child paired with its key."""
        return None if keyed_children(tree) is None else pytrees.flatten_one_level_with_keys(tree)

    def __reduce__(self) -> str:
        return "default_registry"


default_registry = Registry()
default_registry.__module__ = "ferrax.tree_util"


def _children_first(treedef: PyTreeDef) -> Iterator[Node]:
    waiting: list[list[Any]] = []
    for node in treedef._nodes():
        waiting.append([node, node[1]])
        while waiting and not waiting[-1][1]:
            yield waiting.pop()[0]
            if waiting:
                waiting[-1][1] -= 1


def _take(stack: list[Any], count: int) -> tuple[Any, ...]:
    if count > len(stack):
        raise ValueError("these nodes do not form a tree.")
    return tuple(stack.pop() for _ in range(count))[::-1]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, bytes):
        return _varint(number << 3 | 2) + _varint(len(value)) + value
    return _varint(number << 3) + _varint(value) if value else b""


def _read_varint(first: int, rest: Iterator[int]) -> int:
    number, shift = first & 127, 7
    while first > 127:
        first = next(rest)
        number, shift = number | (first & 127) << shift, shift + 7
    return number


def _read_fields(message: bytes) -> list[tuple[int, Any]]:
    rest, fields = iter(message), []
    for first in rest:
        tag, value = _read_varint(first, rest), _read_varint(next(rest), rest)
        fields.append((tag >> 3, bytes([next(rest) for _ in range(value)]) if tag & 7 else value))
    return fields


def _read_nodes(message: bytes) -> list[Node]:
    fields = _read_fields(message)
    names = [text.decode() for number, text in fields if number == 2]
    kinds = {number: kind for kind, number in _NUMBERS.items()}
    subtrees: list[list[Node]] = []
    for node in [dict(_read_fields(text)) for number, text in fields if number == 1]:
        kind, arity, keys = kinds[node[2]], node.get(1, 0), None
        if kind is Kind.DICT:
            packed = iter(dict(_read_fields(node.get(3, b""))).get(1, b""))
            keys = tuple([names[_read_varint(first, packed)] for first in packed])
        subtrees.append(_rooted((kind, arity, keys), _take(subtrees, arity)))
    [nodes] = subtrees
    return nodes


def _rooted(root: Node, children: Iterable[list[Node]]) -> list[Node]:
    kind, arity, data = root
    most = len(data) if kind is Kind.DICT else 0 if kind in (Kind.LEAF, Kind.NONE) else arity
    if arity != most:
        raise ValueError(f"this node has {most} children, but got {arity}.")
    if kind is Kind.DICT and len(set(data)) < arity:
        raise ValueError(f"a dict cannot have a key twice, but got {list(data)}.")
    return [root, *(node for child in children for node in child)]


def walk(
    self: PyTreeDef,
    f_node: Callable[[tuple[Any, ...], Any], Any],
    f_leaf: Callable[[Any], Any] | None,
    leaves: Iterable[Any],
    /,
) -> Any:
    """Fold from the leaves up, with `f_leaf(leaf)` and `f_node(children, aux_data)`."""
    pending, stack = list(leaves)[::-1], []
    if len(pending) != self.num_leaves:
        raise ValueError(f"{self} has {self.num_leaves} leaves, but got {len(pending)}.")
    for kind, arity, data in _children_first(self):
        if kind == Kind.LEAF:
            stack.append(f_leaf(pending.pop()) if f_leaf else pending.pop())
        else:
            aux_data = list(data) if kind == Kind.DICT else data[1] if kind == Kind.CUSTOM else data
            stack.append(f_node(_take(stack, arity), aux_data))
    return stack[0]


def from_iterable_tree(self: PyTreeDef, xs: Any) -> Any:
    """A tree of this shape, from one that has any iterable in the place of each container."""
    pending, leaves = [xs], []
    for kind, arity, _ in self._nodes():
        if kind == Kind.LEAF:
            leaves.append(pending.pop())
            continue
        children = list(pending.pop())
        if len(children) != arity:
            raise ValueError(f"a node of {self} has {arity} children, but got {len(children)}.")
        pending += children[::-1]
    return self.unflatten(leaves)


def from_node_data_and_children(
    registry: Registry, node_data: tuple[type, Any] | None, children: Iterable[PyTreeDef]
) -> PyTreeDef:
    """The structure whose `node_data()` and `children()` are these."""
    parts = [child._nodes() for child in children]
    cls, aux_data = node_data or (None, None)
    data: Any = None
    if cls is None:
        kind = Kind.LEAF
    elif cls in _PLAIN:
        kind = _PLAIN[cls]
    elif cls is dict:
        kind, data = Kind.DICT, tuple(aux_data or ())
    elif cls in REGISTRY:
        kind, data = Kind.CUSTOM, (cls, aux_data)
    elif pytrees.is_tree_node(cls):
        kind, data = Kind.NAMED_TUPLE, cls
    else:
        raise ValueError(f"{cls} is not registered as a pytree node.")
    return PyTreeDef(_rooted((kind, len(parts), data), parts))


def serialize_using_proto(self: PyTreeDef) -> bytes:
    """JAX's protocol buffer for a structure of tuples, lists, None and dicts with string keys."""
    names: dict[str, int] = {}
    nodes = []
    for kind, arity, keys in _children_first(self):
        if kind not in _NUMBERS or not all(isinstance(key, str) for key in keys or ()):
            raise ValueError(
                f"only tuples, lists, None and dicts with string keys can be serialized so, but "
                f"got {self}.\nFix: use pickle."
            )
        node = _field(1, arity) + _field(2, _NUMBERS[Kind(kind)])
        if keys:
            numbers = (names.setdefault(key, len(names)) for key in keys)
            node += _field(3, _field(1, b"".join(map(_varint, numbers))))
        nodes.append(_field(1, node))
    return b"".join([*nodes, *(_field(2, name.encode()) for name in names)])


def deserialize_using_proto(registry: Registry, data: bytes) -> PyTreeDef:
    """The structure that `serialize_using_proto` wrote."""
    try:
        return PyTreeDef(_read_nodes(data))
    except (AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        raise ValueError("these bytes do not hold a serialized PyTreeDef.") from error


for _method in (walk, from_iterable_tree, serialize_using_proto):
    setattr(PyTreeDef, _method.__name__, _method)
for _function in (from_node_data_and_children, deserialize_using_proto):
    setattr(PyTreeDef, _function.__name__, staticmethod(_function))
