"""`top_k` by each of its methods: in blocks, by passes and by sorting."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from oracle import agree, assert_same, staged, uniform

SIZES = [(2501, 1), (700, 7), (60, 5), (30, 20), (4, 4), (3, 0)]


@pytest.mark.parametrize(("size", "k"), SIZES)
def test_ties_zeros_and_nans_come_in_the_order_of_jax(size, k):
    kinds = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1], "f4")
    rows = [np.random.default_rng(size).choice(kinds[first:], size) for first in (0, 1, 3)]
    x = np.stack([*rows, -abs(rows[2]), np.full(size, kinds[1])])
    agree(lambda lib, x: lib.lax.top_k(x, k), x)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint32", "int32", "float16", "bfloat16"])
@pytest.mark.parametrize(("size", "k"), SIZES[1:4])
def test_the_least_and_the_greatest_are_those_of_a_stable_sort(dtype, size, k):
    x = np.floor(uniform(size, 3, low=0, high=9))
    x = np.minimum(x, 1) if dtype == "bool" else x
    for find, order in ((lax.approx_min_k, x), (lax.approx_max_k, -x)):
        values, positions = find(jnp.asarray(x, dtype), k, 0)
        np.testing.assert_array_equal(positions, order.argsort(0, kind="stable")[:k])
        assert_same(values, jnp.asarray(np.take_along_axis(x, np.asarray(positions), 0), dtype))


def test_mapped_derivatives_agree_with_jax():
    def slopes(lib, x):
        def loss(x):
            return (lib.lax.top_k(x, 3, axis=0)[0] ** 2).sum()

        return lib.vmap(lambda x: lib.jvp(lib.grad(loss), (x,), (x,)), 1)(x)

    agree(lambda lib, x: staged(lib, lambda x: slopes(lib, x))(x), uniform(300, 2, 4))


def test_a_named_length_is_not_sorted_whole():
    program = fx.make_jaxpr(lambda x: lax.top_k(x, 2))(fx.Spec(("n",)))
    assert "top_k" in str(program) and "sort" not in str(program)
