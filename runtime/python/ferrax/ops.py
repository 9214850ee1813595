"""Reductions over segments of an array."""

from ferrax._src import naming as _naming
from ferrax._src.lax.segments import segment_max, segment_min, segment_prod, segment_sum

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]

_naming.publish(__name__)
