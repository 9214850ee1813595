"""Makes `import jax` give ferrax, with the parts of `jax._src` that JAX's tests need."""

import enum
import importlib
import importlib.machinery
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import ferrax
import ferrax.numpy as jnp
import numpy as np
from ferrax._src.lax.basics import cast  # No public function makes a weak array of any dtype.
from jaxlib import utils, version, weakref_lru_cache

from jax_suite.options import make_config
from jax_suite.placeholders import Facade, Finder, Placeholder, lend_missing_names

# Tests name parts of these outside any function, so one missing name would lose a whole file.
LENDERS = (
    *("ad_checkpoint", "core", "custom_derivatives", "debug", "errors", "lax", "lax.linalg", "nn"),
    *("numpy", "scipy", "scipy.linalg", "scipy.special", "sharding", "stages", "tree_util"),
)


def install():
    package = Path(importlib.machinery.PathFinder.find_spec("jax").origin).parent
    ferrax.alias_jax()
    sys.meta_path.insert(0, Finder(package, sys.meta_path[0]))
    importlib.import_module("jax._src")
    sys.modules["jax._src.config"] = make_config()
    give_machine()
    give_internals()
    reference = reference_dtypes()
    give_conversions(reference)
    for name in "ferrax", *(f"ferrax.{name}" for name in LENDERS):
        lend_missing_names(importlib.import_module(name), package)
    load_test_util()
    sys.modules["jax._src"].dtypes = tested_dtypes(reference)


def give(module, **names):
    vars(importlib.import_module(f"jax._src.{module}")).update(names)


def give_machine():
    """The answers about the build and its devices, by which tests skip themselves."""
    quiet = dict(vars(utils), install_failure_signal_handler=lambda *args, **kwargs: None)
    sanitizers = dict.fromkeys(["is_asan", "is_msan", "is_tsan", "is_sanitized"], lambda: False)
    give(
        "lib",
        utils=SimpleNamespace(**quiet),
        weakref_lru_cache=weakref_lru_cache,
        version=version.__version_info__,
        version_str=version.__version__,
        jaxlib_extension_version=10**6,
        cuda_versions=None,
        _jax=Facade("jax._src.lib._jax", is_optimized_build=lambda: True, **sanitizers),
    )
    backend = SimpleNamespace(platform="cpu", platform_version="cpu")
    plenty = SimpleNamespace(value=10**6)  # So that nothing asks for more devices.
    give("xla_bridge", get_backend=lambda *args: backend, num_cpu_devices=plenty)
    give("cloud_tpu_init", running_in_cloud_tpu_vm=False)
    give("interpreters.mlir", _platforms_with_donation=["cpu"])


def give_internals():
    """What tests set up and tear down, and the classes that they check against."""

    class Keys(type):
        def __instancecheck__(cls, x):
            return isinstance(x, ferrax.Array) and jnp.issubdtype(x.dtype, ferrax.dtypes.prng_key)

    compiled = Facade("jax._src.dispatch.cache", cache_info=lambda: SimpleNamespace(misses=0))
    cache = SimpleNamespace(cache_clear=lambda: None)
    generators = {"threefry2x32": Placeholder("jax._src.random.prng.threefry2x32")}
    strategies = enum.Enum("IndexingStrategy", "AUTO GATHER SCATTER STATIC_SLICE DYNAMIC_SLICE")
    give("array", ArrayImpl=ferrax.Value)
    give("compilation_cache", _cache=None)
    give("core", reset_trace_state=lambda: True)
    give("deprecations", is_accelerated=lambda name: False)
    give("dispatch", xla_primitive_callable=compiled, runtime_tokens=set())
    give("lax.control_flow", common=SimpleNamespace(_dedup_consts=cache, _pad_constvars=cache))
    give("numpy.indexing", IndexingStrategy=strategies)
    give("random.prng", PRNGKeyArray=Keys("PRNGKeyArray", (), {}), prngs=generators)
    give("sharding_impls", make_single_device_sharding=ferrax.sharding.SingleDeviceSharding)


def reference_dtypes():
    """JAX's own rules for dtypes, taught to know ferrax's keys."""
    reference = importlib.import_module("jax._src.dtypes")
    key = type(ferrax.random.key(0).dtype)
    reference.extended, reference.prng_key = ferrax.dtypes.extended, ferrax.dtypes.prng_key
    reference.ExtendedDType = key
    reference._types_for_issubdtype += (key,)
    return reference


def give_conversions(reference):
    def convert(x, new_dtype=None, weak_type=False, **ignored):
        dtype = reference.dtype(x) if new_dtype is None else new_dtype
        return cast(x, reference.canonicalize_dtype(dtype), bool(weak_type))

    def promoting(widen):
        def promote(*args):
            if widen is None and len(args) < 2:
                return [jnp.asarray(x) for x in args]
            dtype, weak = reference.lattice_result_type(*args)
            wide = widen(reference.canonicalize_dtype(dtype)) if widen else dtype
            return [convert(x, wide, weak and wide == dtype) for x in args]

        return promote

    give("lax.lax", _convert_element_type=convert)
    give(
        "numpy.util",
        promote_dtypes=promoting(None),
        promote_dtypes_inexact=promoting(reference.to_inexact_dtype),
        promote_dtypes_complex=promoting(reference.to_complex_dtype),
    )


def load_test_util():
    # It sets an attribute of `jit` while it loads.
    give("api", jit=lambda *args, **kwargs: ferrax.jit(*args, **kwargs))
    test_util = importlib.import_module("jax._src.test_util")
    give("api", jit=ferrax.jit)
    for name in [name for name in vars(test_util) if re.match("count_|collect_|assert_num_", name)]:
        setattr(test_util, name, Placeholder(f"jax._src.test_util.{name}"))
    # The checks of gradients are JAX's, so that ferrax does not mark its own work.
    importlib.import_module("jax.test_util")
    sys.modules["jax.test_util"] = ferrax.test_util = sys.modules["jax._src.public_test_util"]


def tested_dtypes(reference):
    """What the tests ask of `jax._src.dtypes` is ferrax's wherever that is public."""
    return Facade(
        "jax._src.dtypes",
        [reference],
        ExtendedDType=Placeholder("jax._src.dtypes.ExtendedDType"),
        TypePromotionError=ferrax.dtypes.TypePromotionError,
        canonicalize_value=lambda x: np.asarray(jnp.asarray(x)),
        isdtype=jnp.isdtype,
        issubdtype=jnp.issubdtype,
        promote_types=jnp.promote_types,
        result_type=lambda *args, **named: (reference if named else jnp).result_type(
            *args, **named
        ),
        scalar_type_of=ferrax.dtypes.scalar_type_of,
    )
