"""`PartitionSpec`."""

import enum
from collections.abc import Hashable, Iterable, Iterator, Set
from typing import Any, Self

from ferrax._src.naming import stored


@stored
class _Unconstrained(enum.Enum):
    UNCONSTRAINED = enum.auto()

    def __repr__(self) -> str:
        return self.name


def _simplified(part: Any) -> Any:
    if not isinstance(part, tuple | list):
        return part
    return tuple(part) if len(part) > 1 else next(iter(part), None)


class PartitionSpec:
    """For each axis of an array, the mesh axes that it is divided along, or None.

    It reads like a tuple but is none, since libraries take any tuple for a container.
    """

    _partitions: tuple[Any, ...]
    UNCONSTRAINED = _Unconstrained.UNCONSTRAINED
    reduced = unreduced = frozenset[Hashable]()

    # Pickles call only `__new__`.
    def __new__(
        cls,
        *partitions: Any,
        unreduced: Set[Hashable] = unreduced,
        reduced: Set[Hashable] = reduced,
    ) -> Self:
        if unreduced or reduced:
            raise NotImplementedError("PartitionSpec does not support unreduced or reduced axes.")
        spec = super().__new__(cls)
        spec._partitions = tuple(map(_simplified, partitions))
        return spec

    @property
    def partitions(self) -> tuple[Any, ...]:
        """The entries, as a tuple."""
        return self._partitions

    def update(self, partitions: Iterable[Any] | None = None) -> Self:
        """A copy with other entries."""
        return type(self)(*(self if partitions is None else partitions))

    def index(self, value: Any) -> int:
        """The first axis whose entry is `value`."""
        return self._partitions.index(_simplified(value))

    def count(self, value: Any) -> int:
        """How many axes have the entry `value`."""
        return self._partitions.count(_simplified(value))

    def __len__(self) -> int:
        return len(self._partitions)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._partitions)

    def __getitem__(self, index: int | slice) -> Any:
        return self._partitions[index]

    def __add__(self, other: object) -> Self:
        if not isinstance(other, PartitionSpec | tuple):
            return NotImplemented
        return type(self)(*self, *other)

    def __radd__(self, other: object) -> Self:
        return type(self)(*other, *self) if isinstance(other, tuple) else NotImplemented

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartitionSpec | tuple) and self._partitions == tuple(other)

    def __hash__(self) -> int:
        return hash(self._partitions)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._partitions

    def __repr__(self) -> str:
        return f"P{self._partitions!r}"


class Released(PartitionSpec, tuple[Any, ...]):  # type: ignore[misc]
    """What the first release's pickles name. Protocols 0 and 1 make one with `tuple.__new__`."""

    def __new__(cls, *partitions: Any) -> Any:
        return PartitionSpec(*partitions)

    @property
    def _partitions(self) -> tuple[Any, ...]:  # type: ignore[override]
        return tuple(tuple.__iter__(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return PartitionSpec, self._partitions
