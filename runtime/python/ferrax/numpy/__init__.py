"""NumPy's API on immutable arrays, composable with `jit`, `grad` and `vmap`.

>>> jnp.arange(6).reshape(2, 3).sum(axis=0)
Array([3, 5, 7], dtype=int32)
"""

# ruff: noqa: F403

import importlib as _importlib
import typing as _typing

import ferrax._src.array.indexing as _indexing  # noqa: F401
import ferrax._src.numpy.methods as _methods  # noqa: F401
from ferrax._src.alias import no_attribute as _no_attribute
from ferrax._src.numpy.arithmetic import *
from ferrax._src.numpy.creation import *
from ferrax._src.numpy.joining import *
from ferrax._src.numpy.logic import *
from ferrax._src.numpy.products import *
from ferrax._src.numpy.reductions import *
from ferrax._src.numpy.scalar_types import *
from ferrax._src.numpy.shaping import *
from ferrax._src.numpy.transcendental import *
from ferrax._src.numpy.ufuncs import *

if _typing.TYPE_CHECKING:
    from ferrax._src.numpy.array_api import *
    from ferrax._src.numpy.bits import *
    from ferrax._src.numpy.editing import *
    from ferrax._src.numpy.einsum import *
    from ferrax._src.numpy.exchange import *
    from ferrax._src.numpy.grids import *
    from ferrax._src.numpy.histograms import *
    from ferrax._src.numpy.mapping import *
    from ferrax._src.numpy.matrices import *
    from ferrax._src.numpy.nans import *
    from ferrax._src.numpy.padding import *
    from ferrax._src.numpy.polynomials import *
    from ferrax._src.numpy.searching import *
    from ferrax._src.numpy.selection import *
    from ferrax._src.numpy.sets import *
    from ferrax._src.numpy.signals import *
    from ferrax._src.numpy.sorting import *
    from ferrax._src.numpy.statistics import *
    from ferrax.numpy import fft as fft
    from ferrax.numpy import linalg as linalg

__array_api_version__ = "2024.12"

_SUBMODULES = ("fft", "linalg")
_NARROW_INTEGERS = ("int1", "int2", "int4", "uint1", "uint2", "uint4")
# Loaded in this order, the most used first, until one has the name that is asked for.
_LATER_TOPICS = (
    "sorting", "searching", "matrices", "einsum", "selection", "editing", "nans", "mapping",
    "statistics", "padding", "grids", "signals", "sets", "histograms", "exchange", "polynomials",
    "bits", "array_api",
)  # fmt: skip


def __getattr__(name: str) -> _typing.Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"ferrax.numpy.{name}")
    if name.startswith(("float8_", "float6_", "float4_")) or name in _NARROW_INTEGERS:
        raise AttributeError(f"ferrax does not support the dtype {name}.\nFix: use a wider one.")
    if name in ("__all__", "__array_namespace_info__") or not name.startswith("_"):
        for topic in _LATER_TOPICS:
            module = _importlib.import_module(f"ferrax._src.numpy.{topic}")
            globals().update({key: getattr(module, key) for key in module.__all__})
            if name in globals():
                return globals()[name]
    if name == "__all__":
        return sorted({*_SUBMODULES, *(key for key in globals() if not key.startswith("_"))})
    raise _no_attribute(__name__, name)


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__array_api_version__", "__array_namespace_info__"]
