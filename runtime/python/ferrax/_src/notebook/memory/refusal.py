"""The error for an allocation that was refused."""

import gc
import inspect
import sys
from types import FrameType
from typing import Any

from ferrax import _core
from ferrax._src.base import html
from ferrax._src.base.ownership import is_ours
from ferrax._src.base.sites import running_shell
from ferrax._src.notebook.memory.holders import Holder, find_holders
from ferrax._src.notebook.memory.room import rooms

_MOST_LISTED = 6
_LEAST_LISTED_BYTES = 1 << 10
# Noting an array takes more memory than a small one has, and only the reserve is left.
_MOST_COUNTED = 20_000


def memory_error(requested: int) -> MemoryError:
    """What was asked for, what there was, who holds the rest, and what to do."""
    devices, before = list(rooms().values()), _core.stats()["live_bytes"]
    # The error does not say which device refused, but their figures do.
    full = [room for room in devices if room.free + room.pooled < requested] or devices
    gc.collect()
    collected = before - _core.stats()["live_bytes"]
    holders = find_holders(_local_variables(), _MOST_COUNTED)
    holders = [x for x in holders if x.bytes >= _LEAST_LISTED_BYTES]
    lines = [f"cannot allocate {html.size(requested)} for an array: {'; '.join(map(str, full))}."]
    if all(room.free >= requested for room in full):
        # A failed computation has let go of its buffers by now.
        lines.append("The other arrays of the same computation needed the rest.")
    if holders:
        rows = [
            (f"  {html.shorten(x.name, 60)}", html.size(x.bytes), x.description)
            for x in holders[:_MOST_LISTED]
        ]
        lines += ("The largest variables:", html.text_table((), rows, "lrl"))
    if all(room.free < requested <= room.free + collected for room in full):
        fix = f"try again, since the garbage collector has now freed {html.size(collected)}"
    elif all(requested > room.limit for room in full):
        fix = "no array that large can fit, so check the shapes, or work in batches"
    else:
        fix = _ways_to_free(holders)
    return MemoryError("\n".join([*lines, f"Fix: {fix}."]))


def _ways_to_free(holders: list[Holder]) -> str:
    fix = "use smaller arrays or batches, or `del` what is no longer needed"
    if leftovers := sum(x.bytes for x in holders if x.kind in ("output", "traceback")):
        return f"{fix}. `%memory free` releases {html.size(leftovers)} that no variable holds"
    return f"{fix}. `%memory` shows all holders" if running_shell() else fix


def _local_variables() -> list[tuple[str, Any]]:
    """Those of the user's functions that are running."""
    variables: list[tuple[str, Any]] = []
    frame: FrameType | None = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith("IPython."):
        code = frame.f_code
        if code.co_flags & inspect.CO_OPTIMIZED and not is_ours(code):
            names = frame.f_locals
            variables += ((f"{name} in {code.co_name}()", value) for name, value in names.items())
            # Before Python 3.13 this is a copy that the frame keeps, and it would defeat a `del`.
            # With a third reference, it is also the result of the user's own `locals()`.
            if type(names) is dict and sys.getrefcount(names) <= 3:
                names.clear()
        frame = frame.f_back
    return variables
