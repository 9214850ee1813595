"""NumPy's API on immutable arrays, composable with `jit`, `grad` and `vmap`.

>>> jnp.arange(6).reshape(2, 3).sum(axis=0)
Array([3, 5, 7], dtype=int32)
"""

# ruff: noqa: F403

import typing as _typing

from ferrax._api import startup as _startup  # noqa: F401
from ferrax._src import lazy as _lazy
from ferrax._src import numpy as _numpy
from ferrax._src.numpy.scalar_types import refusal as _refusal

if _typing.TYPE_CHECKING:
    from ferrax._src.linalg.polynomials import *
    from ferrax._src.numpy.api import *
    from ferrax._src.numpy.array_api import __array_namespace_info__ as __array_namespace_info__
    from ferrax.numpy import fft as fft
    from ferrax.numpy import linalg as linalg

__array_api_version__ = "2024.12"

_lazy.attach(
    __name__,
    now=_numpy.COMMON_TOPICS,
    later=(*_numpy.RARE_TOPICS, "ferrax._src.linalg.polynomials"),
    entries={
        "fft": "ferrax.numpy.fft",
        "linalg": "ferrax.numpy.linalg",
        "__array_namespace_info__": "ferrax._src.numpy.array_api:__array_namespace_info__",
    },
    refusal=_refusal,
)
