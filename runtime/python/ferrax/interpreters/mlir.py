"""The lowerings of primitives that are defined in Python, under JAX's name for the module."""

from ferrax._src import naming as _naming
from ferrax._src.transforms.primitives.lowering import lower_fun, register_lowering

__all__ = [
    "lower_fun",
    "register_lowering",
]

_naming.publish(__name__)
