"""Sparse arrays with all that makes them awkward, and what they are as NumPy arrays."""

from importlib import import_module

import numpy as np
from ferrax.experimental import sparse


def sparse_of(library):
    return import_module(f"{library.__name__}.experimental.sparse")


def layouts(rank):
    return [(b, d) for b in range(rank + 1) for d in range(rank + 1 - b)]


def awkward(shape, n_batch=0, n_dense=0, nse=7, dtype="float32", seed=0):
    """A BCOO that is unsorted, and has duplicates, negative indices and padding that holds NaN.
    Also gives its dense form."""
    rng = np.random.default_rng([seed, n_batch, n_dense, *shape])
    batch, sizes = shape[:n_batch], np.array(shape[n_batch : len(shape) - n_dense], int)
    data = rng.integers(-4, 5, (*batch, nse, *shape[len(shape) - n_dense :])).astype(dtype)
    indices = rng.integers(-sizes, sizes, (*batch, nse, len(sizes))).astype("int32")
    indices[..., 1, :] = indices[..., 0, :]
    dense = np.zeros(shape, dtype)
    for entry in np.ndindex(*batch, nse):
        if len(sizes) and entry[-1] % 5 == 3:
            axis = rng.integers(len(sizes))
            indices[entry][axis] = rng.choice([sizes[axis], sizes[axis] + 2, -sizes[axis] - 1])
            data[entry] = np.nan if data.dtype.kind in "fc" else 99
        else:
            dense[(*entry[:-1], *indices[entry])] += data[entry]
    return sparse.BCOO((data, indices), shape=shape), dense


def assert_holds(actual, expected):
    """A sparse or dense result has these elements, and keeps the promises that it makes."""
    dense = np.asarray(sparse.todense(actual))
    assert (dense.shape, dense.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(dense, expected, rtol=1e-5, atol=1e-5)
    if isinstance(actual, sparse.BCOO) and actual.n_sparse and actual.nse:
        sizes = actual.shape[actual.n_batch :][: actual.n_sparse]
        for member in np.asarray(actual.indices).reshape(-1, actual.nse, actual.n_sparse):
            places = [tuple(x) for x in member if ((x >= 0) & (x < sizes)).all()]
            assert not actual.unique_indices or len(set(places)) == len(places)
            assert not actual.indices_sorted or places == sorted(places)
