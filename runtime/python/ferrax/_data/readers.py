"""A reader for each format of file. Each can go through its file any number of times."""

import json
import operator
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ferrax import _core
from ferrax._data import arrow
from ferrax._data.files import File
from ferrax._data.memory import Column, assemble
from ferrax._data.options import CSV_OPTIONS, Options, as_list
from ferrax._data.progress import Step
from ferrax._data.schema import Schema, in_order
from ferrax._data.storage import Columns, Sparse
from ferrax._data.table import Table
from ferrax._sites import warn

# The header is looked for in this many lines, or else characters.
_SAMPLE_LINES, _SAMPLE_SIZE = 20, 64 << 20
# More labels than this are names or prose, in which case matters.
_MOST_CHECKED_LABELS = 1000


class Misread(Exception):
    """The end of a file has shown that it must be read differently. The next pass will."""


class Reader:
    def __init__(self, file: File, options: Options) -> None:
        self.file, self.options = file, options

    def steps(self, whole: bool) -> Iterator[Step]:
        """The file in pieces. With `whole` they need not be small."""
        with self.file.blamed():
            yield from self._steps(whole)

    def _steps(self, whole: bool) -> Iterator[Step]:
        raise NotImplementedError


def reader_for(source: Any, options: Options) -> Reader:
    file = File(source)
    with file.blamed():
        found = file.format(options)
        if found in ("csv", "tsv"):
            return _Delimited(file, options, found)
        return _Libsvm(file, options) if found == "libsvm" else _Arrow(file, options, found)


class _Arrow(Reader):
    def __init__(self, file: File, options: Options, found: str) -> None:
        super().__init__(file, options)
        options.allow("Parquet and Arrow files", "format")
        self._format = found

    def _steps(self, whole: bool) -> Iterator[Step]:
        self.file.check_unchanged()
        reader = _core.ArrowReader(str(self.file.path), self._format)
        for piece in arrow.pieces(reader, self.options, in_file=True):
            yield piece, reader.progress


class _Libsvm(Reader):
    def __init__(self, file: File, options: Options) -> None:
        super().__init__(file, options)
        options.allow("LIBSVM files", "format", "encoding", "width")
        if options.label is not None:
            raise ValueError("a LIBSVM file has its own label, so label= does not apply.")
        self._width = _count(options, "width")
        if self._width is None and options.feature_names is not None:
            self._width = len(options.feature_names)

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
        values, indices, starts, labels, queries = map(arrow.host, parts)
        store, choice = Sparse(values, indices, starts, width), self.options.choose(width, None)
        store = store if choice.positions is None else store.columns(choice.positions)
        features = self.options.finish(choice, store, Schema(choice.width))
        beside = Schema(1, ("label",))
        if len(queries):
            beside = Schema(2, ("label", "qid"), other_types={1: "int"})
        columns = Columns([labels, queries][: beside.width], len(labels))
        return Table(features._store, features._schema, Table(columns, beside))


class _Delimited(Reader):
    def __init__(self, file: File, options: Options, found: str) -> None:
        options.allow("CSV files", "format", "encoding", "width", *CSV_OPTIONS)
        dialect, start = _dialect(options), ""
        for text, is_last, _ in file.text(options):
            start += text + "\n" * is_last
            if start.count("\n") > _SAMPLE_LINES + dialect["skip_first"]:
                break
            if len(start) > _SAMPLE_SIZE:
                break
        if "\0" in start[:2]:
            raise ValueError(
                'it is not text.\nFix: name its encoding, such as encoding="utf-16-le".'
            )
        if found == "tsv" and dialect["delimiter"] is None and "\t" in start:
            dialect["delimiter"] = ord("\t")
        layout = _core.DelimitedLayout(start, dialect)
        names = layout.names and [unicodedata.normalize("NFC", name) for name in layout.names]
        self._choice = choice = options.choose(layout.width, names)
        keys = [json.dumps(choice.key(at), ensure_ascii=False) for at in range(choice.width)]
        declared = map(choice.declared.get, range(choice.width))
        self._plan = layout.reader(list(zip(choice, keys, declared, strict=True)), start)
        self._has_warned, self._misreadings = False, 0
        # The reader itself applies the words.
        super().__init__(file, replace(options, missing=options.gaps[0]))

    def _steps(self, whole: bool) -> Iterator[Step]:
        reader = self._plan.again()
        for text, is_last, share in self.file.text(self.options):
            reader.feed(text, is_last)
            if not is_last:
                yield None if whole else self._table(*reader.take()), share
        if (notices := reader.settle()) is None:
            self._plan, self._misreadings = reader.again(), self._misreadings + 1
            if self._misreadings > 3:
                raise ValueError("it keeps changing while it is read.")
            raise Misread
        piece = self._table(*reader.take())
        if not self._has_warned:
            self._has_warned = True
            for notice in [*notices, *_respellings(piece, self._choice.declared)]:
                warn(f"{self.file.name}: {notice}")
        yield piece, 1

    def _table(self, rows: int, raws: list[Any]) -> Table:
        columns = [arrow.column(raw, self._choice, at, in_file=True) for at, raw in enumerate(raws)]
        return assemble(list(map(_composed, columns)), rows, self._choice, self.options)


def _composed(column: Column) -> Column:
    """Gives one spelling to labels whose accents are stored in different ways."""
    labels = column.labels
    if not labels or not isinstance(labels[0], str):
        return column
    if unicodedata.is_normalized("NFC", "\n".join(labels)):
        return column
    composed = [unicodedata.normalize("NFC", label) for label in labels]
    return arrow.relabelled(column.values, composed, in_order)


def _respellings(piece: Table, declared: Any) -> Iterator[str]:
    """Notices of labels that are probably one label typed in two ways."""
    columns = [(piece._schema.subject(at), labels, at) for at, labels in piece._labels.items()]
    columns.append(("the label", piece.label_categories or (), piece.shape[1]))
    for subject, labels, position in columns:
        seen: dict[str, Any] = {}
        for label in (
            labels if position not in declared and len(labels) <= _MOST_CHECKED_LABELS else ()
        ):
            plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            if len(plain) > 1 and (twin := seen.setdefault(plain, label)) != label:
                yield (
                    f"{subject} has both {twin!r} and {label!r}, as two categories.\n"
                    'Fix: spell them alike, or confirm this with the type "c" in feature_types=.'
                )
                break


def _count(options: Options, name: str) -> int | None:
    if (value := options.file.get(name)) is not None and operator.index(value) < 1:
        raise ValueError(f"{name}= must be positive, not {value}.")
    return None if value is None else operator.index(value)


def _dialect(options: Options) -> dict[str, Any]:
    given = options.file.get
    delimiter, decimal, skipped = given("delimiter"), given("decimal"), given("skip_lines")
    is_character = isinstance(delimiter, str) and len(delimiter) == 1 and delimiter.isascii()
    if delimiter is not None and (not is_character or delimiter in '"\r\n'):
        raise ValueError(f"delimiter= takes one ASCII character, such as ';', not {delimiter!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal= takes '.' or ',', not {decimal!r}.")
    flags = {"header": given("header"), "quoting": given("quoting", True)}
    flags["default_missing"] = given("default_missing", True)
    for name, flag in flags.items():
        if not isinstance(flag, bool) and (name, flag) != ("header", None):
            raise TypeError(f"{name}= takes True or False, not {flag!r}.")
    lines = [operator.index(line) for line in as_list(skipped)]
    is_count = bool(lines) and not hasattr(skipped, "__iter__")
    if min(lines, default=1) < 1 - is_count:
        raise ValueError("skip_lines= takes a count, or a list of line numbers that start from 1.")
    return flags | {
        "delimiter": delimiter and ord(delimiter),
        "decimal": decimal and ord(decimal),
        "width": _count(options, "width"),
        "skip_first": lines[0] if is_count else 0,
        "skip_lines": set() if is_count else set(lines),
        "missing": options.gaps[1],
    }
