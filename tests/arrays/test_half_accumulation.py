"""Sums and products of many half floats round once."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from ferrax.scipy import stats

COUNT = 9000
ZEROS = np.zeros(COUNT, int)


@pytest.fixture(params=["float16", "bfloat16"])
def dtype(request):
    return getattr(jnp, request.param)


def through_a_loop(w):
    return lax.scan(lambda total, _: (total + w.astype(float), None), 0.0, length=COUNT)[0]


TOTALS = {
    "segment_sum": lambda x: fx.ops.segment_sum(x, ZEROS, 1)[0],
    "add": lambda x: jnp.zeros(3, x.dtype).at[ZEROS].add(x)[0],
    "add to a large array": lambda x: jnp.zeros(1 << 20, x.dtype).at[ZEROS].add(x)[0],
    "subtract": lambda x: -jnp.zeros(3, x.dtype).at[ZEROS].subtract(x)[0],
    "add.at": lambda x: jnp.add.at(jnp.zeros(3, x.dtype), ZEROS, x, inplace=False)[0],
    "add.reduceat": lambda x: jnp.add.reduceat(x, jnp.array([0]))[0],
    "add.accumulate": lambda x: jnp.add.accumulate(x)[-1],
    "subtract.reduce": lambda x: -jnp.subtract.reduce(x),
    "polyval": lambda x: jnp.polyval(x, x[0]),
    "bincount": lambda x: jnp.bincount(ZEROS, x, length=2)[0],
    "histogram": lambda x: jnp.histogram(x, 1, weights=x)[0][0],
    "gather's gradient": lambda x: fx.grad(lambda w: w[ZEROS].sum())(x)[0],
    "scan's gradient": lambda x: fx.grad(through_a_loop)(x[0]),
    "cumsum": lambda x: jnp.cumsum(x)[-1],
    "cumlogsumexp": lambda x: jnp.exp(lax.cumlogsumexp(x * 0)[-1].astype(float)).round(-3),
    "reduce_window": lambda x: lax.reduce_window(x, x.dtype.type(0), lax.add, (COUNT,))[0],
    "convolve": lambda x: jnp.convolve(x, x, "valid")[0],
    "convolution's gradient": lambda x: fx.grad(lambda w: jnp.convolve(w, x).sum())(x[:2])[0],
    "trapezoid": lambda x: jnp.trapezoid(x),
}


@pytest.mark.parametrize("name", TOTALS)
def test_many_ones_add_up(name, dtype):
    for function in (TOTALS[name], fx.jit(TOTALS[name])):
        np.testing.assert_allclose(float(function(jnp.ones(COUNT, dtype))), COUNT, rtol=2**-8)


def test_more_terms_than_float16_can_count():
    x = jnp.zeros(70_000, jnp.float16)
    signs = (x + 1).at[::2].set(-1)
    results = [
        fx.nn.logsumexp(x) / np.log(x.size),
        -fx.nn.log_softmax(x)[0] / np.log(x.size),
        fx.nn.softmax(x).sum(),
        fx.nn.logmeanexp(x + 1),
        (x + 1).mean(),
        jnp.average(x + 1, weights=x + 1),
        jnp.nanmean(x + 1),
        jnp.linalg.norm(x + 1) / np.sqrt(x.size),
        jnp.histogram(x, 1, weights=x + 1, density=True)[0][0],
        jnp.std(300 * signs) / 300,
        jnp.cov(signs),
        stats.sem(signs) * np.sqrt(x.size),
        fx.nn.standardize(300 * signs)[1],
        fx.vmap(lambda y: lax.pmean(y, "i"), axis_name="i")(x + 1)[0],
        fx.grad(lambda x: 1000 * x.max())(x).sum() / 1000,
    ]
    np.testing.assert_allclose(np.array(results, float), 1, rtol=5e-3)


@pytest.mark.parametrize("scatter", [lax.scatter_add, lax.scatter_mul])
@pytest.mark.parametrize("rows", [12, 4000])
@pytest.mark.parametrize("count", [5, 200])
@pytest.mark.parametrize("window", [(1, 1, 3), (2, 3, 3)])
def test_scatters_equal_single_precision_rounded_once(scatter, rows, count, window, dtype):
    """Windows repeat, overlap and fall outside, in a small array and in a large one."""
    rng = np.random.default_rng(0)
    array = jnp.asarray(rng.normal(size=(rows, 6, 3)), dtype).at[3, 1].set(np.nan)
    updates = jnp.asarray(rng.uniform(0.5, 1.5, (count, *window)), dtype)
    starts = rng.integers(-1, 7, (count, 2))
    numbers = lax.ScatterDimensionNumbers((1, 2, 3), (), (0, 1))
    wide = scatter(array.astype(float), starts, updates.astype(float), numbers)
    np.testing.assert_array_equal(
        scatter(array, starts, updates, numbers).astype(float), wide.astype(dtype).astype(float)
    )


@pytest.mark.parametrize("count", [4, 200])
def test_a_few_updates_make_no_wide_copy_of_a_large_array(count, dtype):
    def update(table, rows):
        return lax.fori_loop(0, 3, lambda i, table: table.at[rows + i].add(1), table)

    table, rows = jnp.zeros((50_000, 8), dtype), np.arange(count) // 2
    assert "f32[50000" not in fx.make_jaxpr(update)(table, rows)._staged.program.plan()
    assert fx.jit(update)(table, rows).astype(float).sum() == 3 * 8 * count
