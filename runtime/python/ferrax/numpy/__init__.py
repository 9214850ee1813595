"""NumPy's API on immutable arrays, composable with `jit`, `grad` and `vmap`.

>>> jnp.arange(6).reshape(2, 3).sum(axis=0)
Array([3, 5, 7], dtype=int32)
"""

# ruff: noqa: F403

import importlib as _importlib
import typing as _typing

import ferrax._indexing as _indexing  # noqa: F401
import ferrax._numpy.methods as _methods  # noqa: F401
from ferrax._numpy.arithmetic import *
from ferrax._numpy.creation import *
from ferrax._numpy.joining import *
from ferrax._numpy.logic import *
from ferrax._numpy.products import *
from ferrax._numpy.reductions import *
from ferrax._numpy.scalar_types import *
from ferrax._numpy.shaping import *
from ferrax._numpy.transcendental import *
from ferrax._numpy.ufuncs import *

__array_api_version__ = "2024.12"

_SUBMODULES = ("fft", "linalg")


def __getattr__(name: str) -> _typing.Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"ferrax.numpy.{name}")
    raise AttributeError(f"module 'ferrax.numpy' has no attribute {name!r}")
