"""Meshes of devices, and how arrays are divided over them."""

from ferrax._src import naming as _naming
from ferrax._src.base.meshes import (
    AbstractDevice,
    AbstractMesh,
    AxisType,
    Mesh,
    get_abstract_mesh,
    get_mesh,
    set_mesh,
    use_abstract_mesh,
)
from ferrax._src.base.partition_spec import PartitionSpec
from ferrax._src.base.sharding import (
    NamedSharding,
    Sharding,
    SingleDeviceSharding,
    make_single_device_sharding,
)
from ferrax._src.parallel.explicit import auto_axes, explicit_axes, reshard
from ferrax._src.parallel.shard_map import Infer
from ferrax._src.transforms.varying import ManualAxisType

__all__ = [
    "AbstractDevice",
    "AbstractMesh",
    "AxisType",
    "Infer",
    "ManualAxisType",
    "Mesh",
    "NamedSharding",
    "PartitionSpec",
    "Sharding",
    "SingleDeviceSharding",
    "auto_axes",
    "explicit_axes",
    "get_abstract_mesh",
    "get_mesh",
    "make_single_device_sharding",
    "reshard",
    "set_mesh",
    "use_abstract_mesh",
]

_naming.publish(__name__)
