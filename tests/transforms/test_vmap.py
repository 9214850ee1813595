"""Axes, nesting and collectives, against JAX."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from oracle import agree, uniform

X = uniform(4, 4, 8)


@pytest.mark.parametrize(
    ("in_axes", "out_axes"),
    [(0, 0), (({"a": 1, "b": None}, 0), (1, {"c": -1})), ([{"a": -2, "b": 0}, None], -1)],
)
def test_pytree_axes(in_axes, out_axes):
    def f(tree, x, *, shift):
        return tree["a"] * x.sum() + shift, {"c": tree["b"].max(0) + np.float32([1])}

    tree = {"a": X, "b": uniform(4, 2)}
    agree(lambda lib, t, x: lib.vmap(f, in_axes, out_axes)(t, x, shift=x), tree, uniform(4))


def test_unmapped_things_pass_through():
    f = fx.vmap(lambda x, text: (x, text, 1.0), (0, None), (0, None, 0))
    _, text, ones = f(jnp.ones(2), "text")
    assert (text, ones.tolist()) == ("text", [1, 1])
    assert fx.vmap(lambda: 2, axis_size=3)().tolist() == [2, 2, 2]
    assert fx.vmap(lambda x, i: x[i] + x.sum())(jnp.ones((0, 3)), jnp.ones(0, int)).shape == (0,)


COLLECTIVES = {
    "psum": lambda lax, x: (lax.psum(x, "i"), lax.psum(1, "j"), lax.psum(x > 0, ("i", "j"))),
    "pmean": lambda lax, x: lax.pmean({"x": x}, "j"),
    "extremes": lambda lax, x: (lax.pmax(x, "i"), lax.pmin(x, ("i", "j"))),
    "axis_index": lambda lax, x: (lax.axis_index("i"), lax.axis_index(("i", "j"))),
    "all_gather": lambda lax, x: (
        lax.all_gather(x, "i", axis=1),
        lax.all_gather(x, "j", tiled=True),
    ),
    "psum_scatter": lambda lax, x: lax.psum_scatter(x, "j", tiled=True),
    "all_to_all": lambda lax, x: lax.all_to_all(x.reshape(2, 4), "j", 1, 0),
    "ppermute": lambda lax, x: lax.ppermute(x, "i", [(0, 1), (1, 2), (2, 3), (3, 0)]),
    "in a loop": lambda lax, x: lax.fori_loop(
        0, 2, lambda _, n: n + lax.axis_index("i"), np.int32(0)
    ),
}


@pytest.mark.parametrize("function", COLLECTIVES.values(), ids=COLLECTIVES)
def test_collectives(function):
    def run(lib, x):
        inner = lib.jit(lambda x: function(lib.lax, x))
        return lib.vmap(lib.vmap(inner, axis_name="j"), axis_name="i")(x)

    agree(run, X)


def test_gradients_inside_a_named_axis():
    def run(lib, x):
        def loss(x):
            return (lib.lax.psum(x**2, "i") * lib.lax.all_gather(x, "i")).sum()

        return lib.vmap(lib.grad(loss), axis_name="i")(x)

    agree(run, X[0], tolerance=1e-4)


@pytest.mark.parametrize("specs", [None, [fx.Spec(())]])
def test_a_jitted_function_is_traced_for_each_axis_size(specs):
    f = fx.vmap(fx.jit(lambda x: fx.lax.pmean(x, "i"), input_signature=specs), axis_name="i")
    assert [f(jnp.ones(size))[0] for size in (2, 3)] == [1, 1]


def test_large_scatters_keep_their_order_within_each_example():
    places = np.random.default_rng(0).integers(-60, 60, (16, 20_000))
    weights, fits = uniform(16, 20_000), (places >= -50) & (places < 50)
    expected = np.zeros((16, 50), "float32")
    np.add.at(expected, (np.arange(16)[:, None], places * fits), weights * fits)
    histogram = fx.jit(fx.vmap(lambda i, w: jnp.zeros(50).at[i].add(w)))
    np.testing.assert_array_equal(histogram(places, weights), expected)
