"""Rotations in three dimensions."""

from ferrax._src import naming as _naming
from ferrax._src.scipy.rotation import Rotation, Slerp

__all__ = ["Rotation", "Slerp"]

_naming.publish(__name__)
