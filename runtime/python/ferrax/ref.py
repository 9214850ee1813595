"""Mutable arrays."""

from ferrax._src import naming as _naming
from ferrax._src.transforms.refs import Ref, freeze, new_ref

__all__ = ["Ref", "freeze", "new_ref"]

_naming.publish(__name__)
