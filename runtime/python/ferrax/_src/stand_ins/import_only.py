"""The names that only have to import. Using one is a NotImplementedError.

A plain name is a class, which can be subclassed and tested for. After a colon comes another kind,
from `placeholders.py`.
"""

_SPLASH = "jax.experimental.pallas.ops.tpu.splash_attention"
_PRIMITIVES = """
    all_to_all_p approx_top_k_p device_put_p eq_to_p le_to_p linear_solve_p lt_to_p ppermute_p
    reduce_p reduce_window_p rng_bit_generator_p select_and_gather_add_p select_and_scatter_add_p
    select_and_scatter_p sharding_constraint_p
"""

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
        float8_e3m4:dtype float8_e4m3:dtype float8_e4m3b11fnuz:dtype float8_e4m3fnuz:dtype
        float8_e5m2fnuz:dtype float8_e8m0fnu:dtype
    """,
    # haiku
    "jax.extend.core": "TraceTag",
    # Interpreters of jaxprs, which have a rule for each primitive. No equation has these.
    "jax.extend.core.primitives": f"""
        {_PRIMITIVES} add_jaxvals_p custom_lin_p random_bits_p random_fold_in_p random_gamma_p
        random_seed_p random_split_p threefry2x32_p
    """,
    "jax.interpreters.partial_eval": """
        custom_partial_eval_rules:table dce_rules:table partial_eval_jaxpr_custom_rules:table
    """,
    "jax.lax": _PRIMITIVES,
    # jax-md
    "jax.experimental.pallas": "pallas_call",
    "jax.experimental.pallas.triton": "",
    # JAX's guide to primitives
    "jax._src.lib.mlir.dialects.hlo": "",
    # Programs that make dtypes of their own
    "jax.experimental": "primal_tangent_dtype",
    # Keras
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
