"""`pmap`: `vmap`'s arguments, on a compiled `shard_map` over a row of devices."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.array.placement import constrain
from ferrax._src.base import devices as _devices
from ferrax._src.base import meshes
from ferrax._src.base.partition_spec import PartitionSpec
from ferrax._src.base.sites import Subject, here, name_of
from ferrax._src.base.types import PyTree
from ferrax._src.parallel.blocks import labelled
from ferrax._src.transforms.jit import Positions, jit
from ferrax._src.transforms.staging import as_tuple, check_callable, fix_arguments, look_like
from ferrax._src.transforms.vmap import Mapping, axis_key


class _OverDevices(Mapping):
    """One call's devices."""

    transformation = "pmap"
    takes_first = True

    def __init__(self, name: Hashable, devices: Sequence[_devices.Device]) -> None:
        self.name, self.devices = name, devices

    def run(
        self,
        subject: Subject,
        function: Callable[[list[Array]], list[Array]],
        arguments: list[tuple[Array, bool]],
        size: int,
    ) -> list[tuple[Array, bool]]:
        if not 0 < size <= len(self.devices):
            raise ValueError(
                f"{here()}pmap of `{subject.name}` needs {size} devices, but has "
                f"{len(self.devices)}.\nFix: use vmap or, {_devices.how_to_get(max(size, 1))}"
            )
        mesh = meshes.Mesh(self.devices[:size], (self.name,))

        def on_device(blocks: list[Array]) -> tuple[list[Array], list[bool]]:
            with meshes.with_axis_type(mesh, [self.name], meshes.AxisType.Manual):
                results = function(blocks)
            return results, [True] * len(results)

        plain = [(constrain(array, None), is_mapped) for array, is_mapped in arguments]
        stacked = _core.shard_map(subject, on_device, plain, size, axis_key(self.name), False)
        return [(labelled(array, mesh, PartitionSpec(self.name)), True) for array in stacked]


def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable | None = None,
    *,
    in_axes: PyTree = 0,
    out_axes: PyTree = 0,
    static_broadcasted_argnums: Positions = (),
    devices: Sequence[_devices.Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: Positions = (),
) -> Callable[..., Any]:
    """Compile `fun` and run it once on each device, on slices of the arguments as in `vmap`.

    The mapped axis can be no longer than the number of devices. Where `out_axes` is None, the
    result is the first device's.

    >>> pmap(lambda x: lax.pmean(x, "i"), "i")(jnp.ones((fx.device_count(), 2)))
    Array([[1., 1.]], dtype=float32)
    """
    check_callable(fun, "pmap")
    if devices is not None and not len(devices):
        raise ValueError("pmap needs at least one device, or None for all of them.")
    in_axes = _OverDevices.checked_axes(in_axes, out_axes)
    static = as_tuple(static_broadcasted_argnums)
    name = "pmap axis" if axis_name is None else axis_name

    def mapped(*args: Any, **kwargs: Any) -> Any:
        axes = list(in_axes) if isinstance(in_axes, tuple) else [in_axes] * len(args)
        if len(axes) != len(args) or any(not -len(args) <= i < len(args) for i in static):
            raise ValueError(
                f"{here()}pmap of `{name_of(fun)}` got {len(args)} positional arguments, but has "
                f"in_axes={in_axes} and static_broadcasted_argnums={static}."
            )
        free = [i for i in range(len(args)) if i not in static and i - len(args) not in static]

        def call(*values: Any, **named: Any) -> Any:
            return fix_arguments(fun, args, named, free)(*values)

        over = _OverDevices(name, _devices.devices(backend) if devices is None else [*devices])
        own_axes, own_args = tuple(axes[i] for i in free), tuple(args[i] for i in free)
        function = look_like(call, fun) if static else fun
        return over.call(function, own_axes, out_axes, axis_size, own_args, kwargs)

    return jit(look_like(mapped, fun), static_argnums=static, donate_argnums=donate_argnums)
