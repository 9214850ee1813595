"""How a library has messages name its users' lines, even when it runs from a checkout."""

from ferrax._src import naming as _naming
from ferrax._src.base.ownership import register_exclusion

__all__ = ["register_exclusion"]

_naming.publish(__name__)
