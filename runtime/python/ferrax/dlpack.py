"""Sharing memory with other array libraries."""

from ferrax._src import naming as _naming
from ferrax._src.array.conversion import from_dlpack

__all__ = ["from_dlpack"]

_naming.publish(__name__)
