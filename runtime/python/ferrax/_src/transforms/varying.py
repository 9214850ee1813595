"""What a type says of how a value differs between the devices of a `shard_map`."""

import dataclasses
from collections.abc import Hashable, Set
from typing import Any

from ferrax import _core
from ferrax._core import Array, ShapedArray, Symbol
from ferrax._src.transforms.primitives.batching import axis_name


@dataclasses.dataclass(frozen=True, kw_only=True)
class ManualAxisType:
    """The mesh axes along which a value inside `shard_map` may differ between devices.

    A value that `lax.pcast` has made unreduced or reduced counts as varying.
    """

    varying: Set[Hashable] = frozenset()
    unreduced: Set[Hashable] = frozenset()
    reduced: Set[Hashable] = frozenset()

    def __post_init__(self) -> None:
        for kind, names in vars(self).items():
            object.__setattr__(self, kind, frozenset(names))
        if self.varying & (self.unreduced | self.reduced):
            raise ValueError(f"an axis that varies is neither unreduced nor reduced: {self}.")

    @property
    def empty(self) -> bool:
        """Whether all devices have the same."""
        return not (self.varying or self.unreduced or self.reduced)

    def invarying(self, mesh: Any) -> frozenset[Hashable]:
        """The manual axes of `mesh` along which all devices have the same."""
        return frozenset(mesh.manual_axes) - self.varying - self.unreduced - self.reduced

    def update(self, **changes: Any) -> "ManualAxisType":
        """A copy with other axes."""
        return dataclasses.replace(self, **changes)


def manual_axis_type(ty: ShapedArray) -> ManualAxisType:
    return ManualAxisType(varying={*map(axis_name, ty._varying)})


def varied_like(x: Array, model: object) -> Array:
    """`x`, varying wherever an array or a type does too."""
    ty = model.aval if isinstance(model, Symbol) else model
    for key in ty._varying if isinstance(ty, ShapedArray) else ():
        if key not in x.aval._varying:
            x = _core.bind("pvary", x, axis=key)
    return x
