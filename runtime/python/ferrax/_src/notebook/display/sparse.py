"""A sparse array: a picture of where its entries are, and the card of their values."""

import base64
import math
import struct
import zlib

import numpy as np

from ferrax import _core
from ferrax._src.array.conversion import from_numpy
from ferrax._src.base import dtypes, html, pytrees
from ferrax._src.notebook.display.survey import is_readable
from ferrax._src.sparse.base import JAXSparse
from ferrax._src.sparse.layout import with_layout

# The longer side of the picture, in pixels.
_SIDE = 240
_LEAST_SIDE = 16


def _png(opacity: np.ndarray) -> str:
    height, width = opacity.shape
    pixels = np.empty((height, width, 4), np.uint8)
    pixels[..., :3], pixels[..., 3] = list(map(int, html.BLUE.split(","))), opacity
    # Each row starts with the number of its filter.
    rows = np.insert(pixels.reshape(height, -1), 0, 0, axis=1)
    header = struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()


def _picture(places: list[np.ndarray], shape: tuple[int, ...]) -> str:
    """Each pixel is darker the more entries it stands for."""
    sides = [max(_LEAST_SIDE, round(_SIDE * size / max(shape))) for size in shape]
    cells = list(map(min, shape, sides))
    rows, columns = (
        (x * (n / size)).astype(int) for x, n, size in zip(places, cells, shape, strict=True)
    )
    counts = np.bincount(rows * cells[1] + columns, minlength=math.prod(cells)).reshape(cells)
    opacity = np.where(counts, 95 + 160 * counts // max(counts.max(), 1), 0)
    enlarged = np.ix_(*(np.arange(side) * n // side for side, n in zip(sides, cells, strict=True)))
    return (
        f'<div><img src="data:image/png;base64,{_png(opacity[enlarged])}" width="{sides[1]}" '
        f'height="{sides[0]}" alt="where the entries are" '
        f'style="border:1px solid rgba({html.GREY},0.5)"></div>'
    )


def as_html(array: JAXSparse) -> str | None:
    """None if its buffers are traced, deleted or no arrays."""
    buffers = pytrees.leaves(array)
    if not all(map(is_readable, buffers)) or "<invalid>" in repr(array):
        return None
    m = array._entries()
    batch, m = m.n_batch, with_layout(m, 0, m.n_dense)
    inside = np.asarray(m.inside())
    values, places = np.asarray(m.data)[inside], [np.asarray(c)[inside] for c in m.columns]
    details = [f"{dtypes.name_of(array.dtype)}{list(array.shape)}"]
    details.append(html.plural(len(values), "entry", "entries"))
    if array.size:
        details.append(f"{100 * values.size / array.size:.3g}% stored")
    if padding := m.nse - len(values):
        details.append(f"{padding:,} of padding")
    details += [f"{k}={n}" for k, n in (("n_batch", batch), ("n_dense", m.n_dense)) if n]
    details.append(html.size(sum(x.nbytes for x in buffers)))
    body = ""
    if places and values.size:
        body = _picture([np.zeros_like(places[0]), *places][-2:], (1, *m.sparse_shape)[-2:])
        if len(places) > 2:
            body += html.caption(f"axes {len(places) - 2} and {len(places) - 1}, the rest overlaid")
    if values.size and (card := _core.card(from_numpy(values, array.dtype))):
        body += html.fold("stored values", card, is_open=not body)
    return html.card(type(array).__name__, details, body)
