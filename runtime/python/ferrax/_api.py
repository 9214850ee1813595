"""The names of the package itself."""

import ferrax.numpy  # noqa: F401 - gives arrays their methods
from ferrax._abstract import ShapeDtypeStruct, Spec, typeof
from ferrax._autodiff import checkpoint, grad, jvp, linear_transpose, linearize, value_and_grad, vjp
from ferrax._callbacks import effects_barrier, pure_callback
from ferrax._config import (
    JitState,
    default_device,
    default_matmul_precision,
    disable_jit,
    enable_x64,
    jit_context,
    numpy_dtype_promotion,
    numpy_rank_promotion,
    post_hook,
    threefry_partitionable,
)
from ferrax._conversion import asarray, from_dlpack
from ferrax._core import Array, Symbol, Value, stats
from ferrax._custom import custom_gradient, custom_jvp, custom_vjp
from ferrax._devices import (
    Device,
    default_backend,
    device_count,
    devices,
    get_device,
    local_devices,
)
from ferrax._dtypes import float0
from ferrax._inspect import eval_shape, make_jaxpr
from ferrax._jacobians import hessian, jacfwd, jacrev
from ferrax._jit import clear_caches, jit
from ferrax._refs import Ref, freeze, new_ref
from ferrax._signature import ArgSignature, ArgumentSignature, arg_signature
from ferrax._transfer import block_until_ready, device_get, device_put
from ferrax._vmap import vmap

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
    "arg_signature",
    "asarray",
    "block_until_ready",
    "checkpoint",
    "clear_caches",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "default_backend",
    "default_device",
    "default_matmul_precision",
    "device_count",
    "device_get",
    "device_put",
    "devices",
    "disable_jit",
    "effects_barrier",
    "enable_x64",
    "eval_shape",
    "float0",
    "freeze",
    "from_dlpack",
    "get_device",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jit_context",
    "jvp",
    "linear_transpose",
    "linearize",
    "local_device_count",
    "local_devices",
    "make_jaxpr",
    "new_ref",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "post_hook",
    "pure_callback",
    "remat",
    "stats",
    "threefry_partitionable",
    "typeof",
    "value_and_grad",
    "vjp",
    "vmap",
]

jacobian = jacrev
local_device_count = device_count
remat = checkpoint
