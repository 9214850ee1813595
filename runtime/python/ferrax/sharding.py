"""Meshes and shardings, which work on the one device that there is."""

from ferrax._src import naming as _naming
from ferrax._src.base.partition_spec import PartitionSpec
from ferrax._src.base.sharding import (
    AbstractMesh,
    AxisType,
    Mesh,
    NamedSharding,
    Sharding,
    SingleDeviceSharding,
    get_abstract_mesh,
    get_mesh,
    set_mesh,
    use_abstract_mesh,
)
from ferrax._src.parallel.placement import auto_axes, explicit_axes, reshard

__all__ = [
    "AbstractMesh",
    "AxisType",
    "Mesh",
    "NamedSharding",
    "PartitionSpec",
    "Sharding",
    "SingleDeviceSharding",
    "auto_axes",
    "explicit_axes",
    "get_abstract_mesh",
    "get_mesh",
    "reshard",
    "set_mesh",
    "use_abstract_mesh",
]

_naming.publish(__name__)
