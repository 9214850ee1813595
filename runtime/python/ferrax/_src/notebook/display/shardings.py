"""Pictures of which device holds what."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ferrax import _core
from ferrax._core import Array
from ferrax._src.array import placement
from ferrax._src.base import html, pytrees
from ferrax._src.base.devices import Device
from ferrax._src.base.sharding import Index, NamedSharding, Sharding
from ferrax._src.base.types import PyTree

_MOST_ROWS = _MOST_COLUMNS = 16
_TINTS = (html.BLUE, html.ORANGE)


class _Part(NamedTuple):
    spans: Index
    holders: list[Device]

    @property
    def label(self) -> str:
        ids = ",".join(str(device.id) for device in sorted(self.holders, key=lambda x: x.id))
        return f"{self.holders[0].platform.upper()} {ids}"

    @property
    def spelled_index(self) -> str:
        spans = (":" if span.stop is None else f"{span.start}:{span.stop}" for span in self.spans)
        return f"[{', '.join(spans) or '...'}]"


def _grid(shape: Sequence[int], sharding: Sharding) -> list[list[_Part]]:
    """The parts in row-major order. Columns run along the last axis, or along the last that is
    divided if there are more than two."""
    parts: dict[tuple[int, ...], _Part] = {}
    indices = sharding.devices_indices_map(shape).items()
    for position, (device, index) in zip(sharding._positions(len(shape)), indices, strict=True):
        parts.setdefault(position, _Part(index, [])).holders.append(device)
    counts = [count for count in sharding._counts(len(shape)) if count > 1 or len(shape) <= 2]
    columns, ordered = counts[-1] if counts else 1, [parts[at] for at in sorted(parts)]
    return [ordered[at : at + columns] for at in range(0, len(ordered), columns)]


def visualize_sharding(shape: Sequence[int], sharding: Sharding, **style: object) -> None:
    """Print a box for each part of such an array, with the devices that hold it.

    Past two axes, a box also has its index. `style` is not used.
    """
    grid = [
        [part.label + (f" {part.spelled_index}" if len(shape) > 2 else "") for part in row]
        for row in _grid(shape, sharding)
    ]
    width = max(len(label) for row in grid for label in row) + 4

    def rule(left: str, middle: str, right: str) -> str:
        return left + middle.join(["─" * width] * len(grid[0])) + right

    rows = [f"│{'│'.join(label.center(width) for label in row)}│" for row in grid]
    print(rule(*"┌┬┐"), f"\n{rule(*'├┼┤')}\n".join(rows), rule(*"└┴┘"), sep="\n")


def inspect_array_sharding(value: PyTree, *, callback: Callable[[Sharding], object]) -> None:
    """Call `callback` with the sharding of each array in `value`.

    Under `jit`, that happens when the function first runs with arguments laid out in some way.
    """
    for leaf in pytrees.leaves(value):
        array = _core.operand(leaf, "inspect_array_sharding")
        if isinstance(array, _core.Value):
            callback(array.sharding)
        else:
            _core.inspect_placement(array, lambda number: callback(placement.sharding_at(number)))


def visualize_array_sharding(arr: Array, **style: object) -> None:
    """Print a box for each part of `arr`, with the devices that hold it. `style` is not used."""
    shape = arr.shape
    inspect_array_sharding(arr, callback=lambda sharding: visualize_sharding(shape, sharding))


def _cell(part: _Part, shade: int) -> str:
    style = f"text-align:center;padding:4px 10px;background-color:rgba({_TINTS[shade % 2]},0.15)"
    label, index = html.escape(part.label, 40), html.escape(part.spelled_index, 60)
    return f'<td style="{style}"><b>{label}</b><br>{html.faint(index)}</td>'


def sharded_html(x: Array, sharding: NamedSharding) -> str:
    """The usual display of an array, above a grid of its parts."""
    grid = _grid(x.shape, sharding)
    rows = "".join(
        f"<tr>{''.join(_cell(x, i + j) for j, x in enumerate(row[:_MOST_COLUMNS]))}</tr>"
        for i, row in enumerate(grid[:_MOST_ROWS])
    )
    hidden = len(grid) * len(grid[0]) - rows.count("<td ")
    layout = (
        f'<div style="overflow-x:auto"><table style="margin:0;font-size:12px">{rows}</table></div>'
    ) + (html.caption(f"and {html.plural(hidden, 'more part')}") if hidden else "")
    axes = ", ".join(f"{name}: {size}" for name, size in sharding.mesh.shape_tuple)
    details = [html.code(sharding.spec), f"mesh {html.code(axes)}"]
    verb = "Replicated" if sharding.is_fully_replicated else "Sharded"
    values = _core.card(x) or html.preformatted(html.escape(repr(x), 10_000))
    return values + html.card(f"{verb} over {sharding.num_devices} devices", details, layout)
