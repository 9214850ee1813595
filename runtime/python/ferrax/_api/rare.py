"""The other names of `ferrax`: Programs, files and several devices."""

from ferrax import sharding, static  # noqa: F401 (They give their names to these classes.)
from ferrax._src.base.meshes import make_mesh, set_mesh
from ferrax._src.base.partition_spec import PartitionSpec
from ferrax._src.base.sharding import NamedSharding, Shard
from ferrax._src.io.programs.program import CompiledProgram, Program, trace_program
from ferrax._src.io.programs.saving import load_inference_model, save_inference_model
from ferrax._src.io.weights import load_weights, save_weights
from ferrax._src.notebook.debugging.environment import print_environment_info
from ferrax._src.notebook.memory.live import live_arrays
from ferrax._src.parallel.assembly import (
    make_array_from_callback,
    make_array_from_process_local_data,
    make_array_from_single_device_arrays,
)
from ferrax._src.parallel.explicit import reshard
from ferrax._src.parallel.pmap import pmap
from ferrax._src.parallel.processes import (
    host_count,
    host_id,
    host_ids,
    process_count,
    process_index,
    process_indices,
)
from ferrax._src.parallel.shard_map import shard_map, smap

__all__ = [
    "CompiledProgram",
    "NamedSharding",
    "P",
    "Program",
    "Shard",
    "host_count",
    "host_id",
    "host_ids",
    "live_arrays",
    "load_inference_model",
    "load_weights",
    "make_array_from_callback",
    "make_array_from_process_local_data",
    "make_array_from_single_device_arrays",
    "make_mesh",
    "pmap",
    "print_environment_info",
    "process_count",
    "process_index",
    "process_indices",
    "reshard",
    "save_inference_model",
    "save_weights",
    "set_mesh",
    "shard_map",
    "smap",
    "trace_program",
]

P = PartitionSpec
