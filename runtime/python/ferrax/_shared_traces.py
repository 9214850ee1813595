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

Shared = tuple[Staged, Snapshot]

_PER_FUNCTION = 16
_COMPARED_BY_IDENTITY = (types.FunctionType, functools.partial)
_PLAIN = (type(None), bool, int, float, complex, str, bytes)

_traces: "weakref.WeakKeyDictionary[Any, collections.deque[tuple[Any, Any, Shared]]]" = (
    weakref.WeakKeyDictionary()
)


def _is_plain(x: Any) -> bool:
    """Any other object might refer to the function, and so keep its own entry alive."""
    if type(x) in (tuple, list):
        return all(map(_is_plain, x))
    return type(x) in _PLAIN or isinstance(x, type)


def _key(function: Any, record: TraceRecord) -> tuple[Any, Any] | None:
    parts, in_types, options = record
    statics = (*parts[:-1], *parts.tree._nodes())
    is_shareable = type(function) in _COMPARED_BY_IDENTITY and _is_plain(statics)
    return (statics, (in_types, options)) if is_shareable and _core.Context().is_eager else None


def find(function: Any, record: TraceRecord) -> Shared | None:
    """An earlier trace of `function` in these circumstances, with what it read."""
    if key := _key(function, record):
        for statics, rest, shared in list(_traces.get(function, ())):
            if rest == key[1] and _core.same_static(statics, key[0]):
                return shared
    return None


def keep(function: Any, record: TraceRecord, shared: Shared) -> None:
    if key := _key(function, record):
        _traces.setdefault(function, collections.deque(maxlen=_PER_FUNCTION)).append((*key, shared))


def forget(function: Any) -> None:
    if type(function) in _COMPARED_BY_IDENTITY:
        _traces.pop(function, None)


def forget_all() -> None:
    _traces.clear()
