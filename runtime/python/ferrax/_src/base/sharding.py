"""Meshes and shardings. They describe how arrays divide among devices, of which there is one."""

import contextlib
import enum
import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ferrax._core import Array
from ferrax._src.base import devices as _devices
from ferrax._src.base.devices import Device
from ferrax._src.base.partition_spec import PartitionSpec
from ferrax._src.base.types import Shape


class AxisType(enum.Enum):
    """Who decides how arrays divide along a mesh axis: the compiler, their types or the user."""

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()

    def __repr__(self) -> str:
        return self.name


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


class AbstractMesh:
    """The names and sizes of a mesh's axes, without its devices."""

    def __init__(
        self, axis_sizes: Sequence[int], axis_names: Sequence[Hashable], axis_types: Any = None
    ) -> None:
        self.axis_sizes, self.axis_names = tuple(axis_sizes), _several(axis_names)
        count = len(self.axis_names)
        self.axis_types = (AxisType.Auto,) * count if axis_types is None else _several(axis_types)
        if not len(self.axis_sizes) == len(self.axis_types) == len({*self.axis_names}) == count:
            raise ValueError(
                f"a mesh of shape {self.axis_sizes} needs one type and one distinct name for each "
                f"axis, but got {self.axis_types} and {self.axis_names}."
            )
        self.shape = dict(zip(self.axis_names, self.axis_sizes, strict=True))
        self.empty = not count
        self.size = math.prod(self.axis_sizes) if count else 0
        self.are_all_axes_auto = {*self.axis_types} == {AxisType.Auto}
        self.are_all_axes_explicit = {*self.axis_types} == {AxisType.Explicit}
        if math.prod(self.axis_sizes) != 1:
            raise ValueError(
                f"a mesh of shape {self.axis_sizes} needs {self.size} devices, but ferrax has 1.\n"
                "Fix: take the sizes from device_count()."
            )

    @property
    def abstract_mesh(self) -> "AbstractMesh":
        """The same axes, without devices."""
        return AbstractMesh(self.axis_sizes, self.axis_names, self.axis_types)

    @property
    def shape_tuple(self) -> tuple[tuple[Hashable, int], ...]:
        """The name and the size of each axis."""
        return tuple(self.shape.items())

    def _axes(self, kind: AxisType) -> tuple[Hashable, ...]:
        pairs = zip(self.axis_names, self.axis_types, strict=True)
        return tuple(name for name, own in pairs if own is kind)

    auto_axes = property(lambda self: self._axes(AxisType.Auto))
    explicit_axes = property(lambda self: self._axes(AxisType.Explicit))
    manual_axes = property(lambda self: self._axes(AxisType.Manual))
    are_all_axes_manual = property(lambda self: {*self.axis_types} == {AxisType.Manual})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AbstractMesh) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        axes = f"axis_sizes={self.axis_sizes}, axis_names={self.axis_names}"
        return f"{type(self).__name__}({axes}, axis_types={self.axis_types})"

    def __str__(self) -> str:
        axes = ", ".join(f"{name!r}: {size}" for name, size in self.shape.items())
        return f"{type(self).__name__}({axes or '()'}, axis_types={self.axis_types})"


class _Current(threading.local):
    def __init__(self) -> None:
        self.mesh = NO_MESH
        self.outer: list[AbstractMesh] = []


class Mesh(AbstractMesh):
    """An array of devices with named axes. In a `with` block it is the current mesh."""

    def __init__(
        self, devices: Any, axis_names: Sequence[Hashable], axis_types: Any = None
    ) -> None:
        self.devices = np.array(devices, object)
        super().__init__(self.devices.shape, axis_names, axis_types)
        self.local_devices = list(self.devices.flat)

    is_multi_process = False
    local_mesh = property(lambda self: self)

    @property
    def device_ids(self) -> Any:
        """The `id` of each device, in the mesh's shape."""
        return np.reshape([device.id for device in self.local_devices], self.devices.shape)

    def __enter__(self) -> Self:
        _current.outer.append(_current.mesh)
        _current.mesh = self
        return self

    def __exit__(self, *_: object) -> None:
        _current.mesh = _current.outer.pop()


NO_MESH = AbstractMesh((), ())
_current = _Current()


def make_mesh(
    axis_shapes: Sequence[int],
    axis_names: Sequence[Hashable],
    axis_types: Any = None,
    *,
    devices: Sequence[Device] | None = None,
) -> Mesh:
    """A mesh of this shape over the devices. Its axes are explicit unless `axis_types` is given."""
    types = (AxisType.Explicit,) * len(axis_shapes) if axis_types is None else axis_types
    axes = AbstractMesh(axis_shapes, axis_names, types)
    return Mesh(create_device_mesh(axes.axis_sizes, devices), axis_names, types)


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> Any:
    """The devices as a NumPy array of this shape, to make a `Mesh` of."""
    chosen = _devices.devices() if devices is None else list(devices)
    if math.prod(mesh_shape) != len(chosen):
        raise ValueError(f"cannot arrange {len(chosen)} devices in the shape {tuple(mesh_shape)}.")
    return np.array(chosen, object).reshape(mesh_shape)


def set_mesh(mesh: AbstractMesh | None) -> contextlib.AbstractContextManager[None]:
    """Make `mesh` this thread's current mesh: from now on, or for a `with` block."""
    if not isinstance(mesh, AbstractMesh | None):
        raise ValueError(f"set_mesh needs a Mesh, but got {mesh!r}.")
    previous, _current.mesh = _current.mesh, mesh or NO_MESH
    restore = contextlib.ExitStack()
    restore.callback(setattr, _current, "mesh", previous)
    return restore  # type: ignore[return-value]


@contextlib.contextmanager
def use_abstract_mesh(mesh: AbstractMesh) -> Iterator[None]:
    """Make `mesh` the current mesh for a `with` block."""
    with set_mesh(mesh):
        yield


def get_mesh() -> AbstractMesh:
    """The current mesh, which is empty if none is set."""
    return _current.mesh


def get_abstract_mesh() -> AbstractMesh:
    """The axes of the current mesh."""
    return _current.mesh.abstract_mesh


class Sharding:
    """How an array is laid out over devices. Every sharding puts all of it on the one device."""

    has_addressable_devices = True
    is_fully_addressable = True
    is_fully_replicated = True
    memory_kind = "device"
    num_devices = 1

    @property
    def device_set(self) -> set[Device]:
        """The devices that hold a part."""
        return {*_devices.devices()}

    addressable_devices = property(lambda self: self.device_set)
    _device_assignment = _addressable_device_assignment = property(lambda self: (*self.device_set,))

    def with_memory_kind(self, kind: str) -> Self:
        """The same sharding: arrays are always in their device's own memory."""
        _check_memory_kind(kind)
        return self

    def shard_shape(self, global_shape: Sequence[int]) -> Shape:
        """The shape of each device's part of an array."""
        return tuple(global_shape)

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, tuple[slice, ...]]:
        """The index of each device's part of an array."""
        return dict.fromkeys(self.device_set, (slice(None),) * len(global_shape))

    addressable_devices_indices_map = devices_indices_map

    def is_equivalent_to(self, other: "Sharding", ndim: int) -> bool:
        """Whether both put the same parts on the same devices."""
        return self.device_set == other.device_set

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sharding) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


def _check_memory_kind(memory_kind: str | None) -> None:
    if memory_kind not in (None, "device", "pinned_host", "unpinned_host"):
        raise ValueError(f"the CPU has no memory of the kind {memory_kind!r}.")


class SingleDeviceSharding(Sharding):
    """All of an array on `device`."""

    def __init__(self, device: Device, *, memory_kind: str | None = None) -> None:
        _check_memory_kind(memory_kind)
        self._device = _devices.get_device(device)

    device_set = property(lambda self: {self._device})

    def __repr__(self) -> str:
        return f"SingleDeviceSharding(device={self._device!r}, memory_kind={self.memory_kind})"


class NamedSharding(Sharding):
    """An array divided over `mesh` as `spec` says."""

    def __init__(
        self, mesh: AbstractMesh, spec: PartitionSpec, *, memory_kind: str | None = None
    ) -> None:
        if not isinstance(mesh, AbstractMesh) or not isinstance(spec, PartitionSpec):
            raise TypeError(f"expected a Mesh and a PartitionSpec, but got {mesh!r} and {spec!r}.")
        _check_memory_kind(memory_kind)
        free = (None, PartitionSpec.UNCONSTRAINED)
        names = [name for part in spec for name in _several(part) if name not in free]
        if len({*names} & {*mesh.axis_names}) < len(names):
            raise ValueError(f"{spec} may name only the axes {mesh.axis_names}, each once.")
        self.mesh, self.spec = mesh, spec

    @property
    def device_set(self) -> set[Device]:
        """The devices of the mesh, or the default one if it is abstract."""
        return set(getattr(self.mesh, "local_devices", None) or _devices.devices())

    def update(self, **changes: Any) -> "NamedSharding":
        """A copy with another `mesh`, `spec` or `memory_kind`. The spec may be any sequence."""
        fields = {"mesh": self.mesh, "spec": self.spec, **changes}
        return NamedSharding(spec=PartitionSpec(*fields.pop("spec")), **fields)

    def __repr__(self) -> str:
        return f"NamedSharding(mesh={self.mesh}, spec={self.spec}, memory_kind={self.memory_kind})"


def without_layout(spec: Any) -> Any:
    """The sharding of a `Format`. Anything else is returned as it is."""
    return spec.sharding if hasattr(spec, "layout") else spec


class Shard(NamedTuple):
    """One device's part of an array."""

    device: Device
    index: tuple[slice, ...]  # type: ignore[assignment]
    replica_id: int
    data: Array
