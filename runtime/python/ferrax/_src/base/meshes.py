"""Meshes: grids of devices with named axes, and the one that is current."""

import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
import math
import operator
import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ferrax import _core
from ferrax._src.base import devices as _devices
from ferrax._src.base import placements
from ferrax._src.base.devices import Device


class AxisType(enum.Enum):
    """Who decides how arrays divide along a mesh axis: the compiler, their types or the user."""

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()

    def __repr__(self) -> str:
        return self.name


@dataclasses.dataclass(frozen=True)
class AbstractDevice:
    """The kind of device that a mesh is made of."""

    device_kind: str
    num_cores: int | None
    platform: str


def _several(value: Any) -> tuple[Any, ...]:
    is_one = isinstance(value, str) or not isinstance(value, Iterable)
    return (value,) if is_one else tuple(value)


def _sizes(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        return tuple(map(int, shape))
    except (TypeError, ValueError):
        raise ValueError(f"a mesh's shape is a sequence of integers, but got {shape!r}.") from None


class _Axes:
    """The names, sizes and types of a mesh's axes."""

    def __init__(self, sizes: Sequence[int], names: Sequence[Hashable], types: Any) -> None:
        self.axis_sizes, self.axis_names = _sizes(sizes), _several(names)
        count = len(self.axis_names)
        self.axis_types = (AxisType.Auto,) * count if types is None else _several(types)
        if not all(isinstance(kind, AxisType) for kind in self.axis_types):
            raise TypeError(f"axis_types must hold members of AxisType, but got {types!r}.")
        distinct = len({*self.axis_names} - {None})
        if not len(self.axis_sizes) == len(self.axis_types) == distinct == count:
            raise ValueError(
                f"a mesh of shape {self.axis_sizes} needs one type and one distinct name for each "
                f"axis, but got {self.axis_types} and {self.axis_names}."
            )
        self.shape = collections.OrderedDict(zip(self.axis_names, self.axis_sizes, strict=True))
        self.size = math.prod(self.axis_sizes) if count else 0

    @property
    def shape_tuple(self) -> tuple[tuple[Hashable, int], ...]:
        """The name and the size of each axis."""
        return tuple(self.shape.items())

    def _axes(self, kind: AxisType) -> tuple[Hashable, ...]:
        pairs = zip(self.axis_names, self.axis_types, strict=True)
        return tuple(name for name, own in pairs if own is kind)

    is_multi_process = False
    empty = property(lambda self: not self.size)
    auto_axes = property(lambda self: self._axes(AxisType.Auto))
    explicit_axes = property(lambda self: self._axes(AxisType.Explicit))
    manual_axes = property(lambda self: self._axes(AxisType.Manual))
    are_all_axes_auto = property(lambda self: {*self.axis_types} == {AxisType.Auto})
    are_all_axes_explicit = property(lambda self: {*self.axis_types} == {AxisType.Explicit})
    are_all_axes_manual = property(lambda self: {*self.axis_types} == {AxisType.Manual})

    @property
    def _key(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, type(self)) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def _text(self) -> str:
        axes = ", ".join(f"{name!r}: {size}" for name, size in self.shape.items())
        return f"{axes or '()'}, axis_types={self.axis_types}"


class AbstractMesh(_Axes):
    """The names and sizes of a mesh's axes, without its devices."""

    # For the pickles of the first release, which lack it.
    abstract_device: AbstractDevice | None = AbstractDevice("cpu", None, "cpu")

    def __init__(
        self,
        axis_sizes: Sequence[int],
        axis_names: Sequence[Hashable],
        axis_types: Any = None,
        *,
        abstract_device: AbstractDevice | None = None,
    ) -> None:
        super().__init__(axis_sizes, axis_names, axis_types)
        self.abstract_device = abstract_device

    abstract_mesh = property(lambda self: self)
    # Whatever the kind of device, since that changes no type here.
    _key = property(operator.attrgetter("axis_sizes", "axis_names", "axis_types"))

    def update(
        self,
        axis_sizes: Sequence[int] | None = None,
        axis_names: Sequence[Hashable] | None = None,
        axis_types: Any = None,
        **device: AbstractDevice | None,
    ) -> "AbstractMesh":
        """A copy with other sizes, names, types or `abstract_device`."""
        return AbstractMesh(
            self.axis_sizes if axis_sizes is None else axis_sizes,
            self.axis_names if axis_names is None else axis_names,
            self.axis_types if axis_types is None else axis_types,
            **{"abstract_device": self.abstract_device, **device},
        )

    def update_axis_types(self, name_to_type: Mapping[Hashable, AxisType]) -> "AbstractMesh":
        """A copy in which these axes have these types."""
        return self.update(axis_types=map(name_to_type.get, self.axis_names, self.axis_types))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._key, {"abstract_device": self.abstract_device}

    def __repr__(self) -> str:
        fields = vars(self.abstract_device).items() if self.abstract_device else ()
        return f"AbstractMesh({self._text()}{''.join(f', {k}={v}' for k, v in fields)})"


class Mesh(_Axes, contextlib.ContextDecorator):
    """An array of devices with named axes.

    In a `with` block, a bare `PartitionSpec` refers to it, unless `set_mesh` has named another.
    """

    def __init__(
        self, devices: Any, axis_names: Sequence[Hashable], axis_types: Any = None
    ) -> None:
        self.devices = np.array(devices, object)
        self.devices.setflags(write=False)
        super().__init__(self.devices.shape, axis_names, axis_types)
        self.local_devices: list[Device] = [d for d in self.devices.flat if d is not None]
        if not self.axis_names:
            self.size = len(self.local_devices)

    is_scalar = property(lambda self: self.size == 1 and not self.axis_names)
    local_mesh = property(lambda self: self)
    _key = property(lambda self: (*self.abstract_mesh._key, *self.local_devices))

    @functools.cached_property
    def abstract_mesh(self) -> AbstractMesh:
        """The same axes, without devices."""
        first = next(iter(self.local_devices), None) if self.axis_names else None
        kind = AbstractDevice(first.device_kind, None, first.platform) if first else None
        return AbstractMesh(self.axis_sizes, self.axis_names, self.axis_types, abstract_device=kind)

    @property
    def device_ids(self) -> Any:
        """The `id` of each device, in the mesh's shape."""
        return np.reshape([device.id for device in self.local_devices], self.devices.shape)

    def update(
        self,
        devices: Any = None,
        axis_names: Sequence[Hashable] | None = None,
        axis_types: Any = None,
    ) -> "Mesh":
        """A copy with other devices, names or types."""
        return Mesh(
            self.devices if devices is None else devices,
            self.axis_names if axis_names is None else axis_names,
            self.axis_types if axis_types is None else axis_types,
        )

    def __enter__(self) -> Self:
        _thread.blocks.append(_change(entered=self))
        return self

    def __exit__(self, *_: object) -> None:
        _thread.blocks.pop().close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.devices, self.axis_names, self.axis_types)

    def __repr__(self) -> str:
        types = "" if self.empty else f", axis_types={self.axis_types}"
        return f"Mesh(axis_sizes={self.axis_sizes}, axis_names={self.axis_names}{types})"

    def __str__(self) -> str:
        return f"Mesh({'' if self.empty else self._text()})"


AnyMesh = Mesh | AbstractMesh
NO_MESH = Mesh(None, ())


def make_mesh(
    axis_shapes: Sequence[int],
    axis_names: Sequence[Hashable],
    axis_types: Any = None,
    *,
    devices: Sequence[Device] | None = None,
) -> Mesh:
    """A mesh of this shape over the first devices. Its axes are explicit, unless `axis_types` says.

    >>> print(make_mesh((1, 1), ("data", "model")))
    Mesh('data': 1, 'model': 1, axis_types=(Explicit, Explicit))
    """
    sizes = _sizes(axis_shapes)
    chosen = (_devices.devices() if devices is None else list(devices))[: math.prod(sizes)]
    types = (AxisType.Explicit,) * len(sizes) if axis_types is None else axis_types
    return Mesh(create_device_mesh(sizes, chosen), axis_names, types)


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> Any:
    """The devices as a NumPy array of this shape, to make a `Mesh` of."""
    sizes, chosen = _sizes(mesh_shape), _devices.devices() if devices is None else list(devices)
    if (needed := math.prod(sizes)) != len(chosen):
        fix = _devices.how_to_get(needed) if needed > len(chosen) else "pass that many as devices=."
        raise ValueError(
            f"a mesh of shape {sizes} needs {needed} devices, but got {len(chosen)}.\nFix: {fix}"
        )
    return np.array(chosen, object).reshape(sizes)


def create_hybrid_device_mesh(
    mesh_shape: Sequence[int],
    dcn_mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    process_is_granule: bool = False,
    should_sort_granules_by_key: bool = True,
    allow_split_physical_axes: bool = False,
) -> Any:
    """As `create_device_mesh`. `dcn_mesh_shape` arranges the machines, of which there is one."""
    if math.prod(dcn_mesh_shape) != 1:
        raise ValueError(f"one machine cannot be arranged in the shape {tuple(dcn_mesh_shape)}.")
    return create_device_mesh(mesh_shape, devices)


class _Meshes(NamedTuple):
    """What `set_mesh`, `use_abstract_mesh` and `with mesh:` have made current."""

    concrete: Mesh = NO_MESH
    abstract: AbstractMesh = NO_MESH.abstract_mesh
    entered: Mesh = NO_MESH


class _Thread(threading.local):
    def __init__(self) -> None:
        self.meshes = _Meshes()
        self.blocks: list[contextlib.ExitStack] = []


_thread = _Thread()


def _change(**changes: Any) -> contextlib.ExitStack:
    """Takes effect at once. Closing the result undoes it."""
    undo = contextlib.ExitStack()
    undo.callback(_make_current, _thread.meshes)
    _make_current(_thread.meshes._replace(**changes))
    return undo


# For each state so far: where the runtime puts results, and what it keys traces by.
_numbers = {_Meshes(): (0, 0)}
_unused_numbers = itertools.count(1)


def _make_current(meshes: _Meshes) -> None:
    if (numbers := _numbers.get(meshes)) is None:
        mesh = _bare_specs_mesh(meshes)
        devices = mesh.local_devices if isinstance(mesh, Mesh) else []
        # The blocks inside a shard_map are on no mesh, and a GPU gets no work unasked.
        draws = meshes.abstract.size and not mesh.manual_axes
        draws = draws and all(device.platform == "cpu" for device in devices)
        placement = placements.number_of(mesh.abstract_mesh, devices if draws else [])
        numbers = _numbers.setdefault(meshes, (placement, next(_unused_numbers)))
    _core.set_meshes(*numbers)
    _thread.meshes = meshes


def mesh_context() -> tuple[AnyMesh, ...] | None:
    """All that is current of meshes, which a trace may depend on."""
    return (*_thread.meshes,) if _numbers[_thread.meshes][1] else None


def set_mesh(mesh: Mesh | None) -> contextlib.AbstractContextManager[Any]:
    """Make `mesh` this thread's current mesh: from now on, or for a `with` block."""
    if not isinstance(mesh, Mesh | None):
        raise ValueError(f"set_mesh needs a Mesh, but got {mesh!r}.\nFix: see use_abstract_mesh.")
    mesh = mesh or NO_MESH
    if mesh.manual_axes:
        raise ValueError(f"set_mesh cannot take {mesh}.\nFix: make axes manual with shard_map.")
    return _change(concrete=mesh, abstract=mesh.abstract_mesh)


@contextlib.contextmanager
def use_abstract_mesh(mesh: AbstractMesh) -> Iterator[None]:
    """In this block, arrange the current mesh's devices along the axes of `mesh`."""
    if not isinstance(mesh, AbstractMesh):
        raise ValueError(f"use_abstract_mesh needs an AbstractMesh, but got {mesh!r}.")
    if (outer := get_abstract_mesh()).size != mesh.size and outer.size and mesh.size:
        raise ValueError(f"{mesh} has {mesh.size} devices, but the current mesh has {outer.size}.")
    with _change(abstract=mesh):
        yield


@contextlib.contextmanager
def with_axis_type(mesh: AnyMesh, names: Iterable[Hashable], kind: AxisType) -> Iterator[None]:
    """In this block the current abstract mesh is that of `mesh`, with these axes of this type.

    Axes that are manual already stay so.
    """
    types = dict.fromkeys(names, kind) | dict.fromkeys(
        get_abstract_mesh().manual_axes, AxisType.Manual
    )
    with _change(abstract=mesh.abstract_mesh.update_axis_types(types)):
        yield


def get_mesh() -> Mesh:
    """The mesh that `set_mesh` has made current. It is empty if there is none."""
    return _thread.meshes.concrete


def get_abstract_mesh() -> AbstractMesh:
    """The axes of the current mesh."""
    return _thread.meshes.abstract


def current_mesh() -> AnyMesh:
    """The mesh that a bare `PartitionSpec` refers to, with its devices if they are known."""
    return _bare_specs_mesh(_thread.meshes)


def _bare_specs_mesh(meshes: _Meshes) -> AnyMesh:
    concrete, abstract, entered = meshes
    if abstract.empty:
        return entered
    if abstract == concrete.abstract_mesh:
        return concrete
    if abstract.size != concrete.size:
        return abstract
    devices = concrete.devices.reshape(abstract.axis_sizes)
    return Mesh(devices, abstract.axis_names, abstract.axis_types)
