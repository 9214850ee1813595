"""Shardings, which say what part of an array each device holds."""

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

from ferrax._core import Array
from ferrax._src.base import devices as _devices
from ferrax._src.base.devices import Device
from ferrax._src.base.meshes import AbstractMesh, AnyMesh, Mesh
from ferrax._src.base.partition_spec import PartitionSpec, names_in
from ferrax._src.base.types import Shape

Index = tuple[slice, ...]


class Sharding:
    """How an array is laid out over devices."""

    has_addressable_devices = True
    is_fully_addressable = True
    memory_kind: str | None = "device"

    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        raise NotImplementedError(f"{type(self).__name__} does not say which devices it has.")

    def _counts(self, ndim: int) -> Shape:
        """The number of parts along each axis of an array."""
        return (1,) * ndim

    def _positions(self, ndim: int) -> list[Shape]:
        """For each device in order, which part it holds along each axis."""
        return [(0,) * ndim] * self.num_devices

    @property
    def device_set(self) -> set[Device]:
        """The devices that hold a part."""
        return set(self._device_assignment)

    @property
    def num_devices(self) -> int:
        """The number of devices that hold a part."""
        return len(self._device_assignment)

    @property
    def is_fully_replicated(self) -> bool:
        """Whether each device holds the whole array."""
        return True

    addressable_devices = property(lambda self: self.device_set)
    _addressable_device_assignment = property(lambda self: self._device_assignment)

    def with_memory_kind(self, kind: str) -> Self:
        """The same sharding: arrays are always in their device's own memory."""
        _check_memory_kind(kind)
        return self

    def check_compatible_aval(self, aval_shape: Sequence[int]) -> None:
        """Raise unless an array of this shape has all the axes that are divided."""

    def shard_shape(self, global_shape: Sequence[int]) -> Shape:
        """The shape of each device's part of an array."""
        counts = self._counts(len(global_shape))
        pairs = list(zip(global_shape, counts, strict=True))
        for axis, (size, count) in enumerate(pairs):
            if count > 1 and size % count:
                raise ValueError(
                    f"{self} divides axis {axis} into {count} parts, but the shape is "
                    f"{tuple(global_shape)}, and {size} is not divisible by {count}.\n"
                    f"Fix: pad or trim the axis to a multiple of {count}, or leave it undivided."
                )
        return tuple(size // count for size, count in pairs)

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, Index]:
        """The index of each device's part of an array."""
        sizes, counts = self.shard_shape(global_shape), self._counts(len(global_shape))

        def span(at: int, size: int, count: int) -> slice:
            return slice(None) if count == 1 else slice(at * size, (at + 1) * size)

        placed = zip(self._device_assignment, self._positions(len(sizes)), strict=True)
        return {device: tuple(map(span, at, sizes, counts)) for device, at in placed}

    def addressable_devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, Index]:
        """As `devices_indices_map`, since every device belongs to this process."""
        return self.devices_indices_map(global_shape)

    def _layout(self, ndim: int) -> tuple[Any, ...]:
        return self._device_assignment, self._positions(ndim)

    def is_equivalent_to(self, other: "Sharding", ndim: int) -> bool:
        """Whether both put the same parts on the same devices."""
        return self._layout(ndim) == other._layout(ndim)


def _check_memory_kind(memory_kind: str | None) -> None:
    if memory_kind not in (None, "device", "pinned_host", "unpinned_host"):
        raise ValueError(f"the CPU has no memory of the kind {memory_kind!r}.")


class SingleDeviceSharding(Sharding):
    """All of an array on `device`."""

    def __init__(self, device: Device, *, memory_kind: str | None = None) -> None:
        _check_memory_kind(memory_kind)
        self._device = _devices.get_device(device)

    _device_assignment = property(lambda self: (self._device,))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SingleDeviceSharding) and self._device is other._device

    def __hash__(self) -> int:
        return hash(self._device)

    def __repr__(self) -> str:
        return f"SingleDeviceSharding(device={self._device!r}, memory_kind={self.memory_kind})"


def make_single_device_sharding(device: Device, *, memory_kind: str | None = None) -> Sharding:
    """A `SingleDeviceSharding`."""
    return SingleDeviceSharding(device, memory_kind=memory_kind)


class NamedSharding(Sharding):
    """An array divided over `mesh` as `spec` says.

    >>> mesh = fx.sharding.AbstractMesh((4, 2), ("x", "y"))
    >>> NamedSharding(mesh, fx.P("x", None)).shard_shape((8, 6))
    (2, 6)
    """

    def __init__(
        self, mesh: AnyMesh, spec: PartitionSpec, *, memory_kind: str | None = None
    ) -> None:
        if not isinstance(mesh, Mesh | AbstractMesh) or not isinstance(spec, PartitionSpec):
            raise TypeError(f"expected a Mesh and a PartitionSpec, but got {mesh!r} and {spec!r}.")
        _check_memory_kind(memory_kind)
        names = [name for part in spec for name in names_in(part)]
        if len({*names} & {*mesh.axis_names}) < len(names):
            raise ValueError(f"{spec} may name only the axes {mesh.axis_names}, each once.")
        if (summed := spec.unreduced | spec.reduced) and not summed <= {*mesh.explicit_axes}:
            raise ValueError(f"only explicit axes can be reduced or unreduced: {spec} on {mesh}.")
        self.mesh, self.spec = mesh, spec

    @property
    def memory_kind(self) -> str | None:  # type: ignore[override]
        """Where the devices keep their parts. An abstract mesh has no memory."""
        return "device" if isinstance(self.mesh, Mesh) else None

    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        if not isinstance(self.mesh, Mesh):
            raise ValueError(f"{self} has no devices, since its mesh is abstract.")
        return tuple(self.mesh.local_devices)

    num_devices = property(lambda self: self.mesh.size)

    @property
    def is_fully_replicated(self) -> bool:
        """Whether each device holds the whole array."""
        divided = {*self.mesh.axis_names} - self.replicated_axes - self.spec.reduced
        return all(self.mesh.shape[name] == 1 for name in divided)

    @property
    def replicated_axes(self) -> frozenset[Hashable]:
        """The axes of the mesh that the spec does not name."""
        named = itertools.chain(*map(names_in, self.spec), self.spec.unreduced, self.spec.reduced)
        return frozenset(self.mesh.axis_names).difference(named)

    def check_compatible_aval(self, aval_shape: Sequence[int]) -> None:
        """Raise unless an array of this shape has an axis for each entry of the spec."""
        if len(self.spec) > len(aval_shape):
            raise ValueError(
                f"{self.spec} has more entries than an array of shape {tuple(aval_shape)} has axes."
                "\nFix: give one entry for each axis at most. A scalar takes P()."
            )

    def _names(self, ndim: int) -> list[tuple[Hashable, ...]]:
        """The mesh axes that each axis of an array is divided along."""
        names = [*map(names_in, self.spec), *[()] * ndim]
        if any(names[ndim:]):
            raise ValueError(f"{self.spec} divides an axis that an array of rank {ndim} lacks.")
        return names[:ndim]

    def _counts(self, ndim: int) -> Shape:
        return tuple(math.prod(self.mesh.shape[n] for n in names) for names in self._names(ndim))

    def _places(self) -> list[dict[Hashable, int]]:
        """For each device in order, its coordinate along each axis of the mesh."""
        grid = itertools.product(*map(range, self.mesh.axis_sizes))
        return [dict(zip(self.mesh.axis_names, place, strict=True)) for place in grid]

    def _positions(self, ndim: int) -> list[Shape]:
        sizes, axes = self.mesh.shape, self._names(ndim)

        def position(place: dict[Hashable, int], names: tuple[Hashable, ...]) -> int:
            return functools.reduce(lambda at, name: at * sizes[name] + place[name], names, 0)

        return [tuple(position(place, names) for names in axes) for place in self._places()]

    def _layout(self, ndim: int) -> tuple[Any, ...]:
        devices = self._device_assignment if isinstance(self.mesh, Mesh) else None
        unreduced = {name for name in self.spec.unreduced if self.mesh.shape[name] > 1}
        return devices, self._positions(ndim), *([unreduced] if unreduced else [])

    def update(self, **changes: Any) -> "NamedSharding":
        """A copy with another `mesh`, `spec` or `memory_kind`. The spec may be any sequence."""
        fields = {"mesh": self.mesh, "spec": self.spec, **changes}
        if not isinstance(fields["spec"], PartitionSpec):
            fields["spec"] = PartitionSpec(*fields["spec"])
        return NamedSharding(**fields)

    def __eq__(self, other: object) -> bool:
        is_named = isinstance(other, NamedSharding)
        return is_named and (self.mesh, self.spec) == (other.mesh, other.spec)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash((self.mesh, self.spec))

    def __repr__(self) -> str:
        memory = f", memory_kind={self.memory_kind}" if self.memory_kind else ""
        return f"NamedSharding(mesh={self.mesh}, spec={self.spec}{memory})"


def without_layout(spec: Any) -> Any:
    """The sharding of a `Format`. Anything else is returned as it is."""
    return spec.sharding if hasattr(spec, "layout") else spec


class Shard(NamedTuple):
    """One device's part of an array."""

    device: Device
    index: Index  # type: ignore[assignment]
    replica_id: int
    data: Array
