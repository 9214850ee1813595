"""The options that all sources share, and how they apply to what a source has read."""

import math
import numbers
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ferrax._src.io.tables.declared import as_declared
from ferrax._src.io.tables.like import Like
from ferrax._src.io.tables.schema import (
    TYPES,
    FeatureType,
    Key,
    Schema,
    distinct,
    listed,
    translate,
)
from ferrax._src.io.tables.storage import (
    Columns,
    Host,
    Matrix,
    Sparse,
    Store,
    as_columns,
    with_gaps,
)
from ferrax._src.io.tables.table import Table
from ferrax._src.naming import stored

SHEET_OPTIONS = (
    *("header", "skip_lines", "blank_rows", "totals", "width"),
    *("decimal", "date_order", "default_missing", "fold_labels"),
)
CSV_OPTIONS = ("encoding", "delimiter", "quoting", *SHEET_OPTIONS)
FILE_OPTIONS = ("format", "sheet", *CSV_OPTIONS)


@dataclass(frozen=True)
class Choice:
    """Which of a source's columns to read, with the label last, and what the user calls them."""

    positions: Host | None
    """None for all of them."""
    width: int
    names: tuple[str, ...] | None
    declared: Mapping[int, FeatureType]
    """By position among the chosen."""
    has_label: bool
    origin: Mapping[str, Any]

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.width) if self.positions is None else self.positions.tolist())

    def key(self, at: int) -> Key:
        if self.names is not None:
            return self.names[at]
        return at if self.positions is None else int(self.positions[at])

    def subject(self, at: int) -> str:
        return f"column {self.key(at)!r}"

    def is_label(self, at: int) -> bool:
        return self.has_label and at == self.width - 1


@stored
@dataclass(frozen=True)
class ReadOptions:
    feature_names: Sequence[str] | None = None
    feature_types: Sequence[str] | Mapping[Any, str] | None = None
    missing: Any = math.nan
    label: Key | None = None
    columns: Sequence[Key] | None = None
    drop: Sequence[Key] | None = None
    like: Like | None = None
    file: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Each is gone through several times.
        for name in ("feature_names", "feature_types", "missing", "columns", "drop"):
            if isinstance(value := getattr(self, name), Iterator):
                object.__setattr__(self, name, list(value))
        if isinstance(lines := self.file.get("skip_lines"), Iterator):
            object.__setattr__(self, "file", {**self.file, "skip_lines": list(lines)})
        if unknown := [name for name in self.file if name not in FILE_OPTIONS]:
            known = ", ".join([*list(self.__dataclass_fields__)[:-1], *FILE_OPTIONS])
            raise TypeError(f"there is no option {unknown[0]!r}. There are: {known}.")

    def allow(self, source: str, *names: str) -> None:
        """Refuse the file options that would have no effect on this source."""
        if idle := [name for name in self.file if name not in names]:
            raise TypeError(f"the option {idle[0]!r} does not apply to {source}.")

    @cached_property
    def gaps(self) -> tuple[list[Any], list[str]]:
        """The numbers and the words that stand for a missing value."""
        marks = [] if self.missing is None else as_list(self.missing)
        marks += [] if self.like is None else self.like.features.origin.get("missing", [])
        marks = [mark.item() if hasattr(mark, "item") else mark for mark in marks]
        if wrong := [mark for mark in marks if not isinstance(mark, str | numbers.Real)]:
            raise TypeError(f"missing= takes numbers and strings, not {wrong[0]!r}.")
        words = [mark for mark in marks if isinstance(mark, str)]
        return [mark for mark in marks if not isinstance(mark, str) and mark == mark], words

    @property
    def folds_labels(self) -> bool:
        usual = self.like is not None and "fold_labels" in self.like.features.origin
        return bool(self.file.get("fold_labels", usual))

    def source(self, width: int, names: Sequence[str] | None, index: Sequence[int] = ()) -> Schema:
        """A source's columns, under the names that the options use."""
        if self.feature_names is None:
            return Schema(width, None if names is None else distinct(names))
        given = _strings(self.feature_names, "feature_names")
        if len(given) == width - len(index) and names is not None:
            given = [*distinct([*given, *names[: len(index)]])[len(given) :], *given]
        if len(given) != width:
            raise ValueError(f"got {len(given)} feature_names for {width} columns.")
        if repeated := [name for name, count in Counter(given).items() if count > 1]:
            raise ValueError(f"feature_names must be unique, but {listed(repeated)} repeats.")
        return Schema(width, tuple(given))

    def choose(self, width: int, names: Sequence[str] | None, index: Sequence[int] = ()) -> Choice:
        """The first columns may be an `index`, which is left out unless an option asks for it."""
        source, columns, label = self.source(width, names, index), self.columns, self.label
        if self.like is not None:
            own_columns, own_label = self.like.keys(source)
            columns = own_columns if columns is None else columns
            label = own_label if label is None else label
        dropped = source.positions(as_list(self.drop)).tolist()
        if columns is None and len(as_list(self.feature_names)) != width:
            typed = self.feature_types if isinstance(self.feature_types, Mapping) else ()
            dropped += set(index) - set(map(source.position, typed))
        positions = None
        if columns is not None or dropped or label is not None:
            kept = np.arange(width) if columns is None else source.positions(as_list(columns))
            last = source.positions(as_list(label))
            positions = np.append(kept[~np.isin(kept, [*dropped, *last])], last)
        chosen = source if positions is None else source.select(positions)
        has_label = label is not None
        declared = self._declared(source, positions, has_label)
        if self.like is not None:
            given, declared = declared, self.like.declared(chosen, has_label)
            if other := [at for at, kind in given.items() if declared.get(at, kind) != kind]:
                raise ValueError(f"{chosen.subject(other[0])} has another type in like=.")
        origin = self._origin(source, label)
        return Choice(positions, chosen.width, chosen.names, declared, has_label, origin)

    def _origin(self, source: Schema, label: Key | None) -> dict[str, Any]:
        origin: dict[str, Any] = {}
        if any(self.gaps):
            origin["missing"] = [*self.gaps[0], *self.gaps[1]]
        if self.folds_labels:
            origin["fold_labels"] = True
        if label is not None:
            at = source.position(label)
            origin |= {"label": (source.key(at), at), "width": source.width}
        return origin

    def _declared(
        self, source: Schema, positions: Host | None, has_label: bool
    ) -> dict[int, FeatureType]:
        if (types := self.feature_types) is None:
            return {}
        chosen = range(source.width) if positions is None else positions.tolist()
        features = chosen[: len(chosen) - has_label]
        by_position: dict[int, Any]
        if isinstance(types, Mapping):
            by_position = {source.position(key): kind for key, kind in types.items()}
        elif len(kinds := _strings(types, "feature_types")) == len(features):
            by_position = dict(zip(features, kinds, strict=True))
        elif len(kinds) == source.width:
            by_position = dict(enumerate(kinds))
        else:
            raise ValueError(f"got {len(kinds)} feature_types for {len(features)} columns.")
        if wrong := [kind for kind in by_position.values() if kind not in TYPES]:
            raise ValueError(f"{wrong[0]!r} is not a feature type. There are: {', '.join(TYPES)}.")
        if positions is None:
            return by_position
        return {at: by_position[old] for at, old in enumerate(chosen) if old in by_position}

    def finish(self, choice: Choice, store: Store, found: Schema) -> Table:
        """The table of the chosen columns, which a source read as `store` and `found`."""
        schema = replace(found, names=choice.names, origin={**found.origin, **choice.origin})
        if any(self.gaps):
            store, schema = self._with_gaps(store, schema, choice)
        store, schema = as_declared(store, schema, choice.declared, choice.subject)
        whole = Table(store, schema)
        if not choice.has_label:
            return whole
        last = np.array([schema.width - 1])
        label = Columns([store.column(schema.width - 1)], len(whole))
        beside = Table(label, replace(schema.select(last), names=("label",), origin={}))
        features = whole._columns(np.arange(schema.width - 1))
        return Table(features._store, features._schema, beside)

    def _with_gaps(self, store: Store, schema: Schema, choice: Choice) -> tuple[Store, Schema]:
        marks, words = self.gaps

        def marked(values: Host, subject: str) -> Host:
            gaps = np.zeros(values.shape, bool)
            with np.errstate(over="ignore"):
                for mark in marks:
                    gaps |= values == mark
            return with_gaps(values, gaps, subject)

        if isinstance(store, Sparse):
            data = marked(store.data, "the table")
            if choice.has_label:
                data = np.where(store.indices == store.width - 1, store.data, data)
            return replace(store, data=data), schema
        if isinstance(store, Matrix) and not choice.has_label:
            return Matrix(marked(store.array, "the table")), schema
        # Among words, a number is a word too.
        out = {*marks, *words, *(str(int(mark) if mark % 1 == 0 else mark) for mark in marks)}
        columns, labels = as_columns(store), dict(schema.labels)
        for position, values in enumerate(columns):
            # A label of 0 is a class, even where a feature of 0 is a gap.
            is_label = choice.is_label(position)
            if values.dtype.kind == "M":
                continue
            if (old := labels.get(position)) is None:
                columns[position] = values if is_label else marked(values, choice.subject(position))
            elif not (unwanted := set(words) if is_label else out).isdisjoint(old):
                kept = np.array([label not in unwanted for label in old])
                columns[position] = translate(values, np.where(kept, kept.cumsum() - 1, np.nan))
                labels[position] = tuple(label for label in old if label not in unwanted)
        return Columns(columns, store.shape[0]), replace(schema, labels=labels)


def as_list(items: Any) -> list[Any]:
    if items is None:
        return []
    is_one = isinstance(items, str) or not isinstance(items, Iterable)
    return [items] if is_one or getattr(items, "ndim", 1) == 0 else list(items)


def _strings(items: Any, option: str) -> list[str]:
    if isinstance(items, str | set | Mapping) or not isinstance(items, Iterable):
        raise TypeError(f"{option} takes a string for each column, not a {type(items).__name__}.")
    strings = list(items)
    if wrong := [item for item in strings if not isinstance(item, str)]:
        raise TypeError(f"{option} must be strings, but one is {wrong[0]!r}.")
    return [str(item) for item in strings]
