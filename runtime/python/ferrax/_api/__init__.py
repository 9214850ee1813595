"""What puts the package together from its layers. Importing it registers the hooks."""

from ferrax._src import hooks, notebook

# For the extension, which knows no module by name.
hooks.register(
    errors="ferrax.errors",
    dtype_from_name="ferrax._src.base.dtypes:from_name",
    dtype_name="ferrax._src.base.dtypes:name_of",
    is_ours="ferrax._src.base.ownership:is_ours",
    is_users="ferrax._src.base.ownership:is_users",
    locate="ferrax._src.base.sites:locate",
    quote="ferrax._src.base.sites:quote",
    trace_class="ferrax._src.base.traces:Trace",
    is_callers_promotion="ferrax._src.base.strictness:is_callers",
    coerce="ferrax._src.array.conversion:coerce",
    placement_of_type="ferrax._src.array.placement:placement_of_type",
    index="ferrax._src.array.indexing:get",
    ref_class="ferrax._src.array.indexing.refs:Ref",
    manual_axis_type="ferrax._src.transforms.varying:manual_axis_type",
    spared="ferrax._src.transforms.sparing:spared",
    stop_place="ferrax._src.transforms.stopping:TryBlocks",
    check_comparison="ferrax._src.io.tables.codes:check_comparison",
)
# For methods of a layer's classes that are built on a higher layer.
hooks.register(
    numpy="ferrax.numpy",
    sharding="ferrax.sharding",
    backends="ferrax._src.base.backends",
    layout="ferrax.experimental.layout",
    shard="ferrax:Shard",
    constrain="ferrax._src.array.placement:constrain",
    apply_repeatedly="ferrax._src.lax.gathering:apply_repeatedly",
    ufunc_methods="ferrax._src.numpy.ufunc_methods",
    restore_jax_keys="ferrax._src.io.jax_pickles:fill_keys",
    closed_jaxpr_of="ferrax._src.transforms.jaxprs.jaxpr:closed_jaxpr_of",
    read_program="ferrax._src.equations.reading:read_program",
    describe_operation="ferrax._src.equations.spelling:describe",
    reduce_jitted="ferrax._src.io.pickling:reduce_jitted",
    reduce_program="ferrax._src.io.pickling:reduce_program",
)
notebook.register_hooks()
