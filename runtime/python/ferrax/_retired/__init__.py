"""Names that JAX has dropped and notebooks still use. They work, but are not listed."""

import importlib
import pkgutil
from typing import Any

from ferrax import _alias

_TREE = ("flatten", "leaves", "map", "structure", "transpose", "unflatten")
_INDEXING = ("index", "index_add", "index_max", "index_min", "index_mul", "index_update")

# By module of ferrax, the `module:name` that each old name means.
_NAMES = {
    "ferrax": {
        **{f"tree_{name}": f"ferrax.tree:{name}" for name in _TREE},
        "tree_multimap": "ferrax.tree:map",
        "treedef_is_leaf": "ferrax.tree_util:treedef_is_leaf",
        "ShapedArray": "ferrax.core:ShapedArray",
        "device_put_replicated": "ferrax._sharding.placement:device_put_replicated",
        "device_put_sharded": "ferrax._sharding.placement:device_put_sharded",
        "host_count": "ferrax:process_count",
        "host_id": "ferrax:process_index",
        "host_ids": "ferrax:process_indices",
        "lib": "ferrax._retired.lib:",
        "partial": "functools:partial",
    },
    "ferrax.experimental": {
        "PartitionSpec": "ferrax.sharding:PartitionSpec",
        "optimizers": "ferrax.example_libraries.optimizers:",
        "stax": "ferrax.example_libraries.stax:",
    },
    "ferrax.nn": {"normalize": "ferrax.nn:standardize"},
    "ferrax.numpy": {
        "DeviceArray": "ferrax:Array",
        "NaN": "math:nan",
        "alltrue": "ferrax.numpy:all",
        "cumproduct": "ferrax.numpy:cumprod",
        "fix": "ferrax.numpy:trunc",
        "product": "ferrax.numpy:prod",
        "round_": "ferrax.numpy:round",
        "row_stack": "ferrax.numpy:vstack",
        "sometrue": "ferrax.numpy:any",
        "trapz": "ferrax.numpy:trapezoid",
    },
    "ferrax.ops": {name: f"ferrax._retired.indexing:{name}" for name in _INDEXING},
    "ferrax.random": {"KeyArray": "ferrax:Array", "PRNGKeyArray": "ferrax:Array"},
    "ferrax.tree_util": {"tree_multimap": "ferrax.tree:map"},
}


def lookup(module: str, name: str) -> Any:
    """The last resort of a public module's `__getattr__`."""
    if target := _NAMES.get(module, {}).get(name):
        return pkgutil.resolve_name(target)
    message = f"module {module!r} has no attribute {name!r}"
    if _alias.is_on() and not name.startswith("_"):
        message = _alias.lacking(f"jax{module.removeprefix('ferrax')}.{name}")
    raise AttributeError(message, name=name, obj=importlib.import_module(module))
