"""JAX's private names, each under the library that needs it.

A module lists where its names are: "module" for all the names there, "module:name" for one, and
"name=module:other" for one that goes by another name here.
"""

from collections.abc import Iterator

_ADAPTERS = "ferrax._src.stand_ins.adapters"
_PICKLES = "ferrax._src.io.jax_pickles"
_LOWERING = "ferrax._src.transforms.primitives.lowering"

NAMES = {
    # JAX's pickles of arrays
    "jax._src.array": _PICKLES,
    "jax._src.device_array": _PICKLES,
    "jax._src.prng": _PICKLES,
    "jax._src.random.prng": _PICKLES,
    "jax._src.random.threefry2x32": _PICKLES,
    # JAX's guide to primitives
    "jax._src.api": "ferrax",
    "jax._src.lax.lax": "ferrax.lax",
    # The guide, and equinox
    "jax._src.dispatch": f"{_LOWERING}:apply_primitive {_ADAPTERS}:simple_impl",
    # JAX's guide to interpreters
    "jax._src.util": "ferrax.api_util:safe_map",
    # blackjax
    "jax._src.flatten_util": "ferrax.flatten_util",
    # diffrax's tests
    "jax._src.interpreters.ad": "ferrax.errors:CustomVJPException ferrax.interpreters.ad",
    # e3nn, which jax-md imports
    "jax._src.api_util": f"{_ADAPTERS}:infer_argnums_and_argnames",
    # equinox and flax
    "jax._src.dtypes": "ferrax.dtypes DType=numpy:dtype",
    # equinox, flax and jaxtyping
    "jax._src.traceback_util": "ferrax._src.base.traceback_util",
    # flax
    "jax._src.checkify": "ferrax.experimental.checkify ferrax._src.transforms.checkify.api:Out",
    "jax._src.state.types": "ferrax._src.array.indexing.refs:AbstractRef",
    # flax, jax-md and NumPyro
    "jax._src.core": "ferrax.core ferrax.extend.core ferrax._src.base.traces:trace_state_clean",
    # flax and orbax
    "jax._src.tree_util": (
        f"ferrax.tree_util _registry={_ADAPTERS}:NODE_TYPES {_ADAPTERS}:prefix_errors"
    ),
    # lineax
    "jax._src.ad_util": "ferrax.lax:stop_gradient_p ferrax.interpreters.ad",
    # orbax
    "jax._src.distributed": f"global_state={_ADAPTERS}:ONE_PROCESS",
}


def sources(module: str, name: str) -> Iterator[str]:
    """Where a private name may be, as entries for `lazy.resolve`."""
    for source in NAMES.get(module, "").split():
        own, _, entry = source.rpartition("=")
        path, _, single = entry.partition(":")
        if name == (own or single):
            yield entry
        elif not single and not name.startswith("__"):
            yield f"{path}:{name}"
