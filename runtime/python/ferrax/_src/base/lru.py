"""A bounded map, for the caches that `functools.lru_cache` cannot be: those bounded in bytes, and
those whose keys are not the arguments that make their values."""

import collections
import math
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Lru(Generic[V]):
    """Forgets what has gone unused the longest. The newest entry stays, whatever its size."""

    def __init__(self, most_entries: int, most_bytes: float = math.inf) -> None:
        self._most_entries, self._most_bytes = most_entries, most_bytes
        self._entries: collections.OrderedDict[Hashable, tuple[V, int]] = collections.OrderedDict()
        self._bytes = 0
        # Reentrant, since a finalizer or a signal's handler may run under it.
        self._lock = threading.RLock()

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def setdefault(self, key: Hashable, value: V, size: int = 0) -> V:
        """What `key` has, which is `value`, of `size` bytes, if it had nothing."""
        forgotten = []  # Freed once the lock is released.
        with self._lock:
            if (known := self.get(key)) is not None:
                return known
            self._entries[key] = value, size
            self._bytes += size
            while len(self._entries) > (
                1 if self._bytes > self._most_bytes else self._most_entries
            ):
                forgotten.append(self._entries.popitem(last=False)[1])
                self._bytes -= forgotten[-1][1]
        return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._bytes = 0
