"""Array computing with JAX's API, on a Rust runtime.

>>> import ferrax as fx, ferrax.numpy as jnp
>>> fx.jit(fx.grad(lambda x: (x**2).sum()))(jnp.arange(3.0))
Array([0., 2., 4.], dtype=float32)
"""

# Names load on first use, so that the kernel starts without NumPy. `__init__.pyi` lists them.

from ferrax import _core
from ferrax._core import __version__ as __version__
from ferrax._src import alias as _alias
from ferrax._src import hooks as _hooks
from ferrax._src import lazy as _lazy
from ferrax._src import old_names as _old_names

_SUBMODULES = (
    "ad",
    "ad_checkpoint",
    "api_util",
    "config",
    "core",
    "custom_batching",
    "custom_derivatives",
    "data",
    "debug",
    "distributed",
    "dlpack",
    "dtypes",
    "errors",
    "example_libraries",
    "experimental",
    "export",
    "extend",
    "flatten_util",
    "image",
    "interpreters",
    "lax",
    "lib",
    "monitoring",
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

_lazy.attach(
    __name__,
    later=("ferrax._api.common", "ferrax._api.rare"),
    entries={"alias_jax": "ferrax._src.alias:alias_jax"},
    submodules=_SUBMODULES,
)
_hooks.registered_by("ferrax._api")
_core.set_hooks(_hooks)
_old_names.install()
_alias.read_environment()
