"""Sparse arrays of zeros, of ones on a diagonal, and of random values."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ferrax._core import Array
from ferrax._src.array.narrowing import counting_dtype
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import reshape, to_shape, to_size
from ferrax._src.base.sites import here
from ferrax._src.base.types import DTypeLike
from ferrax._src.lax.common import default_int, filled
from ferrax._src.numpy import api as jnp
from ferrax._src.random.continuous import uniform
from ferrax._src.random.discrete import choice
from ferrax._src.random.keys import split
from ferrax._src.sparse.base import JAXSparse, to_sizes
from ferrax._src.sparse.dense import unravel
from ferrax._src.sparse.entries import Entries, padding
from ferrax._src.sparse.formats import BCOO, BCSR, check_layout, entries_of_dense
from ferrax._src.sparse.matrices import COO, CSC, CSR
from ferrax._src.sparse.positions import listing
from ferrax._src.transforms.vmap import vmap

_FORMATS: dict[str, type[JAXSparse]] = {x.__name__.lower(): x for x in (BCOO, BCSR, COO, CSR, CSC)}


def _format(name: str) -> type[JAXSparse]:
    if name not in _FORMATS:
        raise ValueError(f"{here()}sparse_format must be one of {list(_FORMATS)}, not {name!r}.")
    return _FORMATS[name]


def empty(
    shape: Sequence[int],
    dtype: DTypeLike = None,
    index_dtype: DTypeLike = "int32",
    sparse_format: str = "bcoo",
    *,
    n_batch: int = 0,
    n_dense: int = 0,
    nse: int = 0,
) -> Any:
    """Zeros, with `nse` entries of padding."""
    *sizes, nse = to_sizes((*to_shape(shape, "empty"), nse), "empty")
    check_layout(tuple(sizes), n_batch, n_dense)
    m = padding(sizes, dtypes.requested(dtype, "empty"), n_batch, n_dense, nse)
    return _format(sparse_format)._from_entries(m, index_dtype)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike = None,
    index_dtype: DTypeLike = "int32",
    sparse_format: str = "bcoo",
    *,
    n_batch: int = 0,
    n_dense: int = 0,
) -> Any:
    """An `N` by `M` matrix with ones on the diagonal that is `k` above the main one.

    >>> eye(1000)
    BCOO(float32[1000, 1000], nse=1000)
    """
    shape, k = to_sizes((N, N if M is None else M), "eye"), to_size(k, "eye")
    check_layout(shape, n_batch, n_dense)
    dtype, first = dtypes.requested(dtype, "eye"), max(-k, 0)
    length = max(min(shape[0], shape[1] - k) - first, 0)
    if n_dense or n_batch == 2:
        nse = length if (n_batch, n_dense) == (0, 1) else min(length, 1)
        m = entries_of_dense(jnp.eye(N, M, k, dtype), nse, n_batch, n_dense)
    elif n_batch:
        positions = shape[0], min(length, 1)
        columns = jnp.broadcast_to(listing(shape[:1])[:, None] + k, positions)
        m = Entries(filled(positions, 1, dtype), (columns,), shape, 1, is_unique=True)
        m = m.keeping(m.inside()).replace(is_sorted=True)
    else:
        rows = listing((length,)) + first
        m = Entries(filled((length,), 1, dtype), (rows, rows + k), shape, 0, True, True)
    return _format(sparse_format)._from_entries(m, index_dtype)


def random_bcoo(
    key: Array,
    shape: Sequence[int],
    *,
    dtype: DTypeLike = float,
    indices_dtype: DTypeLike = None,
    nse: int | float = 0.2,
    n_batch: int = 0,
    n_dense: int = 0,
    unique_indices: bool = True,
    sorted_indices: bool = False,
    generator: Callable[..., Array] = uniform,
    **kwds: Any,
) -> BCOO:
    """Values from `generator(key, shape=, dtype=, **kwds)` at random places. An `nse` under 1 is a
    share of the places. Unique indices take time and memory for every place, stored or not."""
    shape = to_sizes(shape, "random_bcoo")
    check_layout(shape, n_batch, n_dense)
    batch, sparse_shape = shape[:n_batch], shape[n_batch : len(shape) - n_dense]
    size = math.prod(sparse_shape)
    counting_dtype(size, "random_bcoo")
    count = math.ceil(nse * size) if 0 < nse < 1 else int(nse)
    if count < 0 or (unique_indices and count > size):
        raise ValueError(f"{here()}random_bcoo cannot put nse={nse} entries in {size} places.")
    keys = split(key, math.prod(batch) + 1)
    data_shape = (*batch, count, *shape[len(shape) - n_dense :])
    data = generator(keys[0], shape=data_shape, dtype=dtype, **kwds)
    flat = vmap(lambda key: choice(key, size, (count,), not unique_indices))(keys[1:])
    m = Entries(data, unravel(reshape(flat, (*batch, count)), sparse_shape), shape, n_batch)
    result = BCOO._from_entries(m, default_int() if indices_dtype is None else indices_dtype)
    return result.sort_indices() if sorted_indices else result
