"""Shortening the tracebacks that are shown, unless `jax_traceback_filtering` is "off"."""

import sys
from types import TracebackType
from typing import Any

from ferrax._src.base.traceback_util import mode, shortened


def _filter_chain(error: BaseException | None) -> None:
    """This lasts, so that a debugger too starts in the user's frame."""
    pending, seen = [error], set()
    while pending:
        if (error := pending.pop()) is None or id(error) in seen:
            continue
        seen.add(id(error))
        error.__traceback__ = shortened(error.__traceback__, error)
        context = error.__context__
        if context and context.__traceback__ and not shortened(context.__traceback__, context):
            # ferrax raised and caught it on the way to this error.
            error.__suppress_context__ = True
        pending += (error.__cause__, context)
        pending += error.exceptions if isinstance(error, BaseExceptionGroup) else ()


def filter_in(formatter: Any) -> None:
    """Filter what one of IPython's traceback formatters shows."""
    unfiltered = formatter.structured_traceback

    def filtered(etype: Any, evalue: Any, etb: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(evalue, BaseException) and isinstance(etb, TracebackType) and mode() != "off":
            _filter_chain(evalue)
            etb = shortened(etb, evalue) or etb
        return unfiltered(etype, evalue, etb, *args, **kwargs)

    formatter.structured_traceback = filtered


def filter_in_scripts() -> None:
    """Filter the error that ends a script, unless someone else has taken over showing it."""

    def show(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if mode() != "off":
            _filter_chain(error)
            trace = shortened(trace, error)
        sys.__excepthook__(kind, error, trace)

    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = show
