"""`%memory` and `%devices`. They load the array library only when they are used."""

import gc
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_magic, magics_class
from IPython.display import display

from ferrax import _core
from ferrax.kernel import _timers


@magics_class
class ResourceMagics(Magics):
    shell: Any

    @line_magic
    def memory(self, line: str) -> None:
        """Show what holds arrays in memory, by variable and device.

        `%memory` lists the largest holders, and `%memory all` lists every one.

        `%memory free` forgets each output (`Out[n]`, `_`) and the last traceback, if it holds an
        array that no variable does. It then gives pooled memory back to the system.
        """
        from ferrax._memory.report import report

        match line.partition("#")[0].split():
            case [] | ["all"] as words:
                display(report(everything=bool(words)))
            case ["free"]:
                print(self._free())
            case words:
                raise UsageError(f"%memory takes all, free or nothing, not {' '.join(words)!r}")

    def _free(self) -> str:
        from ferrax import _devices, _html
        from ferrax._memory.holders import forget_leftovers

        before = _core.stats()["live_bytes"]
        names = forget_leftovers(self.shell)
        gc.collect()
        _devices.release_memory()
        after = _core.stats()["live_bytes"]
        if len(names) > 6:
            names[5:] = [f"{len(names) - 5:,} more"]
        forgot = f"Forgot {', '.join(names)}." if names else "No output or traceback held memory."
        freed = f" Freed {_html.size(before - after)}." * (before > after)
        return f"{forgot}{freed} Arrays now hold {_html.size(after)}."

    @line_magic
    def devices(self, line: str) -> None:
        """Show each device with its memory, and why a GPU cannot be used."""
        from ferrax._display.devices import report

        if line.partition("#")[0].strip():
            raise UsageError("%devices takes no arguments")
        display(report())


def register(shell: Any) -> None:
    """Add the magics, but replace none that another library has defined."""
    _timers.register(shell)
    for name, magic in ResourceMagics(shell).magics["line"].items():
        shell.magics_manager.magics["line"].setdefault(name, magic)
