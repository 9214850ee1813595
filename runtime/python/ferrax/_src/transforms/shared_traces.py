"""Traces that outlive one `jit(f)`, `scan(f)` or the like, so that the next runs no Python."""

import functools
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._core import PyTreeDef, ShapedArray
from ferrax._src.base.sites import Subject
from ferrax._src.transforms.guards import coverage, origins
from ferrax._src.transforms.guards.policy import Watcher, is_inside_a_watched_trace
from ferrax._src.transforms.guards.watch import Watch
from ferrax._src.transforms.leaks import checked
from ferrax._src.transforms.signature import Parts, TraceRecord
from ferrax._src.transforms.staging import Flat, Staged, subject_for

MOST_TRACES = 16
# Enough for a function that meets a few shapes before any of them returns.
_MOST_UNUSED_WATCHES = 4
_MOST_HABITS = 4096
_COMPARED_BY_IDENTITY = (types.FunctionType, functools.partial)
_PLAIN = (type(None), bool, int, float, complex, str, bytes)


class _Shared(NamedTuple):
    objects: tuple[Any, ...]
    circumstances: tuple[Any, ...]
    staged: Staged
    watch: Watch
    accepts_doubt: bool
    function: Any
    """Keeps the watch's function alive, where nothing else would."""


def _key(record: TraceRecord) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    circumstances = record.types, record.options, _core.Context().named_axes()
    return (*record.parts[:-1], *record.parts.tree._nodes()), circumstances


class _Holding(threading.local):
    is_on = False


_holding = _Holding()


def holding_arrays(function: Callable[[], Any]) -> Any:
    """Call `function`, which makes a jaxpr. Traces that it makes tell the scalar arrays that they
    capture from numbers. No others do, so none is shared meanwhile."""
    outer, _holding.is_on = _holding.is_on, True
    try:
        return _core.holding_arrays(function)
    finally:
        _holding.is_on = outer


class Shelf:
    """The last traces of one function, or of copies of it."""

    def __init__(self, capacity: int = MOST_TRACES) -> None:
        self._capacity = capacity
        self._traces: list[_Shared] = []

    def find(self, record: TraceRecord, accepts_doubt: bool = False) -> tuple[Staged, Watch] | None:
        """A trace in these circumstances, if all that it read is as it was. One that may have read
        what guards cannot see is shared only if both its maker and this caller accept that."""
        if coverage.is_recording():
            return None
        objects, circumstances = _key(record)
        for shared in self._traces:
            if shared.circumstances == circumstances and _core.same_static(shared.objects, objects):
                holds = not shared.watch._failures(record.parts.static_values)
                if holds and (accepts_doubt & shared.accepts_doubt or shared.watch.is_certain()):
                    return shared.staged, shared.watch
                if not (holds and shared.accepts_doubt):
                    self._traces = [other for other in self._traces if other is not shared]
        return None

    def keep(
        self,
        record: TraceRecord,
        staged: Staged,
        watch: Watch,
        accepts_doubt: bool = False,
        function: Any = None,
    ) -> None:
        # The collector cannot see through a callback, which may hold the function.
        if staged.is_concrete and (accepts_doubt or "callback" not in staged.program.primitives()):
            newest = _Shared(*_key(record), staged, watch, accepts_doubt, function)
            self._traces = [newest, *self._traces[: self._capacity - 1]]


_traces: "weakref.WeakKeyDictionary[Any, Shelf]" = weakref.WeakKeyDictionary()


def _is_plain(x: Any) -> bool:
    """Any other object might refer to the function, and so keep its own entry alive."""
    if type(x) in (tuple, list):
        return all(map(_is_plain, x))
    return type(x) in _PLAIN or isinstance(x, type)


def shelf_of(function: Any, record: TraceRecord) -> Shelf | None:
    """Where a trace in these circumstances is shared, if it can be."""
    if type(function) not in _COMPARED_BY_IDENTITY or _holding.is_on:
        return None
    parts = record.parts
    objects = [*parts.static_values, *[data for _, _, data in parts.tree._nodes()]]
    return _traces.setdefault(function, Shelf()) if _is_plain(objects) else None


class _Habit:
    """Whether the functions that one piece of code defines come back. Guards cost more to make
    than a trace does, and most bodies are closures that are used once."""

    def __init__(self, code: types.CodeType) -> None:
        self._code, self._origin = code, origins.of_code(code)
        self.last: weakref.ref[Any] | None = None
        self.unused_watches = 0

    def deserves_watch(self, is_again: bool) -> bool:
        if self._origin is not origins.USER or self.unused_watches >= _MOST_UNUSED_WATCHES:
            return False
        if is_inside_a_watched_trace():
            # The trace around it is kept, so that little is to be gained.
            return is_again
        return is_again or not self.unused_watches


# By the address of the code, which each keeps alive. Hashing code is slow.
_habits: dict[int, _Habit] = {}


def _habit_of(function: Any) -> _Habit | None:
    if type(function) not in _COMPARED_BY_IDENTITY:
        return None
    inner = function.func if type(function) is functools.partial else function
    code = getattr(getattr(inner, "__wrapped__", inner), "__code__", None)
    if (habit := _habits.get(id(code))) is None and type(code) is types.CodeType:
        if len(_habits) >= _MOST_HABITS:
            _habits.clear()
        habit = _habits[id(code)] = _Habit(code)
    return habit


def stage_shared(
    subject: Subject, flat: Flat, function: Any, parts: Parts | PyTreeDef, types: list[ShapedArray]
) -> Staged:
    """Trace `flat`, unless an earlier trace is sure to be the same. It calls `function` as `parts`
    say, or with a tuple of arguments of that structure."""
    if habit := _habit_of(function):
        is_known = weakref.getweakrefcount(function) > 0
        last, habit.last = habit.last, weakref.ref(function)
        is_watched = (is_known or not habit.unused_watches) and habit.deserves_watch(
            last is habit.last
        )
        if is_watched or (is_known and function in _traces):
            call = parts if isinstance(parts, Parts) else Parts((), (), (), (), parts)
            record = TraceRecord.now(call, types)
            shelf = shelf_of(function, record)
            if shelf and (shared := shelf.find(record)):
                habit.unused_watches = 0
                return shared[0]
            if shelf and is_watched:
                habit.unused_watches += 1
                with Watcher().tracing(function, call) as watch:
                    staged = Staged(checked(_core.trace)(subject, flat, types), flat.out_tree)
                if flat.is_faithful:
                    shelf.keep(record, staged, watch)
                return staged
    return Staged(checked(_core.trace)(subject, flat, types), flat.out_tree)


def stage_body(
    transformation: str, function: Any, in_tree: PyTreeDef, types: list[ShapedArray]
) -> Staged:
    """`stage_shared` for a function that is called with the tuple of arguments `in_tree`."""
    subject = subject_for(transformation, function, in_tree)
    return stage_shared(subject, Flat(function, in_tree, subject.name), function, in_tree, types)


def forget_all() -> None:
    _traces.clear()
    _habits.clear()
