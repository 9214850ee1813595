"""A pytree's branches and leaves, with statistics that add up towards the root."""

import dataclasses
import itertools
import math
from collections.abc import Iterable
from typing import Any

from ferrax import _core
from ferrax._core import Array, Value
from ferrax._src.base.pytree_nodes import FlattenedIndexKey, keyed_children

# Past these, a container keeps IPython's own display. So does one that contains itself.
_MOST_DEPTH = 100
_MOST_NODES = 300_000
# How far to look for a first array: in each container, and in all.
_SEARCHED_EACH, _SEARCHED = 1000, 20_000
_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None)})


@dataclasses.dataclass(slots=True)
class Totals:
    """Of some arrays. The statistics cover the finite elements of real floating-point ones."""

    arrays: int = 0
    elements: int = 0
    bytes: int = 0
    nans: int = 0
    infinities: int = 0
    finite: int = 0
    min: float = math.inf
    max: float = -math.inf
    mean: float = 0.0
    std: float = 0.0

    @classmethod
    def of(cls, parts: Iterable["Totals"]) -> "Totals":
        whole = cls()
        for part in parts:
            whole.arrays += part.arrays
            whole.elements += part.elements
            whole.bytes += part.bytes
            whole.nans += part.nans
            whole.infinities += part.infinities
            if part.finite:
                whole._pool(part)
        return whole

    def _pool(self, other: "Totals") -> None:
        self.finite += other.finite
        share = other.finite / self.finite
        ours, theirs = math.sqrt(1 - share), math.sqrt(share)
        gap = self.mean * ours * theirs - other.mean * ours * theirs
        self.std = math.hypot(self.std * ours, other.std * theirs, gap)
        self.mean = self.mean * (1 - share) + other.mean * share
        self.min, self.max = min(self.min, other.min), max(self.max, other.max)


@dataclasses.dataclass(slots=True)
class Node:
    """An array, a container of arrays, or anything that holds none."""

    path: str
    value: Any
    totals: Totals
    children: list["Node"] = dataclasses.field(default_factory=list)
    digest: _core.Digest | None = None
    same_as: str | None = None
    """The path where this object came first, if it is shared."""

    @property
    def is_bad(self) -> bool:
        return bool(self.totals.nans or self.totals.infinities)

    def leaves(self) -> Iterable["Node"]:
        pending = [self]
        while pending:
            node = pending.pop()
            pending += reversed(node.children)
            if not node.children:
                yield node


def _children(value: Any, most: int) -> list[tuple[str, Any]]:
    """Dicts keep their own order, as they do in print, and so need no sortable keys."""
    if type(value) in (list, tuple):
        return [(f"[{position}]", child) for position, child in enumerate(value[:most])]
    if type(value) is dict:
        return [(f"[{key!r}]", child) for key, child in itertools.islice(value.items(), most)]
    return [
        (f"[{key.key}]" if isinstance(key, FlattenedIndexKey) else str(key), child)
        for key, child in (keyed_children(value) or ())[:most]
    ]


def holds_arrays(tree: Any) -> bool:
    """Whether `tree` is a container with an array in the part that its text would show."""
    pending, searched, seen = [tree], 0, {}
    while pending and searched < _SEARCHED:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if type(value) in (list, tuple, dict):
            items = value.values() if type(value) is dict else value
            children = list(itertools.islice(items, _SEARCHED_EACH))
        else:
            children = [child for _, child in _children(value, _SEARCHED_EACH)]
        kinds = set(map(type, children)) - _ATOMS
        if any(issubclass(kind, Array) for kind in kinds):
            return True
        pending += (child for child in reversed(children) if type(child) in kinds) if kinds else ()
        searched += len(children) + 1
    return False


def is_readable(value: Any) -> bool:
    """Whether `value` is an array with elements to show."""
    return isinstance(value, Value) and not value.is_deleted()


def _has_identity(value: Any) -> bool:
    """Whether two places that hold it share one part, as a model's tied layers do. The others are
    values, which every transformation takes for two."""
    options = getattr(type(value), "__dataclass_params__", None)
    return not isinstance(value, tuple | list | dict) and not (options and options.frozen)


def survey(tree: Any) -> Node:
    """Read every array of `tree`. Raises ValueError if it is too deep or too large."""
    visits = itertools.count()
    digests: dict[int, tuple[Array, _core.Digest | None]] = {}
    paths: dict[int, tuple[Any, str]] = {}

    def visit(path: str, value: Any, depth: int) -> Node:
        if depth > _MOST_DEPTH or next(visits) > _MOST_NODES:
            raise ValueError("the tree is too large to display.")
        if isinstance(value, Array):
            if id(value) not in digests:
                is_deleted = isinstance(value, Value) and value.is_deleted()
                digests[id(value)] = value, None if is_deleted else _core.digest(value)
            digest = digests[id(value)][1]
            return Node(path, value, _totals(value, digest), digest=digest)
        if id(value) in paths:
            return Node(path, value, Totals(), same_as=paths[id(value)][1])
        branches = _children(value, _MOST_NODES + 1) if not depth or holds_arrays(value) else []
        if is_object := bool(branches) and _has_identity(value):
            paths[id(value)] = value, path
        # An object's private fields are its bookkeeping, unless they hold arrays.
        shown = (
            (key, child)
            for key, child in branches
            if not key.startswith("._") or isinstance(child, Array) or holds_arrays(child)
        )
        children = [visit(path + key, child, depth + 1) for key, child in shown]
        if is_object and depth and len(children) == 1 and not children[0].children:
            return children[0]  # A box around one parameter needs no row of its own.
        return Node(path, value, Totals.of(child.totals for child in children), children)

    try:
        return visit("", tree, 0)
    finally:
        # `visit` refers to itself, so only the garbage collector would let these arrays go.
        digests.clear()
        paths.clear()


def _totals(array: Array, digest: _core.Digest | None) -> Totals:
    size = array.size if isinstance(array.size, int) else 0
    is_deleted = isinstance(array, Value) and array.is_deleted()
    totals = Totals(1, size, 0 if is_deleted else size * array.dtype.itemsize)
    if digest:
        totals.nans, totals.infinities = digest.nans, digest.infinities
        # A step counter or a mask would distort the statistics of the weights beside it.
        if (finite := digest.finite) and array.dtype.kind not in "biuc":
            totals.finite, totals.min, totals.max, totals.mean, totals.std = finite
    return totals
