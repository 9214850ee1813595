"""Slices and gathers, with the parameters of the runtime's operations."""

import math
from collections.abc import Sequence

from ferrax._core import Array, bind
from ferrax._src.base.shapes import broadcast, broadcast_shapes, convert, reshape
from ferrax._src.base.types import Shape
from ferrax._src.lax.basics import clip
from ferrax._src.lax.common import BOOL, INT32, filled, flat
from ferrax._src.sparse.duplicates import shrunk, without_duplicates
from ferrax._src.sparse.entries import Entries, padding
from ferrax._src.sparse.matching import Matches, find, room
from ferrax._src.sparse.positions import listing, read_at
from ferrax._src.transforms.fused import fused
from ferrax._src.transforms.vmap import vmap


def _cut_buffer(x: Array, cuts: dict[int, tuple[int | Array, int, int]]) -> Array:
    """`cuts` has a start, a step and a size for some axes."""
    for axis, (start, step, size) in cuts.items():
        if isinstance(start, Array):
            x = bind("gather", x, start, axes=[axis], window=[size])
        elif (size, step) != (x.shape[axis], 1):
            starts, steps, shape = [0] * x.ndim, [1] * x.ndim, list(x.shape)
            starts[axis], steps[axis], shape[axis] = start, step, size
            x = bind("slice", x, starts=starts, steps=steps, shape=shape)
    return x


def _cut(m: Entries, starts: Sequence[int | Array], steps: Sequence[int], shape: Shape) -> Entries:
    cuts = list(zip(starts, steps, shape, strict=True))

    def along_batch(x: Array) -> Array:
        whole = [axis for axis in range(m.n_batch) if x.shape[axis] == m.shape[axis]]
        return _cut_buffer(x, {axis: cuts[axis] for axis in whole})

    data = _cut_buffer(along_batch(m.data), dict(enumerate(cuts[m.first_dense :], m.n_batch + 1)))
    keep, columns = along_batch(m.inside()), []
    for column, (start, step, size) in zip(m.columns, cuts[m.n_batch :], strict=False):
        start = convert(start, column.dtype) if isinstance(start, Array) else start
        distance = along_batch(column) - start if step > 0 else start - along_batch(column)
        columns.append(distance // abs(step))
        keep &= (distance >= 0) & (distance % abs(step) == 0) & (columns[-1] < size)
    result = Entries(data, tuple(columns), shape, m.n_batch, is_unique=m.is_unique)
    return shrunk(result.keeping(keep))


@fused("starts", "steps", "shape")
def _slice(m: Entries, starts: Shape, steps: Shape, shape: Shape) -> Entries:
    return _cut(m, starts, steps, shape)


def static_slice(m: Entries, starts: Shape, steps: Shape, shape: Shape) -> Entries:
    if shape == m.shape and all(step == 1 for step in steps):
        return m
    return _slice(m, starts, steps, shape)


@fused("axes", "sizes")
def _window(m: Entries, starts: list[Array], axes: Shape, sizes: Shape) -> Entries:
    given = dict(zip(axes, starts, strict=True))
    return _cut(m, [given.get(axis, 0) for axis in range(len(sizes))], [1] * len(sizes), sizes)


@fused("axes", "sizes", "nse")
def _matched(m: Entries, matches: Matches, axes: Shape, sizes: Shape, nse: int) -> Entries:
    """A batch, of the entries that each query matched."""
    positions = (len(matches.first), nse)
    offsets = listing(positions)
    chosen = read_at(matches.order, [matches.first[:, None] + offsets], positions)
    columns = tuple(
        filled(positions, 0, INT32) if axis in axes else read_at(column, [chosen], positions)
        for axis, column in enumerate(m.columns)
    )
    data = read_at(m.data, [chosen], positions)
    result = Entries(data, columns, (positions[0], *sizes), 1, is_unique=True)
    return result.keeping(offsets < matches.counts[:, None])


def gather(m: Entries, starts: Sequence[Array], axes: Shape, window: Shape) -> Entries:
    """The positions become batch axes."""
    positions = broadcast_shapes(*(x.shape for x in starts))
    spans = dict(zip(axes, window, strict=True))
    sizes = tuple(spans.get(axis, size) for axis, size in enumerate(m.shape))
    if 0 in positions or 0 in m.shape:
        return padding(positions + sizes, m.data.dtype, len(positions) + m.n_batch, m.n_dense, 0)
    starts = [clip(x, 0, m.shape[a] - sizes[a]) for x, a in zip(starts, axes, strict=True)]
    if not positions:
        return _window(m, starts, axes, sizes)
    m, count = without_duplicates(m), math.prod(positions)
    starts = [flat(broadcast(x, positions)) for x in starts]
    if not m.n_batch and max(axes) < m.first_dense and set(window) == {1}:
        # Whole rows or single elements are looked up. A window tests every entry.
        matches = find(starts, filled((count,), True, BOOL), m, axes)
        bound = min(m.nse, math.prod(sizes[: m.first_dense]))
        nse = room(bound, count, matches.counts, lambda counts: counts)
        result = _matched(m, matches, axes, sizes, nse)
    else:
        result = vmap(lambda starts: _window(m, starts, axes, sizes))(starts)
        result = result.replace(shape=(count, *sizes), n_batch=m.n_batch + 1)
    data, *columns = (reshape(x, positions + x.shape[1:]) for x in (result.data, *result.columns))
    n_batch = m.n_batch + len(positions)
    return Entries(data, tuple(columns), positions + sizes, n_batch, is_unique=result.is_unique)
