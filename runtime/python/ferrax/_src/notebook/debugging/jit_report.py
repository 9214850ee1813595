"""`f.explain()` and `%jit`: why each trace happened."""

from typing import Any

from ferrax._src.array.abstract import Text
from ferrax._src.base import html
from ferrax._src.naming import stored
from ferrax._src.transforms.history import Record

_MOST_ROWS = 20


@stored
class Explanation(Text):
    """Text that a notebook shows as a table."""

    __slots__ = ("markup",)
    markup: str

    def _repr_html_(self) -> str:
        return self.markup


def _lines(reasons: list[str]) -> str:
    return "<br>".join(html.escape(reason.replace(" -> ", " → "), 300) for reason in reasons)


def explain(jitted: Any) -> Explanation:
    function, name, history = jitted.__wrapped__, jitted.__name__, jitted._history
    traces = list(history.traces)[-_MOST_ROWS:]
    numbered = enumerate(traces, history.count - len(traces) + 1)
    rows = [(number, trace, trace.reasons(function)) for number, trace in numbered]
    state = {0: "has not been traced", 1: "has been traced once"}
    lines = [f"`{name}` {state.get(history.count, f'has been traced {history.count} times')}."]
    for number, trace, reasons in rows:
        if reasons:
            lines += [f"Trace {number}, at {trace.site}, because of", *(f"  {x}" for x in reasons)]
    explanation = Explanation("\n".join(lines))
    cells = [
        (
            str(number),
            html.escape(trace.site, 60),
            _lines(reasons) or html.faint(f"first call: {html.code(trace.signature(function))}"),
        )
        for number, trace, reasons in rows
    ]
    table = html.table(("trace", "called at", "what changed"), cells, "r") if cells else ""
    explanation.markup = html.card(html.escape(name), [html.plural(history.count, "trace")], table)
    return explanation


def card(jitted: Any) -> str:
    """A row for each signature, or for the first and the last ones."""
    records: list[Record] = jitted._records()
    rows = [
        (
            html.code(record.signature or "()", 120),
            f"{record.hits:,}",
            *(html.duration(ms / 1000) for ms in (record.trace_ms, record.compile_ms)),
            _lines(record.reasons[:3]),
        )
        for record in records
    ]
    if (hidden := len(rows) - _MOST_ROWS) > 0:
        rows[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [(html.faint(f"… {hidden:,} more"),)]
    headings = ("signature", "hits", "trace", "compile", "what changed")
    counts = [(len(records), "signature"), (sum(record.hits for record in records), "hit")]
    details = ["jitted function", *(html.plural(*count) for count in counts)]
    table = html.table(headings, rows, "lrrr") if rows else ""
    return html.card(html.escape(jitted.__name__), details, table)


def overview(functions: list[tuple[str, Any]]) -> html.Report:
    """A row for each named function, and under it the reasons for its retraces."""
    headings = ("function", "signatures", "hits", "trace", "compile", "last retrace")
    rows, cells = [], []
    details: list[tuple[str, Explanation]] = []
    ranked = sorted(functions, key=lambda pair: (-pair[1]._history.count, pair[0]))
    for name, jitted in ranked[: 2 * _MOST_ROWS]:
        records: list[Record] = jitted._records()
        times = (sum(x.trace_ms for x in records), sum(x.compile_ms for x in records))
        figures = [f"{len(records):,}", f"{sum(x.hits for x in records):,}"]
        figures += [html.duration(ms / 1000) for ms in times]
        reasons = records[-1].reasons[:2] if records else []
        rows.append((name, *figures, "; ".join(reasons)))
        cells.append((html.code(name), *figures, _lines(reasons)))
        if jitted._history.count > 1 and len(details) < _MOST_ROWS // 4:
            details.append((name, explain(jitted)))
    if not rows:
        return html.Report(*["No jitted function has been made."] * 2)
    text = "\n\n".join([html.text_table(headings, rows, "lrrrr"), *(x for _, x in details)])
    folds = (html.fold(f"each trace of {html.code(name)}", x.markup) for name, x in details)
    body = html.table(headings, cells, "lrrrr") + "".join(folds)
    return html.Report(text, html.card("jit", [html.plural(len(functions), "function")], body))
