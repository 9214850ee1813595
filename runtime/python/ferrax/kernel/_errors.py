"""Preparing exceptions for display."""

import sys
from types import TracebackType
from typing import Any

_KERNEL_MODULES = ("IPython.", "ferrax.kernel.", "comm.", "asyncio.base_events", "asyncio.events")


def describe_error(etype: type, error: object, lines: list[str]) -> dict[str, Any]:
    """The content of an `error` message."""
    try:
        text = str(error)
    except Exception:
        text = "<exception str() failed>"
    return {"ename": etype.__name__, "evalue": text, "traceback": [str(line) for line in lines]}


def involves_group(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, BaseExceptionGroup):
        error = error.__context__
    return error is not None


def cut_kernel_frames(trace: TracebackType | None) -> bool:
    """End an interrupt's traceback where the notebook's code last called into the kernel.

    Where exactly Stop found the kernel is of no use, and each file shown stays parsed in memory.
    Returns whether the notebook's code was running at all.
    """
    end, in_users_code = None, False
    while trace is not None:
        if trace.tb_frame.f_globals.get("__name__") == "__main__":
            end, in_users_code = None, True
        callee = trace.tb_next and trace.tb_next.tb_frame.f_globals.get("__name__")
        if in_users_code and str(callee).startswith(_KERNEL_MODULES):
            end, in_users_code = trace, False
        trace = trace.tb_next
    if end is not None:
        end.tb_next = None
    return in_users_code or end is not None


def forget_formatted_code() -> None:
    """The traceback formatter would keep the code object of every cell that ever failed."""
    if formatter := sys.modules.get("stack_data"):
        getattr(formatter.Source, "__executing_cache", {}).clear()
