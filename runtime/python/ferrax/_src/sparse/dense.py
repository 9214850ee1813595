"""From dense arrays to entries, and back."""

import math
from collections.abc import Sequence

from ferrax._core import Array
from ferrax._src.array.narrowing import counting_dtype
from ferrax._src.base.shapes import broadcast, convert, reshape
from ferrax._src.base.types import Shape
from ferrax._src.lax.common import filled, with_rank
from ferrax._src.sparse.duplicates import is_nonzero, packed_slots
from ferrax._src.sparse.entries import Entries
from ferrax._src.sparse.positions import listing, masked, put, read_at, take, total, write_at
from ferrax._src.transforms.fused import fused


def unravel(flat: Array, shape: Shape) -> tuple[Array, ...]:
    """Indices from positions in row-major order. The first is left to run over its size."""
    columns = []
    for size in reversed(shape[1:]):
        flat, column = flat // max(size, 1), flat % max(size, 1)
        columns.append(column)
    return (flat, *reversed(columns)) if shape else ()


def _listed(x: Array, n_batch: int, n_dense: int) -> Array:
    """With the sparse axes as one."""
    first_dense = x.ndim - n_dense
    size = math.prod(x.shape[n_batch:first_dense])
    counting_dtype(size, "fromdense")
    return reshape(x, (*x.shape[:n_batch], size, *x.shape[first_dense:]))


@fused("n_batch", "n_dense")
def nonzero_slots(x: Array, n_batch: int, n_dense: int) -> Array:
    return packed_slots(is_nonzero(_listed(x, n_batch, n_dense), n_batch + 1))


@fused("nse", "n_batch", "n_dense")
def from_dense(x: Array, slots: Array, nse: int, n_batch: int, n_dense: int) -> Entries:
    """`slots` are the `nonzero_slots`."""
    sparse_shape, size = x.shape[n_batch : x.ndim - n_dense], slots.shape[-1]
    if sparse_shape:
        flat = put(listing(slots.shape), slots, nse, fill=size)
    else:  # With one place and no indices, a zero is stored like any value, and has a derivative.
        flat = listing((*x.shape[:n_batch], nse))
    data = take(_listed(x, n_batch, n_dense), flat)
    m = Entries(data, unravel(flat, sparse_shape), x.shape, n_batch, is_unique=True)
    return m.keeping(flat < size).replace(is_sorted=True)


def accumulate(m: Entries, values: Array, axes: Sequence[int]) -> Array:
    """Add up a value for each entry, which is zero for padding, by the entry's indices on these
    ascending axes."""
    rank = m.n_batch + 1
    if all(axis < m.n_batch for axis in axes):
        return total(values, [axis for axis in range(rank) if axis not in axes])
    zeros = filled([*(m.shape[axis] for axis in axes), *values.shape[rank:]], 0, values.dtype)
    coordinates = [broadcast(m.coordinates()[axis], m.positions) for axis in axes]
    return write_at(convert(zeros, values.dtype, values.weak_type), coordinates, values)


@fused()
def to_dense(m: Entries) -> Array:
    return accumulate(m, m.values(), range(m.first_dense))


@fused("fill")
def read_places(m: Entries, x: Array, fill: int = 0) -> Array:
    """What `x`, which broadcasts to the shape of `m`, has at the place of each entry."""
    x = with_rank(x, len(m.shape))
    axes = [axis for axis in range(m.first_dense) if x.shape[axis] != 1]
    x = reshape(x, [*(x.shape[axis] for axis in axes), *x.shape[m.first_dense :]])
    values = read_at(x, [m.coordinates()[axis] for axis in axes], m.positions)
    return masked(m.inside(), values, fill)
