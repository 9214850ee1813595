"""The names that only have to import. Using one is a NotImplementedError.

A plain name is a class, which can be subclassed and tested for. After a colon comes another kind,
from `placeholders.py`.
"""

_SPLASH = "jax.experimental.pallas.ops.tpu.splash_attention"

NAMES = {
    # chex
    "jax._src.compiler": "",
    "jax._src.xla_bridge": "_backends:table",
    # flax
    "jax._src.dtypes": "ExtendedDType",
    "jax.experimental.hijax": """
        HiPrimitive HiType MutableHiType VJPHiPrimitive aval_method:declaration
        aval_property:declaration control_flow_allowed_effects:effects register_hitype:declaration
    """,
    "jax.numpy": """
        float8_e3m4:dtype float8_e4m3:dtype float8_e4m3b11fnuz:dtype float8_e4m3fn:dtype
        float8_e4m3fnuz:dtype float8_e5m2:dtype float8_e5m2fnuz:dtype float8_e8m0fnu:dtype
    """,
    # jax-md
    "jax.experimental.pallas": "pallas_call",
    "jax.experimental.pallas.triton": "",
    # JAX's guide to primitives
    "jax._src.lib.mlir.dialects.hlo": "",
    # Keras, NumPyro and e3nn
    "jax.experimental.sparse": "BCOO BCSR JAXSparse sparsify:declaration",
    f"{_SPLASH}.splash_attention_kernel": "",
    f"{_SPLASH}.splash_attention_mask": "",
    # orbax
    "jax.experimental.array_serialization.serialization": """
        GlobalAsyncCheckpointManager GlobalAsyncCheckpointManagerBase get_tensorstore_spec
    """,
    "jax.experimental.colocated_python": "colocated_python",
    "jax.experimental.colocated_python.func": "",
    "jax.experimental.colocated_python.serialization": "DeviceList",
    "jax.extend.ifrt_programs": "ifrt_programs",
    "jax.interpreters.pxla": "",
    # TensorFlow Probability
    "jax.core": "pytype_aval_mappings:table",
    "jax.interpreters.xla": "canonicalize_dtype_handlers:table",
}
