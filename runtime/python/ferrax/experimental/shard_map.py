"""`shard_map` with its older order of arguments."""

from collections.abc import Callable
from typing import Any

from ferrax._sharding import parallel
from ferrax._sharding.meshes import AbstractMesh
from ferrax._types import PyTree

__all__ = ["shard_map"]


def shard_map(
    f: Callable[..., Any],
    mesh: AbstractMesh,
    in_specs: PyTree,
    out_specs: PyTree,
    check_rep: bool = True,
) -> Callable[..., Any]:
    """`ferrax.shard_map`, with the mesh and the specs given by position."""
    return parallel.shard_map(f, mesh=mesh, in_specs=in_specs, out_specs=out_specs)
