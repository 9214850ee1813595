"""The data of a profile, which its report is made from."""

import functools
from typing import NamedTuple

from ferrax import _core


class Kernel(NamedTuple):
    """All runs of one fused kernel, library routine or loop."""

    name: str
    """Its main operations."""
    lines: tuple[str, ...]
    """The user's lines that it came from, in the Program's order."""
    source: str
    """The longest of the expressions on those lines."""
    is_backward: bool
    calls: int
    seconds: float
    """In all. A loop's time leaves out the kernels inside it."""
    bytes: int
    """Read and written in all, counting an element once in each call."""
    flops: int
    """In all, for a matrix product in a compiled function."""


class Event(NamedTuple):
    """One stretch of time on one thread, in seconds from the start of the profile."""

    category: str
    """One of "run", "trace", "compile", "transfer", "profiler" and "annotation"."""
    name: str
    start: float
    seconds: float
    thread: int
    kernel: int | None = None
    """For a run, the position in `Profile.kernels`."""


class Recording:
    def __init__(self) -> None:
        self.kernels: list[Kernel] = []
        self.events: list[Event] = []
        self.dropped = 0
        self.seconds = 0.0


@functools.cache
def _measured(_device: int) -> float:
    return _core.measure_bandwidth()


def bandwidth() -> float:
    """The bytes a second that the default device reads and writes, beyond its caches.

    It is measured once, by negating 64 MiB on a CPU and 256 MiB on a GPU.
    """
    return _measured(_core.default_device_number())
