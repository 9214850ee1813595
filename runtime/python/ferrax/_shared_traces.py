"""Traces that outlive one `jit(f)`, so that the next `jit(f)` runs no Python, as in JAX."""

import collections
import functools
import types
import weakref
from typing import Any

from ferrax import _core
from ferrax._debugging.captures import Snapshot
from ferrax._signature import TraceRecord
from ferrax._staging import Staged

Key = tuple[Any, Any]
Shared = tuple[Staged, Snapshot]

_PER_FUNCTION = 16
_COMPARED_BY_IDENTITY = (types.FunctionType, functools.partial)
_PLAIN = (type(None), bool, int, float, complex, str, bytes)

_traces: "weakref.WeakKeyDictionary[Any, collections.deque[tuple[Key, Shared]]]" = (
    weakref.WeakKeyDictionary()
)


def _is_plain(x: Any) -> bool:
    """Any other object might refer to the function, and so keep its own entry alive."""
    if type(x) in (tuple, list):
        return all(map(_is_plain, x))
    return type(x) in _PLAIN or isinstance(x, type)


def key_of(function: Any, record: TraceRecord) -> Key | None:
    """What must be the same for a trace to serve again, or None if it cannot be shared."""
    if type(function) not in _COMPARED_BY_IDENTITY or not _core.Context().is_eager:
        return None
    parts, nodes = record.parts, record.parts.tree._nodes()
    objects = [*parts.static_values, *[data for _, _, data in nodes if data is not None]]
    return ((*parts[:-1], *nodes), (record.types, record.state)) if _is_plain(objects) else None


def find(function: Any, key: Key) -> Shared | None:
    """An earlier trace of `function` in these circumstances, with what it read."""
    for (statics, rest), shared in list(_traces.get(function, ())):
        if rest == key[1] and _core.same_static(statics, key[0]):
            return shared
    return None


def keep(function: Any, key: Key, shared: Shared) -> None:
    _traces.setdefault(function, collections.deque(maxlen=_PER_FUNCTION)).append((key, shared))


def forget(function: Any) -> None:
    if type(function) in _COMPARED_BY_IDENTITY:
        _traces.pop(function, None)


def forget_all() -> None:
    _traces.clear()
