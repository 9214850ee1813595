"""The pieces that all displays are made of.

All of it passes JupyterLab's sanitizer, sets no text colour, holds no ids, and reads well with no
CSS. Only `escape`, `code` and `prose` take plain text: the other functions take markup.
"""

from collections.abc import Iterable, Sequence

from ferrax._src.naming import stored

# The colours of the array cards, which suit light and dark pages alike.
ORANGE, BLUE, GREY = "240,88,24", "24,120,240", "128,128,128"
MAGENTA, GREEN = "232,24,232", "0,184,96"
_ALIGNMENTS = {"l": "left", "r": "right"}
_MONOSPACE = "font-family:monospace;font-size:12px"


def shorten(text: str, most: int) -> str:
    """At most `most` characters, cut in the middle."""
    kept = most - 1
    return text if len(text) <= most else f"{text[: kept - kept // 3]}…{text[-(kept // 3) :]}"


def escape(text: object, most: int = 200) -> str:
    """Users' text as markup, shortened to `most` characters.

    A span around each dollar and backslash stops MathJax from typesetting what lies between two.
    """
    import html  # It loads a large table, and most programs show nothing.

    escaped = html.escape(shorten(str(text), most), quote=False).replace('"', "&quot;")
    return escaped.replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def code(text: object, most: int = 200) -> str:
    """Users' text in a fixed-width font."""
    return f'<span style="{_MONOSPACE}">{escape(text, most)}</span>'


def prose(text: str) -> str:
    """A sentence, in which backticks mark code."""
    return "".join((code if at % 2 else escape)(part) for at, part in enumerate(text.split("`")))


def faint(content: str) -> str:
    return f'<span style="opacity:0.65">{content}</span>'


def caption(content: str) -> str:
    return f'<div style="font-size:11px;opacity:0.7">{content}</div>'


def badge(content: str, color: str = MAGENTA) -> str:
    """Bold words on a tint. Magenta stands for NaN, and green for infinity."""
    tint = f"background-color:rgba({color},0.25);border-radius:3px;padding:0 4px"
    return f'<b style="{tint};white-space:nowrap">{content}</b>'


def bar(fraction: float, color: str = BLUE, width: int = 120) -> str:
    """A share from 0 to 1. It vanishes without CSS, so give the number beside it."""
    filled = max(1, round(min(fraction, 1) * width)) if fraction > 0 else 0
    return (
        f'<div style="width:{width}px;background-color:rgba({GREY},0.15)">'
        f'<div style="width:{filled}px;height:8px;background-color:rgba({color},0.9)"></div></div>'
    )


def card(title: str, details: Iterable[str] = (), body: str = "") -> str:
    """A bold title, faint details after it, and a body beneath."""
    rest = "".join(f" · {detail}" for detail in details)
    return (
        '<div style="font-size:13px;line-height:1.4;text-align:left;display:flex;'
        'flex-direction:column;gap:5px;margin:2px 0 6px">'
        f"<div><b>{title}</b>{faint(rest)}</div>{body}</div>"
    )


def _unbroken(cell: str) -> str:
    """Beside a long cell, a browser would part a number from its unit."""
    return ";white-space:nowrap" if " " in cell and len(cell) <= 24 else ""


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], align: str = "") -> str:
    """`align` has an "l" or an "r" for each column. Columns that it leaves out go left."""

    def line(tag: str, cells: Sequence[str], extra: str = "") -> str:
        sides = (_ALIGNMENTS[side] for side in align.ljust(len(cells), "l"))
        marked = (
            f'<{tag} style="text-align:{side};padding:2px 8px{extra}{_unbroken(cell)}">'
            f"{cell}</{tag}>"
            for cell, side in zip(cells, sides, strict=False)
        )
        return f"<tr>{''.join(marked)}</tr>"

    head = line("th", headings, ";font-weight:normal;opacity:0.65") if headings else ""
    return (
        '<div style="overflow-x:auto"><table style="margin:0;font-size:12px;table-layout:auto">'
        f"{head and f'<thead>{head}</thead>'}"
        f"<tbody>{''.join(line('td', cells) for cells in rows)}</tbody></table></div>"
    )


def fold(summary: str, body: str, *, is_open: bool = False) -> str:
    """A line that opens to show more."""
    return (
        f'<details{" open" * is_open}><summary style="cursor:pointer;display:list-item">{summary}'
        f'</summary><div style="margin:2px 0 4px 16px">{body}</div></details>'
    )


def preformatted(content: str) -> str:
    return (
        f'<pre style="margin:0;padding:0;{_MONOSPACE};line-height:1.35;white-space:pre;'
        f'overflow-x:auto;background:transparent">{content}</pre>'
    )


def text_table(headings: Sequence[str], rows: Iterable[Sequence[str]], align: str = "") -> str:
    """What `table` draws, from plain text and as plain text."""
    lines = [cells for cells in (headings, *rows) if cells]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.rjust if side == "r" else str.ljust for side in align.ljust(len(widths))]
    return "\n".join(
        "  ".join(map(lambda pad, *cell: pad(*cell), pads, cells, widths)).rstrip()
        for cells in lines
    )


def size(count: float) -> str:
    """Bytes, such as `1.5 MiB`."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"):
        if count < 1024 or unit == "EiB":
            break
        count /= 1024
    return f"{count:.0f} {unit}" if count >= 99.95 else f"{count:.3g} {unit}"


def duration(seconds: float) -> str:
    """A time, such as `1.25 ms`."""
    scales = (("s", 1.0), ("ms", 1e3), ("µs", 1e6))
    unit, scale = next((pair for pair in scales if seconds * pair[1] >= 1), scales[-1])
    value = seconds * scale
    return f"{value:,.0f} {unit}" if value >= 99.95 else f"{value:.3g} {unit}"


def plural(number: int, one: str, many: str = "") -> str:
    """A count and its noun, such as `1,200 rows`."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


@stored
class Report:
    """Something to read: HTML in a notebook, and plain text anywhere else."""

    def __init__(self, text: str, markup: str) -> None:
        self._text, self._markup = text, markup

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._markup
