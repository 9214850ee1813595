"""Joining other processes, which ferrax does not do."""

from ferrax._src import naming as _naming
from ferrax._src.parallel.processes import is_initialized

__all__ = ["is_initialized"]

_naming.publish(__name__)
