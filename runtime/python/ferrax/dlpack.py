"""Sharing memory with other array libraries."""

from ferrax._conversion import from_dlpack

__all__ = ["from_dlpack"]
