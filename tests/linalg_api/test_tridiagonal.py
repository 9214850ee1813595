"""`eigh_tridiagonal` on matrices so large that it does not form them."""

import functools

import ferrax as fx
import numpy as np
import pytest
import scipy.linalg
from ferrax.scipy.linalg import eigh_tridiagonal
from ferrax.test_util import check_grads
from oracle import uniform

N = 105
some = functools.partial(eigh_tridiagonal, select="i")
MATRICES = {
    "random": (uniform(N), uniform(N - 1)),
    "laplacian": (np.full(N, 2.0), np.full(N - 1, -1.0)),
    "identity": (np.ones(N), np.zeros(N - 1)),
    "zero": (np.zeros(N), np.zeros(N - 1)),
    "zero diagonal": (np.zeros(N), np.ones(N - 1)),
    "huge": (uniform(N) * 1e30, uniform(N - 1) * 1e30),
    "tiny": (uniform(N) * 1e-25, uniform(N - 1) * 1e-25),
    "graded": (np.geomspace(1, 1e-20, N), np.geomspace(1, 1e-20, N - 1)),
    "glued": (np.tile(abs(np.arange(-10.0, 11)), 5), np.tile([*[1] * 20, 1e-14], 5)[:-1]),
}


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("name", MATRICES)
def test_values_and_vectors(name, dtype):
    d, e = (x.astype(dtype) for x in MATRICES[name])
    e = e * np.exp(1j * uniform(N - 1, dtype="float64")) if dtype == "complex128" else e
    dense = (np.diag(d) + np.diag(e, 1) + np.diag(e.conj(), -1)).astype(complex)
    bands, eps = (dense.diagonal().real, abs(dense.diagonal(1))), np.finfo(dtype).eps
    expected = scipy.linalg.eigvalsh_tridiagonal(*bands, lapack_driver="stebz")
    close = functools.partial(np.testing.assert_allclose, rtol=0, atol=20 * eps * abs(dense).max())
    with fx.enable_x64(dtype == "complex128"):
        close(eigh_tridiagonal(d, e, eigvals_only=True), expected)
        for first, last in [(0, 0), (N - 12, N - 1)]:
            close(
                some(d, e, select_range=(first, last), eigvals_only=True),
                expected[first : last + 1],
            )
            values, vectors = map(np.asarray, some(d, e, select_range=(first, last)))
            assert (values.dtype, vectors.dtype) == (d.real.dtype, d.dtype)
            close(values, expected[first : last + 1])
            close(dense @ vectors, vectors * values)
            np.testing.assert_allclose(
                vectors.conj().T @ vectors, np.eye(len(values)), atol=20 * eps
            )


def test_the_lowest_modes_of_a_fine_grid():
    n = 50_000
    values, vectors = some(np.full(n, 2, "f4"), np.full(n - 1, -1, "f4"), select_range=(0, 2))
    angles = np.pi * np.arange(1, 4) / (n + 1)
    np.testing.assert_allclose(values, 4 * np.sin(angles / 2) ** 2, rtol=1e-5)
    modes = np.sin(np.arange(1, n + 1)[:, None] * angles) * (2 / (n + 1)) ** 0.5
    np.testing.assert_allclose(abs(vectors), abs(modes), atol=1e-7)


@pytest.mark.parametrize("eigvals_only", [True, False])
@pytest.mark.parametrize("n", [5, 40])
def test_derivatives_and_batching(n, eigvals_only):
    solve = functools.partial(some, select_range=(2, 4), eigvals_only=eigvals_only)
    d, e = np.arange(n) + uniform(n, dtype="float64") / 9, uniform(n - 1, dtype="float64")
    with fx.enable_x64(True):
        check_grads(solve, (d, e), 2)
        mapped = fx.vmap(solve, (0, None))(np.stack([-d, d]), e)
        for pair, alone in zip(*map(fx.tree.leaves, (mapped, solve(d, e))), strict=True):
            np.testing.assert_allclose(pair[1], alone, atol=1e-12)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_gives_nan(bad):
    d, e = np.append(uniform(N - 1), np.float32(bad)), uniform(N - 1)
    found = eigh_tridiagonal(d, e, eigvals_only=True), *some(d, e, select_range=(0, 0))
    assert all(np.isnan(x).all() for x in found)


@pytest.mark.parametrize("bounds", [None, (2, 1), (0, 3), (-1, 1)])
def test_a_bad_range(bounds):
    with pytest.raises(ValueError, match="select_range"):
        some(np.ones(3), np.ones(2), select_range=bounds)
