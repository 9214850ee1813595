"""Traces that outlive one `jit(f)`, so that the next `jit(f)` runs no Python, as in JAX."""

import functools
import types
import weakref
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._src.transforms.guards.watch import Watch
from ferrax._src.transforms.signature import TraceRecord
from ferrax._src.transforms.staging import Staged

MOST_TRACES = 16
_COMPARED_BY_IDENTITY = (types.FunctionType, functools.partial)
_PLAIN = (type(None), bool, int, float, complex, str, bytes)


class _Shared(NamedTuple):
    objects: tuple[Any, ...]
    circumstances: tuple[Any, ...]
    staged: Staged
    watch: Watch
    function: Any
    """Keeps the watch's function alive, where nothing else would."""


def _key(record: TraceRecord) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    circumstances = record.types, record.options, _core.Context().named_axes()
    return (*record.parts[:-1], *record.parts.tree._nodes()), circumstances


class Shelf:
    """The last traces of one function, or of copies of it."""

    def __init__(self, capacity: int = MOST_TRACES) -> None:
        self._capacity = capacity
        self._traces: list[_Shared] = []

    def find(self, record: TraceRecord) -> tuple[Staged, Watch] | None:
        """A trace in these circumstances, if all that it read is as it was."""
        objects, circumstances = _key(record)
        for shared in self._traces:
            if shared.circumstances == circumstances and _core.same_static(shared.objects, objects):
                if shared.watch.holds():
                    return shared.staged, shared.watch
                self._traces = [other for other in self._traces if other is not shared]
        return None

    def keep(self, record: TraceRecord, staged: Staged, watch: Watch, function: Any = None) -> None:
        if not staged.is_concrete:
            return
        newest = _Shared(*_key(record), staged, watch, function)
        self._traces = [newest, *self._traces[: self._capacity - 1]]


_traces: "weakref.WeakKeyDictionary[Any, Shelf]" = weakref.WeakKeyDictionary()


def _is_plain(x: Any) -> bool:
    """Any other object might refer to the function, and so keep its own entry alive."""
    if type(x) in (tuple, list):
        return all(map(_is_plain, x))
    return type(x) in _PLAIN or isinstance(x, type)


def shelf_of(function: Any, record: TraceRecord) -> Shelf | None:
    """Where a trace in these circumstances is shared, if it can be."""
    parts = record.parts
    objects = [*parts.static_values, *[data for _, _, data in parts.tree._nodes()]]
    if type(function) not in _COMPARED_BY_IDENTITY or not _core.Context().is_eager:
        return None
    return _traces.setdefault(function, Shelf()) if _is_plain(objects) else None


def forget(function: Any) -> None:
    if type(function) in _COMPARED_BY_IDENTITY:
        _traces.pop(function, None)


def forget_all() -> None:
    _traces.clear()
