"""A bar that appears once reading has taken a while, and goes when it is done."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any, Self

from ferrax._src.base import html
from ferrax._src.io.tables.table import Table

_PATIENCE, _PERIOD = 0.5, 0.2

Step = tuple[Table | None, float]
"""What a step of reading gave, and how much of its source is now read, from 0 to 1."""


class Progress:
    def __init__(self, title: str, total: int, *, enabled: bool) -> None:
        self._title, self._total, self._enabled = title, total, enabled
        self._spent, self._due = 0.0, _PATIENCE
        self._handle: Any = None
        self._has_written = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._handle is not None:
            self._handle.update(html.Report("", ""))
        if self._has_written:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def track(self, steps: Iterable[Step], start: int, size: int) -> Iterator[Table]:
        """The tables of a source with `size` bytes. Time spent by their user does not count."""
        resumed = time.monotonic()
        for piece, share in steps:
            self._spent += time.monotonic() - resumed
            if self._enabled and self._spent >= self._due:
                self._due = self._spent + _PERIOD
                self._show(start + share * size)
            if piece is not None:
                yield piece
            resumed = time.monotonic()

    def _show(self, done: float) -> None:
        share = done / self._total if self._total else 0
        details = [f"{share:.0%} of {html.size(self._total)}"] * bool(self._total)
        details.append(html.duration(self._spent))
        line = " · ".join([html.shorten(self._title, 50), *details])
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        if hasattr(shell, "kernel"):
            card = html.card(html.escape(self._title), details, html.bar(share, width=240))
            report = html.Report(line, card)
            if self._handle is None:
                self._handle = sys.modules["IPython.display"].display(report, display_id=True)
            else:
                self._handle.update(report)
        elif sys.stderr is not None and sys.stderr.isatty():
            self._has_written = True
            bar = ("█" * round(20 * share)).ljust(20, "░")
            print(f"\r{bar} {line}\x1b[K", end="", file=sys.stderr, flush=True)
