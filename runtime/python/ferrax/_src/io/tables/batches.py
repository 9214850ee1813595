"""Tables a batch at a time, from sources of any size."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ferrax._src.base import html
from ferrax._src.base.types import FeatureNames, FeatureTypes
from ferrax._src.io.tables.joining import PieceSummary, joined, stacked
from ferrax._src.io.tables.like import Like
from ferrax._src.io.tables.options import ReadOptions
from ferrax._src.io.tables.progress import Progress
from ferrax._src.io.tables.schema import FeatureType, Key, Labels, Schema
from ferrax._src.io.tables.sources import Files, is_files, is_parts, pieces_in_memory, table
from ferrax._src.io.tables.table import Table
from ferrax._src.naming import stored

# An array may be a memory map, of which only this much is converted at a time.
_PIECE_CELLS = 1 << 20


class Batches:
    """The rows of a source as Tables with one schema. Each loop over it starts from the top.

    `ferrax.data.batches` makes one.
    """

    def __init__(
        self, pieces: Callable[[], Iterator[Table]], survey: PieceSummary, size: int
    ) -> None:
        self._pieces, self._survey, self._size = pieces, survey, size

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The first release's surveys have no time zones, and its readers gave other types.
        if not hasattr(self._survey, "_zones"):
            del self._survey

    @cached_property
    def _survey(self) -> PieceSummary:
        return PieceSummary.of(self._pieces())

    @property
    def shape(self) -> tuple[int, int]:
        """How many rows and columns the whole source has."""
        return self._survey.rows, self._survey.schema.width

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names that every batch has."""
        return self._survey.schema.names

    @property
    def feature_types(self) -> tuple[FeatureType, ...]:
        """The types that every batch has."""
        return self._survey.schema.types

    @property
    def categories(self) -> dict[Key, Labels]:
        """The labels that every batch has: those of the whole source."""
        return dict(self._survey.schema.categories)

    @property
    def label_categories(self) -> Labels | None:
        """What the codes in each batch's `label` stand for, if it is a category."""
        _, beside = self._schemas
        return None if beside is None else beside.labels.get(0)

    @property
    def _schemas(self) -> tuple[Schema, Schema | None]:
        beside = self._survey.beside
        return self._survey.schema, None if beside is None else beside.schema

    def __len__(self) -> int:
        return -(-self._survey.rows // self._size)

    def __iter__(self) -> Iterator[Table]:
        waiting: list[Table] = []
        rows, room = 0, self._size
        for piece in map(self._survey.conform, self._pieces()):
            start, rows = 0, rows + len(piece)
            while len(piece) - start >= room:
                yield stacked([*waiting, piece[start : start + room]])
                start, room, waiting = start + room, self._size, []
            if start < len(piece):
                waiting.append(piece[start:])
                room -= len(piece) - start
        if rows != self._survey.rows:
            raise ValueError(
                f"the source gave {self._survey.rows:,} rows on its first pass, and now {rows:,}.\n"
                "Fix: make it start from the top each time."
            )
        if waiting:
            yield stacked(waiting)

    def __repr__(self) -> str:
        rows, columns = html.plural(self.shape[0], "row"), html.plural(self.shape[1], "column")
        return f"Batches: {len(self):,} of up to {self._size:,} · {rows} · {columns}"


@stored
def _from_parts(parts: Iterable[Any], options: ReadOptions) -> Iterator[Table]:
    for part in parts:
        if is_files(part):
            yield from Files(part, options, progress=False).survey(whole=True)[1]
        else:
            yield from pieces_in_memory(part, options)


@stored
def _from_data_iter(source: Any, options: ReadOptions) -> Iterator[Table]:
    """From an object with the `next(callback)` and `reset()` of XGBoost's `DataIter`."""
    given: list[Table] = []

    def receive(data: Any, label: Any = None, **schema: Any) -> None:
        if unknown := set(schema) - {"feature_names", "feature_types"}:
            raise TypeError(f"a batch holds data and a label, but got {min(unknown)}=.")
        piece = joined(list(pieces_in_memory(data, replace(options, **schema))))
        if label is not None:
            column = label if np.ndim(label) == 2 or hasattr(label, "to_frame") else np.c_[label]
            beside = table(column, label=0)._beside
            if beside is None or len(beside) != len(piece) or np.size(label) != len(piece):
                raise ValueError(f"got {np.size(label)} labels for a batch of {len(piece)} rows.")
            piece = Table(piece._store, piece._schema, beside)
        given.append(piece)

    source.reset()
    while source.next(receive):
        if not given:
            raise ValueError("next() returned true without giving its callback a batch.")
        yield from given
        given.clear()


@stored
def _from_array(array: Any, options: ReadOptions) -> Iterator[Table]:
    step = max(1, _PIECE_CELLS // max(1, math.prod(array.shape[1:])))
    starts = range(0, max(1, len(array)), step)
    return _from_parts((array[start : start + step] for start in starts), options)


@stored
def _from_function(source: Callable[[], Iterable[Any]], options: ReadOptions) -> Iterator[Table]:
    return _from_parts(source(), options)


def _restartable(source: Any, options: ReadOptions) -> Callable[[], Iterator[Table]]:
    if hasattr(source, "next") and hasattr(source, "reset"):
        return partial(_from_data_iter, source, options)
    if callable(source):
        return partial(_from_function, source, options)
    if hasattr(source, "__next__") or hasattr(source, "read_next_batch"):
        raise TypeError(
            f"batches reads its source more than once, which a {type(source).__name__} does not "
            "allow.\nFix: pass a function that starts it afresh, such as the generator function."
        )
    if isinstance(source, Batches):
        return partial(_from_parts, source, options)
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return partial(_from_array, source, options)
    is_rows = isinstance(source, list | tuple) and not is_parts(source)
    is_rows = is_rows and not (source and np.ndim(source[0]) == 2)
    is_one = is_rows or any(hasattr(source, name) for name in ("shape", "__arrow_c_stream__"))
    if is_one or isinstance(source, Mapping) or not isinstance(source, Iterable):
        return list(pieces_in_memory(source, options)).__iter__
    return partial(_from_parts, source, options)


def batches(
    source: Any,
    batch_size: int,
    *,
    feature_names: FeatureNames | None = None,
    feature_types: FeatureTypes | Mapping[Any, str] | None = None,
    missing: float | str | Sequence[float | str] | None = math.nan,
    label: Key | None = None,
    columns: Sequence[Key] | None = None,
    drop: Sequence[Key] | None = None,
    like: Table | Batches | None = None,
    progress: bool = True,
    **file_options: Any,
) -> Batches:
    """Stream a source as Tables of `batch_size` rows, of which the last may be shorter.

    The source is anything that `table` takes, with the same options; or a collection of such
    things; or a function that returns an iterable of them; or an XGBoost `DataIter`. It is read
    once now, holding little of it at a time, to find the types and categories of all its rows.

    >>> stream = batches(np.arange(10).reshape(5, 2), 2, label=1)
    >>> [batch.label.tolist() for batch in stream]
    [[1, 3], [5, 7], [9]]
    """
    if (size := operator.index(batch_size)) < 1:
        raise ValueError(f"batch_size must be positive, not {batch_size}.")
    model = Like.of(like)
    options = ReadOptions(
        feature_names, feature_types, missing, label, columns, drop, model, file_options
    )
    if is_files(source):
        files = Files(source, options, progress)
        survey, _ = files.survey(whole=False)
        with files.placed():
            return _following(files.pieces, survey, model, size)
    pieces = _restartable(source, options)
    with Progress("Surveying batches", 0, enabled=progress) as bar:
        survey = PieceSummary.of(bar.track(((piece, 0) for piece in pieces()), 0, 0))
    return _following(pieces, survey, model, size)


@stored
def _in_coding(
    like: Like, pieces: Callable[[], Iterator[Table]], survey: PieceSummary
) -> Iterator[Table]:
    return (like.follow(survey.conform(piece)) for piece in pieces())


def _following(
    pieces: Callable[[], Iterator[Table]], survey: PieceSummary, like: Like | None, size: int
) -> Batches:
    if like is None:
        return Batches(pieces, survey, size)
    followed = partial(_in_coding, like, pieces, survey)
    # Another pass finds any unseen label now, and not in the middle of a loop.
    return Batches(followed, PieceSummary.of(followed()), size)
