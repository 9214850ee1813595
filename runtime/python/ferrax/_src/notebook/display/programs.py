"""A Program as a listing in which the operations stand out."""

import collections
import re

from ferrax import _core
from ferrax._src.base import html

_OPEN_LINES = 40
_MOST_LINES = 200
_MOST_CHARACTERS = 30_000
_MOST_COLUMNS = 400
_TYPE = re.compile(r": [\w&;]+\[[^\]]*\]")
_OPERATION = re.compile(r"(?:^ *|= )(?=[\w\[\]]+\()([\w\[\]]+)")


def as_html(program: _core.Program, title: str = "Program") -> str:
    lines = str(program).splitlines()
    shown, room = [], _MOST_CHARACTERS
    for line in lines[:_MOST_LINES]:
        shown.append(_highlighted(line))
        if (room := room - len(shown[-1])) < 0:
            break
    if left_out := len(lines) - len(shown):
        shown.append(html.faint(f"… {html.plural(left_out, 'more line')}: print() shows all"))
    body = html.preformatted("\n".join(shown[:_OPEN_LINES]))
    if len(shown) > _OPEN_LINES:
        summary = html.faint(html.plural(len(lines) - _OPEN_LINES, "more line"))
        body += html.fold(summary, html.preformatted("\n".join(shown[_OPEN_LINES:])))

    counts = collections.Counter(name for name in program.primitives() if name != "call")
    if counts.total() > _OPEN_LINES // 4:
        commonest = (f"{count:,} {html.escape(name)}" for name, count in counts.most_common(10))
        body += html.caption(", ".join([*commonest, *["…"] * (len(counts) > 10)]))
    details = [
        html.plural(len(program.in_types), "input"),
        html.plural(counts.total(), "operation"),
        html.plural(len(program.out_types), "result"),
    ]
    if captured := sum(array.ndim > 0 for array in program.captured):
        details.append(html.plural(captured, "captured array"))
    return html.card(html.escape(title), details, body)


def _highlighted(line: str) -> str:
    line = html.escape(line, _MOST_COLUMNS)
    line = _OPERATION.sub(lambda m: f"{m[0].removesuffix(m[1])}<b>{m[1]}</b>", line, count=1)
    return _TYPE.sub(lambda match: html.faint(match[0]), line)
