"""The structure of a pytree as JSON, beside its arrays in a safetensors file.

This is a stored format: docs/weights.md defines it, and every version must stay readable.
"""

import collections
import contextlib
import functools
import json
import sys
from typing import Any

import numpy as np

from ferrax._core import Array
from ferrax._src import old_names
from ferrax._src.array.conversion import coerce
from ferrax._src.base.config import enable_x64
from ferrax._src.base.pytree_nodes import REGISTRY, keyed_children
from ferrax._src.base.pytrees import bare_key
from ferrax._src.base.shapes import convert
from ferrax._src.base.types import PyTree

ENTRY = "ferrax.tree"
VERSION = 1
_DEEPEST = 100
# Making a class takes far longer than reading its name.
_MOST_STAND_INS = 1000
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple}
_MAPPINGS: dict[str, Any] = {"dict": dict, "ordered_dict": collections.OrderedDict}
_SPELLED: dict[str, Any] = {"float": float, "complex": complex, "bytes": bytes.fromhex}
_TAGS = {cls: tag for tag, cls in (_SEQUENCES | _MAPPINGS).items()}


def named_children(node: Any) -> list[tuple[Any, Any]] | None:
    """The children of `node` under their bare keys, or None if it is a leaf. Dicts keep order."""
    if type(node) is dict:
        return list(node.items())
    if (children := keyed_children(node)) is None:
        return None
    return [(bare_key(key), child) for key, child in children]


def _class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _current_name(name: str) -> str:
    """The first release wrote the private names of some of its own classes."""
    module, _, bare = name.partition(":")
    return _class_name(cls) if isinstance(cls := old_names.find(module, bare), type) else name


class _TreeWriter:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def node(self, x: Any, path: tuple[Any, ...], static: bool = False) -> Any:
        """With `static`, `x` is a key or auxiliary data, and may hold only Python's own types."""
        if len(path) > _DEEPEST:
            raise ValueError(f"the tree contains itself, or is nested over {_DEEPEST} deep.")
        if static and isinstance(x, np.generic):
            x = x.item()
        if x is None or type(x) in (bool, int, str):
            return x
        if type(x) in (float, complex):
            return {type(x).__name__: repr(x)}
        if type(x) is bytes:
            return {"bytes": x.hex()}
        if type(x) in _SEQUENCES.values():
            return {_TAGS[type(x)]: [self.node(c, (*path, i), static) for i, c in enumerate(x)]}
        if type(x) in _MAPPINGS.values():
            return {_TAGS[type(x)]: self.pairs(x.items(), path, static)}
        children = None if static else named_children(x)
        if children is None:
            return self.array(x, ".".join(map(str, path)), static)
        node = {"class": _class_name(type(x)), "children": self.pairs(children, path, False)}
        if type(x) not in REGISTRY:
            return {"named_tuple": node}
        # Data that is not plain, such as a function, is left for `like` to supply.
        with contextlib.suppress(TypeError):
            node["static"] = self.node(REGISTRY[type(x)][0](x)[1], path, True)
        return {"object": node}

    def pairs(self, items: Any, path: tuple[Any, ...], static: bool) -> list[Any]:
        return [
            [self.node(key, (*path, key), True), self.node(child, (*path, key), static)]
            for key, child in items
        ]

    def array(self, x: Any, name: str, static: bool) -> Any:
        try:
            # NumPy's 64-bit arrays are saved as they are.
            with enable_x64():
                array = None if static else x if isinstance(x, Array) else coerce(x)
        except TypeError as error:
            raise TypeError(f"save_weights cannot save {name!r}: {error}") from None
        if not isinstance(array, Array):
            raise TypeError(
                f"save_weights cannot save the {type(x).__name__} {'key ' * static}at {name!r}.\n"
                "Fix: use arrays, Python's numbers and strings, and containers that are pytrees."
            )
        base = name = name.encode(errors="backslashreplace").decode() or "array"
        while name in self.arrays or name == "__metadata__":
            name = f"{base}#{len(self.arrays)}" if name == base else f"{name}#"
        self.arrays[name] = array._concrete("save_weights")
        return {"weak_array" if array.weak_type else "array": name}


def describe(tree: PyTree) -> tuple[str, dict[str, Array]]:
    """The text of the entry, and the arrays that it names."""
    writer = _TreeWriter()
    entry = {"version": VERSION, "tree": writer.node(tree, ())}
    return json.dumps(entry, separators=(",", ":")), writer.arrays


def _known_named_tuple(name: str, fields: tuple[str, ...]) -> type | None:
    """The class that its module has under this name, else the newest.

    Nothing is imported to find it.
    """
    classes, found = [tuple], None
    for cls in classes:
        classes += type.__subclasses__(cls)
        if _class_name(cls) == name and getattr(cls, "_fields", None) == fields:
            if vars(sys.modules.get(cls.__module__, sys)).get(cls.__qualname__) is cls:
                return cls
            found = cls
    return found


class _TreeReader:
    def __init__(self, arrays: dict[str, Array], find_classes: bool) -> None:
        self.arrays, self.find_classes = arrays, find_classes
        self.unused = set(arrays)
        self.registered = {_class_name(cls): rules[1] for cls, rules in REGISTRY.items()}
        self.named_tuples: dict[tuple[str, tuple[str, ...]], Any] = {}
        self.unknown: dict[str, None] = {}

    def node(self, node: Any, depth: int) -> Any:
        if depth > _DEEPEST:
            raise ValueError(f"it is nested over {_DEEPEST} deep")
        if node is None or type(node) in (bool, int, str):
            return node
        ((tag, content),) = node.items()
        if tag in ("array", "weak_array"):
            if content not in self.arrays:
                raise ValueError(f"it names the array {content!r:.200}, which the file lacks")
            self.unused.discard(content)
            array = self.arrays[content]
            return convert(array, array.dtype, tag == "weak_array")
        if tag in _SEQUENCES:
            return _SEQUENCES[tag]([self.node(item, depth + 1) for item in content])
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](self.pairs(content, depth))
        if tag in ("named_tuple", "object"):
            return self.instance(tag, content, depth)
        return _SPELLED[tag](content)

    def pairs(self, content: Any, depth: int) -> list[tuple[Any, Any]]:
        return [(self.node(key, depth + 1), self.node(child, depth + 1)) for key, child in content]

    def instance(self, tag: str, content: Any, depth: int) -> Any:
        name, pairs = content["class"], self.pairs(content["children"], depth)
        keys, children = tuple(key for key, _ in pairs), tuple(child for _, child in pairs)
        if not self.find_classes:
            return dict(pairs)
        name = _current_name(name)
        if tag == "named_tuple":
            return tuple.__new__(self.named_tuple(name, keys), children)
        if name in self.registered and "static" in content:
            static = self.node(content["static"], depth)
            # The class may have changed since, so its children go by their keys, not their order.
            with contextlib.suppress(TypeError, ValueError):
                made = self.registered[name](static, children)
                own, by_key = tuple(dict(named_children(made) or ())), dict(pairs)
                if own == keys:
                    return made
                if len(own) == len(keys) and set(own) == set(keys):
                    return self.registered[name](static, tuple(by_key[key] for key in own))
        self.unknown[name[:200]] = None
        return dict(pairs)

    def named_tuple(self, name: str, fields: tuple[str, ...]) -> Any:
        if (name, fields) not in self.named_tuples:
            if max(len(self.named_tuples), len(fields)) >= _MOST_STAND_INS:
                raise ValueError(f"it has {_MOST_STAND_INS} kinds of named tuple, or fields in one")
            bare = name.replace(":", ".").rpartition(".")[2]
            self.named_tuples[name, fields] = _known_named_tuple(name, fields) or _stand_in(
                bare, fields
            )
        return self.named_tuples[name, fields]


@functools.lru_cache(_MOST_STAND_INS)
def _stand_in(name: str, fields: tuple[str, ...]) -> type:
    """Remembered, so that two loads of a file have equal structures."""
    return collections.namedtuple(name, fields, rename=True)


def rebuild(entry: str, arrays: dict[str, Array], find_classes: bool) -> tuple[PyTree, list[str]]:
    """The tree, and the classes that dicts stand in for. Without `find_classes` they all do."""
    reader = _TreeReader(arrays, find_classes)
    try:
        parsed = json.loads(entry)
        is_newer = parsed["version"] > VERSION
        tree = None if is_newer else reader.node(parsed["tree"], 0)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        cause = error if type(error) is ValueError else repr(error)
        raise ValueError(f"the tree in its entry {ENTRY} cannot be rebuilt: {cause}.") from error
    if is_newer:
        raise ValueError(
            f"it is in version {parsed['version']} of the format, and this ferrax reads up to "
            f"{VERSION}.\nFix: upgrade ferrax."
        )
    if reader.unused:
        raise ValueError(f"its entry {ENTRY} has no place for the array {min(reader.unused)!r}.")
    return tree, list(reader.unknown)
