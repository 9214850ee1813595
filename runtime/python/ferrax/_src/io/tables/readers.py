"""A reader for each format of file. Each can go through its file any number of times."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ferrax import _core
from ferrax._src.array.arrow import host
from ferrax._src.io.tables import arrow, dialect
from ferrax._src.io.tables.files import File
from ferrax._src.io.tables.folders import Partition
from ferrax._src.io.tables.labels import composed, folded
from ferrax._src.io.tables.memory import Column, assemble
from ferrax._src.io.tables.options import CSV_OPTIONS, SHEET_OPTIONS, ReadOptions
from ferrax._src.io.tables.progress import Step
from ferrax._src.io.tables.schema import Schema, in_order
from ferrax._src.io.tables.storage import Columns, Sparse
from ferrax._src.io.tables.table import Table
from ferrax._src.naming import stored

# The header is looked for in this many lines, or else characters.
_SAMPLE_LINES, _SAMPLE_SIZE = 20, 64 << 20
# The columns' types, the totals and the blank rows may each call for another pass or two.
_MOST_MISREADINGS = 6


class Misread(Exception):
    """The end of a file has shown that it must be read differently. The next pass will."""


class Reader:
    is_text = False

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options = file, options

    def steps(self, whole: bool) -> Iterator[Step]:
        """The file in pieces. With `whole` they need not be small."""
        with self.file.blamed():
            yield from self._steps(whole)

    def _steps(self, whole: bool) -> Iterator[Step]:
        raise NotImplementedError


def reader_for(file: File, options: ReadOptions, partition: Partition) -> Reader:
    with file.blamed():
        found = file.format(options)
        if found == "xlsx":
            options.allow("Excel workbooks", "format", "sheet", *SHEET_OPTIONS)
            return _Delimited(file.sheet(options), options, found, partition)
        if found in ("csv", "tsv"):
            options.allow("CSV files", "format", *CSV_OPTIONS)
            return _Delimited(file, options, found, partition)
        if found != "libsvm":
            return _Arrow(file, options, found, partition)
        if partition:
            raise ValueError("its folder names columns, which a LIBSVM file cannot take.")
        return _Libsvm(file, options)


@stored
class _Arrow(Reader):
    _partition: Partition = {}  # noqa: RUF012 (pickles of the first release have none)

    def __init__(self, file: File, options: ReadOptions, found: str, partition: Partition) -> None:
        super().__init__(file, options)
        options.allow("Parquet and Arrow files", "format")
        self._format, self._partition = found, partition

    def _steps(self, whole: bool) -> Iterator[Step]:
        reader = _core.ArrowReader(self.file.path_or_contents(), self._format)
        for piece in arrow.pieces(reader, self.options, self._partition):
            yield piece, reader.progress


@stored
class _Libsvm(Reader):
    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        options.allow("LIBSVM files", "format", "encoding", "width")
        if options.label is not None:
            raise ValueError("a LIBSVM file has its own label, so label= does not apply.")
        self._width = dialect.count(options, "width")
        if self._width is None and options.feature_names is not None:
            self._width = len(options.feature_names)
        if self._width is None and options.like and not (options.columns or options.drop):
            self._width = options.like.features.width

    def _steps(self, whole: bool) -> Iterator[Step]:
        reader = _core.LibsvmReader(self._width)
        needs_width = self._width is None and not whole
        for text, is_last, share in self.file.text(self.options):
            reader.feed(text, is_last)
            parts = reader.take() if is_last or not whole else None
            width = reader.width if self._width is None else self._width
            yield self._table(parts, width) if parts and not needs_width else None, share
        if needs_width:
            self._width = reader.width
            raise Misread

    def _table(self, parts: list[Any], width: int) -> Table:
        values, indices, starts, labels, queries = map(host, parts)
        store, choice = Sparse(values, indices, starts, width), self.options.choose(width, None)
        store = store if choice.positions is None else store.columns(choice.positions)
        features = self.options.finish(choice, store, Schema(choice.width))
        beside = Schema(1, ("label",))
        if len(queries):
            beside = Schema(2, ("label", "qid"), other_types={1: "int"})
        columns = Columns([labels, queries][: beside.width], len(labels))
        return Table(features._store, features._schema, Table(columns, beside))


class _Delimited(Reader):
    is_text = True

    def __init__(self, file: File, options: ReadOptions, found: str, partition: Partition) -> None:
        syntax, start = dialect.of_file(options), ""
        for text, is_last, _ in file.text(options):
            start += text + "\n" * is_last
            if start.count("\n") > _SAMPLE_LINES + syntax["skip_first"]:
                break
            if len(start) > _SAMPLE_SIZE:
                break
        if "\0" in start[:3]:
            raise ValueError(
                'it is not text.\nFix: name its encoding, such as encoding="utf-16-le" or "utf-32".'
            )
        if found == "xlsx" or (found == "tsv" and syntax["delimiter"] is None and "\t" in start):
            syntax["delimiter"] = ord("\t")
        layout = _core.DelimitedLayout(start, syntax | {"had_crlf": file.has_crlf})
        names = layout.names and list(map(composed, layout.names))
        self._added = {key: value for key, value in partition.items() if key not in (names or ())}
        self._width = layout.width
        source = layout.width + len(self._added), names and [*names, *self._added], layout.index
        self._choice = choice = options.choose(*source)
        columns = dialect.of_columns(options, choice, options.source(*source))
        self._chosen = [at for at, old in enumerate(choice) if old < layout.width]
        self._plan = layout.reader([columns[at] for at in self._chosen], start)
        self._misreadings = 0
        # The reader itself applies the words.
        super().__init__(file, replace(options, missing=options.gaps[0]))

    def _steps(self, whole: bool) -> Iterator[Step]:
        reader = self._plan.again()
        for text, is_last, share in self.file.text(self.options):
            reader.feed(text, is_last)
            if not is_last:
                yield None if whole else self._table(reader), share
        if not reader.settle():
            self._plan, self._misreadings = reader.again(), self._misreadings + 1
            if self._misreadings > _MOST_MISREADINGS:
                raise ValueError("it keeps changing while it is read.")
            raise Misread
        yield self._table(reader), 1

    def _table(self, reader: _core.DelimitedReader) -> Table:
        (rows, raws), choice = reader.take(), self._choice
        columns = [
            self._respelled(arrow.column(raw, choice, at, in_file=True))._replace(habit=habit)
            for raw, at, habit in zip(raws, self._chosen, reader.habits(), strict=True)
        ]
        columns = arrow.with_partition(columns, rows, choice, self._width, self._added)
        return assemble(columns, rows, choice, self.options)

    def _respelled(self, column: Column) -> Column:
        """Gives one spelling to labels that look the same."""
        labels = column.labels
        if not labels or not isinstance(labels[0], str):
            return column
        if self.options.folds_labels:
            spelled = list(map(folded, labels))
        elif composed(text := "\n".join(labels)) == text:
            return column
        else:
            spelled = list(map(composed, labels))
        new = arrow.relabelled(column.values, spelled, in_order)
        return column._replace(values=new.values, labels=new.labels)
