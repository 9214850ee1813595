"""The platforms that have devices."""

from ferrax._src import naming as _naming
from ferrax._src.base.backends import backends, get_backend

__all__ = ["backends", "get_backend"]

_naming.publish(__name__)
