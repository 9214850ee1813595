"""Devices, each with a gauge of its memory."""

from typing import NamedTuple

from ferrax import _core, _devices, _html
from ferrax._devices import Device
from ferrax._memory.report import bytes_by_device

_HEADINGS = ("device", "kind", "arrays", "pooled", "free", "limit")
_GAUGE_WIDTH = 160


class _Figures(NamedTuple):
    kind: str
    arrays: int
    pooled: int
    free: int
    limit: int
    note: str


def _figures(device: Device) -> _Figures:
    memory = _core.host_memory()
    kind = f"CPU, {_html.plural(_core.thread_count(), 'thread')}"
    sizes = memory["pooled"], memory["free"], memory["total"]
    return _Figures(kind, bytes_by_device()[str(device)], *sizes, f"set by {memory['source']}")


def _gauge(figures: _Figures) -> str:
    """Arrays in blue, the pool in pale blue, and everything else that uses the memory in grey."""
    _, arrays, pooled, free, limit, _ = figures
    others = limit - free - arrays - pooled
    parts = ((arrays, _html.BLUE, 0.9), (pooled, _html.BLUE, 0.4), (others, _html.GREY, 0.6))
    pieces = "".join(
        f'<div style="width:{max(1, round(_GAUGE_WIDTH * size / limit))}px;height:8px;'
        f'background-color:rgba({color},{opacity})"></div>'
        for size, color, opacity in parts
        if size > 0
    )
    track = f"display:flex;height:8px;background-color:rgba({_html.GREY},0.15)"
    return f'<div style="width:{_GAUGE_WIDTH}px;{track}">{pieces}</div>'


def _tables(devices: list[Device]) -> tuple[str, str]:
    plain, marked = [], []
    for device in devices:
        figures = _figures(device)
        cells = [str(device), figures.kind, *map(_html.size, figures[1:5])]
        plain.append([*cells, figures.note])
        marked.append([*map(_html.escape, cells), _gauge(figures), _html.faint(figures.note)])
    return (
        _html.text_table((*_HEADINGS, ""), plain, "llrrrr"),
        _html.table((*_HEADINGS, "", ""), marked, "llrrrr"),
    )


def as_html(device: Device) -> str:
    return _html.card(_html.escape(repr(device)), (), _tables([device])[1])


def report() -> _html.Report:
    """What `%devices` shows."""
    text, table = _tables(_devices.devices())
    details = [f"new arrays go to {_devices.devices()[0]}"]
    return _html.Report(f"Devices · {details[0]}\n{text}", _html.card("Devices", details, table))
