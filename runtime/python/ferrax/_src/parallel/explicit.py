"""Changing shardings that types show, and the types of a mesh's axes."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ferrax import _core
from ferrax._src.array import placement
from ferrax._src.base import pytrees
from ferrax._src.base.meshes import AnyMesh, AxisType, current_mesh, with_axis_type
from ferrax._src.base.sharding import NamedSharding
from ferrax._src.base.types import PyTree


def reshard(xs: PyTree, out_shardings: PyTree) -> PyTree:
    """`xs` laid out by shardings, or by PartitionSpecs of the current mesh.

    `out_shardings` may be a prefix of `xs`. Where it has None, an array stays as it is.
    """
    return placement.map_shardings(placement.laid_out, xs, out_shardings, "reshard")


def _mesh_for(shardings: PyTree) -> AnyMesh:
    """The current mesh, or else one that `shardings` names. It may be empty."""
    given = [x.mesh for x in pytrees.leaves(shardings) if isinstance(x, NamedSharding)]
    return given[0] if given and current_mesh().empty else current_mesh()


@contextlib.contextmanager
def _retyped(mesh: AnyMesh, axes: Any, kind: AxisType) -> Iterator[None]:
    listed = isinstance(axes, tuple | list)
    names = mesh.axis_names if axes is None else axes if listed else (axes,)
    if unknown := [name for name in names if name not in mesh.axis_names]:
        raise ValueError(f"{mesh} has no axes called {unknown}.")
    with with_axis_type(mesh, names, kind):
        yield


def _recast(tree: PyTree) -> PyTree:
    """Its arrays on the current mesh. Anything else is left as it is."""
    if (mesh := current_mesh()).empty:
        return tree

    def recast(leaf: Any) -> Any:
        return placement.recast(leaf, mesh) if isinstance(leaf, _core.Array) else leaf

    return pytrees.tree_map(recast, tree)


def auto_axes(
    f: Callable[..., Any] | None = None, /, *, axes: Any = None, out_sharding: PyTree = None
) -> Callable[..., Any]:
    """`f`, run with the mesh's `axes` automatic, by default all. Its results are laid out by
    `out_sharding`, which a call may also give."""
    if f is None:
        return functools.partial(auto_axes, axes=axes, out_sharding=out_sharding)

    @functools.wraps(f, updated=())
    def call(*args: Any, out_sharding: PyTree = out_sharding, **kwargs: Any) -> PyTree:
        with _retyped(_mesh_for(out_sharding), axes, AxisType.Auto):
            results = f(*_recast(args), **kwargs)
        return reshard(results, out_sharding)

    return call


def explicit_axes(
    f: Callable[..., Any] | None = None, /, *, axes: Any = None, in_sharding: PyTree = None
) -> Callable[..., Any]:
    """`f`, run with the mesh's `axes` explicit, by default all. Its arguments are laid out by
    `in_sharding`, which a call may also give."""
    if f is None:
        return functools.partial(explicit_axes, axes=axes, in_sharding=in_sharding)

    @functools.wraps(f, updated=())
    def call(*args: Any, in_sharding: PyTree = in_sharding, **kwargs: Any) -> PyTree:
        with _retyped(_mesh_for(in_sharding), axes, AxisType.Explicit):
            results = f(*reshard(args, in_sharding), **kwargs)
        return _recast(results)

    return call
