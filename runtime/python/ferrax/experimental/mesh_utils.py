"""Arranging devices for a `Mesh`."""

from ferrax._src import naming as _naming
from ferrax._src.base.meshes import create_device_mesh, create_hybrid_device_mesh

__all__ = ["create_device_mesh", "create_hybrid_device_mesh"]

_naming.publish(__name__)
