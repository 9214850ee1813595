"""Where the program was when a Stop was held back for a donating call's results."""

import dis
import inspect
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


def _stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _catcher(frame: FrameType) -> int | None:
    """Where an exception at the frame's instruction goes, if the frame catches it."""
    entries = dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]
    return next((x.target for x in entries if x.start <= frame.f_lasti < x.end), None)


class Place:
    """The `try` blocks that are open. It leaves a `marker` with the nearest top-level statement,
    and holds no frame, so that the marker is dropped when that statement ends."""

    def __init__(self, marker: Callable[[], Any]) -> None:
        frames = [frame for frame in _stack() if frame.f_globals is not globals()]
        self._catchers = {(id(frame), frame.f_code): _catcher(frame) for frame in frames}
        top = next((frame for frame in frames if frame.f_code.co_name == "<module>"), None)
        if top is not None and top.f_trace is None:
            top.f_trace = marker()

    def has_left_try(self) -> bool:
        """Whether an exception would now miss a `try` that it would then have met."""
        then = ((frame, self._catchers.get((id(frame), frame.f_code))) for frame in _stack())
        return any(catcher != _catcher(frame) for frame, catcher in then if catcher)
