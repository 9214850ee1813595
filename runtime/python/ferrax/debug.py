"""Seeing values inside transformed functions."""

from ferrax._callbacks import callback, print

__all__ = ["callback", "print"]
