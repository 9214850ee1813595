"""Recording what runs, kernel by kernel."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ferrax import _core
from ferrax._src.notebook.debugging.profile_report import markup, text
from ferrax._src.notebook.debugging.recording import Event, Kernel, Recording

# They cost nothing of their own in a kernel, so they do not name one.
_LAYOUT = frozenset(["broadcast", "reshape", "transpose", "slice", "convert", "copy", "iota"])
_LOOPS = ("scan", "while", "cond")

Origin = tuple[str, str | None, str | None, bool]


def _kernel(
    kind: str, origins: list[Origin], calls: int, seconds: float, size: int, flops: int
) -> Kernel:
    names = dict.fromkeys(origin[0] for origin in origins)
    main = [name for name in names if name not in _LAYOUT and name != kind] or list(names)
    name = " ".join(main)
    if kind == "copy":
        name = f"copy for {'scan' if 'scan' in names else main[-1]}"
    elif kind in _LOOPS and len(names) > 1:
        name = f"{kind}: {name}"
    lines = tuple(dict.fromkeys(line for _, line, _, _ in origins if line))
    source = max((text or "" for _, _, text, _ in origins), key=len)
    is_backward = 2 * sum(origin[3] for origin in origins) > len(origins)
    return Kernel(name, lines, source, is_backward, calls, seconds, size * calls, flops * calls)


class Profile(Recording):
    """What ran in a `profile()` block. It is filled in when the block ends.

    `kernels` are in order of time taken, and `events` in order of their start. Past 200,000 events,
    or 20,000 inside one run's loops, kernels still count but leave none: `dropped` says how many.
    """

    def _start(self) -> None:
        global _recording
        _core.start_profile()
        _recording = self

    def _stop(self) -> None:
        global _recording
        _recording = None
        rows, events, self.dropped, self.seconds = _core.stop_profile()
        order = sorted(range(len(rows)), key=lambda row: -rows[row][3])
        rank = {row: position for position, row in enumerate(order)}
        self.kernels = [_kernel(*rows[row]) for row in order]
        for row, phase, start, seconds, thread in events:
            span = start, seconds, thread
            if row is None:
                self.events.append(Event(phase, phase, *span))
            else:
                self.events.append(Event("run", self.kernels[rank[row]].name, *span, rank[row]))
        self.events.sort(key=lambda event: (event.start, -event.seconds))

    def chrome_trace(self) -> dict[str, Any]:
        """The events in the Trace Event Format, which Perfetto and chrome://tracing open."""

        def entry(event: Event) -> dict[str, Any]:
            details: dict[str, Any] = {}
            if event.kernel is not None:
                kernel = self.kernels[event.kernel]
                details = {"lines": list(kernel.lines), "source": kernel.source}
                details |= {"bytes": kernel.bytes // kernel.calls, "backward": kernel.is_backward}
            names = {"name": event.name, "cat": event.category, "ph": "X"}
            times = {"ts": round(event.start * 1e6, 3), "dur": round(event.seconds * 1e6, 3)}
            return {**names, **times, "pid": 0, "tid": event.thread, "args": details}

        title = {"name": "process_name", "ph": "M", "pid": 0, "args": {"name": "ferrax"}}
        return {"traceEvents": [title, *map(entry, self.events)], "displayTimeUnit": "ms"}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `chrome_trace()` to a JSON file."""
        Path(path).write_text(json.dumps(self.chrome_trace()))

    def __repr__(self) -> str:
        return "<profile, still recording>" if self is _recording else text(self)

    def _repr_html_(self) -> str | None:
        return None if self is _recording else markup(self)


_recording: Profile | None = None
_folder: Path | None = None


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Time every kernel that runs in this block, on any thread. Print the result for a table.

    >>> x = jnp.ones(1000)
    >>> with profile() as recorded:
    ...     y = jnp.tanh(x)
    >>> [(kernel.name, kernel.calls, kernel.bytes) for kernel in recorded.kernels]
    [('tanh', 1, 8000)]
    """
    recorded = Profile()
    recorded._start()
    try:
        yield recorded
    finally:
        recorded._stop()


def start_trace(log_dir: str | os.PathLike[str], *args: Any, **options: Any) -> None:
    """Start a profile, for `stop_trace` to write to `log_dir`. JAX's other options are ignored."""
    global _folder
    folder = Path(log_dir).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    Profile()._start()
    _folder = folder


def stop_trace() -> None:
    """End the profile that `start_trace` began, and write it as `ferrax.trace.json`."""
    global _folder
    recorded, folder, _folder = _recording, _folder, None
    if recorded is None or folder is None:
        raise RuntimeError("no profile was started.\nFix: call start_trace first.")
    recorded._stop()
    recorded.save(folder / "ferrax.trace.json")


@contextlib.contextmanager
def trace(log_dir: str | os.PathLike[str], *args: Any, **options: Any) -> Iterator[None]:
    """Profile a block, between `start_trace` and `stop_trace`."""
    start_trace(log_dir)
    try:
        yield
    finally:
        stop_trace()


class TraceAnnotation(contextlib.AbstractContextManager[None]):
    """Names a block in the timeline of any profile that is being recorded."""

    def __init__(self, name: str, **details: Any) -> None:
        self._name = name
        self.set_metadata(**details)

    @staticmethod
    def is_enabled() -> bool:
        """Whether a profile is being recorded."""
        return _recording is not None

    def set_metadata(self, **details: Any) -> None:
        """Add these to the name."""
        self._name += "".join(f" {key}={value}" for key, value in details.items())

    def __enter__(self) -> None:
        self._profile, self._start = _recording, _core.profile_clock()[0]

    def __exit__(self, *error: object) -> None:
        end, thread = _core.profile_clock()
        if _recording and _recording is self._profile and self._start and end:
            event = Event("annotation", self._name, self._start, end - self._start, thread)
            _recording.events.append(event)


class StepTraceAnnotation(TraceAnnotation):
    """A `TraceAnnotation` for one step of training, usually given a `step_num`."""


def annotate_function(func: Any, name: str | None = None, **details: Any) -> Any:
    """`func`, with each call in a `TraceAnnotation`."""

    @functools.wraps(func)
    def annotated(*args: Any, **kwargs: Any) -> Any:
        with TraceAnnotation(name or getattr(func, "__qualname__", "call"), **details):
            return func(*args, **kwargs)

    return annotated
