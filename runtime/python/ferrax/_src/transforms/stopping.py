"""Where the program was when a Stop was held back for a donating call's results."""

import dis
import functools
import itertools
import math
import sys
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ferrax._src.base.frames import arrays_in, is_function, stack
from ferrax._src.base.ownership import is_ours

# Each donating call asks, and a search takes about a millisecond.
_SEARCH_PERIOD = 0.02
_MOST_ARRAYS = 10_000


def _catcher(frame: FrameType) -> int | None:
    """Where an exception at the frame's instruction goes, if the frame catches it."""
    entries = dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]
    return next((x.target for x in entries if x.start <= frame.f_lasti < x.end), None)


@functools.lru_cache(256)
def _targets(code: CodeType, call: int) -> list[str]:
    """The names on the left side, if the result of the call at this offset is assigned."""
    kinds = ("STORE_", "UNPACK_", "LOAD_", "EXTENDED_ARG")
    later = (x for x in dis.get_instructions(code) if x.offset > call)
    run = list(itertools.takewhile(lambda x: x.opname.startswith(kinds), later))
    while run and not run[-1].opname.startswith("STORE_"):
        run.pop()
    # Python 3.13 has instructions that name two variables.
    named = (x.argval if isinstance(x.argval, tuple) else (x.argval,) for x in run)
    return [name for names in named for name in names if isinstance(name, str)]


def _to_be_replaced() -> set[int]:
    """The deleted arrays in the variables that wait for a running function's result."""
    found: set[int] = set()
    for callee, frame in itertools.pairwise(stack(__name__)):
        if not is_function(callee):
            break
        if not is_ours(frame.f_code) and (names := _targets(frame.f_code, frame.f_lasti)):
            found.update(id(x) for x in arrays_in(frame, names, _MOST_ARRAYS) if x.is_deleted())
    return found


class TryBlocks:
    """The `try` blocks that are open. It leaves a `marker` with the nearest top-level statement,
    and holds no frame, so that the marker is dropped when that statement ends."""

    def __init__(self, marker: Callable[[], Any]) -> None:
        frames = list(stack(__name__))
        self._main = frames[-1].f_code if frames else None
        self._catchers = {(id(frame), frame.f_code): _catcher(frame) for frame in frames}
        self._deleted, self._searched_at = _to_be_replaced(), time.monotonic()
        top = next((frame for frame in frames if frame.f_code.co_name == "<module>"), None)
        if top is not None and top.f_trace is None:
            top.f_trace = marker()

    def has_left_try(self) -> bool:
        """Whether an exception would now miss a `try` that it would then have met."""
        then = ((frame, self._catchers.get((id(frame), frame.f_code))) for frame in stack(__name__))
        return any(catcher != _catcher(frame) for frame, catcher in then if catcher)

    def is_returning(self) -> bool:
        """Whether a function that was to replace a deleted array then has yet to do so."""
        if self._deleted and time.monotonic() - self._searched_at > _SEARCH_PERIOD:
            self._searched_at = math.inf  # A signal may bring us here again meanwhile.
            self._deleted &= _to_be_replaced()
            self._searched_at = time.monotonic()
        return bool(self._deleted)

    def has_ended(self) -> bool:
        """Whether the script has ended since, and Python is on its way out."""
        is_interactive = sys.flags.inspect or hasattr(sys, "ps1")
        return not is_interactive and all(
            frame.f_code is not self._main for frame in stack(__name__)
        )
