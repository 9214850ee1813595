"""chex: assertions, dataclasses, test variants, fakes and counts of traces."""

import unittest

import chex
import jax
import jax.numpy as jnp
import numpy as np

TOLERANCES = {"everyday": 1e-6, "deeper": 1e-6}


@chex.dataclass(frozen=True)
class Layer:
    weights: chex.Array
    bias: chex.Array


def fails(check, *args, **kwargs):
    try:
        check(*args, **kwargs)
    except AssertionError:
        return True
    return False


def everyday():
    layer = Layer(weights=jnp.linspace(-1, 1, 6).reshape(3, 2), bias=jnp.ones(2))
    x, dims = jnp.arange(12.0).reshape(4, 3) / 8, chex.Dimensions(B=4, I=3)

    def loss(layer, x):
        chex.assert_shape(x, dims["BI"])
        chex.assert_rank([layer.weights, layer.bias], [2, 1])
        chex.assert_type([x, layer.bias], float)
        return jnp.tanh(x @ layer.weights + layer.bias).sum()

    grads = jax.jit(jax.grad(loss))(layer, x)
    half = jax.tree.map(lambda x: x.astype(jnp.bfloat16), layer)
    moved, broken = layer.replace(bias=layer.bias + 1e-3), layer.replace(bias=layer.bias * jnp.inf)
    key = jax.random.key(0)
    verdicts = [
        fails(jax.jit(loss), layer, x[:2]),
        fails(chex.assert_trees_all_equal_shapes_and_dtypes, grads, layer),
        fails(chex.assert_trees_all_equal_dtypes, half, layer),
        fails(chex.assert_trees_all_close, moved, layer),
        fails(chex.assert_trees_all_close, moved, layer, atol=1e-2),
        fails(chex.assert_trees_all_close, half, half),
        fails(chex.assert_trees_all_close_ulp, moved, layer),
        fails(chex.assert_trees_all_equal, {"key": key}, {"key": key}),
        fails(chex.assert_trees_all_equal, key, jax.random.key(1)),
        fails(chex.assert_tree_all_finite, half),
        fails(chex.assert_tree_all_finite, broken),
        fails(chex.assert_type, half.bias, float),
        fails(chex.assert_tree_is_on_device, layer, platform="cpu"),
        fails(chex.assert_tree_is_on_host, layer, allow_cpu_device=False),
        fails(chex.assert_devices_available, 1, "cpu"),
        fails(chex.assert_gpu_available),
    ]
    return grads, np.array(verdicts)


def variants():
    results = []

    class Case(chex.TestCase):
        @chex.all_variants
        def test_it(self):
            f = self.variant(lambda x, n: (x * n).sum(), static_argnums=1)
            results.append(f(np.arange(3, dtype="float32"), 2))

    outcome = unittest.defaultTestLoader.loadTestsFromTestCase(Case).run(unittest.TestResult())
    assert outcome.wasSuccessful(), outcome.errors
    return results, len(outcome.skipped)


def traces():
    chex.clear_trace_counter()
    double = jax.jit(chex.assert_max_traces(lambda x: 2 * x, n=1))
    return [fails(double, x) for x in (jnp.ones(2), jnp.zeros(2), jnp.ones(3))]


def fakes():
    with chex.fake_jit():
        # Only real values can be branched on.
        sign = jax.jit(lambda x: 1 if x > 0 else -1)(jnp.float32(2))
        total, _ = jax.lax.scan(lambda c, x: (c + int(x), None), 0, jnp.arange(4))
    with chex.fake_pmap():
        means = jax.pmap(lambda x: jax.lax.pmean(x, "i"), axis_name="i")(jnp.arange(4.0))
    return sign, total, means


def deeper():
    with jax.enable_x64():
        chex.assert_numerical_grads(lambda x: jnp.sin(x) * x, (np.arange(3.0),), order=1)
    stacked = jax.vmap(lambda x: Layer(weights=jnp.outer(x, x), bias=x))(jnp.eye(2))
    return variants(), traces(), fakes(), stacked
