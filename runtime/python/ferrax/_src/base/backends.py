"""A platform with its devices, which JAX calls a backend or a client, and their memories."""

import dataclasses

from ferrax._src.base import devices as _devices
from ferrax._src.base.devices import Device
from ferrax._src.naming import stored


@stored
@dataclasses.dataclass(frozen=True)
class Backend:
    """The CPU, or the GPUs."""

    platform: str
    platform_version = runtime_type = "ferrax"

    def devices(self) -> list[Device]:
        """The devices of this platform."""
        return _devices.devices(self.platform)

    def device_count(self) -> int:
        """The number of devices."""
        return len(self.devices())

    def process_index(self) -> int:
        """The number of this process, which is 0."""
        return Device.process_index

    local_devices, local_device_count = devices, device_count


@stored
@dataclasses.dataclass(frozen=True)
class Memory:
    """A device's own memory."""

    device: Device
    kind = "device"


def get_backend(platform: str | None = None) -> Backend:
    """The backend called "cpu" or "gpu", or else that of the default device."""
    return Backend(_devices.devices(platform)[0].platform)


def backends() -> dict[str, Backend]:
    """The backends that have a device, by platform."""
    return {device.platform: Backend(device.platform) for device in _devices.all_devices()}
