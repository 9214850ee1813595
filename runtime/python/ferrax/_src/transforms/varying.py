"""What a type says of how a value differs between the devices of a `shard_map`."""

import dataclasses
from collections.abc import Hashable, Set
from typing import Any

from ferrax._core import ShapedArray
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
