"""Evaluating a primitive by its lowering, under JAX's name for the module."""

from ferrax._src import naming as _naming
from ferrax._src.transforms.primitives.lowering import apply_primitive

__all__ = ["apply_primitive"]

_naming.publish(__name__)
