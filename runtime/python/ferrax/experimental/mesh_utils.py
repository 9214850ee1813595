"""Arranging devices for a `Mesh`."""

from ferrax._src.base.sharding import create_device_mesh

__all__ = ["create_device_mesh"]
