"""The older name of `jit` with shardings."""

from ferrax._src.transforms.jit import jit as pjit

__all__ = ["pjit"]
