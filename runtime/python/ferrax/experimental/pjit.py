"""The older name of `jit` with shardings."""

from ferrax._jit import jit as pjit

__all__ = ["pjit"]
