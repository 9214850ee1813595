"""A pytree of arrays as a table: a row for each leaf, or for each branch of a large tree."""

import itertools
import reprlib
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, Symbol
from ferrax._src.array.conversion import from_numpy
from ferrax._src.base import dtypes, html
from ferrax._src.notebook.display.survey import Node, Totals, is_readable

_MOST_ROWS = 40
# A tree with more leaves than that opens its branches only as far as this.
_MOST_BRANCH_ROWS = 20
# The rows kept of a wider container: its first, its last, and the first with bad values.
_FIRST, _LAST, _BAD = 12, 4, 8
# Rows stop opening on details past these bytes of markup. Those with bad values have more.
_BUDGET, _BUDGET_FOR_BAD = 60_000, 90_000
_MOST_CARDS = 3
_TINY = 16
_MOST_VALUES_IN_A_ROW = 9
_MOST_PRINTED_VALUES = 5000
_LEFT = "text-align:left"

_Cell = tuple[str, str, int]
"""Markup, its style, and the columns that it spans."""

_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxstring, _brief.maxother = 2, 60, 60


def reads_better_as_text(root: Node) -> bool:
    """A few scalars, or the few tiny results of a function."""
    if root.totals.arrays > _TINY:
        return False
    arrays = [leaf.value for leaf in root.leaves() if isinstance(leaf.value, Array)]
    is_flat = type(root.value) in (tuple, list) and not any(x.children for x in root.children)
    most = _TINY if is_flat and len(arrays) <= 4 else 1
    return all(isinstance(array.size, int) and array.size <= most for array in arrays)


def is_too_long_to_print(root: Node) -> bool:
    """Whether the `repr` of all its arrays would swell the notebook."""
    options = np.get_printoptions()
    counts = (
        # The name, the dtype and the path take as much room as a few values.
        5 + (x.size if x.size <= options["threshold"] else _corner_count(x, options["edgeitems"]))
        for x in (leaf.value for leaf in root.leaves())
        if is_readable(x)
    )
    return any(total > _MOST_PRINTED_VALUES for total in itertools.accumulate(counts))


def _corner_count(array: Array, edge: int) -> int:
    return int(np.prod([min(size, 2 * edge) for size in array.shape]))


def _is_a_model(root: Node) -> bool:
    """Models and their states are objects, or dicts in dicts. Their rows count parameters."""
    is_plain = type(root.value) in (tuple, list, dict)
    named = (x for x in root.children if x.children and type(x.value) not in (tuple, list))
    return not is_plain or next(named, None) is not None


def _headings(has_counts: bool) -> tuple[str, ...]:
    return (
        "path", "shape", "dtype", *["count"] * has_counts, "size", "min", "max", "mean", "std", "",
    )  # fmt: skip


def as_text(root: Node) -> str:
    """The table without its pictures."""
    has_counts = _is_a_model(root)

    def cells(node: Node) -> list[str]:
        figures = _figures(node)
        numbers, words = ([""] * 4, figures) if isinstance(figures, str) else (figures, "")
        remark = " ".join([*_faults(node.totals), words]).strip()
        return [html.shorten(node.path, 80), *_layout(node, has_counts), *numbers, remark]

    sides = "lll" + "r" * (5 + has_counts)
    table = html.text_table(_headings(has_counts), map(cells, _rows(root)), sides)
    heading = [type(root.value).__name__, *_details(root), *_faults(root.totals)]
    return f"{' · '.join(heading)}\n{table}"


def as_html(root: Node) -> str:
    title = html.escape(type(root.value).__name__)
    if series := _series(root):
        return html.card(
            title,
            [f"{len(root.value):,} scalars on {', '.join(_devices(root))}, as one array"],
            series,
        )
    return html.card(title, _details(root), _Tables(root).draw(root))


def _details(root: Node) -> list[str]:
    totals = root.totals
    counts = [html.plural(totals.arrays, "array"), html.plural(totals.elements, "element")]
    return [*counts, html.size(totals.bytes), *_devices(root)]


def _devices(root: Node) -> list[str]:
    buffers = (_core.buffer_of(x.value) for x in root.leaves() if isinstance(x.value, Array))
    return sorted({buffer[2] for buffer in buffers if buffer})


def _series(root: Node) -> str | None:
    """A list of scalars, such as the loss at each step, is drawn as one array."""
    items = root.value
    if type(items) not in (list, tuple) or len(items) <= _TINY:
        return None
    if not all(leaf.digest and is_readable(leaf.value) for leaf in root.children):
        return None
    if {(item.shape, item.dtype) for item in items} != {((), items[0].dtype)}:
        return None
    stacked = np.array([item._item() for item in items], items[0].dtype)
    return _core.card(from_numpy(stacked, items[0].dtype))


def _rows(root: Node) -> list[Node]:
    """Every leaf, or else branches opened a level at a time while the rows stay few."""
    rows = list(itertools.islice(root.leaves(), _MOST_ROWS + 1))
    if len(rows) <= _MOST_ROWS:
        return rows
    rows = root.children
    while True:
        branches = [row for row in rows if row.children]
        largest = [row for row in branches if 2 * row.totals.arrays > root.totals.arrays]
        room = _MOST_BRANCH_ROWS - len(rows)
        # A lone branch is opened however wide it is.
        fits = (b for b in (branches, largest) if b and (_growth(b) <= room or len(rows) == 1))
        if not (opened := set(map(id, next(fits, ())))):
            return _abridged(rows)
        rows = [x for row in rows for x in (row.children if id(row) in opened else [row])]


def _growth(branches: list[Node]) -> int:
    return sum(len(branch.children) - 1 for branch in branches)


def _abridged(rows: list[Node]) -> list[Node]:
    if len(rows) <= _MOST_ROWS:
        return rows
    middle = range(_FIRST, len(rows) - _LAST)
    bad = set(itertools.islice((at for at in middle if rows[at].is_bad), _BAD))
    kept: list[Node] = []
    for is_kept, group in itertools.groupby(
        range(len(rows)), lambda i: i in bad or i not in middle
    ):
        run = [rows[at] for at in group]
        gap = Node(f"… {len(run):,} more", None, Totals.of(row.totals for row in run))
        kept += run if is_kept or len(run) == 1 else [gap]
    return kept


def _layout(node: Node, has_counts: bool) -> list[str]:
    """What goes under shape, dtype, count and size."""
    value, totals = node.value, node.totals
    count, size = f"{totals.elements:,}", html.size(totals.bytes)
    if isinstance(value, Array):
        shape, dtype = str(value.shape), dtypes.name_of(value.dtype)
    elif isinstance(value, np.ndarray):
        shape, dtype, count, size = str(value.shape), html.shorten(str(value.dtype), 20), "", ""
    elif totals.arrays:
        shape, dtype = html.plural(totals.arrays, "array"), ""
    else:
        shape = dtype = count = size = ""
    return [shape, dtype, *[count] * has_counts, size]


def _figures(node: Node) -> list[str] | str:
    """The four statistics, or else one text to stand in their place."""
    value, totals = node.value, node.totals
    if node.same_as is not None:
        return f"the same as {node.same_as or 'the whole'}"
    if node.digest and is_readable(value) and 0 < value.size <= _MOST_VALUES_IN_A_ROW:
        return _values(value.tolist())
    if node.digest:
        finite = node.digest.finite
        return list(map(_number, finite[1:])) if finite else "" if value.size else "empty"
    if isinstance(value, Symbol):
        return "Symbol"
    if isinstance(value, Array):
        return (
            "random keys" * (value.dtype is dtypes.key)
            if is_readable(value)
            else "deleted or donated"
        )
    if isinstance(value, np.ndarray):
        return "a NumPy array"
    if totals.finite:
        return list(map(_number, (totals.min, totals.max, totals.mean, totals.std)))
    if totals.arrays or node.path.startswith("… "):
        return ""
    return " ".join(line.strip() for line in _brief.repr(value).splitlines())


def _number(number: complex) -> str:
    return str(number) if isinstance(number, int) else f"{number:.4g}"


def _values(items: Any) -> str:
    return f"[{', '.join(map(_values, items))}]" if isinstance(items, list) else _number(items)


def _faults(totals: Totals) -> list[str]:
    counts = {"NaN": totals.nans, "inf": totals.infinities}
    return [f"{count:,} {name}" for name, count in counts.items() if count]


class _Tables:
    """Draws a table and those that its rows open on, within one budget."""

    def __init__(self, root: Node) -> None:
        self._spent = 0
        self._has_counts = _is_a_model(root)
        self._cards_left = _MOST_CARDS
        self._names_devices = len(_devices(root)) > 1
        large = (leaf for leaf in root.leaves() if leaf.totals.elements > _TINY)
        self._all_get_cards = len(list(itertools.islice(large, _MOST_CARDS))) < _MOST_CARDS

    def draw(self, branch: Node) -> str:
        rows = _rows(branch)
        lines = [_line(html.code(row.path, 70), self._cells(row)) for row in rows]
        self._spent += sum(len(line.encode()) for line in lines)
        for at, row in sorted(enumerate(rows), key=lambda pair: not pair[1].is_bad):
            # The budget goes to a row for every leaf before it goes to values in inner tables.
            if (row.children or row.is_bad or not branch.path) and (details := self._details(row)):
                lines[at] = _opening_line(row, self._cells(row), details)
        if not branch.path and len(rows) > 1:
            lines.append(_line("<b>total</b>", self._cells(branch)))
        head = "".join(
            f'<th style="font-weight:normal;{_LEFT * (at < 3)}">{heading}</th>'
            for at, heading in enumerate(_headings(self._has_counts))
        )
        body = "".join(lines)
        table = (
            '<table style="margin:0;font-size:12px;line-height:14px;table-layout:auto;'
            f'text-align:right;white-space:nowrap"><thead style="opacity:0.65"><tr>{head}</tr>'
            f"</thead><tbody>{body}</tbody></table>"
        )
        return table if branch.path else f'<div style="overflow-x:auto">{table}</div>'

    def _cells(self, node: Node) -> list[_Cell]:
        shape, dtype, *amounts = map(html.escape, _layout(node, self._has_counts))
        figures = _figures(node)
        remarks = [
            html.badge(fault, html.MAGENTA if fault.endswith("NaN") else html.GREEN)
            for fault in _faults(node.totals)
        ]
        if isinstance(figures, str):
            middle = [(html.escape(figures, 90), "", 4)]
        else:
            middle = [(figure, "", 1) for figure in figures]
            if node.digest and node.value.dtype.kind != "b":
                remarks.insert(0, node.digest.sparkline_html())
                remarks += [html.faint("magnitudes")] * (node.value.dtype.kind == "c")
        if self._names_devices and not node.children:
            remarks += map(html.faint, _devices(node))
        layout = [(shape, _LEFT, 1), (dtype, _LEFT, 1), *((amount, "", 1) for amount in amounts)]
        return [*layout, *middle, (" ".join(remarks), _LEFT, 1)]

    def _details(self, node: Node) -> str | None:
        if self._spent > (_BUDGET_FOR_BAD if node.is_bad else _BUDGET):
            return None
        if node.children:
            return self.draw(node)
        size = node.totals.elements
        if not node.digest or not node.value.ndim:
            return None
        if size <= _MOST_VALUES_IN_A_ROW and not node.is_bad:
            return None
        if node.totals.nans == size:
            return html.faint("Every element is NaN.")
        if size > _TINY and self._cards_left and (node.is_bad or self._all_get_cards):
            self._cards_left -= 1
            details = _core.card(node.value) or ""
        else:
            details = node.digest.values_html()
        self._spent += len(details)
        return details


def _row(cells: list[_Cell], opening_tag: str = "<tr>") -> str:
    def tag(content: str, style: str, span: int) -> str:
        attributes = f' style="{style}"' * bool(style and content) + f' colspan="{span}"' * (
            span > 1
        )
        return f"<td{attributes}>{content}</td>"

    return f"{opening_tag}{''.join(itertools.starmap(tag, cells))}</tr>"


def _line(name: str, cells: list[_Cell]) -> str:
    # The indent stands for the marker of a row that opens.
    return _row([(name, f"{_LEFT};text-indent:13px", 1), *cells])


def _opening_line(node: Node, cells: list[_Cell], body: str) -> str:
    """The body takes no width in the first column, and spreads under the rest of the row."""
    name = (
        f'<details{" open" * node.is_bad}><summary style="cursor:pointer;display:list-item">'
        f'{html.code(node.path, 70)}</summary><div style="width:0"><div style="width:820px;'
        f'margin:10px 0 2px 13px;white-space:normal">{body}</div></div></details>'
    )
    every = [(name, _LEFT, 1), *cells]
    at_top = [(text, f"vertical-align:top;{style}", span) for text, style, span in every]
    # A theme's stripe would end where the table does, in the middle of the body.
    return _row(at_top, '<tr style="background-color:transparent">' if node.is_bad else "<tr>")
