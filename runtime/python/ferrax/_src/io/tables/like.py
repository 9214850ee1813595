"""`like=`: reading a source in the coding of another table."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from ferrax._src.io.tables.schema import FeatureType, Key, Schema, listed
from ferrax._src.io.tables.table import Table
from ferrax._src.naming import stored


class HasSchemas(Protocol):
    """A Table or Batches."""

    @property
    def _schemas(self) -> tuple[Schema, Schema | None]: ...


@stored
@dataclass(frozen=True)
class Like:
    features: Schema
    label: Schema | None

    @staticmethod
    def of(model: Any) -> "Like | None":
        if model is None:
            return None
        if not hasattr(model, "_schemas"):
            raise TypeError(f"like= takes a Table or Batches, not a {type(model).__name__}.")
        return Like(*model._schemas)

    def keys(self, source: Schema) -> tuple[list[Key] | None, Key | None]:
        """Which of a source's columns are the features, and which the label, if that is known."""
        names, (label, position) = self.features.names, self.features.origin.get("label", (None, 0))
        if names is None or source.names is None:
            has_label = label is not None and source.width == self.features.origin["width"]
            return None, position if has_label else None
        if absent := [name for name in names if name not in source.names]:
            raise ValueError(
                f"the table given as like= has the column {listed(absent)}, but this source has "
                f"only {listed(source.names)}.\nFix: rename its columns with feature_names=."
            )
        return list(names), label if label in source.names else None

    def column(self, at: int, is_label: bool) -> tuple[Schema, int]:
        """Where the counterpart of a chosen column is."""
        return (self.label or Schema(1), 0) if is_label else (self.features, at)

    def declared(self, chosen: Schema, has_label: bool) -> dict[int, FeatureType]:
        width, names = chosen.width, self.features.names
        if names and chosen.names and chosen.names[: width - has_label] != names:
            raise ValueError("like= gives the columns, so no other option can change them.")
        if width - has_label != self.features.width:
            raise ValueError(
                f"the table given as like= has {self.features.width} columns, but this source has "
                f"{width - has_label}.\nFix: choose them with columns=, drop= or label=."
            )
        types = _read_as(self.features)
        if has_label and self.label is not None:
            types[width - 1] = _read_as(self.label).get(0, self.label.type(0))
        return types

    def follow(self, table: Table) -> Table:
        """A table that was read with these declared types, in this coding."""
        beside = table._beside
        if beside is not None and self.label is not None and beside.shape[1] == 1:
            label = self.label.select(np.arange(1))
            beside = _followed(beside, label, table.feature_names is not None)
        features = _followed(table, self.features, table.feature_names is not None)
        return Table(features._store, features._schema, beside)


def _read_as(schema: Schema) -> dict[int, FeatureType]:
    # A sparse table may have too many columns to list.
    positions = range(schema.width) if schema.width <= 1 << 16 else schema.other_types
    types = {at: schema.type(at) for at in positions}
    return types | {at: "int" for at in types if types[at] == "c" and at not in schema.labels}


def _followed(table: Table, schema: Schema, is_named: bool) -> Table:
    own = table._schema
    for at in own.zones.keys() ^ schema.zones.keys():
        if not np.isnan(table._store.column(at)).all():
            raise ValueError(
                f"{schema.subject(at)} has a time zone in only one of this source and the table "
                "given as like=.\nFix: give both a zone, or neither."
            )
    for at in schema.labels.keys() - own.labels.keys():
        codes = table._store.column(at)
        # A plain array holds codes, and a named column holds labels.
        if is_named:
            table = table._numbered(at)
        elif len(wrong := codes[(codes < 0) | (codes >= len(schema.labels[at]))]):
            raise ValueError(f"{schema.subject(at)} holds {wrong[0]}, which is none of its codes.")
    recoded = table._recoded({at: schema.labels[at] for at in table._labels})
    return Table(recoded._store, replace(schema, names=schema.names or own.names))
