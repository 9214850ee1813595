"""Random nestings of transformations, against JAX."""

import random

import pytest
from oracle import agree, uniform, x64


# Each takes a library and a function of (x, w), both of shape (3,), and returns another such.
def jit(lib, f):
    return lambda x, w: lib.jit(lambda x: f(x, w))(x)


def grad(lib, f):
    def gradient(x, w):
        by_x, by_w = lib.grad(lambda x, w: lib.numpy.sin(f(x, w)).sum(), (0, 1))(x, w)
        return by_x + 0.5 * by_w

    return gradient


def jvp(lib, f):
    return lambda x, w: sum(lib.jvp(lambda x: f(x, w), (x,), (w * x,)))


def vmap(lib, f):
    return lambda x, w: lib.vmap(f, (1, None))(lib.numpy.stack([x, -x * w], 1), w).mean(0)


def vmap_closure(lib, f):
    return lambda x, w: lib.vmap(lambda v: f(x, v))(lib.numpy.stack([w, x - w])).mean(0)


def scan(lib, f):
    def looped(x, w):
        def step(carry, scale):
            new = lib.numpy.tanh(f(carry, w * scale))
            return new, new * carry

        last, stacked = lib.lax.scan(step, x, x[:2])
        return last + stacked[1]

    return looped


def cond(lib, f):
    return lambda x, w: lib.lax.cond(x[0] > w[0], lambda y: f(y, w), lambda y: f(w, x) * y, x)


def checkpoint(lib, f):
    return lib.checkpoint(lambda x, w: f(x, w))


def custom_jvp(lib, f):
    # The rule is wrong on purpose, so that losing it shows.
    g = lib.custom_jvp(lambda x, w: f(x, w))
    g.defjvp(lambda xs, ts: (g(*xs), ts[0] * f(*xs) - ts[1]))
    return g


WRAPPERS = [jit, grad, jvp, vmap, vmap_closure, scan, cond, checkpoint, custom_jvp]
NESTINGS = [random.Random(seed).choices(WRAPPERS, k=2 + seed % 4) for seed in range(80)]


@pytest.mark.parametrize("nesting", NESTINGS, ids=lambda ws: "-".join(w.__name__ for w in ws))
def test_nesting_agrees_with_jax(nesting):
    def run(lib, x, w):
        def f(x, w):
            return lib.numpy.sin(x * w) + 0.3 * x[::-1] * w.sum()

        for wrapper in nesting:
            f = wrapper(lib, f)
        # JAX is far quicker compiled whole; ferrax is checked both ways.
        whole = lib.jit(f)(x, w)
        return whole, whole if lib.__name__ == "jax" else f(x, w)

    with x64():
        agree(
            run, uniform(3, dtype="f8", seed=len(nesting)), uniform(3, dtype="f8"), tolerance=1e-8
        )
