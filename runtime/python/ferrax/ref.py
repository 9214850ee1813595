"""Mutable arrays."""

from ferrax._src.transforms.refs import Ref, freeze, new_ref

__all__ = ["Ref", "freeze", "new_ref"]
