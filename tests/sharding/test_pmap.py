"""`pmap` on eight devices, beside JAX."""

import signal
import threading

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from oracle import agree, assert_same, uniform

X = uniform(8, 4, 3)


def test_axes_static_arguments_and_fewer_devices():
    def run(m, x):
        def f(a, power, b, *, c):
            return {"own": a**power + b * c + m.lax.axis_index("i"), "all": m.lax.psum(a, "i")}

        axes = {"in_axes": (1, None, None), "out_axes": {"own": 1, "all": None}}
        return m.pmap(f, "i", static_broadcasted_argnums=1, **axes)(x, 2, 3.0, c=x[:4, 0])

    agree(run, X)


def test_data_parallel_steps():
    def run(m, x, w):
        def step(w, x):
            loss, gradient = m.value_and_grad(lambda w: (m.numpy.tanh(x @ w) ** 2).mean())(w)
            return w - m.lax.pmean(gradient, "batch"), loss

        step, w = m.pmap(step, "batch", donate_argnums=0), m.numpy.stack([w] * 8)
        for _ in range(3):
            w, loss = step(w, x)
        return w, loss

    agree(run, X, uniform(3, 2))


def test_transformations_of_pmap():
    def run(m, x):
        f = m.pmap(lambda x: m.numpy.sin(x) * m.lax.psum(x, "i"), "i")
        return m.grad(lambda x: f(x).sum())(x), m.jvp(f, (x,), (x,)), m.vmap(f, 1, 2)(x)

    agree(run, X, tolerance=1e-4)


def test_a_loop_gives_what_it_gives_on_one_device():
    def walk(key):
        def step(state):
            key, x = state
            key, own = fx.random.split(key)
            return key, jnp.tanh(x @ X[0, :3]) + fx.random.normal(own, (3,))

        return fx.lax.while_loop(lambda s: s[1].sum() < 4, step, (key, jnp.zeros(3)))[1]

    keys = fx.random.split(fx.random.key(0), 8)
    np.testing.assert_array_equal(fx.pmap(walk)(keys), [fx.jit(walk)(key) for key in keys])


def test_loops_that_were_brief_and_become_long():
    count = fx.pmap(lambda n: fx.lax.while_loop(lambda i: i < n, lambda i: i + 1, 0))
    for longest in (1, 2, 3, 10**6, 4, 5):
        lengths = np.arange(8, dtype="int32")[::-1] * longest
        assert_same(count(lengths), lengths)


def test_an_interrupt_stops_the_loops_of_all_devices():
    endless = fx.pmap(lambda x: fx.lax.while_loop(lambda x: x < 2, jnp.sin, x))
    endless(jnp.full(8, 2.0))
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        endless(jnp.arange(8.0))
    assert endless(jnp.full(8, 3.0)).tolist() == [3.0] * 8


def test_nested():
    inner = fx.pmap(lambda x: fx.lax.psum(x, "i") - fx.lax.psum(x, "j"), "j")
    x = X[:2]
    assert_same(fx.pmap(inner, "i")(x), x.sum(0) - x.sum(1, keepdims=True))


def test_mistakes():
    with pytest.raises(ValueError, match=r"needs 9 devices, but has 8(.|\n)*jax_num_cpu_devices"):
        fx.pmap(abs)(jnp.ones(9))
    with pytest.raises(ValueError, match="pmap got inconsistent sizes"):
        fx.pmap(jnp.add)(jnp.ones(4), jnp.ones(8))
    with pytest.raises(ValueError, match="needs 4 devices, but has 2"):
        fx.pmap(abs, devices=fx.devices()[:2])(jnp.ones(4))


def test_a_branch_with_a_collective_calls_back_only_when_it_is_taken():
    seen = []

    def report(x):
        fx.debug.callback(lambda mean: seen.append(float(mean)), fx.lax.pmean(x, "i"))
        return -x

    f = fx.pmap(lambda step, x: fx.lax.cond(step % 10 == 0, report, lambda x: x, x), "i")
    x = jnp.arange(8.0)
    assert_same(f(jnp.full(8, 9), x), x)
    assert not seen
    assert_same(f(jnp.full(8, 10), x), -x)
    assert seen == [3.5] * 8
    assert_same(f(5 * jnp.arange(8), x), jnp.where(x % 2, x, -x))
