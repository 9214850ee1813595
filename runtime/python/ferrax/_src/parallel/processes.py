"""What the processes of a computation do together. ferrax runs in one, so each is simple."""

import numpy as np

from ferrax._src.array.transfer import device_put
from ferrax._src.base import pytrees
from ferrax._src.base.devices import devices
from ferrax._src.base.meshes import Mesh
from ferrax._src.base.partition_spec import PartitionSpec
from ferrax._src.base.sharding import NamedSharding
from ferrax._src.base.types import PyTree


def process_count(backend: str | None = None) -> int:
    """The number of processes that share the computation: ferrax runs in one."""
    return len(process_indices(backend))


def process_index(backend: str | None = None) -> int:
    """The number of this process, which is 0."""
    return devices(backend)[0].process_index


def process_indices(backend: str | None = None) -> list[int]:
    """The numbers of all processes."""
    return [process_index(backend)]


host_count, host_id, host_ids = process_count, process_index, process_indices


def is_initialized() -> bool:
    """Whether this process has joined others, which it never has."""
    return False


def sync_global_devices(name: str) -> None:
    """Wait until every process is here."""


def reached_preemption_sync_point(step_id: int) -> bool:
    """Whether the processes have agreed to stop at this step. Nothing asks them to."""
    return False


def broadcast_one_to_all(in_tree: PyTree, is_source: bool | None = None) -> PyTree:
    """The first process's `in_tree`, as NumPy arrays."""
    return pytrees.tree_map(np.asarray, in_tree)


def process_allgather(in_tree: PyTree, tiled: bool = False) -> PyTree:
    """Every process's `in_tree` as NumPy arrays: stacked, or if `tiled` concatenated."""
    return pytrees.tree_map(lambda x: np.asarray(x) if tiled else np.asarray(x)[None], in_tree)


def assert_equal(in_tree: PyTree, fail_message: str = "") -> None:
    """Raise unless every process has the same `in_tree`."""


def host_local_array_to_global_array(
    local_inputs: PyTree, global_mesh: Mesh, pspecs: PyTree
) -> PyTree:
    """This process's arrays, which are the whole, divided over the mesh as `pspecs` says."""

    def sharding(spec: PartitionSpec | None) -> NamedSharding:
        return NamedSharding(global_mesh, PartitionSpec() if spec is None else spec)

    return device_put(local_inputs, pytrees.tree_map(sharding, pspecs, is_leaf=lambda x: x is None))


def global_array_to_host_local_array(
    global_inputs: PyTree, global_mesh: Mesh, pspecs: PyTree
) -> PyTree:
    """This process's part of each array, which is the whole, divided as `pspecs` says."""
    return host_local_array_to_global_array(global_inputs, global_mesh, pspecs)
