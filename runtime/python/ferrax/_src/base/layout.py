"""The order of an array's axes in memory. Asking for one changes nothing: the compiler chooses."""

import dataclasses
import enum
from typing import Any, ClassVar

from ferrax._src.base.sharding import Sharding
from ferrax._src.naming import stored


@stored
class _AutoLayout(enum.Enum):
    AUTO = enum.auto()

    def __repr__(self) -> str:
        return self.name


@dataclasses.dataclass(frozen=True)
class Layout:
    """The axes, from the one whose steps are the longest to the one whose steps are shortest."""

    AUTO: ClassVar = _AutoLayout.AUTO

    major_to_minor: tuple[int, ...]
    tiling: tuple[tuple[int, ...], ...] | None = None
    sub_byte_element_size_in_bits: int = 0

    def __post_init__(self) -> None:
        tiling = None if self.tiling is None else tuple(map(tuple, self.tiling))
        vars(self).update(major_to_minor=tuple(self.major_to_minor), tiling=tiling)

    def update(self, **changes: Any) -> "Layout":
        """A copy with some fields replaced."""
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class Format:
    """A layout and a sharding. Wherever a sharding is taken, this stands for its own."""

    layout: Layout | _AutoLayout | None = None
    sharding: Sharding | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.layout, Layout | _AutoLayout | None):
            raise TypeError(f"expected a Layout, Layout.AUTO or None, but got {self.layout!r}.")
        if not isinstance(self.sharding, Sharding | None):
            raise TypeError(f"expected a Sharding or None, but got {self.sharding!r}.")
        if isinstance(self.layout, Layout) and self.sharding is None:
            raise ValueError("a Format with a Layout needs a sharding too.")

    @classmethod
    def _row_major(cls, ndim: int, sharding: Sharding) -> "Format":
        return cls(Layout(tuple(range(ndim)), ()), sharding)
