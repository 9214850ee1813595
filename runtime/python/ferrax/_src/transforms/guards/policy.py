"""When a jitted function's guards are made anew, shared, or narrowed to the code that ran."""

import threading
from collections.abc import Callable
from typing import Any

from ferrax._src.transforms.guards.watch import Call, Unwatched, Watch
from ferrax._src.transforms.signature import Difference, Parts
from ferrax._src.transforms.staging import Staged

# Each survey covers the jitted functions inside, so a long chain of them would be quadratic.
_DEEPEST_SURVEY = 8


class _Nesting(threading.local):
    depth = 0
    outermost: object = None
    """Stands for the trace that the others are inside."""


_nesting = _Nesting()


class Watcher:
    """Makes the watches of one function."""

    def __init__(self) -> None:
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
            last = self._last = Watch(function, call)
        return last

    def trace(
        self, function: Any, parts: Parts, stage: Callable[[], Staged]
    ) -> tuple[Staged, Watch]:
        depth = _nesting.depth
        if not depth:
            _nesting.outermost = object()
        try:
            _nesting.depth = depth + 1
            if depth < _DEEPEST_SURVEY or self._skipped_in is _nesting.outermost:
                return self._trace(function, parts, stage)
            # The outer guards cover this trace. It gets its own only if it is called again.
            self._skipped_in = _nesting.outermost
            return stage(), Unwatched(function, None)
        finally:
            _nesting.depth = depth

    def _trace(
        self, function: Any, parts: Parts, stage: Callable[[], Staged]
    ) -> tuple[Staged, Watch]:
        if not self._is_doubted:
            watch = self.watch(function, parts)
            return watch.trace(stage), watch
        self._is_doubted, watch = False, Watch(function, Call.of(parts))
        return watch.trace_narrowly(stage), watch
