"""Random bodies give under `shard_map` what they give under `vmap`, and so do their gradients.

The two share only the collectives' arithmetic: `vmap` has no types for what varies, and sums a
shared operand's cotangents by broadcasting.
"""

import os
import random

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from oracle import assert_same, uniform

SEEDS = range(*map(int, os.environ.get("FERRAX_TEST_SEEDS", "0..100").split("..")))
AXES = ["i", "j", ("i", "j")]


@fx.custom_vjp
def product(a, b):
    return a * b


product.defvjp(lambda a, b: (a * b, (a, b)), lambda saved, g: (g * saved[1], g * saved[0]))


def random_function(rng, depth, may_talk=True):
    """Of a list of vectors of 4, which may each vary along any axes. It gives one more."""
    axis, first, second = rng.choice(AXES), rng.randrange(99), rng.randrange(99)
    steps = [
        lambda a, b, _: jnp.sin(a + b),
        lambda a, b, _: product(a, jnp.tanh(b)),
        lambda a, b, _: fx.nn.softplus(a) - b[::-1] / 2,
        lambda a, b, _: jnp.zeros(4).at[1].add(a @ b / 4),
    ]
    if may_talk:
        steps += [
            lambda a, b, _: lax.pmean(a, axis),
            lambda a, b, _: b * jnp.cos(lax.axis_index(axis)),
            lambda a, b, _: lax.psum(jnp.outer(a, b) @ jnp.eye(4), axis)[1] / 8,
            lambda a, b, _: lax.all_gather(a, "i")[:, 0],
            lambda a, b, _: lax.all_to_all(a, "i", 0, 0) + lax.psum_scatter(b, "i") / 4,
            lambda a, b, _: lax.ppermute(a, "j", [(0, 1)]) - b,
        ]
    if depth:
        f, g = (random_function(rng, depth - 1, may_talk) for _ in range(2))
        # Devices that take different branches cannot wait for each other there.
        left, right = (random_function(rng, depth - 1, may_talk=False) for _ in range(2))

        def with_ref(a, b, xs):
            ref = fx.new_ref(a)
            lax.fori_loop(0, 2, lambda i, _: ref.__setitem__(i, ref[i + 1] * b[i]), None)
            return ref[...]

        def scanned(a, b, xs):
            carry, ys = lax.scan(lambda c, x: (f([*xs, c, x]), g([c, *xs])), a, jnp.stack([a, b]))
            return carry + ys.mean(0)

        steps = [
            lambda a, b, xs: g([*xs, f(xs)]),
            lambda a, b, xs: fx.jit(f)([*xs, g(xs)]),
            lambda a, b, xs: fx.checkpoint(f)([g(xs), *xs]),
            lambda a, b, xs: lax.cond(a[0] > b[1] / 2, left, right, [*xs, f(xs)]),
            lambda a, b, xs: lax.fori_loop(0, 2, lambda _, c: f([c, *xs]), jnp.ones(4)),
            lambda a, b, xs: fx.vmap(lambda x: f([x, *xs]))(jnp.stack([a, g(xs)])).mean(0),
            scanned,
            with_ref,
        ]
    step = rng.choice(steps)
    return lambda xs: step(xs[first % len(xs)], xs[second % len(xs)], xs)


@pytest.mark.parametrize("seed", SEEDS)
def test_shard_map_equals_vmap(seed):
    rng = random.Random(seed)
    function = random_function(rng, rng.choice([1, 2, 3]))
    arguments = [jnp.asarray(uniform(*shape, 4)) for shape in [(4, 2), (4,), (2,), ()]]

    def on_devices(*arguments):
        return fx.shard_map(
            lambda own, row, column, all: function([own[0, 0], row[0], column[0], all])[None, None],
            mesh=fx.sharding.Mesh(np.reshape(fx.devices(), (4, 2)), ("i", "j")),
            in_specs=(fx.P("i", "j"), fx.P("i"), fx.P("j"), fx.P()),
            out_specs=fx.P("i", "j"),
            check_vma=seed % 4 > 0,
        )(*arguments)

    inner = fx.vmap(lambda *xs: function([*xs]), (0, None, 0, None), axis_name="j")
    on_examples = fx.vmap(inner, (0, 0, None, None), axis_name="i")

    def slopes(f):
        return fx.grad(lambda *xs: jnp.sin(f(*xs)).sum(), range(4))(*arguments)

    expected, closeness = on_examples(*arguments), {"tolerance": 2e-4, "scale": 1}
    assert_same(on_devices(*arguments), expected, **closeness)
    assert_same(fx.jit(on_devices)(*arguments), expected, **closeness)
    assert_same(slopes(on_devices), slopes(on_examples), **closeness)
