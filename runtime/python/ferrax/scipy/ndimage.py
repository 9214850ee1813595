"""Reading arrays between their elements."""

from ferrax._scipy.interpolation import map_coordinates

__all__ = ["map_coordinates"]
