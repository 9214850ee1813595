"""Where the time goes: profiles of kernels, and the progress of long compiled loops."""

from ferrax._src.base.options import progress
from ferrax._src.notebook.debugging.profile import (
    Event,
    Kernel,
    Profile,
    StepTraceAnnotation,
    TraceAnnotation,
    annotate_function,
    bandwidth,
    profile,
    start_trace,
    stop_trace,
    trace,
)

__all__ = [
    "Event",
    "Kernel",
    "Profile",
    "StepTraceAnnotation",
    "TraceAnnotation",
    "annotate_function",
    "bandwidth",
    "profile",
    "progress",
    "start_trace",
    "stop_trace",
    "trace",
]
