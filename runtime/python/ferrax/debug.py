"""Seeing values inside transformed functions."""

from ferrax._src import naming as _naming
from ferrax._src.parallel.placement import visualize_array_sharding
from ferrax._src.transforms.breakpoint import breakpoint
from ferrax._src.transforms.callbacks import callback, log, print

__all__ = ["breakpoint", "callback", "log", "print", "visualize_array_sharding"]

_naming.publish(__name__)
