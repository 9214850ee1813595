"""The private modules of the first release, which its pickles and weight files name.

Each is made on demand, and finds its names where they are now.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec

from ferrax._src import lazy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

# For each old module or package: its successor under `_src`, then the public modules, other than
# `ferrax` itself, that have its names.
_MOVED = {
    "_abstract": "array.abstract",
    "_ahead_of_time": "transforms.ahead_of_time stages",
    "_alias": "alias",
    "_autodiff": "transforms.autodiff lax",
    "_bundled": "bundled image test_util experimental.ode",
    "_bundled.optimizers": "bundled.optimizers example_libraries.optimizers",
    "_bundled.ravel": "numpy.flatten_util flatten_util",
    "_bundled.stax": "bundled.stax example_libraries.stax",
    "_callbacks": "transforms.callbacks debug experimental",
    "_closure": "transforms.closure",
    "_config": "base.config config",
    "_control": "transforms.control_flow transforms.associative_scan lax",
    "_conversion": "array.conversion",
    "_custom": "transforms.custom_rules custom_derivatives",
    "_data": "io.tables data",
    "_debugging": "notebook.debugging profiler",
    "_devices": "base.devices",
    "_dtypes": "base.dtypes dtypes",
    "_fused": "transforms.fused",
    "_html": "base.html",
    "_indexing": "array.indexing",
    "_inspect": "transforms.inspection ad_checkpoint",
    "_jacobians": "transforms.jacobians",
    "_labels": "transforms.labels ad_checkpoint",
    "_lax": "lax lax scipy.special",
    "_linalg": "linalg numpy.linalg",
    "_linalg.lax": "linalg.lax lax.linalg",
    "_narrowing": "array.narrowing",
    "_nn": "nn nn nn.initializers",
    "_numpy": "numpy numpy",
    "_numpy.common": "lax.common",
    "_numpy.einstein": "numpy.einsum numpy",
    "_numpy.fourier": "numpy.fft numpy.fft lax",
    "_options": "base.options profiler",
    "_programs": "io.programs static",
    "_random": "random random",
    "_refs": "transforms.refs ref",
    "_scipy": "scipy scipy.special scipy.linalg scipy.signal scipy.fft scipy.stats",
    "_scipy.interpolation": "scipy.interpolation scipy.ndimage",
    "_scipy.krylov": "scipy.krylov scipy.sparse.linalg",
    "_scipy.optimize": "scipy.optimize scipy.optimize",
    "_shapes": "base.shapes lax",
    "_sharding": "parallel sharding",
    "_sharding.meshes": "base.sharding sharding experimental.mesh_utils",
    "_sharding.parallel": "parallel.shard_map experimental.shard_map",
    "_signature": "transforms.signature",
    "_sites": "base.sites",
    "_staging": "transforms.staging",
    "_stats": "base.stats",
    "_transfer": "array.transfer",
    "_tree": "base.pytrees tree tree_util",
    "_tree_nodes": "base.pytree_nodes tree tree_util",
    "_trees": "io.forests trees",
    "_types": "base.types typing",
    "_vmap": "transforms.vmap",
    "_weights": "io.weights",
}
_RENAMED = {
    "ferrax._data.joining:Survey": "ferrax._src.io.tables.joining:PieceSummary",
    "ferrax._data.options:Options": "ferrax._src.io.tables.options:ReadOptions",
    "ferrax._labels:Policy": "ferrax._src.transforms.checkpoint_policies:Released",
    "ferrax._labels:_policy": "ferrax._src.transforms.checkpoint_policies:make_released",
    "ferrax._numpy.fourier:fft_of_type": "ferrax.lax:fft",
    "ferrax._sharding.meshes:PartitionSpec": "ferrax._src.base.partition_spec:Released",
    "ferrax._shapes:broadcast_shapes": "ferrax.lax:broadcast_shapes",
}


def _places(module: str) -> list[str]:
    """Where the names of an old module may be, the likeliest first. Empty for any other module."""
    root, _, old = module.partition(".")
    key = old if old in _MOVED else old.partition(".")[0]
    if root != "ferrax" or key not in _MOVED:
        return []
    successor, *public = _MOVED[key].split()
    names = (f"_src.{successor}{old.removeprefix(key)}", *public, "_pickling")
    return [*(f"ferrax.{name}" for name in names), "ferrax"]


def find(module: str, name: str) -> Any:
    """What an old module had under `name`, or None."""
    if renamed := _RENAMED.get(f"{module}:{name}"):
        return lazy.resolve(renamed)
    found = []
    # All are asked, since a public module gives its name to what it finds.
    for place in _places(module) if name.isidentifier() and name[:2] != "__" else ():
        try:
            found.append(lazy.resolve(f"{place}:{name}"))
        except (ModuleNotFoundError, AttributeError):
            continue
    return found[0] if found else None


class _OldModules:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if _places(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a plain module."""

    def exec_module(self, module: ModuleType) -> None:
        def member(name: str) -> Any:
            if (found := find(module.__name__, name)) is None:
                raise AttributeError(f"ferrax no longer has {module.__name__}.{name}.")
            return found

        vars(module)["__getattr__"] = member


def install() -> None:
    """Python asks this finder last, and so only for modules that do not exist."""
    sys.meta_path.append(_OldModules())
