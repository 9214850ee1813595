"""The older name of `jit` with shardings."""

from ferrax._src import naming as _naming
from ferrax._src.transforms.jit import jit as pjit

__all__ = ["pjit"]

_naming.publish(__name__)
