"""Checking a table against the columns that a model was trained on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrax import _core
from ferrax._core import Array
from ferrax._src.io.tables.labels import codes_among, truth
from ferrax._src.io.tables.schema import Labels, listed

if TYPE_CHECKING:
    from ferrax._src.io.tables.table import Table

_CUT_LABELS = (
    "XGBoost 3.1 to 3.3 cut pandas labels that are not ASCII in the wrong places, because they "
    "count characters as bytes"
)
_RETRAIN = "train with ferrax.trees.train or from an Arrow table"


def to_table(x: Any, types: Mapping[int, str] | None = None) -> "Table":
    from ferrax._src.io.tables.sources import table

    return table(x, feature_types=types)


@dataclass(frozen=True)
class ForestSchema:
    width: int
    names: tuple[str, ...] | None
    types: tuple[str, ...] | None
    # By position. None stands for labels that were damaged when the model was saved.
    labels: Mapping[int, Labels | None]

    @staticmethod
    def of_forest(forest: _core.Forest) -> "ForestSchema":
        names, types, labels = forest.schema()
        kept = {at: None if found is None else tuple(found) for at, found in labels.items()}
        return ForestSchema(forest.sizes()[0], tuple(names) or None, tuple(types) or None, kept)

    def key(self, position: int) -> str | int:
        return self.names[position] if self.names else position

    def garbled(self, position: int) -> str:
        return (
            f"the model's labels for column {self.key(position)!r} are damaged: they are not "
            f"distinct, valid UTF-8. {_CUT_LABELS}.\n"
            f"Fix: pass an array that holds the codes of training, or {_RETRAIN}."
        )

    def encode(self, x: Any) -> Array:
        """A table as a float32 matrix, with this schema's codes for its categories."""
        return self.conform(to_table(x)).values

    def conform(self, table: "Table") -> "Table":
        """The table with this schema's codes. It must have the same columns."""
        self.check_columns(table)
        times = (at for at, kind in table._schema.other_types.items() if kind == "time")
        pairs = [(at, at) for at in {*self.labels, *table._labels, *times}]
        table = self.retyped(table, pairs)
        wanted = self.codings(table, pairs)
        return (table.recode(wanted) if wanted else table)._for_trees()

    def retyped(self, table: "Table", pairs: Iterable[tuple[int, int]]) -> "Table":
        """With labels where a file could not show that it has labels, and the reverse."""
        for at, own in pairs:
            known, labels = self.labels.get(own), table._labels.get(at)
            if table._schema.type(at) == "time":
                table = self._with_times(table, at, own)
            elif known and labels is None:
                table = table._as_labels(at, known)
            elif labels and self.types and self.types[own] == "i":
                table = table if None in map(truth, labels) else to_table(table, {at: "i"})
        return table

    def _with_times(self, table: "Table", at: int, own: int) -> "Table":
        """Times stay where the model had floats, and become the labels that spell them."""
        kind = self.types[own] if self.types else "float"
        if kind in ("float", "q") or np.isnan(table._store.column(at)).all():
            return table
        if known := self.labels.get(own):
            spelled = to_table(table, {at: "c"})
            if set(spelled._labels[at]) <= set(known):
                return spelled
        key = self.key(own)
        held, fix = "integers, in a unit that it does not record", "convert them as for training"
        if kind == "c":
            held, fix = "categories", f'read them with like= or feature_types={{{key!r}: "c"}}'
        raise ValueError(f"column {key!r} holds times, but the model had {held}.\nFix: {fix}.")

    def codings(self, table: "Table", pairs: Iterable[tuple[int, int]]) -> dict[Any, Labels]:
        """The labels that the table's categories must follow, by position.

        Each pair is a column's position in the table, and in this schema.
        """
        wanted = {}
        for at, own in pairs:
            if at in table._labels:
                wanted[at] = self._labels_for(table, at, own)
            elif own in self.labels:
                _check_unlabelled(table, at)
        return wanted

    def check_columns(self, table: "Table") -> None:
        given, names = table.feature_names, self.names
        if given is None or names is None or given == names:
            if table.shape[1] == self.width:
                return
            raise ValueError(
                f"the model takes {self.width} columns, but got {table.shape[1]}.\n"
                "Fix: pass the columns that it was trained on, in that order."
            )
        given_set, known_set = set(given), set(names)
        causes = []
        if absent := [name for name in names if name not in given_set]:
            causes.append(f"it lacks {listed(absent)}")
        if extra := [name for name in given if name not in known_set]:
            causes.append(f"it has the unknown {listed(extra)}")
        if not causes:
            at = next(at for at, name in enumerate(names) if given[at] != name)
            causes.append(f"their order differs, with {given[at]!r} where {names[at]!r} belongs")
        fix = "add or rename them, then select" if absent else "select"
        raise ValueError(
            f"the table's columns are not the model's: {'; '.join(causes)}.\n"
            f"Fix: {fix} them with x[list(forest.feature_names)]."
        )

    def _labels_for(self, table: "Table", at: int, own: int) -> Labels:
        """This schema's labels for a column, then those of the table that no row uses."""
        column, labels = f"column {self.key(own)!r}", table._labels[at]
        if self.types and self.types[own] != "c" and own not in self.labels:
            raise ValueError(
                f"{column} holds categories ({listed(labels, 3)}), but the model has it as a "
                "number.\nFix: convert it to numbers; missing=[...] reads stray text as gaps."
            )
        if own not in self.labels:
            raise ValueError(
                f"the model has no labels for the categories of {column}, so it is not known which "
                "codes they had in training.\nFix: pass ferrax.data.table(x).recode({column: "
                "labels of training}).values, or give ferrax.trees.train a table with labels."
            )
        if (known := self.labels[own]) is None:
            raise ValueError(self.garbled(own))
        if labels == known:
            return known
        found = zip(labels, codes_among(labels, known), strict=True)
        if not (unseen := {label for label, code in found if code is None}):
            return known
        codes = np.asarray(table.select(at))
        used = {labels[int(code)] for code in np.unique(codes[~np.isnan(codes)])}
        # After a label that was cut short, the model's are out of step, whichever rows there are.
        if refused := (unseen & used) | _cut_short(unseen, known):
            may_be_cut = not "".join(map(str, known)).isascii()
            raise ValueError(
                f"{column} has the unseen category {listed([x for x in labels if x in refused])}. "
                f"The model knows {listed(known)}."
                + (f" If those look wrong: {_CUT_LABELS}." if may_be_cut else "")
                + "\nFix: read unseen labels as gaps, with ferrax.data.table(x, missing=[...])."
            )
        return (*known, *(label for label in labels if label in unseen))


def _cut_short(labels: set[Any], known: Labels) -> set[Any]:
    """Those of `labels` that are among `known` with only as many bytes as they have characters."""
    stored = {label.encode() for label in known if isinstance(label, str)}
    texts = (label for label in labels if isinstance(label, str))
    return {text for text in texts if text.encode()[: len(text)] in stored}


def _check_unlabelled(table: "Table", position: int) -> None:
    """Plain arrays hold codes, but the numbers in a named column could as well be labels."""
    if table.feature_names is None or table.feature_types[position] == "c":
        return
    # A column of nothing but gaps has no type to speak of.
    if np.isnan(table._store.column(position)).all():
        return
    name = table.feature_names[position]
    raise ValueError(
        f"column {name!r} holds numbers, but the model has it as a category with labels.\n"
        'Fix: if they are labels, use .astype("category") in pandas, or read the file with the '
        'feature type "c". If they are the model\'s codes, pass a plain array.'
    )
