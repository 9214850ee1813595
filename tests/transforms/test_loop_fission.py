"""Scans whose matrix products the compiler takes out of the loop."""

import ferrax
import numpy as np
import pytest
from oracle import agree, uniform, x64

WIDTH = 47


def gated(lib, weights, h, xs, reverse):
    """Weights on the right, joined in the body, and an output projection."""
    jnp = lib.numpy

    def step(h, x):
        both = x @ jnp.concatenate(weights[:2], 1) + h @ jnp.concatenate(weights[2:], 1)
        gate, new = jnp.split(both, 2, axis=-1)
        h = lib.nn.sigmoid(gate) * jnp.tanh(new)
        return h, h @ weights[0].T

    return lib.lax.scan(step, h, xs, reverse=reverse)


def mapped(lib, weights, h, xs, reverse):
    """Weights on the left of one example, one of them used twice."""

    def step(h, x):
        h = lib.numpy.tanh(weights[0] @ x + weights[1] @ lib.numpy.tanh(weights[1] @ h))
        return h, weights[2] @ (weights[3] @ h)

    def one(h, xs):
        return lib.lax.scan(step, h, xs, reverse=reverse)

    return lib.vmap(one, (0, 1))(h, xs) if h.ndim == 2 else one(h, xs)


@pytest.mark.parametrize(
    ("network", "batch", "reverse"),
    [(gated, (5,), False), (gated, (), True), (mapped, (3,), True), (mapped, (), False)],
)
def test_recurrent_layers_and_their_gradients(network, batch, reverse):
    def run(lib, weights, h, xs):
        def loss(*arguments):
            last, ys = network(lib, *arguments, reverse)
            return last.sum() + (ys**2).sum(), ys

        return lib.jit(lib.grad(loss, (0, 1, 2), has_aux=True))(weights, h, xs)

    weights = [uniform(WIDTH, WIDTH, seed=seed, dtype="float64") / 9 for seed in range(4)]
    h, xs = (uniform(*shape, WIDTH, dtype="float64") for shape in (batch, (6, *batch)))
    with x64():
        agree(run, weights, h, xs)


@pytest.mark.parametrize(
    "step",
    [
        lambda total, x, w: (total + x.T @ x, None),
        lambda total, x, w: (total + x.T @ x, total),
        lambda total, x, w: (total + x.T @ x, x.T @ x),
        lambda total, x, w: (total + (x.T @ x)[:1], x @ w),
        lambda total, x, w: (total + x.T @ (x @ total / 99), (x @ w).T),
        lambda total, x, w: (total / 2 + x.T @ x, (x * 2) @ w),
    ],
    ids=["alone", "running", "stacked", "broadcast", "fed back", "decaying"],
)
def test_totals_of_products(step):
    def run(lib, w, xs):
        return lib.jit(lambda w, xs: lib.lax.scan(lambda c, x: step(c, x, w), w, xs))(w, xs)

    agree(run, uniform(WIDTH, WIDTH), uniform(5, 3, WIDTH), tolerance=2e-4)


def test_a_long_loop_stacks_no_more_than_it_had():
    def run(w):
        def step(carry, _):
            h, total = ferrax.numpy.tanh(carry[0]), carry[1]
            return (h, total + h.T @ h), None

        return ferrax.lax.scan(step, (w[:3], w), length=10**6)[0]

    plan = ferrax.jit(run).lower(uniform(WIDTH, WIDTH)).compile().as_text()
    assert str(10**6 * 3 * WIDTH) not in plan


@pytest.mark.parametrize("reverse", [False, True])
def test_the_slopes_of_gates_are_recomputed_with_the_same_bits(reverse):
    def run(h, xs):
        def step(h, x):
            return ferrax.nn.sigmoid(x + h) * ferrax.numpy.tanh(x - h), None

        return ferrax.lax.scan(step, h, xs, reverse=reverse)[0]

    def pull(h, xs):
        return ferrax.vjp(run, h, xs)[1](h)

    h, xs = uniform(20_011), uniform(7, 20_011)
    xs[3, :3] = np.inf, -np.inf, np.nan
    plan = ferrax.jit(pull).lower(h, xs).compile().as_text()
    # The two gates, and the gradient.
    assert plan.count(f"new f32[{xs.size}]") == 3
    ferrax.tree.map(np.testing.assert_array_equal, ferrax.jit(pull)(h, xs), pull(h, xs))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_factor_that_is_stacked_is_computed_in_its_stack(reverse):
    def run(lib, w, h, xs):
        def step(h, x):
            y = lib.numpy.sin(h + x)
            return y @ w, y

        return lib.lax.scan(step, h, xs, reverse=reverse)

    arguments = uniform(90, 90) / 9, uniform(101, 90), uniform(3, 101, 90)
    plan = ferrax.jit(lambda *x: run(ferrax, *x)).lower(*arguments).compile().as_text()
    assert "sin store >" in plan
    agree(lambda lib, *x: lib.jit(lambda *x: run(lib, *x))(*x), *arguments, tolerance=2e-4)
