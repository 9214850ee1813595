"""How much memory each device has."""

from typing import NamedTuple

from ferrax import _core
from ferrax._src.base import devices, html
from ferrax._src.base.devices import Device


class Room(NamedTuple):
    arrays: int
    pooled: int
    """Kept by ferrax for the next arrays."""
    free: int
    limit: int
    source: str
    """Who sets the limit."""

    def __str__(self) -> str:
        free, limit = html.size(self.free), html.size(self.limit)
        return f"{free} is free of the {limit} that {self.source} allows"


def room_on(device: Device) -> Room:
    stats = device.memory_stats()
    arrays = stats["bytes_in_use"]
    if device is devices.CPU:
        host = _core.host_memory()
        return Room(arrays, host["pooled"], host["free"], host["total"], host["source"])
    pooled = max(stats["bytes_reserved"] - arrays, 0)
    return Room(arrays, pooled, stats["bytes_free"], stats["bytes_limit"], str(device))


def rooms() -> dict[str, Room]:
    """Of each device that has been used, by its name. Asking starts no GPU."""
    return {str(device): room_on(device) for device in devices.used_devices()}
