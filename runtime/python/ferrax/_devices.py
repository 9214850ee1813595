"""Devices, and the many ways of naming one."""

import numbers
import re
from types import ModuleType
from typing import Any

from ferrax import _core


class Device:
    """A place where arrays live and programs run. Get one from `devices` or `get_device`."""

    platform = "cpu"
    device_kind = "cpu"
    id = 0
    process_index = 0
    _number = -1

    @property
    def xp(self) -> ModuleType:
        """The array module for this device."""
        import ferrax.numpy

        return ferrax.numpy

    def __repr__(self) -> str:
        return f"CpuDevice(id={self.id})"

    def __str__(self) -> str:
        return f"{self.platform}:{self.id}"

    def _repr_html_(self) -> str:
        from ferrax._display import devices

        return devices.as_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_device, (str(self),)


CPU = Device()

_CPU_NAMES = re.compile(r"@numpy|@intel64|(native|cpu)(:0)?|-[0-9]+")
_GPU_NAMES = re.compile(r"(?:@cupy:|cuda:|gpu:)?([0-9]{1,9})|gpu|cuda")


def _spelled(spec: Any) -> str | None:
    if isinstance(spec, str):
        return spec
    if isinstance(spec, ModuleType):
        return f"@{spec.__name__}"
    if isinstance(spec, numbers.Integral) and not isinstance(spec, bool):
        return str(spec)
    if isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[0], str | ModuleType):
        return f"{_spelled(spec[0])}:{spec[1]}"
    return None


def get_device(spec: Any) -> Device:
    """The device that `spec` names.

    The CPU is "cpu", "native", "native:0", "@numpy", "@intel64", a negative integer, the module
    `numpy` or ("native", 0). GPU n is n, "n", "cuda:n", "gpu:n", "@cupy:n" or (cupy, n); "gpu" and
    "cuda" mean the first. A GPU that is missing is a RuntimeError, never a fallback to the CPU.
    """
    if isinstance(spec, Device):
        return spec
    if hasattr(spec, "device_set") and len(spec.device_set) == 1:  # A sharding.
        return get_device(*spec.device_set)
    name = _spelled(spec)
    if name is None:
        raise TypeError(f'{spec!r} does not name a device.\nFix: use "cpu" or "cuda:0".')
    if gpu := _GPU_NAMES.fullmatch(name):
        _core.require_device(int(gpu[1] or 0))
    elif not _CPU_NAMES.fullmatch(name):
        raise ValueError(f'there is no device called {name!r}.\nFix: use "cpu" or "cuda:0".')
    return CPU


def devices(backend: str | None = None) -> list[Device]:
    """The devices of a backend, "cpu" or "gpu", or of the default one."""
    if backend not in (None, "cpu", "gpu", "cuda"):
        raise RuntimeError(f'there is no backend called {backend!r}.\nFix: use "cpu" or "gpu".')
    return [get_device(backend or "cpu")]


def local_devices(process_index: int | None = None, backend: str | None = None) -> list[Device]:
    """The devices of this process, which are all of them."""
    if process_index not in (None, 0):
        raise ValueError(f"there is no process {process_index}: ferrax runs in one.")
    return devices(backend)


def device_count(backend: str | None = None) -> int:
    """The number of devices."""
    return len(devices(backend))


def default_backend() -> str:
    """The platform of the default device."""
    return devices()[0].platform


def place(x: _core.Array, device: Any) -> _core.Array:
    """Honour a `device=` argument."""
    if device is None:
        return x
    get_device(device)
    return x._with_commitment(True) if isinstance(x, _core.Value) else x
