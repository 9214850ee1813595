"""Functions with a rule of their own for `vmap`."""

from ferrax._src import naming as _naming
from ferrax._src.transforms.custom_batching import custom_vmap, sequential_vmap

__all__ = ["custom_vmap", "sequential_vmap"]

_naming.publish(__name__)
