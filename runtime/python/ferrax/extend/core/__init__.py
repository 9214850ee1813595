"""Primitives, jaxprs and traces."""

from ferrax._src import naming as _naming
from ferrax._src.base.avals import mapped_aval, unmapped_aval
from ferrax._src.base.traces import (
    find_top_trace,
    get_opaque_trace_state,
    set_current_trace,
    take_current_trace,
)
from ferrax._src.transforms.primitives.primitive import Primitive, no_effects

__all__ = [
    "Primitive",
    "find_top_trace",
    "get_opaque_trace_state",
    "mapped_aval",
    "no_effects",
    "set_current_trace",
    "take_current_trace",
    "unmapped_aval",
]

_naming.publish(__name__)
