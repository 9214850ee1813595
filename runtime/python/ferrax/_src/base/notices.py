"""Quiet lines about results that are right by JAX's rules, but probably not what was meant.

In a notebook, a cell's notices appear together when it ends. Anywhere else they go to stderr.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any

from ferrax._src.base import html, options
from ferrax._src.base.lru import Lru
from ferrax._src.base.sites import running_shell

Message = str | Callable[[], str]

_MOST_SHOWN = 8
_MOST_REMEMBERED = 4096
_LONGEST_WAIT_SECONDS = 2.0

_lock = threading.Lock()
_seen: Lru[bool] = Lru(_MOST_REMEMBERED)
_waiting: list[Message] = []
_timer: threading.Timer | None = None


def is_on() -> bool:
    return bool(options.values["ferrax_notices"])


def notebook() -> Any:
    """The shell, if it is a kernel's."""
    found = running_shell()
    return found if getattr(found, "kernel", None) is not None else None


def notice(cause: Hashable, message: Message) -> None:
    """Say `message`, once for each cause in a cell or a script. Names go in backquotes. A function
    is called when the line is shown, so that it can count what has happened by then."""
    global _timer
    host = notebook()
    with _lock:
        if not is_on() or _seen.get(cause):
            return
        _seen.setdefault(cause, True)
        _waiting.append(message)
        if host and _timer is None:
            # A cell that trains for an hour should not keep its notice until then.
            _timer = threading.Timer(_LONGEST_WAIT_SECONDS, _show)
            _timer.daemon = True
            _timer.start()
    if host:
        host.events.register("post_run_cell", _end_cell)
    else:
        _show()


def _end_cell(_result: object) -> None:
    if host := notebook():
        with contextlib.suppress(ValueError):
            host.events.unregister("post_run_cell", _end_cell)
    _show()
    _seen.clear()


def _show() -> None:
    global _timer
    with _lock:
        messages, _waiting[:] = _waiting[:], []
        timer, _timer = _timer, None
    if timer:
        timer.cancel()
    lines = [line if isinstance(line, str) else line() for line in messages[:_MOST_SHOWN]]
    if len(messages) > _MOST_SHOWN:
        lines.append(f"… and {len(messages) - _MOST_SHOWN} more. `%notices off` turns them off.")
    text = "\n".join(f"notice: {line}" for line in lines)
    if lines and (host := notebook()):
        host.display_pub.publish({"text/plain": text, "text/html": _markup(lines)})
    elif lines and sys.stderr:
        print(text, file=sys.stderr)


def _markup(lines: list[str]) -> str:
    edge = f"border-left:3px solid rgba({html.ORANGE},0.7);padding-left:8px"
    rows = "".join(f"<div>{html.prose(line.replace(' -> ', ' → '))}</div>" for line in lines)
    return f'<div style="opacity:0.8;font-size:12px;line-height:1.5;{edge}">{rows}</div>'
