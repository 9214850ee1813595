"""Array computing with JAX's API, on a Rust runtime.

>>> import ferrax as fx, ferrax.numpy as jnp
>>> fx.jit(fx.grad(lambda x: (x**2).sum()))(jnp.arange(3.0))
Array([0., 2., 4.], dtype=float32)
"""

# Names load on first use, so that the kernel starts without NumPy.

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from ferrax import _alias
from ferrax._alias import alias_jax as alias_jax
from ferrax._core import __version__ as __version__

if _TYPE_CHECKING:
    from ferrax._api import *  # noqa: F403

_SUBMODULES = (
    "ad_checkpoint",
    "config",
    "core",
    "custom_derivatives",
    "data",
    "debug",
    "dlpack",
    "dtypes",
    "errors",
    "example_libraries",
    "experimental",
    "flatten_util",
    "image",
    "lax",
    "nn",
    "numpy",
    "ops",
    "profiler",
    "random",
    "ref",
    "scipy",
    "sharding",
    "stages",
    "static",
    "test_util",
    "tree",
    "tree_util",
    "trees",
    "typing",
    "version",
)


def __getattr__(name: str) -> _Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"ferrax.{name}")
    if name == "__all__" or not name.startswith("_"):
        api = _importlib.import_module("ferrax._api")
        globals().update({key: getattr(api, key) for key in api.__all__}, __all__=api.__all__)
        if name in globals():
            return globals()[name]
        return _importlib.import_module("ferrax._retired").lookup(__name__, name)
    raise AttributeError(f"module 'ferrax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__getattr__("__all__"), *_SUBMODULES, "__version__"})


_alias.read_environment()
