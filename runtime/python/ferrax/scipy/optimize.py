"""Minimizing smooth functions."""

from ferrax._scipy.optimize import OptimizeResults, minimize

__all__ = ["OptimizeResults", "minimize"]
