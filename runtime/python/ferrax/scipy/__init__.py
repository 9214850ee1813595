"""SciPy's API on immutable arrays, composable with `jit`, `grad` and `vmap`."""

import typing as _typing

from ferrax._src import lazy as _lazy

if _typing.TYPE_CHECKING:
    from ferrax.scipy import (
        cluster,
        fft,
        integrate,
        interpolate,
        linalg,
        ndimage,
        optimize,
        signal,
        sparse,
        spatial,
        special,
        stats,
    )

__all__ = [
    "cluster",
    "fft",
    "integrate",
    "interpolate",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "spatial",
    "special",
    "stats",
]

_lazy.attach(__name__, submodules=__all__)
