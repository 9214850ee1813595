"""Leaving ferrax's own frames out of tracebacks, unless `jax_traceback_filtering` is "off"."""

import contextlib
import sys
from types import TracebackType
from typing import Any

from ferrax._src.base.sites import is_ours

_CONTEXTLIB = contextlib.contextmanager.__code__.co_filename


def _is_on() -> bool:
    # The error to show may be that the options could not be loaded.
    options = sys.modules.get("ferrax._src.base.options")
    return options is None or options.values["traceback_filtering"] != "off"


def _without_ours(trace: TracebackType | None) -> TracebackType | None:
    entries = []
    while trace is not None:
        entries.append(trace)
        trace = trace.tb_next
    if not any(is_ours(entry.tb_frame.f_code) for entry in entries):
        return entries[0] if entries else None
    is_hidden = False
    for entry in reversed(entries):
        code = entry.tb_frame.f_code
        # A context manager of ours is entered through contextlib.
        is_hidden = is_ours(code) or (is_hidden and code.co_filename == _CONTEXTLIB)
        if not is_hidden:
            trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trace


def _filter_chain(error: BaseException | None) -> None:
    """This lasts, so that a debugger too starts in the user's frame."""
    pending, seen = [error], set()
    while pending:
        if (error := pending.pop()) is None or id(error) in seen:
            continue
        seen.add(id(error))
        error.__traceback__ = _without_ours(error.__traceback__)
        context = error.__context__
        if context and context.__traceback__ and not _without_ours(context.__traceback__):
            # ferrax raised and caught it on the way to this error.
            error.__suppress_context__ = True
        pending += (error.__cause__, context)
        pending += error.exceptions if isinstance(error, BaseExceptionGroup) else ()


def filter_in(formatter: Any) -> None:
    """Filter what one of IPython's traceback formatters shows."""
    unfiltered = formatter.structured_traceback

    def filtered(etype: Any, evalue: Any, etb: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(evalue, BaseException) and isinstance(etb, TracebackType) and _is_on():
            _filter_chain(evalue)
            etb = _without_ours(etb) or etb
        return unfiltered(etype, evalue, etb, *args, **kwargs)

    formatter.structured_traceback = filtered


def filter_in_scripts() -> None:
    """Filter the error that ends a script, unless someone else has taken over showing it."""

    def show(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if _is_on():
            _filter_chain(error)
            trace = _without_ours(trace)
        sys.__excepthook__(kind, error, trace)

    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = show
