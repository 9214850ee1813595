"""Sharing memory with other array libraries."""

from ferrax._src import naming as _naming
from ferrax._src.array.conversion import from_dlpack
from ferrax._src.array.interchange import is_supported_dtype

__all__ = ["from_dlpack", "is_supported_dtype"]

_naming.publish(__name__)
