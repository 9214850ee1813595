"""`shard_map` and `smap`."""

import functools
from collections.abc import Callable, Hashable, Set
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.array.indexing.refs import Ref
from ferrax._src.base import meshes, pytrees
from ferrax._src.base.meshes import AbstractMesh, AnyMesh, AxisType, Mesh
from ferrax._src.base.partition_spec import PartitionSpec, names_in
from ferrax._src.base.sites import Subject, here, name_of
from ferrax._src.base.types import PyTree
from ferrax._src.naming import stored
from ferrax._src.parallel.blocks import ManualAxes, Stacked
from ferrax._src.transforms.refs import refuse_aliases, write_refs
from ferrax._src.transforms.staging import check_callable, parameter_names, to_arrays, wraps

Function = Callable[..., Any]


@stored
class _Infer:
    """As `in_specs`: each argument is divided as its own sharding says."""

    def __repr__(self) -> str:
        return "Infer"


Infer = _Infer()


def _call_on_devices(
    subject: Subject,
    devices: ManualAxes,
    function: Function,
    args: tuple[Any, ...],
    in_specs: PyTree,
    out_specs: PyTree,
) -> PyTree:
    leaves, tree = _core.flatten(args)

    def argument(position: int) -> str:
        names = pytrees.leaf_names(parameter_names(function, len(args)), tree.children())
        return f"`{names[position]}`"

    if isinstance(in_specs, _Infer):
        specs = [devices.own_spec(x) for x in leaves]
    else:
        in_specs = tuple(in_specs) if isinstance(in_specs, list) else in_specs
        specs = devices.specs_for("in_specs", in_specs, args)
    refuse_aliases(leaves, function, argument)
    # A ref that all devices share is closed over. Each device gets its own for a part of one.
    given = {
        position: spec
        for position, (x, spec) in enumerate(zip(leaves, specs, strict=True))
        if spec is not None and not (isinstance(x, Ref) and not any(map(names_in, spec)))
    }
    contents = [x[...] if isinstance(x, Ref) else x for x in map(leaves.__getitem__, given)]
    arrays = to_arrays(contents, lambda i: argument([*given][i]))
    stacked = [
        devices.divide(x, spec, functools.partial(argument, position))
        for x, (position, spec) in zip(arrays, given.items(), strict=True)
    ]
    made: list[Any] = []

    def on_device(blocks: list[Array]) -> list[Stacked]:
        own = list(leaves)
        for (position, spec), block in zip(given.items(), blocks, strict=True):
            block, outer = devices.received(block, spec), leaves[position]
            is_ref = isinstance(outer, Ref)
            own[position] = _core.new_ref(block, outer.aval.kind is not None) if is_ref else block
        with meshes.with_axis_type(devices.mesh, devices.sizes, AxisType.Manual):
            result = function(*tree.unflatten(own))
        outputs, out_tree = _core.flatten(result)

        def output(position: int) -> str:
            return pytrees.leaf_names([f"{name_of(function)}'s result"], [out_tree])[position]

        listed = devices.specs_for("out_specs", out_specs, result)
        wanted = [PartitionSpec() if spec is None else spec for spec in listed]
        written = [at for at in given if isinstance(own[at], Ref) and own[at]._is_written]
        outputs = to_arrays(outputs, output) + [own[at]._freeze() for at in written]
        wanted += [given[at] for at in written]
        pairs = enumerate(zip(outputs, wanted, strict=True))
        sent = [devices.sent(x, spec, functools.partial(output, at)) for at, (x, spec) in pairs]
        made[:] = out_tree, written, wanted, [parts for _, parts in sent]
        return [x for x, _ in sent]

    results = devices.run(subject, on_device, stacked)
    out_tree, written, wanted, parts = made
    wholes = [
        devices.labelled(devices.join(x.array, own), spec)
        for x, own, spec in zip(results, parts, wanted, strict=True)
    ]
    write_refs([leaves[at] for at in written], wholes[out_tree.num_leaves :])
    return out_tree.unflatten(wholes[: out_tree.num_leaves])


def _mesh_for(mesh: AnyMesh | None, axis_names: Set[Hashable]) -> tuple[AnyMesh, Set[Hashable]]:
    """The mesh, and those of its axes that are not manual yet."""
    chosen = meshes.current_mesh() if mesh is None else mesh
    if not isinstance(chosen, Mesh | AbstractMesh):
        raise TypeError(f"{here()}shard_map needs a Mesh, but got {mesh!r}.")
    if not chosen.axis_names or not axis_names <= {*chosen.axis_names}:
        raise ValueError(
            f"{here()}shard_map needs a mesh with the axes that it names, but has {chosen}.\n"
            "Fix: pass mesh=, or call set_mesh first."
        )
    outer = meshes.get_abstract_mesh()
    if outer.manual_axes and outer.shape != chosen.shape:
        raise ValueError(f"{here()}shard_map over {chosen} cannot run inside one over {outer}.")
    return chosen, (axis_names or {*chosen.axis_names}) - {*outer.manual_axes}


def shard_map(
    f: Function | None = None,
    /,
    *,
    out_specs: PyTree,
    in_specs: PyTree = Infer,
    mesh: AnyMesh | None = None,
    axis_names: Set[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Function:
    """Run `f` on each device's block of the arguments, and join the blocks that it returns.

    The specs say which mesh axes divide which axes of each array. An argument whose spec is None is
    passed as it is. `f` can name the mesh's axes, or those among `axis_names`, in `lax.psum` and
    its relatives. `mesh` defaults to the current one. With `check_vma`, a result must be known to
    be the same along each axis that its spec leaves out.

    >>> mesh = fx.make_mesh((fx.device_count(),), ("i",))
    >>> total = lambda block: lax.psum(block.sum(), "i")
    >>> shard_map(total, mesh=mesh, in_specs=fx.P("i"), out_specs=fx.P())(jnp.arange(8))
    Array(28, dtype=int32)
    """
    if f is None:
        options = {"out_specs": out_specs, "in_specs": in_specs, "axis_names": axis_names}
        return functools.partial(shard_map, mesh=mesh, check_vma=check_vma, **options)
    check_callable(f, "shard_map")
    if isinstance(axis_names, str):
        raise TypeError(f"shard_map needs a set for axis_names.\nFix: pass {{{axis_names!r}}}.")

    @wraps(f, None)
    def sharded(*args: Any) -> Any:
        devices = ManualAxes(*_mesh_for(mesh, {*axis_names}), check_vma)
        return _call_on_devices(Subject("shard_map", f), devices, f, args, in_specs, out_specs)

    return sharded


def _spec_along(axis_name: Hashable, axis: int | None) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, axis_name)


def smap(
    f: Function | None = None, /, *, in_axes: PyTree = Infer, out_axes: PyTree, axis_name: Hashable
) -> Function:
    """`shard_map` along one axis of the current mesh, which divides the axes that are given."""
    if isinstance(axis_name, tuple | list):
        raise TypeError(f"smap maps one mesh axis, but got {axis_name!r}.\nFix: use shard_map.")

    def specs(axes: PyTree) -> PyTree:
        if not all(type(axis) is int and axis >= 0 for axis in pytrees.leaves(axes)):
            raise TypeError(f"smap's axes must be None or ints from 0 up, but got {axes!r}.")
        along = functools.partial(_spec_along, axis_name)
        return pytrees.tree_map(along, axes, is_leaf=lambda axis: axis is None)

    in_specs = in_axes if isinstance(in_axes, _Infer) else specs(in_axes)
    return shard_map(f, in_specs=in_specs, out_specs=specs(out_axes), axis_names={axis_name})


def positional_shard_map(
    f: Function, mesh: AnyMesh, in_specs: PyTree, out_specs: PyTree, check_rep: bool = True
) -> Function:
    """`ferrax.shard_map`, with the mesh and the specs given by position."""
    return shard_map(f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep)
