"""The steps of `jit`, taken one at a time: `f.trace(x).lower().compile()`."""

from ferrax._jit import Jitted as Wrapped
from ferrax._src import naming as _naming
from ferrax._src.transforms.ahead_of_time import ArgInfo, Compiled, CompilerOptions, Lowered, Traced

__all__ = ["ArgInfo", "Compiled", "CompilerOptions", "Lowered", "Traced", "Wrapped"]

_naming.publish(__name__)
