"""A table as text and as HTML: a summary of each column, and the first and last rows."""

import heapq
from typing import Any, NamedTuple

import numpy as np

from ferrax import _core
from ferrax._src.base import html
from ferrax._src.io.tables import times
from ferrax._src.io.tables.storage import Sparse, share
from ferrax._src.io.tables.table import Table

# A table that is too wide to summarize whole shows fewer columns than one that is not.
_MOST_SUMMARIES, _SOME_SUMMARIES = 40, 15
_MOST_COLUMNS_OF_ROWS, _MOST_COLUMNS_OF_TEXT = 12, 8
_FIRST_ROWS, _LAST_ROWS = 5, 2
_TOP_LABELS = 3
_TYPE_NAMES = {"i": "bool", "q": "quantity", "c": "category"}
_HEADINGS = ("column", "type", "missing", "min", "mean", "max", "distribution")


class _ShownColumn(NamedTuple):
    """A column of the features, or the label beside them."""

    table: Table
    position: int
    name: str

    @property
    def type(self) -> str:
        kind = self.table._schema.type(self.position)
        if self.position in self.table._schema.zones:
            return "time, UTC"
        return _TYPE_NAMES.get(kind, kind)

    def cells(self) -> list[str]:
        stored = self.table._store.column(self.position)
        if stored.dtype.kind == "M":
            zone = "Z" * (self.position in self.table._schema.zones)
            return [
                "·" if text == "NaT" else text + zone * ("T" in text) for text in times.text(stored)
            ]
        labels = self.table._labels.get(self.position)

        def cell(value: Any) -> str:
            if value != value:
                return "·"
            if labels is not None:
                return printable(labels[int(value)], 24)
            return str(bool(value)) if self.type == "bool" and value in (0, 1) else _number(value)

        return list(map(cell, stored.tolist()))


def printable(text: object, most: int) -> str:
    """Users' text, shortened and on one line."""
    short = html.shorten(str(text), most)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in short)


def _number(value: float) -> str:
    if isinstance(value, int) or (abs(value) < 1e15 and value % 1 == 0):
        return str(int(value))
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"


def _percent(count: float, total: int) -> str:
    part = count / total
    return "<1%" if 0 < part < 0.01 else ">99%" if 0.99 < part < 1 else f"{part:.0%}"


def _commonest(labels: tuple[Any, ...], counts: list[int], rows: int) -> str:
    top = heapq.nlargest(_TOP_LABELS, range(len(counts)), counts.__getitem__)
    shares = [
        f"{printable(labels[at], 16)} {_percent(counts[at], rows)}" for at in top if counts[at]
    ]
    return html.plural(len(labels), "label") + ": " * bool(shares) + ", ".join(shares)


def _summary(column: _ShownColumn) -> list[str]:
    """The markup under each of `_HEADINGS`."""
    rows, labels = len(column.table), column.table._labels.get(column.position)
    stored = column.table._store.column(column.position)
    values = share(np.ascontiguousarray(times.seconds(stored), np.float64))
    extent, picture, gaps, infinite = _core.summarize_column(values)
    shown = list(map(_number, extent or ()))
    if extent and stored.dtype.kind == "M":
        shown = times.text(np.floor(extent).astype(np.int64).view("M8[s]"))
    if labels is not None:
        counts = _core.count_codes(values, len(labels))
        shown, picture = [], html.escape(_commonest(labels, counts, rows))
    elif extent and column.type == "bool":
        picture = html.escape(f"True {_percent(extent[1] * (rows - gaps), rows)}")
        shown = []
    return [
        html.escape(column.name),
        html.faint(column.type),
        html.badge(html.escape(f"{gaps:,} ({_percent(gaps, rows)})")) if gaps else "",
        *(shown or ["", "", ""]),
        picture + (html.badge(f"{infinite:,} inf", html.GREEN) if infinite else ""),
    ]


def _columns(table: Table, most: int) -> tuple[list[_ShownColumn], int]:
    """The first columns and the label, and how many others there are."""
    count = min(most, table.shape[1])
    # One pass over a sparse table finds all of them.
    head = table._columns(np.arange(count))
    columns = [_ShownColumn(head, at, printable(table._schema.key(at), 32)) for at in range(count)]
    if (beside := table._beside) is not None:
        columns += [
            _ShownColumn(beside, at, f".{beside._schema.key(at)}") for at in range(beside.shape[1])
        ]
    return columns, table.shape[1] - count


def _details(table: Table) -> list[str]:
    details = [html.plural(len(table), "row"), html.plural(table.shape[1], "column")]
    if isinstance(table._store, Sparse):
        details.append(f"sparse, {html.plural(len(table._store.data), 'entry', 'entries')}")
    return [*details, html.size(table.nbytes)]


def _rows(table: Table, most: int) -> tuple[list[str], list[list[str]], str]:
    """Headings, cells and alignments, with the rows' positions first."""
    length, is_cut = len(table), len(table) > _FIRST_ROWS + _LAST_ROWS + 1
    rows = [*range(_FIRST_ROWS), *range(length - _LAST_ROWS, length)] if is_cut else range(length)
    columns, hidden = _columns(table._rows(np.array(rows, np.intp)), most)
    cells = [column.cells() for column in columns]
    lines = [
        [str(row), *(each[at] for each in cells)] + ["…"] * bool(hidden)
        for at, row in enumerate(rows)
    ]
    headings = ["", *(column.name for column in columns)] + ["…"] * bool(hidden)
    if is_cut:
        lines.insert(_FIRST_ROWS, ["…"] + [""] * (len(headings) - 1))
    return headings, lines, "r" + "".join("l" if c.type == "category" else "r" for c in columns)


def as_text(table: Table) -> str:
    headings, lines, align = _rows(table, _MOST_COLUMNS_OF_TEXT)
    title = f"Table: {' · '.join(_details(table))}"
    return f"{title}\n{html.text_table(headings, lines, align)}"


def as_html(table: Table) -> str:
    is_wide = table.shape[1] > _MOST_SUMMARIES
    columns, hidden = _columns(table, _SOME_SUMMARIES if is_wide else _MOST_SUMMARIES)
    body = html.table(_HEADINGS, map(_summary, columns), "llrrrrl")
    if hidden:
        body += html.caption(f"… {html.plural(hidden, 'more column')}; choose with .select()")
    if len(table):
        headings, lines, align = _rows(table, _MOST_COLUMNS_OF_ROWS)
        cells = [[html.faint(line[0]), *map(html.escape, line[1:])] for line in lines]
        rows = html.table(list(map(html.escape, headings)), cells, align)
        body += html.fold("Rows", rows, is_open=True)
    return html.card("Table", _details(table), body)
