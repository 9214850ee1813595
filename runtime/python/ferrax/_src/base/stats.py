"""The runtime's counters."""

from ferrax import _core
from ferrax._src.naming import stored


@stored
class Stats(dict[str, int]):
    """Counters, by key or as attributes."""

    def __getattr__(self, name: str) -> int:
        if name not in self:
            raise AttributeError(f"there is no counter {name!r}: they are {list(self)}.")
        return self[name]


def stats() -> Stats:
    """Counters for the whole process.

    `traces` counts the times a jitted function ran to make a Program, `compiles` the Programs
    turned into code (single eager operations among them), `cache_hits` the calls of jitted
    functions that found their signature, and `live_bytes` the memory that arrays hold.
    """
    return Stats(_core.stats())
