"""Looking at the running frames and their variables, and keeping none of it alive."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from ferrax import _core
from ferrax._core import Value

# A variable may lead to most of the process. A search of that would use up the time for which Stop
# waits for a donating call's results. This many take some milliseconds, and cover a large model.
_MOST_STEPS = 200_000


def stack(module: str) -> Iterator[FrameType]:
    """The frames from the innermost outward, except those of `module` and of this one."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") not in (module, __name__):
            yield frame
        frame = frame.f_back


def is_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def variables(frame: FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    found = dict(snapshot)
    # Before Python 3.13 the frame keeps the snapshot, which would keep old arrays alive. A further
    # holder is a debugger, or code that has called `locals()`.
    if type(snapshot) is dict and is_function(frame) and sys.getrefcount(snapshot) <= 3:
        code = frame.f_code
        for name in code.co_varnames + code.co_cellvars + code.co_freevars:
            snapshot.pop(name, None)
    return found


def arrays_in(frame: FrameType, names: Iterable[str], most: int) -> list[Value]:
    """The arrays that the frame's variables of these names hold, up to `most` for each."""
    scope = frame.f_globals | variables(frame)
    modules = [x for x in list(sys.modules.values()) if issubclass(type(x), type(sys))]
    barriers = [id(frame.f_globals), *(id(object.__getattribute__(x, "__dict__")) for x in modules)]
    roots = [scope[name] for name in scope.keys() & names]
    is_array = Value.__subclasscheck__
    return [
        x for root in roots for x in _core.reachable(root, barriers, is_array, most, _MOST_STEPS)
    ]
