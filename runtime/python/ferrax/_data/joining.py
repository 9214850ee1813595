"""Gives the pieces of a table one schema and one coding of its categories."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from ferrax._data.schema import FeatureType, Labels, Schema, check_count, in_order, translate
from ferrax._data.storage import Columns, Sparse, as_columns, stack
from ferrax._data.table import Table


def _wider(a: FeatureType, b: FeatureType) -> FeatureType:
    return a if a == b else "int" if {a, b} == {"i", "int"} else "float"


def _is_void(piece: Table, position: int) -> bool:
    """Whether a column has no values, and so says nothing of its type."""
    if not isinstance(piece._store, Columns) or piece._labels.get(position):
        return False
    values = piece._store.column(position)
    return bool(np.isnan(values[:1]).all() and np.isnan(values).all())


class Survey:
    """What is known of some pieces. It starts with one, and absorbs the surveys of others."""

    def __init__(self, piece: Table) -> None:
        self.rows = len(piece)
        self.beside = None if piece._beside is None else Survey(piece._beside)
        self._first, self._is_sparse = piece._schema, piece.is_sparse
        self._usual_type = piece._schema.usual_type
        self._types = dict(piece._schema.other_types)
        # The source's own order holds until two pieces disagree.
        self._labels: dict[int, Labels | set[Any]] = dict(piece._labels)
        columns = range(piece.shape[1]) if isinstance(piece._store, Columns) else ()
        self._void = {position for position in columns if _is_void(piece, position)}

    @staticmethod
    def of(pieces: Iterable[Table]) -> "Survey":
        surveys = map(Survey, pieces)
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

    def _type(self, position: int) -> FeatureType:
        return self._types.get(position, self._usual_type)

    def absorb(self, other: "Survey") -> None:
        self._check(other._first, other._is_sparse, other.beside)
        self.rows += other.rows
        if self.beside and other.beside:
            self.beside.absorb(other.beside)
        for position in {*self._types, *other._types, *self._void} - other._void:
            if position in self._void:
                self._types[position] = other._type(position)
                self._labels.pop(position, None)
                if position in other._labels:
                    self._labels[position] = other._labels[position]
            else:
                self._widen(other, position)
        self._void &= other._void
        self._usual_type = _wider(self._usual_type, other._usual_type)

    def _widen(self, other: "Survey", position: int) -> None:
        old, new = self._type(position), other._type(position)
        known, labels = self._labels.get(position), other._labels.get(position)
        subject, key = self._first.subject(position), self._first.key(position)
        if (old == "c") != (new == "c") or (known is None) != (labels is None):
            raise ValueError(
                f"{subject} holds categories in one part and numbers in another.\n"
                f'Fix: in files, pass feature_types={{{key!r}: "c"}}, or name the words that mean '
                "a gap in missing=."
            )
        self._types[position] = _wider(old, new)
        if known is not None and labels is not None and known != labels:
            self._labels[position] = known = known if isinstance(known, set) else set(known)
            known.update(labels)
            check_count(len(known), subject)

    @cached_property
    def schema(self) -> Schema:
        """The schema of all pieces, once the last has been added."""

        def settled(labels: Labels | set[Any]) -> Labels:
            if isinstance(labels, tuple):
                return labels
            # One file's labels may all look like numbers, and another's not.
            has_text = any(isinstance(label, str) for label in labels)
            return in_order(set(map(str, labels)) if has_text else labels)

        labels = {position: settled(labels) for position, labels in self._labels.items()}
        return replace(
            self._first, usual_type=self._usual_type, other_types=self._types, labels=labels
        )

    @cached_property
    def _codes(self) -> dict[int, dict[Any, int]]:
        return {
            position: {label: code for code, label in enumerate(labels)}
            for position, labels in self.schema.labels.items()
        }

    def conform(self, piece: Table) -> Table:
        self._check(piece._schema, piece.is_sparse, piece._beside)
        store, schema = piece._store, self.schema
        if piece._labels != schema.labels and not isinstance(store, Sparse):
            columns = as_columns(store)
            for position in {*piece._labels, *schema.labels}:
                if not _is_void(piece, position):
                    columns[position] = translate(
                        columns[position], self._recoding(piece, position)
                    )
            store = Columns(columns, len(piece))
        beside = piece._beside
        if self.beside and beside is not None:
            beside = self.beside.conform(beside)
        return Table(store, schema, beside)

    def _recoding(self, piece: Table, position: int) -> list[Any]:
        codes, labels = self._codes.get(position, {}), piece._labels.get(position, [None])
        new_codes = [codes.get(label, codes.get(str(label))) for label in labels]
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


def joined(pieces: Sequence[Table]) -> Table:
    if len(pieces) == 1:
        return pieces[0]
    survey = Survey.of(pieces)
    return stacked([survey.conform(piece) for piece in pieces])
