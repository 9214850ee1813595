"""A bar for a compiled loop that takes long."""

import itertools
import os
import sys
import threading

from ferrax._src.base import html, notices

_numbers = itertools.count()


class Reporter(threading.local):
    """The runtime calls it four times a second, on the thread that runs the loop."""

    _display_id: str | None = None
    _width = 0

    def __call__(
        self,
        origin: tuple[str, str | None, str | None, bool],
        done: int,
        total: int | None,
        seconds: float,
        has_ended: bool,
    ) -> None:
        primitive, line, _, is_backward = origin
        title = primitive + " (backward)" * is_backward + (f" at {line}" if line else "")
        count = f"{done:,} of {total:,}" if total else f"about {done:,}"
        details = [f"{count} iterations", html.duration(seconds)]
        if total and done and not has_ended:
            details.append(f"{html.duration(seconds * (total - done) / done)} left")
        text = " · ".join([title, *details])
        if shell := notices.notebook():
            bar = html.bar(done / total, width=320) if total else ""
            bundle = {
                "text/plain": text,
                "text/html": html.card(html.escape(title), details, bar),
            }
            is_shown = self._display_id is not None
            self._display_id = self._display_id or f"progress-{os.getpid()}-{next(_numbers)}"
            transient = {"display_id": self._display_id}
            shell.display_pub.publish(bundle, transient=transient, update=is_shown)
        elif sys.stderr:
            print(f"\r{text:{self._width}}", end="\n" * has_ended, file=sys.stderr, flush=True)
            self._width = len(text)
        if has_ended:
            self._display_id, self._width = None, 0
