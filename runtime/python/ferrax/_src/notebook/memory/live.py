"""Listing the arrays that are alive."""

import gc
import sys
import traceback
from typing import Any

from ferrax import _core
from ferrax._src.base.devices import devices, memory_of


def _variables() -> list[Any]:
    """The values in running functions, which the garbage collector does not list."""
    return [
        list(frame.f_locals.values())
        for stack in map(traceback.walk_stack, sys._current_frames().values())
        for frame, _ in stack
        if frame.f_globals is not globals()
    ]


def _is_array(kind: type) -> bool:
    return issubclass(kind, _core.Value)


def live_arrays(platform: str | None = None) -> list[_core.Value]:
    """The arrays that Python objects and variables hold on a platform, by default the current one.

    It searches all of the process's objects, so that making an array need not record it.
    """
    # No variable holds the roots. They lead to this frame, and the cycle would keep all alive.
    found = _core.reachable([_variables(), gc.get_objects()], [], _is_array, sys.maxsize)
    places = devices(platform)
    return [x for x in found if not x.is_deleted() and memory_of(x) in places]
