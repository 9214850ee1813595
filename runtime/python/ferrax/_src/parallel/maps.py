"""`pmap` and `shard_map`. With one device, each named axis is a `vmap` of size 1."""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from ferrax import _core
from ferrax._src.array.transfer import device_put
from ferrax._src.base import devices as _devices
from ferrax._src.base import pytrees
from ferrax._src.base.meshes import AbstractMesh, current_mesh
from ferrax._src.base.partition_spec import PartitionSpec
from ferrax._src.base.sharding import NamedSharding
from ferrax._src.base.sites import here, name_of
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.jit import Positions, jit
from ferrax._src.transforms.staging import as_tuple, check_callable, fix_arguments, look_like
from ferrax._src.transforms.vmap import axis_key, vmap

Function = Callable[..., Any]


def pmap(
    fun: Function,
    axis_name: Hashable | None = None,
    *,
    in_axes: PyTree = 0,
    out_axes: PyTree = 0,
    static_broadcasted_argnums: Positions = (),
    devices: Sequence[_devices.Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: Positions = (),
) -> Function:
    """Compile `fun` and run it once on each device, on slices of the arguments as in `vmap`.

    The mapped axis can be no longer than the number of devices, which is 1.

    >>> pmap(lambda x: lax.pmean(x, "i"), "i")(jnp.ones((fx.device_count(), 2)))
    Array([[1., 1.]], dtype=float32)
    """
    check_callable(fun, "pmap")
    count = len(_devices.devices(backend) if devices is None else devices)
    static = as_tuple(static_broadcasted_argnums)
    name = object() if axis_name is None else axis_name

    def on_device(*args: Any, **kwargs: Any) -> Any:
        if (size := _core.Context().axis_size(axis_key(name))) != count:
            raise ValueError(
                f"{here()}pmap of `{name_of(fun)}` needs {size} devices, but has {count}.\n"
                "Fix: use vmap, or make the mapped axis as long as device_count()."
            )
        return fun(*args, **kwargs)

    def mapped(*args: Any, **kwargs: Any) -> Any:
        per_argument = isinstance(in_axes, tuple | list)
        axes = list(in_axes) if per_argument else [in_axes] * len(args)
        if len(axes) != len(args):
            raise ValueError(f"pmap has {len(axes)} in_axes for {len(args)} positional arguments.")
        free = [i for i in range(len(args)) if i not in static and i - len(args) not in static]

        def call(*values: Any, **named: Any) -> Any:
            return fix_arguments(on_device, args, named, free)(*values)

        over_devices = vmap(call, [axes[i] for i in free], out_axes, name, axis_size)
        return over_devices(*(args[i] for i in free), **kwargs)

    look_like(on_device, fun)
    return jit(look_like(mapped, fun), static_argnums=static, donate_argnums=donate_argnums)


def _shard(values: PyTree, specs: PyTree, mesh: AbstractMesh) -> PyTree:
    """Check that the specs fit. An argument whose spec is None is passed as it is."""

    def shard(spec: PartitionSpec | None, part: PyTree) -> PyTree:
        return part if spec is None else device_put(part, NamedSharding(mesh, spec))

    return pytrees.tree_map(shard, specs, values, is_leaf=lambda spec: spec is None)


def shard_map(
    f: Function | None = None,
    /,
    *,
    out_specs: PyTree,
    in_specs: PyTree = None,
    mesh: AbstractMesh | None = None,
    axis_names: Collection[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Function:
    """Run `f` on each device's part of the arguments, with the mesh's axes named for `lax.psum`
    and its relatives. On one device that part is the whole. `mesh` defaults to the current one."""
    if f is None:
        options = {"out_specs": out_specs, "in_specs": in_specs, "axis_names": axis_names}
        return functools.partial(shard_map, mesh=mesh, **options)
    check_callable(f, "shard_map")

    def sharded(*args: Any) -> Any:
        chosen = mesh or current_mesh()
        if chosen.empty or not {*axis_names} <= {*chosen.axis_names}:
            raise ValueError(
                f"{here()}shard_map needs a mesh with the axes that it names, but has {chosen}.\n"
                "Fix: pass mesh=, or call set_mesh first."
            )
        specs = tuple(in_specs) if isinstance(in_specs, list) else in_specs
        leaves, tree = _core.flatten(_shard(args, specs, chosen))

        def call_inside() -> PyTree:
            # A node that remembers where it was built must be built within the transformation.
            return f(*tree.unflatten(leaves))

        call: Function = call_inside
        for name in axis_names or chosen.axis_names:
            call = functools.partial(_with_axis, call, name)
        return _shard(call(), out_specs, chosen)

    return look_like(sharded, f)


def _with_axis(call: Callable[[], PyTree], name: Hashable) -> PyTree:
    return pytrees.tree_map(lambda x: x[0], vmap(call, axis_name=name, axis_size=1)())


def positional_shard_map(
    f: Function,
    mesh: AbstractMesh,
    in_specs: PyTree,
    out_specs: PyTree,
    check_rep: bool = True,
) -> Function:
    """`ferrax.shard_map`, with the mesh and the specs given by position."""
    return shard_map(f, mesh=mesh, in_specs=in_specs, out_specs=out_specs)
