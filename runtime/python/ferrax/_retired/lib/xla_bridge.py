"""The old way to ask for the platform: `xla_bridge.get_backend().platform`."""

from types import SimpleNamespace

from ferrax._devices import device_count, devices, local_devices

__all__ = ["device_count", "devices", "get_backend", "local_devices"]


def get_backend(platform: str | None = None) -> SimpleNamespace:
    """An object with the `platform`, `devices()` and `device_count()` of a backend."""
    found = devices(platform)
    return SimpleNamespace(
        platform=found[0].platform, devices=found.copy, device_count=found.__len__
    )
