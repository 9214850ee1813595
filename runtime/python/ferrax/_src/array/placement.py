"""Setting and reading the sharding of an array, which is a label on its one buffer."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import numpy as np

from ferrax import _core
from ferrax._core import Array, ShapedArray, Symbol, Value
from ferrax._src import hooks
from ferrax._src.base import placements, pytrees
from ferrax._src.base.devices import Device, device_count, get_device, memory_of, numbered, place
from ferrax._src.base.meshes import NO_MESH, AnyMesh, Mesh, current_mesh, get_abstract_mesh
from ferrax._src.base.partition_spec import PartitionSpec, names_in
from ferrax._src.base.shapes import zeros_of
from ferrax._src.base.sharding import (
    NamedSharding,
    Shard,
    Sharding,
    SingleDeviceSharding,
    without_layout,
)
from ferrax._src.base.types import PyTree

_MOST_REMEMBERED = 1024


def to_sharding(given: Any) -> Sharding:
    """A sharding, a `Format` or a device as a sharding. A spec refers to the current mesh."""
    given = without_layout(given)
    if isinstance(given, PartitionSpec):
        if (mesh := current_mesh()).empty:
            raise ValueError(
                f"{given} refers to the current mesh, and there is none.\n"
                "Fix: call set_mesh(mesh) first, or pass NamedSharding(mesh, spec)."
            )
        return NamedSharding(mesh, given)
    return given if isinstance(given, Sharding) else SingleDeviceSharding(given)


@functools.lru_cache(_MOST_REMEMBERED)
def number_of(sharding: Sharding) -> int:
    """The runtime's placement for a sharding."""
    if not isinstance(sharding, NamedSharding):
        return _core.device_placement(get_device(sharding)._number)
    mesh, spec = sharding.mesh, sharding.spec
    if mesh.empty:
        return 0
    devices = mesh.local_devices if isinstance(mesh, Mesh) else []
    if len(devices) > 1 and any(device.platform != "cpu" for device in devices):
        raise NotImplementedError(
            f"an array cannot be spread over {', '.join(map(str, devices))}.\n"
            "Fix: use a mesh of CPU devices, or of one GPU."
        )
    if len({*devices}) < len(devices):
        raise ValueError(f"{mesh} has a device twice: {devices}.")
    return placements.number_of(
        mesh.abstract_mesh, devices, map(names_in, spec), spec.unreduced, spec.reduced
    )


def _on_one(device: Device) -> Sharding:
    # The public module gives the classes the names that pickles hold.
    return cast(Sharding, hooks.sharding.SingleDeviceSharding(device))


@functools.lru_cache(_MOST_REMEMBERED)
def numbered_sharding(number: int) -> Sharding:
    """Undoes `number_of`."""
    mesh, devices, spec, unreduced, reduced = placements.parts_of(number)
    if mesh is None:
        return _on_one(devices[0])
    if devices:
        grid = np.array(devices, object).reshape(mesh.axis_sizes)
        mesh = Mesh(grid, mesh.axis_names, mesh.axis_types)
    return NamedSharding(mesh, PartitionSpec(*spec, unreduced={*unreduced}, reduced={*reduced}))


def sharding_at(number: int) -> Sharding:
    """The sharding of a result with this placement, which may be none."""
    if number:
        return numbered_sharding(number)
    return _on_one(numbered(_core.default_device_number()))


def check_fits(sharding: Sharding, shape: Sequence[Any]) -> None:
    """Raise unless an array of this shape can be divided so. A named size always can."""
    if isinstance(sharding, NamedSharding):
        _check_rank(sharding, shape)
        if not all(type(size) is int for size in shape):
            shape = [size if type(size) is int else 0 for size in shape]
        sharding.shard_shape(shape)


def _check_rank(sharding: NamedSharding, shape: Sequence[Any]) -> None:
    if len(sharding.spec) > len(shape):
        sharding.check_compatible_aval(shape)


def _where_even(sharding: NamedSharding, shape: Sequence[Any]) -> NamedSharding:
    """The sharding, without the mesh axes that would leave unequal parts."""
    _check_rank(sharding, shape)

    def even(part: Any, size: Any) -> Any:
        names = names_in(part)
        while type(size) is int and size % math.prod(map(sharding.mesh.shape.__getitem__, names)):
            part = names = names[:-1]
        return part

    return sharding.update(spec=sharding.spec.update(map(even, sharding.spec, shape)))


def _is_moot(sharding: Any) -> bool:
    """A spec needs no mesh if it divides nothing, or while there is one device."""
    if not isinstance(sharding, PartitionSpec) or not current_mesh().empty:
        return False
    return device_count() == 1 or not any(map(names_in, sharding))


def constrain(x: Array, sharding: Any, *, is_hint: bool = False) -> Array:
    """`x`, which may be traced, with a sharding as `to_sharding` takes it, or with none for None.

    An axis that the sharding cannot divide evenly is an error, but under a hint it stays whole.
    """
    if sharding is None:
        return _core.constrain(x, 0, []) if _core.uses_placements() else x
    if _is_moot(sharding):
        return x
    sharding, open_axes = to_sharding(sharding), []
    if isinstance(sharding, NamedSharding):
        if is_hint:
            sharding = _where_even(sharding, x.shape)
        check_fits(sharding, x.shape)
        open_axes = [
            axis for axis, part in enumerate(sharding.spec) if part is PartitionSpec.UNCONSTRAINED
        ]
        if sharding.mesh.empty:
            return x  # That of a type which is on no mesh.
    number = number_of(sharding)
    if isinstance(x, Value) and sharding.memory_kind and sharding.num_devices == 1:
        x = place(x, get_device(sharding))
    return _core.constrain(x, number, open_axes, is_hint)


def laid_out(x: Array, out_sharding: Any) -> Array:
    """Honour an `out_sharding=` argument."""
    if out_sharding is None:
        return x
    sharding = without_layout(out_sharding)
    if isinstance(sharding, NamedSharding):
        sharding = sharding.update(spec=_spelled_out(sharding.spec, x.ndim, sharding.mesh))
    elif isinstance(sharding, PartitionSpec):
        sharding = _spelled_out(sharding, x.ndim, current_mesh())
    elif not isinstance(sharding, Sharding):
        raise TypeError(f"expected a sharding or a PartitionSpec, but got {sharding!r}.")
    return constrain(x, sharding)


def _spelled_out(spec: PartitionSpec, ndim: int, mesh: AnyMesh) -> PartitionSpec:
    """Without idle entries past the last axis. On an explicit mesh, with one for each axis."""
    if all(part is None for part in spec[ndim:]):
        spec = spec.update(spec[:ndim])
    return spec + (None,) * (ndim - len(spec)) if mesh.explicit_axes else spec


def advise(x: Array, sharding: Any) -> Array:
    """`with_sharding_constraint`. A spec for automatic axes leaves the explicit ones alone."""
    if _is_moot(sharding):
        return x
    wanted, typed = to_sharding(sharding), typed_sharding(x.aval)
    if typed and isinstance(wanted, NamedSharding) and wanted.mesh.auto_axes:
        _check_rank(wanted, x.shape)
        is_same_mesh = typed.mesh == wanted.mesh.abstract_mesh
        if is_same_mesh and wanted.replicated_axes >= {*typed.mesh.explicit_axes}:
            pairs = zip(typed.spec, _spelled_out(wanted.spec, x.ndim, typed.mesh), strict=True)
            wanted = wanted.update(
                spec=[new if old is None else names_in(old) + names_in(new) for old, new in pairs]
            )
    return constrain(x, wanted, is_hint=not _core.Context().is_eager)


def held_to(x: Any, sharding: Any) -> Any:
    """An argument or a result of `jit`, for which None leaves the sharding open."""
    return x if sharding is None or isinstance(x, _core.RefBase) else constrain(x, sharding)


def spread_shardings(shardings: PyTree, tree: PyTree, name: str) -> list[Any]:
    """For each leaf of `tree`, what its prefix `shardings` says."""
    try:
        return pytrees.spread_prefix(shardings, tree, lambda x: x is None)
    except ValueError as error:
        raise ValueError(
            f"{name} has the structure {pytrees.structure(shardings)}, which is no prefix of "
            f"{pytrees.structure(tree)}.\nFix: give one sharding for all arrays, or one for each."
        ) from error


def map_shardings(
    apply: Callable[[Array, Any], Array], tree: PyTree, shardings: PyTree, name: str
) -> PyTree:
    """`apply` to each leaf of `tree` for which its prefix `shardings` has more than None."""
    leaves, treedef = _core.flatten(tree)
    pairs = zip(leaves, spread_shardings(shardings, tree, name), strict=True)
    return treedef.unflatten(
        x if wanted is None else apply(_core.operand(x, name), wanted) for x, wanted in pairs
    )


def foreseen(ty: ShapedArray, sharding: Any) -> int:
    """The placement of an argument of this type that is `held_to` the sharding."""
    if sharding is None or _is_moot(sharding):
        return ty._placement
    return number_of(to_sharding(sharding))


def argument_shardings(placements: Sequence[int]) -> list[Sharding]:
    """Where arguments go. Those that are on no mesh are replicated over that of the others."""
    home = next(filter(None, map(_named, placements)), None)
    spare = home.update(spec=()) if home else sharding_at(0)
    return [numbered_sharding(number) if number else spare for number in placements]


def result_shardings(program: _core.Program, placements: Sequence[int]) -> list[Sharding]:
    """Where the results would be, for inputs with these placements."""
    return list(map(sharding_at, _core.foresee_placements(program, placements)))


def recast(x: Array, mesh: AnyMesh) -> Array:
    """`x` divided as it is, on a mesh whose axes have other types."""
    explicit = [
        [name for name in names_in(part) if name in mesh.explicit_axes]
        for part in sharding_of_type(x.aval).spec
    ]
    number = number_of(NamedSharding(mesh, PartitionSpec(*explicit)))
    return _core.constrain(x, number, list(range(x.ndim)))


def _named(number: int) -> NamedSharding | None:
    sharding = numbered_sharding(number) if number else None
    return sharding if isinstance(sharding, NamedSharding) else None


def named_sharding_of(x: Array) -> NamedSharding | None:
    """All that is known of how `x` lies on a mesh. Under `jit` that is its explicit axes."""
    return _named(x.aval._placement)


def spec_of(x: Array) -> PartitionSpec | None:
    """The spec of `named_sharding_of(x)`."""
    return None if (sharding := named_sharding_of(x)) is None else sharding.spec


def typed_sharding(ty: ShapedArray) -> NamedSharding | None:
    """The sharding that a type shows, if it is on a mesh that has an explicit axis."""
    return sharding_of_type(ty) if ty._typed_placement else None


def sharding_of_type(ty: ShapedArray) -> NamedSharding:
    """How arrays of this type are divided along the explicit axes of their mesh."""
    typed, known = _named(ty._typed_placement), _named(ty._placement)
    spec = typed.spec if typed else PartitionSpec()
    mesh = get_abstract_mesh()
    if ty._placement and not known:
        mesh = NO_MESH.abstract_mesh
    elif known and not (mesh.manual_axes and mesh.shape == known.mesh.shape):
        mesh = known.mesh.abstract_mesh
    spec += (None,) * (ty.ndim - len(spec))
    return cast(NamedSharding, hooks.sharding.NamedSharding(mesh, spec))


def placement_of_type(sharding: Any, shape: Sequence[Any]) -> int:
    """The placement of a type that is described as having `sharding`."""
    if not isinstance(sharding, NamedSharding | PartitionSpec):
        return 0
    named = to_sharding(sharding)
    assert isinstance(named, NamedSharding)
    # A type whose shape is changed keeps the sharding that it had, as far as that fits.
    named = named.update(spec=named.spec.update(named.spec[: len(shape)]))
    return number_of(_where_even(named, shape))


def _sharding(x: Array) -> Sharding:
    if number := x.aval._placement:
        return numbered_sharding(number)
    return _on_one(memory_of(x))


def sharding(x: Array) -> Sharding:
    """How this array is laid out over devices."""
    is_unknown = isinstance(x, Symbol) and not isinstance(x._primal, Value)
    if is_unknown and device_count() > 1:
        raise AttributeError(
            f"the traced array {x.aval} has no `sharding` yet.\n"
            "Fix: use typeof(x).sharding for its explicit axes, or debug.inspect_array_sharding."
        )
    return _sharding(x)


def sharding_like(x: Any, shape: Any) -> Sharding | None:
    """Where an array belongs that is modelled on `x`. It has `shape`, or that of `x` for None."""
    if isinstance(x, Value) and not x.committed:
        return None
    named = named_sharding_of(x) if isinstance(x, Array) else getattr(x, "sharding", None)
    if not isinstance(named, NamedSharding):
        return _sharding(x) if isinstance(x, Value) else None
    is_alike = shape is None or (isinstance(shape, Sequence) and tuple(shape) == x.shape)
    return named if is_alike else None


def _devices_of(x: Array) -> Sequence[Device]:
    own = _sharding(x)
    return own._device_assignment if own.memory_kind else [memory_of(x)]


def device(x: Array) -> Any:
    """The device that holds this array, or its sharding if several do."""
    if not x.aval._placement:
        return memory_of(x)
    first, *others = _devices_of(x)
    return _sharding(x) if others else first


def devices(x: Array) -> set[Device]:
    """The devices that hold a part of this array."""
    return set(_devices_of(x))


def summands(sharding: Sharding) -> list[tuple[int, ...]]:
    """For each device in order, which term it holds of an array that is unreduced."""
    if not isinstance(sharding, NamedSharding):
        return [()]
    names = [name for name in sharding.mesh.axis_names if name in sharding.spec.unreduced]
    return [tuple(place[name] for name in names) for place in sharding._places()]


def addressable_shards(x: Array) -> list[Shard]:
    """Each device's part of this array."""
    own = _sharding(x)
    if not isinstance(own, NamedSharding) or not isinstance(x, Value):
        return [hooks.shard(_devices_of(x)[0], (slice(None),) * x.ndim, 0, x)]
    shards, parts = [], {}
    copies: dict[Hashable, int] = {}
    indices = own.devices_indices_map(x.shape).items()
    for (holder, index), *key in zip(indices, own._positions(x.ndim), summands(own), strict=True):
        position, term = key
        if position not in parts:
            parts[position] = x[index]
        # The first term of a sum is all of it.
        part = zeros_of(parts[position].aval) if any(term) else parts[position]
        copies[position] = replica = copies.get(position, -1) + 1
        shards.append(hooks.shard(holder, index, replica, place(part, holder)))
    return shards


def addressable_data(x: Array, index: int) -> Array:
    """The part of this array that is on its device number `index`."""
    return addressable_shards(x)[index].data


def on_device_size_in_bytes(x: Array) -> Any:
    """The bytes that all devices would hold of this array, with each copy counted."""
    own = _sharding(x)
    return own.num_devices * math.prod(own.shard_shape(x.shape)) * x.dtype.itemsize
