"""What a program sees of `experimental.sparse`: beside JAX, and where it is used wrongly."""

import pickle
from importlib import import_module

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from ferrax.experimental import sparse
from oracle import agree, assert_same, staged, uniform
from sparse_cases import assert_holds, awkward, sparse_of

MATRIX = np.float32([[0, 1, 0, 2], [3, 0, 0, 0], [0, 0, 4, 0]])
FORMATS = ["BCOO", "BCSR", "COO", "CSR", "CSC"]


def agree_on_buffers(function, *arguments):
    def buffers(library, *arguments):
        results = staged(library, lambda *xs: function(library, sparse_of(library), *xs))(
            *arguments
        )
        return library.tree.leaves(results)

    agree(buffers, *arguments)


def test_construction_gives_the_buffers_that_jax_has():
    def function(library, sparse, x):
        key = library.random.key(0)
        return (
            [getattr(sparse, name).fromdense(x, nse=4) for name in FORMATS],
            sparse.BCOO.fromdense(x, nse=6),
            sparse.BCOO.fromdense(x, nse=2, n_batch=1),
            sparse.BCOO.fromdense(x, nse=3, n_dense=1),
            sparse.eye(3, 5, 1),
            sparse.eye(4, k=-1, sparse_format="csr"),
            sparse.empty((2, 3), nse=2),
            sparse.random_bcoo(key, (2, 5, 6), dtype="float32", n_batch=1),
            sparse.random_bcoo(
                key, (5, 6), dtype="float32", nse=9, unique_indices=False, sorted_indices=True
            ),
        )

    agree_on_buffers(function, MATRIX)


def test_operations_give_the_buffers_that_jax_has():
    def function(library, sparse, x):
        a = sparse.BCOO.fromdense(x, nse=4)
        twice = a + a
        return a.T, twice, twice.sum_duplicates(nse=5), a.T.sort_indices(), a * x, a.sum(0), a**2

    agree_on_buffers(function, MATRIX)


def test_derivatives_are_those_of_jax():
    def function(library, sparse, x, v):
        a = sparse.BCOO.fromdense(x, nse=5)

        def loss(tree, v):
            return library.numpy.sin(tree["a"] @ v).sum() * tree["scale"], v

        jacobians = [f(lambda a: a @ v)(a).todense() for f in (sparse.jacrev, sparse.jacfwd)]
        return jacobians, sparse.value_and_grad(loss, (0, 1), has_aux=True)(
            {"a": a, "scale": v[0]}, v
        )

    agree_on_buffers(function, MATRIX, uniform(4))


def test_a_finite_element_solve_and_its_gradient():
    """Poisson's equation on a square of bilinear elements, each with its own conductivity."""
    side = 9
    corner = (np.arange(side)[:, None] * (side + 1) + np.arange(side)).reshape(-1, 1)
    nodes = corner + np.array([0, 1, side + 2, side + 1])
    element = np.float32([np.roll([4, -1, -2, -1], shift) for shift in range(4)]) / 6
    places = np.stack(np.broadcast_arrays(nodes[:, :, None], nodes[:, None]), -1).reshape(-1, 2)
    is_free = np.pad(np.ones((side - 1, side - 1), "f4"), 1).ravel()

    def function(library, conductivity):
        cg = import_module(f"{library.__name__}.scipy.sparse.linalg").cg

        def compliance(conductivity):
            values = (conductivity[:, None, None] * element).ravel()
            stiffness = sparse_of(library).BCOO((values, places), shape=(is_free.size,) * 2)
            u = cg(lambda u: is_free * (stiffness @ (is_free * u)), is_free, tol=1e-7)[0]
            return u @ is_free, u

        return staged(library, library.value_and_grad(compliance, has_aux=True))(conductivity)

    agree(function, uniform(side * side, low=1, high=3), tolerance=1e-4)


@pytest.mark.parametrize("format", ["BCOO", "BCSR"])
def test_a_graph_networks_training_step(format):
    edges = scipy.sparse.random_array((60, 60), density=0.1, dtype="f4", rng=0)

    def function(library, features, weights, labels):
        def loss(weights, graph):
            hidden = library.nn.relu(graph @ (features @ weights[0]))
            scores = library.nn.log_softmax(graph @ hidden @ weights[1])
            return -library.numpy.take_along_axis(scores, labels[:, None], 1).mean()

        def step(weights, graph):
            value, slopes = sparse_of(library).value_and_grad(loss, (0, 1))(weights, graph)
            return (
                value,
                [w - 0.1 * g for w, g in zip(weights, slopes[0], strict=True)],
                slopes[1].data,
            )

        graph = getattr(sparse_of(library), format).from_scipy_sparse(edges)
        return staged(library, step)(weights, graph)

    labels = uniform(60, low=0, high=3, dtype="int32")
    agree(function, uniform(60, 5), [uniform(5, 16), uniform(16, 3)], labels)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_multiplies_transposes_and_pickles(name):
    a, x = getattr(sparse, name).fromdense(MATRIX, nse=6), uniform(4, 2)
    assert repr(a) == f"{name}(float32[3, 4], nse=6)"
    assert_same(
        (a @ x, x.T @ a.T, fx.jit(lambda a: a.T)(a).todense()),
        (MATRIX @ x, (MATRIX @ x).T, MATRIX.T),
    )
    stream = pickle.dumps(a)
    assert b"_src" not in stream and type(pickle.loads(stream)) is type(a)
    assert_holds(pickle.loads(stream), MATRIX)


@pytest.mark.parametrize("format", [sparse.BCOO, sparse.BCSR])
def test_vmap_takes_and_makes_batch_axes(format):
    dense = awkward((2, 3, 4, 5), nse=30)[1]
    a = format.fromdense(dense, n_batch=2)
    assert_holds(fx.vmap(lambda x: x * 2, 1, 0)(a), 2 * dense.swapaxes(0, 1))
    assert_holds(fx.vmap(lambda x: -x, 0, 1)(a), -dense.swapaxes(0, 1))
    assert_holds(fx.vmap(lambda x: format.fromdense(x, nse=20))(dense[0]), dense[0])
    with pytest.raises(ValueError, match="only the batch axes"):
        fx.vmap(lambda x: x, 2)(a)


def test_a_saved_model_multiplies_by_a_sparse_matrix(tmp_path):
    a, x = sparse.BCSR.fromdense(MATRIX), uniform(5, 4)
    program = fx.trace_program(lambda x: x @ a.T, fx.Spec((None, 4)))
    fx.save_inference_model(
        tmp_path / "model", program.feed_vars, program.fetch_vars, program=program
    )
    assert_same(fx.load_inference_model(tmp_path / "model")[0](x), x @ MATRIX.T)


def test_the_display_shows_where_the_entries_are():
    card = sparse.BCOO.fromdense(MATRIX, nse=6)._repr_html_()
    assert all(x in card for x in ("float32[3, 4]", "4 entries", "33.3% stored", "2 of padding"))
    assert "<img" in card and len(sparse.eye(10**6)._repr_html_()) < 20_000
    assert "0 entries" in sparse.empty((0, 3))._repr_html_()
    assert "overlaid" in awkward((2, 3, 4, 5), 1, 1)[0]._repr_html_()
    assert fx.tree.map(lambda _: None, sparse.eye(2))._repr_html_() is None


def test_a_direct_solve_and_its_derivatives():
    dense = MATRIX[:, :3] + 2 * np.eye(3, dtype="f4")
    a, b = sparse.BCSR.fromdense(dense, nse=8), uniform(2, 3)

    def ours(data, b):
        return sparse.linalg.spsolve(data, a.indices, a.indptr, b)

    def plain(data, b):
        return jnp.linalg.solve(sparse.BCSR((data, a.indices, a.indptr), shape=(3, 3)).todense(), b)

    def measure(solve):
        return fx.jit(fx.vmap(fx.jacrev(solve, (0, 1)), (None, 0)))(a.data, b), solve(a.data, b[0])

    assert_same(measure(ours), measure(plain))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_lobpcg_finds_the_largest_eigenvalues(dtype):
    noise = uniform(60, 60, dtype=dtype) * (uniform(60, 60, seed=1) > 1.8)
    dense = noise + noise.conj().T + np.diag(np.arange(60, dtype="f4"))
    a, start = sparse.BCOO.fromdense(dense), uniform(60, 3, dtype=dtype)
    values, vectors, turns = sparse.linalg.lobpcg_standard(a, start, tol=1e-8)
    assert 0 < turns < 100
    assert_same(values, np.linalg.eigvalsh(dense)[:-4:-1])
    np.testing.assert_allclose(dense @ vectors, vectors * values, atol=1e-3)


A = sparse.BCOO.fromdense(MATRIX)
MISUSES = [
    (lambda: sparse.BCOO(MATRIX, shape=(3, 4)), ValueError, "use BCOO.fromdense"),
    (lambda: sparse.BCOO((A.data, A.indices.T), shape=(3, 4)), ValueError, "nse, n_sparse"),
    (lambda: sparse.BCOO((A.data, 1.0 * A.indices), shape=(3, 4)), TypeError, "must be integers"),
    (lambda: sparse.BCOO((A.data, A.indices), shape=(3, -4)), ValueError, "0 or more"),
    (lambda: sparse.BCSR((A.data, [0] * 4, [0, 4]), shape=(3, 4)), ValueError, r"rows \+ 1"),
    (lambda: sparse.BCSR.fromdense(MATRIX[0]), ValueError, "two sparse axes"),
    (lambda: sparse.BCOO.fromdense(MATRIX, n_batch=3), ValueError, "3 batch axes"),
    (lambda: sparse.BCOO.from_scipy_sparse(MATRIX), TypeError, "SciPy"),
    (lambda: fx.jit(sparse.BCOO.fromdense)(MATRIX), fx.errors.ConcretizationTypeError, "nse"),
    (lambda: fx.lax.map(sparse.todense, A), ValueError, "cannot have data"),
    (lambda: A @ jnp.ones(3), TypeError, "sizes to sum over"),
    (lambda: A + 1, NotImplementedError, "`add` does not keep zeros"),
    (lambda: 1 / A, NotImplementedError, "`div` does not keep zeros"),
    (lambda: A == 0, NotImplementedError, "`eq` does not keep zeros"),
    (lambda: sparse.sparsify(lambda a: jnp.exp(a).sum())(A), NotImplementedError, "`exp`"),
    (lambda: sparse.sparsify(jnp.sort)(A), NotImplementedError, "`sort` is not implemented"),
    (lambda: bool(A > 5), ValueError, "neither true nor false"),
    (lambda: jnp.sin(A), TypeError, "BCOO"),
    (lambda: jnp.asarray(A), TypeError, "BCOO"),
    (lambda: np.asarray(A), TypeError, "todense"),
    (lambda: A.update_layout(n_dense=1), sparse.SparseEfficiencyError, "on_inefficient"),
    (lambda: sparse.random_bcoo(fx.random.key(0), (2, 2), nse=5), ValueError, "4 places"),
    (lambda: sparse.eye(2, sparse_format="dia"), ValueError, "sparse_format"),
    (lambda: sparse.linalg.lobpcg_standard(A, jnp.ones((30, 2))), ValueError, "square A"),
]


@pytest.mark.parametrize(("misuse", "error", "words"), MISUSES, ids=[x[2] for x in MISUSES])
def test_misuse_is_explained(misuse, error, words):
    with pytest.raises(error, match=words):
        misuse()


def test_dropping_entries_is_warned_of():
    with pytest.warns(UserWarning, match="there are 4, and nse is 3"):
        assert sparse.BCOO.fromdense(MATRIX, nse=3).data.tolist() == [1, 2, 3]
