"""A name of the pickle format: arrays."""

from ferrax._src import naming as _naming
from ferrax._src.array.export import _restore

__all__ = ["_restore"]

_naming.publish(__name__)
