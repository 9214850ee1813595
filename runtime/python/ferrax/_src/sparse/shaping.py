"""Transposing, reshaping, broadcasting, joining and summing.

An operation that would mix axes of different kinds makes them sparse first.
"""

import itertools
import math
from collections.abc import Sequence

from ferrax._core import Array
from ferrax._src.array.narrowing import INT32_MAX, counting_dtype
from ferrax._src.base import shapes
from ferrax._src.base.config import enable_x64
from ferrax._src.base.types import Shape
from ferrax._src.lax.basics import INT64, insert_axis
from ferrax._src.lax.common import INT32, filled, join, resized
from ferrax._src.sparse.dense import unravel
from ferrax._src.sparse.entries import Entries, padding
from ferrax._src.sparse.layout import in_one_layout, with_layout
from ferrax._src.sparse.positions import listing, total
from ferrax._src.transforms.fused import fused


def transpose(m: Entries, order: Sequence[int]) -> Entries:
    rank = len(order)
    if list(order) == list(range(rank)):
        return m
    cuts = [cut for cut in range(rank + 1) if sorted(order[:cut]) == list(range(cut))]
    batch = max(cut for cut in cuts if cut <= m.n_batch)
    first_dense = min(cut for cut in cuts if cut >= m.first_dense)
    m = with_layout(m, batch, rank - first_dense)
    listed, sparse = [*order[:batch], batch], order[batch:first_dense]
    dense = [axis - first_dense + batch + 1 for axis in order[first_dense:]]
    return m.replace(
        data=shapes.permute(m.data, listed + dense),
        columns=tuple(shapes.permute(m.columns[axis - batch], listed) for axis in sparse),
        shape=tuple(m.shape[axis] for axis in order),
        is_sorted=m.is_sorted and list(sparse) == sorted(sparse),
        given=m.given[::-1],
        format={"csr": "csc", "csc": "csr"}.get(m.format, m.format),
    )


def _cuts(shape: Shape, size: int) -> list[int]:
    """How many leading axes can hold `size` elements."""
    return [cut for cut in range(len(shape) + 1) if math.prod(shape[:cut]) == size]


def _reshaped_columns(m: Entries, sizes: Shape) -> list[Array]:
    """Those of padding mean nothing."""
    columns = [c for c, size in zip(m.columns, m.sparse_shape, strict=True) if size != 1]
    old, new = (tuple(size for size in shape if size != 1) for shape in (m.sparse_shape, sizes))
    if old != new:
        dtype = counting_dtype(max(new), "reshape")
        with enable_x64(True):
            wide = INT64 if m.sparse_size > INT32_MAX else INT32
            flat = shapes.convert(columns[0], wide)
            for column, size in zip(columns[1:], old[1:], strict=True):
                flat = flat * size + shapes.convert(column, wide)
            columns = [shapes.convert(column, dtype) for column in unravel(flat, new)]
    rest = iter(columns)
    return [filled(m.column_shape, 0, INT32) if size == 1 else next(rest) for size in sizes]


def _rebatched(x: Array, old: Shape, new: Shape) -> Array:
    own, rest = x.shape[: len(old)], x.shape[len(old) :]
    if math.prod(own) == 1:
        return shapes.reshape(x, (1,) * len(new) + rest)
    return shapes.reshape(shapes.broadcast(x, old + rest), new + rest)


@fused("shape")
def reshape(m: Entries, shape: Shape) -> Entries:
    if shape == m.shape:
        return m
    if 0 in shape:
        return padding(shape, m.data.dtype, 0, 0, 0)
    while not (cuts := _cuts(shape, math.prod(m.batch_shape))):
        m = with_layout(m, m.n_batch - 1, m.n_dense)
    # A new axis of size 1 between the batch and the sparse axes joins the batch.
    own_ones = len(list(itertools.takewhile(lambda size: size == 1, m.sparse_shape)))
    n_batch = max(cuts[0], cuts[-1] - own_ones)
    while not (cuts := _cuts(shape[n_batch:], m.sparse_size)):
        m = with_layout(m, m.n_batch, m.n_dense - 1)
    first_dense = n_batch + cuts[-1]

    def rebatched(x: Array) -> Array:
        return _rebatched(x, m.batch_shape, shape[:n_batch])

    data = shapes.reshape(m.data, m.data.shape[: m.n_batch + 1] + shape[first_dense:])
    columns = tuple(map(rebatched, _reshaped_columns(m, shape[n_batch:first_dense])))
    result = Entries(rebatched(data), columns, shape, n_batch, is_unique=m.is_unique)
    return result.keeping(rebatched(m.inside()))


def _repeated(m: Entries, axis: int, size: int) -> Entries:
    """Along a sparse axis of size 1."""
    m, rank = m.keeping(m.inside()), m.n_batch + 1

    def repeat(x: Array) -> Array:
        copies = shapes.broadcast(insert_axis(x, rank), resized(x.shape, rank - 1, m.nse, size))
        return shapes.reshape(copies, resized(x.shape, rank - 1, m.nse * size))

    columns = list(map(repeat, m.columns))
    old = columns[axis - m.n_batch]
    columns[axis - m.n_batch] = old * size + shapes.convert(listing(old.shape), old.dtype) % size
    shape = resized(m.shape, axis, size)
    return m.replace(data=repeat(m.data), columns=tuple(columns), shape=shape)


def broadcast(m: Entries, shape: Shape) -> Entries:
    if shape == m.shape:
        return m
    if 0 in shape:
        return padding(shape, m.data.dtype, 0, 0, 0)
    if new := (1,) * (len(shape) - len(m.shape)):
        data, *columns = (shapes.reshape(x, new + x.shape) for x in (m.data, *m.columns))
        m = m.replace(
            data=data, columns=tuple(columns), shape=new + m.shape, n_batch=len(new) + m.n_batch
        )
    for axis in range(m.n_batch, m.first_dense):
        if m.shape[axis] != shape[axis]:
            m = _repeated(m, axis, shape[axis])
    data = shapes.broadcast(m.data, m.data.shape[: m.n_batch + 1] + shape[m.first_dense :])
    return m.replace(data=data, shape=shape)


def _joined(arrays: Sequence[Entries], axis: int, shape: Shape) -> Entries:
    """The buffers are joined along `axis`, which is a batch axis or that of the entries."""
    n_batch = arrays[0].n_batch

    def joined(buffers: Sequence[Array]) -> Array:
        batch = shapes.broadcast_shapes(*(resized(x.shape, axis, 1)[:n_batch] for x in buffers))
        wanted = (
            resized(batch + x.shape[n_batch:], axis, m.positions[axis])
            for x, m in zip(buffers, arrays, strict=True)
        )
        dtype = max((x.dtype for x in buffers), key=lambda dtype: dtype.itemsize)
        buffers = [x if x.dtype is dtype else shapes.convert(x, dtype) for x in buffers]
        return join(list(map(shapes.broadcast, buffers, wanted)), axis)

    data, *columns = map(joined, zip(*((m.data, *m.columns) for m in arrays), strict=True))
    return Entries(data, tuple(columns), shape, n_batch)


def add(*arrays: Entries) -> Entries:
    """They have one shape. All their entries are kept."""
    members = in_one_layout(arrays)
    return _joined(members, members[0].n_batch, members[0].shape)


def _lengthened(m: Entries, nse: int) -> Entries:
    if nse == m.nse:
        return m
    return add(m, padding(m.shape, m.data.dtype, m.n_batch, m.n_dense, nse - m.nse))


@fused("axis")
def concatenate(arrays: Sequence[Entries], axis: int) -> Entries:
    first = in_one_layout(arrays)[0]
    n_dense = min(first.n_dense, len(first.shape) - axis - 1)
    arrays = [with_layout(m, first.n_batch, n_dense) for m in arrays]
    ends = list(itertools.accumulate(m.shape[axis] for m in arrays))
    shape, is_unique = resized(first.shape, axis, ends[-1]), all(m.is_unique for m in arrays)
    if axis < first.n_batch:
        nse = max(m.nse for m in arrays)
        result = _joined([_lengthened(m, nse) for m in arrays], axis, shape)
    else:
        moved = []
        for m, start in zip(arrays, [0, *ends], strict=False):
            columns = list(m.columns)
            columns[axis - m.n_batch] += start
            moved.append(m.replace(columns=tuple(columns), shape=shape).keeping(m.inside()))
        result = add(*moved)
    return result.replace(is_unique=is_unique and bool(result.columns))


@fused("axes")
def reduce_sum(m: Entries, axes: tuple[int, ...]) -> Entries:
    kept = [axis for axis in range(len(m.shape)) if axis not in axes]
    shape = tuple(m.shape[axis] for axis in kept)
    batch = sorted(range(m.n_batch), key=lambda axis: axis in axes)
    order, n_batch = [*batch, *range(m.n_batch, len(m.shape))], len(set(batch) - set(axes))
    m = with_layout(transpose(m, order), n_batch, m.n_dense)
    dense = [axis - m.first_dense + n_batch + 1 for axis in axes if axis >= m.first_dense]
    columns = tuple(c for c, axis in zip(m.columns, order[n_batch:], strict=False) if axis in kept)
    return Entries(total(m.data, dense), columns, shape, n_batch).keeping(m.inside())
