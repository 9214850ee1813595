"""Which transformation is at work. Libraries ask, to refuse state that crosses one."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

from ferrax._core import Context, Frame


class _Main:
    """The one object for a transformation, so that it can be compared with `is`."""


_MAINS: weakref.WeakValueDictionary[Frame, _Main] = weakref.WeakValueDictionary()


class Trace:
    """A transformation at work. Two are the same one if they have the same `main`."""

    _context: Context | None = None

    def __init__(self, frame: Frame | None = None, context: Context | None = None) -> None:
        self.main = _Main() if frame is None else _MAINS.setdefault(frame, _Main())
        self._context = context


def find_top_trace(_: Any = ()) -> Trace:
    """The innermost transformation."""
    return Trace(Frame(), Context())


def get_opaque_trace_state(convention: Any = None) -> Frame:
    """An object that equals only those made within the same transformation, or outside all.

    >>> outside = get_opaque_trace_state()
    >>> fx.jit(lambda: get_opaque_trace_state() == outside)().item()
    False
    """
    return Frame()


def trace_state_clean() -> bool:
    """Whether no transformation is at work."""
    return Context().is_eager


@contextlib.contextmanager
def working_in(context: Context) -> Iterator[None]:
    outer = Context()
    context.resume()
    try:
        yield
    finally:
        outer.resume()


def eval_context() -> contextlib.AbstractContextManager[None]:
    """In this block no transformation is at work, so operations run, and take no traced arrays."""
    return working_in(Context.eager())


@contextlib.contextmanager
def take_current_trace() -> Iterator[Trace]:
    """An `eval_context` that gives the trace that it leaves, for `set_current_trace`."""
    trace = find_top_trace()
    with eval_context():
        yield trace


def set_current_trace(
    trace: Trace, check_leaks: bool = False
) -> contextlib.AbstractContextManager[None]:
    """In this block operations go to `trace`, which `take_current_trace` gave."""
    if trace._context is None:
        raise NotImplementedError(
            f"ferrax cannot send operations to a {type(trace).__name__} of your own.\n"
            "Fix: trace the function with make_jaxpr, and interpret its equations."
        )
    return working_in(trace._context)
