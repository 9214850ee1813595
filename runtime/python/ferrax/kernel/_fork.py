"""A child forked by a cell runs the rest of that cell, as it would a script, and then exits."""

import os
import sys

_KERNEL_PID = os.getpid()


def is_forked() -> bool:
    return os.getpid() != _KERNEL_PID


def exit_if_forked(status: object = None) -> None:
    """In a forked child, exit as `sys.exit(status)` would, without the kernel's exit handlers."""
    if not is_forked():
        return
    try:
        if not isinstance(status, int | None):
            print(status, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status & 0xFF if isinstance(status, int) else int(status is not None))
