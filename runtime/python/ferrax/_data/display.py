"""A table as text and as HTML."""

from typing import TYPE_CHECKING

from ferrax import _html

if TYPE_CHECKING:
    from ferrax._data.table import Table


def text(table: "Table") -> str:
    return f"Table: {_html.plural(len(table), 'row')}, {_html.plural(table.shape[1], 'column')}"


def html(table: "Table") -> str:
    return _html.card("Table", [_html.plural(len(table), "row")])
