"""Minimizing smooth functions."""

from ferrax._src.scipy.optimize import OptimizeResults, minimize

__all__ = ["OptimizeResults", "minimize"]
