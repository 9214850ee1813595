"""Random programs over refs, beside JAX and beside the same steps in plain Python."""

import os

import ferrax as fx
import jax
import numpy as np
import pytest
from oracle import assert_same
from ref_programs import PLAIN, SHAPE, Writer

DIFFERENTIABLE = ["jit", "passed", "checkpoint", "fori", "cond", "local", "rows", "mapped", "slope"]
IN_JAX = ["jit", "passed", "fori", "cond", "local", "rows"]
X = np.float32(0.4)


def seeds(count):
    return range(*map(int, os.environ.get("FERRAX_TEST_SEEDS", f"0..{count}").split("..")))


def starts(seed):
    return list(np.random.default_rng(seed).uniform(-1, 1, (2, *SHAPE)).astype("float32"))


def outcome(lib, body, x, arrays, wrap=lambda f: f):
    refs = [lib.new_ref(array) for array in arrays]
    result = wrap(lambda x, refs: body(lib, x, refs))(lib.numpy.asarray(x), refs)
    return result, [ref[...] for ref in refs]


def loss(lib, body):
    def function(x, arrays):
        result, contents = outcome(lib, body, x, arrays)
        return result + sum(lib.numpy.sin(array).mean() for array in contents)

    return function


def check(actual, expected):
    for a, b in zip(fx.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", seeds(12))
def test_refs_from_outside(seed):
    body = Writer(seed, [*DIFFERENTIABLE, "loop"]).block([SHAPE] * 2, [0, 1], 3)
    arrays = [fx.numpy.asarray(array) for array in starts(seed)]
    expected = outcome(PLAIN, body, X, arrays)
    check(outcome(fx, body, X, arrays), expected)
    check(outcome(fx, body, X, arrays, fx.jit), expected)
    assert_same(arrays, starts(seed))


@pytest.mark.parametrize("seed", seeds(12))
def test_refs_inside_derivatives_and_maps(seed):
    body = Writer(seed, DIFFERENTIABLE).block([SHAPE] * 2, [0, 1], 2)
    function, arrays, xs = loss(fx, body), starts(seed), np.float32([X, -0.7])
    slopes = [fx.grad(loss(PLAIN, body), (0, 1))(x, arrays) for x in xs]
    check(fx.grad(function, (0, 1))(X, arrays), slopes[0])
    mapped = fx.jit(fx.vmap(fx.grad(fx.jit(function) if seed % 2 else function), (0, None)))
    check(mapped(xs, arrays), np.stack([slope[0] for slope in slopes]))
    summed = fx.grad(lambda xs: fx.vmap(function, (0, None))(xs, arrays).sum())
    check(summed(xs), np.stack([slope[0] for slope in slopes]))


# JAX fails by itself on some other seeds: on mixed indices, and on branches in a loop's gradient.
@pytest.mark.parametrize("seed", [0, 1, 2, 3])
def test_beside_jax(seed):
    body = Writer(seed, [*IN_JAX, "loop"]).block([SHAPE] * 2, [0, 1], 2)
    assert_same(*(outcome(lib, body, X, starts(seed), lib.jit) for lib in (fx, jax)))
    body = Writer(seed, IN_JAX).block([SHAPE] * 2, [0, 1], 2)
    check(*(lib.jit(lib.grad(loss(lib, body), (0, 1)))(X, starts(seed)) for lib in (fx, jax)))
