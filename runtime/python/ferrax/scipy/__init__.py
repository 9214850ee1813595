"""SciPy's API on immutable arrays, composable with `jit`, `grad` and `vmap`."""

import importlib as _importlib
from types import ModuleType as _ModuleType

__all__ = [
    "fft",
    "integrate",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "special",
    "stats",
]


def __getattr__(name: str) -> _ModuleType:
    if name in __all__:
        return _importlib.import_module(f"ferrax.scipy.{name}")
    raise AttributeError(f"ferrax.scipy does not support {name!r}.")
