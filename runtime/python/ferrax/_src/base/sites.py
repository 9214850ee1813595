"""Naming the user's lines, functions and arguments in messages."""

import functools
import itertools
import linecache
import sys
import warnings
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ferrax._src.base.ownership import is_called_by_library, is_ours, is_users

_LONGEST_QUOTE = 100


def running_shell() -> Any:
    """IPython's shell, or None."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def locate(code: CodeType, offset: int) -> str:
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    line = next(lines, None) or code.co_firstlineno
    shell = running_shell()
    cell = shell and shell.compile.format_code_name(code.co_filename)
    return f"{' '.join(cell)}, line {line}" if cell else f"{code.co_filename}:{line}"


def quote(code: CodeType, offset: int) -> str | None:
    """The text of the expression at `offset`, on one line, if its source can be found."""
    first, last, start, end = next(itertools.islice(code.co_positions(), offset // 2, None))
    if first is None or last is None:
        return None
    # Columns count bytes.
    lines = [linecache.getline(code.co_filename, n).encode() for n in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    lines[0] = lines[0][start:]
    text = " ".join(b" ".join(lines).decode(errors="replace").split())
    return (text if len(text) <= _LONGEST_QUOTE else f"{text[: _LONGEST_QUOTE - 1]}…") or None


def _user_frame() -> tuple[FrameType, int]:
    """The user's innermost frame and its depth. Failing that, the innermost that is not ours."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and is_ours(frame.f_code):
        frame, depth = frame.f_back, depth + 1
    nearest = frame, depth
    while not is_users(frame.f_code):
        if frame.f_back is None:
            return nearest
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def place() -> tuple[CodeType, int]:
    """The user's current position, for `locate`."""
    frame, _ = _user_frame()
    return frame.f_code, frame.f_lasti


def here() -> str:
    """The user's current line, as the prefix of a message."""
    return f"{locate(*place())}: "


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line."""
    warnings.warn(message, category, stacklevel=_user_frame()[1])


def warn_unless_library(message: str, category: type[Warning] = UserWarning) -> None:
    """For what a library does on purpose, and its users cannot change."""
    if not is_called_by_library():
        warn(message, category)


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


class Subject:
    """What errors say of a trace. The names of inputs are worked out only when one is needed."""

    __slots__ = ("_inputs", "name", "transformation")

    def __init__(
        self, transformation: str, function: Any, inputs: Callable[[], list[str]] = list
    ) -> None:
        self.transformation = transformation
        self.name = function if isinstance(function, str) else name_of(function)
        self._inputs = inputs

    def input(self, position: int) -> str:
        names = self._inputs()
        return names[position] if position < len(names) else f"input {position}"
