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
    if any(isinstance(name, tuple | list) for name in part):
        raise ValueError(f"an entry of a spec holds names of mesh axes, but {part!r} is nested.")
    return tuple(part) if len(part) > 1 else next(iter(part), None)


def names_in(part: Any) -> tuple[Hashable, ...]:
    """The mesh axes in one entry of a spec."""
    if part is None or part is _Unconstrained.UNCONSTRAINED:
        return ()
    return part if isinstance(part, tuple) else (part,)


class PartitionSpec:
    """For each axis of an array, the mesh axes that it is divided along, or None.

    It reads like a tuple but is none, since libraries take any tuple for a container. Along
    an `unreduced` mesh axis the devices hold terms of a sum. A `reduced` one is replicated.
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
        spec = super().__new__(cls)
        spec._partitions = tuple(map(_simplified, partitions))
        if not isinstance(unreduced, Set) or not isinstance(reduced, Set):
            raise TypeError(f"unreduced and reduced are sets, but got {unreduced!r}, {reduced!r}.")
        if unreduced or reduced:
            spec.unreduced, spec.reduced = frozenset(unreduced), frozenset(reduced)
            taken = {None, *(name for part in spec for name in names_in(part))}
            if unreduced & reduced or taken & (spec.unreduced | spec.reduced):
                raise ValueError(f"{spec} may reduce only mesh axes that it names nowhere else.")
        return spec

    @property
    def partitions(self) -> tuple[Any, ...]:
        """The entries, as a tuple."""
        return self._partitions

    def update(
        self,
        partitions: Iterable[Any] | None = None,
        unreduced: Set[Hashable] | None = None,
        reduced: Set[Hashable] | None = None,
    ) -> Self:
        """A copy with other entries, or other unreduced or reduced axes."""
        return type(self)(
            *(self if partitions is None else partitions),
            unreduced=self.unreduced if unreduced is None else unreduced,
            reduced=self.reduced if reduced is None else reduced,
        )

    def _sums(self) -> dict[str, frozenset[Hashable]]:
        return {kind: axes for kind in ("unreduced", "reduced") if (axes := getattr(self, kind))}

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
        more = other if isinstance(other, PartitionSpec) else PartitionSpec(*other)
        sums = self.unreduced | more.unreduced, self.reduced | more.reduced
        return self.update((*self, *more), *sums)

    def __radd__(self, other: object) -> Self:
        return self.update((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __eq__(self, other: object) -> bool:
        if isinstance(other, PartitionSpec):
            return self._partitions == other._partitions and self._sums() == other._sums()
        return self._partitions == other and not self._sums()

    def __hash__(self) -> int:
        return hash(self._partitions)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._partitions, self._sums() or None

    def __repr__(self) -> str:
        if not (sums := [f"{kind}={set(axes)}" for kind, axes in self._sums().items()]):
            return f"P{self._partitions!r}"
        return f"P({', '.join([*map(repr, self), *sums])})"


class Released(PartitionSpec, tuple[Any, ...]):  # type: ignore[misc]
    """What the first release's pickles name. Protocols 0 and 1 make one with `tuple.__new__`."""

    def __new__(cls, *partitions: Any) -> Any:
        return PartitionSpec(*partitions)

    @property
    def _partitions(self) -> tuple[Any, ...]:  # type: ignore[override]
        return tuple(tuple.__iter__(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return PartitionSpec, self._partitions
