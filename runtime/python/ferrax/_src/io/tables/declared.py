"""Gives columns the types that the user has declared."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ferrax._src.io.tables import times
from ferrax._src.io.tables.labels import truth
from ferrax._src.io.tables.schema import FeatureType, Schema, translate
from ferrax._src.io.tables.storage import Columns, Host, Sparse, Store, as_columns


def as_declared(
    store: Store, schema: Schema, types: Mapping[int, FeatureType], subject: Callable[[int], str]
) -> tuple[Store, Schema]:
    for at, kind in types.items():
        own = "c" if at in schema.labels else schema.type(at)
        if own != kind and (at in schema.labels or "time" in (own, kind)):
            store, schema = _converted(store, schema, at, kind, subject(at))
    coded = [at for at, kind in types.items() if kind == "c" and at not in schema.labels]
    _check_codes(store, coded, subject)
    return store, replace(schema, other_types={**schema.other_types, **types})


def _converted(
    store: Store, schema: Schema, at: int, kind: FeatureType, subject: str
) -> tuple[Store, Schema]:
    """With a column of labels or times as another declared type, or of nothing as times."""
    values = store.column(at)
    labels, zones = dict(schema.labels), dict(schema.zones)
    own = labels.pop(at, None)
    if isinstance(store, Sparse):
        raise ValueError(f"{subject} is sparse, so it cannot hold times.")
    if values.dtype.kind == "M" and kind == "c":
        zones.pop(at, None)
        found, codes = np.unique(values, return_inverse=True)
        labels[at] = tuple(times.text(found[~np.isnan(found)]))
        values = np.where(np.isnan(values), np.nan, codes).astype(np.float32)
    elif values.dtype.kind == "M" and kind != "i":
        zones.pop(at, None)
        values = times.seconds(values)
    elif own is not None and kind == "i" and None not in (truths := list(map(truth, own))):
        values = translate(values, np.array(truths))
    elif kind == "time" and (own is not None or np.isnan(values).all()):
        moments = np.append(_iso_times(own or (), subject), np.datetime64("NaT", "s"))
        values = moments[np.nan_to_num(values, nan=-1).astype(np.intp)]
    elif own is None or not np.isnan(values).all():
        held = "categories" if own is not None else "numbers" if kind == "time" else "times"
        raise ValueError(f"{subject} holds {held}, not {kind!r}.")
    columns = as_columns(store)
    columns[at] = values
    return Columns(columns, store.shape[0]), replace(schema, labels=labels, zones=zones)


def _iso_times(labels: Sequence[Any], subject: str) -> Host:
    try:
        if any(datetime.datetime.fromisoformat(label).tzinfo for label in labels):
            raise ValueError("it has a time zone")
        # NumPy keeps nanoseconds, but would take any number for a year.
        return times.exact(
            np.array([label if "-" in label else "?" for label in labels], "M8"), subject
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{subject} holds text that is not like 2024-01-31 10:00: {error}.\n"
            "Fix: convert it to times first."
        ) from None


def _check_codes(store: Store, positions: list[int], subject: Callable[[int], str]) -> None:
    if isinstance(store, Sparse) and positions:
        # Looking at each column would take a pass over all entries.
        entries = np.isin(store.indices, positions) & _has_fraction(store.data)
        positions = store.indices[entries][:1].tolist()
    for position in positions:
        codes = store.column(position)
        if len(wrong := codes[_has_fraction(codes)]):
            raise ValueError(
                f'{subject(position)} has the type "c", so it holds codes, but one is {wrong[0]}.'
            )


def _has_fraction(values: Host) -> Host:
    return np.asarray(np.floor(values) < values)
