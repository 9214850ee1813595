"""The names of `ferrax` that most programs use: arrays, options and the transformations."""

# These give their names to classes whose instances the functions here return.
from ferrax import _jit, ad, tree_util  # noqa: F401
from ferrax._api import startup  # noqa: F401
from ferrax._core import Array, Symbol, Value
from ferrax._src.array.abstract import ShapeDtypeStruct, Spec, typeof
from ferrax._src.array.conversion import asarray, from_dlpack
from ferrax._src.array.indexing.plan import ds
from ferrax._src.array.indexing.refs import Ref, empty_ref, free_ref, freeze, new_ref
from ferrax._src.array.transfer import block_until_ready, copy_to_host_async, device_get, device_put
from ferrax._src.base.config import (
    JitState,
    allow_f16_reductions,
    check_static_indices,
    check_tracer_leaks,
    checking_leaks,
    default_device,
    default_matmul_precision,
    disable_jit,
    enable_x64,
    jit_context,
    legacy_prng_key,
    make_user_context,
    numpy_dtype_promotion,
    numpy_rank_promotion,
    post_hook,
    threefry_partitionable,
)
from ferrax._src.base.devices import (
    Device,
    default_backend,
    device_count,
    devices,
    get_array_module,
    get_device,
    local_devices,
    release_memory,
)
from ferrax._src.base.dtypes import float0
from ferrax._src.base.options import (
    debug_infs,
    debug_key_reuse,
    debug_nans,
    default_prng_impl,
    enable_checks,
    enable_custom_prng,
    explain_cache_misses,
    log_compiles,
    no_tracing,
    softmax_custom_jvp,
    transfer_guard,
    transfer_guard_device_to_device,
    transfer_guard_device_to_host,
    transfer_guard_host_to_device,
)
from ferrax._src.base.stats import stats
from ferrax._src.transforms.autodiff import (
    grad,
    jvp,
    linear_transpose,
    linearize,
    value_and_grad,
    vjp,
)
from ferrax._src.transforms.callbacks import effects_barrier, pure_callback
from ferrax._src.transforms.checkpoint import checkpoint
from ferrax._src.transforms.checkpoint_policies import checkpoint_policies
from ferrax._src.transforms.closure import closure_convert
from ferrax._src.transforms.custom_rules import custom_gradient, custom_jvp, custom_vjp
from ferrax._src.transforms.fwd_and_bwd import fwd_and_bwd
from ferrax._src.transforms.inspection import eval_shape, make_jaxpr
from ferrax._src.transforms.jacobians import hessian, jacfwd, jacrev
from ferrax._src.transforms.jit import clear_caches, jit
from ferrax._src.transforms.labels import named_call, named_scope
from ferrax._src.transforms.signature import ArgSignature, ArgumentSignature, arg_signature
from ferrax._src.transforms.staging import ensure_compile_time_eval
from ferrax._src.transforms.vmap import vmap

__all__ = [
    "ArgSignature",
    "ArgumentSignature",
    "Array",
    "Device",
    "JitState",
    "Ref",
    "ShapeDtypeStruct",
    "Spec",
    "Symbol",
    "Value",
    "allow_f16_reductions",
    "arg_signature",
    "asarray",
    "block_until_ready",
    "check_static_indices",
    "check_tracer_leaks",
    "checking_leaks",
    "checkpoint",
    "checkpoint_policies",
    "clear_caches",
    "closure_convert",
    "copy_to_host_async",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "debug_infs",
    "debug_key_reuse",
    "debug_nans",
    "default_backend",
    "default_device",
    "default_matmul_precision",
    "default_prng_impl",
    "device_count",
    "device_get",
    "device_put",
    "devices",
    "disable_jit",
    "ds",
    "effects_barrier",
    "empty_ref",
    "enable_checks",
    "enable_custom_prng",
    "enable_x64",
    "ensure_compile_time_eval",
    "eval_shape",
    "explain_cache_misses",
    "float0",
    "free_ref",
    "freeze",
    "from_dlpack",
    "fwd_and_bwd",
    "get_array_module",
    "get_device",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jit_context",
    "jvp",
    "legacy_prng_key",
    "linear_transpose",
    "linearize",
    "local_device_count",
    "local_devices",
    "log_compiles",
    "make_jaxpr",
    "make_user_context",
    "named_call",
    "named_scope",
    "new_ref",
    "no_tracing",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "post_hook",
    "pure_callback",
    "release_memory",
    "remat",
    "softmax_custom_jvp",
    "stats",
    "threefry_partitionable",
    "transfer_guard",
    "transfer_guard_device_to_device",
    "transfer_guard_device_to_host",
    "transfer_guard_host_to_device",
    "typeof",
    "value_and_grad",
    "vjp",
    "vmap",
]

jacobian = jacrev
local_device_count = device_count
remat = checkpoint
