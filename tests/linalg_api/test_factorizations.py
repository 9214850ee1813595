"""The factors multiply back to the matrix, whatever its size, rank and scale."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax.lax import linalg
from oracle import uniform

DTYPES = ["float32", "float64", "complex64", "complex128"]
SQUARES = [(n, n) for n in (1, 2, 3, 5, 17, 70, 131)]
SHAPES = [*SQUARES, (1, 4), (4, 1), (6, 4), (4, 6), (9, 2), (3, 40), (120, 55), (67, 90)]


@pytest.fixture(params=DTYPES)
def dtype(request):
    with fx.enable_x64(True):
        yield request.param


def awkward(m, n, dtype):
    """A stack of matrices that are singular, badly scaled, defective or slow to converge."""
    a, limits = uniform(m, n, dtype=dtype), np.finfo(dtype)
    rank = min(m, n) // 2
    cycle = np.roll(np.eye(m, n), 1, 0)
    matrices = [
        a,
        a * limits.max**0.8,
        a * limits.tiny**0.6,
        a * np.logspace(0, -12, n),
        a * np.logspace(-12, 0, m)[:, None],
        a[:, :rank] @ a[:rank],
        np.tril(a),
        np.round(a.real / 2.5),
        np.zeros((m, n)),
        np.ones((m, n)),
        np.eye(m, n),
        np.eye(m, n, 1),
        np.eye(m, n, 1) + np.eye(m, n, -1),
        np.eye(m, n, 1) - np.eye(m, n, -1) + np.eye(m, n),
        cycle,
        1 / (1 + np.arange(m)[:, None] + np.arange(n)),
    ]
    return np.stack(matrices).astype(dtype)


def wide(*arrays):
    return [np.asarray(x).astype(complex) for x in arrays]


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def assert_near(actual, expected, a, relative=True):
    """Equal to within the rounding errors that a stable method makes on each matrix of `a`."""
    error = np.abs(actual - expected).max((-2, -1))
    size = np.abs(wide(a)[0]).sum(-1).max(-1) if relative else np.ones(len(a))
    bound = 8 * (max(a.shape[-2:]) + 2) * np.finfo(a.dtype).eps * size
    assert (error <= bound).all(), (a.shape, np.flatnonzero(~(error <= bound)), error / bound)


def assert_orthonormal(q, a):
    assert_near(adjoint(q) @ q, np.eye(q.shape[-1]), a, relative=False)


def test_lu(dtype):
    for m, n in SHAPES:
        a, k = awkward(m, n, dtype), min(m, n)
        packed, pivots, order = linalg.lu(a)
        [packed] = wide(packed)
        lower = np.tril(packed[..., :k], -1) + np.eye(m, k)
        assert np.abs(lower).max() <= 1.42
        rows = np.take_along_axis(a, np.asarray(order)[..., None], 1)
        assert_near(lower @ np.triu(packed[..., :k, :]), rows, a)
        np.testing.assert_array_equal(linalg.lu_pivots_to_permutation(pivots, m), order)


@pytest.mark.parametrize("full", [False, True])
def test_qr(dtype, full):
    for m, n in SHAPES:
        a = awkward(m, n, dtype)
        q, r = wide(*linalg.qr(a, full_matrices=full))
        assert_orthonormal(q, a)
        assert_near(q @ np.triu(r), a, a)
        q, r, order = linalg.qr(a, full_matrices=full, pivoting=True)
        q, r = wide(q, r)
        assert_near(q @ r, np.take_along_axis(a, np.asarray(order)[:, None], 2), a)
        assert (np.diff(np.abs(np.diagonal(r[0]))) <= 0).all()


def test_qr_of_the_largest_numbers(dtype):
    a = np.array([[[0.75, 0.125], [0.25, -0.25]]], dtype)
    q, r = wide(*linalg.qr(a * np.finfo(dtype).max))
    assert_orthonormal(q, a)
    assert_near(q @ (r.real / np.finfo(dtype).max), a, a)


def test_cholesky_and_triangular_solve(dtype):
    for n, _ in SQUARES:
        root = uniform(3, n, n, dtype=dtype)
        a = (root @ adjoint(root) + n * np.eye(n)).astype(dtype)
        lower = linalg.cholesky(a)
        assert_near(wide(lower)[0] @ adjoint(wide(lower)[0]), a, a)
        both = lower + np.triu(np.asarray(lower).swapaxes(1, 2), 1)
        for k, is_lower, transpose in np.ndindex(2, 2, 2):
            b = uniform(3, n, 1 + 20 * k, dtype=dtype)
            x = linalg.triangular_solve(
                both, b, left_side=True, lower=is_lower, transpose_a=transpose
            )
            used = np.tril(both) if is_lower != transpose else np.triu(both)
            assert_near(used @ wide(x)[0], b, b)


def test_eigh(dtype):
    for n, _ in SQUARES:
        a = awkward(n, n, dtype)
        a = a + adjoint(a)
        vectors, values = wide(*linalg.eigh(a))
        assert_orthonormal(vectors, a)
        assert_near(vectors * values[:, None] @ adjoint(vectors), a, a)
        assert (np.diff(values.real) >= 0).all()
        assert_near(wide(jnp.linalg.eigvalsh(a))[0][:, None], values[:, None], a)


@pytest.mark.parametrize("full", [False, True])
def test_svd(dtype, full):
    for m, n in SHAPES:
        a, k = awkward(m, n, dtype), min(m, n)
        u, s, vh = wide(*linalg.svd(a, full_matrices=full))
        assert_orthonormal(u, a)
        assert_orthonormal(adjoint(vh), a)
        assert_near(u[..., :k] * s[:, None] @ vh[:, :k], a, a)
        assert (np.diff(s.real) <= 0).all() and (s.real >= 0).all()
        assert_near(wide(jnp.linalg.svdvals(a))[0][:, None], s[:, None], a)


@pytest.mark.parametrize("dtype", ["float32", "float64"], indirect=True)
def test_close_and_repeated_values_keep_their_vectors_orthogonal(dtype):
    n = 105
    steps, beside = np.arange(n), np.eye(n, k=1)
    glue = np.where(steps % 21 == 0, 1e-7, 1)
    bands = [
        np.diag(abs(steps - n // 2)) + beside,
        np.diag(abs(steps % 21 - 10)) + beside * glue,
        np.eye(n) + beside * 1e-7,
        np.eye(n) + beside * 1e-15,
        np.diag(steps % 2) + beside * (steps % 3),
        (np.eye(n) + beside) * 0.4**steps,
        (np.eye(n) + beside) * 0.4 ** abs(steps - n // 2),
    ]
    a = np.stack(bands).astype(dtype)
    u, s, vh = wide(*linalg.svd(a))
    assert_orthonormal(u, a)
    assert_orthonormal(vh, a)
    assert_near(u * s[:, None] @ vh, a, a)
    a = a + adjoint(a)
    vectors, values = wide(*linalg.eigh(a))
    assert_orthonormal(vectors, a)
    assert_near(vectors * values[:, None] @ adjoint(vectors), a, a)


def test_no_root_is_missed_among_many_joins():
    a = uniform(300, 70, 70, dtype="float64")
    with fx.enable_x64(True):
        values, singular = jnp.linalg.eigh(a + adjoint(a))[0], jnp.linalg.svd(a)[1]
    np.testing.assert_allclose(values, np.linalg.eigvalsh(a + adjoint(a)), atol=1e-11)
    np.testing.assert_allclose(singular, np.linalg.svd(a)[1], atol=1e-11)


def test_a_large_diagonal_matrix_keeps_its_small_singular_values():
    values = np.append(np.logspace(0, -20, 60), np.zeros(10)).astype("float32")
    s = jnp.linalg.svd(np.diag(np.random.default_rng(0).permutation(values)))[1]
    np.testing.assert_allclose(s, values, rtol=1e-6)


def test_matrices_large_enough_to_be_shared_between_threads(dtype):
    a = uniform(1, 370, 370, dtype=dtype)
    tall, square = a[..., :210], a + adjoint(a)
    vectors, values = wide(*linalg.eigh(square))
    assert_orthonormal(vectors, square)
    assert_near(vectors * values[:, None] @ adjoint(vectors), square, square)
    u, s, vh = wide(*linalg.svd(tall, full_matrices=False))
    assert_orthonormal(u, tall)
    assert_near(u * s[:, None] @ vh, tall, tall)
    definite = square + (4 * np.abs(values).max() * np.eye(370)).astype(dtype)
    [lower] = wide(linalg.cholesky(definite))
    assert_near(lower @ adjoint(lower), definite, definite)
    assert_near(definite @ wide(jnp.linalg.solve(definite, tall))[0], tall, tall)


def test_schur(dtype):
    for n, _ in SQUARES[:-1]:
        a = awkward(n, n, dtype)
        form, vectors = wide(*linalg.schur(a))
        assert_orthonormal(vectors, a)
        assert_near(vectors @ np.triu(form, -(a.dtype.kind == "f")) @ adjoint(vectors), a, a)
        blocks = np.diagonal(form, -1, 1, 2) != 0
        assert not (blocks[:, 1:] & blocks[:, :-1]).any()


def test_eig(dtype):
    for n, _ in SQUARES[:-1]:
        a = awkward(n, n, dtype)
        values, left, right = wide(*linalg.eig(a))
        assert_near(a @ right, right * values[:, None], a)
        assert_near(adjoint(left) @ a, values[..., None] * adjoint(left), a)
        np.testing.assert_allclose(np.linalg.norm([left, right], axis=-2), 1, rtol=1e-5)
        assert_near(wide(jnp.linalg.eigvals(a))[0][:, None], values[:, None], a)


def test_small_eigenvalues_of_a_matrix_whose_rows_differ_in_scale(dtype):
    a = uniform(7, 7, dtype=dtype)
    scales = np.logspace(-12, 12, 7, dtype=a.real.dtype)
    for order in (range(7), [3, 6, 0, 5, 1, 4, 2]):
        [values] = wide(jnp.linalg.eigvals(a * scales[order, None]))
        np.testing.assert_allclose(values.prod(), np.linalg.det(a), rtol=1e-4)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "svd", "svdvals", "eig", "eigvals"])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_its_neighbours(name, bad):
    a = uniform(2, 6, 6)
    a[0, 3, 1] = bad
    for result in fx.tree.leaves(getattr(jnp.linalg, name)(a)):
        assert np.isnan(result[0]).all() and np.isfinite(result[1]).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["cholesky", "inv", "qr", "slogdet", "pinv"])
def test_direct_methods_pass_on_what_is_not_finite(name, bad):
    a = uniform(40, 40) + 50 * np.eye(40, dtype="float32")
    a[3, 1] = a[1, 3] = a[7, 1] = bad
    assert not np.isfinite(fx.tree.leaves(getattr(jnp.linalg, name)(a))[-1]).all()


def cofactors(a):
    def minor(i, j):
        return np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))

    return np.array([[(-1) ** (i + j) * minor(i, j) for j in range(len(a))] for i in range(len(a))])


def test_the_slope_of_a_determinant_is_its_cofactors_at_any_rank(dtype):
    a = uniform(5, 5, dtype=dtype)
    zeros = [[], [0], [2], [4], [0, 4], [1, 2], [0, 2, 3], [0, 1, 2, 3, 4]]
    triangles = [np.triu(a) - np.diag(np.diag(a) * np.isin(range(5), at)) for at in zeros]
    stack = np.array([a, a * [0, 1, 1, 1, 1], 0 * a, *triangles, *(x[::-1] for x in triangles)])
    stack = stack.astype(dtype)
    slopes = fx.grad(lambda x: jnp.linalg.det(x).sum(), holomorphic=dtype[0] == "c")(stack)
    for matrix, slope in zip(stack, slopes, strict=True):
        expected = cofactors(matrix.astype(complex))
        tolerance = 200 * np.finfo(dtype).eps * abs(expected).max()
        np.testing.assert_allclose(slope, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("pivots", "slopes"),
    [([1e6, 1, 1, 0], [0, 0, 0, 1e6]), ([0, 0, 1e6, 1e6], [0] * 4), ([0, 1e30, 0, 1e30], [0] * 4)],
)
def test_large_pivots_do_not_leak_into_the_slope_of_a_zero_determinant(pivots, slopes):
    slope = fx.grad(jnp.linalg.det)(np.diag(np.float32(pivots)))
    np.testing.assert_allclose(slope, np.diag(slopes), rtol=1e-5)


def test_a_cholesky_factor_can_be_built_up_from_zero():
    rows, factor = np.float32([[0, 1, 2], [1, 1, 2], [3, 0, 1]]), jnp.zeros((3, 3))
    for count, row in enumerate(rows, 1):
        factor = linalg.cholesky_update(factor, row)
        np.testing.assert_allclose(factor.T @ factor, rows[:count].T @ rows[:count], atol=1e-5)
