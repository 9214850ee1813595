"""Where SIGINT may raise KeyboardInterrupt: in users' code, not in the kernel's bookkeeping."""

import _signal  # type: ignore[import-not-found]
import signal
import time
from _thread import get_ident
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

Handler = Callable[[int, FrameType | None], object] | int | None

# A second Stop this long after a postponed one takes effect wherever the kernel is.
_INSIST_SECONDS = 1.0
_LOOP_MODULES = ("asyncio.", "selectors", "nest_asyncio", "ferrax.kernel._loop")


def _set_handler(handler: Handler) -> Handler:
    # `signal.signal` spends most of its time converting its result to an enum.
    previous: Handler = _signal.signal(_signal.SIGINT, handler)
    return previous


def is_in_event_loop(frame: FrameType | None) -> bool:
    """Whether the frame is the event loop's own, rather than a task's or a callback's."""
    return frame is None or str(frame.f_globals.get("__name__")).startswith(_LOOP_MODULES)


class Interrupts:
    def __init__(self, is_wanted: Callable[[], bool]) -> None:
        self.handler: Handler = signal.default_int_handler
        """In force inside `allowed`. A cell may replace it, until the next request."""
        self._is_wanted = is_wanted
        self._main_thread = get_ident()
        self._postponed_at: float | None = None
        self._is_allowed = False
        self._is_idle = False
        _set_handler(self._postpone)

    def _postpone(self, number: int, frame: FrameType | None) -> None:
        if self._is_idle:
            # Only a background task that keeps a request waiting has anything to stop.
            if self._is_wanted() and not is_in_event_loop(frame):
                raise KeyboardInterrupt
        elif self._postponed_at is None:
            self.postpone()
        elif time.monotonic() - self._postponed_at > _INSIST_SECONDS:
            raise KeyboardInterrupt

    def begin_idle(self) -> None:
        """Forget the last request's interrupts, and any handler that it left behind."""
        self._postponed_at = None
        self._is_idle, self._is_allowed = True, False
        self.handler = signal.default_int_handler
        _set_handler(self._postpone)

    def end_idle(self) -> None:
        self._is_idle = False

    def postpone(self) -> None:
        """Have the next block that takes postponed interrupts raise one."""
        self._postponed_at = time.monotonic()

    @contextmanager
    def allowed(self, *, take_postponed: bool = True) -> Iterator[None]:
        if self._is_allowed or get_ident() != self._main_thread:
            yield
            return
        try:
            self._is_allowed = True
            _set_handler(self.handler)
            if take_postponed and self._postponed_at is not None:
                self._postponed_at = None
                raise KeyboardInterrupt
            yield
        finally:
            self._is_allowed = False
            previous = _set_handler(self._postpone)
            # None stands for a handler that C code installed, which cannot be put back.
            self.handler = signal.default_int_handler if previous is None else previous

    @contextmanager
    def not_swallowed(self) -> Iterator[None]:
        """Raise KeyboardInterrupt after a block that caught one itself."""
        caught = False

        def note(number: int, frame: FrameType | None) -> None:
            nonlocal caught
            caught = True
            raise KeyboardInterrupt

        if get_ident() != self._main_thread:
            yield
            return
        previous = _set_handler(note)
        try:
            yield
        finally:
            _set_handler(previous)
        if caught:
            raise KeyboardInterrupt from None
