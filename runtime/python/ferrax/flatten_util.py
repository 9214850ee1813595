"""A pytree of arrays as one vector."""

from ferrax._src import naming as _naming
from ferrax._src.numpy.flatten_util import ravel_pytree

__all__ = ["ravel_pytree"]

_naming.publish(__name__)
