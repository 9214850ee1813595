"""Array computing with JAX's API, on a Rust runtime.

>>> import ferrax as fx, ferrax.numpy as jnp
>>> fx.jit(fx.grad(lambda x: (x**2).sum()))(jnp.arange(3.0))
Array([0., 2., 4.], dtype=float32)
"""

# Names load on first use, so that the kernel starts without NumPy.

import importlib as _importlib
import typing as _typing

from ferrax._core import __version__ as __version__
from ferrax._src import alias as _alias
from ferrax._src.alias import alias_jax as alias_jax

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
    "lib",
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


def _load(name: str) -> _typing.Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"ferrax.{name}")
    if name == "__all__" or not name.startswith("_"):
        api = _importlib.import_module("ferrax._src.api")
        for key in (*api.__all__, "__all__"):
            globals().setdefault(key, getattr(api, key))  # A name that was patched stays so.
        if name in globals():
            return globals()[name]
    raise _alias.no_attribute(__name__, name)


if _typing.TYPE_CHECKING:
    from ferrax import ad_checkpoint as ad_checkpoint
    from ferrax import config as config
    from ferrax import core as core
    from ferrax import custom_derivatives as custom_derivatives
    from ferrax import data as data
    from ferrax import debug as debug
    from ferrax import dlpack as dlpack
    from ferrax import dtypes as dtypes
    from ferrax import errors as errors
    from ferrax import example_libraries as example_libraries
    from ferrax import experimental as experimental
    from ferrax import flatten_util as flatten_util
    from ferrax import image as image
    from ferrax import lax as lax
    from ferrax import lib as lib
    from ferrax import nn as nn
    from ferrax import numpy as numpy
    from ferrax import ops as ops
    from ferrax import profiler as profiler
    from ferrax import random as random
    from ferrax import ref as ref
    from ferrax import scipy as scipy
    from ferrax import sharding as sharding
    from ferrax import stages as stages
    from ferrax import static as static
    from ferrax import test_util as test_util
    from ferrax import tree as tree
    from ferrax import tree_util as tree_util
    from ferrax import trees as trees
    from ferrax import typing as typing
    from ferrax import version as version
    from ferrax._src.api import *  # noqa: F403
else:
    # A type checker that saw this would take any misspelled name.
    __getattr__ = _load


def __dir__() -> list[str]:
    return sorted({*_load("__all__"), *_SUBMODULES, "__version__"})


_alias.read_environment()
