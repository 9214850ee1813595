"""Recording which code runs during a trace, so that the rest need not be guarded.

It uses Python's tracing hook, which slows the trace and belongs to a debugger if there is one. So
it is kept for a function that is traced again and again, and guards never rely on having it.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from ferrax._src.transforms.custom_rules import _Custom
from ferrax._src.transforms.guards import origins
from ferrax._src.transforms.guards.bytecode import Steps
from ferrax._src.transforms.guards.origins import LIBRARY, USER
from ferrax._src.transforms.primitives.primitive import Primitive

Tracer = Callable[[FrameType, str, Any], Any]

_HANDS_TO_THREADS = {"Thread.start", "ThreadPoolExecutor.submit", "ApplyResult.get"}


class Coverage:
    """It holds no object that the code met, only code and classes."""

    def __init__(self) -> None:
        self.steps: dict[CodeType, set[tuple[int, int]]] = {}
        """The instructions that ran, in the user's code."""
        self.library_code: set[CodeType] = set()
        self.handed_over: set[type] = set()
        """The classes of the arguments of library code, which can read any of their fields."""
        self.is_partial = False
        """Whether functions can matter that did not run here, as derivative rules do."""
        self.is_whole = False
        """Whether all that ran was recorded."""

    def ran(self, code: CodeType) -> Steps | None:
        return frozenset(self.steps.get(code, ())) or None

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        tracer = self._on_call
        # Python 3.12 reports instructions only if some frame asked for them before the hook is set.
        sys._getframe().f_trace_opcodes = True
        sys.settrace(tracer)
        try:
            yield
        finally:
            if is_whole := sys.gettrace() is tracer:
                sys.settrace(None)
        self.is_whole = is_whole and bool(self.steps) and all(self.steps.values())

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> Tracer | None:
        code = frame.f_code
        origin = origins.of_code(code)
        if origin is LIBRARY:
            self.library_code.add(code)
            self.handed_over.update(map(type, frame.f_locals.values()))
            self.is_partial |= code.co_qualname in _HANDS_TO_THREADS
        elif code is _Custom.__call__.__code__:
            self.is_partial |= not _is_self_contained(frame.f_locals["self"])
        elif code is Primitive.bind.__code__:
            self.is_partial = True
        if origin is not USER:
            return None
        steps, last = self.steps.setdefault(code, set()), -1

        def on_instruction(frame: FrameType, event: str, _argument: Any) -> Tracer:
            nonlocal last
            if event == "opcode":
                steps.add((last, frame.f_lasti))
                last = frame.f_lasti
            return on_instruction

        frame.f_trace, frame.f_trace_opcodes = on_instruction, True
        return on_instruction


def is_recording() -> bool:
    """If so, code must run rather than be found in a cache."""
    return type(getattr(sys.gettrace(), "__self__", None)) is Coverage


def _is_self_contained(custom: _Custom) -> bool:
    """Whether its rules surely call none of the user's functions, as those of `relu` do not."""
    function = getattr(custom.fun, "__wrapped__", custom.fun)
    code = getattr(function, "__code__", None)
    if code is None or custom.nondiff_argnums:
        return False
    return origins.of_code(code) is not USER and not code.co_freevars
