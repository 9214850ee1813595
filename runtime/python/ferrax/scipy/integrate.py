"""Integrals of samples."""

from ferrax.numpy import trapezoid

__all__ = ["trapezoid"]
