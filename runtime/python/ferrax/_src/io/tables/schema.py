"""What a table says of its columns: names, types, and the labels of categories."""

import difflib
import operator
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from ferrax._src.io.tables.storage import Host
from ferrax._src.naming import stored

FeatureType: TypeAlias = Literal["int", "float", "i", "q", "c", "time"]
Labels: TypeAlias = tuple[Any, ...]
Key: TypeAlias = str | int

TYPES = ("int", "float", "i", "q", "c", "time")
# Codes are float32, as in XGBoost.
MOST_CATEGORIES = 2**24
_BY_POSITION = ("other_types", "labels", "zones", "habits", "guessed")


def type_of(dtype: np.dtype[Any]) -> FeatureType:
    return "i" if dtype.kind == "b" else "int" if dtype.kind in "iu" else "float"


def listed(items: Sequence[Any], most: int = 8) -> str:
    shown = ", ".join(repr(item)[:60] for item in items[:most])
    return shown + f" and {len(items) - most:,} more" * (len(items) > most)


def distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Numbers the repeats of a name, as pandas does: a, a.1, a.2."""
    taken, counts, result = set(names), Counter[str](), []
    for name in names:
        new = name
        while counts[name] and new in taken:
            new = f"{name}.{counts[name]}"
            counts[name] += new in taken
        counts[name] += 1
        taken.add(new)
        result.append(new)
    return tuple(result)


@stored
@dataclass(frozen=True)
class Schema:
    """Nothing here grows with the width unless it must, since sparse tables can be very wide."""

    width: int
    names: tuple[str, ...] | None = None
    usual_type: FeatureType = "float"
    other_types: Mapping[int, FeatureType] = field(default_factory=dict)
    labels: Mapping[int, Labels] = field(default_factory=dict)
    zones: Mapping[int, str] = field(default_factory=dict)
    habits: Mapping[int, str] = field(default_factory=dict)
    """The decimal mark or the order of dates that a column of a text file has shown."""
    origin: Mapping[str, Any] = field(default_factory=dict)
    """What `like=` repeats: "missing", "fold_labels", and the "label" among a "width"."""
    guessed: Mapping[int, bool] = field(default_factory=dict)
    """Text with no declared type, which may yet prove to be yes and no. Only pieces have any."""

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

        def moved(by_position: Mapping[int, Any]) -> dict[int, Any]:
            new = np.flatnonzero(np.isin(positions, list(by_position))).tolist()
            return {at: by_position[int(positions[at])] for at in new}

        kept: dict[str, Any] = {name: moved(getattr(self, name)) for name in _BY_POSITION}
        return replace(self, width=len(positions), names=names, **kept)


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


def numbered(values: Host, gaps: Any, subject: str) -> tuple[Host, Labels]:
    """Codes and sorted labels for numbers that are labels."""
    present = ~gaps & (values == values)
    found, inverse = np.unique(values[present], return_inverse=True)
    check_count(len(found), subject)
    codes = np.full(len(values), np.nan, np.float32)
    codes[present] = inverse
    return codes, tuple(int(label) if label % 1 == 0 else label for label in found.tolist())
