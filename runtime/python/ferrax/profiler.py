"""Where the time goes: profiles of kernels, and the progress of long compiled loops."""

from ferrax._src import naming as _naming
from ferrax._src.base.options import progress
from ferrax._src.notebook.debugging.profile import (
    Profile,
    StepTraceAnnotation,
    TraceAnnotation,
    annotate_function,
    profile,
    start_trace,
    stop_trace,
    trace,
)
from ferrax._src.notebook.debugging.recording import Event, Kernel, bandwidth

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

_naming.publish(__name__)
