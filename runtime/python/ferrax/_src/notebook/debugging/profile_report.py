"""A profile as a timeline and a table."""

import collections
import html
import itertools
import textwrap
from collections.abc import Iterable

from ferrax._src.base import html as _html
from ferrax._src.notebook.debugging.recording import Event, Kernel, Recording, bandwidth

_MOST_ROWS = 20
_COLUMNS = 160
_PHASES = ("trace", "compile", "run", "transfer", "profiler")
_COLORS = (_html.BLUE, _html.ORANGE, "0,170,190", "140,100,240", "225,175,0")
_HEADINGS = ("kernel", "source", "calls", "time", "of run", "bytes", "of bandwidth")


def _union(events: Iterable[Event]) -> float:
    """The time that events cover, when some lie inside others."""
    total = reached = 0.0
    for event in events:
        end = event.start + event.seconds
        total, reached = total + max(0, end - max(reached, event.start)), max(reached, end)
    return total


def _times(profile: Recording) -> dict[str, float]:
    times = {x: _union(event for event in profile.events if event.category == x) for x in _PHASES}
    return times | {"run": sum(kernel.seconds for kernel in profile.kernels)}


def _summary(profile: Recording) -> list[str]:
    times = _times(profile)
    busy = _union(event for event in profile.events if event.category in _PHASES)
    # Without all of the events, the time between them is not known.
    python = {} if len(profile.events) >= 200_000 else {"Python": profile.seconds - busy}
    parts = (f"{name} {_html.duration(x)}" for name, x in (python | times).items() if x > 0)
    return [_html.duration(profile.seconds), *parts]


def _peak(profile: Recording) -> float | None:
    try:
        return bandwidth() if profile.kernels else None
    except MemoryError:
        return None


def _figures(kernel: Kernel, total: float, peak: float | None) -> tuple[str, ...]:
    rate = ""
    if peak and kernel.bytes and kernel.seconds:
        rate = f"{kernel.bytes / kernel.seconds / peak:.0%}"
    if kernel.flops and kernel.seconds:
        rate = f"({kernel.flops / kernel.seconds / 1e9:,.1f} GFLOP/s) {rate}"
    size = _html.size(kernel.bytes) if kernel.bytes else ""
    share = f"{kernel.seconds / (total or 1):.0%}"
    return f"{kernel.calls:,}", _html.duration(kernel.seconds), share, size, rate


def _name(kernel: Kernel) -> str:
    return textwrap.shorten(kernel.name, 36, placeholder=" …")


def _where(kernel: Kernel) -> str:
    """The lines, with each file or cell named once."""
    places: dict[str, list[int]] = collections.defaultdict(list)
    for line in kernel.lines:
        name = line.rstrip("0123456789")
        places[name].append(int(line[len(name) :] or 0))
    words = []
    for name, numbers in itertools.islice(places.items(), 2):
        shown = [str(number) for number in sorted(numbers)]
        shown = shown if len(shown) <= 3 else [f"{shown[0]}–{shown[-1]}"]  # noqa: RUF001
        words.append(name.rpartition("/")[2] + ", ".join(shown))
    return "; ".join(words) + "; …" * (len(places) > 2)


def _notes(profile: Recording, peak: float | None) -> list[str]:
    notes = [] if profile.kernels else ["No kernel ran."]
    if rest := profile.kernels[_MOST_ROWS:]:
        time = _html.duration(sum(kernel.seconds for kernel in rest))
        notes.append(f"… and {_html.plural(len(rest), 'more kernel')}, taking {time}.")
    if peak:
        notes.append(
            f"This machine's bandwidth measures {peak / 1e9:.1f} GB/s. Arrays that fit in a cache "
            "can pass 100%."
        )
    if profile.dropped:
        notes.append(f"The timeline leaves out {profile.dropped:,} events, which the table counts.")
    return notes


def text(profile: Recording) -> str:
    total, peak = _times(profile)["run"], _peak(profile)
    rows = [
        (
            _name(kernel) + " (backward)" * kernel.is_backward,
            _where(kernel),
            *_figures(kernel, total, peak),
        )
        for kernel in profile.kernels[:_MOST_ROWS]
    ]
    table = [_html.text_table(_HEADINGS, rows, "llrrrrr")] if rows else []
    return "\n".join([" · ".join(["Profile", *_summary(profile)]), *table, *_notes(profile, peak)])


def _color(kernel: int | None) -> str:
    return _COLORS[kernel] if kernel is not None and kernel < len(_COLORS) else _html.GREY


def _columns(events: list[Event], seconds: float) -> list[tuple[str, str, int] | None]:
    """For each column of a lane: the name and colour of its main event, and how full it is."""
    width = seconds / _COLUMNS
    filled = [collections.defaultdict[tuple[str, str], float](float) for _ in range(_COLUMNS)]
    around: list[tuple[float, int, tuple[str, str]]] = []

    def fill(event: Event, key: tuple[str, str], sign: int) -> None:
        end = event.start + event.seconds
        for column in range(int(event.start / width), min(int(end / width) + 1, _COLUMNS)):
            overlap = min(end, (column + 1) * width) - max(event.start, column * width)
            filled[column][key] += sign * overlap

    for event in events:
        key = (event.name, _color(event.kernel))
        while around and around[-1][0] <= event.start:
            around.pop()
        # A kernel takes its time from the loop that it runs in.
        if around and around[-1][1] == event.thread:
            fill(event, around[-1][2], -1)
        fill(event, key, 1)
        around.append((event.start + event.seconds, event.thread, key))
    return [
        (*max(shares, key=shares.__getitem__), min(4, 1 + int(4 * sum(shares.values()) / width)))
        if shares
        else None
        for shares in filled
    ]


def _lane(label: str, events: list[Event], seconds: float) -> str:
    blocks = []
    for column, run in itertools.groupby(_columns(events, seconds)):
        width = f"width:{100 * len(list(run)) / _COLUMNS:g}%"
        if column is None:
            blocks.append(f'<div style="{width}"></div>')
            continue
        name, color, quarters = column
        tint = f"background-color:rgba({color},{0.15 + 0.2 * quarters:.2f})"
        title = html.escape(_html.shorten(name, 30))
        blocks.append(f'<div title="{title}" style="{width};{tint}"></div>')
    track = f"display:flex;width:100%;height:14px;background-color:rgba({_html.GREY},0.1)"
    return _line(label, f'<div style="{track}">{"".join(blocks)}</div>')


def _line(label: str, content: str) -> str:
    heading = f'<div style="min-width:64px;font-size:11px;opacity:0.7">{label}</div>'
    return f'<div style="display:flex;margin:2px 0">{heading}{content}</div>'


def _timeline(profile: Recording) -> str:
    lanes = [
        _lane(category, events, profile.seconds)
        for category in ("annotation", *_PHASES[:-1])
        if (events := [event for event in profile.events if event.category == category])
    ]
    ticks = "".join(
        f'<div style="width:25%">{_html.duration(profile.seconds * n / 4) if n else 0}</div>'
        for n in range(4)
    )
    axis = f'<div style="display:flex;width:100%;font-size:11px;opacity:0.7">{ticks}</div>'
    return f'<div style="max-width:860px">{"".join(lanes)}{_line("", axis)}</div>' if lanes else ""


def _row(rank: int, kernel: Kernel, total: float, peak: float | None) -> tuple[str, ...]:
    tint = f"background-color:rgba({_color(rank)},0.95)"
    swatch = f'<span style="display:inline-block;width:9px;height:9px;{tint}"></span> '
    name = swatch + _html.code(_name(kernel)) + _html.faint(" backward") * kernel.is_backward
    source = _html.code(kernel.source, 48) + _html.caption(_html.escape(_where(kernel), 70))
    figures = (x.replace(" ", "&nbsp;") for x in _figures(kernel, total, peak))
    return name, source, *figures


def markup(profile: Recording) -> str:
    total, peak = _times(profile)["run"], _peak(profile)
    rows = [_row(*pair, total, peak) for pair in enumerate(profile.kernels[:_MOST_ROWS])]
    headings = [heading.replace(" ", "&nbsp;") for heading in _HEADINGS]
    table = _html.table(headings, rows, "llrrrrr") if rows else ""
    notes = _html.caption(" ".join(_notes(profile, peak)))
    return _html.card("Profile", _summary(profile), _timeline(profile) + table + notes)
