"""Which frames a traceback shows. The public names are those that libraries use in JAX."""

import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType
from typing import Any, TypeVar, cast

from ferrax._src.base import ownership
from ferrax._src.base.ownership import is_ours, is_users

__all__ = ["UnfilteredStackTrace", "api_boundary", "include_frame", "register_exclusion"]

F = TypeVar("F", bound=Callable[..., Any])

# flax adds to this list and takes from it, to hide and show its frames.
_exclude_paths: list[str] = []


class UnfilteredStackTrace(Exception):
    """Holds the whole traceback of an error, when `jax_traceback_filtering` is "remove_frames"."""


def register_exclusion(path: str) -> None:
    """Leave this file or folder out of tracebacks, and have messages name its callers."""
    _exclude_paths.append(os.fspath(path))
    ownership.register_exclusion(path)


def include_frame(frame: FrameType) -> bool:
    """Whether the frame is neither ferrax's nor excluded."""
    code = frame.f_code
    return not is_ours(code) and not ownership.is_under(code.co_filename, _exclude_paths)


def mode() -> str:
    # The error to show may be that the options could not be loaded.
    options = sys.modules.get("ferrax._src.base.options")
    return str(options.values["traceback_filtering"]) if options else "auto"


def _entries(trace: TracebackType | None) -> Iterator[TracebackType]:
    while trace is not None:
        yield trace
        trace = trace.tb_next


def _joined(entries: list[TracebackType]) -> TracebackType | None:
    trace = None
    for entry in reversed(entries):
        trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trace


def shortened(trace: TracebackType | None, error: BaseException) -> TracebackType | None:
    """Without ferrax's frames, those that are excluded, and those of the libraries that lead from
    the user's code to ferrax or back. A library that raises `error` itself keeps its frames."""
    entries = list(_entries(trace))
    grouped = itertools.groupby(entries, lambda entry: is_users(entry.tb_frame.f_code))
    runs = [(is_theirs, list(run)) for is_theirs, run in grouped]
    has_user = any(is_theirs for is_theirs, _ in runs)
    # These can come straight from the extension, which has no frame.
    is_our_error = type(error) is FloatingPointError or type(error).__module__ == "ferrax.errors"
    kept: list[TracebackType] = []
    for is_theirs, run in runs:
        ours = [at for at, entry in enumerate(run) if is_ours(entry.tb_frame.f_code)]
        if run[-1] is entries[-1] and not is_our_error:
            hidden = ours[-1] if ours else 0
        else:
            hidden = len(run) if ours or run[-1] is entries[-1] else 0
        for at, entry in enumerate(run):
            # An import that fails is the library's own affair.
            is_shown = is_theirs or not has_user or entry.tb_frame.f_code.co_name == "<module>"
            if (is_shown or at >= hidden) and include_frame(entry.tb_frame):
                kept.append(entry)
    return trace if len(kept) == len(entries) else _joined(kept)


def api_boundary(fun: F, **_: Any) -> F:
    """Mark a library's entry point. Tracebacks are shortened when they are shown, so this acts only
    if `jax_traceback_filtering` asks for the error itself to be changed."""

    @functools.wraps(fun)
    def boundary(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return fun(*args, **kwargs)
        except Exception as error:
            if mode() not in ("auto", "off") and not _is_nested():
                _filter(error)
            raise

    return cast(F, boundary)


def _is_nested() -> bool:
    """Whether the boundary that calls this is running inside another."""
    boundary = sys._getframe(1)
    frame = boundary.f_back
    while frame is not None and frame.f_code is not boundary.f_code:
        frame = frame.f_back
    return frame is not None


def _filter(error: Exception) -> None:
    whole = error.__traceback__
    if mode() == "tracebackhide":
        for entry in _entries(whole):
            if not include_frame(entry.tb_frame):
                entry.tb_frame.f_locals["__tracebackhide__"] = True
        return
    error.__traceback__ = _joined([x for x in _entries(whole) if include_frame(x.tb_frame)])
    if mode() == "remove_frames":
        original = UnfilteredStackTrace(f"{type(error).__name__}: {error}").with_traceback(whole)
        original.__cause__, original.__context__ = error.__cause__, error.__context__
        original.__suppress_context__ = error.__suppress_context__
        error.__cause__ = original
