"""Where a cell's time went: figures for its reply, and one quiet line when it was slow."""

import contextlib
import itertools
import json
import os
import sys
import time
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_magic, magics_class

from ferrax._core import phase_times, stats, synchronize
from ferrax._src.notebook.ipython.magics import arguments

_PHASES = ("trace", "compile", "run", "transfer")
_MODES = ("on", "auto", "off")
_SLOW_MS = 100


class Stopwatch:
    """Measures from its creation until `stop`."""

    def __init__(self) -> None:
        self._counters = stats()
        self._phases = phase_times()
        self._start = time.perf_counter()

    def stop(self) -> "CellTime":
        # A cell includes the work that it queued on a GPU. A fault there meets the next use of it.
        with contextlib.suppress(KeyboardInterrupt, RuntimeError):
            synchronize()
        phases = [after - before for before, after in zip(self._phases, phase_times(), strict=True)]
        wall = (time.perf_counter() - self._start) * 1000
        changes = {name: value - self._counters[name] for name, value in stats().items()}
        return CellTime(wall, phases, changes)


class CellTime:
    def __init__(self, wall: float, phases: list[float], changes: dict[str, int]) -> None:
        self._wall = wall
        self._phases = phases
        self._changes = changes

    def is_slow(self) -> bool:
        return sum(self._phases) > _SLOW_MS

    def metadata(self) -> dict[str, float]:
        times = zip(("wall", *_PHASES), (self._wall, *self._phases), strict=True)
        return {f"{name}_ms": round(ms, 3) for name, ms in times}

    def bundle(self) -> dict[str, str]:
        counts = [
            _count(self._changes["cache_hits"], "cache hit", "cache hits"),
            _count(self._changes["traces"], "miss", "misses"),
            _count(self._changes["compiles"], "compile", "compiles"),
        ]
        memory = _signed_size(self._changes["live_bytes"])
        line = f"{self._split()} · {', '.join(counts)} · memory {memory}"
        # Opacity, unlike a colour, suits light and dark themes alike.
        html = f'<div style="opacity: 0.65; font-size: 0.85em">{line}</div>'
        return {"text/plain": line, "text/html": html}

    def _split(self) -> str:
        digits = 0 if self._wall >= _SLOW_MS else 1
        python = self._wall - sum(self._phases)
        parts = [max(python, 0), *self._phases]
        # Rounding the running totals, rather than each part, keeps the sum exact.
        totals = [round(total, digits) for total in itertools.accumulate(parts, initial=0.0)]
        steps = zip(("Python", *_PHASES), itertools.pairwise(totals), strict=True)
        terms = [f"{name} {end - start:,.{digits}f}" for name, (start, end) in steps]
        if python < 0:
            return f"{self._wall:,.{digits}f} ms; over all threads, {' + '.join(terms[1:])}"
        return f"{totals[-1]:,.{digits}f} ms = {' + '.join(terms)}"


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def _signed_size(size: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(size) >= scale:
            return f"{size / scale:+,.1f} {unit}"
    return f"{size:+} B"


@magics_class
class TimingMagics(Magics):
    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.mode = os.environ.get("FERRAX_TIMING") or "auto"
        if self.mode not in _MODES:
            sys.exit(f"FERRAX_TIMING is {self.mode!r}.\nFix: set it to on, auto or off.")
        log = os.environ.get("FERRAX_TIMING_FILE")
        self._log = log and os.path.abspath(log)

    @line_magic
    def timing(self, line: str) -> None:
        """Choose when a cell shows where its time went: `%timing on|auto|off`.

        With `auto`, it does if it spent over 100 ms in the array runtime.
        """
        mode = " ".join(arguments(line))
        if not mode:
            print(f"timing is {self.mode}")
        elif mode in _MODES:
            self.mode = mode
        else:
            raise UsageError(f"%timing takes on, auto or off, not {mode!r}")

    def record(self, spent: CellTime, count: int | None, failed: bool) -> None:
        if self._log:
            line = json.dumps({"execution_count": count, "failed": failed, **spent.metadata()})
            try:
                with open(self._log, "a") as log:
                    print(line, file=log)
            except OSError as error:
                self._log = None
                print(f"ferrax: cannot write FERRAX_TIMING_FILE: {error}", file=sys.stderr)

    def show(self, spent: CellTime) -> None:
        if self.mode == "on" or (self.mode == "auto" and spent.is_slow()):
            self.shell.display_pub.publish(spent.bundle())
