"""The order of an array's axes in memory."""

from ferrax._src import naming as _naming
from ferrax._src.base.layout import Format, Layout

__all__ = ["Format", "Layout"]

_naming.publish(__name__)
