"""Placements: the numbers by which the runtime knows shardings. 0 stands for none."""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._src.base.devices import Device, numbered

Names = tuple[Hashable, ...]

# The runtime knows an abstract mesh by a key. A lone device has the key 0.
_keys: dict[Any, int] = {}
_meshes: dict[int, Any] = {0: None}
_unused_keys = itertools.count(1)


class Parts(NamedTuple):
    """What a placement stands for."""

    mesh: Any
    """An `AbstractMesh`, or None for a lone device."""
    devices: list[Device]
    """Empty if they are left open."""
    spec: list[Names]
    unreduced: Names
    reduced: Names


def number_of(
    mesh: Any,
    devices: Sequence[Device],
    spec: Iterable[Names] = (),
    unreduced: Iterable[Hashable] = (),
    reduced: Iterable[Hashable] = (),
) -> int:
    """The placement with these `Parts`."""
    if (key := _keys.get(identity := (mesh, mesh.abstract_device))) is None:
        _meshes[key := next(_unused_keys)] = mesh
        key = _keys.setdefault(identity, key)
    axes = [(str(name), size, name in mesh.explicit_axes) for name, size in mesh.shape_tuple]
    find = mesh.axis_names.index
    layout = (
        [device._number for device in devices],
        [list(map(find, names)) for names in spec],
        sorted(map(find, unreduced)),
        sorted(map(find, reduced)),
    )
    return _core.new_placement(key, axes, layout)


def parts_of(number: int) -> Parts:
    key, (devices, spec, unreduced, reduced) = _core.read_placement(number)
    mesh = _meshes[key]

    def names(axes: list[int]) -> Names:
        return tuple(mesh.axis_names[axis] for axis in axes)

    return Parts(
        mesh, list(map(numbered, devices)), list(map(names, spec)), names(unreduced), names(reduced)
    )
