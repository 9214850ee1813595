"""Single operations, among them those on which ferrax has the least lead over JAX.

Run with `python versus_jax.py --workloads operations.py`.
"""

import importlib

import numpy as np
from versus_jax import workload


def uniform(*shape, dtype="float32"):
    return lambda: np.random.uniform(0.01, 0.99, shape).astype(dtype)


def whole(bound, *shape):
    return lambda: np.random.randint(0, bound, shape, "int32")


def operation(name, function, *makers):
    """`function` takes the library, then one array from each maker."""

    @workload(target=1.5, name=name)
    def build(jax, _):
        importlib.import_module(f"{jax.__name__}.scipy.special")
        return lambda *arrays: function(jax, *arrays), tuple(make() for make in makers)


def convolve(jax, x, kernel):
    return jax.lax.conv(x, kernel, (1,) * (x.ndim - 2), "SAME")


def recur(jax, weights, inputs):
    return jax.lax.scan(lambda h, x: (jax.numpy.sin(weights @ h / 99 + x), h), inputs[0], inputs)


def multiply_brain_floats(jax, a, b):
    return jax.numpy.matmul(
        a.astype("bfloat16"), b.astype("bfloat16"), preferred_element_type="float32"
    )


def count_likelihood(jax, shapes, counts):
    nbinom = importlib.import_module(f"{jax.__name__}.scipy.stats").nbinom
    return jax.grad(lambda n: nbinom.logpmf(counts, 1 / n, 0.3).sum())(shapes)


def sum_segments(jax, rows, segments):
    return jax.numpy.zeros((5001, *rows.shape[1:])).at[segments].add(rows)


LINE, MILLION, MATRIX = uniform(200_003), 1_000_003, uniform(2001, 1501)

operation("erf", lambda j, x: j.lax.erf(x), LINE)
operation("cbrt", lambda j, x: j.lax.cbrt(x), LINE)
operation("ndtri", lambda j, x: j.scipy.special.ndtri(x), LINE)
operation("lgamma", lambda j, x: j.lax.lgamma(20 * x), LINE)
operation("digamma", lambda j, x: j.lax.digamma(20 * x), LINE)
operation("gammainc", lambda j, a, x: j.lax.igamma(20 * a, 9 * x), uniform(9001), uniform(9001))
operation("count_likelihood", count_likelihood, LINE, whole(20, 200_003))
operation("logaddexp_reduce", lambda j, x: j.numpy.logaddexp.reduce(x), uniform(MILLION))
operation(
    "solve_3x3",
    lambda j, a, b: j.numpy.linalg.solve(a + 3 * j.numpy.eye(3), b),
    uniform(5001, 3, 3),
    uniform(5001, 3, 1),
)
operation("eigh_3x3", lambda j, a: j.numpy.linalg.eigh(a)[0], uniform(5001, 3, 3))
operation("power", lambda _, x, y: x**y, LINE, LINE)
operation("float16", lambda _, x, y: x * y, *[uniform(MILLION, dtype="float16")] * 2)
operation("modulo", lambda _, x: x % 7 + x // 3, whole(1000, MILLION))
operation("scale_points", lambda _, x, y: x * y, uniform(300_001, 3), uniform(3))
operation("transpose", lambda _, x: x.T + 1, MATRIX)
operation("channels_last", lambda _, x: 2 * x.transpose(0, 2, 3, 1), uniform(32, 32, 28, 28))
operation("row_maxima", lambda _, x: x.max(1), MATRIX)
operation("matrix_vector", lambda _, a, x: a @ x, MATRIX, uniform(1501))
operation("vector_matrix", lambda _, a, x: x @ a, MATRIX, uniform(2001))
operation("recurrence", recur, uniform(129, 129), uniform(1001, 129))
operation("matmul_bfloat16", multiply_brain_floats, uniform(512, 512), uniform(512, 512))
operation("matmul_int32", lambda _, a, b: a @ b, whole(9, 256, 256), whole(9, 256, 256))
operation("convolve_lines", convolve, uniform(4, 16, 4001), uniform(16, 16, 9))
operation("convolve_nchw", convolve, uniform(8, 32, 28, 28), uniform(64, 32, 3, 3))
operation("gather", lambda _, x, i: x[i], uniform(100_001), whole(100_001, MILLION))
operation("gather_points", lambda _, x, i: x[i], uniform(10_001, 3), whole(10_001, 200_001))
operation("segment_sum", sum_segments, uniform(50_001, 33), whole(5001, 50_001))
operation("scatter_add", sum_segments, uniform(MILLION), whole(5001, MILLION))
operation("cumsum", lambda _, x: x.cumsum(), uniform(MILLION))
operation("sort", lambda j, x: j.numpy.sort(x), LINE)
operation("top_k", lambda j, x: j.lax.top_k(x, 5)[0], uniform(101, 10_001))
