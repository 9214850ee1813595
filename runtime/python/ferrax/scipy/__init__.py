"""SciPy's API on immutable arrays, composable with `jit`, `grad` and `vmap`."""

import typing as _typing

from ferrax._src import lazy as _lazy

if _typing.TYPE_CHECKING:
    from ferrax.scipy import (
        fft,
        integrate,
        linalg,
        ndimage,
        optimize,
        signal,
        sparse,
        special,
        stats,
    )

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

_lazy.attach(__name__, submodules=__all__)
