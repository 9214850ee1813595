"""Sparse products and solves beside JAX and SciPy: `python sparse_products.py [NAME...]`.

The three take turns in one process, and each keeps its best time. A ratio is the faster peer's time
over ours. Exits 1 if a result differs from SciPy's.
"""

import functools
import importlib
import sys

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from versus_jax import TOLERANCE, seconds_per_call

ROUNDS = 3
CG_STEPS = 50
rng = np.random.default_rng(0)


@functools.cache
def grid(side):
    """The five-point Laplacian."""
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, format="csr").astype("f4")


@functools.cache
def graph(nodes, degree):
    density = degree / nodes
    return scipy.sparse.random_array((nodes, nodes), density=density, dtype="f4", rng=rng).tocsr()


def product(library, a, x):
    return a @ x


def transposed(library, a, x):
    return x @ a


def conjugate_gradients(library, a, b):
    if library is scipy:
        return scipy.sparse.linalg.cg(a, b, rtol=0, maxiter=CG_STEPS)[0]
    solvers = importlib.import_module(f"{library.__name__}.scipy.sparse.linalg")
    return solvers.cg(lambda x: a @ x, b, tol=0, maxiter=CG_STEPS)[0]


def graph_gradient(library, a, x):
    if library is scipy:
        return a.T @ (1 - np.tanh(a @ x) ** 2)
    return library.grad(lambda x: library.numpy.tanh(a @ x).sum())(x)


# A function, its matrix, the columns of the dense operand, and whether it is jitted.
WORKLOADS = {
    "small_eager": (product, lambda: grid(10), (), False),
    "grid_vector": (product, lambda: grid(500), (), True),
    "graph_vector": (product, lambda: graph(50_000, 20), (), True),
    "vector_graph": (transposed, lambda: graph(50_000, 20), (), True),
    "graph_matrix": (product, lambda: graph(20_000, 10), (64,), True),
    "graph_gradient": (graph_gradient, lambda: graph(20_000, 10), (64,), True),
    "grid_cg": (conjugate_gradients, lambda: grid(200), (), True),
}


def call_for(name, format, function, matrix, x, is_jitted):
    library = importlib.import_module(name)
    function = functools.partial(function, library)
    if library is scipy:
        return functools.partial(function, matrix, x)
    sparse = importlib.import_module(f"{name}.experimental.sparse")
    arguments = getattr(sparse, format).from_scipy_sparse(matrix), library.numpy.asarray(x)
    function = library.jit(function) if is_jitted else function
    return lambda: function(*arguments).block_until_ready()


def main():
    print(f"{'':22}{'SciPy us':>11}{'JAX us':>11}{'ours us':>11}{'ratio':>7}")
    all_agree = True
    for name in sys.argv[1:] or WORKLOADS:
        function, make, columns, is_jitted = WORKLOADS[name]
        matrix = make()
        x = rng.normal(size=(matrix.shape[0], *columns)).astype("f4")
        for format in ("BCOO", "BCSR"):
            calls = [
                call_for(library, format, function, matrix, x, is_jitted)
                for library in ("scipy", "jax", "ferrax")
            ]
            try:
                calls[1]()
            except NotImplementedError:  # JAX's BCSR lacks some products.
                calls[1] = None
            expected, actual = calls[0](), np.asarray(calls[2]())
            agrees = np.linalg.norm(actual - expected) <= TOLERANCE * np.linalg.norm(expected)
            rounds = [[seconds_per_call(f) if f else np.inf for f in calls] for _ in range(ROUNDS)]
            times = np.min(rounds, axis=0)
            cells = "".join(f"{time * 1e6:11.1f}" for time in times)
            ratio = f"{min(times[:2]) / times[2]:7.2f}" if agrees else "  results differ"
            print(f"{name:17}{format:5}{cells}{ratio}", flush=True)
            all_agree &= agrees
    sys.exit(not all_agree)


if __name__ == "__main__":
    main()
