"""Seeing values inside transformed functions."""

from ferrax._src import naming as _naming
from ferrax._src.notebook.display.shardings import (
    inspect_array_sharding,
    visualize_array_sharding,
    visualize_sharding,
)
from ferrax._src.transforms.breakpoint import breakpoint
from ferrax._src.transforms.callbacks import callback, log, print

__all__ = [
    "breakpoint",
    "callback",
    "inspect_array_sharding",
    "log",
    "print",
    "visualize_array_sharding",
    "visualize_sharding",
]

_naming.publish(__name__)
