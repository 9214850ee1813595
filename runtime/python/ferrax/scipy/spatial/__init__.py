"""Geometry."""

from ferrax.scipy.spatial import transform

__all__ = ["transform"]
