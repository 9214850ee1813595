"""Sharing memory with other array libraries."""

from ferrax._src.array.conversion import from_dlpack

__all__ = ["from_dlpack"]
