"""Devices, and the many ways of naming one."""

import importlib
import numbers
import os
import re
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ferrax import _core
from ferrax._src import hooks
from ferrax._src.base.partition_spec import PartitionSpec

if TYPE_CHECKING:
    from ferrax._src.base.types import DeviceSpec


class Device:
    """A place where arrays live and programs run. Get one from `devices` or `get_device`."""

    platform = "cpu"
    id = 0
    host_id = process_index = task_id = 0
    _number = -1

    @property
    def device_kind(self) -> str:
        """The name of the hardware."""
        return "cpu"

    @property
    def xp(self) -> ModuleType:
        """The array module for this device, which is `ferrax.numpy` for all of them."""
        return hooks.numpy

    @property
    def local_hardware_id(self) -> int:
        """The number that the driver knows this device by, which is its `id`."""
        return self.id

    @property
    def client(self) -> Any:
        """The backend that this device belongs to."""
        return hooks.backends.Backend(self.platform)

    def default_memory(self) -> Any:
        """Where this device keeps its arrays."""
        return hooks.backends.Memory(self)

    def memory(self, kind: str) -> Any:
        """The device's memory of this kind, which has to be "device"."""
        if kind != (memory := self.default_memory()).kind:
            raise ValueError(f"{self} has only memory of the kind {memory.kind!r}, not {kind!r}.")
        return memory

    def addressable_memories(self) -> list[Any]:
        """The places where this device can keep an array, which are one."""
        return [self.default_memory()]

    def memory_stats(self) -> dict[str, int]:
        """`bytes_in_use` by arrays. A GPU adds `peak_bytes_in_use`, `bytes_reserved` by ferrax's
        pool, `bytes_free` for any process to take, and `bytes_limit`."""
        return {"bytes_in_use": _core.host_bytes()}

    def __repr__(self) -> str:
        return f"CpuDevice(id={self.id})"

    def __str__(self) -> str:
        return f"{self.platform}:{self.id}"

    def _repr_html_(self) -> str:
        return hooks.device_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_device, (str(self),)


class _Gpu(Device):
    platform = "gpu"

    def __init__(self, index: int) -> None:
        self.id = self._number = index

    @property
    def device_kind(self) -> str:
        return _core.survey_gpus()[1][self.id][0]

    def memory_stats(self) -> dict[str, int]:
        names = "bytes_in_use", "peak_bytes_in_use", "bytes_reserved", "bytes_free", "bytes_limit"
        return dict(zip(names, _core.gpu_bytes(self.id), strict=True))

    def __repr__(self) -> str:
        return f"CudaDevice(id={self.id})"

    def __str__(self) -> str:
        return f"cuda:{self.id}"


CPU = Device()
_known: dict[int, Device] = {-1: CPU}
_cpus: dict[int, Device] = {0: CPU}
_COUNT_FLAG = "--xla_force_host_platform_device_count"


class _CpuCount:
    """How many CPU devices there are. They share the memory and the cores, so it may change at any
    time, and arrays and meshes keep the devices that they have."""

    option = -1
    _flags, _flagged = "", 1

    def read(self) -> int:
        if self.option > 0:
            return self.option
        if (flags := os.environ.get("XLA_FLAGS", "")) != self._flags:
            # The count outlasts its flag, as in JAX, which reads the variable once.
            for text in re.findall(rf"(?<!\S){_COUNT_FLAG}(\S*)", flags)[-1:]:
                if not (count := re.fullmatch(r"""=["']?0*([1-9][0-9]*)["']?""", text)):
                    raise ValueError(
                        f"XLA_FLAGS has {_COUNT_FLAG}{text}, which gives no number of devices.\n"
                        f"Fix: write {_COUNT_FLAG}=8."
                    )
                self._flagged = int(count[1])
            self._flags = flags
        return self._flagged


cpu_count = _CpuCount()


def how_to_get(count: int) -> str:
    """The fix for having too few devices."""
    return f'for {count} CPU devices, call config.update("jax_num_cpu_devices", {count}).'


def _cpu(index: int) -> Device:
    if index not in _cpus:
        device = Device()
        device.id, device._number = index, -1 - index
        _cpus.setdefault(index, device)
    return _cpus[index]


def show_packages() -> None:
    """Tell the runtime where NVIDIA's wheels may be."""
    _core.set_package_folders([folder for folder in sys.path if isinstance(folder, str) and folder])


def numbered(number: int) -> Device:
    """The GPU with this index, or from -1 down a CPU device. Raises if it cannot be used."""
    if number < -1:
        return _cpu(-1 - number)
    if number not in _known:
        show_packages()
        _known.setdefault(number, _Gpu(_core.require_device(number)))
    return _known[number]


_CPU_NAMES = re.compile(r"@numpy|@intel64|native(?::0)?|cpu(?::([0-9]{1,9}))?|-[0-9]+")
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


def get_device(spec: "DeviceSpec") -> Device:
    """The device that `spec` names.

    The CPU is "cpu", "native", "native:0", "@numpy", "@intel64", a negative integer, the module
    `numpy` or ("native", 0); "cpu:n" is one of several CPU devices. GPU n is n, "n", "cuda:n",
    "gpu:n", "@cupy:n" or (cupy, n); "gpu" and "cuda" mean the first. A GPU that is missing is a
    RuntimeError, never a fallback to the CPU.
    """
    if isinstance(spec, Device):
        return spec
    if len(members := list(getattr(spec, "device_set", ()))) == 1:  # A sharding.
        return get_device(members[0])
    name = _spelled(spec)
    if name is None:
        raise TypeError(f'{spec!r} does not name a device.\nFix: use "cpu" or "cuda:0".')
    if gpu := _GPU_NAMES.fullmatch(name):
        return numbered(int(gpu[1] or 0))
    if not (cpu := _CPU_NAMES.fullmatch(name)):
        raise ValueError(f'there is no device called {name!r}.\nFix: use "cpu" or "cuda:0".')
    if (index := int(cpu[1] or 0)) and index >= cpu_count.read():
        raise ValueError(f"there is no device called {name!r}.\nFix: {how_to_get(index + 1)}")
    return _cpu(index)


# Arrays lead to devices, whose pickles name this, whether or not the names of `ferrax` are loaded.
get_device.__module__ = "ferrax"


def get_array_module(*arrays: Any) -> ModuleType:
    """`ferrax.numpy` if any argument is one of ferrax's arrays, and `numpy` otherwise.

    >>> get_array_module(1.0, jnp.ones(2)).__name__, get_array_module([1.0]).__name__
    ('ferrax.numpy', 'numpy')
    """
    is_ours = any(isinstance(array, _core.Array) for array in arrays)
    return CPU.xp if is_ours else importlib.import_module("numpy")


def all_devices() -> list[Device]:
    """The CPU, and every GPU that can be used. Listing a GPU takes none of its memory."""
    show_packages()
    try:
        _, cards = _core.survey_gpus()
    except RuntimeError:
        cards = []
    usable = [index for index, (*_, (found, _)) in enumerate(cards) if found]
    return [CPU, *(_known.setdefault(index, _Gpu(index)) for index in usable)]


def used_devices() -> list[Device]:
    """The CPU, and the GPUs that have been asked for. This never loads the driver."""
    return [CPU, *map(numbered, _core.opened_gpus())]


def devices(backend: str | None = None) -> list[Device]:
    """The devices of a backend, "cpu" or "gpu". Without one, they are the CPU devices, or the
    default device alone if that is a GPU."""
    if backend is None and (default := numbered(_core.default_device_number())) is not CPU:
        return [default]
    if backend in (None, "cpu"):
        return list(map(_cpu, range(cpu_count.read())))
    if backend not in ("gpu", "cuda"):
        raise RuntimeError(f'there is no backend called {backend!r}.\nFix: use "cpu" or "gpu".')
    # With no GPU to list, asking for the first says what is missing.
    return all_devices()[1:] or [numbered(0)]


def release_memory() -> None:
    """Give back the pooled memory of every device, for other libraries and processes to use."""
    _core.release_host_pool()
    _core.release_gpu_memory()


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


def memory_of(x: _core.Array) -> Device:
    """The device whose memory an array is in. The first CPU device stands for all of them."""
    return numbered(_core.device_of(x))


def is_on_mesh(spec: Any) -> bool:
    """Whether a `device=` argument is a `NamedSharding` or a `PartitionSpec`."""
    return isinstance(spec, PartitionSpec) or hasattr(spec, "mesh")


def place(x: _core.Array, device: Any) -> _core.Array:
    """Honour a `device=` argument, which may be a sharding."""
    if device is None:
        return x
    if is_on_mesh(device):
        return hooks.constrain(x, device)
    target = get_device(device)
    if isinstance(x, _core.Value):
        return _core.commit(x, target._number)
    # Among CPU devices a move changes only a label, which a traced array has too.
    is_label = target.platform == "cpu" and cpu_count.read() > 1
    return hooks.constrain(x, target) if is_label else x
