"""When a jitted function's guards are made anew, shared, or narrowed to the code that ran."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from ferrax._src.base.ownership import is_called_by_library
from ferrax._src.transforms.guards.watch import Call, Unwatched, Watch
from ferrax._src.transforms.signature import Difference, Parts

# Each survey covers the jitted functions inside, so a long chain of them would be quadratic.
_DEEPEST_SURVEY = 8


class _Nesting(threading.local):
    depth = 0
    outermost: object = None
    """Stands for the trace that the others are inside."""


_nesting = _Nesting()


def is_inside_a_watched_trace() -> bool:
    return _nesting.depth > 0


class Watcher:
    """Makes the watches of one function."""

    def __init__(self) -> None:
        self.by_library = is_called_by_library()
        self.reset()

    def reset(self) -> None:
        self._last: Watch | None = None
        self._suspects: set[str] = set()
        self._real: set[str] = set()
        self._is_doubted = False
        self._skipped_in: object = None

    def changes(self, stale: Watch, parts: Parts) -> list[Difference]:
        """What ended a trace. A value that does so for the second time may be one that no trace
        really reads, unless it has ended a narrowed one too."""
        changes = stale.changes(parts.static_values)
        paths = {change.path for change in changes}
        if stale.coverage:
            self._real |= paths
        self._is_doubted = bool(paths & self._suspects - self._real)
        self._suspects |= paths
        return changes

    def watch(self, function: Any, parts: Parts) -> Watch:
        """Signatures that differ only in their arrays share their guards."""
        call, last = Call.of(parts), self._last
        if not (last and last.call and last.call.is_same(call) and last.holds()):
            last = self._last = Watch(function, call, self.by_library)
        return last

    @contextlib.contextmanager
    def tracing(self, function: Any, parts: Parts) -> Iterator[Watch]:
        """The watch of the trace that is made inside."""
        depth = _nesting.depth
        if not depth:
            _nesting.outermost = object()
        try:
            _nesting.depth = depth + 1
            if depth >= _DEEPEST_SURVEY and self._skipped_in is not _nesting.outermost:
                # The outer guards cover this trace. It gets its own only if it is called again.
                self._skipped_in = _nesting.outermost
                yield Unwatched(function, None)
                return
            is_doubted, self._is_doubted = self._is_doubted, False
            if is_doubted:
                watch = Watch(function, Call.of(parts), self.by_library)
            else:
                watch = self.watch(function, parts)
            with watch.tracing_narrowly() if is_doubted else watch.tracing():
                yield watch
        finally:
            _nesting.depth = depth
