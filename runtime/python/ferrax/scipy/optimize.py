"""Minimizing smooth functions."""

from ferrax._src import naming as _naming
from ferrax._src.scipy.optimize import OptimizeResults, minimize

__all__ = ["OptimizeResults", "minimize"]

_naming.publish(__name__)
