"""Arranging devices for a `Mesh`."""

from ferrax._sharding.meshes import create_device_mesh

__all__ = ["create_device_mesh"]
