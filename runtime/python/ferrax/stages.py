"""The steps of `jit`, taken one at a time: `f.trace(x).lower().compile()`."""

from ferrax._src.transforms.ahead_of_time import Compiled, Lowered, Traced
from ferrax._src.transforms.jit import Jitted as Wrapped

__all__ = ["Compiled", "Lowered", "Traced", "Wrapped"]
