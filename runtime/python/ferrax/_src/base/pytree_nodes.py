"""Registering classes as pytree nodes, and the keys that name their children."""

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from ferrax import _core
from ferrax._src.naming import stored

Class = TypeVar("Class", bound=type)
Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
FlattenWithKeys = Callable[[Any], tuple[Iterable[tuple[Any, Any]], Any]]
Unflatten = Callable[[Any, Any], Any]

# From a class to its flatten, unflatten and flatten-with-keys functions.
REGISTRY = _core.tree_registry()
_BUILT_IN = (tuple, list, dict, type(None))


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    """A position in a list or a tuple."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclasses.dataclass(frozen=True)
class DictKey:
    """A key of a dict."""

    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    """An attribute of a named tuple or another object."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"


@dataclasses.dataclass(frozen=True)
class FlattenedIndexKey:
    """A position among the children of a node that does not name them."""

    key: int

    def __str__(self) -> str:
        return f"[<flat index {self.key}>]"

    def __hash__(self) -> int:
        return hash((self.key, "flat"))


KeyEntry = Any
_remembered = functools.lru_cache(maxsize=4096)
# In the order of the extension's `KeyMakers`. Finding a key again is quicker than making it.
KEY_MAKERS = (
    _remembered(SequenceKey),
    _remembered(DictKey),
    DictKey,
    _remembered(GetAttrKey),
    _remembered(FlattenedIndexKey),
)


def _getter(names: tuple[str, ...]) -> Callable[[Any], tuple[Any, ...]]:
    """Unlike `attrgetter` alone, it gives a tuple for any number of names."""
    if not names:
        return lambda _: ()
    get = operator.attrgetter(*names)
    return get if len(names) > 1 else lambda node: (get(node),)


def register_pytree_node(
    nodetype: type,
    flatten_func: Flatten,
    unflatten_func: Unflatten,
    flatten_with_keys_func: FlattenWithKeys | None = None,
) -> None:
    """Make instances of `nodetype` containers, not leaves.

    `flatten_func(node)` returns `(children, aux_data)`, and `unflatten_func(aux_data, children)`
    builds the node again. `aux_data` is static: it is compared with `==` and is part of jit's key.
    """
    if nodetype in REGISTRY or nodetype in _BUILT_IN:
        raise ValueError(f"Duplicate custom PyTreeDef type registration for {nodetype}.")
    REGISTRY[nodetype] = (flatten_func, unflatten_func, flatten_with_keys_func)


def register_pytree_with_keys(
    nodetype: type,
    flatten_with_keys: FlattenWithKeys,
    unflatten_func: Unflatten,
    flatten_func: Flatten | None = None,
) -> None:
    """Like `register_pytree_node`, with each child given as a `(key, child)` pair."""

    def without_keys(node: Any) -> tuple[list[Any], Any]:
        pairs, aux_data = flatten_with_keys(node)
        return [child for _, child in pairs], aux_data

    register_pytree_node(nodetype, flatten_func or without_keys, unflatten_func, flatten_with_keys)


def register_pytree_node_class(cls: Class) -> Class:
    """Register a class that has `tree_flatten` and the class method `tree_unflatten`."""
    node: Any = cls
    register_pytree_node(cls, node.tree_flatten, node.tree_unflatten)
    return cls


def register_pytree_with_keys_class(cls: Class) -> Class:
    """Register a class that has `tree_flatten_with_keys` and the class method `tree_unflatten`."""
    node: Any = cls
    plain = getattr(cls, "tree_flatten", None)
    register_pytree_with_keys(cls, node.tree_flatten_with_keys, node.tree_unflatten, plain)
    return cls


def _no_children(node: Any) -> tuple[tuple[()], Any]:
    return (), node


def is_static(cls: type) -> bool:
    return cls in REGISTRY and REGISTRY[cls][0] is _no_children


def register_static(cls: Class) -> Class:
    """Register a class whose instances hold no arrays and count as structure."""
    register_pytree_with_keys(cls, _no_children, lambda node, _: node, _no_children)
    return cls


def register_dataclass(
    nodetype: Any = None,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> Any:
    """Register a dataclass: `data_fields` are children, and `meta_fields` are static.

    Give both lists or neither. With neither, a field is static if its metadata has `static=True`.
    """
    if nodetype is None:
        return lambda cls: register_dataclass(cls, data_fields, meta_fields, drop_fields)
    is_dataclass = dataclasses.is_dataclass(nodetype)
    fields = [f for f in dataclasses.fields(nodetype) if f.init] if is_dataclass else []
    fields = [field for field in fields if field.name not in drop_fields]
    if data_fields is None and meta_fields is None and is_dataclass:
        data_fields = [field.name for field in fields if not field.metadata.get("static")]
        meta_fields = [field.name for field in fields if field.metadata.get("static")]
    if data_fields is None or meta_fields is None:
        raise TypeError(
            "register_dataclass needs both lists of fields, or a dataclass and neither."
        )
    data, meta = tuple(data_fields), tuple(meta_fields)
    declared = sorted(field.name for field in fields)
    if is_dataclass and sorted(data + meta) != declared:
        raise ValueError(
            f"data_fields and meta_fields must name each field of {nodetype.__name__} once: "
            f"it has {declared}, but they name {sorted(data + meta)}."
        )

    children_of, static_of = _getter(data), _getter(meta)
    names, keys = data + meta, tuple(map(GetAttrKey, data))

    def flatten(node: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return children_of(node), static_of(node)

    def with_keys(node: Any) -> tuple[Iterable[tuple[Any, Any]], Any]:
        return zip(keys, children_of(node), strict=True), static_of(node)

    def unflatten(static: tuple[Any, ...], children: tuple[Any, ...]) -> Any:
        return nodetype(**dict(zip(names, (*children, *static), strict=True)))

    register_pytree_node(nodetype, flatten, unflatten, with_keys)
    return nodetype


def static(*, metadata: dict[str, Any] | None = None, **options: Any) -> Any:
    """A dataclass field that `register_dataclass` treats as static."""
    return dataclasses.field(metadata={"static": True, **(metadata or {})}, **options)


class Partial(functools.partial[Any]):
    """A `functools.partial` that is a pytree, so that it can be passed to a transformed function.

    Its arguments are its children, and its function is static.
    """

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **keywords: Any) -> "Partial":
        # functools would merge an inner partial's arguments into these, and so make them leaves.
        hidden = _Shielded(func) if isinstance(func, functools.partial) else func
        return super().__new__(cls, hidden, *args, **keywords)


@stored
@dataclasses.dataclass(frozen=True, eq=False)
class _Shielded:
    """It equals the function that it hides."""

    function: Callable[..., Any]

    def __eq__(self, other: object) -> bool:
        return self.function == (other.function if isinstance(other, _Shielded) else other)

    def __hash__(self) -> int:
        return hash(self.function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def _entries(mapping: dict[Any, Any], keys: Sequence[Any]) -> list[tuple[DictKey, Any]]:
    return [(DictKey(key), mapping[key]) for key in keys]


register_pytree_node(
    Partial,
    lambda partial: ((partial.args, partial.keywords), partial.func),
    lambda func, children: Partial(func, *children[0], **children[1]),
)
register_pytree_with_keys(
    collections.OrderedDict,
    lambda mapping: (_entries(mapping, list(mapping)), tuple(mapping)),
    lambda keys, values: collections.OrderedDict(zip(keys, values, strict=True)),
)
register_pytree_with_keys(
    collections.defaultdict,
    lambda d: (_entries(d, sorted(d)), (d.default_factory, tuple(sorted(d)))),
    lambda aux, values: collections.defaultdict(aux[0], zip(aux[1], values, strict=True)),
)


def keyed_children(node: Any) -> list[tuple[Any, Any]] | None:
    """The children of `node` with their keys, or None if it is a leaf."""
    pairs, _ = _core.PyTreeDef._with_paths(node, lambda path, _: path, True, KEY_MAKERS)
    return None if pairs and not pairs[0][0] else [(key, child) for (key,), child in pairs]
