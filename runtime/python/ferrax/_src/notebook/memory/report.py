"""What `%memory` shows."""

import gc
import itertools
from typing import NamedTuple

from ferrax import _core
from ferrax._src.base import html
from ferrax._src.notebook.memory.holders import (
    NUMPY,
    Holder,
    find_holders,
    holders_by_buffer,
    total,
)
from ferrax._src.notebook.memory.room import rooms

_MOST_ROWS = 15
_LEAST_SHARE = 0.001
_HEADINGS = ("holder", "value", "device", "size")
# Less than this is some library's constants, and is not worth a row.
_LEAST_NOTABLE = 64 << 10


class _Row(NamedTuple):
    name: str
    description: str
    device: str
    bytes: int
    note: str
    is_variable: bool


def report(*, everything: bool) -> html.Report:
    gc.collect()
    holders, devices = find_holders(), rooms()
    live = {name: room.arrays for name, room in devices.items()}
    rows = sorted([*_rows(holders), *_unexplained(holders, live)], key=lambda row: -row.bytes)
    details = [f"{html.size(size)} in arrays on {device}" for device, size in live.items()]
    process = html.size(_core.host_memory()["process"])
    notes = [f"The process uses {process}, and {'; '.join(map(str, devices.values()))}."]
    if not everything:
        large = [row for row in rows if row.device != NUMPY or row.bytes >= _LEAST_NOTABLE]
        large = [row for row in large if row.bytes >= large[0].bytes * _LEAST_SHARE]
        rows, left_out = large[:_MOST_ROWS], len(rows) - len(large[:_MOST_ROWS])
        if left_out:
            notes[0] += f" `%memory all` also lists {html.plural(left_out, 'smaller holder')}."
    if leftovers := sum(x.bytes for x in holders if x.kind in ("output", "traceback")):
        notes.insert(0, f"`%memory free` releases {html.size(leftovers)} that no variable holds.")

    plain = [(*row[:3], html.size(row.bytes), row.note) for row in rows]
    text = [html.text_table((*_HEADINGS, ""), plain, "lllr")] if rows else []
    marked = [_cells(row, rows[0].bytes) for row in rows]
    body = html.table((*_HEADINGS, "", ""), marked, "lllr") if rows else ""
    body += "".join(f"<div>{html.prose(note)}</div>" for note in notes[:-1])
    return html.Report(
        "\n".join([" · ".join(["Memory", *details]), *text, *notes]),
        html.card("Memory", details, body + html.caption(html.prose(notes[-1]))),
    )


def _cells(row: _Row, largest: int) -> list[str]:
    return [
        (html.code if row.name.isidentifier() or "[" in row.name else html.escape)(row.name, 60),
        html.escape(row.description, 60),
        row.device,
        html.size(row.bytes),
        html.bar(row.bytes / max(largest, 1), html.BLUE if row.is_variable else html.ORANGE),
        html.faint(html.prose(row.note)),
    ]


def _rows(holders: list[Holder]) -> list[_Row]:
    sharers = holders_by_buffer(holders)
    return [
        _Row(x.name, x.description, device, size, _note(x, sharers), x.kind == "variable")
        for x in holders
        for device in sorted({device for _, device in x.buffers.values()})
        if (size := total(x.buffers, device))
    ]


def _note(holder: Holder, sharers: dict[int, list[Holder]]) -> str:
    """What else must let go before this memory is free."""
    others = dict.fromkeys(
        other.name
        for key in holder.buffers
        for other in sharers[key][:8]
        if other is not holder and other.kind != "traces"
    )
    if holder.kind == "traces":
        return "`fx.clear_caches()` releases them"
    if not others:
        return "" if holder.kind == "variable" else "no variable holds this"
    names = [html.shorten(name, 30) for name in itertools.islice(others, 3)]
    return f"shared with {', '.join([*names, *['…'] * (len(others) > 3)])}"


def _unexplained(holders: list[Holder], live: dict[str, int]) -> list[_Row]:
    found = {key: x for holder in holders for key, x in holder.reach.items() if x[1] != NUMPY}
    sizes = {device: size - total(found, device) for device, size in live.items()}
    note = "held by modules, running threads or other libraries"
    return [
        _Row("somewhere else", "", device, size, note, False)
        for device, size in sizes.items()
        if size >= _LEAST_NOTABLE
    ]
