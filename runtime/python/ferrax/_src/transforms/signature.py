"""What a jitted function's cache is keyed by, and how two keys differ."""

import dataclasses
import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._core import PyTreeDef, ShapedArray
from ferrax._src.base import config, html, pytrees
from ferrax._src.base.devices import numbered
from ferrax._src.base.meshes import mesh_context
from ferrax._src.base.types import DType, Shape
from ferrax._src.transforms.staging import parameter_names


class ArgSignature(NamedTuple):
    """What jit sees of one leaf of an argument."""

    dtype: DType
    shape: Shape
    weak_type: bool


def arg_signature(x: Any) -> ArgSignature:
    """The dtype, shape and weakness that `x` has as an argument of a jitted function.

    >>> arg_signature(1.0)
    ArgSignature(dtype=dtype('float32'), shape=(), weak_type=True)
    """
    array = _core.operand(x, "arg_signature")
    return ArgSignature(array.dtype, array.shape, array.weak_type)


@dataclasses.dataclass(frozen=True, eq=False)
class ArgumentSignature:
    """What jit sees of a call, apart from the leaves. Keyword arguments come last, sorted."""

    static_args: list[Any]
    static_arg_names: list[str]
    dynamic_arg_names: list[str]
    dynamic_arg_treedefs: list[PyTreeDef]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ArgumentSignature):
            return NotImplemented
        same_statics = _core.same_static(tuple(self.static_args), tuple(other.static_args))
        return same_statics and self._structure() == other._structure()

    def __hash__(self) -> int:
        return hash(self._structure())

    def _structure(self) -> tuple[Any, ...]:
        return (*self.static_arg_names, *self.dynamic_arg_treedefs, *self.dynamic_arg_names)


class Parts(NamedTuple):
    """A call as the dispatcher sorts it. `tree` is a tuple of the dynamic arguments."""

    static_positions: tuple[int, ...]
    static_values: tuple[Any, ...]
    static_names: tuple[str, ...]
    dynamic_names: tuple[str, ...]
    tree: PyTreeDef

    def public(self) -> ArgumentSignature:
        lists = (self.static_values, self.static_names, self.dynamic_names, self.tree.children())
        return ArgumentSignature(*map(list, lists))

    def dynamic_keys(self) -> list[int | str]:
        """The position or the keyword of each dynamic argument."""
        count = len(self.tree.children()) - len(self.dynamic_names) + len(self.static_positions)
        return [*(i for i in range(count) if i not in self.static_positions), *self.dynamic_names]

    def names(self, function: Any) -> tuple[list[str], list[str]]:
        """What `function` calls the static arguments, and the dynamic ones."""
        dynamic = self.dynamic_keys()
        known = parameter_names(function, len(dynamic) + len(self.static_positions))
        static = [*(known[position] for position in self.static_positions), *self.static_names]
        return static, [key if isinstance(key, str) else known[key] for key in dynamic]

    def leaf_names(self, function: Any) -> list[str]:
        return pytrees.leaf_names(self.names(function)[1], self.tree.children())


class TraceRecord(NamedTuple):
    """The circumstances of one trace."""

    parts: Parts
    types: list[ShapedArray]
    options: dict[str, Any]
    """Those in force, by the names that a `Difference` gives them."""

    @classmethod
    def now(cls, parts: Parts, types: list[ShapedArray]) -> "TraceRecord":
        shared, own = _core.read_state(False), _core.read_state(True)
        device = own.get("default_device", shared.get("default_device"))
        options = {name: _core.option(name) for name in config.CHOICES}
        options["default_device"] = None if device is None else numbered(device)
        options["the current mesh"] = mesh_context()
        options["the global jit context"] = shared.get("extra_jit_context")
        options["the thread's jit context"] = own.get("extra_jit_context")
        return cls(parts, types, options)


class Difference(NamedTuple):
    """One thing that kept a call from using an earlier trace."""

    kind: str
    path: str
    old: Any
    new: Any

    def __str__(self) -> str:
        special = {"option": "", "call": "", "static": "static argument "}
        subject = special.get(self.kind, f"the {self.kind} of ") + self.path
        if self.kind == "value" and self.old is None:
            return f"a change to {self.path}"
        note = ""
        if self.kind == "static" and self.old == self.new:
            note = " (they look alike, but do not compare equal)"
        return f"{subject}: {self.old} -> {self.new}{note}"


def differences(function: Any, old: TraceRecord, new: TraceRecord) -> Iterator[Difference]:
    earlier = old.options
    for name, value in new.options.items():
        if value != earlier[name]:
            yield Difference("option", name, repr(earlier[name]), repr(value))
    before, after = old.parts, new.parts
    if (before.dynamic_keys(), before[0], before[2]) != (after.dynamic_keys(), after[0], after[2]):
        spellings = (_spelling(function, parts) for parts in (before, after))
        yield Difference("call", "the arguments passed", *spellings)
        return
    static, dynamic = after.names(function)
    for name, was, now in zip(static, before.static_values, after.static_values, strict=True):
        if not _core.same_static(was, now):
            yield Difference("static", name, reprlib.repr(was), reprlib.repr(now))
    old_types, new_types = iter(old.types), iter(new.types)
    for name, was, now in zip(dynamic, before.tree.children(), after.tree.children(), strict=True):
        olds = [next(old_types) for _ in range(was.num_leaves)]
        news = [next(new_types) for _ in range(now.num_leaves)]
        if not _core.same_static(tuple(was._nodes()), tuple(now._nodes())):
            yield _restructured(name, was, now)
        elif olds != news:
            for path, a, b in zip(pytrees.leaf_names([name], [now]), olds, news, strict=True):
                if (a.is_ref, a.kind) != (b.is_ref, b.kind):
                    yield Difference("type", path, *(f"{x} {x.kind or ''}".strip() for x in (a, b)))
                    continue
                for label in ("shape", "dtype", "weak type"):
                    first, second = (getattr(ty, label.replace(" ", "_")) for ty in (a, b))
                    if first != second:
                        yield Difference(label, path, first, second)


def _restructured(name: str, was: PyTreeDef, now: PyTreeDef) -> Difference:
    """The smallest part of an argument that holds all the changes to its structure."""

    def is_same(a: PyTreeDef, b: PyTreeDef) -> bool:
        return _core.same_static(tuple(a._nodes()), tuple(b._nodes()))

    while _core.same_static(was.node_data(), now.node_data()):
        olds, news = was.children(), now.children()
        changed = [i for i, pair in enumerate(zip(olds, news, strict=False)) if not is_same(*pair)]
        if len(olds) != len(news) or len(changed) != 1:
            break
        shallow = PyTreeDef([now._nodes()[0], *pytrees.structure(0)._nodes() * len(news)])
        name, was, now = (
            pytrees.leaf_names([name], [shallow])[changed[0]],
            olds[changed[0]],
            news[changed[0]],
        )
    return Difference("structure", name, *(html.shorten(str(tree), 120) for tree in (was, now)))


def _spelling(function: Any, parts: Parts) -> str:
    named = sorted([*parts.static_names, *parts.dynamic_names])
    count = len(parts.dynamic_keys()) + len(parts.static_values) - len(named)
    words = [*parameter_names(function, count), *(f"{name}=" for name in named)]
    return f"({', '.join(words)})"
