"""What processes do together, for the one process that there is."""

from ferrax._src import naming as _naming
from ferrax._src.parallel.processes import (
    assert_equal,
    broadcast_one_to_all,
    process_allgather,
    reached_preemption_sync_point,
    sync_global_devices,
)

__all__ = [
    "assert_equal",
    "broadcast_one_to_all",
    "process_allgather",
    "reached_preemption_sync_point",
    "sync_global_devices",
]

_naming.publish(__name__)
