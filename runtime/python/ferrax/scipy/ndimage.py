"""Reading arrays between their elements."""

from ferrax._src import naming as _naming
from ferrax._src.scipy.interpolation import map_coordinates

__all__ = ["map_coordinates"]

_naming.publish(__name__)
