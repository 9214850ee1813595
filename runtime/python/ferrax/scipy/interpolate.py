"""Interpolation on rectangular grids."""

from ferrax._src import naming as _naming
from ferrax._src.scipy.grid_interpolation import RegularGridInterpolator

__all__ = ["RegularGridInterpolator"]

_naming.publish(__name__)
