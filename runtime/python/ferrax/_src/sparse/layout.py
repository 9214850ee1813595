"""Changing which axes are batch, sparse and dense."""

import math
from collections.abc import Sequence

from ferrax._core import Array
from ferrax._src.base.shapes import broadcast, iota, reshape
from ferrax._src.base.types import Shape
from ferrax._src.lax.basics import insert_axis
from ferrax._src.lax.common import INT32
from ferrax._src.sparse.entries import Entries
from ferrax._src.sparse.positions import masked
from ferrax._src.transforms.fused import fused


def _joined(x: Array, first: int, sizes: Shape) -> Array:
    """The axes from `first` on are broadcast to `sizes`, and become one."""
    before, after = x.shape[:first], x.shape[first + len(sizes) :]
    return reshape(broadcast(x, before + sizes + after), (*before, math.prod(sizes), *after))


def _batch_to_sparse(m: Entries) -> Entries:
    axis, sizes = m.n_batch - 1, m.positions[-2:]
    new = iota(INT32, m.column_shape[:axis] + sizes, axis)
    columns = tuple(_joined(c, axis, sizes) for c in (new, *m.columns))
    return m.replace(
        data=_joined(m.data, axis, sizes), columns=columns, n_batch=axis, is_sorted=False
    )


def _dense_to_sparse(m: Entries) -> Entries:
    axis, sizes = m.n_batch, (m.nse, m.dense_shape[0])
    new = iota(INT32, m.column_shape[:axis] + sizes, axis + 1)
    old = [insert_axis(c, axis + 1) for c in m.columns]
    columns = tuple(_joined(c, axis, sizes) for c in (*old, new))
    return m.replace(data=_joined(m.data, axis, sizes), columns=columns, is_sorted=False)


def _is_at(column: Array, axis: int, size: int) -> Array:
    """One-hot, along a new axis."""
    column = insert_axis(column, axis)
    shape = [size if other == axis else 1 for other in range(column.ndim)]
    return column == iota(column.dtype, shape, axis)


def _sparse_to_batch(m: Entries) -> Entries:
    axis = m.n_batch
    data = masked(_is_at(m.columns[0], axis, m.shape[axis]), insert_axis(m.data, axis))
    return Entries(data, tuple(insert_axis(c, axis) for c in m.columns[1:]), m.shape, axis + 1)


def _sparse_to_dense(m: Entries) -> Entries:
    axis = m.n_batch + 1
    data = masked(_is_at(m.columns[-1], axis, m.sparse_shape[-1]), insert_axis(m.data, axis))
    return Entries(data, m.columns[:-1], m.shape, m.n_batch)


@fused("n_batch", "n_dense")
def _relaid(m: Entries, n_batch: int, n_dense: int) -> Entries:
    while m.n_batch > n_batch:
        m = _batch_to_sparse(m)
    while m.n_dense > n_dense:
        m = _dense_to_sparse(m)
    while m.n_batch < n_batch:
        m = _sparse_to_batch(m)
    while m.n_dense < n_dense:
        m = _sparse_to_dense(m)
    return m


def with_layout(m: Entries, n_batch: int, n_dense: int) -> Entries:
    """Making an axis sparse stores no more values. The other way multiplies them by its size."""
    return m if (m.n_batch, m.n_dense) == (n_batch, n_dense) else _relaid(m, n_batch, n_dense)


def in_one_layout(arrays: Sequence[Entries]) -> list[Entries]:
    n_batch, n_dense = min(m.n_batch for m in arrays), min(m.n_dense for m in arrays)
    return [with_layout(m, n_batch, n_dense) for m in arrays]
