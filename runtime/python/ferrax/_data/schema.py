"""What a table says of its columns: names, types, and the labels of categories."""

import difflib
import operator
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from ferrax._data.storage import Host

FeatureType: TypeAlias = Literal["int", "float", "i", "q", "c"]
Labels: TypeAlias = tuple[Any, ...]
Key: TypeAlias = str | int

TYPES = ("int", "float", "i", "q", "c")
# Codes are float32, as in XGBoost.
MOST_CATEGORIES = 2**24


def type_of(dtype: np.dtype[Any]) -> FeatureType:
    return "i" if dtype.kind == "b" else "int" if dtype.kind in "iu" else "float"


def listed(items: Sequence[Any], most: int = 8) -> str:
    shown = ", ".join(repr(item)[:60] for item in items[:most])
    return shown + f" and {len(items) - most:,} more" * (len(items) > most)


def check_names(names: Sequence[str]) -> None:
    fix = "Fix: give other names with feature_names=."
    for name in names:
        if "[" in name or "]" in name or "<" in name:
            raise ValueError(f"a column's name cannot hold [, ] or <, but one is {name!r}.\n{fix}")
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"column names must be unique, but {listed(repeated)} repeats.\n{fix}")


@dataclass(frozen=True)
class Schema:
    """Nothing here grows with the width unless it must, since sparse tables can be very wide."""

    width: int
    names: tuple[str, ...] | None = None
    usual_type: FeatureType = "float"
    other_types: Mapping[int, FeatureType] = field(default_factory=dict)
    labels: Mapping[int, Labels] = field(default_factory=dict)

    @cached_property
    def types(self) -> tuple[FeatureType, ...]:
        types = [self.usual_type] * self.width
        for position, kind in self.other_types.items():
            types[position] = kind
        return tuple(types)

    @cached_property
    def categories(self) -> dict[Key, Labels]:
        return {self.key(position): self.labels[position] for position in sorted(self.labels)}

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names or ())}

    def type(self, position: int) -> FeatureType:
        return self.other_types.get(position, self.usual_type)

    def key(self, position: int) -> Key:
        return position if self.names is None else self.names[position]

    def subject(self, position: int) -> str:
        return f"column {self.key(position)!r}"

    def position(self, key: Key) -> int:
        """Where the column with this name or position is."""
        if isinstance(key, str):
            if key in self._positions:
                return self._positions[key]
            if self.names is None:
                raise KeyError(f"there is no column {key!r}: these columns have only positions.")
            near = difflib.get_close_matches(key, self.names, 1)
            hint = f"Did you mean {near[0]!r}?" if near else f"There are {listed(self.names)}."
            raise KeyError(f"there is no column {key!r}. {hint}")
        if isinstance(key, bool | np.bool_) or not hasattr(key, "__index__"):
            raise TypeError(f"a column is chosen by name or position, not by {key!r}.")
        if not -self.width <= (position := operator.index(key)) < self.width:
            raise IndexError(f"there is no column {position} among {self.width}.")
        return position % self.width

    def positions(self, keys: Iterable[Key]) -> Host:
        positions = [self.position(key) for key in keys]
        if repeated := [self.key(at) for at, count in Counter(positions).items() if count > 1]:
            raise ValueError(f"column {repeated[0]!r} is chosen twice.")
        return np.array(positions, np.intp)

    def select(self, positions: Host) -> "Schema":
        names = None if self.names is None else tuple(self.names[at] for at in positions)
        moved = np.flatnonzero(np.isin(positions, list(self.other_types)))
        pairs = list(zip(moved.tolist(), positions[moved].tolist(), strict=True))
        types = {new: self.other_types[old] for new, old in pairs}
        labels = {new: self.labels[old] for new, old in pairs if old in self.labels}
        return Schema(len(positions), names, self.usual_type, types, labels)


def in_order(labels: Iterable[Any]) -> Labels:
    return tuple(sorted(labels, key=lambda label: (isinstance(label, str), label)))


def check_count(labels: int, subject: str) -> None:
    if labels > MOST_CATEGORIES:
        raise ValueError(
            f"{subject} has over {MOST_CATEGORIES:,} categories.\nFix: leave it out with drop=."
        )


def translate(codes: Host, new_codes: Sequence[float] | Host) -> Host:
    """Code k becomes `new_codes[k]`, and a gap or a negative code becomes NaN."""
    if codes.dtype.kind == "f":
        codes = np.where(np.isnan(codes), -1, codes)
    return np.append(np.asarray(new_codes, np.float32), np.float32("nan"))[codes.astype(np.intp)]


def encode(cells: Sequence[Any], subject: str) -> tuple[Host, Labels]:
    """Codes and sorted labels for cells among which None is a gap."""
    labels = in_order(set(cells) - {None})
    check_count(len(labels), subject)
    codes = {None: np.nan} | {label: code for code, label in enumerate(labels)}
    return np.array([codes[cell] for cell in cells], np.float32), labels
