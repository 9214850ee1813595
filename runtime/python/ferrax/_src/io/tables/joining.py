"""Gives the pieces of a table one schema and one coding of its categories."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from ferrax._src.io.tables.labels import (
    are_answers,
    both_answers,
    check_spellings,
    codes_among,
    spelling,
    truth,
)
from ferrax._src.io.tables.schema import (
    FeatureType,
    Key,
    Labels,
    Schema,
    check_count,
    in_order,
    translate,
)
from ferrax._src.io.tables.storage import Columns, Sparse, as_columns, stack
from ferrax._src.io.tables.table import Table
from ferrax._src.naming import stored


class Identifiers(ValueError):
    """One part has labels such as 0150 in a column, and another has only numbers such as 8001."""

    def __init__(self, message: str, key: Key = 0) -> None:
        super().__init__(message)
        self.key = key


def _wider(a: FeatureType, b: FeatureType) -> FeatureType:
    return a if a == b else "int" if {a, b} == {"i", "int"} else "float"


def _is_void(piece: Table, position: int) -> bool:
    """Whether a column has no values, and so says nothing of its type."""
    if not isinstance(piece._store, Columns) or piece._labels.get(position):
        return False
    values = piece._store.column(position)
    return bool(np.isnan(values[:1]).all() and np.isnan(values).all())


def _take_over(own: dict[int, Any], other: dict[int, Any], position: int) -> None:
    own.pop(position, None)
    if position in other:
        own[position] = other[position]


def _times(schema: Schema) -> set[int]:
    return {position for position, kind in schema.other_types.items() if kind == "time"}


@stored
class PieceSummary:
    """What is known of some pieces. It starts with one, and absorbs the surveys of others."""

    def __init__(self, piece: Table, label: Key | None = None) -> None:
        """`label` is the source's name for the label, if that is what `piece` holds."""
        self.rows, self._label = len(piece), label
        key = piece._schema.origin.get("label", ["label"])[0]
        self.beside = None if piece._beside is None else PieceSummary(piece._beside, key)
        self._zones, self._habits = dict(piece._schema.zones), dict(piece._schema.habits)
        self._guessed = set(piece._schema.guessed)
        self._first, self._is_sparse = piece._schema, piece.is_sparse
        self._usual_type = piece._schema.usual_type
        self._types = dict(piece._schema.other_types)
        # The source's own order holds until two pieces disagree.
        self._labels: dict[int, Labels | set[Any]] = dict(piece._labels)
        columns = range(piece.shape[1]) if isinstance(piece._store, Columns) else ()
        self._void = {position for position in columns if _is_void(piece, position)}

    @staticmethod
    def of(pieces: Iterable[Table]) -> "PieceSummary":
        surveys = map(PieceSummary, pieces)
        if (first := next(surveys, None)) is None:
            raise ValueError("the source gave no batches.")
        for survey in surveys:
            first.absorb(survey)
        return first

    def _check(self, schema: Schema, is_sparse: bool, beside: object) -> None:
        first = self._first
        if schema.width != first.width:
            fix = "\nFix: give LIBSVM files one width with width=." * self._is_sparse
            raise ValueError(
                f"widths must agree, but one part has {first.width} columns and a later one has "
                f"{schema.width}.{fix}"
            )
        if schema.names != first.names:
            pairs = zip_longest(first.names or (), schema.names or ())
            old, new = next(pair for pair in pairs if pair[0] != pair[1])
            raise ValueError(
                f"names and their order must agree, but one part has {old!r} where a later one "
                f"has {new!r}.\nFix: order them with columns=, or rename them with feature_names=."
            )
        if is_sparse != self._is_sparse:
            raise ValueError("some parts are sparse and others dense, so zero means two things.")
        if (beside is None) != (self.beside is None):
            raise ValueError("some parts have a label and others have none.")

    def _key(self, position: int) -> Key:
        return self._first.key(position) if self._label is None else self._label

    def _type(self, position: int) -> FeatureType:
        return self._types.get(position, self._usual_type)

    def absorb(self, other: "PieceSummary") -> None:
        self._check(other._first, other._is_sparse, other.beside)
        self.rows += other.rows
        self._habits |= other._habits
        if self.beside and other.beside:
            self.beside.absorb(other.beside)
        for position in {*self._types, *other._types, *self._void} - other._void:
            if position in self._void:
                self._types[position] = other._type(position)
                _take_over(self._labels, other._labels, position)
                _take_over(self._zones, other._zones, position)
                self._guessed = self._guessed - {position} | other._guessed & {position}
            else:
                self._widen(other, position)
        self._void &= other._void
        self._usual_type = _wider(self._usual_type, other._usual_type)

    def _widen(self, other: "PieceSummary", position: int) -> None:
        old, new = self._type(position), other._type(position)
        known, labels = self._labels.get(position), other._labels.get(position)
        key = self._key(position)
        subject = f"column {key!r}"
        if (old == "time") != (new == "time"):
            raise ValueError(f"{subject} holds times in one part, and other things in another.")
        if (position in self._zones) != (position in other._zones):
            raise ValueError(f"{subject} has a time zone in one part, and none in another.")
        if (old == "c") != (new == "c") or (known is None) != (labels is None):
            message = (
                f"{subject} holds categories in one part and numbers in another.\n"
                f'Fix: in files, pass feature_types={{{key!r}: "c"}}, or name the words that mean '
                "a gap in missing=."
            )
            are_digits = all(str(each).isdecimal() for each in known or labels or "?")
            if "int" in (old, new) and are_digits and isinstance(key, str):
                raise Identifiers(message, key)
            raise ValueError(message)
        self._guessed -= {position} - other._guessed
        self._types[position] = _wider(old, new)
        if known is not None and labels is not None and known != labels:
            self._labels[position] = known = known if isinstance(known, set) else set(known)
            known.update(labels)
            check_count(len(known), subject)

    @cached_property
    def _answers(self) -> set[int]:
        """The columns of yes and no."""
        return {position for position in self._guessed if are_answers(self._labels[position])}

    @cached_property
    def schema(self) -> Schema:
        """The schema of all pieces, once the last has been added."""

        def settled(labels: Labels | set[Any]) -> Labels:
            if isinstance(labels, tuple):
                return labels
            # One file's labels may all look like numbers, and another's not.
            if not (texts := {label for label in labels if isinstance(label, str)}):
                return in_order(labels)
            return in_order(texts | set(map(spelling, labels - texts)) - set(map(spelling, texts)))

        labels = {position: settled(labels) for position, labels in self._labels.items()}
        types = dict(self._types)
        for position in self._answers:
            # A label stays a category, in which yes is 1 even if there is no "no".
            if self._label is not None:
                labels[position] = both_answers(labels[position])
            else:
                types[position] = "i"
                del labels[position]
        first = self._first
        details = labels, self._zones, self._habits, first.origin
        return Schema(first.width, first.names, self._usual_type, types, *details)

    def check_spellings(self) -> None:
        for position in sorted(self._guessed - self._answers):
            check_spellings(self.schema.labels[position], self._key(position))
        if self.beside:
            self.beside.check_spellings()

    @cached_property
    def _codes(self) -> dict[int, dict[Any, int]]:
        return {
            position: {label: code for code, label in enumerate(labels)}
            for position, labels in self.schema.labels.items()
        }

    def conform(self, piece: Table) -> Table:
        self._check(piece._schema, piece.is_sparse, piece._beside)
        store, schema = piece._store, self.schema
        coded = {*piece._labels, *schema.labels}
        changed = [at for at in coded if piece._labels.get(at) != schema.labels.get(at)]
        retyped = _times(piece._schema) ^ _times(schema)
        if not all(_is_void(piece, at) for at in retyped):
            raise ValueError("the source has changed: other columns hold times than at first.")
        if (changed or retyped) and not isinstance(store, Sparse):
            columns = as_columns(store)
            for at in changed:
                if not _is_void(piece, at):
                    columns[at] = translate(columns[at], self._recoding(piece, at))
            for at in retyped:
                gap = np.datetime64("NaT", "s") if schema.type(at) == "time" else np.float32("nan")
                columns[at] = np.full(len(piece), gap)
            store = Columns(columns, len(piece))
        beside = piece._beside
        if self.beside and beside is not None:
            beside = self.beside.conform(beside)
        return Table(store, schema, beside)

    def _recoding(self, piece: Table, position: int) -> list[Any]:
        codes, labels = self._codes.get(position, {}), piece._labels.get(position, [None])
        new_codes: list[Any] = [codes.get(label, codes.get(str(label))) for label in labels]
        if position in self._answers:
            new_codes = list(map(truth, labels))
        elif None in new_codes:
            new_codes = codes_among(labels, list(codes))
        if None in new_codes:
            raise ValueError(
                f"the source has changed: {self.schema.subject(position)} holds other categories "
                "than on the first pass."
            )
        return new_codes


def stacked(pieces: Sequence[Table]) -> Table:
    """The rows of tables that have one schema."""
    if len(pieces) == 1:
        return pieces[0]
    besides = [piece._beside for piece in pieces if piece._beside is not None]
    store = stack([piece._store for piece in pieces])
    return Table(store, pieces[0]._schema, stacked(besides) if besides else None)


def joined(pieces: Sequence[Table], survey: PieceSummary | None = None) -> Table:
    if len(pieces) == 1 and not any(each and each.guessed for each in pieces[0]._schemas):
        return pieces[0]
    survey = survey or PieceSummary.of(pieces)
    return stacked([survey.conform(piece) for piece in pieces])
