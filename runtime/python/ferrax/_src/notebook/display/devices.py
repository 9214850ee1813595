"""Devices, each with a gauge of its memory."""

from ferrax import _core
from ferrax._src.base import device_report, devices, html
from ferrax._src.base.devices import Device
from ferrax._src.notebook.memory.room import Room, room_on

_HEADINGS = ("device", "kind", "arrays", "pooled", "free", "limit")
_GAUGE_WIDTH = 160


def _gauge(room: Room) -> str:
    """Arrays in blue, the pool in pale blue, and everything else that uses the memory in grey."""
    arrays, pooled, free, limit, _ = room
    others = limit - free - arrays - pooled
    parts = ((arrays, html.BLUE, 0.9), (pooled, html.BLUE, 0.4), (others, html.GREY, 0.6))
    pieces = "".join(
        f'<div style="width:{max(1, round(_GAUGE_WIDTH * size / limit))}px;height:8px;'
        f'background-color:rgba({color},{opacity})"></div>'
        for size, color, opacity in parts
        if size > 0
    )
    track = f"display:flex;height:8px;background-color:rgba({html.GREY},0.15)"
    return f'<div style="width:{_GAUGE_WIDTH}px;{track}">{pieces}</div>'


def _row(device: Device) -> tuple[list[str], str, str]:
    """The cells as plain text, a gauge, and a note."""
    is_cpu = device is devices.CPU
    kind = f"CPU, {html.plural(_core.thread_count(), 'thread')}" if is_cpu else device.device_kind
    # Asking a GPU for its memory would take some of it.
    if device not in devices.used_devices():
        return [str(device), kind, "", "", "", ""], "", "not used yet"
    room = room_on(device)
    note = f"set by {room.source}" if is_cpu else ""
    return [str(device), kind, *map(html.size, room[:4])], _gauge(room), note


def _tables(shown: list[Device]) -> tuple[str, str]:
    rows = list(map(_row, shown))
    plain = [[*cells, note] for cells, _, note in rows]
    marked = [[*map(html.escape, cells), gauge, html.faint(note)] for cells, gauge, note in rows]
    return (
        html.text_table((*_HEADINGS, ""), plain, "llrrrr"),
        html.table((*_HEADINGS, "", ""), marked, "llrrrr"),
    )


def as_html(device: Device) -> str:
    return html.card(html.escape(repr(device)), (), _tables([device])[1])


def report() -> html.Report:
    """What `%devices` shows."""
    text, table = _tables(devices.all_devices())
    found = [f"{name}: {state}" for name, state in device_report.gpus()]
    notes = "".join(html.caption(html.escape(line, 1000)) for line in "\n".join(found).split("\n"))
    default = f"new arrays go to {devices.devices()[0]}"
    return html.Report(
        "\n".join([f"Devices · {default}", text, *found]),
        html.card("Devices", [default], f"{table}<div>{notes}</div>"),
    )
