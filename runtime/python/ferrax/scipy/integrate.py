"""Integrals of samples."""

from ferrax._src import naming as _naming
from ferrax.numpy import trapezoid

__all__ = ["trapezoid"]

_naming.publish(__name__)
